"""PyTorch's order. Its stock samplers are replaced by the random draws that they would make."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

from headrace import _plans

RUN = 1 << 16


def _in_sequence(sampler: SequentialSampler) -> Iterator[NDArray[np.int64]]:
    rows = len(sampler.data_source)
    for start in range(0, rows, RUN):
        yield np.arange(start, min(start + RUN, rows), dtype=np.int64)


def _at_random(sampler: RandomSampler) -> Iterator[NDArray[np.int64]]:
    rows, generator = len(sampler.data_source), sampler.generator
    if generator is None:
        seed = torch.empty((), dtype=torch.int64).random_().item()
        generator = torch.Generator().manual_seed(int(seed))
    yield torch.randperm(rows, generator=generator).numpy(force=True)
    if sampler.generator is not None:
        torch.randperm(rows, generator=generator)  # RandomSampler draws one more, and uses none


def _stock_runs(sampler: Any) -> Iterator[NDArray[np.int64]] | None:
    if type(sampler) is SequentialSampler:
        return _in_sequence(sampler)
    if type(sampler) is RandomSampler and not sampler.replacement and sampler._num_samples is None:
        return _at_random(sampler)
    return None


def plan(epoch: int, sampler: Any, begun: Iterator[Any], *, batched: bool) -> _plans.Plan:
    """`begun` is iter(sampler), which for a stock BatchSampler has done nothing yet."""
    if batched and type(sampler) is BatchSampler and (runs := _stock_runs(sampler.sampler)):
        batch_size = min(sampler.batch_size, 2**48)  # people ask for sys.maxsize, to get one batch
        return _plans.of_runs(epoch, runs, batch_size, drop_last=sampler.drop_last)
    return _plans.of_keys(epoch, begun, batched=batched)
