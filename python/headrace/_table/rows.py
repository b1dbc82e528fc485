"""A table as an ordinary dataset: any rows at any time."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from headrace._base.locks import Lock
from headrace._fields.field import Field
from headrace._table import ordering
from headrace._table.storage import Positions, Storage


class ChunkCache:
    """The chunks that were used last, of a storage that is not resident.

    Those of one load share their memory, and so they go together.
    """

    def __init__(self, storage: Storage) -> None:
        self._starts = ordering.chunk_starts(storage)
        self._load_rows = storage.load_rows
        self._most_rows = 2 * ordering.window_rows(storage)
        self._chunks: dict[int, tuple[Any, int]] = {}  # each with the number of its load's first
        self._loads: collections.OrderedDict[int, list[int]] = collections.OrderedDict()
        self._rows = 0
        self._lock = Lock()

    def _sizes(self, numbers: list[int]) -> Positions:
        return self._starts[np.add(numbers, 1)] - self._starts[numbers]

    def _put(self, numbers: list[int], chunks: Sequence[Any]) -> None:
        self._chunks |= {n: (chunk, numbers[0]) for n, chunk in zip(numbers, chunks, strict=True)}
        self._loads[numbers[0]] = numbers
        self._rows += int(self._sizes(numbers).sum())
        while len(self._loads) > 1 and self._rows > self._most_rows:
            _, oldest = self._loads.popitem(last=False)
            self._rows -= int(self._sizes(oldest).sum())
            for number in oldest:
                del self._chunks[number]

    def chunks_for(self, rows: Positions, load: Callable[[bytes], Any]) -> tuple[Any, ...]:
        numbers = np.unique(np.searchsorted(self._starts, rows, side="right") - 1).tolist()
        with self._lock:
            found = {}
            for number in self._chunks.keys() & numbers:
                found[number], first = self._chunks[number]
                self._loads.move_to_end(first)
            missing = [number for number in numbers if number not in found]
            step = max(1, self._load_rows // int(self._starts[1]))
            for group in (missing[at : at + step] for at in range(0, len(missing), step)):
                chunks = load(np.array(group, np.int64).tobytes())
                found |= zip(group, chunks, strict=True)
                self._put(group, chunks)
        return tuple(found[number] for number in numbers)


@dataclasses.dataclass(frozen=True)
class Decoded(Field):
    """A field that the worker applies in Python, to a column's values in their default form.

    The function also takes the loader's output, "numpy" or "torch".
    """

    function: Callable[[list[Any], str], Any]


def decode(decoded: Mapping[str, Decoded], output: str, batch: Any) -> Any:
    return batch | {name: field.function(batch[name], output) for name, field in decoded.items()}
