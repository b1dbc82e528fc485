"""One pass over a sampler, recorded so that it can be replayed.

The replay record holds the sampler's values and the global generators at two moments: "iter", the
call of iter() if that runs any of the sampler's code, and "first", the first call of next().
"""

import contextlib
import copy
import functools
import inspect
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from headrace import _core
from headrace._base import seeding
from headrace._devices.current import as_default
from headrace._order import plans
from headrace._torch.sampler_parts import drawing_device, is_stock, samplers_in
from headrace._torch.sampler_values import SamplerValues, Snapshot, Values
from headrace._torch.serialisation import GLOBALS, deserialise, serialise

RUN = 1 << 16

Runs = Iterator[NDArray[np.int64]]


class Stage(NamedTuple):
    """A part of an epoch, in which the batch size and the ranks stayed the same."""

    batch_size: int
    batches: int
    world_size: int
    rank: int


@dataclass
class ReplayRecord:
    """What is needed to replay a pass."""

    groups: dict[str, Values] = field(default_factory=dict)  # "iter", "iter globals", "first"...
    seed: int | None = None  # the only number that shuffle=True draws
    stages: tuple[Stage, ...] = ()  # the batches to skip


def can_rebatch(sampler: Any) -> bool:
    return type(sampler) is BatchSampler


def can_reshard(sampler: Any) -> bool:
    return can_rebatch(sampler) and type(sampler.sampler) is DistributedSampler


def _is_plain(sampler: Any) -> bool:
    """Whether PyTorch made it for shuffle=True or False. We generate those rows faster."""
    rows: Any = can_rebatch(sampler) and sampler.sampler
    if type(rows) is RandomSampler:
        return not rows.replacement and rows._num_samples is None
    return type(rows) is SequentialSampler


def _globals_used_by(sampler: Any) -> tuple[str, ...]:
    """PyTorch's own samplers draw only from torch's generator, and only for their first batch."""
    if not is_stock(sampler):
        return tuple(GLOBALS)
    draws = any(getattr(part, "generator", 0) is None for part in samplers_in(sampler))
    return ("torch",) if draws else ()


def _next_on(device: torch.device, keys: Iterator[Any]) -> Any:
    with device:
        return next(keys)


def _reshared(sampler: DistributedSampler[int], stages: Iterable[Stage]) -> list[list[int]]:
    """The rows that each stage delivered, and then this rank's share of the rest."""
    whole, rows = copy.copy(sampler), len(sampler.dataset)  # type: ignore[arg-type]
    vars(whole).update(num_replicas=1, rank=0, num_samples=rows, total_size=rows)
    with as_default(drawing_device(whole)):
        order, done, shares = list(whole), 0, []
    for size, batches, world, rank in (*stages, (rows, 1, sampler.num_replicas, sampler.rank)):
        rest = order[done:]
        if sampler.drop_last:
            del rest[len(rest) - len(rest) % world :]
        rest += itertools.islice(itertools.cycle(order), -len(rest) % world)
        shares.append(rest[rank::world][: size * batches])
        done += size * batches * world
    return shares


def _rebatched(sampler: BatchSampler, stages: tuple[Stage, ...]) -> Iterator[list[int]]:
    """The batches that were delivered, and then the rest in batches of the sampler's size."""
    inner: Any = sampler.sampler
    rows = itertools.chain(*_reshared(inner, stages) if can_reshard(sampler) else [inner])
    for size, batches, *_ in stages:
        yield from BatchSampler(itertools.islice(rows, size * batches), size, drop_last=False)
    yield from BatchSampler(rows, sampler.batch_size, sampler.drop_last)


def count_resumed(sampler: BatchSampler, stages: tuple[Stage, ...]) -> int:
    """The batches of an epoch that began with these stages."""
    inner: Any = sampler.sampler
    if can_reshard(sampler):
        left = len(_reshared(inner, stages)[-1])
    else:
        left = max(len(inner) - sum(size * batches for size, batches, *_ in stages), 0)
    rest = BatchSampler(range(left), sampler.batch_size, sampler.drop_last)
    return sum(stage.batches for stage in stages) + len(rest)


