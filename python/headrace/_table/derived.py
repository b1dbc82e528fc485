"""Storages that are made from another, by selecting columns, taking rows or adding columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._io.files import Range
from headrace._order.row_values import spans
from headrace._table import pieces, upright
from headrace._table.base import Access
from headrace._table.by_location import ByLocation
from headrace._table.computed import ComputedTable
from headrace._table.pieces import KeptPositions
from headrace._table.storage import CHUNK_BYTES, Path, Positions, Resident, Storage, bytes_per_row
from headrace._table.temporary.below_maps import MappedRows
from headrace._table.temporary.row_store import RowStore, store_if_possible
from headrace._table.values import arrays
from headrace._table.values.arrays import assemble, columns_of

Layout = tuple[Positions, Positions | None]  # the starts of the chunks and of the blocks

MOST_DECODES = 2  # of each chunk in one pass, above which rows are read through a RowStore
STORES = "stores"  # the key of those in a storage's memo


def copy_with(storage: Storage, **replaced: Any) -> Storage:
    """A copy that shares what the storage has worked out, which copy.copy would leave behind."""
    duplicate = object.__new__(type(storage))
    vars(duplicate).update(vars(storage), **replaced)
    return duplicate


class Derived(Storage):
    """A storage that takes its columns from a base, except those in `_added_bytes`."""

    def __init__(self, base: Storage, schema: pa.Schema, layout: Layout | None = None) -> None:
        super().__init__(schema, *(layout or (base.starts, base.blocks)), base.load_rows)
        self._base = base
        self._added_bytes: dict[str, float] = {}  # per row, for each added column

    def _inherited(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._added_bytes]

    def row_bytes(self, names: Sequence[str]) -> float:
        added = sum(self._added_bytes.get(name, 0) for name in names)
        return self._base.row_bytes(self._inherited(names)) + added

    def chunk_bytes(self, names: Sequence[str]) -> float:
        return max(super().chunk_bytes(names), self._base.chunk_bytes(self._inherited(names)))

    @property
    def is_remote(self) -> bool:
        return self._base.is_remote

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        inherited = self._inherited(names)
        return self._base.remote_ranges(rows, inherited) if inherited else []

    def bases(self) -> list[Storage]:
        return [self._base]

    def with_bases(self, bases: Sequence[Storage]) -> Storage:
        return copy_with(self, _base=bases[0])

    def categories(self, path: Path) -> pa.Array:
        is_added = path[0] in self._added_bytes
        return super().categories(path) if is_added else self._base.categories(path)


class Selected(Derived):
    """Some columns of the base."""

    def __init__(self, base: Storage, names: Sequence[str]) -> None:
        super().__init__(base, base.schema_of(names))

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read(number, names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read_rows(wanted, names)

    def sources(self) -> list[Any]:
        return [self._base, self.schema.names]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(names)

    def located(self) -> tuple[Storage, Positions | None]:
        return self._base.located()

    def splits(self) -> list[Storage]:
        parts = ((each, set(each.schema.names)) for each in self._base.splits())
        return [Selected(each, [n for n in self.schema.names if n in has]) for each, has in parts]


def _distinct(starts: Positions) -> Positions:
    """They are sorted already, so this is much faster than np.unique."""
    return starts[np.diff(starts, prepend=-1) > 0]


def _chunks_for(base: Storage, positions: KeptPositions) -> Layout:
    """Sorted rows keep the base's chunks. Otherwise, a new chunk reads every chunk it needs."""
    if pieces.is_sorted(positions):
        starts, blocks = (
            _distinct(pieces.search(positions, s)) for s in (base.starts, base.blocks)
        )
        return starts, blocks[blocks < len(positions)]
    step = max(1, int(CHUNK_BYTES / max(base.row_bytes(base.schema.names), 8)))
    return np.append(np.arange(0, len(positions), step), len(positions)), None


def _composed(inner: KeptPositions, outer: KeptPositions) -> KeptPositions:
    composed = np.empty(len(outer), inner.dtype)
    for span in spans(len(outer)):
        composed[span] = inner[outer[span]]
    return composed


