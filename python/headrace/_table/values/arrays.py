"""Operations that pyarrow lacks or gets wrong, for arrays of any type."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._errors import DataError

LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, (*LISTS, pa.MapType, pa.ListViewType, pa.LargeListViewType))


def children(kind: pa.DataType) -> Iterable[pa.Field]:
    """The members of a struct, or the one element field of a list or map."""
    return map(kind.field, range(kind.num_fields))


def with_children(kind: pa.DataType, fields: Sequence[pa.Field]) -> pa.DataType:
    """The same kind of struct, map or list, with other children."""
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_map(kind):
        return pa.map_(*fields[0].type, kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    makers = (pa.list_, pa.large_list, pa.list_view, pa.large_list_view)
    return next(made for make in makers if (made := make(fields[0])).id == kind.id)


def with_child_arrays(array: pa.Array, kind: pa.DataType, inner: list[pa.Array]) -> pa.Array:
    """The structs or lists of an array that has no offset, around other values."""
    buffers = array.buffers()[: kind.num_buffers]
    return pa.Array.from_buffers(kind, len(array), buffers, children=inner)


def element_type(kind: pa.DataType) -> pa.DataType:
    """The element type of a list. For a map, it is the struct of the key and the value."""
    return kind.field(0).type


def contains_type(kind: pa.DataType, test: Callable[[pa.DataType], bool]) -> bool:
    """Whether the type, or any type nested in it, passes the test."""
    if isinstance(kind, pa.BaseExtensionType):
        return contains_type(kind.storage_type, test)
    return test(kind) or any(contains_type(child.type, test) for child in children(kind))


def with_element(kind: pa.DataType, element: pa.DataType) -> pa.DataType:
    """A plain, large or fixed-size list with another element type. A map gives a plain list."""
    item = kind.field(0).with_type(element)
    if pa.types.is_large_list(kind):
        return pa.large_list(item)
    return pa.list_(item, getattr(kind, "list_size", -1))


def without_views(kind: pa.DataType) -> pa.DataType:
    """Replaces string and binary views, because pyarrow cannot `take` from them."""
    if isinstance(kind, pa.BaseExtensionType):
        storage = without_views(kind.storage_type)
        return kind if storage == kind.storage_type else storage
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if isinstance(kind, (pa.StructType, pa.MapType, *LISTS)):
        return with_children(kind, [f.with_type(without_views(f.type)) for f in children(kind)])
    return kind


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:  # pyarrow's cast damages some nested arrays, even to their own type
        return array
    result = array.cast(kind)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        # Some versions give short views a null data buffer, and crash when they export it.
        nulls, views, *data = result.buffers()
        buffers = [nulls, views, *(pa.py_buffer(b"") if each is None else each for each in data)]
        # Without the count of nulls, some versions abort if these are the keys of a map.
        return pa.Array.from_buffers(kind, len(result), buffers, result.null_count, result.offset)
    return result


def _nests_fixed_lists(kind: pa.DataType) -> bool:
    is_fixed = pa.types.is_fixed_size_list
    return contains_type(kind, lambda k: is_fixed(k) and contains_type(k.value_type, is_fixed))


def _take(array: pa.Array, rows: Any) -> pa.Array:
    """Casts only the views themselves, because pyarrow's cast damages some nested types."""
    kind = array.type
    if without_views(kind) == kind:
        if _nests_fixed_lists(kind):  # pyarrow misreads their offsets; a copy has none
            array = pa.concat_arrays([array])
        return array.take(rows)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(_take(array.storage, rows))
    if pa.types.is_struct(kind):
        members = [_take(array.field(i), rows) for i in range(kind.num_fields)]
        nulls = array.is_null().take(rows).fill_null(True)
        mask = nulls if nulls.true_count else None  # some versions abort on a mask within a map
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=mask)
    if not is_list(kind):
        return cast(array.cast(without_views(kind)).take(rows), kind)
    array = pa.concat_arrays([array])  # the copy has no offset and no unused elements
    numbers = pa.array(np.arange(len(array.values)))
    taken = with_child_arrays(array, with_element(kind, numbers.type), [numbers]).take(rows)
    return with_child_arrays(taken, kind, [_take(array.values, taken.values)])


def take(batch: pa.RecordBatch, rows: NDArray[np.int64]) -> pa.RecordBatch:
    """Takes from all columns in one call if it can, because each call releases the GIL."""
    types = batch.schema.types
    if types and all(without_views(k) == k and not _nests_fixed_lists(k) for k in types):
        with contextlib.suppress(pa.ArrowNotImplementedError):  # the loop names the column
            return batch.take(rows)
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(_take(column, rows))
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"column {name!r}: {error}; select the other columns") from None
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def join(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):  # as in `take`
        return pa.concat_batches(batches)
    columns = []
    for number, name in enumerate(batches[0].schema.names):
        try:
            columns.append(pa.concat_arrays([batch.column(number) for batch in batches]))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"column {name!r}: cannot join rows of its chunks: {error}; cast it to another type"
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=batches[0].schema)


def columns_of(batch: pa.RecordBatch | pa.Table) -> dict[str, Any]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def assemble(schema: pa.Schema, *sources: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """A batch with the schema's columns, each from the last source that has it."""
    columns = {name: column for source in sources for name, column in source.items()}
    return pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def combined(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def whole_columns(table: pa.Table) -> list[pa.Array]:
    """Each column as one array, in one call of pyarrow's."""
    columns = table.combine_chunks().columns
    return [each.chunk(0) if each.num_chunks == 1 else combined(each) for each in columns]


def serialize(data: pa.Table | pa.RecordBatch) -> bytes:
    """Returns the bytes of an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write(data)
    return bytes(sink.getvalue())
