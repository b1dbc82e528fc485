"""A list of Python values as an Arrow array that gives the same values back."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._table import json_type


def _holds_dicts(values: Sequence[Any]) -> bool:
    """Going by the first value, so that lists of tokens cost nothing."""
    for value in values:
        if isinstance(value, list | tuple):
            if value:
                return _holds_dicts(value)
        elif value is not None:
            return isinstance(value, dict)
    return False


def _is_regular(values: Sequence[Any]) -> bool:
    """Whether all have the same form. pyarrow would give each dict the keys of all the others."""
    present = [value for value in values if value is not None]
    kinds = set(map(type, present))
    if any(issubclass(kind, dict) for kind in kinds):
        if not all(issubclass(kind, dict) for kind in kinds):
            return False
        keys, *others = {tuple(value) for value in present}
        is_struct = keys and not others
        return bool(is_struct) and all(_is_regular([v[key] for v in present]) for key in keys)
    if kinds and kinds <= {list, tuple}:
        return _is_regular(list(itertools.chain.from_iterable(present)))
    return len(kinds & {bool, int, float, str, bytes, list}) < 2


def _unsigned(kind: pa.DataType) -> pa.DataType:
    return pa.list_(_unsigned(kind.value_type)) if pa.types.is_list(kind) else pa.uint64()


def _as_json(values: Sequence[Any]) -> pa.Array | None:
    """None unless they are dicts that fit no one Arrow type."""
    if not _holds_dicts(values) or _is_regular(values):
        return None
    try:
        return json_type.encode(values)
    except TypeError as error:
        raise TypeError(f"its dicts differ in their keys or types, and: {error}") from None


def series_as_json(values: Any) -> pa.Array | None:
    """None unless it is a pandas Series of such dicts."""
    if not (hasattr(values, "isna") and getattr(values, "dtype", None) == np.dtype(object)):
        return None
    return _as_json(values.where(values.notna(), None).tolist())


def as_array(values: Sequence[Any]) -> pa.Array:
    """Dicts that fit no one Arrow type become JSON."""
    if (encoded := _as_json(values)) is not None:
        return encoded
    try:
        array = pa.array(values)
    except OverflowError:  # 64-bit hashes
        return pa.array(values, _unsigned(pa.infer_type(values)))
    if array.type == pa.binary() and any(isinstance(value, str) for value in values):
        raise TypeError("it has both text and bytes")
    return array
