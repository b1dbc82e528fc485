"""Decides what a table's iterator may keep for the next one. See src/loader/preload.h."""

import itertools
from collections.abc import Sequence

import pyarrow as pa

from headrace._errors import DataError
from headrace._fields.image import ImageField
from headrace._table import ordering
from headrace._table.storage import Storage, all_sources
from headrace._table.table import Table

_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())

_keys = itertools.count(1)


def _image_columns(table: Table) -> list[str]:
    return [name for name, field in table._fields.items() if isinstance(field, ImageField)]


def _may_open_files(table: Table) -> bool:
    """Whether its batches may read images by their paths. Nothing records those files' versions."""
    types = dict(zip(table.schema.names, table.schema.types, strict=True))
    return any(types.get(name) not in _BYTES for name in _image_columns(table))


def _size(storage: Storage) -> float:
    return storage.row_bytes(storage.schema.names) * len(storage)


def _is_one_window(storage: Storage, window_rows: int, *, is_random: bool) -> bool:
    """An order that is not random needs few chunks at a time, so it keeps only a small table."""
    fits = len(storage) <= (window_rows or ordering.window_rows(storage))
    return fits and (is_random or _size(storage) <= ordering.WINDOW_BYTES)


def suits(tables: Sequence[Table]) -> bool:
    """A map runs when its rows are needed, and may be random. Columns of numbers in memory are
    batched at once, and their owner could change them unnoticed."""
    if any(table._storage.has_map for table in tables):
        return False
    return any(_image_columns(table) or not table._source.resident for table in tables)


class Preloading:
    """For the epochs of one loader, while they have the same `gatherer`.

    Args:
        tables: Those that the gatherer reads.
        window_rows: The shuffle window, if the user has chosen one.
        runs_python: The workers apply a function to each batch.
    """

    def __init__(
        self,
        gatherer: object,
        tables: Sequence[Table],
        window_rows: int,
        *,
        is_random: bool,
        runs_python: bool,
    ) -> None:
        self.gatherer, self.runs_python = gatherer, runs_python
        self._storages = [table._storage for table in tables]
        lazy = [table._storage for table in tables if not table._source.resident]
        row_bytes = sum(map(_size, lazy)) / max(sum(map(len, lazy)), 1)
        keeps_all = all(_is_one_window(each, window_rows, is_random=is_random) for each in lazy)
        keeps_all &= len(lazy) == 1 or sum(map(_size, lazy)) <= ordering.WINDOW_BYTES
        makes_batches = not (runs_python or any(map(_may_open_files, tables)))
        self.options = next(_keys), row_bytes, keeps_all, makes_batches  # hr_preload_options

    def has_changed(self) -> bool:
        """Whether a local file has changed. The epoch then reads it, which raises the error."""
        try:
            for _ in all_sources([each for each in self._storages if not each.is_remote]):
                pass
        except (DataError, OSError):
            return True
        return False
