"""A matrix of an AnnData, made of arrays in a tree or in memory: dense or CSR."""

import abc
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import DataError
from headrace._formats.cells.matrices import Chunked, Selection
from headrace._formats.cells.stored import Stored
from headrace._formats.cells.tree import Array, RowSpans, Tree, UnreadableError, number_type
from headrace._io.files import Range
from headrace._table import sparse
from headrace._table.storage import CHUNK_BYTES, Positions

MAX_LOAD_ROWS = 1 << 14


class InMemory(Array):
    """A NumPy array of any layout. It is not copied."""

    def __init__(self, name: str, values: NDArray[Any]) -> None:
        self._values = values
        self.dtype, self.shape = number_type(name, values.dtype), values.shape

    @contextlib.contextmanager
    def open(self, spans: RowSpans) -> Iterator[Stored]:
        def read(first: int, count: int) -> NDArray[Any]:
            return np.ascontiguousarray(self._values[first : first + count], self.dtype)

        yield self._stored(read=read)

    def identity(self) -> Any:
        return self._values

    def shared(self) -> pa.Array | None:
        values = self._values
        if not (values.flags.c_contiguous and values.flags.aligned and values.dtype.isnative):
            return None
        return pa.array(values.reshape(-1).view(self.dtype))


def _spans_of(rows: Positions) -> RowSpans:
    breaks = np.flatnonzero(np.diff(rows) != 1)
    return np.stack([rows[np.append(0, breaks + 1)], rows[np.append(breaks, -1)] + 1], axis=1)


class ArrayMatrix(Chunked):
    """Sparse rows. `choose` must be called before they are read.

    Args:
        tree: Which has the arrays; None if they are in memory.
    """

    def __init__(
        self, tree: Tree | None, name: str, shape: tuple[int, int], *arrays: Array
    ) -> None:
        self.tree, self.name, self.shape, self._arrays = tree, name, shape, arrays
        self.dtype = arrays[-1].dtype
        self.entries = math.prod(arrays[-1].shape)  # at most
        self.is_remote = tree is not None and not tree.file.is_local
        self.width = shape[1]
        self._columns: Positions | None = None

    def select(self, columns: Positions | None) -> None:
        """Keeps these of the columns that it has now. -1 gives an empty column."""
        if columns is not None:
            earlier = self._columns
            columns = columns if earlier is None else np.append(earlier, -1)[columns]
            self._columns = np.ascontiguousarray(columns, np.int64)
            self.width = len(columns)

    def choose(self, dtype: np.dtype[Any]) -> None:
        """Sets the type of the values, which also depends on the other files."""
        self.kind = sparse.type_of(self.width, pa.from_numpy_dtype(dtype))
        row_bytes = max(self.entries / max(self.shape[0], 1) * sparse.entry_bytes(self.kind), 1)
        self.load_rows = max(1, min(int(CHUNK_BYTES / row_bytes), MAX_LOAD_ROWS))

    def row_bytes(self) -> float:
        entries = min(self.entries / max(self.shape[0], 1), self.width)
        return entries * sparse.entry_bytes(self.kind)

    def sources(self) -> list[Any]:
        return [[each.identity() for each in self._arrays], self.name, self._columns]

    def _spans(self, rows: Positions) -> RowSpans:
        """The parts of the arrays that hold these rows."""
        return _spans_of(rows)

    def remote_ranges(self, rows: Positions) -> list[Range]:
        spans = self._spans(rows)
        return [found for each in self._arrays for found in each.remote_ranges(spans)]

    def read(self, rows: Positions) -> pa.Array:
        def read() -> tuple[object, ...]:
            return self._read(Selection(rows, self._columns, self.width))

        try:
            capsules = self.tree.attempt(read) if self.tree else read()
        except DataError as error:
            if str(error).startswith("row "):
                where = self.tree.file.name if self.tree else "the AnnData"
                raise DataError(f"{where}, {self.name}, {error}") from None
            raise DataError(f"rows {rows[0]} to {rows[-1]} of {self.name}: {error}") from error
        return sparse.with_type(sparse.imported(capsules), self.kind)

    def inflated_bytes(self) -> int:
        return self.entries * sum(each.dtype.itemsize for each in self._arrays)

    @abc.abstractmethod
    def _read(self, selection: Selection) -> tuple[object, ...]: ...

    @abc.abstractmethod
    def shared(self) -> pa.Array | None:
        """All rows in their own layout and types, if they are in memory and need no copy."""

    def _shared_arrays(self) -> list[pa.Array] | None:
        found = [each.shared() if isinstance(each, InMemory) else None for each in self._arrays]
        return found if self._columns is None and all(each is not None for each in found) else None


