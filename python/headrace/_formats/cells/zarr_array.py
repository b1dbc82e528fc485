"""Zarr arrays as stored arrays. C decodes their chunks if it can, and otherwise zarr does."""

import contextlib
import functools
import itertools
import math
import os
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._base.digest import digest
from headrace._errors import DataError, Error
from headrace._formats.cells import stored, tree, zarr_layout, zarr_store
from headrace._formats.cells.stored import Stored
from headrace._io import prefetch
from headrace._io.files import File, Range, map_files
from headrace._io.members import Container, Folder, Member
from headrace._table.storage import Positions, part_containing, starts_of


class ZarrArray(tree.Array):
    """It keeps the size and the version of each file, and the position of each chunk.

    Args:
        file: The store, whose files are in `container`.
        array: zarr's own.
    """

    def __init__(self, file: File, container: Container, array: Any) -> None:
        self.dtype, self.shape = tree.number_type(array.path, array.dtype), array.shape
        self._file, self._path, self._metadata = file, array.path, array.metadata
        try:
            self._layout = layout = zarr_layout.layout_of(array)
        except ValueError as error:
            raise DataError(f"cannot read {file.name}/{array.path}: {error}") from None
        self.decoded_rows = 1 if layout.filters == 0 else layout.chunk_shape[0]
        self._keys = zarr_layout.keys_of(array.metadata, layout)
        self._members = members = container.find_all(array.path, self._keys)
        indexes = map_files([file] * len(members), self._read_index) if layout.sharding else ()
        places = layout.locate(members, list(indexes))
        self._chunk_files = layout.chunk_files()
        self._chunks = np.column_stack([places, np.full(len(places), layout.filters or 0)])
        self._described = self._stored()
        self._is_read_in_place = False  # from a local zip
        if layout.filters is not None and array.size:
            self._described = self._for_c(np.array(array.fill_value or 0, self.dtype).tobytes())

    def _read_index(self, number: int) -> Positions | None:
        member, sharding = self._members[number], self._layout.sharding
        return sharding.read_index(member) if sharding and member else None

    @property
    def _is_read_by_c(self) -> bool:
        return self._described.chunk_files is not None

    def _for_c(self, fill: bytes) -> Stored:
        """C reads a local folder, and a local zip that is not compressed. The rest is fetched."""
        members, layout = self._members, self._layout
        names = [os.fsencode(f"{self._path}/{key}\0") for key in self._keys]
        versions = [(m.size, m.file.modified_ns) if m else (-1, 0) for m in members]
        chunk_rows, chunk_columns = (*layout.chunk_shape, 0)[:2]
        described = self._described._replace(
            chunk_rows=chunk_rows,
            chunk_columns=chunk_columns,
            chunks=self._chunks,
            fill=fill,
            chunk_files=self._chunk_files,
            files=np.column_stack([starts_of(list(map(len, names)))[:-1], versions]),
            names=b"".join(names),
        )
        if not self._file.is_local:
            return described
        if self._file.is_folder:
            return described._replace(folder=os.fsencode(self._file.name))
        if any(m and m.is_compressed for m in members) or not stored.can_decode(stored.DEFLATED):
            return described
        offsets, chunks = np.array([m.offset() if m else 0 for m in members]), self._chunks.copy()
        chunks[:, 0] += offsets[self._chunk_files]
        is_read_whole = layout.filters and not layout.sharding
        crc32s = np.array([m.crc32 if m else 0 for m in members], np.uint32)
        self._is_read_in_place = True
        return described._replace(chunks=chunks, crc32s=crc32s if is_read_whole else None)

    @contextlib.contextmanager
    def open(self, spans: tree.RowSpans) -> Iterator[Stored]:
        if self._described.folder:
            yield self._described
        elif self._is_read_in_place:
            with open(self._file.name, "rb", buffering=0) as archive:
                yield self._described._replace(fd=archive.fileno())
        else:
            with prefetch.fetching(self.remote_ranges(spans)):
                if self._is_read_by_c:
                    yield self._described._replace(fetch=self._fetch)
                else:
                    values = functools.cache(functools.partial(self._decode, spans))
                    yield self._described._replace(read=functools.partial(_rows_of, values, spans))

    def _fetch(self, chunk: int, offset: int, size: int) -> pa.Buffer:
        member = self._members[self._chunk_files[chunk]]
        assert member
        return member.read(offset, offset + size)

    def _parts(self, spans: tree.RowSpans) -> dict[int, list[list[int]]]:
        """The parts of the spans, by their row in the grid of chunks."""
        rows, pieces = tree.cut_spans(spans, self._layout.edges[0])
        parts: dict[int, list[list[int]]] = {}
        for row, piece in zip(rows.tolist(), pieces.tolist(), strict=True):
            parts.setdefault(row, []).append(piece)
        return parts

    def remote_ranges(self, spans: tree.RowSpans) -> list[Range]:
        if self._file.is_local:
            return []
        layout, ranges = self._layout, []
        across, height = math.prod(layout.grid[1:]), layout.chunk_shape[0]
        is_read_by_row = layout.filters == 0 and layout.chunk_shape[1:] == self.shape[1:]
        for row, parts in self._parts(spans).items():
            for chunk in range(row * across, (row + 1) * across):
                member = self._members[self._chunk_files[chunk]]
                offset, size, _ = self._chunks[chunk].tolist()
                if not (member and size):
                    continue
                wanted = [(offset, offset + size)]
                if is_read_by_row:
                    step, start = size // height, offset - row * size
                    wanted = [(start + first * step, start + end * step) for first, end in parts]
                if layout.sharding and not self._is_read_by_c:
                    wanted.append(layout.sharding.index_span(member))
                ranges += [member.range_of(*each) for each in wanted]
        return [each for each in dict.fromkeys(ranges) if each and each.start < each.end]

    def _decode(self, spans: tree.RowSpans) -> NDArray[Any]:
        return zarr_store.run(functools.partial(self._decode_chunks, spans))

    async def _decode_chunks(self, spans: tree.RowSpans) -> NDArray[Any]:
        """Returns the rows of all spans. Each chunk is decoded once, and then dropped."""
        values = np.empty((int(np.diff(spans).sum()), *self.shape[1:]), self.dtype)
        files: dict[str, Member | None] = {}  # as they were found, so one that goes is an error
        array = zarr_store.open_array(self._metadata, self._path, files.__getitem__)
        is_local_folder = self._file.is_local and self._file.is_folder
        done, grid = 0, self._layout.grid
        for row, parts in self._parts(spans).items():
            first, end, count = parts[0][0], parts[-1][1], sum(b - a for a, b in parts)
            for column, columns in enumerate(_strips(self._layout)):
                number = self._chunk_files[row * math.prod(grid[1:]) + column]
                key = posixpath.join(self._path, self._keys[number])
                files[key] = member = self._members[number]
                if not member and is_local_folder and self._file.child(key):
                    raise self._file.changed()
                try:
                    chunk = await array.getitem((slice(first, end), *columns))
                except (Error, MemoryError):
                    raise
                except Exception as error:  # each codec raises types of its own
                    reason = f"{key}: {type(error).__name__}: {error}"
                    raise tree.UnreadableError(reason, first) from error
                pieces = [chunk[a - first : b - first] for a, b in parts]
                values[(slice(done, done + count), *columns)] = np.concatenate(pieces)
            done += count
        return values

    def identity(self) -> Any:
        members = [member for member in self._members if member]
        if self._file.is_folder:
            now = Folder(self._file).find_all(self._path, self._keys)
            if list(map(bool, now)) != list(map(bool, self._members)):
                raise self._file.changed()
        files = [member.file for member in members] if self._file.is_folder else [self._file]
        versions = list(map_files(files, lambda number: files[number].identity()))
        return digest([self._file.name, self._path, str(self._metadata.to_dict()), versions]).hex()


def _strips(layout: zarr_layout.Layout) -> list[tuple[slice, ...]]:
    """For each column of the grid of chunks: how to select it, after the rows."""
    if len(layout.edges) == 1:
        return [()]
    return [(slice(*pair),) for pair in itertools.pairwise(layout.edges[1].tolist())]


def _rows_of(
    values: Callable[[], NDArray[Any]], spans: tree.RowSpans, first: int, count: int
) -> NDArray[Any]:
    """`values` gives the rows of all spans."""
    number = part_containing(spans[:, 0], first)
    start = int(np.diff(spans[:number]).sum() + first - spans[number, 0])
    return values()[start : start + count]
