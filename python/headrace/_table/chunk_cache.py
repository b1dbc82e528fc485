"""Keeps recent chunks in memory, for rows that are asked for without a plan."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._base.locks import Lock
from headrace._table import ordering
from headrace._table.storage import Positions, Storage

# An order is taken to be scattered once the cache is full, the order has turned back this often,
# and this many rows have been decoded for each that was used.
LEAST_TURNS = 3
MOST_WASTE = 4
LEAST_REPEATS = 8  # or once this many chunks of a map have been computed again, with that waste


class ChunkCache:
    """The chunks that were used last, of a storage that is not resident.

    Those of one load share their memory, and so they go together.
    """

    def __init__(self, storage: Storage, window_rows: int = 0) -> None:
        self._starts = ordering.chunk_starts(storage)
        self._load_rows = storage.load_rows
        self._most_rows = 2 * (window_rows or ordering.window_rows(storage))
        self._chunks: dict[int, tuple[Any, int]] = {}  # each with the number of its load's first
        self._loads: collections.OrderedDict[int, list[int]] = collections.OrderedDict()
        self._rows = 0
        self._last_missed = self._turns = self._decoded = self._used = self._repeats = 0
        self._served: dict[int, NDArray[np.bool_]] = {}  # which rows of each chunk
        self._lock = Lock()

    def _sizes(self, numbers: list[int]) -> Positions:
        return self._starts[np.add(numbers, 1)] - self._starts[numbers]

    def _put(self, numbers: list[int], chunks: Sequence[Any]) -> None:
        self._chunks |= {n: (chunk, numbers[0]) for n, chunk in zip(numbers, chunks, strict=True)}
        self._loads[numbers[0]] = numbers
        self._rows += int(self._sizes(numbers).sum())
        while len(self._loads) > 1 and self._rows > self._most_rows:
            self._drop(next(iter(self._loads)))

    def _drop(self, first: int) -> None:
        numbers = self._loads.pop(first)
        self._rows -= int(self._sizes(numbers).sum())
        for number in numbers:
            del self._chunks[number]
            self._served.pop(number, None)

    def drop_repeated(self, numbers: list[int], rows: Positions) -> None:
        """Drops each chunk that has given one of these rows before, so that its map runs again."""
        with self._lock:
            for number in numbers:
                first, end = self._starts[number : number + 2]
                own = rows[(rows >= first) & (rows < end)] - first
                served = self._served.get(number)
                if served is not None and number in self._chunks and served[own].any():
                    self._drop(self._chunks[number][1])
                    self._repeats += 1
                if number not in self._served:
                    self._served[number] = np.zeros(end - first, bool)
                self._served[number][own] = True

    def numbers_of(self, rows: Positions) -> list[int]:
        """The chunks that have these rows, in the order in which they are first needed."""
        return list(dict.fromkeys((np.searchsorted(self._starts, rows, side="right") - 1).tolist()))

    def can_hold(self, numbers: list[int]) -> bool:
        return len(numbers) <= 2 or self._sizes(numbers).sum() <= self._most_rows

    def lacks(self, numbers: list[int]) -> bool:
        return any(number not in self._chunks for number in numbers)

    def is_thrashing(self, numbers: list[int], rows: int) -> bool:
        """Notes a request for that many rows, and says whether the cache fails this order."""
        self._used += rows
        if not (missing := [number for number in numbers if number not in self._chunks]):
            return False
        size = int(self._sizes(missing).sum())
        self._turns += int((np.diff(missing, prepend=self._last_missed) < 0).sum())
        self._last_missed, self._decoded = missing[-1], self._decoded + size
        is_wasteful = self._decoded > MOST_WASTE * self._used
        is_scattered = self._turns >= LEAST_TURNS and self._rows + size > self._most_rows
        if self._decoded > 4 * self._most_rows:  # older requests count for less
            self._turns, self._decoded, self._used = (
                count // 2 for count in (self._turns, self._decoded, self._used)
            )
        return is_wasteful and (is_scattered or self._repeats >= LEAST_REPEATS)

    def chunks_for(self, wanted: list[int], load: Callable[[bytes], Any]) -> tuple[Any, ...]:
        numbers = sorted(wanted)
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
