"""The matrix of one h5ad file: CSR, dense or CSC."""

import abc
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace import _core
from headrace._base.locks import Lock
from headrace._errors import DataError, warn
from headrace._formats.cells import hdf5
from headrace._formats.cells.matrices import Matrix, Selection, Stored, type_number
from headrace._io.files import File
from headrace._table import sparse
from headrace._table.storage import CHUNK_BYTES, Positions

MAX_LOAD_ROWS = 1 << 14


class FileMatrix(Matrix):
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    entries: int  # at most

    def __init__(self, file: File, name: str) -> None:
        self._file = file
        self._name = name

    def choose(self, columns: Positions | None, dtype: np.dtype[Any]) -> None:
        """Sets the genes and the value type, which also depend on the other files."""
        self._columns = columns
        self._width = self.shape[1] if columns is None else len(columns)
        self.kind = sparse.type_of(self._width, pa.from_numpy_dtype(dtype))
        row_bytes = max(self.entries / max(self.shape[0], 1) * sparse.entry_bytes(self.kind), 1)
        self.load_rows = max(1, min(int(CHUNK_BYTES / row_bytes), MAX_LOAD_ROWS))

    def entries_per_row(self) -> float:
        return min(self.entries / max(self.shape[0], 1), self._width)

    def sources(self) -> list[Any]:
        return [self._file.identity(), self._name, self._columns]

    def read(self, rows: Positions) -> tuple[object, ...]:
        selection = Selection(rows, self._columns, self._width)
        try:
            return hdf5.read_file(self._file, lambda opened: self._read(opened, selection))
        except DataError as error:
            if str(error).startswith("row "):
                raise DataError(f"{self._file.name}, {self._name}, {error}") from None
            raise DataError(f"rows {rows[0]} to {rows[-1]} of {self._name}: {error}") from error

    @abc.abstractmethod
    def _read(self, opened: hdf5.OpenFile, selection: Selection) -> tuple[object, ...]: ...


class DenseMatrix(FileMatrix):
    def __init__(self, file: File, root: h5py.File, name: str) -> None:
        super().__init__(file, name)
        self._values = hdf5.Array.find(root, name, 2, is_local=file.is_local)
        self.shape = rows, columns = root[name].shape
        self.dtype, self.entries = self._values.dtype, rows * columns

    def _read(self, opened: hdf5.OpenFile, selection: Selection) -> tuple[object, ...]:
        try:
            return _core.sparse_from_dense(selection, self._values.stored(opened))
        except hdf5.UnreadableError as error:
            raise DataError(f"row {error.position}: {error}") from None


def _offsets(indptr: h5py.Dataset, count: int, entries: int, line: str) -> Positions:
    """Reads and checks indptr. 32-bit offsets wrap around if there are too many entries."""
    if indptr.dtype.kind not in "iu" or indptr.shape != (count + 1,):
        raise DataError(
            f"its indptr should be {count + 1} integers, and is {indptr.shape} of {indptr.dtype}"
        )
    offsets: Positions = indptr[:].astype(np.int64)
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


class CsrMatrix(FileMatrix):
    _AXIS = 0  # that is compressed

    def __init__(self, file: File, root: h5py.File, name: str) -> None:
        super().__init__(file, name)
        attributes = root[name].attrs
        rows, columns = map(int, attributes.get("shape", attributes.get("h5sparse_shape")))
        self._indices, self._values = (
            hdf5.Array.find(root, f"{name}/{part}", 1, is_local=file.is_local)
            for part in ("indices", "data")
        )
        if self._indices.shape != self._values.shape or self._indices.dtype.kind == "f":
            raise DataError("its indices should be integers, one for each of its values")
        self.shape, self.dtype = (rows, columns), self._values.dtype
        (self.entries,) = self._values.shape
        line = ("row", "column")[self._AXIS]
        self._offsets = _offsets(root[name]["indptr"], self.shape[self._AXIS], self.entries, line)

    def _read(self, opened: hdf5.OpenFile, selection: Selection) -> tuple[object, ...]:
        parts = self._indices.stored(opened), self._values.stored(opened)
        width = self.shape[1 - self._AXIS]
        try:
            return _core.sparse_from_csr(selection, width, self._offsets, *parts)
        except hdf5.UnreadableError as error:
            row = np.searchsorted(self._offsets, error.position, side="right") - 1
            raise DataError(f"row {row}: {error}") from None


def _in_memory(array: NDArray[Any]) -> Stored:
    return Stored(type_number(array.dtype), len(array), 1, lambda at, count: array[at : at + count])


class CscMatrix(CsrMatrix):
    """A CSC matrix. It is transposed on first read, and again after unpickling."""

    _AXIS = 1

    def __init__(self, file: File, root: h5py.File, name: str) -> None:
        super().__init__(file, root, name)
        if self.dtype == np.float16:  # which SciPy lacks
            self.dtype = np.dtype(np.float32)
        self._transposed: tuple[Positions, Stored, Stored] | None = None
        self._lock = Lock()
        size = self.entries * (4 + self.dtype.itemsize) / 1e6
        warn(
            f"{file.name} stores {name} by column (CSC), so all {size:,.0f} MB of it are "
            "transposed in memory. To avoid that, use table.cache, or write it as CSR."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_transposed": None}

    def _transpose(self, opened: hdf5.OpenFile) -> tuple[Positions, Stored, Stored]:
        import scipy.sparse

        rows, columns = self.shape
        by_column = Selection(np.arange(columns), None, rows)
        try:  # the C library checks the indices, which SciPy would trust
            lists = sparse.imported(super()._read(opened, by_column))
        except DataError as error:
            message = str(error).replace("row", "column", 1).replace(" columns", " rows")
            raise ValueError(message) from None
        indices, values = (member.to_numpy() for member in lists.values.flatten())
        matrix = (values.astype(self.dtype, copy=False), indices, self._offsets)
        csr = scipy.sparse.csc_array(matrix, self.shape).tocsr()
        return csr.indptr.astype(np.int64), _in_memory(csr.indices), _in_memory(csr.data)

    def _read(self, opened: hdf5.OpenFile, selection: Selection) -> tuple[object, ...]:
        with self._lock:
            self._transposed = self._transposed or self._transpose(opened)
        return _core.sparse_from_csr(selection, self.shape[1], *self._transposed)


def find(file: File, root: h5py.File, name: str) -> FileMatrix:
    attributes = root[name].attrs
    encoding = attributes.get("h5sparse_format", attributes.get("encoding-type"))
    encoding = encoding.decode() if isinstance(encoding, bytes) else encoding
    kind = {"csr": CsrMatrix, "csc": CscMatrix}.get(str(encoding).removesuffix("_matrix"))
    try:
        if isinstance(root[name], h5py.Dataset):
            return DenseMatrix(file, root, name)
        if kind is None:
            raise DataError(f"its encoding is {encoding!r}, and not that of a matrix")
        return kind(file, root, name)
    except DataError as error:
        raise DataError(f"{file.name}, {name}, {error}") from None
