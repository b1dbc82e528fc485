"""Opens a table's temporary file before processes start, so that they fill one copy together."""

import contextlib
import os

from headrace._base.finalizers import WeakSet
from headrace._table import ordering
from headrace._table.storage import Storage
from headrace._table.temporary import row_store
from headrace._table.temporary.below_maps import bases_to_store

MOST_SHARED = 64  # tables that get a file at one fork; each takes a file descriptor


def _is_lazy(storage: Storage) -> bool:
    """Whether it may not be resident. Asking a view of other storages can be expensive."""
    if bases := storage.bases():
        return any(map(_is_lazy, bases))
    return storage.resident(storage.schema.names) is None


def share_file(storage: Storage) -> bool:
    """Opens the file that a RowStore would use, so that new processes make one copy together."""
    names = storage.schema.names
    if storage.has_map:
        return sum(map(share_file, bases_to_store(storage))) > 0
    if storage.load_rows or len(storage) <= 2 * ordering.window_rows(storage):
        return False
    with contextlib.suppress(OSError):
        return _is_lazy(storage) and bool(row_store.open_file(storage, names))
    return False


in_tables: WeakSet[Storage] = WeakSet()


def _share_files() -> None:
    """PyTorch's loader, or a dataset that holds a table, does not tell us of its workers."""
    with contextlib.suppress(Exception):  # then each worker makes its own copy
        shared = 0
        for storage in in_tables:
            shared += shared < MOST_SHARED and share_file(storage)


os.register_at_fork(before=_share_files)
