"""Collation by fields. Python walks the fields, once for each batch; C walks the samples."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace import _collate_numpy, _dtypes
from headrace._core import Collator
from headrace._errors import DataError
from headrace._fields import Codes, Pad

MOST_DEPTH = 32

Column = tuple[Any, ...]


def _check(fields: Any, depth: int = 0) -> None:
    if depth > MOST_DEPTH:
        raise ValueError(f"fields should be nested no more than {MOST_DEPTH} deep")
    codes = fields.of if isinstance(fields, Pad) else fields
    if isinstance(codes, Codes) and codes.categories is None:
        raise ValueError("Codes needs categories here, since no table supplies them")
    if isinstance(fields, Mapping | tuple | list):
        for field in fields.values() if isinstance(fields, Mapping) else fields:
            _check(field, depth + 1)
    elif not (isinstance(fields, Pad | Codes | None) or callable(fields)):
        raise TypeError(
            "a field should be None, a Pad, a Codes, a function, or a tuple or dict of fields, "
            f"but got {fields!r}"
        )


def _as_arrays(items: Column, dtype: Any) -> Column:
    """The slow way, for sequences of mixed or other types than are wanted."""
    torch = sys.modules.get("torch")
    name = None if dtype is None else _dtypes.name_of(dtype)
    if torch and (name == "bfloat16" or any(isinstance(item, torch.Tensor) for item in items)):
        tensors = [torch.as_tensor(item).detach().cpu() for item in items]
        kinds = [t.dtype for t in tensors if t.numel()] or [tensors[0].dtype]
        kind = getattr(torch, name) if name else functools.reduce(torch.promote_types, kinds)
        return tuple(t.to(kind).resolve_conj().resolve_neg() for t in tensors)
    arrays = [np.asarray(item) for item in items]
    common = np.result_type(*({a.dtype for a in arrays if a.size} or {arrays[0].dtype}))
    if common.kind not in "biufc":
        raise TypeError(f"their elements are of the type {common}")
    return tuple(array.astype(name or common.name) for array in arrays)


def _pad(collator: Collator, pad: Pad, items: Column) -> tuple[Any, Any]:
    codes = pad.of._vocabulary if pad.of else None
    options = (
        functools.partial(_dtypes.value_as, pad.value),
        (0, 0) if pad.dtype is None else _dtypes.code_of(pad.dtype),
        pad.side == "left",
        pad.multiple_of,
        pad.max_length or sys.maxsize,
        pad.mask is not None,
    )
    padded = collator.pad(items, *options, codes)
    if padded is not NotImplemented:
        return padded
    try:
        if codes is not None:
            items = tuple(list(map(codes.__getitem__, tokens)) for tokens in items)
        items = _as_arrays(items, pad.dtype)
    except DataError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"cannot pad these, as they are not sequences of numbers: {error}"
        ) from None
    padded = collator.pad(items, *options, None)
    if padded is NotImplemented:
        shapes = sorted({tuple(item.shape) for item in items})
        raise DataError(
            f"cannot pad {items[0].dtype} arrays of the shapes {shapes[:4]}: "
            "they must have a first dimension, and differ in no other"
        )
    return padded


def _column(samples: Column, key: Any) -> Column:
    try:
        return tuple(map(operator.itemgetter(key), samples))
    except (LookupError, TypeError) as error:
        raise DataError(
            f"the fields have an item {key!r}, which a sample lacks: {error!r}"
        ) from None


def _apply_to_items(collator: Collator, fields: Any, samples: Column) -> Any:
    first = samples[0]
    if isinstance(fields, Mapping) != isinstance(first, Mapping) or not hasattr(first, "__len__"):
        raise DataError(
            f"the fields are a {type(fields).__name__}, but the sample is a {type(first).__name__}"
        )
    if isinstance(fields, Mapping):
        by_key = dict.fromkeys(first) | dict(fields)
    elif (lengths := set(map(len, samples))) == {len(fields)}:
        by_key = dict(enumerate(fields))
    else:
        raise DataError(f"there are {len(fields)} fields, but samples of {sorted(lengths)} items")
    batch, masks = {}, []
    for key, field in by_key.items():
        try:
            if isinstance(field, Pad):
                batch[key], mask = _pad(collator, field, _column(samples, key))
                masks += [(field.mask, mask)] if field.mask is not None else []
            else:
                batch[key] = _apply(collator, field, _column(samples, key))
        except DataError as error:
            raise DataError(f"item {key!r}: {error}") from None
    if not isinstance(fields, Mapping):
        values = [*batch.values(), *(mask for _, mask in masks)]
        return type(first)(*values) if hasattr(first, "_fields") and not masks else values
    for name, mask in masks:
        if name in batch:
            raise DataError(f"cannot add the mask {name!r}, since the batch has such an item")
        batch[name] = mask
    return batch


def _apply(collator: Collator, fields: Any, samples: Sequence[Any]) -> Any:
    samples = tuple(samples)
    if fields is None:
        return collator.collate(list(samples))
    if isinstance(fields, Pad):
        padded, mask = _pad(collator, fields, samples)
        return padded if mask is None else [padded, mask]
    if isinstance(fields, Codes):
        assert fields._vocabulary is not None
        return collator.encode(samples, fields._vocabulary)
    if callable(fields):
        return fields(list(samples))
    return _apply_to_items(collator, fields, samples)


def _make_collator(*, as_tensors: bool, whole: Callable[[Collator, Any], Any] | None) -> Collator:
    if not as_tensors:
        return _collate_numpy.make_collator(whole)
    from headrace import _collate_torch

    return _collate_torch.make_collator(whole)


class FieldCollation:
    """Our loaders see through it, and write straight into the batch's memory."""

    def __init__(self, fields: Any) -> None:
        _check(fields)
        self.fields = fields

    def apply(self, collator: Collator, samples: Sequence[Any]) -> Any:
        if len(samples) == 0:
            raise DataError("cannot collate a batch of no samples")
        return _apply(collator, self.fields, samples)

    def __call__(self, samples: Sequence[Any]) -> Any:
        return self.apply(
            _make_collator(as_tensors=bool(sys.modules.get("torch")), whole=None), samples
        )


def collate(fields: Any) -> Callable[[Sequence[Any]], Any]:
    """A ``collate_fn`` whose ``fields`` mirror a sample: ``(Pad(0), None)`` or ``{"ids": Pad(0)}``.

    A field is a ``Pad``; a ``Codes``; None, for default collation, which a dict's other items get
    too; a function of the list of values, such as ``list``; or a tuple or dict of fields. Masks
    are added to a dict under their names, and to a tuple at its end.
    """
    return FieldCollation(fields)


def _unchanged(sample: Any) -> Any:
    return sample


def choose_collation(collate_fn: Any, *, batched: bool, as_tensors: bool) -> Any:
    """What the fetch loop is to make of a batch's samples, or of each single one."""
    if batched and isinstance(collate_fn, FieldCollation | None):
        return _make_collator(as_tensors=as_tensors, whole=collate_fn.apply if collate_fn else None)
    if collate_fn is not None:
        return collate_fn
    if not as_tensors:
        return _unchanged
    from torch.utils.data import default_convert

    return default_convert
