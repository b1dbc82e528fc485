"""One pass over a sampler. PyTorch's stock ones are replaced by the draws that they would make."""

import contextlib
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from headrace import _core, _plans, _seeding
from headrace._errors import warn
from headrace._trail import Generators, Marks, Trail, marks_of, put_globals, take_globals
from headrace._watch import Snapshot

RUN = 1 << 16

Runs = Iterator[NDArray[np.int64]]


def is_stock(sampler: Any) -> bool:
    if type(sampler) is not BatchSampler:
        return False
    rows = sampler.sampler
    if type(rows) is RandomSampler:
        return not rows.replacement and rows._num_samples is None
    return type(rows) is SequentialSampler


def _in_sequence(sampler: SequentialSampler, first: int) -> Runs:
    rows = len(sampler.data_source)
    for start in range(first, rows, RUN):
        yield np.arange(start, min(start + RUN, rows), dtype=np.int64)


def _at_random(sampler: RandomSampler, first: int, trail: Trail) -> Runs:
    rows, generator = len(sampler.data_source), sampler.generator
    if generator is None:
        if trail.seed is None:
            trail.seed = int(torch.empty((), dtype=torch.int64).random_().item())
        generator = torch.Generator().manual_seed(trail.seed)
    yield torch.randperm(rows, generator=generator).numpy(force=True)[first:]
    if sampler.generator is not None:
        torch.randperm(rows, generator=generator)  # RandomSampler draws one more, and uses none


class _Seeded(Iterator[Any]):
    """Runs a sampler with global generators of its own."""

    def __init__(self, keys: Iterator[Any], generators: _seeding.Aside) -> None:
        self._keys = keys
        self._generators = generators

    def __next__(self) -> Any:
        with self._generators:
            return next(self._keys)


class Count:
    """How far a sampler has been read, which with workers is ahead of what has been delivered."""

    batches = 0
    has_ended = False

    @property
    def pulls(self) -> int:
        return self.batches + self.has_ended

    def add(self, keys: Any) -> Any:
        self.batches += 1
        return keys

    def end(self) -> Iterator[Any]:
        self.has_ended = True
        yield from ()


class _Resumed(Iterator[Any]):
    """Runs a sampler on the global generators as its replay left them.

    When the state was taken, it had had so many `pulls`, and the generators had these `marks`.
    From there on, those that the program has restored are shared with it again.
    """

    def __init__(
        self, keys: Iterator[Any], trail: Trail, count: Count, pulls: int, marks: Marks
    ) -> None:
        self._keys, self._trail, self._count, self._pulls = keys, trail, count, pulls
        self._marks = marks
        self._left: Snapshot | None = trail.watch.take()
        self._restored: set[str] = set()
        self._disturbed: set[str] = set()  # by someone else, before the state was taken
        self._used: set[str] = set()  # in private, for a batch after the first

    def _matching(self, generators: Generators) -> set[str]:
        return {
            name for name, mark in marks_of(generators).items() if mark == self._marks.get(name)
        }

    def _prepare(self) -> None:
        trail = self._trail
        if self._left:
            trail.watch.restore(self._left)  # a set_epoch since may have shuffled or reseeded
            self._left, self._restored = None, self._matching(take_globals(self._marks))
        if self._marks and self._count.pulls >= self._pulls:
            self._disturbed = self._marks.keys() - self._matching(trail.private)
            trail.private = {n: own for n, own in trail.private.items() if n not in self._restored}
            self._marks = {}
        if shared := self._used & self._disturbed:
            self._disturbed = set()
            warn(
                "After its first batch, the sampler draws from the global generator of "
                f"{min(shared)}, which the training loop or the dataset uses too. So the rest of "
                "this epoch is drawn anew, and is not what it would have been. With seed= the "
                "sampler has generators of its own."
            )

    def __next__(self) -> Any:
        self._prepare()
        trail = self._trail
        own, outer = trail.private, take_globals(trail.private)
        put_globals(own)
        try:
            keys = next(self._keys)
        finally:
            trail.private = take_globals(own)
            put_globals(outer)
        if self._count.batches > 1:
            self._used |= {name for name in own if own[name] != trail.private[name]}
        return keys


def _first_of(keys: Iterator[Any], trail: Trail) -> Iterator[Any]:
    with trail.moment("first"):
        first = list(itertools.islice(keys, 1))
    yield from first


class Reading:
    """Calls iter() on the sampler, and takes nothing from that until it is asked.

    Args:
        generators: If given, the sampler leaves the global ones alone, and uses these.
        delivered: Batches to pass over, of which `skip` must then be told.
    """

    def __init__(
        self,
        sampler: Any,
        trail: Trail,
        generators: _seeding.Aside | None = None,
        delivered: int = 0,
    ) -> None:
        self.trail = trail
        self.tally = _plans.new_tally()
        self.cut: tuple[int, bool] | None = None
        self.count = Count()
        self._generators = generators
        keys: Iterator[Any]
        if is_stock(sampler):
            # People ask for batches of sys.maxsize, to get just one.
            self.cut = (min(sampler.batch_size, 2**48), sampler.drop_last)
            rows, first = sampler.sampler, delivered * self.cut[0]
            is_random = isinstance(rows, RandomSampler)
            keys = _at_random(rows, first, trail) if is_random else _in_sequence(rows, first)
        elif inspect.isgeneratorfunction(getattr(type(sampler), "__iter__", None)):
            keys = iter(sampler)
        else:
            with generators or contextlib.nullcontext(), trail.moment("iter"):
                keys = iter(sampler)
        keys = map(next, itertools.repeat(keys))  # iter() on some iterators rewinds them
        keys = map(self.count.add, itertools.chain(_first_of(keys, trail), keys))
        self._keys = itertools.chain(keys, self.count.end())
        self.keys: Iterator[Any] = _Seeded(self._keys, generators) if generators else self._keys

    def _look_ahead(self) -> bool:
        ahead = list(itertools.islice(self._keys, 1))
        if self.cut and ahead and len(ahead[0]) < (least := self.cut[0] if self.cut[1] else 1):
            ahead += self._keys  # a run is short only if it is the last, or the batches are huge
            ahead = ahead if sum(map(len, ahead)) >= least else []
        self._keys = itertools.chain(ahead, self._keys)
        return bool(ahead)

    def skip(self, delivered: int, *, batched: bool, may_be_over: bool) -> bool:
        """Pass over batches, which the tally counts. Returns whether any is left."""
        self.trail.set_up("first")
        with self._generators or contextlib.nullcontext():
            if self.cut:
                self.tally[0] = delivered
            else:
                self.tally = _plans.new_tally(*_core.skip_batches(self._keys, batched, delivered))
            # Otherwise the sampler is asked for no batch sooner than it was the first time.
            return self._look_ahead() if may_be_over or (self.cut and delivered) else True

    def go_on(self, pulls: int, marks: Marks) -> None:
        """From where `skip` has left the sampler."""
        self.keys = _Resumed(self._keys, self.trail, self.count, pulls, marks)
        if self._generators:
            self.keys = _Seeded(self.keys, self._generators)
