"""Converts arrays to other types, and raises if a value would change."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from headrace._errors import DataError
from headrace._table import sparse
from headrace._table.values import arrays, json_type


def _to_struct(array: pa.StructArray, kind: pa.StructType, *, may_add: bool) -> pa.Array:
    members = {field.name: array.field(i) for i, field in enumerate(array.type)}
    wanted = [field.name for field in kind]
    if members.keys() - wanted or not (may_add or len(members) == len(wanted)):
        raise pa.ArrowInvalid(f"it has the keys {list(members)}, instead of {wanted}")
    children = [
        convert(members[f.name], f.type, may_add=may_add)
        if f.name in members
        else pa.nulls(len(array), f.type)
        for f in kind
    ]
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity], children=children)


def _to_lists(array: pa.Array, kind: pa.DataType, *, may_add: bool) -> pa.Array:
    """Converts lists and their elements separately, because pyarrow's cast checks too little."""
    if not pa.types.is_map(kind):
        array = array.cast(arrays.with_element(kind, arrays.element_type(array.type)))
    if array.offset or len(array.values) > _count_elements(array):
        array = pa.concat_arrays([array])  # the copy has no unused elements
    elements = convert(array.values, arrays.element_type(kind), may_add=may_add)
    return arrays.with_child_arrays(array, kind, [elements])


def _count_elements(lists: pa.Array) -> int:
    if pa.types.is_fixed_size_list(lists.type):
        return int(len(lists) * lists.type.list_size)
    return int(lists.offsets[-1].as_py() - lists.offsets[0].as_py())


def _to_plain(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Checks that no float is rounded, which pyarrow's safe cast does not check."""
    result = arrays.cast(array, kind)
    if pa.types.is_floating(kind) and array.type.bit_width >= kind.bit_width:
        before, after = (each.cast(pa.float64()) for each in (array, result))
        changed = before.filter(pc.and_(pc.not_equal(before, after), pc.equal(before, before)))
        if len(changed):
            raise pa.ArrowInvalid(f"{changed[0]} would be rounded")
    return result


def convert(array: pa.Array, kind: pa.DataType, *, may_add: bool = True) -> pa.Array:
    """Raises an ArrowException for a value that would change.

    Args:
        kind: A type that has a `common_type` with the array's.
        may_add: Whether structs may gain members, which are null.
    """
    own = array.type
    if own == kind:
        return array
    if array.null_count == len(array) and not pa.types.is_dictionary(own):
        return pa.nulls(len(array), kind)
    if pa.types.is_null(kind):
        raise pa.ArrowInvalid("it has values other than nulls")
    if kind == json_type.JSON:
        if isinstance(own, pa.JsonType):
            return kind.wrap_array(convert(array.storage, kind.storage_type))
        return json_type.encode(array.to_pylist())
    if own == json_type.JSON:
        raise pa.ArrowInvalid("its values differ in their keys or their types")
    if isinstance(own, pa.BaseExtensionType):
        return convert(array.storage, kind, may_add=may_add)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(convert(array, kind.storage_type, may_add=may_add))
    if pa.types.is_dictionary(kind):
        array = array if pa.types.is_dictionary(own) else array.dictionary_encode()
        values = convert(array.dictionary, kind.value_type, may_add=may_add)
        indices = array.indices.cast(kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
    if pa.types.is_dictionary(own):
        return convert(array.dictionary, kind, may_add=may_add).take(array.indices)
    if pa.types.is_struct(kind):
        return _to_struct(array, kind, may_add=may_add)
    if sparse.width_of(kind) and sparse.is_dense(own):
        return convert(sparse.from_dense(array), kind)
    if arrays.is_list(kind):
        return _to_lists(array, kind, may_add=may_add)
    return _to_plain(array, kind)


def to_batch(
    stored: Mapping[str, pa.Array | pa.ChunkedArray],
    rows: int,
    schema: pa.Schema,
    where: str,
    advice: str,
) -> pa.RecordBatch:
    """Converts the columns of one part of a dataset to its schema. A missing column is null."""
    columns = []
    for field in schema:
        column = stored[field.name] if field.name in stored else pa.nulls(rows, field.type)
        try:
            parts = [convert(part, field.type) for part in getattr(column, "chunks", [column])]
            columns.append(parts[0] if len(parts) == 1 else pa.concat_arrays(parts))
        except pa.ArrowException as error:
            raise DataError(
                f"column {field.name!r} of {where} holds {column.type}, and does not fit the "
                f"dataset's {field.type}: {error}; {advice}"
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)