class DenseMatrix(ArrayMatrix):
    is_dense = True

    def __init__(self, tree: Tree | None, name: str, values: Array) -> None:
        rows, columns = values.shape
        super().__init__(tree, name, (rows, columns), values)
        self.decoded_rows = max(1, min(values.decoded_rows, rows))

    def chunk_starts(self) -> Positions:
        return np.arange(0, self.shape[0], self.decoded_rows)

    def _read(self, selection: Selection) -> tuple[object, ...]:
        try:
            with self._arrays[0].open(self._spans(selection.rows)) as values:
                return _core.sparse_from_dense(selection, values)
        except UnreadableError as error:
            raise DataError(f"row {error.position}: {error}") from None

    def shared(self) -> pa.Array | None:
        found = self._shared_arrays()
        return found and pa.FixedSizeListArray.from_arrays(found[0], self.width)


def _checked_offsets(indptr: NDArray[Any], count: int, entries: int, line: str) -> Positions:
    """32-bit offsets wrap around if there are too many entries."""
    if indptr.dtype.kind not in "iu" or indptr.shape != (count + 1,):
        raise DataError(
            f"its indptr should be {count + 1} integers, and is {indptr.shape} of {indptr.dtype}"
        )
    offsets: Positions = indptr.astype(np.int64)
    if indptr.dtype.itemsize == 4 and entries >= 2**31:
        offsets = np.cumsum(np.diff(offsets, prepend=0).astype(np.int32), dtype=np.int64)
    problems = {
        "does not start at 0": offsets[:1] != 0,
        f"goes beyond the {entries:,} entries": offsets[1:] > entries,
        "falls": offsets[1:] < offsets[:-1],
    }
    for problem, is_bad in problems.items():
        if is_bad.any():
            raise DataError(f"{line} {np.argmax(is_bad)}: its indptr {problem}")
    if offsets[-1] != entries:
        last = max(count - 1, 0)
        raise DataError(f"{line} {last}: its indptr ends before the {entries:,} entries do")
    return offsets


class CsrMatrix(ArrayMatrix):
    _AXIS = 0  # that is compressed

    def __init__(
        self,
        tree: Tree | None,
        name: str,
        shape: tuple[int, int],
        indptr: NDArray[Any],
        indices: Array,
        values: Array,
    ) -> None:
        super().__init__(tree, name, shape, indices, values)
        if indices.shape != values.shape or indices.dtype.kind == "f":
            raise DataError("its indices should be integers, one for each of its values")
        line = ("row", "column")[self._AXIS]
        offsets = _checked_offsets(indptr, shape[self._AXIS], self.entries, line)
        # SciPy changes the three arrays together, so a copy of only one would be out of step.
        self._offsets = offsets if tree else indptr
        self._chunk_entries = max(indices.decoded_rows, values.decoded_rows)
        if self._chunk_entries > 1:
            self.decoded_rows = max(1, shape[0] // max(-(-self.entries // self._chunk_entries), 1))

    def chunk_starts(self) -> Positions:
        firsts = np.searchsorted(self._offsets, np.arange(0, self.entries + 1, self._chunk_entries))
        return np.unique(firsts[firsts < self.shape[0]])

    def sources(self) -> list[Any]:
        return [*super().sources(), self._offsets]

    def _spans(self, rows: Positions) -> RowSpans:
        spans: RowSpans = self._offsets[_spans_of(rows)]
        return spans[spans[:, 0] < spans[:, 1]]

    def _read(self, selection: Selection) -> tuple[object, ...]:
        spans, width = self._spans(selection.rows), self.shape[1 - self._AXIS]
        offsets = np.ascontiguousarray(self._offsets, np.int64)
        try:
            with self._arrays[0].open(spans) as indices, self._arrays[1].open(spans) as values:
                return _core.sparse_from_csr(selection, width, offsets, indices, values)
        except UnreadableError as error:
            row = np.searchsorted(offsets, error.position, side="right") - 1
            raise DataError(f"row {row}: {error}") from None

    def shared(self) -> pa.Array | None:
        found = self._shared_arrays()
        return found and sparse.from_arrays(self._offsets, found[0], found[1], self.width)


def of_scipy(name: str, csr: Any) -> CsrMatrix:
    used = slice(max(csr.indptr[-1], 0))  # the arrays may have room to spare
    parts = InMemory(name, csr.indices[used]), InMemory(name, csr.data[used])
    return CsrMatrix(None, name, csr.shape, csr.indptr, *parts)
