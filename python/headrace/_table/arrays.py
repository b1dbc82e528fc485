"""What pyarrow lacks, for arrays of any type."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._errors import DataError

_LISTS = (
    pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS)


def element_type(kind: pa.DataType) -> pa.DataType:
    """Of a list; for a map, the struct of its key and value."""
    return kind.field(0).type


def without_views(kind: pa.DataType) -> pa.DataType:
    """The nearest type that pyarrow can take rows of."""

    def plain(field: pa.Field) -> pa.Field:
        return field.with_type(without_views(field.type))

    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct(map(plain, kind))
    if pa.types.is_map(kind):
        return pa.map_(plain(kind.key_field), plain(kind.item_field), kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_field), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(plain(kind.value_field))
    return kind


def take(batch: pa.RecordBatch, rows: NDArray[np.int64]) -> pa.RecordBatch:
    columns = []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        try:
            columns.append(column.cast(without_views(column.type)).take(rows).cast(column.type))
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"column {name!r}: {error}; select the other columns") from None
    return pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def join(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column of anything that users have: Arrow, NumPy and torch of any rank, or a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "detach"):
        values = values.numpy(force=True)
    if isinstance(values, np.ndarray) and values.ndim > 1:
        column = pa.array(values.reshape(-1))
        for depth in range(values.ndim - 1, 0, -1):
            kind = pa.list_(column.type, values.shape[depth])
            count = int(np.prod(values.shape[:depth]))
            column = pa.Array.from_buffers(kind, count, [None], children=[column])
        return column
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    return pa.array(values)


def as_one_array(values: Any) -> pa.Array:
    column = as_array(values)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
