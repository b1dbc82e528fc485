"""The batches of a stream, over one pass or many, and the position that they have reached."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from headrace._errors import DataError, ResumeError, WorkerError
from headrace._order import plans
from headrace._order.base import Workers
from headrace._order.stream_options import ROLL_OVER, BatchSizes
from headrace._order.stream_positions import WorkerPosition
from headrace._order.stream_shares import ShareChecks


class StreamPosition(NamedTuple):
    pass_number: int
    workers: tuple[bytes, ...] = ()  # packed WorkerPositions; empty at the start of a pass
    turn: int = 0  # the worker that gives the next batch


class Progress:
    """The position of a StreamBatches. Keeping only this object keeps no worker running."""

    def __init__(self) -> None:
        self.pass_number = 0
        self.latest: list[Any] = []  # each worker's position, then the turn; C updates them

    def position(self) -> StreamPosition:
        *packed, turn = self.latest
        workers = tuple(packed) if any(packed) else ()
        return StreamPosition(self.pass_number, workers, turn % len(packed))


@dataclass(eq=False, repr=False)
class StreamBatches:
    workers: Workers
    start: StreamPosition
    seed: int
    sizes: BatchSizes
    checks: ShareChecks
    is_endless: bool  # otherwise the batches end with the first pass
    set_epoch: Callable[[int], None] | None  # is called with each pass number

    def __post_init__(self) -> None:
        self._rolls_over = self.sizes.last_batch == ROLL_OVER
        self._readers = max(self.workers.size, 1)
        # A resumed pass may have nothing left, and it may take several passes to fill a batch.
        self._max_empty_passes = 1 + (self.sizes.batch_size if self._rolls_over else 0)
        self.is_cut_off = False  # it was closed, or lost a worker, before its pass ended
        self._delivered = 0
        self._next_check = self._readers if self._readers > 1 else -1  # see _check_workers
        self.progress = Progress()
        self._begin(self.start)

    def _begin(self, start: StreamPosition) -> None:
        number = start.pass_number
        if self.set_epoch:
            self.set_epoch(number)
            self.workers.note_epoch(number)
        at_start = WorkerPosition.unpack(None, number).pack() if self._rolls_over else b""
        packed = start.workers or (at_start,) * self._readers
        positions = [WorkerPosition.unpack(each, number) for each in packed]
        if not all(each.batches or each.point.items for each in positions):
            # A worker that has delivered nothing starts from a new copy, and so must the others.
            positions = [each.without_start_state() for each in positions]
        sent = [each._replace(sets_epochs=bool(self.set_epoch)).pack() for each in positions]
        plan = plans.of_stream(number, self.seed, sent, start.turn)
        self.progress.pass_number, self.progress.latest = number, [*packed, start.turn]
        self._batches = self.workers.run(plan, self.progress.latest)

    def begin_next_pass(self) -> None:
        self._batches.close()
        self.workers.restart_if_ended(None)
        number, packed, _ = self.progress.position()
        self._begin(StreamPosition(number + 1, packed if self._rolls_over else ()))

    def _positions(self) -> list[WorkerPosition]:
        return [WorkerPosition.unpack(each) for each in self.progress.latest[:-1] if each]

    def _check_workers(self, *, has_ended: bool) -> None:
        """Check that the workers give different items, each time the batch count has doubled."""
        self._next_check = -1 if has_ended else 2 * self._delivered
        has_ended &= not self.start.workers  # only a whole pass counts
        self.checks.check_workers(self._positions(), self._readers, has_ended=has_ended)

    def _note_failure(self, error: WorkerError) -> None:
        keeps_workers = self.is_endless or self._rolls_over
        self.workers.is_stale |= isinstance(error, ResumeError) or not keeps_workers

    def _next_batch(self) -> Any:
        for _ in range(self._max_empty_passes + 1):
            try:
                return next(self._batches)
            except WorkerError as error:
                self._note_failure(error)
                raise
            except StopIteration:
                self.is_cut_off = not self._batches.is_complete()
                if self._next_check > 0 and not self.is_cut_off:
                    self._check_workers(has_ended=True)
                if self.is_cut_off or not self.is_endless:
                    raise
                self.begin_next_pass()
        raise DataError("batches_per_epoch cannot be met: the stream gives no batch")

    def __next__(self) -> Any:
        # Warn before taking the batch, so that a warning that raises does not lose it.
        if self._delivered == 1:
            self.checks.warn_if_sharded(self._positions(), self.workers.config.stream_ranks[1])
        if self._delivered == self._next_check:
            self._check_workers(has_ended=False)
        batch = self._next_batch()
        if self._delivered == 0:
            config = self.workers.config
            self.checks.require_shard(config.dataset, self._positions(), config.stream_ranks[1])
        self._delivered += 1
        return batch

    def peek(self, waits: bool = False, /) -> Any:
        try:
            return self._batches.peek(waits)
        except WorkerError as error:
            self._note_failure(error)
            raise

    def close(self) -> None:
        self._batches.close()
