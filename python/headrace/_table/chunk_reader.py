"""A storage as the reader of the engine's lazy table. See hr_table_reader."""

import numpy as np
import pyarrow as pa

from headrace._io import prefetch, tasks
from headrace._table.storage import Positions, Storage, starts_of

MAX_PREFETCH_ROWS = 1 << 22  # the plan stores a number for each row that it looks ahead


class ChunkReader:
    """`starts` has the first row of each of the engine's chunks, and then the number of rows."""

    def __init__(self, storage: Storage, starts: Positions) -> None:
        self._storage = storage
        self._starts = starts
        self._names = storage.schema.names
        self._prefetchers: dict[int, prefetch.Prefetcher] = {}  # by iterator
        self.prefetch_rows = 0
        if storage.is_remote:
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
            if not storage.load_rows:
                return storage.read(numbers[0], self._names)
            shifts = np.repeat(firsts - starts_of(ends - firsts)[:-1], ends - firsts)
            return storage.read_rows(np.arange(len(shifts)) + shifts, self._names)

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
