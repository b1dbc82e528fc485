"""How a Zarr array is divided into files and chunks, and where each chunk is in its file."""

import itertools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._formats.cells import stored
from headrace._formats.cells.tree import MAX_CHUNKS
from headrace._io.members import Member
from headrace._table.storage import Positions

MAX_FILES = 1 << 22  # of one array

_COMPRESSORS = {
    "zlib": stored.DEFLATED,
    "gzip": stored.GZIP,
    "zstd": stored.ZSTD,
    "blosc": stored.BLOSC,
}
_ABSENT = np.uint64(2**64 - 1)

Document = Mapping[str, Any]  # a part of the metadata, as zarr gives it


class Sharding(NamedTuple):
    shape: tuple[int, ...]  # how many chunks a shard has on each axis
    is_index_first: bool
    has_checksum: bool

    def index_span(self, shard: Member) -> tuple[int, int]:
        size = 16 * math.prod(self.shape) + 4 * self.has_checksum
        if shard.size < size:
            raise DataError(f"{shard.name} is damaged: it is too short to hold its shard index")
        return (0, size) if self.is_index_first else (shard.size - size, shard.size)

    def read_index(self, shard: Member) -> Positions:
        """Returns the offset and the size of each chunk. Both are 0 for one that is absent."""
        import google_crc32c  # which zarr needs too

        start, end = self.index_span(shard)
        index = shard.read(start, end).to_pybytes()
        if self.has_checksum:
            index, checksum = index[:-4], index[-4:]
            if google_crc32c.value(index) != int.from_bytes(checksum, "little"):
                raise DataError(f"{shard.name} is damaged: its shard index fails its CRC-32C")
        pairs = np.frombuffer(index, "<u8").reshape(*self.shape, 2)
        is_absent = (pairs == _ABSENT).all(axis=-1)
        offsets, sizes = np.moveaxis(np.minimum(pairs, shard.size + 1).astype(np.int64), -1, 0)
        first, last = (end, shard.size) if self.is_index_first else (0, start)
        if not (is_absent | ((offsets >= first) & (sizes > 0) & (offsets + sizes <= last))).all():
            raise DataError(f"{shard.name} is damaged: its shard index points outside its chunks")
        return np.where(is_absent[..., None], 0, np.stack([offsets, sizes], axis=-1))


