"""A CSC matrix in a file, which is transposed in two passes with little memory.

The first pass reads a group of columns at a time, and stores its entries sorted by band of rows.
The second collects one band at a time from all groups, and sorts its entries by row.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace import _core
from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._formats.cells.array_matrices import CsrMatrix, InMemory
from headrace._formats.cells.matrices import Selection
from headrace._table import sparse
from headrace._table.storage import Positions, starts_of

GROUP_ENTRIES = 1 << 20  # about as many are sorted at a time, in either pass
MAX_BAND_ROWS = 1 << 16  # NumPy sorts 16-bit numbers by radix, in linear time

Entries = NDArray[np.void]  # records: a row within a band, an index and a value
ReadPart = Callable[[int, int], Entries]  # from a first entry to an end
Keep = Callable[[Entries], ReadPart]  # stores entries between the passes


def _in_memory(entries: Entries) -> ReadPart:
    return lambda first, end: entries[first:end]


class CscMatrix(CsrMatrix):
    """`bands` gives its rows in order. `read` keeps them all in memory, but a pickle does not."""

    _AXIS = 1

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.is_remote, self.decoded_rows = False, 1  # it is read once, and whole
        self._transposed: CsrMatrix | None = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_transposed": None}

    def _chosen(self) -> tuple[Positions, Positions]:
        """The stored columns that are selected, in increasing order, and the index of each."""
        columns = np.arange(self.width) if self._columns is None else self._columns
        indices = np.argsort(columns)[np.count_nonzero(columns < 0) :]
        return columns[indices], indices

    def _counts(self) -> Positions:
        """How many entries each of those columns has."""
        return np.diff(self._offsets)[self._chosen()[0]]

    def inflated_bytes(self) -> int:
        return int(self._counts().sum()) * sparse.entry_bytes(self.kind)

    def _band_rows(self) -> int:
        """Beyond 1,024 bands they grow, since there is one read for each band and group."""
        rows, entries = self.shape[0], max(int(self._counts().sum()), 1)
        return min(max(rows * GROUP_ENTRIES // entries, rows >> 10, 1), MAX_BAND_ROWS)

    def chunk_starts(self) -> Positions:
        return np.arange(0, self.shape[0], self._band_rows())

    def _read_columns(self, columns: Positions) -> pa.Array:
        try:
            return sparse.imported(super()._read(Selection(columns, None, self.shape[0])))
        except DataError as error:  # the C library has taken the columns for rows
            message = str(error).replace("row", "column", 1).replace(" columns", " rows")
            raise ValueError(message) from None

    def _by_band(self, keep: Keep, record: np.dtype[Any]) -> Iterator[tuple[ReadPart, Positions]]:
        """For each group of columns: its entries, and where those of each band start."""
        assert self.tree
        (columns, indices), counts, height = self._chosen(), self._counts(), self._band_rows()
        n_bands = -(-self.shape[0] // height)
        firsts = np.flatnonzero(np.diff(starts_of(counts)[:-1] // GROUP_ENTRIES, prepend=-1))
        for group in itertools.starmap(slice, itertools.pairwise([*firsts, len(columns)])):
            if _core.is_stopping():
                raise InterruptedError("the loader is stopping")
            lists = self.tree.attempt(functools.partial(self._read_columns, columns[group]))
            rows, values = (member.to_numpy() for member in lists.values.flatten())
            entries = np.empty(len(rows), record)
            bands = rows // np.array([height], np.int32)
            entries["row"], entries["value"] = rows - bands * height, values
            entries["index"] = indices[group].astype(record["index"]).repeat(counts[group])
            order = np.argsort(bands.astype(np.min_scalar_type(n_bands)), kind="stable")
            yield keep(entries.take(order)), starts_of(np.bincount(bands, minlength=n_bands))

    def bands(self, keep: Keep) -> Iterator[pa.Array]:
        """The rows from each of `chunk_starts` to the next. Only the selected columns are read."""
        members = [(each.name, each.type.to_pandas_dtype()) for each in self.kind.value_type]
        record = np.dtype([("row", np.uint16), *members])
        groups = list(self._by_band(keep, record))
        for band, height in enumerate(np.diff(self.chunk_starts(), append=self.shape[0])):
            parts = [read(starts[band], starts[band + 1]) for read, starts in groups]
            entries = np.frombuffer(b"".join(part.data for part in parts), record)
            rows = np.ascontiguousarray(entries["row"])
            entries = entries.take(np.argsort(rows, kind="stable"))
            offsets = starts_of(np.bincount(rows, minlength=height))
            indices, values = (pa.array(entries[name].copy()) for name, _ in members)
            yield sparse.from_arrays(offsets, indices, values, self.width)

    def _transpose(self) -> CsrMatrix:
        lists = pa.concat_arrays(list(self.bands(_in_memory)))
        members = (InMemory(self.name, each.to_numpy()) for each in lists.values.flatten())
        matrix = CsrMatrix(
            None, self.name, (len(lists), self.width), lists.offsets.to_numpy(), *members
        )
        matrix.choose(np.dtype(self.kind.value_type[1].type.to_pandas_dtype()))
        return matrix

    def read(self, rows: Positions) -> pa.Array:
        with self._lock:
            self._transposed = self._transposed or self._transpose()
        return self._transposed.read(rows)
