"""Columns of sparse rows: lists of an index and a value, with the width in the list's metadata.

A dense matrix that stands in for sparse rows is a column of tensors with the one axis "gene".
"""

from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table.base import Exported

MOST_WIDTH = 2**31 - 1
_WIDTH_KEY = b"headrace.sparse.width"
_DENSE_AXES = ["gene"]  # the metadata of a list of a fixed size would not survive a pickle


def type_of(width: int, values: pa.DataType) -> pa.DataType:
    """The type of the sparse rows that the C library makes."""
    if not 0 < width <= MOST_WIDTH:
        raise DataError(f"a sparse matrix needs from 1 to 2^31 - 1 columns, and has {width}")
    pair = pa.struct({"index": pa.uint16() if width <= 1 << 16 else pa.int32(), "value": values})
    return pa.large_list(pa.field("item", pair, metadata={_WIDTH_KEY: str(width)}))


def width_of(kind: pa.DataType) -> int:
    """The number of columns, or 0 if the type is not one of sparse rows."""
    if not isinstance(kind, pa.ListType | pa.LargeListType):
        return 0
    text = (kind.value_field.metadata or {}).get(_WIDTH_KEY, b"")
    return min(int(text), MOST_WIDTH) if text.isdigit() else 0


def is_dense(kind: pa.DataType) -> bool:
    """Whether it holds lists of numbers of a fixed size, which could be sparse rows instead."""
    if not (pa.types.is_fixed_size_list(kind) and kind.list_size):
        return False
    return bool(pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type))


def as_matrix(rows: pa.FixedSizeListArray) -> pa.Array:
    """Marks dense rows, so that their default field is Dense too. It copies nothing."""
    kind = pa.fixed_shape_tensor(rows.type.value_type, [rows.type.list_size], _DENSE_AXES)
    return kind.wrap_array(rows)


def is_matrix(kind: pa.DataType) -> bool:
    """Whether it holds sparse rows, or dense rows from `as_matrix`."""
    return width_of(kind) > 0 or getattr(kind, "dim_names", None) == _DENSE_AXES


def type_for(kind: pa.DataType) -> pa.DataType:
    """For dense rows, the type that they would have as sparse rows. Other types stay the same."""
    lists = getattr(kind, "storage_type", kind) if is_matrix(kind) else kind
    return type_of(lists.list_size, lists.value_type) if is_dense(lists) else kind


def entry_bytes(kind: pa.DataType) -> int:
    return sum(member.type.byte_width for member in kind.value_type)


def imported(capsules: tuple[object, ...]) -> pa.Array:
    return pa.array(Exported(*capsules))


def with_type(rows: pa.Array, kind: pa.DataType) -> pa.Array:
    """The rows, cast to a type from `type_of`. Only a member whose type differs is copied."""
    pairs = zip(rows.values.flatten(), kind.value_type, strict=True)
    members = [m if m.type == f.type else m.cast(f.type, safe=False) for m, f in pairs]
    entries = pa.StructArray.from_arrays(members, fields=list(kind.value_type))
    return pa.LargeListArray.from_arrays(rows.offsets, entries, kind)


def from_arrays(offsets: Any, indices: pa.Array, values: pa.Array, width: int) -> pa.Array:
    """CSR's three arrays as sparse rows. They keep their types, so that none is copied."""
    entries = pa.StructArray.from_arrays([indices, values], ["index", "value"])
    item = type_of(width, values.type).value_field.with_type(entries.type)
    if offsets.dtype == np.int32:
        return pa.ListArray.from_arrays(offsets, entries, pa.list_(item))
    return pa.LargeListArray.from_arrays(
        np.asarray(offsets, np.int64), entries, pa.large_list(item)
    )


def from_dense(rows: pa.FixedSizeListArray) -> pa.Array:
    """The values that are not zero. A null row has none, and a null value raises ArrowInvalid."""
    width, kind = rows.type.list_size, type_for(rows.type)
    values = rows.flatten().to_numpy().reshape(-1, width)
    is_kept, lengths = values != 0, np.zeros(len(rows) + 1, np.int64)
    lengths[1:][rows.is_valid().to_numpy(zero_copy_only=False)] = np.count_nonzero(is_kept, axis=1)
    columns = np.arange(width, dtype=kind.value_type[0].type.to_pandas_dtype())
    indices = np.broadcast_to(columns, values.shape)[is_kept]
    return from_arrays(lengths.cumsum(), pa.array(indices), pa.array(values[is_kept]), width)


def from_scipy(matrix: Any) -> pa.Array:
    if matrix.ndim != 2:
        raise DataError(f"a sparse matrix needs two dimensions, and has the shape {matrix.shape}")
    rows = matrix.tocsr()
    try:
        rows.check_format()
    except ValueError as error:
        raise DataError(f"the sparse matrix is damaged: {error}") from None
    values = pa.array(rows.data.view(np.uint8) if rows.dtype == bool else rows.data)
    lists = from_arrays(rows.indptr.astype(np.int64), pa.array(rows.indices), values, rows.shape[1])
    return with_type(lists, type_of(rows.shape[1], values.type))
