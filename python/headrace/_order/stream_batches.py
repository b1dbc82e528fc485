"""The batches of a stream, lap after lap, and the position that their marks give."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from headrace._errors import DataError, ResumeError, WorkerError
from headrace._order import plans, stream_positions
from headrace._order.stream_positions import Mark
from headrace._order.stream_shares import ShareChecks
from headrace._order.window import ROLL_OVER, Cutting

if TYPE_CHECKING:
    from headrace._worker.engine import WorkerGroup


class Position(NamedTuple):
    lap: int
    marks: tuple[bytes, ...] = ()  # for each worker, or none at all at the start of a lap
    turn: int = 0  # the worker that gives the next batch


class Progress:
    """A flow's position. It is apart from the flow, so that to keep it keeps no worker running."""

    def __init__(self, lanes: int) -> None:
        self.lap = 0
        self.noted: list[Any] = [b""] * lanes + [0]  # by the iterator: the marks, then the turn

    def position(self) -> Position:
        *marks, turn = self.noted
        return Position(self.lap, tuple(marks) if any(marks) else (), turn % len(marks))


class Flow:
    """Ends with its lap, unless it is endless. `tell_lap` is given if the dataset hears of laps."""

    def __init__(
        self,
        worker_group: "WorkerGroup",
        start: Position,
        seed: int,
        cutting: Cutting,
        checks: ShareChecks,
        *,
        is_endless: bool,
        tell_lap: Callable[[int], None] | None,
    ) -> None:
        self.worker_group = worker_group
        self._seed = seed
        self._rolls_over = cutting.last_batch == ROLL_OVER
        self._is_endless = is_endless
        self._tell_lap = tell_lap
        self._lanes = max(worker_group.size, 1)
        # A lap that was taken up may have nothing left, and rows may take laps to fill a batch.
        self._most_empty_laps = 1 + (cutting.batch_size if self._rolls_over else 0)
        self.is_cut_off = False  # it has ended before its lap did: closed, or by a lost worker
        self._checks = checks
        self._given = 0
        self._next_check = self._lanes if self._lanes > 1 else -1  # of the workers' shares
        self._is_whole_lap = not start.marks
        self.progress = Progress(self._lanes)
        self._begin(start)

    def _begin(self, start: Position) -> None:
        if self._tell_lap:
            self._tell_lap(start.lap)
            self.worker_group.note_epoch(start.lap)
        blank = stream_positions.blank(start.lap).pack()
        marks = start.marks or (blank if self._rolls_over else b"",) * self._lanes
        unpacked = [Mark.unpack(mark or blank) for mark in marks]
        if not all(mark.batches or mark.place.items for mark in unpacked):
            # A worker that has delivered nothing starts from a new copy, and so must the others.
            unpacked = [mark.without_opening_state() for mark in unpacked]
        sent = [mark._replace(tells_laps=bool(self._tell_lap)).pack() for mark in unpacked]
        plan = plans.of_stream(start.lap, self._seed, sent, start.turn)
        self.progress.lap, self.progress.noted = start.lap, [*marks, start.turn]
        self._batches = self.worker_group.run(plan, self.progress.noted)

    def turn_lap(self) -> None:
        self._batches.close()
        self.worker_group.renew(None)
        lap, marks, _ = self.progress.position()
        self._begin(Position(lap + 1, marks if self._rolls_over else ()))

    def _marks(self) -> list[Mark]:
        return [Mark.unpack(mark) for mark in self.progress.noted[:-1] if mark]

    def _check_workers(self, *, has_ended: bool) -> None:
        self._next_check = -1 if has_ended else 2 * self._given
        has_ended &= self._is_whole_lap
        self._checks.check_workers(self._marks(), self._lanes, has_ended=has_ended)

    def _next_batch(self) -> Any:
        for _ in range(self._most_empty_laps + 1):
            try:
                return next(self._batches)
            except WorkerError as error:
                self.worker_group.is_stale |= (
                    isinstance(error, ResumeError) or not self.worker_group.holds_position
                )
                raise
            except StopIteration:
                self.is_cut_off = not self._batches.is_complete()
                if self._next_check > 0 and not self.is_cut_off:
                    self._check_workers(has_ended=True)
                if self.is_cut_off or not self._is_endless:
                    raise
                self.turn_lap()
        raise DataError("batches_per_epoch cannot be met: the stream gives no batch")

    def __next__(self) -> Any:
        # Warnings come beforehand, so that one which raises loses no batch.
        if self._given == 1:
            self._checks.warn_if_sharded(self._marks(), self.worker_group.config.stream_ranks[1])
        if self._given == self._next_check:
            self._check_workers(has_ended=False)
        batch = self._next_batch()
        if self._given == 0:
            config = self.worker_group.config
            self._checks.require_shard(config.dataset, self._marks(), config.stream_ranks[1])
        self._given += 1
        return batch

    def peek(self) -> Any:
        return self._batches.peek()

    def close(self) -> None:
        self._batches.close()
