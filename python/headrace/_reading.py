"""One pass over a sampler. PyTorch's stock ones are replaced by the draws that they would make."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from headrace import _core, _plans, _seeding
from headrace._trail import Trail, Values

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
        if "seed" not in trail.moments:
            trail.moments["seed"] = torch.empty((), dtype=torch.int64).random_().item()
        generator = torch.Generator().manual_seed(trail.moments["seed"])
    yield torch.randperm(rows, generator=generator).numpy(force=True)[first:]
    if sampler.generator is not None:
        torch.randperm(rows, generator=generator)  # RandomSampler draws one more, and uses none


class _Apart(Iterator[Any]):
    """Runs a sampler with global generators of its own."""

    def __init__(self, keys: Iterator[Any], generators: _seeding.Aside) -> None:
        self._keys = keys
        self._generators = generators

    def __next__(self) -> Any:
        with self._generators:
            return next(self._keys)


def _first_of(keys: Iterator[Any], trail: Trail) -> Iterator[Any]:
    with trail.moment("first"):
        first = list(itertools.islice(keys, 1))
    yield from first


class Reading:
    """Calls iter() on the sampler, and takes nothing from that until it is asked.

    Args:
        first_counters: The sampler's, when the loader was made.
        generators: If given, the sampler leaves the global ones alone, and uses these.
        delivered: Batches to pass over, of which `skip` must then be told.
    """

    def __init__(
        self,
        sampler: Any,
        trail: Trail,
        first_counters: Values,
        generators: _seeding.Aside | None = None,
        delivered: int = 0,
    ) -> None:
        self.trail = trail
        self.tally = _plans.new_tally()
        self.cut: tuple[int, bool] | None = None
        keys: Iterator[Any]
        if is_stock(sampler):
            # People ask for batches of sys.maxsize, to get just one.
            self.cut = (min(sampler.batch_size, 2**48), sampler.drop_last)
            rows, first = sampler.sampler, delivered * self.cut[0]
            is_random = isinstance(rows, RandomSampler)
            keys = _at_random(rows, first, trail) if is_random else _in_sequence(rows, first)
        else:
            with generators or contextlib.nullcontext(), trail.moment("iter", first_counters):
                keys = iter(sampler)
        self.keys: Iterator[Any] = itertools.chain(_first_of(keys, trail), keys)
        if generators:
            self.keys = _Apart(self.keys, generators)

    def skip(self, delivered: int, *, batched: bool) -> bool:
        """Pass over batches, which the tally counts. Returns whether any is left."""
        if self.cut:
            self.tally[0] = delivered
        else:
            self.tally = _plans.new_tally(*_core.skip_batches(self.keys, batched, delivered))
        ahead = list(itertools.islice(self.keys, 1))
        if self.cut and ahead and len(ahead[0]) < (self.cut[0] if self.cut[1] else 1):
            ahead += self.keys  # a run is short only if it is the last, or the batches are huge
            if sum(map(len, ahead)) < (self.cut[0] if self.cut[1] else 1):
                ahead = []
        self.keys = itertools.chain(ahead, self.keys)
        return bool(ahead)