class Taken(Derived):
    """The rows of the base at the given positions."""

    is_subset = True

    def __init__(self, base: Storage, positions: KeptPositions) -> None:
        if isinstance(base, Taken):
            positions, base = _composed(base._positions, positions), base._base
        positions = positions.astype(pieces.position_type(len(base)), copy=False)
        super().__init__(base, base.schema, _chunks_for(base, positions))
        self._positions: KeptPositions = positions

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self.read_rows(self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        if store := self._store(names):
            return store.read_rows(wanted)
        return self._base.read_rows(self._positions[wanted].astype(np.int64), names)

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        if self._is_scattered():  # a store fetches what it lacks
            return []
        return self._base.remote_ranges(self._positions[rows].astype(np.int64), names)

    def _is_scattered(self) -> bool:
        """Whether reading its chunks one by one would decode those of the base many times."""

        def find() -> bool:
            starts, positions = self._base.starts, self._positions
            if self.load_rows or pieces.is_sorted(positions):
                return False
            decodes, sizes = np.zeros(self._base.n_chunks, np.int64), np.diff(starts)
            for rows in np.split(positions, self.starts[1:-1]):
                decodes[np.searchsorted(starts, rows, side="right") - 1] += 1  # once for each
            return bool(decodes @ sizes > MOST_DECODES * sizes[decodes > 0].sum())

        return self._once("is scattered", find)

    def _store(self, names: Sequence[str]) -> RowStore | MappedRows | None:
        if self.load_rows or not self._is_scattered():
            return None
        with self._lock:
            stores: dict[Any, RowStore | MappedRows | None] = self._memo.setdefault(STORES, {})
            if (key := tuple(names)) not in stores:
                stores[key] = None
                if names and not self._base.resident(names):
                    stores[key] = store_if_possible(lambda: open_store(self, names))
            return stores[key]

    @property
    def access(self) -> Access:
        return Access.SCATTERED if self._is_scattered() else self._base.access

    def located(self) -> tuple[Storage, Positions | None]:
        home, inner = self._base.located()
        return home, self._positions.astype(np.int64) if inner is None else inner[self._positions]

    def sources(self) -> list[Any]:
        return [self._base, self._positions.astype(np.int64)]  # a cache's fingerprint has the type

    def resident(self, names: Sequence[str]) -> Resident | None:
        if (found := self._base.resident(names)) is None:
            return None
        table, inner = found
        return table, self._positions if inner is None else _composed(inner, self._positions)


class Sliced(Derived):
    """Consecutive rows of the base. Unlike `Taken`, it needs no memory per row."""

    is_subset = True

    def __init__(self, base: Storage, first: int, count: int) -> None:
        if isinstance(base, Sliced):
            first += base._first
            base = base._base
        starts, blocks = (
            _distinct(np.clip(theirs - first, 0, count)) for theirs in (base.starts, base.blocks)
        )
        super().__init__(base, base.schema, (starts, blocks[blocks < count]))
        self._first: int = first

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self.read_rows(self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read_rows(wanted + self._first, names)

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        return self._base.remote_ranges(rows + self._first, names)

    def located(self) -> tuple[Storage, Positions | None]:
        home, inner = self._base.located()
        return (self, None) if inner is None else (home, inner[self._first :][: len(self)])

    def sources(self) -> list[Any]:
        return [self._base, self._first, len(self)]

    def resident(self, names: Sequence[str]) -> Resident | None:
        if (found := self._base.resident(names)) is None:
            return None
        table, positions = found
        if positions is None:
            return table.slice(self._first, len(self)), None
        return table, positions[self._first : self._first + len(self)]


def home_of(storage: Storage) -> tuple[Storage, Positions | None]:
    """The storage to copy for random access to this one, and each row's position in that.

    Subsets that have at least half of a table's rows share one copy of the whole table.
    """
    home, positions = storage.located()
    if positions is None or 2 * len(positions) >= len(home):
        return home, positions
    if np.all(positions[1:] > positions[:-1]):
        return Taken(home, positions), None
    rows, inverse = np.unique(positions, return_inverse=True)
    return Taken(home, rows), inverse


def _open_row_store(storage: Storage, names: Sequence[str]) -> RowStore:
    return RowStore(storage, home_of(storage), names)


def open_store(storage: Storage, names: Sequence[str]) -> RowStore | MappedRows:
    """For reading these columns in any order."""
    if storage.has_map:
        return MappedRows(storage, names, _open_row_store)
    return _open_row_store(storage, names)


def by_slice(base: Storage, chosen: slice) -> Storage:
    rows = range(len(base))[chosen]
    if rows.step == 1:
        return Sliced(base, rows.start, len(rows))
    return Taken(base, np.arange(rows.start, rows.stop, rows.step, dtype=np.int64))


def extended_schema(schema: pa.Schema, added: Mapping[str, pa.DataType]) -> pa.Schema:
    """Adds columns to a schema. A column that is replaced keeps its position."""
    fields = {field.name: field for field in schema}
    new = {name: upright.inherited(pa.field(name, kind), schema) for name, kind in added.items()}
    return pa.schema((fields | new).values())


class Extended(Derived):
    """The base with more columns, which are in memory."""

    _added = ByLocation[dict[str, pa.Array]]()

    def __init__(self, base: Storage, added: dict[str, pa.Array]) -> None:
        kinds = {name: column.type for name, column in added.items()}
        super().__init__(base, extended_schema(base.schema, kinds))
        self._added = added
        self._added_bytes = {name: bytes_per_row(column) for name, column in added.items()}

    def _added_of(self, names: Sequence[str]) -> dict[str, pa.Array]:
        return {name: self._added[name] for name in names if name in self._added}

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        first, end = map(int, self.starts[number : number + 2])
        inherited = self._inherited(names)
        theirs = columns_of(self._base.read(number, inherited)) if inherited else {}
        ours = {name: column[first:end] for name, column in self._added.items()}
        return assemble(self.schema_of(names), theirs, ours)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        if not (self.load_rows or self.joins_chunks):
            return super().read_rows(wanted, names)
        inherited = self._inherited(names)
        theirs = columns_of(self._base.read_rows(wanted, inherited)) if inherited else {}
        added = self._added_of(names)
        ours = columns_of(arrays.take(pa.record_batch(added), wanted)) if added else {}
        return assemble(self.schema_of(names), theirs, ours)

    def sources(self) -> list[Any]:
        return [self._base, pa.table(self._added)]

    def resident(self, names: Sequence[str]) -> Resident | None:
        inherited, added = self._inherited(names), self._added_of(names)
        if not inherited:
            return pa.table(added), None
        if (found := self._base.resident(inherited)) is None or not added:
            return found
        table, positions = found
        if isinstance(table, ComputedTable):
            return None
        if positions is not None:
            table, positions, added = self._align(table, positions, added)
        columns = columns_of(table) | added
        return pa.table([columns[name] for name in names], schema=self.schema_of(names)), positions

    def _align(
        self, table: pa.Table, positions: Positions, added: dict[str, pa.Array]
    ) -> tuple[pa.Table, Positions | None, dict[str, pa.Array]]:
        """Aligns the added columns with a resident base of which only some rows are used.

        There are two ways, and this takes the one that needs less memory. One copies the used rows
        of the base. The other puts each added value beside its row in the whole base, and repeats
        the base until no row is needed twice.
        """
        names, order = table.schema.names, np.argsort(positions, kind="stable")
        repeats = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
        copies = int(repeats.max(initial=0)) + 1
        spread_bytes = copies * table.num_rows * (8 + sum(map(bytes_per_row, added.values())))
        if len(self) * self._base.row_bytes(names) <= spread_bytes:
            return (
                pa.Table.from_batches(self._base.chunks(names), self.schema_of(names)),
                None,
                added,
            )
        spread = positions.astype(np.int64)
        spread[order] += repeats * table.num_rows
        owners = np.full(copies * table.num_rows, -1)
        owners[spread] = np.arange(len(spread))
        beside = arrays.take(pa.record_batch(added), pa.array(owners, mask=owners < 0))
        return pa.concat_tables([table] * copies), spread, columns_of(beside)
