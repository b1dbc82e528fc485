"""Keeps the chunks of remote data in a temporary file, so that only one epoch fetches them."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._io.files import Range
from headrace._table.derived import Selected
from headrace._table.storage import Positions, Storage, part_containing
from headrace._table.temporary.chunk_file import ChunkFile
from headrace._table.values import arrays
from headrace._table.values.convert import to_batch

DISK_SHARE = 0.5  # of the free space
MOST_COPIES = 64  # for one loader; each takes a file descriptor

BUFFER_BYTES = 256 << 10  # joins small writes, each of which would need the GIL

_KEY = "chunks"
_OPTIONS = pa.ipc.IpcWriteOptions()


class _Output(io.RawIOBase):
    def __init__(self, file: ChunkFile, offset: int) -> None:
        self._file, self._offset = file, offset

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._file.write(self._offset, data)
        self._offset += len(data)
        return len(data)


def _write_stream(sink: Any, chunk: pa.RecordBatch) -> None:
    with pa.ipc.new_stream(sink, chunk.schema, options=_OPTIONS) as writer:
        writer.write_batch(chunk)


class LocalCopy(Selected):
    """The base's chunks, each kept as an Arrow stream once it has been read.

    A chunk that would leave less than `least_room` on the disk is not kept. All ranks of a machine
    see the same disk, so together they keep to the share too.
    """

    def __init__(self, base: Storage, file: ChunkFile, least_room: int) -> None:
        super().__init__(base, base.schema.names)
        self.chunk_files[_KEY] = file
        self._least_room = least_room

    def _keep(self, file: ChunkFile, number: int, chunk: pa.RecordBatch) -> None:
        with contextlib.suppress(OSError, pa.ArrowException):  # it is then fetched again
            _write_stream(counter := pa.MockOutputStream(), chunk)
            offset = file.allocate(self.n_chunks, self._least_room, counter.size())
            with pa.output_stream(_Output(file, offset), None, BUFFER_BYTES) as sink:
                _write_stream(sink, chunk)
            file.set_extent(number, (offset, counter.size(), 0))

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if (file := self.chunk_files.get(_KEY)) is None:
            return self._base.read(number, names)
        with file.locked(number):
            if (extent := file.extent(number)) is None:
                chunk = self._base.read(number, names)
                if list(names) == self.schema.names:
                    self._keep(file, number, chunk)
                return chunk
        file.read_into(extent[0], data := pa.allocate_buffer(extent[1]))
        chunk = pa.ipc.open_stream(data).read_next_batch()
        # An extension type that is not registered comes back as its storage.
        return to_batch(arrays.columns_of(chunk), len(chunk), self.schema_of(names), "a copy", "")

    def read_chunks(self, numbers: Sequence[int], names: Sequence[str]) -> pa.RecordBatch:
        if (file := self.chunk_files.get(_KEY)) is None:
            return self._base.read_chunks(numbers, names)
        missing = [number for number in numbers if file.extent(number) is None]
        slices = {}
        if len(missing) > 1 and self.joins_chunks and list(names) == self.schema.names:
            batch, first = self._base.read_chunks(missing, names), 0
            for number in missing:
                slices[number] = batch.slice(first, self.chunk_length(number))
                first += len(slices[number])
                with file.locked(number):
                    if file.extent(number) is None:
                        self._keep(file, number, slices[number])
            if len(missing) == len(numbers):
                return batch
        return arrays.join([slices[n] if n in slices else self.read(n, names) for n in numbers])

    @property
    def joins_chunks(self) -> bool:
        """The stream of a slice would have the dictionaries and the views' data of all chunks."""
        types = self.schema.types
        has_dictionary = any(arrays.contains_type(kind, pa.types.is_dictionary) for kind in types)
        has_views = any(arrays.without_views(kind) != kind for kind in types)
        return self._base.joins_chunks and not (has_dictionary or has_views)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        return Storage.read_rows(self, wanted, names)

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        if file := self.chunk_files.get(_KEY):
            first, last = (part_containing(self.starts, row) for row in (rows.min(), rows.max()))
            if any(kept := [bool(file.extent(number)) for number in range(first, last + 1)]):
                numbers = self.starts.searchsorted(rows, "right") - 1
                rows = rows[~np.array(kept)[numbers - first]]
        return self._base.remote_ranges(rows, names) if len(rows) else []


def _to_copy(storage: Storage) -> list[Storage]:
    """The copies lie below any `map`, whose function is to run each time that rows are read."""
    if not storage.is_remote or storage.load_rows:
        return []
    if not storage.has_map:
        return [storage]
    return [each for base in storage.bases() for each in _to_copy(base)]


def _replaced(storage: Storage, copies: Mapping[Storage, Storage]) -> Storage:
    if storage in copies or not _to_copy(storage):
        return copies.get(storage, storage)
    return storage.with_bases([_replaced(base, copies) for base in storage.bases()])


def with_local_copies(storage: Storage) -> Storage:
    """The same rows. The remote ones are kept, if all of them fit in a share of the disk."""
    remote = _to_copy(storage)
    if not 0 < len(remote) <= MOST_COPIES:
        return storage
    try:
        files = [each.chunk_files.open(_KEY) for each in remote]
    except OSError:
        return storage
    size = sum(each.row_bytes(each.schema.names) * len(each) for each in remote)
    room = files[0].room() + sum(file.size() for file in files)
    if size > DISK_SHARE * room:
        return storage
    least_room = int((1 - DISK_SHARE) * room)
    pairs = zip(remote, files, strict=True)
    return _replaced(storage, {each: LocalCopy(each, file, least_room) for each, file in pairs})
