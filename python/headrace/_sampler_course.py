"""The order that a sampler gives. It is resumed by running the sampler again, as it ran before."""

import contextlib
import copy
import numbers
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace import _plans, _ranks, _seeding, _states, _trail
from headrace._course import Batches, Course, Start, State
from headrace._errors import DataError, warn
from headrace._reading import Reading
from headrace._samplers import find_row_sampler
from headrace._trail import Trail
from headrace._watch import Watch, is_epoch, key_of, parts_of

if TYPE_CHECKING:
    from headrace._engine import Crew


def _length_of(thing: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return len(thing)
    return None


def _first_number(sampler: Any, *names: str) -> int | None:
    values = (getattr(part, name, None) for _, part in parts_of(sampler) for name in names)
    return next((int(value) for value in values if isinstance(value, numbers.Integral)), None)


def _unsealed(given: Any) -> State:
    """The texts lie outside the seal, which would otherwise have to read them at each step."""
    state = _states.of_kind("sampler", given)
    texts = state.pop("texts", {})
    _states.unseal(state)
    for key in state["keys"]:
        text = texts.get(key) if isinstance(texts, dict) else None
        if not (isinstance(text, str) and text.isascii() and key_of(text) == key):
            raise _states.damaged("the checksum of one of its texts does not match")
    return copy.deepcopy(state | {"texts": texts})


class SamplerCourse(Course):
    """With a `seed`, the sampler and each batch are seeded from it, and nothing else is drawn."""

    def __init__(self, dataset: Any, sampler: Any, seed: int | None, *, batched: bool) -> None:
        self.dataset = dataset
        self.is_batched = batched
        self.sampler = sampler
        self.seed = None if seed is None else operator.index(seed)
        self._watch = Watch(sampler, dataset, _length_of(dataset) or 0)
        self._next_epoch = 0
        self._reading: Reading | None = None
        self._epoch = self._base_seed = 0  # of the reading
        self._description: State | None = None  # of the reading
        self._loaded: State | None = None  # if the reading is a replay, for the next iterator
        # What the sampler has called that epoch. Some move on in iter(), or are told after it.
        self._sampler_epochs: list[int | None] = []
        # Persistent workers are seeded once, so a loader that takes over from them draws no seed.
        self._had_persistent = self._takes_over = False

    def _read(self, epoch: int, state: State | None = None) -> Reading:
        sampler, generators = self.sampler, None
        watched = _trail.globals_open_to(sampler) if self.seed is None else ()
        if self.seed is not None and not find_row_sampler(sampler):
            with (generators := _seeding.Aside()):
                _seeding.seed(_seeding.derive(self.seed, epoch, 1))
        if state is None:
            return Reading(sampler, Trail(self._watch, watched), generators)
        trail = Trail(self._watch, watched, dict(state["trail"]), state["texts"])
        return Reading(sampler, trail, generators, state["batches"])

    def __iter__(self) -> Iterator[Any]:
        """PyTorch's code calls this, once or twice, among its own draws. The last call counts."""
        self._reading = self._read(self._next_epoch)
        return self._reading.keys

    def _sampler_epoch(self) -> int | None:
        return _first_number(self.sampler, "epoch", "_epoch")

    def _check_loaded(self) -> None:
        if self._loaded and self._sampler_epoch() not in self._sampler_epochs:
            self._reading = self._loaded = None  # the sampler has been set to another epoch

    def settle(self) -> Start:
        self._check_loaded()
        if self._loaded and self._reading is None:  # this is a copy
            self.load(self._loaded, 0)
        if not self._loaded:
            self._sampler_epochs = [self._sampler_epoch()]
        if self._loaded:
            # The workers must not repeat the random numbers of the epoch's first batches.
            start = Start(self._epoch, _seeding.derive(self._base_seed, self._loaded["batches"]))
        elif self._takes_over:
            self._reading = self._read(self._next_epoch)
            start = Start(self._next_epoch, _seeding.derive(self._base_seed, self._next_epoch, 1))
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
        self._next_epoch, self._loaded = start.epoch + 1, None
        self._had_persistent, self._takes_over = crew.is_persistent, False

        of_rows = _seeding.derive(start.base_seed, start.epoch, 2)

        def seed_of(number: int, keys: Any) -> tuple[int, int]:
            if isinstance(keys, _plans.Rows):
                return keys.seeds
            return _seeding.derive(seed or 0, start.epoch, rank, number, 1) << 2, of_rows

        plan = _plans.of_sampler(
            start.epoch,
            reading.keys,
            reading.tally,
            rows_seed=of_rows,
            seed_of=None if seed is None else seed_of,
            batched=self.is_batched,
            cut=reading.cut,
        )
        return crew.run(plan)

    def length(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        self._next_epoch = epoch
        if self._loaded and epoch in (self._epoch, *self._sampler_epochs[:-1]):
            return
        if self._loaded or epoch != self._epoch or self._is_over():
            self._reading = self._loaded = None
        for _, part in parts_of(self.sampler):
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
                break

    def _rank(self) -> int:
        rank = _first_number(self.sampler, "rank")
        return (_ranks.in_process_group() or (0, 1))[0] if rank is None else rank

    def _count_batches(self) -> int | None:
        if _trail.is_known(self.sampler):
            return _length_of(self.sampler)
        before = self._watch.take()
        try:
            with _seeding.Aside():  # some count their batches by drawing them
                return _length_of(self.sampler)
        finally:
            self._watch.restore(before)

    def _describe(self) -> State:
        """What a state must agree on: always, in mid-epoch, and for its digest to apply."""
        parts = [part for _, part in parts_of(self.sampler) if part is not None]
        batch_size = getattr(self.sampler, "batch_size", None)
        return {
            "order": {"dataset length": _length_of(self.dataset), "seed": self.seed},
            "epoch": {
                "sampler": " of ".join(type(part).__name__ for part in parts[:4]),
                "batch_size": batch_size if type(batch_size) is int else None,
                "world size": _first_number(self.sampler, "num_replicas", "world_size"),
            },
            "length": self._count_batches(),
            "rank": self._rank(),
        }

    def _described(self) -> State:
        self._description = self._description or self._describe()
        return self._description

    def _is_over(self) -> bool:
        if (reading := self._reading) is None:
            return True
        is_counted = reading.count.has_ended and not reading.cut  # its len() may be a guess
        return reading.tally[0] == (
            reading.count.batches if is_counted else self._described()["length"]
        )

    def save(self) -> State:
        self._check_loaded()
        if self._loaded:
            return copy.deepcopy(self._loaded)
        watch, reading, is_over = self._watch, self._reading, self._is_over()
        texts: dict[str, str] = {}
        members: State = {"of": copy.deepcopy(self._described()) if reading else self._describe()}
        members |= {"epoch": self._next_epoch, "base_seed": self._base_seed}
        members["persistent"] = self._had_persistent
        names: set[str] = set()
        if is_over:
            members["now"] = watch.save("now", watch.changes(watch.take(), watch.origin), texts)
            names.update(members["now"])
        if reading and not (
            is_over and reading.count.has_ended
        ):  # what it does as it ends is yet to come
            trail = reading.trail.save(texts)
            opening = trail.get("iter", trail["first"]) | trail["first"]
            names.update(opening)
            epochs = [value for name, value in opening.items() if is_epoch(name)]
            epochs = [*self._sampler_epochs[:1], *(e for e in epochs if isinstance(e, int))]
            members |= {
                "epoch": self._epoch,
                "sampler_epochs": epochs,
                "batches": reading.tally[0],
                "digest": f"{reading.tally[1]:x}",
                "pulls": reading.count.pulls,
                "trail": trail,
            }
        members["origins"] = {name: key for name in names if (key := watch.origin_key(name))}
        members["keys"] = sorted(texts)
        return _states.seal("sampler", members) | {"texts": texts}

    def _check_rank(self, state: State, rank: int) -> None:
        for name, key in state["origins"].items() if state["of"]["rank"] != rank else ():
            if self._watch.origin_key(name) != key:
                raise DataError(
                    f"the state is from another order: it is that of rank {state['of']['rank']}, "
                    f"and on rank {rank} the sampler's {name or 'list'} is another. Have each rank "
                    "save and load a state of its own"
                )

    def _replay(self, state: State, ours: State) -> Reading | None:
        """The reading where the state left it, if it has more."""
        _states.compare(state["of"]["epoch"], ours["epoch"])
        delivered, length = state["batches"], state["of"]["length"]
        may_be_over = delivered >= (1 if length is None else length)
        with _seeding.Aside():
            reading = self._read(state["epoch"], state)
            has_more = reading.skip(delivered, batched=self.is_batched, may_be_over=may_be_over)
            has_drawn = reading.trail.go_private()
        if _trail.is_known(self.sampler):
            _states.compare(
                {"number of batches": length}, {"number of batches": self._count_batches()}
            )
        is_foreign = state["of"]["rank"] != ours["rank"]
        is_same = is_foreign or state["digest"] == f"{reading.tally[1]:x}"
        if not is_same or reading.tally[0] != delivered:
            raise DataError(
                "the state is from another order: run again as it was then, the sampler does not "
                "give the batches that were delivered. It must have the same arguments, and after "
                "its first batch share no random generator with the training loop or the dataset "
                "(seed= gives it global generators of its own)"
            )
        if has_more and is_foreign and has_drawn:
            warn(
                f"The sampler draws from a global generator, and the state holds that of rank "
                f"{state['of']['rank']}. Unless the ranks were seeded alike, rank {ours['rank']} "
                "now has other rows than it had; have each rank save and load a state of its own."
            )
        reading.go_on(state["pulls"], state["trail"]["marks"])
        return reading if has_more else None

    def _restore(self, state: State, ours: State) -> Reading | None:
        self._check_rank(state, ours["rank"])
        if "trail" in state:
            # An epoch that is over need not be repeatable: the next may have other batches.
            try:
                return self._replay(state, ours)
            except DataError:
                if "now" not in state:
                    raise
        if state["of"]["epoch"]["sampler"] == ours["epoch"]["sampler"]:
            self._watch.load(state["now"], state["texts"], self._watch.origin)
        return None

    def load(self, state: State, num_workers: int) -> None:
        state = _unsealed(state)
        watch, ours = self._watch, self._describe()
        carrier = find_row_sampler(self.sampler)
        if (
            carrier
            and carrier.course.rules.seed is None
            and state["of"]["order"]["seed"] is not None
        ):
            del ours["order"]["seed"]  # it was drawn, and comes back with the carrier's own state
        _states.compare(state["of"]["order"], ours["order"])
        before = watch.take()
        try:
            reading = self._restore(state, ours)
        except BaseException:
            watch.restore(before)
            raise
        self.seed = state["of"]["order"]["seed"]
        is_over = "trail" in state and reading is None
        if reading is None and self._reading is None:  # the coming epoch may have been set already
            changes = watch.changes(before, dict(watch.origin))
            watch.restore(watch.take() | {name: before[name] for name in filter(is_epoch, changes)})
        self._reading, self._description = reading, None
        self._epoch, self._base_seed = state["epoch"], state["base_seed"]
        self._next_epoch = self._epoch + is_over
        self._had_persistent = self._takes_over = state["persistent"]
        self._loaded = state if reading else None
        self._sampler_epochs = [*state.get("sampler_epochs", ()), self._sampler_epoch()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_reading": None}
