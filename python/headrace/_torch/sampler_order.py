"""The order that a sampler gives. It is resumed by running the sampler again, as it ran before."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from torch.utils.data import DistributedSampler

from headrace._base import seeding
from headrace._errors import DataError, warn
from headrace._order import plans, ranks, states
from headrace._order.base import Batches, BatchOrder, Start, State
from headrace._torch import sampler_state
from headrace._torch.sampler_parts import is_stock, length_of, number_in, parts_of
from headrace._torch.sampler_pass import (
    Record,
    SamplerPass,
    can_rebatch,
    can_reshard,
    count_resumed,
)
from headrace._torch.sampler_state import record_in
from headrace._torch.sampler_values import SamplerValues
from headrace._torch.samplers import find_row_sampler

if TYPE_CHECKING:
    from headrace._worker.engine import WorkerGroup


def _shuffles_by_epoch(part: Any) -> bool:
    return getattr(type(part), "set_epoch", None) is DistributedSampler.set_epoch and part.shuffle


class SamplerOrder(BatchOrder):
    """With a `seed`, the sampler and each batch are seeded from it, and nothing else is drawn."""

    has_sampler = True

    def __init__(self, dataset: Any, sampler: Any, seed: int | None, *, batched: bool) -> None:
        self.dataset = dataset
        self.is_batched = batched
        self.sampler = sampler
        self.seed = None if seed is None else operator.index(seed)
        self._values = SamplerValues(sampler, dataset)
        self._writer = sampler_state.Writer()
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
        generators = seeding.Aside() if replay else None
        if self.seed is not None and not find_row_sampler(self.sampler):
            generators = seeding.Aside(seeding.derive(self.seed, epoch, 1))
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
        if any(map(_shuffles_by_epoch, parts)):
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
            start = Start(self._epoch, seeding.derive(self._base_seed, state["batches"]))
        else:
            self._warn_of_fixed_epoch()
            self._resumed_length, self._sampler_epochs = None, [self._told_epoch()]
            start = Start(self._next_epoch, sampler=self)
            if self._takes_over:
                self._pass = self._begin(self._next_epoch)
                start = Start(start.epoch, seeding.derive(self._base_seed, start.epoch, 1))
        if self.seed is not None:
            start.seed, start.base_seed = self.seed, seeding.derive(self.seed, start.epoch)
        return start

    def open(self, worker_group: "WorkerGroup", start: Start) -> Batches:
        current, seed, self._description = self._pass, self.seed, self._describe()
        assert current
        assert start.base_seed is not None
        self._epoch, self._base_seed = start.epoch, start.base_seed
        self._next_epoch, self._loaded = start.epoch + 1, None
        self._had_persistent, self._takes_over = worker_group.is_persistent, False

        of_rows = seeding.derive(start.base_seed, start.epoch, 2)
        rank = self._description["rank"]

        def seed_of(number: int, keys: Any) -> tuple[int, int]:
            if isinstance(keys, plans.Rows):
                return keys.seeds
            return seeding.derive(seed or 0, start.epoch, rank, number, 1) << 2, of_rows

        plan = plans.of_sampler(
            start.epoch,
            current.keys,
            current.tally,
            rows_seed=of_rows,
            seed_of=None if seed is None else seed_of,
            batched=self.is_batched,
            cut=current.cut,
            keeps_step=(self._description["epoch"]["world size"] or 1) > 1,
        )
        return worker_group.run(plan)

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
            "rank": (ranks.in_process_group() or (0, 1))[0] if rank is None else rank,
        }

    def _is_over(self) -> bool:
        """False also if the last batch has come, and the sampler has yet to say so."""
        if (current := self._pass) is None:
            return True
        length = self._resumed_length or self._description.get("length")
        if current.has_ended and not current.cut:
            length = current.drawn
        return length == current.tally[plans.GOOD]

    def bookmark(self) -> Callable[[], State]:
        self._check_loaded()
        if self._loaded:
            return functools.partial(copy.deepcopy, self._loaded)
        current, values, record = self._pass, self._values, None
        members: State = {"of": self._description if current else self._describe()}
        members |= {"epoch": self._next_epoch, "base_seed": self._base_seed}
        members["persistent"] = self._had_persistent
        now = values.to_save(values.take()) if self._is_over() else None
        if current and not (now is not None and current.has_ended):  # its end may change it yet
            record, (batches, digest) = current.record(), current.tally[plans.GOOD :]
            members |= {"epoch": self._epoch, "batches": batches, "digest": f"{digest:x}"}
            members["sampler_epochs"] = self._sampler_epochs[:1]
            members["stages"] = sampler_state.stages_after(current.stages, members["of"], batches)
        return functools.partial(self._writer.state, members, record, now)

    def _is_foreign(self, state: State) -> bool:
        """Whether the state is of another rank, whose batches we cannot make."""
        return state["of"]["rank"] != self._describe()["rank"] and not can_reshard(self.sampler)

    def _check_rank(self, state: State, record: Record | None, replay: SamplerPass | None) -> None:
        """Another rank's state serves if it is a matter of counters, such as the epoch."""
        if not self._is_foreign(state) or self.is_same_on_all_ranks:
            return
        groups = record.groups if record else {}
        own = groups.get("iter", {}) | groups.get("first", {})
        own |= sampler_state.values_in(state.get("now", {}), state["texts"])
        has_drawn = (replay and replay.has_drawn_globally) or (record and record.seed is not None)
        if has_drawn or any(isinstance(value, list) for value, _ in own.values()):
            raise DataError(
                f"the state is from another order: it is that of rank {state['of']['rank']}, and "
                "this sampler's random numbers or lists may differ from rank to rank. Have each "
                "rank save and load a state of its own"
            )

    def _replay(self, state: State) -> SamplerPass:
        """A pass that stands where the state was taken."""
        replay = self._begin(state["epoch"], record := record_in(state))
        replay.skip_delivered(batched=self.is_batched)
        self._check_rank(state, record, replay)
        is_same = self._is_foreign(state) or state["digest"] == f"{replay.tally[1]:x}"
        if not is_same or replay.tally[0] != state["batches"]:
            raise DataError(
                "the state is from another order: run again as it was then, the sampler does not "
                "give the batches that were delivered. It needs the same arguments, and whatever "
                "the program had changed in it. After its first batch it must share no random "
                "generator with the training loop or the dataset; seed= gives it its own. With "
                "state_dict() and load_state_dict(), it can save anything else that it needs"
            )
        return replay

    def _compare(self, theirs: State, ours: State, *, may_change: bool) -> None:
        """Refuse a position in another sampler's epoch."""
        free = {"batch_size": can_rebatch(self.sampler), "world size": can_reshard(self.sampler)}
        fixed = {n: each for n, each in ours["epoch"].items() if not (may_change and free.get(n))}
        states.compare(theirs["epoch"], fixed)
        if theirs["epoch"] == ours["epoch"] and None not in (theirs["length"], ours["length"]):
            name = "number of batches"
            states.compare({name: theirs["length"]}, {name: ours["length"]})

    def _length_after(self, state: State) -> int | None:
        """Of the state's epoch, by the sampler's len(), which may draw random numbers."""
        with seeding.Aside():
            if (length := length_of(self.sampler)) is not None and can_rebatch(self.sampler):
                return count_resumed(self.sampler, record_in(state).stages)
        return length

    def _has_more(self, state: State, ours: State) -> bool:
        """Try the state out. If its epoch is over, the sampler is left as that left it."""
        is_alike = state["of"]["epoch"]["sampler"] == ours["epoch"]["sampler"]
        if "trail" in state:
            try:
                self._compare(state["of"], ours, may_change="now" not in state)
                if self._told_epoch() is None:  # it may keep its epoch under another name
                    with contextlib.suppress(DataError):
                        return self._replay(state).has_more()
                    self._tell_sampler(state["epoch"])
                return self._replay(state).has_more()
            except DataError:  # an epoch that is over need not be repeatable
                if "now" not in state and not (
                    is_alike and self._length_after(state) == state["batches"]
                ):
                    raise
        if "now" in state and is_alike:
            self._check_rank(state, None, None)
            self._values.write(sampler_state.values_in(state["now"], state["texts"]))
        return False

    def load(self, state: State, num_workers: int) -> None:
        state, ours, values = sampler_state.unsealed(state), self._describe(), self._values
        carrier = find_row_sampler(self.sampler)
        if (
            carrier
            and carrier.batch_order.order_options.seed is None
            and state["of"]["order"]["seed"]
        ):
            del ours["order"]["seed"]  # it was drawn, and comes back with the carrier's own state
        states.compare(state["of"]["order"], ours["order"])
        told = self._told_epoch() if self._pass is None and not self._loaded else None
        before, length = values.take(), None
        try:
            has_more = self._has_more(state, ours)
        except BaseException:
            values.restore(before)
            raise
        if has_more:
            if state["of"]["epoch"] != ours["epoch"] or len(state.get("stages", ())) > 1:
                length = self._length_after(state)
            groups = record_in(state).groups
            values.write(groups.get("iter", groups["first"]))
        elif told and told != self._told_epoch():  # the coming epoch had been set already
            self._tell_sampler(told)
        self.seed, self._resumed_length = state["of"]["order"]["seed"], length
        self._pass, self._loaded = None, state if has_more else None
        self._epoch, self._base_seed = state["epoch"], state["base_seed"]
        self._next_epoch = self._epoch + ("trail" in state and not has_more)
        self._had_persistent = self._takes_over = state["persistent"]
        self._sampler_epochs = [*state.get("sampler_epochs", ()), self._told_epoch()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}
