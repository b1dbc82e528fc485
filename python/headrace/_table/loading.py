"""Chooses how a loader reads a table that is not resident, from what it knows of its order."""

import contextlib
from collections.abc import Mapping, Sequence

import pyarrow as pa

from headrace._table import rows
from headrace._table.base import Access
from headrace._table.derived import STORES, Selected
from headrace._table.source import TableSource
from headrace._table.storage import CHUNK_BYTES, Resident, Storage
from headrace._table.table import Table
from headrace._table.temporary.local_copy import MOST_COPIES, with_local_copies

_KEYS = [("for a loader", access) for access in Access]


class _Accessed(Selected):
    def __init__(self, base: Storage, access: Access) -> None:
        super().__init__(base, base.schema.names)
        self._access = access

    @property
    def access(self) -> Access:
        return self._access

    def read_chunks(self, numbers: Sequence[int], names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read_chunks(numbers, names)


class _Small(Selected):
    """A storage that is no larger than a chunk, and is read into memory whole."""

    def resident(self, names: Sequence[str]) -> Resident:
        def read() -> pa.Table:
            return pa.Table.from_batches(self._base.chunks(self.schema.names), self.schema)

        return self._once("rows", read).select(names), None


def _source_for(table: Table, access: Access) -> TableSource:
    storage, names = table._storage, table.schema.names
    if access is not Access.SCATTERED and storage.access is not Access.SCATTERED:
        return TableSource(_Accessed(with_local_copies(storage), access), table._fields)
    if not storage.has_map and storage.row_bytes(names) * len(storage) <= CHUNK_BYTES:
        with contextlib.suppress(Exception):  # the batches that need the bad chunk will report it
            source = TableSource(_Small(storage, names), table._fields)
            if source.resident:
                return source
    return TableSource(_Accessed(storage, Access.SCATTERED), table._fields)


def for_loader(table: Table, access: Access) -> Table:
    """A table with the same batches. The given table keeps what it has copied to disk."""
    if table._source.resident or table._storage.load_rows or not len(table):
        return table._twin()
    source = table._source._once(("for a loader", access), lambda: _source_for(table, access))
    prepared = Table(source._storage, table._fields, table._transform, table._var)
    prepared._source = source
    return prepared


def for_mixture(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Tables with the same batches, for an order that stays within a few chunks of each."""
    chunked = {name: table for name, table in tables.items() if not table._source.resident}
    if sum(table._storage.is_remote for table in chunked.values()) > MOST_COPIES:
        return dict(tables)
    return dict(tables) | {
        name: Table(with_local_copies(table._storage), table._fields)
        for name, table in chunked.items()
        if table._storage.is_remote
    }


def _close_files(storage: Storage) -> None:
    storage.chunk_files.clear()
    storage._memo.pop(STORES, None)
    for base in storage.bases():
        _close_files(base)


def release(table: Table) -> None:
    """Lets go of the table's temporary files. Iterators that still use one keep it open."""
    for key in (*_KEYS, rows.READER):
        table._source._memo.pop(key, None)
    _close_files(table._storage)
