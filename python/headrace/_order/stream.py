"""The batch order of an iterable dataset, whose position is a mark for each worker."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace._base import seeding
from headrace._errors import DataError, warn
from headrace._order import ranks as order_ranks
from headrace._order import states as order_states
from headrace._order import stream_positions
from headrace._order import window as order_window
from headrace._order.base import Batches, BatchOrder, Start, State
from headrace._order.options import OrderOptions
from headrace._order.stream_batches import Flow, Position, Progress
from headrace._order.stream_positions import Mark
from headrace._order.stream_shares import ShareChecks
from headrace._worker.context import tell_epoch
from headrace._worker.passes import NEEDS_STATE, has_state, needs_replay

if TYPE_CHECKING:
    from headrace._worker.engine import WorkerGroup


@dataclass(frozen=True)
class _Place:
    epoch: int
    position: Position
    batches: int = 0  # that the epoch has had
    seeds: tuple[int | None, int | None] = (None, None)  # that PyTorch's code drew for it
    may_roll_on: bool = False  # it has been loaded, and may turn out to be the epoch's end


@dataclass
class _Tally:
    """How far an iterator has come. It outlives the iterator, whose workers do not."""

    start: _Place
    progress: Progress
    batches: int
    is_finished: bool = False

    @property
    def is_peek(self) -> bool:
        return not self.is_finished and self.batches - self.start.batches <= 1

    def place(self) -> _Place:
        return _Place(self.start.epoch, self.progress.position(), self.batches, self.start.seeds)


class _Epoch:
    """Takes one epoch's batches from a flow."""

    def __init__(self, tally: _Tally, flow: Flow, limit: int | None) -> None:
        self._tally = tally
        self._flow = flow
        self._limit = limit
        self._is_closed = False

    def _roll_on(self) -> None:
        """The state was taken after the epoch's last batch, which nobody could know then."""
        tally = self._tally
        base_seed, datapipe_seed = tally.start.seeds
        base_seed = base_seed and seeding.derive(base_seed)
        self._flow.worker_group.renew(base_seed)
        self._flow.turn_lap()
        position = tally.progress.position()
        tally.start, tally.batches = (
            _Place(position.lap, position, 0, (base_seed, datapipe_seed)),
            0,
        )

    def __next__(self) -> Any:
        tally = self._tally
        if tally.is_finished or self._is_closed:
            raise StopIteration
        try:
            batch = next(self._flow)
        except StopIteration:
            rolls_on = tally.start.may_roll_on and tally.batches == tally.start.batches
            if self._flow.is_cut_off or not rolls_on:
                tally.is_finished = not self._flow.is_cut_off
                raise
            self._roll_on()
            return next(self)
        tally.batches += 1
        tally.is_finished = tally.batches == self._limit
        return batch

    def peek(self) -> Any:
        return None if self._tally.is_finished else self._flow.peek()

    def close(self) -> None:
        self._is_closed = True
        if self._limit is None:
            self._flow.close()


def _check_lanes(marks: Sequence[Any], num_workers: int) -> None:
    if marks and len(marks) != max(num_workers, 1):
        raise DataError(
            f"the state holds the positions of {len(marks)} workers in their shares of the "
            f"stream, so it cannot be resumed with num_workers={num_workers}"
        )


def _tell_once(dataset: Any, told: list[int], lap: int) -> None:
    if told != [lap]:
        told[:] = [lap]
        tell_epoch(dataset, lap)


def _unsealed(given: Any) -> tuple[State, list[Mark]]:
    """The dataset's own states lie outside the seal, since they may be of any type."""
    state = order_states.of_kind("stream", given)
    own = {name: state.pop(name, None) for name in ("datasets", "openings")}
    order_states.unseal(state)
    for states in own.values() if "checks" in state else [own["datasets"]]:
        if not (isinstance(states, list) and len(states) == len(state["lanes"])):
            raise order_states.damaged("it lacks the dataset's own states")
    return state, stream_positions.from_state(state, own)


def without_own_states(given: State) -> State:
    """The same position, to be reached by reading the stream again."""
    state, marks = _unsealed(given)
    del state["check"]
    members, own = stream_positions.to_state([mark.without_own_states() for mark in marks])
    return order_states.seal("stream", state | members) | own


