"""Which code each value of a column has, and which value each code stands for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._fields.classes import NULL_CODE, Codes
from headrace._table import class_names
from headrace._table.storage import Path, Storage

MOST_GAPS = 1024  # in a list by code, beyond one for each category


class Encoding(NamedTuple):
    values: pa.Array
    codes: list[int] | None = None  # by default their positions
    unknown: int | None = None
    null: int | None = None


def _names_of(storage: Storage, path: Path, kind: pa.DataType) -> list[str] | None:
    return class_names.find(storage.schema, path) if pa.types.is_integer(kind) else None


def _unknown_among(values: list[Any], unknown: Any) -> int | None:
    return Codes({value: code for code, value in enumerate(values)}, unknown)._known().unknown


def _of_classes(names: list[str], given: Mapping[Any, int], kind: pa.DataType) -> dict[Any, int]:
    """By stored number, where categories are given by name. A stored -1 means no class."""
    limits = np.iinfo(kind.to_pandas_dtype())
    numbers = {n: given[name] for n, name in enumerate(names[: limits.max + 1]) if name in given}
    return numbers | ({NULL_CODE: given.get(None, NULL_CODE)} if limits.min else {})


def _as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    try:
        found = pa.array(values, kind)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(f"its values are {kind}, and the categories are not: {error}") from None
    if pa.types.is_integer(kind) and found.to_pylist() != values:  # pyarrow drops fractions
        raise DataError(f"its values are {kind}, and the categories are not whole numbers")
    return found


def encoding(storage: Storage, path: Path, kind: pa.DataType, field: Codes) -> Encoding:
    """kind: of the values that the path leads to."""
    names = _names_of(storage, path, kind)
    if field._vocabulary is None and names is None:
        values = storage.categories(path)
        if field.unknown is None:
            return Encoding(values)
        return Encoding(values, unknown=_unknown_among(values.to_pylist(), field.unknown))
    given: Mapping[Any, int]
    if field._vocabulary is None:
        assert names is not None
        given = {n: n for n in _of_classes(names, dict.fromkeys(names, 0), kind)}
        unknown = _unknown_among(names, field.unknown)
    else:
        given, unknown = field._vocabulary, field._vocabulary.unknown
    null = given.get(None, next((code for value, code in given.items() if _is_nan(value)), None))
    if names is not None and any(isinstance(value, str) for value in given):
        given = _of_classes(names, given, kind)
    known = {} if pa.types.is_null(kind) else {v: c for v, c in given.items() if v is not None}
    if not pa.types.is_floating(kind):
        known = {value: code for value, code in known.items() if not _is_nan(value)}
    return Encoding(_as_array(list(known), kind), list(known.values()), unknown, null)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and bool(np.isnan(value))


def _indexed(values: dict[int, Any]) -> list[Any] | dict[int, Any]:
    if values.get(NULL_CODE) is None:
        values.pop(NULL_CODE, None)
    end = max(values, default=-1) + 1
    if min(values, default=0) >= 0 and end <= 2 * len(values) + MOST_GAPS:
        return [values.get(code) for code in range(end)]
    return dict(sorted(({NULL_CODE: None} | values).items()))


def by_code(
    storage: Storage, path: Path, kind: pa.DataType, field: Codes | None
) -> list[Any] | dict[int, Any]:
    """A list, unless the codes are negative or far apart. A code that has no value gives None."""
    if field and field._vocabulary is not None:
        values = {code: value for value, code in reversed(field._vocabulary.items())}
        unknown = field._vocabulary.unknown
    elif (names := _names_of(storage, path, kind)) is not None:
        values = dict(enumerate(names))
        unknown = _unknown_among(names, field.unknown) if field else None
    else:
        return list(storage.categories(path).to_pylist())
    if unknown is not None:
        values.setdefault(unknown, None)
    return _indexed(values)
