"""Collation by fields. Python walks the fields, once for each batch; C walks the samples."""

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core import Collator
from headrace._errors import DataError
from headrace._fields import collate_numpy, dtypes
from headrace._fields.classes import Codes, Pad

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
    elif fields is Pad or fields is Codes:
        raise TypeError(f"a field should be a {fields.__name__}(...), but got the class itself")
    elif not (isinstance(fields, Pad | Codes | None) or callable(fields)):
        raise TypeError(
            "a field should be None, a Pad, a Codes, a function, or a tuple or dict of fields, "
            f"but got {fields!r}"
        )


@contextlib.contextmanager
def _blaming_data(what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DataError(f"{what}: {error}") from error


def _as_array(pad: Pad, item: Any) -> tuple[Any, str]:
    """The numbers that the item gives to the batch, and the name of their type."""
    if pad.of:
        assert pad.of._vocabulary is not None
        tokens = item.tolist() if hasattr(item, "tolist") else item
        item = list(map(pad.of._vocabulary.__getitem__, tokens[: pad.max_length]))
    array, name = dtypes.to_numpy(item)
    if array.ndim == 0:
        raise TypeError(f"one is {item!r:.60}")
    return array[: pad.max_length], "int64" if pad.of else name


def _as_arrays(pad: Pad, items: Column) -> Column:
    """The slow way, for sequences of mixed or other types than are wanted."""
    found = [_as_array(pad, item) for item in items]
    # An empty sequence may have any type and shape, as [] has.
    telling = [each for each in found if len(each[0])] or [max(found, key=lambda f: f[0].ndim)]
    names = {name for _, name in telling}
    if pad.dtype is not None:
        name = dtypes.name_of(pad.dtype)
    elif len(names) == 1:
        name = names.pop()
    else:
        name = np.result_type(*{array.dtype for array, _ in telling}).name
    empty = telling[0][0][:0]
    return tuple(dtypes.cast(array if len(array) else empty, name) for array, _ in found)


def _pad(collator: Collator, pad: Pad, items: Column) -> tuple[Any, Any]:
    codes = pad.of._vocabulary if pad.of else None
    options = (
        functools.partial(dtypes.value_as, pad.value),
        (0, 0) if pad.dtype is None else dtypes.code_of(pad.dtype),
        pad.side == "left",
        pad.multiple_of,
        pad.max_length or sys.maxsize,
        pad.mask is not None,
    )
    with _blaming_data("cannot pad these, as they are not sequences of numbers or tokens"):
        padded = collator.pad(items, *options, codes)
        if padded is NotImplemented:
            items = _as_arrays(pad, items)
            padded = collator.pad(items, *options, None)
    if padded is not NotImplemented:
        return padded
    if len(shapes := {tuple(item.shape[1:]) for item in items}) > 1:
        raise DataError(
            f"cannot pad sequences whose elements have the shapes {sorted(shapes)[:4]}: "
            "arrays may differ in their first dimension only"
        )
    raise DataError(
        f"cannot make this kind of batch of {items[0].dtype} with {items[0].ndim} dimensions; "
        "for a type that NumPy lacks, ask for output='torch' or set Pad's dtype"
    )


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
    else:
        with _blaming_data(f"there are {len(fields)} fields, but a sample has no items"):
            lengths = sorted(set(map(len, samples)))
        if lengths != [len(fields)]:
            raise DataError(f"there are {len(fields)} fields, but samples of {lengths} items")
        by_key = dict(enumerate(fields))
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
        with _blaming_data("cannot give codes to these"):
            return collator.encode(samples, fields._vocabulary)
    if callable(fields):
        return fields(list(samples))
    return _apply_to_items(collator, fields, samples)


def _make_collator(*, as_tensors: bool, whole: Callable[[Collator, Any], Any] | None) -> Collator:
    if not as_tensors:
        return collate_numpy.make_collator(whole)
    from headrace._fields import collate_torch

    return collate_torch.make_collator(whole)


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


def unchanged(sample: Any) -> Any:
    return sample


def choose_collation(collate_fn: Any, *, batched: bool, as_tensors: bool) -> Any:
    """What the fetch loop is to make of a batch's samples, or of each single one."""
    if batched and isinstance(collate_fn, FieldCollation | None):
        return _make_collator(as_tensors=as_tensors, whole=collate_fn.apply if collate_fn else None)
    if collate_fn is not None:
        return collate_fn
    if not as_tensors:
        return unchanged
    from torch.utils.data import default_convert

    return default_convert
