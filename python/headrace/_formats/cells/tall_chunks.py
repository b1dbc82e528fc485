"""Matrices whose compressed chunks have many more rows than a shuffled block.

Reading blocks from them would inflate each chunk many times in an epoch. Instead, a row of chunks
is inflated once, and its sparse rows are kept in a temporary file.
"""

import contextlib
import errno
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import warn
from headrace._formats.cells.array_matrices import ArrayMatrix, DenseMatrix
from headrace._formats.cells.matrices import Matrix
from headrace._io.files import Range
from headrace._table.ordering import BLOCK_ROWS
from headrace._table.storage import CHUNK_BYTES, Positions, Storage, part_containing, starts_of
from headrace._table.temporary import row_store

MIN_BYTES = 1 << 20  # that are inflated together; smaller matrices need no file
MAX_BYTES = 256 << 20  # a larger row of dense chunks is inflated once for each such part of it
CSR_CHUNKS = 8  # that are inflated together at most; the last row ends in the next one
MOST_WASTE = 0.25  # the share of all rows that may be inflated in vain before the file is used

_NAMES = ["rows"]


def _is_tall(matrix: ArrayMatrix) -> bool:
    """A block of CSR rows usually needs two chunks, however small they are."""
    return matrix.decoded_rows > BLOCK_ROWS * (1 if isinstance(matrix, DenseMatrix) else 2)


def _starts_in(matrix: ArrayMatrix) -> Positions:
    """The first of each run of rows that is inflated together."""
    firsts, height = matrix.chunk_starts(), matrix.decoded_rows
    size = max(matrix.inflated_bytes() * height // matrix.shape[0], 1)
    together = max(1, MIN_BYTES // size)
    if not isinstance(matrix, DenseMatrix):
        return firsts[:: max(together, min(CHUNK_BYTES // size, CSR_CHUNKS))]
    parts = min(-(-size // MAX_BYTES), height)
    starts: Positions = (firsts[::together, None] + np.arange(parts) * height // parts).reshape(-1)
    return starts[starts < matrix.shape[0]]


class _Inflated(Storage):
    """The rows of several matrices, so that they share one file. A chunk is a row of theirs."""

    def __init__(self, matrices: Sequence[ArrayMatrix]) -> None:
        self._matrices = matrices
        self._firsts = starts_of([each.shape[0] for each in matrices])
        starts = [_starts_in(each) + at for each, at in zip(matrices, self._firsts, strict=False)]
        schema = pa.schema({_NAMES[0]: matrices[0].kind})
        super().__init__(schema, np.concatenate([*starts, self._firsts[-1:]]))
        self._wasted_rows = self._read_rows = self._read_bytes = 0
        self._has_room = True
        with contextlib.suppress(OSError):  # it is opened now, so that new processes share it
            row_store.open_file(self, _NAMES)

    def _locate(self, rows: Positions) -> tuple[ArrayMatrix, Positions]:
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

    def rows_of_matrix(self, number: int, rows: Positions) -> pa.Array:
        matrix = self._matrices[number]
        inflated = len(np.unique(rows // matrix.decoded_rows)) * matrix.decoded_rows
        if inflated > 1.5 * len(rows):
            self._wasted_rows += inflated - len(rows)
        if self._has_room and self._wasted_rows > MOST_WASTE * len(self):
            try:
                store = self._once("store", lambda: row_store.RowStore(self, (self, None), _NAMES))
                found = store.read_rows(rows + self._firsts[number]).column(0)
                store.check_room()
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                self._give_up(matrix)
            else:
                return found
        return matrix.read(rows)

    def _give_up(self, matrix: ArrayMatrix) -> None:
        with self._lock:
            had_room, self._has_room = self._has_room, False
            self._memo.clear()
            self.chunk_files.clear()
        if had_room:
            warn(
                f"Reading will be slow: {matrix.name} is stored in compressed chunks of "
                f"{matrix.decoded_rows:,} rows, and there is no room to keep them inflated. "
                "Set TMPDIR to a folder on a disk with more room, or use table.cache(path)."
            )


class _Tall(Matrix):
    def __init__(self, matrix: ArrayMatrix, inflated: _Inflated, number: int) -> None:
        self._matrix, self._inflated, self._number = matrix, inflated, number
        self.kind, self.load_rows, self.is_remote = matrix.kind, matrix.load_rows, matrix.is_remote

    def read(self, rows: Positions) -> pa.Array:
        return self._inflated.rows_of_matrix(self._number, rows)

    def row_bytes(self) -> float:
        return self._matrix.row_bytes()

    def sources(self) -> list[Any]:
        return self._matrix.sources()


def inflated_once(matrices: Sequence[ArrayMatrix]) -> list[Matrix]:
    """The same matrices, which are the parts of one column."""
    tall = list(filter(_is_tall, matrices))
    if sum(each.inflated_bytes() for each in tall) <= MIN_BYTES:
        return list(matrices)
    inflated = _Inflated(tall)
    wrapped: dict[Matrix, Matrix] = {m: _Tall(m, inflated, n) for n, m in enumerate(tall)}
    return [wrapped.get(each, each) for each in matrices]
