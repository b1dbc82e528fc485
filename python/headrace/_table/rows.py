"""A table as an ordinary dataset: any rows at any time."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.locks import Lock
from headrace._table.base import Access
from headrace._table.chunk_cache import ChunkCache
from headrace._table.derived import open_store
from headrace._table.storage import Positions, Storage
from headrace._table.temporary import row_store, row_types
from headrace._table.temporary.below_maps import MappedRows
from headrace._table.temporary.row_store import RowStore

READER = "row reader"  # its key in the memo of a TableSource


class RowReader:
    """Gets the rows of each batch without knowing the later batches.

    It keeps recent chunks in memory for as long as that suits the order, and then uses a RowStore.
    """

    def __init__(self, storage: Storage) -> None:
        self._storage, self._names = storage, storage.schema.names
        self._cache, self._has_map = ChunkCache(storage), storage.has_map
        self._access = Access.WINDOWS if storage.load_rows else storage.access
        self._opened: RowStore | MappedRows | None = None
        self._store: RowStore | MappedRows | None = None  # once it is in use
        self._is_decided = self._access is Access.WINDOWS
        self._lock = Lock()

    def _open_store(self) -> RowStore | MappedRows:
        if self._opened is None:
            self._opened = open_store(self._storage, self._names)
        return self._opened

    def prepare(self) -> RowStore | None:
        """Opens the files that a loader's workers are to share, if the order may need them.

        Returns the store, if C can read the rows from it.

        Raises:
            OSError: The order is known to be scattered, and the disk has no room for the store.
        """
        if self._access is Access.WINDOWS:
            return None
        with self._lock:
            is_scattered = self._access is Access.SCATTERED
            try:
                store = self._open_store()
                if is_scattered and not self._store:
                    store.check_room()
                    self._store, self._is_decided = store, True
            except TypeError:
                return None
            except OSError:
                if is_scattered and not self._fits_in_cache():
                    raise
                self._is_decided |= is_scattered
                return None
            return store if isinstance(store, RowStore) else None

    def _fits_in_cache(self) -> bool:
        is_own = self._storage.located()[1] is None  # otherwise its chunks may be slow to read
        return is_own and self._cache.can_hold(list(range(self._storage.n_chunks)))

    def _wants_store(self, numbers: list[int], rows: int) -> bool:
        if self._access is Access.SCATTERED or self._cache.is_thrashing(numbers, rows):
            return True
        file = self._storage.chunk_files.get(row_store.key_of(self._names))
        return bool(file and self._cache.lacks(numbers) and file.size())  # another worker has begun

    def _decide(self, numbers: list[int], rows: int) -> None:
        with self._lock:
            if not self._is_decided and self._wants_store(numbers, rows):
                self._store, self._is_decided = row_store.store_if_possible(self._open_store), True
                if self._store:
                    self._cache = ChunkCache(self._storage)

    def _read_chunks(self, rows: Positions) -> pa.RecordBatch:
        return self._storage.read_rows(rows, self._names)

    def chunks_for(
        self, rows: Positions, gatherer_of: Callable[[pa.Schema | None], _core.Gatherer]
    ) -> tuple[_core.Gatherer, tuple[Any, ...]]:
        """`gatherer_of` takes the schema of a store, or None for the table's own chunks."""
        numbers = [] if self._store else self._cache.numbers_of(rows)
        if not self._is_decided:
            if self._has_map:
                self._cache.drop_repeated(numbers, rows)
            self._decide(numbers, len(rows))
        if isinstance(store := self._store, RowStore):
            gatherer = gatherer_of(store.schema)
            return gatherer, (_core.chunk_of_batch(gatherer, store.read(rows)),)
        gatherer = gatherer_of(None)
        if not store and (self._access is Access.WINDOWS or self._cache.can_hold(numbers)):
            return gatherer, self._cache.chunks_for(numbers, gatherer.load)
        read = store.read_rows if store else self._read_chunks
        batch = row_types.read_or_widen(read, rows, self._storage.schema)
        if batch.schema.types != self._storage.schema.types:
            gatherer = gatherer_of(batch.schema)
        return gatherer, (_core.chunk_of_batch(gatherer, batch.__arrow_c_array__()[1]),)
