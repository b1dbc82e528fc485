"""Inspecting a sampler: the samplers that it wraps, and their attributes."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    DistributedSampler,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from headrace import _frameworks
from headrace._devices.current import default_device

MAX_DEPTH = 5
LEAST_SHARE = 1 / 64  # a sampler that draws less of a dataset takes only a sample of it

_STOCK_MODULES = ("torch.utils.data.sampler", "torch.utils.data.distributed")
_SEQUENCES = (list, tuple, range, np.ndarray, torch.Tensor)


def parts_of(sampler: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The sampler and those that it wraps, outermost first, each with its path of attributes."""
    yield path, sampler
    for name, value in getattr(sampler, "__dict__", {}).items() if depth < MAX_DEPTH else ():
        is_wrapper = _frameworks.is_sampler_wrapper(value)
        if isinstance(value, Sampler) or name.endswith("sampler") or is_wrapper:
            yield from parts_of(value, f"{path}{name}.", depth + 1)
        elif type(value) in (list, tuple, dict):
            members = value.values() if isinstance(value, dict) else value
            if isinstance(next(iter(members), None), Sampler):
                for i, member in enumerate(members):
                    yield from parts_of(member, f"{path}{name}.{i}.", depth + 1)


def samplers_in(sampler: Any) -> Iterator[Any]:
    return (part for _, part in parts_of(sampler))


def is_stock_part(part: Any) -> bool:
    return type(part).__module__ in _STOCK_MODULES or type(part) in _SEQUENCES


def is_stock(sampler: Any) -> bool:
    """Whether it is made of PyTorch's own samplers and of plain sequences."""
    return all(map(is_stock_part, samplers_in(sampler)))


def _draws_at_random(part: Any) -> bool:
    if isinstance(part, RandomSampler) and hasattr(part, "data_source"):
        count = getattr(part, "_num_samples", None)
        return count is None or count >= LEAST_SHARE * (length_of(part.data_source) or 0)
    if type(part) is WeightedRandomSampler:
        return bool(part.num_samples >= LEAST_SHARE * len(part.weights))
    return type(part) is DistributedSampler and part.shuffle


def draws_at_random(sampler: Any) -> bool:
    """Whether it is known to draw many rows, from all over the dataset. It is not run."""
    return any(map(_draws_at_random, samplers_in(sampler)))


def drawing_device(sampler: Any) -> torch.device | None:
    """The default device that the sampler needs while it runs, or None for the program's own.

    PyTorch's samplers make tensors on the default device, but draw with a generator that is
    usually on the CPU. And no sampler can draw on the meta device.
    """
    if (default := default_device()) is None:
        return None
    for part in samplers_in(sampler):
        if isinstance(part, RandomSampler | SubsetRandomSampler | DistributedSampler):
            return torch.device(getattr(getattr(part, "generator", None), "device", "cpu"))
    return torch.device("cpu") if default.type == "meta" else None


def number_in(sampler: Any, *names: str) -> int | None:
    """The outermost integer attribute that has one of these names."""
    values = (getattr(part, name, None) for part in samplers_in(sampler) for name in names)
    return next((int(value) for value in values if isinstance(value, numbers.Integral)), None)


def length_of(thing: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return len(thing)
    return None
