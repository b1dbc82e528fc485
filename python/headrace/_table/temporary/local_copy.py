"""Keeps the chunks of remote data in a temporary file, so that only one epoch fetches them."""

import contextlib
import io
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._io.files import Range
from headrace._table.derived import Selected
from headrace._table.storage import Positions, Storage, part_containing, starts_of
from headrace._table.temporary import messages
from headrace._table.temporary.chunk_file import ChunkFile, Extent
from headrace._table.values import arrays
from headrace._table.values.convert import to_batch

DISK_SHARE = 0.5  # of the free space
MOST_COPIES = 64  # for one loader; each takes a file descriptor

BUFFER_BYTES = 256 << 10  # joins small writes, each of which would need the GIL

_KEY = "chunks"


class _Output(io.RawIOBase):
    def __init__(self, file: ChunkFile, offset: int) -> None:
        self._file, self._offset = file, offset

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._file.write(self._offset, data)
        self._offset += len(data)
        return len(data)


class LocalCopy(Selected):
    """The base's chunks, each kept as Arrow messages once it has been read.

    A chunk that would leave less than `least_room` on the disk is not kept. All ranks of a machine
    see the same disk, so together they keep to the share too.
    """

    def __init__(self, base: Storage, file: ChunkFile, least_room: int) -> None:
        super().__init__(base, base.schema.names)
        self.chunk_files[_KEY] = file
        self._least_room = least_room
        self._has_large_dictionaries = False

    def _keep(self, file: ChunkFile, number: int, chunk: pa.RecordBatch) -> None:
        """It makes no copy in memory, because the chunk may be large."""
        with contextlib.suppress(OSError, pa.ArrowException):  # it is then fetched again
            size = messages.stream_size([chunk])
            offset = file.allocate(self.n_chunks, self._least_room, size)
            with pa.output_stream(_Output(file, offset), None, BUFFER_BYTES) as sink:
                messages.write_stream(sink, [chunk])
            head = chunk.schema.serialize().size
            file.set_extent(number, (offset + head, size - head - messages.END_BYTES, 0))

    def _keep_slices(self, file: ChunkFile, slices: Mapping[int, pa.RecordBatch]) -> None:
        """Each slice is stored with the dictionaries of all, so those must be small."""
        with contextlib.suppress(OSError, pa.ArrowException):
            shared, own = messages.of_slices(list(slices.values()))
            if len(shared) * len(own) > sum(map(len, own)):
                self._has_large_dictionaries = True
            else:
                parts = {number: (shared, each) for number, each in zip(slices, own, strict=True)}
                file.add(self.n_chunks, self._least_room, parts)

    def _read_kept(
        self, file: ChunkFile, extents: Collection[Extent], names: Sequence[str]
    ) -> pa.RecordBatch:
        data = file.read(self._once("schema", self.schema.serialize), extents)
        table = pa.ipc.open_stream(data).read_all().select(names)
        with contextlib.suppress(pa.ArrowException):  # then `to_batch` explains
            table = table.combine_chunks()
        # An extension type that is not registered comes back as its storage.
        return to_batch(arrays.columns_of(table), len(table), self.schema_of(names), "a copy", "")

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if (file := self.chunk_files.get(_KEY)) is None:
            return self._base.read(number, names)
        with file.locked(number):
            if not (kept := file.extents([number])):
                chunk = self._base.read(number, names)
                if list(names) == self.schema.names:
                    self._keep(file, number, chunk)
                return chunk
        return self._read_kept(file, kept.values(), names)

    def _fetch(
        self, file: ChunkFile, numbers: Sequence[int], names: Sequence[str]
    ) -> pa.RecordBatch:
        if len(numbers) > 1 and self.joins_chunks and not self._has_large_dictionaries:
            batch = self._base.read_chunks(numbers, names)
            if list(names) == self.schema.names:
                self._keep_slices(file, self._slices(batch, numbers))
            if not self._has_large_dictionaries:
                return batch
        return arrays.join([self.read(number, names) for number in numbers])

    def _slices(self, batch: pa.RecordBatch, numbers: Sequence[int]) -> dict[int, pa.RecordBatch]:
        bounds = itertools.pairwise(starts_of(list(map(self.chunk_length, numbers))).tolist())
        return {n: batch.slice(at, end - at) for n, (at, end) in zip(numbers, bounds, strict=True)}

    def read_chunks(self, numbers: Sequence[int], names: Sequence[str]) -> pa.RecordBatch:
        if (file := self.chunk_files.get(_KEY)) is None:
            return self._base.read_chunks(numbers, names)
        if not (kept := file.extents(numbers)):
            return self._fetch(file, numbers, names)
        found = self._read_kept(file, kept.values(), names)
        if not (missing := [number for number in numbers if number not in kept]):
            return found
        chunks = self._slices(found, list(kept))
        chunks |= self._slices(self._fetch(file, missing, names), missing)
        return arrays.join([chunks[number] for number in numbers])

    @property
    def joins_chunks(self) -> bool:
        """The message of a slice would have the views' data of all chunks."""
        has_views = any(arrays.without_views(kind) != kind for kind in self.schema.types)
        return self._base.joins_chunks and not has_views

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