class SamplerPass:
    """Calls iter() on the sampler, and takes batches only when they are taken from `keys`.

    Args:
        generators: If given, the sampler draws from these instead of the global ones.
        is_seeded: Those generators follow from a seed, so they need not be recorded.
        replay: The record of a pass that this one is to repeat.
    """

    def __init__(
        self,
        values: SamplerValues,
        generators: seeding.PrivateGenerators | None,
        *,
        is_seeded: bool,
        replay: ReplayRecord | None,
    ) -> None:
        sampler = values.sampler
        self._values = values
        self._replay = replay = replay or ReplayRecord()
        self._global_names = () if is_seeded else _globals_used_by(sampler)
        self._moments: dict[str, tuple[Snapshot, Snapshot | None, Values]] = {}
        self._after: Snapshot | None = None  # the latest moment
        self._seed = replay.seed
        self.stages = replay.stages
        self.progress = plans.new_progress()
        self.drawn = 0  # batches, which with workers are more than have been delivered
        self.has_ended = False
        self.has_drawn_globally = False
        self.cut: tuple[int, bool] | None = None  # how C is to cut runs of rows into batches
        keys: Iterator[Any]
        device = drawing_device(sampler)
        if _is_plain(sampler):
            # People ask for batches of sys.maxsize, to get just one.
            self.cut = (min(sampler.batch_size, 2**48), sampler.drop_last)
            keys = self._runs(sampler.sampler)
        elif self.stages and can_rebatch(sampler):
            keys = _rebatched(sampler, self.stages)
        elif inspect.isgeneratorfunction(getattr(type(sampler), "__iter__", None)):
            keys = iter(sampler)
        else:
            with generators or contextlib.nullcontext(), as_default(device):
                keys = self._at("iter", iter, sampler)
        take = functools.partial(_next_on, device) if device else next
        keys = map(take, itertools.repeat(keys))  # iter() on some iterators rewinds them
        later = map(values.tracking_assignments(next), itertools.repeat(keys))
        keys = itertools.chain(self._first_of(keys), later)
        self.keys: Iterator[Any] = itertools.chain(map(self._count, keys), self._end())
        if generators:  # unlike a generator function, map can continue after an exception
            self.keys = map(generators(next), itertools.repeat(self.keys))

    def _runs(self, sampler: RandomSampler | SequentialSampler) -> Runs:
        rows = len(sampler.data_source)
        first = sum(size * batches for size, batches, *_ in self.stages)
        if isinstance(sampler, SequentialSampler):
            for start in range(first, rows, RUN):
                yield np.arange(start, min(start + RUN, rows), dtype=np.int64)
            return
        generator = sampler.generator
        if generator is None:
            if self._seed is None:
                self._seed = seeding.draw_from_global()
                self.has_drawn_globally = True
            generator = torch.Generator().manual_seed(self._seed)
        draw = functools.partial(torch.randperm, rows, generator=generator, device=generator.device)
        yield draw().numpy(force=True)[first:]
        if sampler.generator is not None:
            draw()  # RandomSampler draws one more, and uses none

    def _global_states(self) -> Values:
        return {name: (serialise(GLOBALS[name]), True) for name in self._global_names}

    def _set_up(self, moment: str) -> None:
        """Restore the values that the replay record has for this moment."""
        groups = self._replay.groups
        if moment in groups:
            self._values.write(groups[moment], is_whole=not self._moments)
        for name, (saved, _) in groups.get(f"{moment} globals", {}).items():
            deserialise(saved, GLOBALS[name])

    def _at(self, moment: str, function: Any, argument: Any) -> Any:
        """Call into the sampler, and record what it had beforehand."""
        self._set_up(moment)
        since, generators = self._after, self._global_states()
        before = self._values.take()
        result = self._values.tracking_assignments(function)(argument)
        self._after = self._values.note_changes(before)
        used = {
            n: generators[n] for n, now in self._global_states().items() if now != generators[n]
        }
        self.has_drawn_globally |= bool(used)
        # A generator that the first batch leaves alone may still be used for a later batch.
        self._moments[moment] = before, since, generators if moment == "first" else used
        return result

    def _first_of(self, keys: Iterator[Any]) -> Iterator[Any]:
        yield from self._at("first", list, itertools.islice(keys, 1))

    def _count(self, keys: Any) -> Any:
        self.drawn += 1
        return keys

    def _end(self) -> Iterator[Any]:
        self.has_ended = True
        yield from ()

    def take_keys(self) -> Iterator[Any]:
        """They refer to this pass. That cycle would keep the dataset and its temporary files."""
        keys, self.keys = self.keys, iter(())
        return keys

    def skip_delivered(self, *, batched: bool) -> None:
        """Skip the stages' batches, and count them in `progress`."""
        delivered = sum(stage.batches for stage in self.stages)
        skipped = (delivered, 0) if self.cut else _core.skip_batches(self.keys, batched, delivered)
        self.progress = plans.new_progress(*skipped)

    def has_more(self) -> bool:
        """This consumes the pass."""
        if not self.cut:
            return any(True for _ in self.keys)
        least = self.cut[0] if self.cut[1] else 1
        return any(rows >= least for rows in itertools.accumulate(map(len, self.keys)))

    def record(self) -> ReplayRecord:
        moments, groups = self._moments, {}
        if "first" not in moments:
            if self._replay.groups:
                return self._replay
            moments = moments | {"first": (self._values.take(), self._after, self._global_states())}
        for moment, (before, since, generators) in moments.items():
            groups[moment] = self._values.to_save(before, since)
            if generators and self._seed is None:
                groups[f"{moment} globals"] = generators
        return ReplayRecord(groups, self._seed, self.stages)
