"""The course of an iterable dataset, whose position is a mark for each worker."""

import dataclasses
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from headrace import _ranks, _seeding, _states, _window, _wire
from headrace._course import Batches, Course, Start, State
from headrace._errors import DataError, warn
from headrace._flow import Flow, Position
from headrace._passes import NEEDS_STATE, Mark
from headrace._rules import Rules

if TYPE_CHECKING:
    from headrace._engine import Crew


@dataclass(frozen=True)
class _Place:
    epoch: int
    position: Position
    batches: int = 0  # that the epoch has had
    seeds: tuple[int | None, int | None] = (None, None)  # that PyTorch's code drew for it


class _Epoch:
    """Takes one epoch's batches from a flow."""

    def __init__(self, start: _Place, flow: Flow, limit: int | None, *, may_roll_on: bool) -> None:
        self._place = start
        self._flow = flow
        self._limit = limit
        self.may_roll_on = may_roll_on
        self._count = start.batches
        self._is_closed = False
        self.is_finished = False

    def place(self) -> _Place:
        return dataclasses.replace(self._place, position=self._flow.position(), batches=self._count)

    def _roll_on(self) -> None:
        """The state was taken after the epoch's last batch, which nobody could know then."""
        self.may_roll_on = False
        base_seed, datapipe_seed = self._place.seeds
        base_seed = base_seed and _seeding.derive(base_seed)
        self._flow.crew.renew(base_seed)
        self._flow.turn_lap()
        seeds = (base_seed, datapipe_seed)
        self._place, self._count = _Place(self._flow.lap, self._flow.position(), 0, seeds), 0

    def __next__(self) -> Any:
        if self.is_finished or self._is_closed:
            raise StopIteration
        try:
            batch = next(self._flow)
        except StopIteration:
            if self._flow.is_cut_off or not self.may_roll_on:
                self.is_finished = not self._flow.is_cut_off
                raise
            self._roll_on()
            return next(self)
        self.may_roll_on = False
        self._count += 1
        self.is_finished = self._count == self._limit
        return batch

    def peek(self) -> Any:
        return None if self.is_finished else self._flow.peek()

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


