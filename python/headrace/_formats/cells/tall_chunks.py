"""Matrices whose compressed chunks have many more rows than a shuffled block, and CSC matrices.

Reading blocks from them would inflate each chunk many times in an epoch. Instead, a row of chunks
is inflated once, and its sparse rows are kept in a temporary file.
"""

import contextlib
import errno
import functools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from headrace._errors import warn
from headrace._formats.cells import csc
from headrace._formats.cells.matrices import Chunked, Matrix
from headrace._io.files import Range
from headrace._table.ordering import BLOCK_ROWS
from headrace._table.storage import CHUNK_BYTES, Positions, Storage, part_containing, starts_of
from headrace._table.temporary import chunk_file, row_store

MIN_BYTES = 1 << 20  # that are inflated together; smaller matrices need no file
MAX_BYTES = 256 << 20  # a larger row of dense chunks is inflated once for each such part of it
CSR_CHUNKS = 8  # that are inflated together at most; the last row ends in the next one
MOST_WASTE = 0.25  # the share of all rows that may be inflated in vain before the file is used

_NAMES = ["rows"]

M = TypeVar("M", bound=Chunked)


def _is_tall(matrix: Chunked) -> bool:
    """A block of CSR rows usually needs two chunks, however small they are."""
    return matrix.decoded_rows > BLOCK_ROWS * (1 if matrix.is_dense else 2)