class StreamOrder(BatchOrder):
    """Without a `seed`, the workers are seeded as PyTorch seeds them."""

    window: order_window.Window

    def __init__(self, dataset: Any, order_options: OrderOptions, seed: int | None) -> None:
        self.dataset = dataset
        self.order_options = order_options
        self.seed = None if seed is None else operator.index(seed)
        self.is_batched = order_options.is_batched
        self.window = order_window.of_stream(order_options)
        self._rolls_over = order_options.last_batch == "rollover"
        self.keeps_workers = self._rolls_over or order_options.batches_per_epoch is not None
        self._start = _Place(0, Position(0))  # of the next iterator, unless `_newest` has moved on
        self._newest: _Tally | None = None
        self._flow: Flow | None = None  # that goes on from one epoch to the next
        self._repeats = False  # the newest iterator's epoch has been asked for again
        self._holders: weakref.ref[WorkerGroup] | None = None  # of the samples that roll over
        self._has_warned = False
        has_length = order_options.batches_per_epoch is not None
        self._checks = ShareChecks(
            is_shard_given=bool(order_options.shard), has_fixed_length=has_length
        )
        # Otherwise the dataset's epoch is its owner's business, until our set_epoch is called.
        self._tells_laps = self.keeps_workers
        self._told: list[int] = []  # the lap that the dataset heard of last
        # Not a method, by which the flow and this batch order would keep each other's workers running.
        self._tell_lap = functools.partial(_tell_once, dataset, self._told)

    def _after(self, place: _Place, *, is_finished: bool) -> _Place:
        position = place.position
        if self.order_options.batches_per_epoch is None:
            marks = position.marks if is_finished and self._rolls_over else ()
            position = Position(position.lap + 1, marks)
        return _Place(place.epoch + 1, position)

    def _now(self) -> _Place:
        if self._newest is None:
            return self._start
        place = self._newest.place()
        return self._after(place, is_finished=True) if self._newest.is_finished else place

    def _next_start(self) -> _Place:
        newest = self._newest
        if newest is None or self._repeats or (self.order_options.shard and newest.is_peek):
            return self._start
        return self._after(newest.place(), is_finished=newest.is_finished)

    def settle(self) -> Start:
        if self._newest and (self._repeats or not self._newest.is_finished):
            self._holders = None
        self._start, self._newest, self._repeats = self._next_start(), None, False
        lap = self._start.position.lap
        if self._tells_laps:  # before new workers copy the dataset
            self._tell_lap(lap)
        start = Start(lap, *self._start.seeds, self.seed, self._rank())
        if self.seed is not None:
            start.base_seed = start.datapipe_seed = seeding.derive(self.seed, lap)
        # PyTorch calls __iter__ at once; but we must first give the dataset its rank, or its epoch.
        is_plain = self.seed is None and not self._tells_laps and self._rank()[1] == 1
        start.is_resumed = bool(self._start.position.marks)
        start.is_fresh = is_plain and not start.is_resumed
        return start

    def _warn_of_replay(self, position: Position) -> None:
        marks = map(Mark.unpack, filter(None, position.marks))
        if not self._has_warned and any(needs_replay(mark, self.dataset) for mark in marks):
            cause = (
                "A shuffled stream's state lacks its buffer."
                if has_state(self.dataset)
                else NEEDS_STATE
            )
            warn(f"{cause} This one will be read again up to where it was, which may take long.")
            self._has_warned = True

    def open(self, worker_group: "WorkerGroup", start: Start) -> Batches:
        place, limit = self._start, self.order_options.batches_per_epoch
        _check_lanes(place.position.marks, worker_group.size)
        flow = self._flow
        is_there = flow and (flow.worker_group, flow.progress.position()) == (
            worker_group,
            place.position,
        )
        if not flow or flow.is_cut_off or not is_there:
            if limit or not (self._holders and self._holders() is worker_group):
                self._warn_of_replay(place.position)
            if flow:
                flow.close()
            flow = Flow(
                worker_group,
                place.position,
                (start.datapipe_seed or 0) if self.seed is None else self.seed,
                self.window.cutting,
                self._checks,
                is_endless=limit is not None,
                tell_lap=self._tell_lap if self._tells_laps else None,
            )
        self._flow, self._holders = flow if limit else None, weakref.ref(worker_group)
        if self.seed is None:
            place = dataclasses.replace(
                place, seeds=(worker_group.config.base_seed, start.datapipe_seed)
            )
        self._newest = _Tally(place, flow.progress, place.batches)
        return _Epoch(self._newest, flow, limit)

    def length(self) -> int:
        order_options = self.order_options
        if order_options.batches_per_epoch:
            return order_options.batches_per_epoch
        # The dataset's length may be that of all shares or of one, and frameworks stop at a guess.
        is_shared = order_options.shard and self._rank()[1] > 1
        if order_options.max_tokens or self._rolls_over or is_shared:
            raise TypeError("this stream's batches cannot be counted; set batches_per_epoch")
        whole, rest = divmod(len(self.dataset), order_options.batch_size or 1)
        return whole + (rest > 0 and order_options.last_batch != "drop")

    @property
    def dataset_epoch(self) -> int:
        return self._told[0] if self._told else -1

    def delivered(self) -> int:
        return self._now().batches

    def set_epoch(self, epoch: int, *, tells: bool = True) -> None:
        # With batches_per_epoch the dataset is in the middle of a lap, and hears only of the next.
        if (
            tells
            and hasattr(self.dataset, "set_epoch")
            and self.order_options.batches_per_epoch is None
        ):
            self.dataset.set_epoch(epoch)
            self._tells_laps, self._told[:] = True, [epoch]
        is_finished = self._newest is not None and self._newest.is_finished
        # A loaded position serves until its epoch has been finished.
        self._repeats = epoch == self._start.epoch and not (is_finished and self._start.batches)
        if self._repeats:
            if is_finished:
                self._newest = self._holders = None
            self._start = dataclasses.replace(self._start, may_roll_on=False)
            return
        now = self._now()
        if now.epoch + 1 == epoch and (now.batches or self._newest):
            # A loaded position may be the end of its epoch, whose leftovers must not be lost.
            now = self._after(now, is_finished=now.may_roll_on)
        self._start = now if now.epoch == epoch else _Place(epoch, Position(epoch))
        self._newest = None

    def _order_options(self) -> State:
        return {
            "batch_size": self.window.cutting.batch_size,  # first, as the window follows from it
            **self.window.cutting._asdict(),
            "last_batch": self.order_options.last_batch or "keep",
            "shuffle": bool(self.order_options.shuffle),
            "bucket": self.order_options.bucket is not None,
            "batches_per_epoch": self.order_options.batches_per_epoch
            and int(self.order_options.batches_per_epoch),
        }

    def _rank(self) -> order_ranks.Place:
        if self.order_options.shard is False:
            return 0, 1
        return (
            order_ranks.resolve(self.order_options.shard)
            or order_ranks.in_process_group()
            or (0, 1)
        )

    def bookmark(self) -> Callable[[], State]:
        place, seed, tells_laps, ranks = self._now(), self.seed, self._tells_laps, self._rank()

        def save() -> State:
            lap, packed, turn = place.position
            marks = [Mark.unpack(each) if each else stream_positions.blank(lap) for each in packed]
            members, own = stream_positions.to_state(marks)
            members |= {
                "rules": self._order_options(),
                "seed": seed,
                "drawn_seeds": list(place.seeds),
                "rank": ranks[0],
                "world_size": ranks[1],
                "epoch": place.epoch,
                "batches": place.batches,
                "lap": lap,
                "turn": turn,
                "tells_laps": tells_laps,
            }
            return order_states.seal("stream", members) | own

        return save

    def load(self, state: State, num_workers: int) -> None:
        state, marks = _unsealed(state)
        if any(mark.place.dataset for mark in marks) and not has_state(self.dataset):
            raise DataError("the state is from another dataset, which had load_state_dict()")
        rank, world_size = self._rank()
        if self.order_options.seed is not None or None in (self.seed, state["seed"]):
            order_states.compare(state, {"seed": self.seed})
        if marks:
            order_states.compare(state["rules"], self._order_options())
            order_states.compare(state, {"world_size": world_size})
            _check_lanes(marks, num_workers)
        if marks and state["rank"] != rank:
            raise DataError(
                f"the state of a stream is that of rank {state['rank']}, and this is rank {rank}. "
                "Have each rank save and load a state of its own"
            )
        position = Position(state["lap"], tuple(mark.pack() for mark in marks), state["turn"])
        self._has_warned = False
        self._warn_of_replay(position)
        self.seed = state["seed"]
        self._tells_laps |= state["tells_laps"]
        seeds, batches = tuple(state["drawn_seeds"]), state["batches"]
        may_roll_on = batches > 0 and self.order_options.batches_per_epoch is None
        self._start = _Place(state["epoch"], position, batches, seeds, may_roll_on)
        self._newest = self._holders = None

    def __getstate__(self) -> dict[str, Any]:
        at_rest = dict.fromkeys(("_newest", "_flow", "_holders"))
        return {**vars(self), "_start": self._next_start(), **at_rest}
