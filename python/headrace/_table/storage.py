"""Storage: where a table's rows are, as a sequence of chunks. It never changes."""

import abc
import collections
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._table import arrays, by_location, categories

T = TypeVar("T")

CHUNK_BYTES = 32 << 20  # where the size is ours to choose

Positions = NDArray[np.int64]
Resident = tuple[pa.Table, Positions | None]  # and which of its rows are meant, if not all
Path = tuple[str, ...]  # a column's name, and those of members within it


def starts_of(sizes: ArrayLike) -> Positions:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def part_containing(starts: Positions, position: int) -> int:
    """The number of the part that contains the position, given where each part starts."""
    return int(np.searchsorted(starts, position, side="right")) - 1


def bytes_per_row(column: pa.Array | pa.ChunkedArray) -> float:
    try:
        size = column.nbytes
    except pa.ArrowException:  # it cannot measure a slice of every type
        size = column.get_total_buffer_size()
    return float(size) / max(len(column), 1)


def from_parts(
    wanted: Positions, starts: Positions, read: Callable[[int, Positions], pa.RecordBatch]
) -> pa.RecordBatch:
    """Rows of consecutive parts. `read` gets a part's number and its own rows, in order."""
    order = np.argsort(wanted, kind="stable")
    rows = wanted[order]
    ends = np.searchsorted(rows, starts)
    numbers = np.flatnonzero(np.diff(ends)).tolist()
    batch = arrays.join([read(n, rows[ends[n] : ends[n + 1]] - starts[n]) for n in numbers])
    return batch if np.array_equal(rows, wanted) else arrays.take(batch, np.argsort(order))


class Storage(abc.ABC):
    """Any thread may use it. It pickles by location: what is in `_memo` is left behind.

    Args:
        starts: Each chunk's first row, and then the count of all. No chunk is empty.
        blocks: Those of the starts at which reading can begin cheaply; by default all. A shuffle
            goes through the chunks in between in turn.
        load_rows: If `read_rows` reads little but the rows asked for, how many are best asked for
            at once. A loader then goes by small blocks of rows, and not by chunks.
    """

    is_subset = False  # it has some rows of a table, and the categories of all

    def __init__(
        self,
        schema: pa.Schema,
        starts: Positions,
        blocks: Positions | None = None,
        load_rows: int = 0,
    ) -> None:
        for name, count in collections.Counter(schema.names).items():
            if count > 1:
                raise DataError(f"there are {count} columns named {name!r}; rename them")
        self.schema = schema
        self.starts = starts
        self.blocks = starts[:-1] if blocks is None else blocks
        self.load_rows = load_rows
        self._memo: dict[Any, Any] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        return by_location.state_of(self) | {"_memo": {}}

    @property
    def n_chunks(self) -> int:
        return len(self.starts) - 1

    def schema_of(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, names))

    @abc.abstractmethod
    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        """One chunk of those columns, with the schema's very types. A DataError names the file."""

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        """One or more rows, in that order. By default each chunk that has some is read once."""

        def from_chunk(number: int, rows: Positions) -> pa.RecordBatch:
            span = self.read(number, names)[rows[0] : rows[-1] + 1]
            return span if np.all(np.diff(rows) == 1) else arrays.take(span, rows - rows[0])

        return from_parts(wanted, self.starts, from_chunk)

    def chunk_length(self, number: int) -> int:
        return int(self.starts[number + 1] - self.starts[number])

    def chunks(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        return (self.read(number, names) for number in range(self.n_chunks))

    def rows_of(self, number: int) -> Positions:
        return np.arange(*self.starts[number : number + 2])

    @abc.abstractmethod
    def row_bytes(self, names: Sequence[str]) -> float:
        """About what a row takes in memory, by the data alone: the order depends on it."""

    @abc.abstractmethod
    def sources(self) -> list[Any]:
        """What its rows depend on, as it is now: storages, arrays, functions and plain values."""

    def resident(self, names: Sequence[str]) -> Resident | None:
        """Those columns, if they are in memory or mapped."""
        return None

    def splits(self) -> list["Storage"]:
        """If it is a whole split of some files: each of the splits, with the same steps applied."""
        return []

    def categories(self, path: Path) -> pa.Array:
        """The values that codes stand for. A subset of rows has those of the whole."""
        return self._once(("categories", path), lambda: self._find_categories(path))

    def _once(self, key: Any, make: Callable[[], T]) -> T:
        """Calls `make` on first use, and keeps the result in `_memo`."""
        with self._lock:
            if key not in self._memo:
                self._memo[key] = make()
            return self._memo[key]  # type: ignore[no-any-return]

    def _find_categories(self, path: Path) -> pa.Array:
        columns = (chunk.column(0) for chunk in self.chunks(path[:1]))
        return categories.scan(columns, self.schema.field(path[0]).type, path[1:])


class Memory(Storage):
    """A pyarrow table, which may be mapped from a file."""

    table = by_location.ByLocation[pa.Table]()

    def __init__(self, table: pa.Table) -> None:
        self.table = table
        sizes = [batch.num_rows for batch in table.to_batches() if batch.num_rows]
        super().__init__(table.schema, starts_of(sizes))

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if "batches" not in self._memo:
            self._memo["batches"] = [batch for batch in self.table.to_batches() if batch.num_rows]
        return self._memo["batches"][number].select(names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(bytes_per_row(self.table.column(name)) for name in names)

    def sources(self) -> list[Any]:
        return [self.table]

    def resident(self, names: Sequence[str]) -> Resident:
        return self.table.select(names), None
