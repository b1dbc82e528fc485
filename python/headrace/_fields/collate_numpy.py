"""Default collation into NumPy arrays, for what the C code leaves: odd containers, mixed types."""

import copy
import sys
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from headrace._core import Collator
from headrace._errors import DataError


def _stack(samples: Sequence[Any]) -> Any:
    torch = sys.modules.get("torch")
    arrays = [
        sample.numpy(force=True) if torch and isinstance(sample, torch.Tensor) else sample
        for sample in samples
    ]
    shapes = {np.shape(array) for array in arrays}
    if len(shapes) > 1:
        raise DataError(
            f"cannot stack samples of the shapes {sorted(shapes)[:4]}; "
            "give a collate_fn that pads them or keeps them apart"
        )
    stacked = np.stack(arrays)
    if stacked.dtype.kind in "OSU" and not isinstance(arrays[0], np.ndarray):
        kinds = sorted({type(sample).__name__ for sample in samples})
        raise DataError(f"cannot make an array of numbers from samples of the types {kinds}")
    return stacked


def _collate_mappings(collator: Collator, samples: Sequence[Any]) -> Any:
    first = samples[0]
    columns = {key: collator.collate([sample[key] for sample in samples]) for key in first}
    try:
        if not isinstance(first, MutableMapping):
            return type(first)(columns)
        batch = copy.copy(first)
        batch.update(columns)
    except TypeError:
        return columns
    return batch


def _collate_sequences(collator: Collator, samples: Sequence[Any]) -> Any:
    first = samples[0]
    if len(lengths := set(map(len, samples))) > 1:
        raise DataError(
            f"cannot collate sequences of the lengths {sorted(lengths)[:4]}; "
            "give a collate_fn that pads them or keeps them apart"
        )
    columns = [collator.collate(column) for column in zip(*samples, strict=True)]
    return type(first)(*columns) if hasattr(first, "_fields") else columns


def _fallback(collator: Collator, samples: Sequence[Any]) -> Any:
    first = samples[0]
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, Mapping):
        return _collate_mappings(collator, samples)
    if isinstance(first, Sequence):
        return _collate_sequences(collator, samples)
    if isinstance(first, int | float | complex) or hasattr(first, "__array__"):
        return _stack(samples)
    return list(samples)


def make_collator(whole: Callable[[Collator, Any], Any] | None) -> Collator:
    return Collator(_fallback, as_tensors=False, native=True, in_slab=True, whole=whole)
