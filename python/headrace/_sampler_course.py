"""The order that a sampler gives. It is resumed by running the sampler again, as it ran before."""

import copy
import operator
import zlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler

from headrace import _frozen, _plans, _ranks, _seeding, _states
from headrace._course import Batches, Course, Start, State
from headrace._errors import DataError, warn
from headrace._frozen import Frozen
from headrace._sampler_parts import is_stock, length_of, number_in, parts_of
from headrace._sampler_pass import (
    Record,
    SamplerPass,
    Stage,
    can_rebatch,
    can_reshard,
    count_resumed,
)
from headrace._sampler_values import SamplerValues, Values
from headrace._samplers import find_row_sampler

if TYPE_CHECKING:
    from headrace._engine import Crew


def _key_of(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _unsealed(given: Any) -> State:
    """The texts lie outside the seal, which would otherwise have to read them at each step."""
    state = _states.of_kind("sampler", given)
    texts = state.pop("texts", {})
    _states.unseal(state)
    for key in state["keys"]:
        text = texts.get(key) if isinstance(texts, dict) else None
        if not (isinstance(text, str) and text.isascii() and _key_of(text) == key):
            raise _states.damaged("the checksum of one of its texts does not match")
    return copy.deepcopy(state | {"texts": texts})


def _unpack(saved: State, texts: dict[str, str]) -> Values:
    return {
        name: (each, False) if isinstance(each, int) else (_frozen.unpack(texts[each[0]]), each[1])
        for name, each in saved.items()
    }


def _stage(description: State, batches: int) -> Stage:
    size, world_size = (description["epoch"][name] or 1 for name in ("batch_size", "world size"))
    return Stage(size, batches, world_size, description["rank"])


def _record_in(state: State) -> Record:
    saved = {use: group for use, group in state["trail"].items() if use not in ("seed", "marks")}
    # Version 1 has one stage, and lists the generators that the first batch left alone apart.
    saved["first globals"] = saved.pop("idle", {}) | saved.get("first globals", {})
    stages = state.get("stages", [_stage(state["of"], state["batches"])])
    groups = {use: _unpack(group, state["texts"]) for use, group in saved.items()}
    return Record(groups, state["trail"]["seed"], tuple(Stage(*each) for each in stages))


def _joined(stages: tuple[Stage, ...], last: Stage) -> list[list[int]]:
    if stages and stages[-1]._replace(batches=last.batches) == last:
        stages, last = stages[:-1], last._replace(batches=stages[-1].batches + last.batches)
    return [list(stage) for stage in (*stages, last) if stage.batches]


class SamplerCourse(Course):
    """With a `seed`, the sampler and each batch are seeded from it, and nothing else is drawn."""

    has_sampler = True

    def __init__(self, dataset: Any, sampler: Any, seed: int | None, *, batched: bool) -> None:
        self.dataset = dataset
        self.is_batched = batched
        self.sampler = sampler
        self.seed = None if seed is None else operator.index(seed)
        self._values = SamplerValues(sampler, dataset, length_of(dataset) or 0)
        self._packed: dict[str, tuple[Frozen, str, str]] = {}  # the latest text for each use
        self._next_epoch = 0
        self._pass: SamplerPass | None = None
        self._epoch = self._base_seed = 0  # of that pass
        self._description: State = {}  # of that pass
        self._loaded: State | None = None  # from which the next pass goes on
        self._resumed_length: int | None = None  # of its epoch, if the batches have changed
        # What the sampler has called that epoch. Some count on from it in iter().
        self._sampler_epochs: list[int | None] = []
        self._has_moved_on = False  # the sampler's epoch has changed, or the user has been warned
        # Persistent workers are seeded once, so a loader that takes over from them draws no seed.
        self._had_persistent = self._takes_over = False

    def _begin(self, epoch: int, replay: Record | None = None) -> SamplerPass:
        # A replay must not move the program's generators.
        generators = _seeding.Aside() if replay else None
        if self.seed is not None and not find_row_sampler(self.sampler):
            generators = _seeding.Aside(_seeding.derive(self.seed, epoch, 1))
        return SamplerPass(self._values, generators, is_seeded=self.seed is not None, replay=replay)

    def __iter__(self) -> Iterator[Any]:
        """PyTorch's code calls this, once or twice, among its own draws. The last call counts."""
        self._pass = self._begin(self._next_epoch)
        return self._pass.keys

    def _told_epoch(self) -> int | None:
        return number_in(self.sampler, "epoch", "_epoch")

    def _check_loaded(self) -> None:
        if self._loaded and self._told_epoch() not in self._sampler_epochs:
            self._loaded = self._resumed_length = None  # the sampler has been set to another epoch

    def _warn_of_fixed_epoch(self) -> None:
        self._has_moved_on |= bool(self._told_epoch()) or self.is_managed
        if self._has_moved_on or not self._pass or self._pass.tally[0] < 2:
            return
        parts = (part for _, part in parts_of(self.sampler))
        if any(isinstance(part, DistributedSampler) and part.shuffle for part in parts):
            self._has_moved_on = True
            warn(
                "The DistributedSampler shuffles, but its epoch has not changed, so this epoch has "
                "the same order as the last. Call sampler.set_epoch(epoch) before each epoch, or "
                "use shard=True and seed= in place of the sampler."
            )

    def settle(self) -> Start:
        self._check_loaded()
        if state := self._loaded:
            self._pass = self._replay(state)
            # The workers must not repeat the random numbers of the epoch's first batches.
            start = Start(self._epoch, _seeding.derive(self._base_seed, state["batches"]))
        else:
            self._warn_of_fixed_epoch()
            self._resumed_length, self._sampler_epochs = None, [self._told_epoch()]
            start = Start(self._next_epoch, sampler=self)
            if self._takes_over:
                self._pass = self._begin(self._next_epoch)
                start = Start(start.epoch, _seeding.derive(self._base_seed, start.epoch, 1))
        if self.seed is not None:
            start.seed, start.base_seed = self.seed, _seeding.derive(self.seed, start.epoch)
        return start

    def open(self, crew: "Crew", start: Start) -> Batches:
        current, seed, self._description = self._pass, self.seed, self._describe()
        assert current
        assert start.base_seed is not None
        self._epoch, self._base_seed = start.epoch, start.base_seed
        self._next_epoch, self._loaded = start.epoch + 1, None
        self._had_persistent, self._takes_over = crew.is_persistent, False

        of_rows = _seeding.derive(start.base_seed, start.epoch, 2)
        rank = self._description["rank"]

        def seed_of(number: int, keys: Any) -> tuple[int, int]:
            if isinstance(keys, _plans.Rows):
                return keys.seeds
            return _seeding.derive(seed or 0, start.epoch, rank, number, 1) << 2, of_rows

        plan = _plans.of_sampler(
            start.epoch,
            current.keys,
            current.tally,
            rows_seed=of_rows,
            seed_of=None if seed is None else seed_of,
            batched=self.is_batched,
            cut=current.cut,
            keeps_step=(self._description["epoch"]["world size"] or 1) > 1,
        )
        return crew.run(plan)

    def length(self) -> int:
        self._check_loaded()
        if self._resumed_length is not None and (self._loaded or not self._is_over()):
            return self._resumed_length
        return len(self.sampler)

    def delivered(self) -> int:
        self._check_loaded()
        if self._loaded:
            return int(self._loaded["batches"])
        return 0 if self._pass is None or self._is_over() else self._pass.tally[0]

    def set_epoch(self, epoch: int, *, tells: bool = True) -> None:
        self._next_epoch, self._has_moved_on = epoch, True
        if self._loaded and epoch in (self._epoch, *self._sampler_epochs):
            return
        if self._loaded or epoch != self._epoch or self._is_over():
            self._pass = self._loaded = self._resumed_length = None
        if tells:
            self._tell_sampler(epoch)

    def _tell_sampler(self, epoch: int) -> None:
        parts = (part for _, part in parts_of(self.sampler))
        if told := next((part for part in parts if hasattr(part, "set_epoch")), None):
            told.set_epoch(epoch)

    def _describe(self) -> State:
        """What a state must agree on: always, in mid-epoch, and for its digest to apply."""
        sampler = self.sampler
        names = [type(part).__name__ for _, part in parts_of(sampler) if part is not None]
        batch_size = getattr(sampler, "batch_size", None)
        rank = number_in(sampler, "rank", "process_index")
        return {
            "order": {"dataset length": length_of(self.dataset), "seed": self.seed},
            "epoch": {
                "sampler": " of ".join(names[:4]),
                "batch_size": batch_size if type(batch_size) is int else None,
                "world size": number_in(sampler, "num_replicas", "world_size", "num_processes"),
            },
            # Another's len() may be a guess, or may move the sampler.
            "length": length_of(sampler) if is_stock(sampler) else None,
            "rank": (_ranks.in_process_group() or (0, 1))[0] if rank is None else rank,
        }

    def _is_over(self) -> bool:
        """False also if the last batch has come, and the sampler has yet to say so."""
        if (current := self._pass) is None:
            return True
        length = self._resumed_length or self._description.get("length")
        if current.has_ended and not current.cut:
            length = current.drawn
        return length == current.tally[_plans.GOOD]

    def _pack(self, use: str, values: Values, texts: dict[str, str]) -> State:
        saved: State = {}
        for name, (frozen, in_place) in values.items():
            known = self._packed.get(f"{use} {name}")
            if known is None or not (known[0] is frozen or known[0] == frozen):
                text = _frozen.pack(frozen)
                known = self._packed[f"{use} {name}"] = frozen, _key_of(text), text
            texts[known[1]], saved[name] = known[2], [known[1], in_place]
        return saved

    def _origins(self, names: set[str]) -> dict[str, str]:
        """Checksums that are the same on two ranks, if those values began alike on both."""
        held = self._values.origins
        values = {n: (held[n].frozen, True) for n in names & held.keys()}
        values = {n: each for n, each in values.items() if isinstance(each[0], tuple)}
        return {name: key for name, (key, _) in self._pack("origin", values, {}).items()}

    def bookmark(self) -> Callable[[], State]:
        self._check_loaded()
        if loaded := self._loaded:
            return lambda: copy.deepcopy(loaded)
        current, values = self._pass, self._values
        description = self._description if current else self._describe()
        members: State = {"epoch": self._next_epoch, "base_seed": self._base_seed}
        members["persistent"] = self._had_persistent
        now = values.to_save(values.take()) if self._is_over() else None
        record = None
        if current and not (now is not None and current.has_ended):  # which may change it yet
            batches, digest = current.tally[_plans.GOOD :]
            record = current.record()
            stage = _stage(description, batches - sum(each.batches for each in current.stages))
            members |= {"epoch": self._epoch, "batches": batches, "digest": f"{digest:x}"}
            members["sampler_epochs"] = self._sampler_epochs[:1]
            members["stages"] = _joined(current.stages, stage)

        def save() -> State:
            texts: dict[str, str] = {}
            state = copy.deepcopy(members | {"of": description})
            groups = record.groups if record else {}
            if record:
                state["trail"] = {
                    use: self._pack(use, group, texts) for use, group in groups.items()
                }
                state["trail"]["seed"] = record.seed
            if now is not None:
                state["now"] = self._pack("now", now, texts)
            names = {*(now or ()), *groups.get("iter", ()), *groups.get("first", ())}
            state |= {"origins": self._origins(names), "keys": sorted(texts)}
            return _states.seal("sampler", state) | {"texts": texts}

        return save

    def _replay(self, state: State) -> SamplerPass:
        """A pass that stands where the state was taken."""
        replay = self._begin(state["epoch"], _record_in(state))
        replay.skip_delivered(batched=self.is_batched)
        # Another rank has other batches, unless we can make that rank's.
        is_foreign = state["of"]["rank"] != self._describe()["rank"]
        if is_foreign and not can_reshard(self.sampler):
            if replay.has_drawn_globally or state["trail"]["seed"] is not None:
                raise self._of_another_rank(state, "draws from a global random generator")
            digest = state["digest"]
        else:
            digest = f"{replay.tally[1]:x}"
        if (replay.tally[0], digest) != (state["batches"], state["digest"]):
            raise DataError(
                "the state is from another order: run again as it was then, the sampler does not "
                "give the batches that were delivered. It needs the same arguments, and whatever "
                "the program had changed in it. After its first batch it must share no random "
                "generator with the training loop or the dataset; seed= gives it its own"
            )
        return replay

    def _of_another_rank(self, state: State, reason: str) -> DataError:
        return DataError(
            f"the state is from another order: it is that of rank {state['of']['rank']}, this is "
            f"rank {self._describe()['rank']}, and the sampler {reason}. Have each rank save and "
            "load a state of its own"
        )

    def _compare(self, state: State, ours: State) -> bool:
        """Refuse a position in another sampler's epoch. Returns whether the batches differ."""
        theirs, wanted = state["of"]["epoch"], dict(ours["epoch"])
        if "now" not in state and can_rebatch(self.sampler):
            del wanted["batch_size"]
            if can_reshard(self.sampler):
                del wanted["world size"]
        _states.compare(theirs, wanted)
        if theirs == ours["epoch"] and None not in (ours["length"], state["of"]["length"]):
            name = "number of batches"
            _states.compare({name: state["of"]["length"]}, {name: ours["length"]})
        return theirs != ours["epoch"] or len(state.get("stages", ())) > 1

    def _has_had_all(self, state: State, ours: State) -> bool:
        """By the sampler's len(), which may move it."""
        theirs = state["of"]["epoch"]
        with self._values.trial(), _seeding.Aside():
            if (length := length_of(self.sampler)) is None:
                return False
            if can_rebatch(self.sampler) and theirs["sampler"] == ours["epoch"]["sampler"]:
                length = count_resumed(self.sampler, _record_in(state).stages)
            elif theirs != ours["epoch"]:
                return False
        return bool(length == state["batches"])

    def _has_more(self, state: State, ours: State) -> bool:
        """Try the state out. If its epoch is over, the sampler is left as that left it."""
        if "trail" in state:
            try:
                with self._values.trial() as keep:
                    self._compare(state, ours)
                    if self._replay(state).has_more():
                        return True
                    keep()
                    return False
            except DataError:
                # An epoch that is over need not be repeatable.
                if not ("now" in state or self._has_had_all(state, ours)):
                    raise
        if "now" in state and state["of"]["epoch"]["sampler"] == ours["epoch"]["sampler"]:
            self._values.write(_unpack(state["now"], state["texts"]), is_whole=True)
        return False

    def _check_order(self, state: State, ours: State) -> None:
        carrier, order = find_row_sampler(self.sampler), dict(ours["order"])
        if carrier and carrier.course.rules.seed is None and state["of"]["order"]["seed"]:
            del order["seed"]  # it was drawn, and comes back with the carrier's own state
        _states.compare(state["of"]["order"], order)
        if state["of"]["rank"] != ours["rank"]:
            self._values.note_origins(state["origins"])
            origins = self._origins(set(state["origins"]))
            for name, key in state["origins"].items():
                if origins.get(name) != key:
                    raise self._of_another_rank(state, f"has another {name or 'list'} there")

    def load(self, state: State, num_workers: int) -> None:
        state, ours = _unsealed(state), self._describe()
        self._check_order(state, ours)
        told = self._told_epoch() if self._pass is None and not self._loaded else None
        has_more = self._has_more(state, ours)
        self.seed, self._resumed_length = state["of"]["order"]["seed"], None
        if has_more:
            record = _record_in(state)
            self._values.write(record.groups.get("iter", record.groups["first"]), is_whole=True)
            if self._compare(state, ours) and length_of(self.sampler) is not None:
                self._resumed_length = count_resumed(self.sampler, record.stages)
        elif told and told != self._told_epoch():  # the coming epoch had been set already
            self._tell_sampler(told)
        self._pass, self._loaded = None, state if has_more else None
        self._epoch, self._base_seed = state["epoch"], state["base_seed"]
        self._next_epoch = self._epoch + ("trail" in state and not has_more)
        self._had_persistent = self._takes_over = state["persistent"]
        self._sampler_epochs = [*state.get("sampler_epochs", ()), self._told_epoch()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}