def _starts_in(matrix: Chunked) -> Positions:
    """The first of each run of rows that is inflated together."""
    firsts, height = matrix.chunk_starts(), matrix.decoded_rows
    size = max(matrix.inflated_bytes() * height // matrix.shape[0], 1)
    together = max(1, MIN_BYTES // size)
    if not matrix.is_dense:
        return firsts[:: max(together, min(CHUNK_BYTES // size, CSR_CHUNKS))]
    parts = min(-(-size // MAX_BYTES), height)
    starts: Positions = np.unique(firsts[::together, None] + np.arange(parts) * height // parts)
    return starts[starts < matrix.shape[0]]


class _Inflated(Storage):
    """The rows of several matrices, so that they share one file. A chunk is a row of theirs."""

    def __init__(self, matrices: Sequence[Chunked]) -> None:
        self._matrices = matrices
        self._firsts = starts_of([each.shape[0] for each in matrices])
        super().__init__(pa.schema({_NAMES[0]: matrices[0].kind}), *self._layout())
        self._wasted_rows = self._read_rows = self._read_bytes = 0
        self._has_room = True
        with contextlib.suppress(OSError):  # it is opened now, so that new processes share it
            row_store.open_file(self, _NAMES)

    def _joined(self, starts: Iterable[Positions]) -> Positions:
        shifted = (own + first for own, first in zip(starts, self._firsts, strict=False))
        return np.concatenate([*shifted, self._firsts[-1:]])

    def _layout(self) -> tuple[Positions, Positions | None]:
        return self._joined(map(_starts_in, self._matrices)), None

    def _locate(self, rows: Positions) -> tuple[Chunked, Positions]:
        number = part_containing(self._firsts, rows[0])
        return self._matrices[number], rows - self._firsts[number]

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        matrix, rows = self._locate(self.rows_of(number))
        column = matrix.read(rows)
        self._read_rows += len(column)
        self._read_bytes += column.nbytes
        return pa.record_batch([column], schema=self.schema)

    @property
    def is_remote(self) -> bool:
        return any(each.is_remote for each in self._matrices)

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        matrix, own = self._locate(rows)
        return matrix.remote_ranges(own) if matrix.is_remote else []

    def row_bytes(self, names: Sequence[str]) -> float:
        """Only inflating tells how many values are not zero. No order depends on this."""
        return self._read_bytes / max(self._read_rows, 1)

    def sources(self) -> list[Any]:
        return [each.sources() for each in self._matrices]

    def _needs_file(self, matrix: Chunked, rows: Positions) -> bool:
        inflated = len(np.unique(rows // matrix.decoded_rows)) * matrix.decoded_rows
        if inflated > 1.5 * len(rows):
            self._wasted_rows += inflated - len(rows)
        return self._wasted_rows > MOST_WASTE * len(self)

    def _problem_without_room(self, matrix: Chunked) -> str:
        return (
            f"Reading will be slow: {matrix.name} is stored in compressed chunks of "
            f"{matrix.decoded_rows:,} rows, and there is no room to keep them inflated"
        )

    def rows_of_matrix(self, number: int, rows: Positions) -> pa.Array:
        matrix = self._matrices[number]
        if self._has_room and self._needs_file(matrix, rows):
            try:
                store = self._once("store", lambda: row_store.RowStore(self, (self, None), _NAMES))
                store.check_room()
                return store.read_rows(rows + self._firsts[number]).column(0)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                self._give_up(matrix)
        return matrix.read(rows)

    def _give_up(self, matrix: Chunked) -> None:
        with self._lock:
            had_room, self._has_room = self._has_room, False
            self._memo.clear()
            self.chunk_files.clear()
        if had_room:
            warn(
                f"{self._problem_without_room(matrix)}. "
                "Set TMPDIR to a folder on a disk with more room, or use table.cache(path)."
            )


def _keep_in(file: chunk_file.ChunkFile, spare: int, entries: csc.Entries) -> csc.ReadPart:
    offset, record = file.allocate(0, spare, entries.nbytes), entries.dtype
    file.write(offset, entries.view(np.uint8))

    def read(first: int, end: int) -> csc.Entries:
        part = np.empty(end - first, record)
        file.read_into(offset + first * record.itemsize, part.view(np.uint8))
        return part

    return read


class _Transposed(_Inflated):
    """For CSC matrices. Each is one block, because any of its rows needs all of its columns."""

    _matrices: Sequence[csc.CscMatrix]

    def __init__(self, matrices: Sequence[csc.CscMatrix]) -> None:
        super().__init__(matrices)
        self._read_rows = len(self)
        self._read_bytes = sum(each.inflated_bytes() for each in matrices)

    def _layout(self) -> tuple[Positions, Positions | None]:
        return self._joined(each.chunk_starts() for each in self._matrices), self._firsts[:-1]

    def chunks(
        self, names: Sequence[str], numbers: Iterable[int] | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        wanted = np.arange(self.n_chunks) if numbers is None else np.fromiter(numbers, np.int64)
        for block in np.unique(self._firsts.searchsorted(self.starts[wanted], "right") - 1):
            file = chunk_file.new_file()
            spare = min(row_store.SPARE_BYTES, file.room() // 10)
            bands = self._matrices[block].bands(functools.partial(_keep_in, file, spare))
            for number, band in enumerate(bands, self.starts.searchsorted(self._firsts[block])):
                if number in wanted:
                    yield pa.record_batch([band], schema=self.schema)

    def _needs_file(self, matrix: Chunked, rows: Positions) -> bool:
        return True

    def _problem_without_room(self, matrix: Chunked) -> str:
        return (
            f"{matrix.name} is stored by column (CSC), and there is no room to transpose it in a "
            f"temporary file, so all {self._read_bytes / 1e6:,.0f} MB of it are kept in memory"
        )


class _Tall(Matrix):
    def __init__(self, matrix: Chunked, inflated: _Inflated, number: int) -> None:
        self._matrix, self._inflated, self._number = matrix, inflated, number
        self.kind, self.load_rows, self.is_remote = matrix.kind, matrix.load_rows, matrix.is_remote

    def read(self, rows: Positions) -> pa.Array:
        return self._inflated.rows_of_matrix(self._number, rows)

    def row_bytes(self) -> float:
        return self._matrix.row_bytes()

    def sources(self) -> list[Any]:
        return self._matrix.sources()


def _wrapped(
    matrices: Sequence[M], make: Callable[[Sequence[M]], _Inflated]
) -> dict[Matrix, Matrix]:
    if sum(each.inflated_bytes() for each in matrices) <= MIN_BYTES:
        return {}
    storage = make(matrices)
    return {each: _Tall(each, storage, number) for number, each in enumerate(matrices)}


def inflated_once(matrices: Sequence[Chunked]) -> list[Matrix]:
    """The same matrices, which are the parts of one column."""
    by_column = [each for each in matrices if isinstance(each, csc.CscMatrix) and each.shape[0]]
    wrapped = _wrapped(list(filter(_is_tall, matrices)), _Inflated) | _wrapped(
        by_column, _Transposed
    )
    return [wrapped.get(each, each) for each in matrices]
