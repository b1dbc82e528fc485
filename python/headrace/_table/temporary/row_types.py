"""The types in which a file of rows gives columns back, and the way back to their own types."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table.storage import Path, Positions
from headrace._table.values import arrays


def widened(kind: pa.DataType) -> pa.DataType:
    """The type in which rows come back from the file; see hr_records_can_hold."""
    if isinstance(kind, pa.BaseExtensionType):
        storage = widened(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), widened(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind) or arrays.is_list(kind):
        fields = [field.with_type(widened(field.type)) for field in arrays.children(kind)]
        return arrays.with_children(kind, fields)
    return arrays.without_views(kind)


def _with_categories(array: pa.DictionaryArray, kind: pa.DataType, known: pa.Array) -> pa.Array:
    """The dictionary has the categories, or only the values in use if its indices are narrow."""
    if len(known) - 1 > np.iinfo(kind.index_type.to_pandas_dtype()).max:
        known = known[:0]
    values = pa.concat_arrays([known, array.dictionary.cast(known.type)])
    if pa.types.is_decimal(known.type) or pa.types.is_floating(known.type):
        values = values.view(pa.binary(known.type.byte_width))  # pyarrow cannot hash all of these
    unique = values.dictionary_encode()
    try:
        indices = unique.indices[len(known) :].take(array.indices).cast(kind.index_type)
    except pa.ArrowInvalid:
        raise DataError(
            f"these rows have more distinct values than the type {kind} can hold; use map to cast "
            "the column to a dictionary with wider indices"
        ) from None
    dictionary = arrays.cast(unique.dictionary.view(known.type), kind.value_type)
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=kind.ordered)


def restored(
    array: pa.Array, kind: pa.DataType, path: Path, find: Callable[[Path], pa.Array]
) -> pa.Array:
    """Undoes `widened`, and gives each dictionary the column's categories, without repeats."""
    if array.type == kind and not arrays.contains_type(kind, pa.types.is_dictionary):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(
            restored(getattr(array, "storage", array), kind.storage_type, path, find)
        )
    if pa.types.is_dictionary(kind):
        return _with_categories(array, kind, find(path))
    if pa.types.is_struct(kind):
        inner = [
            restored(array.field(i), f.type, (*path, f.name), find) for i, f in enumerate(kind)
        ]
    elif arrays.is_list(kind):
        inner = [restored(array.values, arrays.element_type(kind), path, find)]
    else:
        return arrays.cast(array, kind)
    return arrays.with_child_arrays(array, kind, inner)


def is_unfit_dictionary(kind: pa.DataType) -> bool:
    """Its values have no categories, so `restored` could not remove their repeats."""
    values = kind.value_type if pa.types.is_dictionary(kind) else pa.null()
    return bool(pa.types.is_nested(values) or isinstance(values, pa.BaseExtensionType))


def _is_narrow_dictionary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32)


def read_or_widen(
    read: Callable[[Positions], pa.RecordBatch], rows: Positions, schema: pa.Schema
) -> pa.RecordBatch:
    """The rows in that schema if they fit it, and otherwise in its `widened` types.

    Each chunk has its own dictionary, so the values of several may be too many for narrow indices.
    """
    try:
        return read(rows)
    except DataError as error:
        is_narrow = any(arrays.contains_type(kind, _is_narrow_dictionary) for kind in schema.types)
        if not (is_narrow and len(rows) > 1 and isinstance(error.__context__, pa.ArrowInvalid)):
            raise
    wide = pa.schema(field.with_type(widened(field.type)) for field in schema)
    halves = (read_or_widen(read, half, schema) for half in np.array_split(rows, 2))
    columns = (list(map(arrays.cast, half.columns, wide.types)) for half in halves)
    return arrays.join([pa.record_batch(each, schema=wide) for each in columns])
