"""Converts users' arrays, tensors and lists to Arrow columns, without a copy where possible."""

import math
import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._table import sparse
from headrace._table.values import arrays, python_values

Column: TypeAlias = pa.Array | pa.ChunkedArray

CONVERSION_ERRORS = (pa.ArrowException, TypeError, ValueError, OverflowError)
_ARROW_UNITS = ("s", "ms", "us", "ns")


def as_numpy(values: Any) -> NDArray[Any] | None:
    """Converts a tensor or a NumPy-like array, as of JAX or h5py. Returns None for other values."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(values, torch.Tensor):
        is_array = hasattr(values, "__array__") and isinstance(
            getattr(values, "dtype", 0), np.dtype
        )
        is_of_pandas = hasattr(values, "isna")  # pandas has its own rules for nulls
        return np.asanyarray(values) if is_array and not is_of_pandas else None
    if values.is_floating_point() and values.itemsize < 4 and values.dtype != torch.float16:
        values = values.float()  # Arrow and NumPy lack bfloat16 and float8; this is exact
    array: NDArray[Any] = values.numpy(force=True)
    return array


def _time_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The nearest time type that Arrow has and that holds every value."""
    unit, _ = np.datetime_data(dtype)
    if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return np.dtype("M8[D]")
    if unit in ("W", "D", "h", "m", *_ARROW_UNITS):
        return np.dtype(f"{dtype.kind}8[{unit if unit in _ARROW_UNITS else 's'}]")
    raise TypeError(f"Arrow has no type for {dtype}; convert it to one of {list(_ARROW_UNITS)}")


def _flat(values: NDArray[Any], nulls: NDArray[np.bool_] | None) -> Column:
    dtype = values.dtype
    if dtype.kind in "OSUT":  # pyarrow would cut a string of fixed width at its first NUL
        objects = values.astype(object)
        if nulls is not None:
            objects[nulls] = None
        if dtype.kind == "O":
            return python_values.as_array(objects.tolist())
        return pa.array(objects, pa.binary() if dtype.kind == "S" else pa.string())
    if dtype.kind in "Vc" or dtype.itemsize > 8:
        raise TypeError(f"Arrow has no type for {dtype}")
    native = _time_type(dtype) if dtype.kind in "Mm" else dtype.newbyteorder("=")
    values = np.require(values, native, ["C", "A"])
    if dtype.kind in "Mm" and nulls is not None:  # a mask would make pyarrow overlook NaT
        nulls = nulls | np.isnat(values)
    if native == "M8[D]" and (np.abs(values[~np.isnat(values)].view(np.int64)) >= 2**31).any():
        raise ValueError(
            "it has a date that is 2^31 days or more from 1970, which Arrow cannot hold"
        )
    return pa.array(values, mask=nulls)


def from_numpy(array: NDArray[Any]) -> Column:
    """Each dimension after the first becomes a fixed-size list. Masked values become null."""
    if array.ndim == 0:
        raise TypeError("it has no dimensions, and so no rows")
    if names := array.dtype.names:
        members = [arrays.combined(from_numpy(array[name])) for name in names]
        return pa.StructArray.from_arrays(members, names)
    nulls = np.ma.getmaskarray(array).reshape(-1) if np.ma.is_masked(array) else None
    column = _flat(np.asarray(array).reshape(-1), nulls)
    for depth in range(array.ndim - 1, 0, -1):
        kind = pa.list_(column.type, array.shape[depth])
        column = pa.Array.from_buffers(
            kind, math.prod(array.shape[:depth]), [None], children=[arrays.combined(column)]
        )
    return column


def _is_tensor(value: Any) -> bool:
    """pyarrow accepts a list of arrays only if they are one-dimensional NumPy arrays."""
    return hasattr(value, "detach") or (isinstance(value, np.ndarray) and value.ndim > 1)


def _nested_lists(rows: list[NDArray[Any]]) -> pa.Array:
    """Arrays of one rank and of any shapes, with a level of lists for each dimension."""
    column = arrays.combined(_flat(np.concatenate([row.reshape(-1) for row in rows]), None))
    shapes = np.array([row.shape for row in rows], np.int64)
    for depth in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, depth], shapes[:, :depth].prod(axis=1))
        kind = pa.ListArray if len(column) < 2**31 else pa.LargeListArray
        column = kind.from_arrays(np.append(0, lengths.cumsum()), column)
    return column


def as_array(values: Any) -> Column:
    """Makes a column from Arrow data, an array or tensor of any rank, a SciPy matrix or a list."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "tocsr"):
        return sparse.from_scipy(values)
    if (array := as_numpy(values)) is not None:
        return from_numpy(array)
    if (irregular := python_values.of_series(values)) is not None:
        return irregular
    if hasattr(values, "__arrow_c_stream__"):
        return pa.chunked_array(values)
    if isinstance(values, Iterator):
        values = list(values)
    if isinstance(values, list | tuple) and values and all(map(_is_tensor, values)):
        rows = [np.asarray(as_numpy(row)) for row in values]
        if len({row.shape for row in rows}) == 1:
            return as_array(np.stack(rows))
        if len({row.ndim for row in rows}) == 1 and rows[0].ndim > 1:
            return _nested_lists(rows)
        return pa.array([row if row.ndim == 1 else row.tolist() for row in rows])
    return python_values.as_array(values) if isinstance(values, list | tuple) else pa.array(values)


def as_one_array(values: Any) -> pa.Array:
    return arrays.combined(as_array(values))


def named_column(name: str, values: Any) -> Column:
    """Like `as_array`, but raises a DataError that names the column."""
    try:
        return as_array(values)
    except CONVERSION_ERRORS as error:
        raise DataError(f"cannot make the column {name!r}: {error}") from None
