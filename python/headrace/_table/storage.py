"""A storage holds a table's rows as a sequence of chunks. It never changes."""

import abc
import bisect
import collections
import contextlib
import itertools
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._io import forks
from headrace._io.client import TemporaryError
from headrace._io.prefetch import Range, read_in_order
from headrace._table import categories
from headrace._table.base import Access
from headrace._table.by_location import ByLocation, Packed
from headrace._table.temporary.chunk_file import ChunkFiles
from headrace._table.values import arrays

T = TypeVar("T")

CHUNK_BYTES = 32 << 20  # the target, where the format does not fix the size
JOINED_BYTES = 8 << 20  # of small chunks that are read together
MAX_JOINED_ROWS = 1 << 17
MAX_JOINED_CHUNKS = 256

Positions = NDArray[np.int64]
# A pyarrow table or a ComputedTable, with the rows to use (int32 or int64), or None for all.
Resident = tuple[pa.Table, NDArray[Any] | None]
Path = tuple[str, ...]  # a column's name, then the names of nested members


def starts_of(sizes: ArrayLike) -> Positions:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def part_containing(starts: Positions, position: int) -> int:
    """The number of the part that contains the position, given where each part starts."""
    return bisect.bisect_right(starts, position) - 1  # NumPy's search would release the GIL


def rows_between(firsts: Positions, ends: Positions) -> Positions:
    """The rows of each of these ranges in turn."""
    shifts = np.repeat(firsts - starts_of(ends - firsts)[:-1], ends - firsts)
    return np.arange(len(shifts)) + shifts


def bytes_per_row(column: pa.Array | pa.ChunkedArray) -> float:
    try:
        size = column.nbytes
    except pa.ArrowException:  # it cannot measure a slice of every type
        size = column.get_total_buffer_size()
    return float(size) / max(len(column), 1)


def from_parts(
    wanted: Positions, starts: Positions, read: Callable[[int, Positions], pa.RecordBatch]
) -> pa.RecordBatch:
    """Reads rows that span several parts. `read` gets a part's number and sorted rows in it."""
    order = np.argsort(wanted, kind="stable")
    rows = wanted[order]
    ends = np.searchsorted(rows, starts)
    numbers = np.flatnonzero(np.diff(ends)).tolist()
    batch = arrays.join([read(n, rows[ends[n] : ends[n + 1]] - starts[n]) for n in numbers])
    return batch if np.array_equal(rows, wanted) else arrays.take(batch, np.argsort(order))


