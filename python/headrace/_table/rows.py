"""A table as an ordinary dataset: any rows at any time, and batches taken apart into rows."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace import _core
from headrace._table import ordering
from headrace._table.locks import Lock
from headrace._table.storage import Positions, Storage


class Shelf:
    """The chunks that were used last, of a storage that is not resident."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._chunks: collections.OrderedDict[int, Any] = collections.OrderedDict()
        self._most_rows = 2 * ordering.window_rows(storage)
        self._lock = Lock()

    def _rows_held(self) -> int:
        numbers, starts = np.array(list(self._chunks)), self._storage.starts
        return int((starts[numbers + 1] - starts[numbers]).sum())

    def _get(self, number: int, gatherer: _core.Gatherer) -> Any:
        with self._lock:
            if number not in self._chunks:
                batch = self._storage.read(number, self._storage.schema.names)
                self._chunks[number] = gatherer.adopt(number, batch)
                while len(self._chunks) > 1 and self._rows_held() > self._most_rows:
                    self._chunks.popitem(last=False)
            self._chunks.move_to_end(number)
            return self._chunks[number]

    def chunks_for(self, rows: Positions, gatherer: _core.Gatherer) -> tuple[Any, ...]:
        numbers = np.unique(np.searchsorted(self._storage.starts, rows, side="right") - 1)
        return tuple(self._get(number, gatherer) for number in numbers.tolist())


@dataclasses.dataclass(frozen=True)
class Decoded:
    """A field that the worker applies in Python, to a column's values in their default form.

    The function also takes the loader's output, "numpy" or "torch".
    """

    function: Callable[[list[Any], str], Any]


def finish(
    decoded: Mapping[str, Decoded], output: str, transform: Callable[[Any], Any] | None, batch: Any
) -> Any:
    batch |= {name: field.function(batch[name], output) for name, field in decoded.items()}
    return transform(batch) if transform else batch


def split(batch: Any, count: int) -> list[Any]:
    """Each row's part of every column."""
    if isinstance(batch, Mapping):
        columns = [split(column, count) for column in batch.values()]
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple):
        return list(zip(*(split(column, count) for column in batch), strict=True))
    if not hasattr(batch, "__len__") or len(batch) != count:
        raise TypeError(f"cannot take {count} rows from a batch that has {batch!r:.60}")
    return list(batch)