class StreamCourse(Course):
    """Without a `seed`, the workers are seeded as PyTorch seeds them."""

    window: _window.Window

    def __init__(self, dataset: Any, rules: Rules, seed: int | None) -> None:
        self.dataset = dataset
        self.rules = rules
        self.seed = None if seed is None else operator.index(seed)
        self.is_batched = rules.is_batched
        self.window = _window.of_stream(rules)
        self._rolls_over = rules.last_batch == "rollover"
        self.keeps_workers = self._rolls_over or rules.batches_per_epoch is not None
        self._start = _Place(0, Position(0))  # of the next iterator, unless `_newest` has moved on
        self._newest: _Epoch | None = None
        self._flow: Flow | None = None  # that goes on from one epoch to the next
        self._repeats = False  # the newest iterator's epoch has been asked for again
        self._may_roll_on = False

    def _after(self, place: _Place, *, is_finished: bool) -> _Place:
        position = place.position
        if self.rules.batches_per_epoch is None:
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
        if newest is None or self._repeats or (self.rules.shard and not newest.is_finished):
            return self._start
        return self._after(newest.place(), is_finished=newest.is_finished)

    def settle(self) -> Start:
        self._start, self._newest, self._repeats = self._next_start(), None, False
        lap = self._start.position.lap
        start = Start(lap, *self._start.seeds, self.seed, _ranks.resolve(self.rules.shard))
        if self.seed is not None:
            start.base_seed = start.datapipe_seed = _seeding.derive(self.seed, lap)
        start.is_fresh = self.seed is None and not self._start.position.marks
        return start

    def open(self, crew: "Crew", start: Start) -> Batches:
        place, limit = self._start, self.rules.batches_per_epoch
        _check_lanes(place.position.marks, crew.size)
        flow = self._flow
        if not flow or flow.is_cut_off or (flow.crew, flow.position()) != (crew, place.position):
            if flow:
                flow.close()
            flow = Flow(
                crew,
                place.position,
                (start.datapipe_seed or 0) if self.seed is None else self.seed,
                self.window.cutting,
                is_endless=limit is not None,
                keeps_step=limit is not None and start.shard is not None,
            )
        self._flow = flow if limit else None
        if self.seed is None:
            place = dataclasses.replace(place, seeds=(start.base_seed, start.datapipe_seed))
        self._newest = _Epoch(place, flow, limit, may_roll_on=self._may_roll_on)
        self._may_roll_on = False
        return self._newest

    def length(self) -> int:
        rules = self.rules
        if rules.batches_per_epoch:
            return rules.batches_per_epoch
        if rules.max_tokens or self._rolls_over:
            raise TypeError("this stream's batches cannot be counted; set batches_per_epoch")
        whole, rest = divmod(len(self.dataset), rules.batch_size or 1)
        return whole + (rest > 0 and rules.last_batch != "drop")

    def set_epoch(self, epoch: int) -> None:
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)
        self._may_roll_on = False
        self._repeats = epoch == self._start.epoch
        if self._repeats:
            return
        now = self._now()
        if now.epoch + 1 == epoch and (now.batches or self._newest):
            now = self._after(now, is_finished=False)
        self._start = now if now.epoch == epoch else _Place(epoch, Position(epoch))
        self._newest = None

    def _rules(self) -> State:
        return {
            **self.window.cutting._asdict(),
            "bucket": self.rules.bucket is not None,
            "batches_per_epoch": self.rules.batches_per_epoch and int(self.rules.batches_per_epoch),
        }

    def _rank(self) -> _ranks.Place:
        return _ranks.resolve(self.rules.shard) or _ranks.in_process_group() or (0, 1)

    def save(self) -> State:
        place = self._now()
        lap, packed, turn = place.position
        marks = [Mark.unpack(each) if each else Mark(lap) for each in packed]
        rank, world_size = self._rank()
        members = {
            "rules": self._rules(),
            "seed": self.seed,
            "drawn_seeds": list(place.seeds),
            "rank": rank,
            "world_size": world_size,
            "epoch": place.epoch,
            "batches": place.batches,
            "lap": lap,
            "turn": turn,
            "lanes": [[m.lap, m.items, m.is_over, m.batches, m.dataset is not None] for m in marks],
        }
        own = [None if m.dataset is None else _wire.loads(m.dataset) for m in marks]
        return _states.seal("stream", members) | {"datasets": own}

    def _read_marks(self, lanes: list[list[Any]], own: Any) -> list[Mark]:
        if not (isinstance(own, list) and len(own) == len(lanes)):
            raise _states.damaged("it lacks the dataset's own states")
        if any(lane[-1] for lane in lanes) and not hasattr(self.dataset, "load_state_dict"):
            raise DataError("the state is from another dataset, which had load_state_dict()")
        return [
            Mark(lap, items, is_over, _wire.dumps(state) if has_state else None, batches)
            for (lap, items, is_over, batches, has_state), state in zip(lanes, own, strict=True)
        ]

    def load(self, state: State, num_workers: int) -> None:
        state = _states.of_kind("stream", state)
        own = state.pop("datasets", None)
        _states.unseal(state)
        marks = self._read_marks(state["lanes"], own)
        rank, world_size = self._rank()
        if self.rules.seed is not None or None in (self.seed, state["seed"]):
            _states.compare(state, {"seed": self.seed})
        if marks:
            _states.compare(state["rules"], self._rules())
            _states.compare(state, {"world_size": world_size})
            _check_lanes(marks, num_workers)
        if marks and state["rank"] != rank:
            warn(
                f"The state of a stream is that of rank {state['rank']}, and this is rank {rank}. "
                "Unless the ranks' shares are alike in shape, rows will be lost or repeated."
            )
        if any(mark.needs_replay for mark in marks):
            warn(
                f"{NEEDS_STATE} This one will be read again up to where it was, "
                "which is right only if it yields the same items again."
            )
        position = Position(state["lap"], tuple(mark.pack() for mark in marks), state["turn"])
        self.seed = state["seed"]
        self._start = _Place(
            state["epoch"], position, state["batches"], tuple(state["drawn_seeds"])
        )
        self._newest = None
        self._may_roll_on = state["batches"] > 0 and self.rules.batches_per_epoch is None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_start": self._next_start(), "_newest": None, "_flow": None}
