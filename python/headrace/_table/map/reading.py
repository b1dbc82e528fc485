"""Reads all chunks of a storage in order, on as many CPUs as its maps allow."""

import collections
import contextlib
import contextvars
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._io import prefetch
from headrace._io.progress import progress
from headrace._table.map import processes
from headrace._table.map.mapped import Mapped
from headrace._table.storage import Storage

AHEAD_BYTES = _core.memory_budget(512 << 20)  # of chunks that are being read, or wait to be written

Chunks = Generator[pa.RecordBatch, None, None]


def _on_threads(storage: Storage, numbers: range, threads: int, ahead: int) -> Chunks:
    names = storage.schema.names
    waiting: collections.deque[Future[pa.RecordBatch]] = collections.deque()
    pool, prefetcher = ThreadPoolExecutor(threads, "headrace-cache"), prefetch.Prefetcher()
    fetched: set[int] = set()
    shared = contextvars.copy_context()

    def ranges_of(number: int) -> list[prefetch.Range]:
        ranges = storage.remote_ranges(storage.rows_of(number), names) if storage.is_remote else []
        if ranges or number == numbers.start:
            fetched.add(number)
        return ranges

    def submit(number: int) -> Future[pa.RecordBatch]:
        """Of the parts of a map's chunk, only the first has ranges. But a later part may be the one
        that decodes the chunk, so it reads in the context of the first."""
        nonlocal shared
        own, reading = contextvars.copy_context(), contextlib.ExitStack()
        own.run(reading.enter_context, prefetcher.reading([number]))
        if number in fetched:
            fetched.remove(number)
            shared = own.copy()
        future = pool.submit(shared.copy().run, storage.read, number, names)
        future.add_done_callback(lambda _: own.run(reading.close))
        return future

    is_finished = False
    try:
        for number in prefetcher.announcing(numbers, ranges_of):
            waiting.append(submit(number))
            if len(waiting) == ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
        is_finished = True
    finally:
        prefetcher.close()
        pool.shutdown(wait=is_finished, cancel_futures=True)  # Ctrl-C does not wait for a call


def chunks_of(storage: Storage, maps: Sequence[Mapped], numbers: range) -> Chunks:
    """A map without `parallel` runs on the calling thread, whose settings it may depend on."""
    names, cpus = storage.schema.names, _core.usable_cpus()
    is_free = all(each.function.parallel for each in maps)
    if cpus == 1 or not is_free or (not maps and storage.resident(names)):
        return storage.chunks(names, numbers)
    largest = int(np.diff(storage.starts).max(initial=1)) * storage.row_bytes(names)
    size = max(largest, 0 if maps else storage.chunk_bytes(names), 1)
    ahead = max(2, min(2 * cpus, int(AHEAD_BYTES / size)))
    return _on_threads(storage, numbers, min(cpus, ahead), ahead)


def maps_in(storage: Storage) -> list[Mapped]:
    """The maps whose functions may run when the storage is read."""
    below = [each for base in storage.bases() for each in maps_in(base)]
    return list(dict.fromkeys([storage, *below] if isinstance(storage, Mapped) else below))


@contextlib.contextmanager
def whole(storage: Storage, title: str) -> Iterator[Iterator[pa.RecordBatch]]:
    """Yields all of the chunks. Meanwhile, the maps have their processes, and a bar is shown."""
    maps = maps_in(storage)
    with (
        processes.for_maps(maps),
        progress(title, len(storage)) as advance,
        contextlib.closing(chunks_of(storage, maps, range(storage.n_chunks))) as chunks,
    ):

        def counted(chunk: pa.RecordBatch) -> pa.RecordBatch:
            advance(len(chunk))
            return chunk

        yield map(counted, chunks)
