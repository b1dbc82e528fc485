"""A storage as the reader of the engine's lazy table. See hr_table_reader."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._io import prefetch, tasks
from headrace._io.client import TemporaryError
from headrace._table import ordering
from headrace._table.storage import Positions, Storage, rows_between

MAX_PREFETCH_ROWS = 1 << 22  # the plan stores a number for each row that it looks ahead
LOADS_IN_WINDOW = 8  # and in the look-ahead of an order that has no window


def joined_rows(storage: Storage, names: Sequence[str]) -> int:
    """How many rows of small chunks to read at once; 0 if each chunk is read alone.

    While the training loop runs Python, each call of a library that releases the GIL costs a
    worker a switch interval, which is longer than decoding a small chunk takes.
    """
    count = storage.chunks_per_read(names, ordering.WINDOW_BYTES / LOADS_IN_WINDOW)
    return count * len(storage) // storage.n_chunks if count > 1 else 0


class ChunkReader:
    """`starts` has the first row of each of the engine's chunks, and then the number of rows."""

    def __init__(self, storage: Storage, starts: Positions) -> None:
        self._storage = storage
        self._starts = starts
        self._names = storage.schema.names
        self._prefetchers: dict[int, prefetch.Prefetcher] = {}  # by iterator
        self.load_rows = storage.load_rows or joined_rows(storage, self._names)
        self.prefetch_rows = int(storage.is_remote)  # for blocks of rows, a window is enough
        if storage.is_remote and not storage.load_rows:
            rows = prefetch.BUDGET_BYTES / max(storage.row_bytes(self._names), 1)
            self.prefetch_rows = int(min(rows + 1, MAX_PREFETCH_ROWS))

    def __call__(self, pairs: bytes, iterator: int) -> pa.RecordBatch:
        """The pairs are the first row and the end of each chunk."""
        firsts, ends = np.frombuffer(pairs, np.int64).reshape(-1, 2).T
        numbers, storage = np.searchsorted(self._starts, firsts).tolist(), self._storage
        prefetcher = self._prefetchers.get(iterator)
        if iterator and not prefetcher:
            raise tasks.CancelledError
        with prefetcher.reading(numbers) if prefetcher else storage.guarding_forks():
            if storage.load_rows:
                return storage.read_rows(rows_between(firsts, ends), self._names)
            try:
                return storage.read_chunks(numbers, self._names)
            except DataError as error:
                # The binding then reads each chunk alone. In an outage, each would wait again.
                if len(numbers) > 1 and not isinstance(error.__cause__, TemporaryError):
                    vars(error)["_concerns_some_chunks"] = True
                raise

    def prefetch(self, iterator: int, chunks: bytes) -> None:
        if iterator not in self._prefetchers:
            self._prefetchers[iterator] = prefetch.Prefetcher()
        numbers = np.frombuffer(chunks, np.int64).tolist()
        if self._storage.load_rows:  # the plan loads neighbours together, in this order
            numbers.sort()
        rows = (np.arange(self._starts[number], self._starts[number + 1]) for number in numbers)
        ranges = [self._storage.remote_ranges(each, self._names) for each in rows]
        self._prefetchers[iterator].announce(numbers, ranges)

    def is_ready(self, iterator: int, number: int) -> bool:
        return self._prefetchers[iterator].is_ready(number)

    def end_prefetch(self, iterator: int) -> None:
        if prefetcher := self._prefetchers.pop(iterator, None):
            prefetcher.close()
