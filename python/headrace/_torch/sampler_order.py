"""The order that a sampler gives. Resuming replays the sampler from the start of its pass."""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DistributedSampler

from headrace import _frameworks
from headrace._base import seeding
from headrace._errors import DataError, warn
from headrace._order import plans, ranks, states
from headrace._order.base import Batches, BatchOrder, Start, Workers
from headrace._order.states import State
from headrace._torch import sampler_state
from headrace._torch.sampler_parts import (
    draws_at_random,
    is_stock,
    length_of,
    number_in,
    samplers_in,
)
from headrace._torch.sampler_pass import (
    ReplayRecord,
    SamplerPass,
    can_rebatch,
    can_reshard,
    count_resumed,
)
from headrace._torch.sampler_state import record_in
from headrace._torch.sampler_values import SamplerValues
from headrace._torch.samplers import order_in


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
        ours = order_in(sampler)
        self.wraps_our_order = ours is not None
        self.is_random = ours.is_random if ours else draws_at_random(sampler)
        self._values = SamplerValues(sampler, dataset)
        self._writer = sampler_state.Writer()
        self._next_epoch = 0
        self._pass: SamplerPass | None = None
        self._epoch = self._base_seed = 0  # of that pass
        self._description: State = {}  # of that pass
        self._loaded: State | None = None  # the next pass continues from this
        self._resumed_from: State | None = None  # the program loaded it, for the current pass
        self._resumed_length: int | None = None  # of its epoch, if the batches have changed
        # The sampler's own numbers for that epoch. Some samplers increase theirs in iter().
        self._pass_epochs: list[int | None] = []
        self._unleft_epochs: list[int | None] = []  # see resume
        self._has_moved_on = False  # the sampler's epoch has changed, or the user has been warned
        # Persistent workers are seeded once, so a loader that takes over from them draws no seed.
        self._had_persistent = self._takes_over = False

    def _begin(self, epoch: int, replay: ReplayRecord | None = None) -> SamplerPass:
        # A replay must not move the program's generators.
        generators = seeding.PrivateGenerators() if replay else None
        if self.seed is not None and not order_in(self.sampler):
            generators = seeding.PrivateGenerators(seeding.derive(self.seed, epoch, 1))
        return SamplerPass(self._values, generators, is_seeded=self.seed is not None, replay=replay)

    def __iter__(self) -> Iterator[Any]:
        """PyTorch's code calls this, once or twice, among its own draws. The last call counts."""
        return self._begin_next().keys

    def _drop_pass(self) -> None:
        if current := self._pass:
            self._pass = None
            current.take_keys()

    def _begin_next(self) -> SamplerPass:
        """A signal handler may save a state at any moment, such as while the workers start."""
        self._drop_pass()
        self._resumed_from = None
        self._epoch, self._description, self.has_stopped = self._next_epoch, self._describe(), False
        self._pass = current = self._begin(self._epoch)
        return current

    def _sampler_epoch(self) -> int | None:
        return number_in(self.sampler, "epoch", "_epoch")

    def _check_loaded(self) -> None:
        if self._loaded and self._sampler_epoch() not in self._pass_epochs:
            self._loaded = self._resumed_length = None  # the sampler has been set to another epoch

    def _warn_of_fixed_epoch(self) -> None:
        self._has_moved_on |= bool(self._sampler_epoch()) or self.is_managed
        if self._has_moved_on or not self._pass or self._pass.progress[0] < 2:
            return
        if any(map(_shuffles_by_epoch, samplers_in(self.sampler))):
            self._has_moved_on = True
            warn(
                "The DistributedSampler shuffles, but its epoch has not changed, so this epoch has "
                "the same order as the last. Call sampler.set_epoch(epoch) before each epoch, or "
                "use shard=True and seed= instead of the sampler."
            )

    def decide_start(self) -> Start:
        self._check_loaded()
        if state := self._loaded:
            self._pass, self.has_stopped = self._replay(state), False
            # The workers must not repeat the random numbers of the epoch's first batches.
            start = Start(self._epoch, seeding.derive(self._base_seed, state["batches"]))
        else:
            self._warn_of_fixed_epoch()
            self._drop_pass()
            self._resumed_length, self._pass_epochs = None, [self._sampler_epoch()]
            start = Start(self._next_epoch, sampler=self)
            if self._takes_over:
                self._begin_next()
                start = Start(start.epoch, seeding.derive(self._base_seed, start.epoch, 1))
        if self.seed is not None:
            start.seed, start.base_seed = self.seed, seeding.derive(self.seed, start.epoch)
        return start

    def open(self, workers: Workers, start: Start) -> Batches:
        current, seed, self._description = self._pass, self.seed, self._describe()
        assert current
        assert start.base_seed is not None
        self._epoch, self._base_seed = start.epoch, start.base_seed
        self._next_epoch, self._loaded = start.epoch + 1, None
        self._had_persistent, self._takes_over = workers.is_persistent, False

        rank = self._description["rank"]
        of_rows = seeding.derive(start.base_seed, start.epoch, 2, rank)

        def seed_of(number: int, keys: Any) -> tuple[int, int] | tuple[int, int, bytes]:
            if isinstance(keys, plans.Rows):
                return keys.seeds
            return seeding.derive(seed or 0, start.epoch, rank, number, 1) << 2, of_rows

        plan = plans.of_sampler(
            start.epoch,
            current.take_keys(),
            current.progress,
            rows_seed=of_rows,
            batch_size=self._description["epoch"]["batch_size"] if self.is_batched else 1,
            seed_of=None if seed is None else seed_of,
            batched=self.is_batched,
            cut=current.cut,
            keeps_step=(self._description["epoch"]["world size"] or 1) > 1,
        )
        return workers.run(plan)

    def length(self) -> int:
        self._check_loaded()
        if self._resumed_length is not None and (self._loaded or not self._is_over()):
            return self._resumed_length
        return len(self.sampler)

    def delivered(self) -> int:
        self._check_loaded()
        if self._loaded:
            return int(self._loaded["batches"])
        return 0 if self._pass is None or self._is_over() else self._pass.progress[0]

    def set_epoch(self, epoch: int, *, propagate: bool = True) -> None:
        self._next_epoch, self._has_moved_on, self._unleft_epochs = epoch, True, []
        if self._loaded and epoch in (self._epoch, *self._pass_epochs):
            return
        if self._loaded or epoch != self._epoch or self._is_over():
            self._pass = self._loaded = self._resumed_length = None
        if propagate:
            self._set_sampler_epoch(epoch)

    def _set_sampler_epoch(self, epoch: int) -> None:
        parts = (part for part in samplers_in(self.sampler) if hasattr(part, "set_epoch"))
        if outermost := next(parts, None):
            outermost.set_epoch(epoch)

    def _describe(self) -> State:
        """A state must always match "order", and in mid-epoch also "epoch" and "length"."""
        sampler = self.sampler
        names = [type(part).__name__ for part in samplers_in(sampler) if part is not None]
        batch_size = getattr(sampler, "batch_size", None)
        rank = number_in(sampler, *_frameworks.RANK_NAMES)
        return {
            "order": {"dataset length": length_of(self.dataset), "seed": self.seed},
            "epoch": {
                "sampler": " of ".join(names[:4]),
                "batch_size": batch_size if type(batch_size) is int else None,
                "world size": number_in(sampler, *_frameworks.WORLD_SIZE_NAMES),
            },
            # The len() of a user's sampler may be a guess, or may change the sampler.
            "length": length_of(sampler) if is_stock(sampler) else None,
            "rank": ranks.current()[0] if rank is None else rank,
        }

    def _is_over(self) -> bool:
        """Also False if the last batch has been delivered, but that is not known yet."""
        if (current := self._pass) is None:
            return True
        length = self._resumed_length or self._description.get("length")
        if current.has_ended and not current.cut:
            length = current.drawn
        return length == current.progress[plans.GOOD]

    def save_lazily(self) -> Callable[[], State]:
        self._check_loaded()
        if self._loaded:
            return functools.partial(copy.deepcopy, self._loaded)
        current, values, record = self._pass, self._values, None
        members: State = {"of": self._description if current else self._describe()}
        members |= {"epoch": self._next_epoch, "base_seed": self._base_seed}
        members["persistent"] = self._had_persistent
        is_in_loop = current and not (self.has_stopped and self._is_over())
        if epochs := self._pass_epochs[:1] if is_in_loop else self._unleft_epochs:
            members["sampler_epochs"] = epochs
        now = values.to_save(values.take()) if self._is_over() else None
        if current and not (now is not None and current.has_ended):  # its end may still change it
            record, (batches, digest) = current.record(), current.progress[plans.GOOD :]
            members |= {"epoch": self._epoch, "batches": batches, "digest": f"{digest:x}"}
            members["stages"] = sampler_state.stages_after(current.stages, members["of"], batches)
        return functools.partial(self._writer.state, members, record, now)

    def _is_foreign(self, state: State) -> bool:
        """Whether the state is of another rank, whose batches we cannot make."""
        return state["of"]["rank"] != self._describe()["rank"] and not can_reshard(self.sampler)

    def _check_rank(
        self, state: State, record: ReplayRecord | None, replay: SamplerPass | None
    ) -> None:
        """Another rank's state is usable if it holds only counters, such as the epoch."""
        if not self._is_foreign(state) or self.is_same_on_all_ranks:
            return
        groups = record.groups if record else {}
        own = groups.get("iter", {}) | groups.get("first", {})
        own |= sampler_state.values_in(state.get("now", {}), state["texts"])
        has_drawn = (replay and replay.has_drawn_globally) or (record and record.seed is not None)
        if has_drawn or any(isinstance(value, list) for value, _ in own.values()):
            raise states.mismatch(
                f"it is that of rank {state['of']['rank']}, and this sampler's random numbers or "
                "lists may differ between ranks. Each rank must save and load its own state"
            )

    def _replay(self, state: State) -> SamplerPass:
        """A pass at the state's position."""
        replay = self._begin(state["epoch"], record := record_in(state))
        replay.skip_delivered(batched=self.is_batched)
        self._check_rank(state, record, replay)
        is_same = self._is_foreign(state) or state["digest"] == f"{replay.progress[1]:x}"
        if not is_same or replay.progress[0] != state["batches"]:
            raise states.mismatch(
                "when it is replayed, the sampler does not give the batches that were delivered. "
                "The sampler needs the same arguments, and whatever the program had changed in it. "
                "After its first batch it must share no random generator with the training loop or "
                "the dataset; seed= gives it its own generators. With state_dict() and "
                "load_state_dict(), the sampler can save anything else that it needs"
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
        """The length of the state's epoch. The sampler's len() may draw random numbers."""
        with seeding.PrivateGenerators():
            if (length := length_of(self.sampler)) is not None and can_rebatch(self.sampler):
                return count_resumed(self.sampler, record_in(state).stages)
        return length

    def _has_more(self, state: State, ours: State) -> bool:
        """Replay the state. If its epoch is over, leave the sampler as at that epoch's end."""
        is_alike = state["of"]["epoch"]["sampler"] == ours["epoch"]["sampler"]
        if "trail" in state:
            try:
                self._compare(state["of"], ours, may_change="now" not in state)
                if self._sampler_epoch() is None:  # it may keep its epoch under another name
                    with contextlib.suppress(DataError):
                        return self._replay(state).has_more()
                    self._set_sampler_epoch(state["epoch"])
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
        state, ours, values = sampler_state.unwrap(state), self._describe(), self._values
        inner = order_in(self.sampler)
        if inner and inner.options.seed is None and state["of"]["order"]["seed"]:
            del ours["order"]["seed"]  # it was drawn, and the inner order's own state restores it
        states.compare(state["of"]["order"], ours["order"])
        preset = self._sampler_epoch() if self._pass is None and not self._loaded else None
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
        elif preset and preset != self._sampler_epoch():  # the coming epoch had been set already
            self._set_sampler_epoch(preset)
        self.seed, self._resumed_length = state["of"]["order"]["seed"], length
        self._pass, self._loaded, self._resumed_from = None, state if has_more else None, None
        self._epoch, self._base_seed = state["epoch"], state["base_seed"]
        self._next_epoch = self._epoch + ("trail" in state and not has_more)
        self._had_persistent = self._takes_over = state["persistent"]
        self._pass_epochs = [*state.get("sampler_epochs", ()), self._sampler_epoch()]

    def resume(self, state: State, num_workers: int) -> None:
        """A state that was saved inside the loop over an epoch has the sampler's number for it."""
        super().resume(state, num_workers)
        is_over = self._ended_epoch is not None and not self._loaded
        self._unleft_epochs = list(state.get("sampler_epochs", ())) if is_over else []
        self._resumed_from = self._loaded

    def choose_epoch(self, epoch: int) -> None:
        """As in the other orders, a look at one batch does not give up a loaded position."""
        state, current = self._resumed_from, self._pass
        is_peek = state and current and current.progress[0] <= state["batches"] + 1
        if state and is_peek and epoch == state["epoch"] and not self.has_stopped:
            self.resume(state, 0)
        super().choose_epoch(epoch)

    def pass_ended_epoch(self) -> bool:
        """The program may choose the epoch through its DistributedSampler. That cannot be said of
        epoch 0, which the sampler also has if the program never sets it."""
        epochs, self._unleft_epochs = self._unleft_epochs, []
        is_same = any(epochs) and self._ended_epoch is not None and self._sampler_epoch() in epochs
        is_chosen = is_same and any(map(_shuffles_by_epoch, samplers_in(self.sampler)))
        return super().pass_ended_epoch() or is_chosen

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pass": None}
