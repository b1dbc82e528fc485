"""The batch order of an iterable dataset. An epoch is one pass, unless it has a fixed length."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Sized
from dataclasses import dataclass
from typing import Any

from headrace._base import seeding
from headrace._errors import DataError, warn
from headrace._order import ranks, states, stream_positions
from headrace._order.base import Batches, BatchOrder, Start, Workers, set_dataset_epoch
from headrace._order.options import OrderOptions
from headrace._order.states import State
from headrace._order.stream_batches import Progress, StreamBatches, StreamPosition
from headrace._order.stream_options import Batching, batching_for
from headrace._order.stream_positions import NEEDS_STATE, WorkerPosition, has_state
from headrace._order.stream_shares import ShareChecks


@dataclass(frozen=True)
class _EpochPosition:
    epoch: int
    stream: StreamPosition
    batches: int = 0  # delivered in this epoch
    seeds: tuple[int | None, int | None] = (None, None)  # the seeds that PyTorch's code drew
    may_be_end: bool = False  # it was loaded, and may turn out to be the end of the epoch


@dataclass
class _EpochProgress:
    """How far an iterator has come. The order keeps this after the iterator has been deleted."""

    start: _EpochPosition
    stream: Progress
    batches: int
    is_finished: bool = False

    @property
    def is_peek(self) -> bool:
        return not self.is_finished and self.batches - self.start.batches <= 1

    def position(self) -> _EpochPosition:
        start = self.start
        return _EpochPosition(start.epoch, self.stream.position(), self.batches, start.seeds)


class _Epoch:
    """Takes one epoch's batches from a StreamBatches."""

    def __init__(self, progress: _EpochProgress, batches: StreamBatches, limit: int | None) -> None:
        self._progress = progress
        self._batches = batches
        self._limit = limit
        self._is_closed = False

    def _begin_next_epoch(self) -> None:
        """The loaded state was saved after the epoch's last batch, which was not known then."""
        progress = self._progress
        base_seed, datapipe_seed = progress.start.seeds
        base_seed = base_seed and seeding.derive(base_seed)
        self._batches.workers.restart_if_ended(base_seed)
        self._batches.begin_next_pass()
        stream = progress.stream.position()
        progress.start = _EpochPosition(stream.pass_number, stream, 0, (base_seed, datapipe_seed))
        progress.batches = 0

    def __next__(self) -> Any:
        progress = self._progress
        if progress.is_finished or self._is_closed:
            raise StopIteration
        try:
            batch = next(self._batches)
        except StopIteration:
            was_end = progress.start.may_be_end and progress.batches == progress.start.batches
            if self._batches.is_cut_off or not was_end:
                progress.is_finished = not self._batches.is_cut_off
                raise
            self._begin_next_epoch()
            return next(self)
        progress.batches += 1
        progress.is_finished = progress.batches == self._limit
        return batch

    def peek(self, waits: bool = False, /) -> Any:
        return None if self._progress.is_finished or self._is_closed else self._batches.peek(waits)

    def close(self) -> None:
        self._is_closed = True
        if self._limit is None:
            self._batches.close()


def _check_worker_count(positions: Sized, num_workers: int) -> None:
    if len(positions) not in (0, max(num_workers, 1)):
        raise DataError(
            f"the state holds the positions of {len(positions)} workers in their shares of the "
            f"stream, so it cannot be resumed with num_workers={num_workers}"
        )


def _set_epoch_once(dataset: Any, latest: list[int], epoch: int) -> None:
    if latest != [epoch]:
        latest[:] = [epoch]
        set_dataset_epoch(dataset, epoch)