class Storage(abc.ABC):
    """The base class of storages. Any thread may use one. A pickle leaves out `_memo`.

    Args:
        starts: The first row of each chunk, followed by the number of rows. No chunk is empty.
        blocks: The chunk starts at which reading can begin cheaply; by default all. A shuffle reads
            the chunks within a block in order.
        load_rows: Nonzero if `read_rows` reads little more than the requested rows: the best number
            of rows to request at once. A loader then uses small blocks of rows instead of chunks.
    """

    is_subset = False  # it has only some rows of a table, but the categories of all rows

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
        self.chunk_files = ChunkFiles()  # temporary copies of its rows
        self._memo: dict[Any, Any] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = vars(self) | {"_memo": {}}
        for name, value in state.items():
            is_by_location = isinstance(getattr(type(self), name, None), ByLocation)
            if is_by_location and not isinstance(value, Packed):
                state[name] = Packed(value)
        return state

    @property
    def n_chunks(self) -> int:
        return len(self.starts) - 1

    def schema_of(self, names: Sequence[str]) -> pa.Schema:
        return pa.schema(map(self.schema.field, names))

    @abc.abstractmethod
    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        """Reads columns of one chunk, in exactly the schema's types. Errors name the file."""

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        """Reads one or more rows in the given order. By default, it reads whole chunks."""

        def from_chunk(number: int, rows: Positions) -> pa.RecordBatch:
            span = self.read(number, names)[rows[0] : rows[-1] + 1]
            # A slice keeps its whole chunk in memory, so a few rows among many are copied.
            is_most = 2 * len(rows) >= min(len(wanted), self.chunk_length(number))
            is_slice = is_most and np.all(np.diff(rows) == 1)
            return span if is_slice else arrays.take(span, rows - rows[0])

        return from_parts(wanted, self.starts, from_chunk)

    @property
    def joins_chunks(self) -> bool:
        """Whether `read_chunks` and `read_rows` read many chunks in about as few calls as one."""
        return any(base.joins_chunks for base in self.bases())

    def read_chunks(self, numbers: Sequence[int], names: Sequence[str]) -> pa.RecordBatch:
        """Reads one or more chunks, whose numbers rise, as one batch."""
        if len(numbers) == 1:
            return self.read(numbers[0], names)
        chosen = np.array(numbers)
        return self.read_rows(rows_between(self.starts[chosen], self.starts[chosen + 1]), names)

    def chunk_length(self, number: int) -> int:
        return int(self.starts[number + 1] - self.starts[number])

    def chunks(
        self, names: Sequence[str], numbers: Iterable[int] | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """Yields the chunks with these numbers, or all. Remote ones are fetched in advance."""
        numbers = range(self.n_chunks) if numbers is None else numbers
        if not self.is_remote:
            return (self.read(number, names) for number in numbers)
        return read_in_order(
            numbers,
            lambda number: self.remote_ranges(self.rows_of(number), names),
            lambda number: self.read(number, names),
        )

    def chunks_per_read(self, names: Sequence[str], most_bytes: float = JOINED_BYTES) -> int:
        """How many small chunks to give `read_chunks` at once."""
        if self.has_map or not self.joins_chunks or self.n_chunks != len(self.blocks):
            return 1
        by_rows = MAX_JOINED_ROWS * self.n_chunks / max(len(self), 1)
        by_bytes = most_bytes / max(self.chunk_bytes(names), 1)
        return max(1, int(min(by_rows, by_bytes, MAX_JOINED_CHUNKS)))

    def scan(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yields all rows in order. It is faster than `chunks`, because it joins small ones."""
        if (count := self.chunks_per_read(names)) == 1:
            return self.chunks(names)

        def ranges(first: int) -> list[Range]:
            end = self.starts[min(first + count, self.n_chunks)]
            return self.remote_ranges(np.arange(self.starts[first], end), names)

        def read(first: int) -> list[pa.RecordBatch]:
            numbers = range(self.n_chunks)[first : first + count]
            try:
                return [self.read_chunks(numbers, names)]
            except DataError as error:  # their dictionaries may not fit in one
                if isinstance(error.__cause__, TemporaryError):
                    raise
            return [self.read(number, names) for number in numbers]

        firsts = range(0, self.n_chunks, count)
        found = read_in_order(firsts, ranges, read) if self.is_remote else map(read, firsts)
        return itertools.chain.from_iterable(found)

    @property
    def is_remote(self) -> bool:
        """Whether some of its bytes come over a network."""
        return False

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        """The bytes that `read_rows` would need, so that they can be fetched early. It does no I/O.

        This is a hint. A range that it leaves out is fetched when it is read.
        """
        return []

    def rows_of(self, number: int) -> Positions:
        return np.arange(*self.starts[number : number + 2])

    @abc.abstractmethod
    def row_bytes(self, names: Sequence[str]) -> float:
        """A row's estimated size in memory. The order uses it, so it depends only on the data."""

    def chunk_bytes(self, names: Sequence[str]) -> float:
        """How much is decoded to read an average chunk, with what is then thrown away."""
        return self.row_bytes(names) * len(self) / max(self.n_chunks, 1)

    @abc.abstractmethod
    def sources(self) -> list[Any]:
        """What the rows currently depend on: storages, arrays, functions and plain values."""

    def resident(self, names: Sequence[str]) -> Resident | None:
        """Returns the columns if they are in memory or memory-mapped, and otherwise None."""
        return None

    @property
    def has_map(self) -> bool:
        """Whether reading it may run a user's function."""
        return any(base.has_map for base in self.bases())

    @property
    def is_shuffled(self) -> bool:
        """Whether its rows were shuffled when they were written."""
        return bool(bases := self.bases()) and all(base.is_shuffled for base in bases)

    def guarding_forks(self) -> contextlib.AbstractContextManager[None]:
        """For a worker thread's reads. A fork does not wait for a network or a user's function."""
        is_main = threading.get_ident() == threading.main_thread().ident
        if is_main or self.is_remote or self.has_map:
            return contextlib.nullcontext()
        return forks.decoding.block()

    def bases(self) -> list["Storage"]:
        """The storages that this one is made from."""
        return []

    def with_bases(self, bases: Sequence["Storage"]) -> "Storage":
        """A copy over other storages, which have the same rows and chunks as its bases."""
        return self

    @property
    def access(self) -> Access:
        """In what order the chunks below are read, when this storage is."""
        is_scattered = any(base.access is Access.SCATTERED for base in self.bases())
        return Access.SCATTERED if is_scattered else Access.UNKNOWN

    def located(self) -> tuple["Storage", Positions | None]:
        """If it only picks rows of another storage: that one, and each row's position in it."""
        return self, None

    def splits(self) -> list["Storage"]:
        """If this is a whole split of a dataset, returns all splits with the same steps applied."""
        return []

    def categories(self, path: Path) -> pa.Array:
        """The values that codes stand for. A subset has the categories of the whole table."""
        return self._once(("categories", path), lambda: self._find_categories(path))

    def _once(self, key: Any, make: Callable[[], T]) -> T:
        """Calls `make` on first use, and keeps the result in `_memo`."""
        with self._lock:
            if key not in self._memo:
                self._memo[key] = make()
            return self._memo[key]  # type: ignore[no-any-return]

    def _find_categories(self, path: Path) -> pa.Array:
        columns = (chunk.column(0) for chunk in self.scan(path[:1]))
        return categories.scan(columns, self.schema.field(path[0]).type, path[1:])


def all_sources(source: Any) -> Iterator[Any]:
    """The source itself, and everything that it depends on, at any depth."""
    yield source
    if isinstance(source, Storage | list | tuple):
        for each in source.sources() if isinstance(source, Storage) else source:
            yield from all_sources(each)


class Memory(Storage):
    """A pyarrow table, which may be mapped from a file."""

    table = ByLocation[pa.Table]()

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
