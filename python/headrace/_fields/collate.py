"""Collation by fields. Python walks the fields, once for each batch; C walks the samples."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace._core import Collator
from headrace._errors import DataError
from headrace._fields import collate_numpy
from headrace._fields.field import CollateField, Collation, as_data_error

MOST_DEPTH = 32


def _check(fields: Any, depth: int = 0) -> None:
    if depth > MOST_DEPTH:
        raise ValueError(f"fields should be nested no more than {MOST_DEPTH} deep")
    if isinstance(fields, Mapping | tuple | list):
        for field in fields.values() if isinstance(fields, Mapping) else fields:
            _check(field, depth + 1)
    elif isinstance(fields, CollateField):
        if fields._codes and fields._codes.categories is None:
            raise ValueError("Codes needs categories here, since no table supplies them")
    elif isinstance(fields, type) and issubclass(fields, CollateField):
        raise TypeError(f"a field should be a {fields.__name__}(...), but got the class itself")
    elif fields is not None and not callable(fields):
        raise TypeError(
            "a field should be None, a Pad, Codes, Image, Views or Mask, a function, or a tuple or "
            f"dict of fields, but got {fields!r}"
        )


def _column(samples: tuple[Any, ...], key: Any) -> tuple[Any, ...]:
    try:
        return tuple(map(operator.itemgetter(key), samples))
    except (LookupError, TypeError) as error:
        raise DataError(
            f"the fields have an item {key!r}, which a sample lacks: {error!r}"
        ) from None


def _apply_to_items(collator: Collator, output: str, fields: Any, samples: tuple[Any, ...]) -> Any:
    first = samples[0]
    if isinstance(fields, Mapping) != isinstance(first, Mapping) or not hasattr(first, "__len__"):
        raise DataError(
            f"the fields are a {type(fields).__name__}, but the sample is a {type(first).__name__}"
        )
    if isinstance(fields, Mapping):
        by_key = dict.fromkeys(first) | dict(fields)
        for key in fields:
            _column(samples[:1], key)  # a field may look at the other fields' items
    else:
        with as_data_error(f"there are {len(fields)} fields, but a sample has no items"):
            lengths = sorted(set(map(len, samples)))
        if lengths != [len(fields)]:
            raise DataError(f"there are {len(fields)} fields, but samples of {lengths} items")
        by_key = dict(enumerate(fields))
    batch, collation = {}, Collation(collator, output, by_key, first)
    added: list[tuple[tuple[str, str], Any]] = []
    for key, field in by_key.items():
        collation.key = key
        try:
            if isinstance(field, CollateField):
                batch[key], *others = field._collate(collation, _column(samples, key))
                added += zip(field._added.items(), others, strict=True)
            else:
                batch[key] = _apply(collator, output, field, _column(samples, key))
        except DataError as error:
            raise DataError(f"item {key!r}: {error}") from None
    if not isinstance(fields, Mapping):
        values = [*batch.values(), *(array for _, array in added)]
        return type(first)(*values) if hasattr(first, "_fields") and not added else values
    for (what, name), array in added:
        if name in batch:
            raise DataError(f"cannot add the {what} {name!r}, since the batch has such an item")
        batch[name] = array
    return batch


def _apply(collator: Collator, output: str, fields: Any, samples: Sequence[Any]) -> Any:
    samples = tuple(samples)
    if fields is None:
        return collator.collate(list(samples))
    if isinstance(fields, CollateField):
        arrays = fields._collate(Collation(collator, output, {}, {None: samples[0]}), samples)
        return arrays if fields._added else arrays[0]
    if callable(fields):
        return fields(list(samples))
    return _apply_to_items(collator, output, fields, samples)


def _make_collator(*, as_tensors: bool, whole: Callable[[Collator, Any], Any] | None) -> Collator:
    if not as_tensors:
        return collate_numpy.make_collator(whole)
    from headrace._fields import collate_torch

    return collate_torch.make_collator(whole)


class FieldCollation:
    """What ``collate`` returns. Our loaders recognise it, and collate into the batch's memory."""

    def __init__(self, fields: Any) -> None:
        _check(fields)
        self.fields = fields

    def apply(self, collator: Collator, samples: Sequence[Any], *, as_tensors: bool) -> Any:
        if len(samples) == 0:
            raise DataError("cannot collate a batch of no samples")
        return _apply(collator, "torch" if as_tensors else "numpy", self.fields, samples)

    def __call__(self, samples: Sequence[Any]) -> Any:
        as_tensors = bool(sys.modules.get("torch"))
        collator = _make_collator(as_tensors=as_tensors, whole=None)
        return self.apply(collator, samples, as_tensors=as_tensors)


def collate(fields: Any) -> Callable[[Sequence[Any]], Any]:
    """A ``collate_fn`` whose ``fields`` mirror a sample: ``(Pad(0), None)`` or ``{"ids": Pad(0)}``.

    A field is a ``Pad``; a ``Codes``; an ``Image``, ``Views`` or ``Mask``; None, for default
    collation, which a dict's other items get too; a function of the list of values, such as
    ``list``; or a tuple or dict of fields. The masks and lengths of padding are added to a dict
    under their names, and to a tuple at its end.
    """
    return FieldCollation(fields)


def unchanged(sample: Any) -> Any:
    return sample


def choose_collation(collate_fn: Any, *, batched: bool, as_tensors: bool) -> Any:
    """What the fetch loop applies to a batch's samples, or to each sample if not batched."""
    if batched and isinstance(collate_fn, FieldCollation | None):
        whole = functools.partial(collate_fn.apply, as_tensors=as_tensors) if collate_fn else None
        return _make_collator(as_tensors=as_tensors, whole=whole)
    if collate_fn is not None:
        return collate_fn
    if not as_tensors:
        return unchanged
    from torch.utils.data import default_convert

    return default_convert
