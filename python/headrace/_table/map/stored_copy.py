"""A copy of a storage's chunks, for `flat_map` and `pack`, which must read a whole table first.

It is in memory if it is small, and otherwise in a temporary file that is mapped.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.locks import Lock
from headrace._table import guarded
from headrace._table.map import reading
from headrace._table.storage import Storage
from headrace._table.temporary.chunk_file import ChunkFile, is_starting_process, new_file
from headrace._table.values import arrays

MEMORY_BYTES = _core.memory_budget(64 << 20)

Prepare = Callable[[pa.RecordBatch], pa.RecordBatch]


class StoredCopy:
    """Only a pickle for a new process has the chunks. Any other reads them again.

    Args:
        method: The name of the method of Table that needs the copy.
        advice: What makes the copy unnecessary.
    """

    def __init__(self, method: str, advice: str) -> None:
        self._method, self._advice = method, advice
        self._file: ChunkFile | None = None
        self._table: pa.Table | None = None
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        if not is_starting_process():
            return vars(self) | {"_table": None, "_file": None}
        return vars(self) | {"_table": None if self._file else self._table}

    @property
    def is_made(self) -> bool:
        return self._table is not None or self._file is not None

    def table(self, storage: Storage, prepare: Prepare = lambda chunk: chunk) -> pa.Table:
        """The storage's chunks, as `prepare` returns them."""
        with self._lock:
            if not self.is_made:
                self._read(storage, prepare)
            if self._table is None and self._file:
                data = guarded.mapped(f"/proc/self/fd/{self._file.fileno()}")
                self._table = pa.ipc.open_stream(data).read_all()
            return self._table

    def _read(self, storage: Storage, prepare: Prepare) -> None:
        schema = prepare(arrays.empty_batch(storage.schema)).schema
        with reading.whole(storage, self._method) as chunks:
            held, room, rest = [], MEMORY_BYTES, map(prepare, chunks)
            for chunk in rest:
                held.append(chunk)
                if (room := room - chunk.get_total_buffer_size()) < 0:
                    self._file = self._write(itertools.chain([schema], held, rest))
                    return
        self._table = pa.Table.from_batches(held, schema)

    def _write(self, parts: Iterable[pa.Schema | pa.RecordBatch]) -> ChunkFile:
        """Writes an Arrow stream. An OSError from reading the chunks is left as it is."""
        with self._explaining():
            file = new_file()
        for part in parts:
            data = part.serialize()
            with self._explaining():
                file.write(file.size(), data)
        return file

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write the rows of {self._method} to a temporary file: {error.strerror}; "
                f"set TMPDIR to a folder on a disk with room, or {self._advice}",
            ) from None
