"""The order that a sampler gives. It is resumed by running the sampler again, as it ran before."""

import contextlib
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace import _plans, _ranks, _seeding, _states, _trail
from headrace._course import Batches, Course, Start, State
from headrace._errors import DataError
from headrace._reading import Reading, is_stock
from headrace._samplers import find_row_sampler
from headrace._trail import Trail

if TYPE_CHECKING:
    from headrace._engine import Crew


def _length_of(thing: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError):
        return len(thing)
    return None


class SamplerCourse(Course):
    """With a `seed`, the sampler and each batch are seeded from it, and nothing else is drawn."""

    def __init__(self, dataset: Any, sampler: Any, seed: int | None, *, batched: bool) -> None:
        self.dataset = dataset
        self.is_batched = batched
        self.sampler = sampler
        self.seed = None if seed is None else operator.index(seed)
        self._first_counters = _trail.counters_of(sampler)
        self._next_epoch = 0
        self._reading: Reading | None = None
        self._epoch = self._base_seed = 0  # of the reading
        self._description: State | None = None  # of the reading
        self._is_loaded = False  # the reading is for the next iterator

    def _read(self, epoch: int, saved: State | None = None, delivered: int = 0) -> Reading:
        sampler = self.sampler
        is_watched = self.seed is None and not is_stock(sampler)
        trail = Trail(sampler, watches_globals=is_watched, saved=saved)
        generators = _seeding.Aside() if trail.uses_globals() else None
        if self.seed is not None and not find_row_sampler(sampler):
            with (generators := _seeding.Aside()):
                _seeding.seed(_seeding.derive(self.seed, epoch, 1))
        return Reading(sampler, trail, self._first_counters, generators, delivered)

    def __iter__(self) -> Iterator[Any]:
        """PyTorch's code calls this, once or twice, among its own draws. The last call counts."""
        self._reading = self._read(self._next_epoch)
        return self._reading.keys

    def settle(self) -> Start:
        if self._is_loaded and self._reading:
            # The workers must not repeat the random numbers of the epoch's first batches.
            base_seed = _seeding.derive(self._base_seed, self._reading.tally[0])
            start = Start(self._epoch, base_seed)
        else:
            start = Start(self._next_epoch, sampler=self)
        if self.seed is not None:
            start.seed, start.base_seed = self.seed, _seeding.derive(self.seed, start.epoch)
        return start

    def open(self, crew: "Crew", start: Start) -> Batches:
        reading, seed, rank = self._reading, self.seed, self._rank()
        assert reading
        assert start.base_seed is not None
        self._epoch, self._base_seed, self._description = start.epoch, start.base_seed, None
        self._next_epoch, self._is_loaded = start.epoch + 1, False

        def seed_of(number: int, keys: Any) -> int:
            if isinstance(keys, _plans.Rows):
                return keys.seed
            return _seeding.derive(seed or 0, start.epoch, rank, number, 1) << 2

        plan = _plans.of_sampler(
            start.epoch,
            reading.keys,
            reading.tally,
            seed_of=None if seed is None else seed_of,
            batched=self.is_batched,
            cut=reading.cut,
        )
        return crew.run(plan)

    def length(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = epoch
        if epoch != self._epoch:
            self._reading, self._is_loaded = None, False
        for _, part in _trail.parts_of(self.sampler):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
                break

    def _rank(self) -> int:
        for _, part in _trail.parts_of(self.sampler):
            if type(rank := getattr(part, "rank", None)) is int:
                return rank
        return (_ranks.in_process_group() or (0, 1))[0]

    def _describe(self) -> State:
        """What a state must agree on: always, in mid-epoch, and for its digest to apply."""
        parts = [part for _, part in _trail.parts_of(self.sampler) if part is not None]
        batch_size = getattr(self.sampler, "batch_size", None)
        return {
            "order": {"dataset length": _length_of(self.dataset), "seed": self.seed},
            "epoch": {
                "sampler": " of ".join(type(part).__name__ for part in parts),
                "batch_size": batch_size if type(batch_size) is int else None,
                "number of batches": _length_of(self.sampler),
            },
            "rank": self._rank(),
        }

    def save(self) -> State:
        self._description = self._description or self._describe()
        members: State = {"of": self._description, "epoch": self._next_epoch}
        if reading := self._reading:
            members |= {
                "epoch": self._epoch,
                "batches": reading.tally[0],
                "digest": f"{reading.tally[1]:x}",
                "base_seed": self._base_seed,
                "trail": reading.trail.save(),
            }
        return _states.seal("sampler", members)

    def _replay(self, state: State, ours: State) -> tuple[Reading, bool]:
        """The reading where the state left it, and whether it has more."""
        _states.compare(state["of"]["epoch"], ours["epoch"])
        undo = Trail(self.sampler, watches_globals=False)
        before = undo.take()
        try:
            reading = self._read(state["epoch"], state["trail"], state["batches"])
            has_more = reading.skip(state["batches"], batched=self.is_batched)
            is_same = (
                state["digest"] == f"{reading.tally[1]:x}" or state["of"]["rank"] != ours["rank"]
            )
            if not is_same or reading.tally[0] != state["batches"]:
                raise DataError(
                    "the state is from another order: run again as it was then, the sampler does "
                    "not give the batches that were delivered. It must have the same arguments, "
                    "and after its first batch share no generator with the training loop"
                )
        except BaseException:
            undo.restore(before)
            raise
        return reading, has_more

    def load(self, state: State, num_workers: int) -> None:
        state = _states.of_kind("sampler", state)
        _states.unseal(state)
        ours = self._describe()
        _states.compare(state["of"]["order"], ours["order"])
        reading, has_more, epoch = None, "trail" not in state, state["epoch"]
        if "trail" in state:
            try:
                reading, has_more = self._replay(state, ours)
            except DataError:
                # An epoch that is over need not be repeatable: the next may have other batches.
                if state["batches"] != state["of"]["epoch"]["number of batches"]:
                    raise
        self._reading, self._description = reading, ours
        self._epoch, self._base_seed = epoch, state.get("base_seed", 0)
        self._is_loaded = has_more and reading is not None
        self._next_epoch = epoch if has_more else epoch + 1

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reading": None, "_is_loaded": False}
