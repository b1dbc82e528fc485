"""The columns of obs: converting them to Arrow, and joining those of several files."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from headrace._errors import DataError
from headrace._table import categories
from headrace._table.values import arrays, unify
from headrace._table.values.convert import to_batch

Columns = Mapping[str, pa.Array]

_TEXT = pa.large_string()


def check_names(where: str, names: Sequence[str], present: Sequence[str]) -> None:
    for name in names:
        if name not in present:
            raise DataError(f"{where} has no obs column {name!r}; it has {list(present)}")


def coded(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Converts text to a dictionary of its sorted values, and dictionaries to one common type."""
    column = arrays.combined(column)
    is_dictionary = pa.types.is_dictionary(column.type)
    values = column.dictionary if is_dictionary else column
    if values.type in (pa.string(), _TEXT) or pa.types.is_null(values.type):
        values = values.cast(_TEXT)
    elif not is_dictionary:
        return column
    if is_dictionary:
        return pa.DictionaryArray.from_arrays(column.indices.cast(pa.int32()), values)
    found = categories.merge([values], values.type, is_dictionary=False)
    return pa.DictionaryArray.from_arrays(pc.index_in(values, found), found)


def _as_text(series: pd.Series) -> pa.Array:
    """Each value as Python prints it. Categories keep their order."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = series.cat.codes.to_numpy(), series.cat.categories
    else:
        codes, values = pd.factorize(series)
    texts = pa.array(list(map(str, values)), _TEXT)
    rows = pa.array(codes, mask=codes < 0)
    if not isinstance(series.dtype, pd.CategoricalDtype):
        return coded(texts.take(rows))
    distinct = texts.dictionary_encode()
    return pa.DictionaryArray.from_arrays(distinct.indices.take(rows), distinct.dictionary)


def from_series(series: pd.Series) -> pa.Array:
    """A copy. Values that Arrow has no plain type for, such as numbers among text, become text."""
    kind = series.dtype
    is_swapped = isinstance(kind, np.dtype) and not kind.isnative
    # Without its index, of which pandas would otherwise hash every name.
    series = (
        series.astype(kind.newbyteorder() if is_swapped else kind).reset_index(drop=True).copy()
    )
    try:
        column = pa.array(series)
    except (pa.ArrowException, TypeError, OverflowError):
        return _as_text(series)
    is_plain = not isinstance(_values_type(column), pa.BaseExtensionType)  # as intervals are not
    return coded(column) if is_plain else _as_text(series)


def _values_type(column: pa.Array) -> pa.DataType:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


def _printed(column: pa.Array) -> pa.Array:
    if _values_type(column) == _TEXT or _values_type(column).num_fields:
        return column
    return _as_text(column.to_pandas(integer_object_nulls=True))


def _as_numbers(column: pa.Array) -> pa.Array:
    if _values_type(column) != pa.bool_():
        return column
    is_coded = pa.types.is_dictionary(column.type)
    return column.cast(pa.dictionary(pa.int32(), pa.int8()) if is_coded else pa.int8())


def _reconciled(columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Converts the values that anndata.concat would keep as Python objects of several types."""
    kinds = {_values_type(column) for column in columns}
    if _TEXT in kinds:
        return list(map(_printed, columns))
    has_numbers = any(pa.types.is_integer(k) or pa.types.is_floating(k) for k in kinds)
    return list(map(_as_numbers, columns) if has_numbers else columns)


def _needs_nan(columns: Sequence[pa.Array | None]) -> bool:
    """Whether pandas would make floats of integers, for nulls that no nullable integers have."""
    with_nulls = [c and c.type for c in columns if c is None or c.null_count]
    return bool(with_nulls) and not any(k and pa.types.is_integer(k) for k in with_nulls)


def _fits_floats(column: pa.Array) -> bool:
    extremes: dict[str, Any] = pc.min_max(column.cast(_values_type(column))).as_py()
    return all(abs(value or 0) <= 2**53 for value in extremes.values())


def _join_column(
    name: str, files: Sequence[str], columns: Sequence[pa.Array | None], advice: str
) -> tuple[pa.DataType, dict[int, pa.Array]]:
    """Returns the common type, and the columns that have values, by the number of their file.

    The type of a column of nulls counts only if no file has a value: pandas writes them as floats.
    """
    present = {n: column for n, column in enumerate(columns) if column is not None}
    typed = {n: column for n, column in present.items() if column.null_count < len(column)}
    typed = typed or dict([max(present.items(), key=lambda item: len(item[1]))])
    typed = dict(zip(typed, _reconciled(list(typed.values())), strict=True))
    unifier = unify.Unifier(advice)
    for number, column in typed.items():
        unifier.add(files[number], pa.schema({name: column.type}))
    kind = unifier.schema().field(0).type
    if pa.types.is_integer(kind) and _needs_nan(columns) and all(map(_fits_floats, typed.values())):
        kind = pa.float64()
    for number in present.keys() - typed.keys():  # a column of nulls may still have categories
        if present[number].type == kind:
            typed[number] = present[number]
    return kind, typed


def join(
    files: Sequence[str],
    lengths: Sequence[int],
    parts: Sequence[Columns],
    names: Sequence[str],
    advice: str,
) -> list[pa.RecordBatch]:
    """Gives each file's columns in one schema, with the values of anndata.concat's outer join."""
    joined = {}
    for name in names:
        absent = (None if length else pa.nulls(0) for length in lengths)
        columns = [part.get(name, default) for part, default in zip(parts, absent, strict=True)]
        joined[name] = _join_column(name, files, columns, advice)
    schema = pa.schema((name, kind) for name, (kind, _) in joined.items())
    return [
        to_batch(
            {n: own[at] for n, (_, own) in joined.items() if at in own}, rows, schema, where, advice
        )
        for at, (where, rows) in enumerate(zip(files, lengths, strict=True))
    ]