class StreamOrder(BatchOrder):
    """Without a `seed`, the workers are seeded as PyTorch seeds them."""

    batching: Batching

    def __init__(self, dataset: Any, options: OrderOptions, seed: int | None) -> None:
        self.dataset = dataset
        self.options = options
        self.seed = None if seed is None else operator.index(seed)
        self.is_batched = options.is_batched
        self.batching = batching_for(options)
        self._keeps_fractions = True
        self._limit = options.batches_per_epoch
        self._rolls_over = options.last_batch == "rollover"
        self.keeps_workers = self._rolls_over or self._limit is not None
        self._start = _EpochPosition(0, StreamPosition(0))  # see _next_start
        self._newest: _EpochProgress | None = None  # the progress of the newest iterator
        self._endless: StreamBatches | None = None  # continues from one epoch to the next
        self._repeats = False  # set_epoch has asked for the newest iterator's epoch again
        self._holders: weakref.ref[Workers] | None = None  # they hold the samples that roll over
        self._has_warned = False
        self._checks = ShareChecks(
            is_shard_given=bool(options.shard), has_fixed_length=self._limit is not None
        )
        # If this is false, we leave the dataset's epoch alone until our set_epoch is called.
        self._sets_epochs = self.keeps_workers
        self._dataset_epoch: list[int] = []  # the latest, if there is one
        # A method would make a reference cycle with StreamBatches, which keeps workers running.
        self._set_dataset_epoch = functools.partial(_set_epoch_once, dataset, self._dataset_epoch)

    def _epoch_after(self, position: _EpochPosition, *, is_finished: bool) -> _EpochPosition:
        stream = position.stream
        if self._limit is None:
            workers = stream.workers if is_finished and self._rolls_over else ()
            stream = StreamPosition(stream.pass_number + 1, workers)
        return _EpochPosition(position.epoch + 1, stream)

    def _current(self) -> _EpochPosition:
        if self._newest is None:
            return self._start
        now = self._newest.position()
        return self._epoch_after(now, is_finished=True) if self._newest.is_finished else now

    def _next_start(self) -> _EpochPosition:
        newest = self._newest
        if newest is None or self._repeats or (self.options.shard and newest.is_peek):
            return self._start
        return self._epoch_after(newest.position(), is_finished=newest.is_finished)

    def _ranks(self) -> ranks.Ranks:
        shard = self.options.shard
        return (0, 1) if shard is False else ranks.resolve(shard) or ranks.current()

    def decide_start(self) -> Start:
        if self._newest and (self._repeats or not self._newest.is_finished):
            self._holders = None
        self._start, self._newest, self._repeats = self._next_start(), None, False
        number = self._start.stream.pass_number
        if self._sets_epochs:  # before new workers copy the dataset
            self._set_dataset_epoch(number)
        start = Start(number, *self._start.seeds, self.seed, self._ranks())
        if self.seed is not None:
            start.base_seed = start.datapipe_seed = seeding.derive(self.seed, number)
        # PyTorch calls __iter__ at once. We wait if the dataset must first get its rank or epoch.
        is_plain = self.seed is None and not self._sets_epochs and self._ranks()[1] == 1
        start.is_resumed = bool(self._start.stream.workers)
        start.is_fresh = is_plain and not start.is_resumed
        return start

    def _warn_of_replay(self, stream: StreamPosition) -> None:
        positions = map(WorkerPosition.unpack, filter(None, stream.workers))
        if not self._has_warned and any(each.needs_replay(self.dataset) for each in positions):
            lacks_buffer = "A shuffled stream's state lacks its buffer."
            cause = lacks_buffer if has_state(self.dataset) else NEEDS_STATE
            warn(f"{cause} This one will be read again up to its position, which may be slow.")
            self._has_warned = True

    def open(self, workers: Workers, start: Start) -> Batches:
        position, batches, limit = self._start, self._endless, self._limit
        _check_worker_count(position.stream.workers, workers.size)
        is_usable = batches and batches.workers is workers and not batches.is_cut_off
        if not (batches and is_usable and batches.progress.position() == position.stream):
            if limit or not (self._holders and self._holders() is workers):
                self._warn_of_replay(position.stream)
            if batches:
                batches.close()
            batches = StreamBatches(
                workers,
                position.stream,
                (start.datapipe_seed or 0) if self.seed is None else self.seed,
                self.batching.sizes,
                self._checks,
                is_endless=limit is not None,
                set_epoch=self._set_dataset_epoch if self._sets_epochs else None,
            )
        self._endless, self._holders = batches if limit else None, weakref.ref(workers)
        if self.seed is None:
            seeds = workers.config.base_seed, start.datapipe_seed
            position = dataclasses.replace(position, seeds=seeds)
        self._newest = _EpochProgress(position, batches.progress, position.batches)
        return _Epoch(self._newest, batches, limit)

    def length(self) -> int:
        options = self.options
        if self._limit:
            return self._limit
        # len(dataset) may count all shares or only one, and frameworks stop at a wrong guess.
        if options.max_tokens or self._rolls_over or (options.shard and self._ranks()[1] > 1):
            raise TypeError("this stream's batches cannot be counted; set batches_per_epoch")
        whole, rest = divmod(len(self.dataset), options.batch_size or 1)
        return whole + (rest > 0 and options.last_batch != "drop")

    @property
    def dataset_epoch(self) -> int:
        return self._dataset_epoch[0] if self._dataset_epoch else -1

    def delivered(self) -> int:
        return self._current().batches

    def set_epoch(self, epoch: int, *, propagate: bool = True) -> None:
        # With batches_per_epoch a pass is under way, so the dataset gets its epoch after that.
        if propagate and hasattr(self.dataset, "set_epoch") and self._limit is None:
            self.dataset.set_epoch(epoch)
            self._sets_epochs, self._dataset_epoch[:] = True, [epoch]
        is_finished = self._newest is not None and self._newest.is_finished
        # A loaded position stays valid until its epoch has been finished.
        self._repeats = epoch == self._start.epoch and not (is_finished and self._start.batches)
        if self._repeats:
            if is_finished:
                self._newest = self._holders = None
            self._start = dataclasses.replace(self._start, may_be_end=False)
            return
        now = self._current()
        if now.epoch + 1 == epoch and (now.batches or self._newest):
            # A loaded position may be the end of its epoch, whose leftovers must not be lost.
            now = self._epoch_after(now, is_finished=now.may_be_end)
        self._start = now if now.epoch == epoch else _EpochPosition(epoch, StreamPosition(epoch))
        self._newest = None

    def _saved_options(self) -> State:
        return {
            "batch_size": self.batching.sizes.batch_size,  # first, since the window depends on it
            **self.batching.sizes._asdict(),
            "last_batch": self.options.last_batch or "keep",
            "shuffle": bool(self.options.shuffle),
            "bucket": self.options.bucket is not None,
            "batches_per_epoch": self._limit and int(self._limit),
        }

    def save_lazily(self) -> Callable[[], State]:
        now, seed, sets_epochs = self._current(), self.seed, self._sets_epochs
        rank, world_size = self._ranks()
        has_key = self.options.bucket and isinstance(self.options.bucket.by, str)
        fractions = {"fractions": True} if has_key and self._keeps_fractions else {}

        def save() -> State:
            number, packed, turn = now.stream
            members = {
                "rules": self._saved_options(),
                "seed": seed,
                "drawn_seeds": list(now.seeds),
                "rank": rank,
                "world_size": world_size,
                "epoch": now.epoch,
                "batches": now.batches,
                "lap": number,
                "turn": turn,
                "tells_laps": sets_epochs,
                **fractions,
            }
            positions = [WorkerPosition.unpack(each, number) for each in packed]
            return stream_positions.to_state(members, positions)

        return save

    def load(self, state: State, num_workers: int) -> None:
        state, positions = stream_positions.from_state(state)
        if any(each.point.dataset_state for each in positions) and not has_state(self.dataset):
            raise DataError("the state is from another dataset, which had load_state_dict()")
        rank, world_size = self._ranks()
        if self.options.seed is not None or None in (self.seed, state["seed"]):
            states.compare(state, {"seed": self.seed})
        if positions:
            states.compare(state["rules"], self._saved_options())
            states.compare(state, {"world_size": world_size})
            _check_worker_count(positions, num_workers)
        if positions and state["rank"] != rank:
            raise DataError(
                f"the state of a stream is that of rank {state['rank']}, and this is rank {rank}. "
                "Each rank must save and load its own state"
            )
        packed = tuple(each.pack() for each in positions)
        stream = StreamPosition(state["lap"], packed, state["turn"])
        self._has_warned = False
        self._warn_of_replay(stream)
        self.seed, self._keeps_fractions = state["seed"], "fractions" in state
        self.batching = batching_for(self.options, keeps_fractions=self._keeps_fractions)
        self._sets_epochs |= state["tells_laps"]
        seeds, batches = tuple(state["drawn_seeds"]), state["batches"]
        may_be_end = batches > 0 and self._limit is None
        self._start = _EpochPosition(state["epoch"], stream, batches, seeds, may_be_end)
        self._newest = self._holders = None

    def __getstate__(self) -> dict[str, Any]:
        at_rest = dict.fromkeys(("_newest", "_endless", "_holders"))
        return {**vars(self), "_start": self._next_start(), **at_rest}