class Layout(NamedTuple):
    """A chunk is what is decoded at once. A file holds one chunk, or else a shard of several."""

    edges: tuple[Positions, ...]  # on each axis: the start of each chunk, and the array's end
    chunk_shape: tuple[int, ...]  # the largest, if the chunks differ
    sharding: Sharding | None
    filters: int | None  # hr_chunk_filters, or None if only zarr can decode the chunks

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(len(each) - 1 for each in self.edges)

    @property
    def per_file(self) -> tuple[int, ...]:
        return self.sharding.shape if self.sharding else (1,) * len(self.edges)

    @property
    def file_grid(self) -> tuple[int, ...]:
        return tuple(-(-count // n) for count, n in zip(self.grid, self.per_file, strict=True))

    def region_of(self, position: Sequence[int]) -> tuple[slice, ...]:
        """The part of the array that is in the file at this position of the grid of files."""
        return tuple(
            slice(int(edges[at * n]), int(edges[min((at + 1) * n, len(edges) - 1)]))
            for edges, at, n in zip(self.edges, position, self.per_file, strict=True)
        )

    def chunk_files(self) -> NDArray[np.int32]:
        """The number of each chunk's file. Both are numbered row by row."""
        on_axes = [np.arange(count) // n for count, n in zip(self.grid, self.per_file, strict=True)]
        numbers = np.arange(math.prod(self.file_grid), dtype=np.int32).reshape(self.file_grid)
        return numbers[np.ix_(*on_axes)].ravel()

    def locate(self, members: Sequence[Member | None], indexes: Sequence[Any]) -> Positions:
        """Returns each chunk's offset and size in its member. `indexes` are those of shards."""
        if not self.sharding:
            for member in members:
                if member and not member.size:
                    raise DataError(f"{member.name} is damaged: it has no bytes")
            sizes = np.array([member.size if member else 0 for member in members], np.int64)
            return np.stack([np.zeros_like(sizes), sizes], axis=-1)
        chunks = np.zeros((*self.grid, 2), np.int64)
        for position, index in zip(np.ndindex(self.file_grid), indexes, strict=True):
            if index is not None:
                corners = zip(position, self.per_file, strict=True)
                part = chunks[tuple(slice(at * n, (at + 1) * n) for at, n in corners)]
                part[...] = index[tuple(map(slice, part.shape))]
        return chunks.reshape(-1, 2)


def _names(codecs: Sequence[Document]) -> list[str]:
    return [codec["name"].removeprefix("numcodecs.") for codec in codecs]


def _has_order(codec: Document, byte_order: str) -> bool:
    endian = codec.get("configuration", {}).get("endian")
    return codec["name"] == "bytes" and endian in (None, byte_order)


def _filters_of(compressors: Sequence[str]) -> int | None:
    if not compressors:
        return 0
    filters = _COMPRESSORS.get(compressors[0]) if len(compressors) == 1 else None
    return filters if filters and stored.can_decode(filters) else None


def _sharding_of(codecs: Sequence[Document], shape: Sequence[int]) -> Sharding | None:
    """Returns None unless the array has shards, with an index of the usual form."""
    if _names(codecs) != ["sharding_indexed"]:
        return None
    settings = codecs[0]["configuration"]
    first, *others = settings["index_codecs"]
    if not _has_order(first, "little") or [c["name"] for c in others] not in ([], ["crc32c"]):
        return None
    counts = tuple(a // b for a, b in zip(shape, settings["chunk_shape"], strict=True))
    if math.prod(counts) > MAX_CHUNKS:
        raise ValueError(f"its shards have over {MAX_CHUNKS:,} chunks, which is the limit")
    return Sharding(counts, settings["index_location"] == "start", bool(others))


def _edges(length: int, steps: int | Sequence[Any]) -> Positions:
    """A rectilinear grid lists the lengths of its chunks, or pairs of a length and a count."""
    if isinstance(steps, int):
        runs = [(steps, -(-length // max(steps, 1)))]
    else:
        runs = [(each, 1) if isinstance(each, int) else each for each in steps]
    if sum(count for _, count in runs) > MAX_CHUNKS:
        raise ValueError(f"it has over {MAX_CHUNKS:,} chunks, which is the limit")
    if sum(step * count for step, count in runs) < length:
        raise ValueError("its chunks do not cover it")
    ends = np.cumsum(np.repeat(*np.array(runs, np.int64).reshape(-1, 2).T))
    return np.concatenate([[0], ends[ends < length], [length] if length else []]).astype(np.int64)


def layout_of(array: Any) -> Layout:
    """For a zarr.Array. Raises ValueError if it is beyond the limits."""
    metadata, sharding, filters = array.metadata.to_dict(), None, None
    if metadata["zarr_format"] == 2:
        steps, compressor = metadata["chunks"], metadata["compressor"]
        is_by_row = metadata["order"] == "C" or array.ndim == 1
        if is_by_row and array.dtype.isnative and not metadata["filters"]:
            filters = _filters_of([compressor["id"]] if compressor else [])
    elif (grid := metadata["chunk_grid"])["name"] == "regular":
        steps, codecs = grid["configuration"]["chunk_shape"], metadata["codecs"]
        if sharding := _sharding_of(codecs, steps):
            steps, codecs = (codecs[0]["configuration"][key] for key in ("chunk_shape", "codecs"))
        if _has_order(codecs[0], sys.byteorder):
            filters = _filters_of(_names(codecs[1:]))
    else:
        steps = grid["configuration"]["chunk_shapes"]
    edges = tuple(itertools.starmap(_edges, zip(array.shape, steps, strict=True)))
    if filters is None:
        steps = [int(np.diff(each).max(initial=1)) for each in edges]
    elif filters and math.prod(steps) * array.dtype.itemsize > stored.MAX_CHUNK_BYTES:
        filters = None
    layout = Layout(edges, tuple(steps), sharding, filters)
    if math.prod(layout.grid) > MAX_CHUNKS or math.prod(layout.file_grid) > MAX_FILES:
        raise ValueError(f"it has over {MAX_CHUNKS:,} chunks or {MAX_FILES:,} files, the limits")
    return layout


def keys_of(metadata: Any, layout: Layout) -> list[str]:
    """The names of an array's files, within its folder."""
    return [metadata.encode_chunk_key(position) for position in np.ndindex(layout.file_grid)]
