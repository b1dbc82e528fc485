"""A copy of the columns that `pack` needs, for a table that is not resident.

A packed row has documents from anywhere in the table, and the plan needs all of their lengths. So
the table is read once, and its documents are kept: in memory if they are few, and otherwise in a
temporary file that is mapped.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.locks import Lock
from headrace._io.progress import progress
from headrace._table.map import processes, reading
from headrace._table.storage import Storage
from headrace._table.temporary.chunk_file import (
    ChunkFile,
    is_starting_process,
    new_file,
)
from headrace._table.values import arrays

MEMORY_BYTES = _core.memory_budget(64 << 20)

Prepare = Callable[[pa.RecordBatch], pa.RecordBatch]


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"cannot write the documents to pack to a temporary file: {error.strerror}; set TMPDIR "
            "to a folder on a disk with room, or call cache before pack",
        ) from None


def _write(schema: pa.Schema, chunks: Iterable[pa.RecordBatch]) -> ChunkFile:
    """Writes an Arrow stream. An OSError from reading the chunks is left as it is."""
    with _explaining():
        file = new_file()
    for part in itertools.chain([schema], chunks):
        data = part.serialize()
        with _explaining():
            file.write(file.size(), data)
    return file


def _map(file: ChunkFile) -> pa.Table:
    """C lets the pages of such a mapping go again, so they do not add up in the resident size."""
    mapping = _core.MappedFile(b"/proc/self/fd/%d" % file.fileno())
    return pa.ipc.open_stream(pa.py_buffer(mapping)).read_all()


class DocumentCopy:
    """Only a pickle for a new process has the documents. Any other reads them again."""

    def __init__(self) -> None:
        self._file: ChunkFile | None = None
        self._table: pa.Table | None = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        if not is_starting_process():
            return vars(DocumentCopy())
        return vars(self) | {"_table": None if self._file else self._table}

    def table(self, storage: Storage, prepare: Prepare) -> pa.Table:
        """The storage's chunks, as `prepare` returns them."""
        with self._lock:
            if self._table is None and self._file is None:
                self._read(storage, prepare)
            if self._table is None and self._file:
                self._table = _map(self._file)
            return self._table

    def _read(self, storage: Storage, prepare: Prepare) -> None:
        maps = reading.maps_in(storage)
        schema = prepare(arrays.empty_batch(storage.schema)).schema
        with (
            processes.for_maps(maps),
            progress("pack", len(storage)) as advance,
            contextlib.closing(reading.chunks_of(storage, maps, range(storage.n_chunks))) as chunks,
        ):

            def prepared(chunk: pa.RecordBatch) -> pa.RecordBatch:
                advance(len(chunk))
                return prepare(chunk)

            held, room, rest = [], MEMORY_BYTES, map(prepared, chunks)
            for chunk in rest:
                held.append(chunk)
                if (room := room - chunk.get_total_buffer_size()) < 0:
                    self._file = _write(schema, itertools.chain(held, rest))
                    return
            self._table = pa.Table.from_batches(held, schema)
