"""A storage of a dict of arrays."""

import dataclasses
import mmap
from collections.abc import Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._table import arrays, user_data
from headrace._table.by_location import Packed
from headrace._table.mappings import Mappings, Span
from headrace._table.storage import Memory


def _is_memmap(values: Any) -> bool:
    if not isinstance(values, np.ndarray) or np.ma.is_masked(values):
        return False
    while isinstance(values, np.ndarray):
        values = values.base
    return isinstance(values, mmap.mmap)


def _convert_again(span: Span, first: int, *layout: Any) -> pa.Array | pa.ChunkedArray:
    dtype, shape, strides = layout
    memory = span.file.map().slice(span.offset, span.size)
    return user_data.from_numpy(np.ndarray(shape, dtype, memory, first, strides))


@dataclasses.dataclass(frozen=True)
class _View:
    """Where a memmap lies. It is unpickled as its column."""

    span: Span
    first: int  # the offset of its first element in the span, since strides may be negative
    layout: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return _convert_again, (self.span, self.first, *self.layout)


def _view_of(array: NDArray[Any], mappings: Mappings) -> _View | None:
    reaches = [(count - 1) * step for count, step in zip(array.shape, array.strides, strict=True)]
    first = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize if array.size else 0
    span = mappings.find(array.ctypes.data - first, size)
    return span and _View(span, first, (array.dtype, array.shape, array.strides))


@dataclasses.dataclass(frozen=True)
class _Columns:
    """It is unpickled as a pyarrow table."""

    columns: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return pa.table, (self.columns,)


def _column(name: Any, values: Any) -> pa.Array | pa.ChunkedArray:
    if not isinstance(name, str):
        raise TypeError(f"the names of columns should be strings, but one is {name!r:.60}")
    has_rows = hasattr(values, "__len__") or hasattr(values, "__arrow_c_stream__")
    if not has_rows or isinstance(values, str | bytes | Mapping | Set):
        raise TypeError(
            f"column {name!r} should be an array or a list, but is a {type(values).__name__}"
        )
    return user_data.named_column(name, values)


class ArrayDict(Memory):
    """A memmap pickles by location even if its layout made its column a copy."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        columns = {name: _column(name, values) for name, values in data.items()}
        if not columns:
            raise ValueError("a table needs at least one column, but the dict is empty")
        first = next(iter(columns))
        for name, column in columns.items():
            if len(column) != len(columns[first]):
                raise DataError(
                    f"column {name!r} has {len(column)} rows, but {first!r} has "
                    f"{len(columns[first])}; the first dimension of each must be the same"
                )
        super().__init__(pa.table(columns))
        self._views: dict[str, _View] = {}
        if memmaps := {name: values for name, values in data.items() if _is_memmap(values)}:
            mappings = Mappings()
            views = {name: _view_of(array, mappings) for name, array in memmaps.items()}
            self._views = {name: view for name, view in views.items() if view}

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__() | {"_views": {}}
        if views := {n: view for n, view in self._views.items() if view.span.file.is_unchanged()}:
            state["table"] = Packed(_Columns(arrays.columns_of(self.table) | views))
        return state
