"""An HDF5 file as a tree. h5py finds the chunks, and reads only what C cannot."""

import contextlib
import functools
import io
import math
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._formats.cells.hdf5_remote import MetadataReader
from headrace._formats.cells.stored import BLOSC, DEFLATED, SHUFFLED, ZSTD, Stored, can_decode
from headrace._formats.cells.tree import (
    MAX_CHUNKS,
    Array,
    Node,
    RowSpans,
    Tree,
    UnreadableError,
    cut_spans,
    number_type,
)
from headrace._io import forks, prefetch
from headrace._io.files import File, Range

_FILTERS = {
    h5py.h5z.FILTER_SHUFFLE: SHUFFLED,
    h5py.h5z.FILTER_DEFLATE: DEFLATED,
    32001: BLOSC,
    32015: ZSTD,
}
H5PY_CACHE_BYTES = 32 << 20

forks.decoding.register()  # h5py takes its lock before a fork


@functools.cache
def _register_plugins() -> None:
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401  (it brings zstd and other filters)


def _filters_of(dataset: h5py.Dataset) -> list[tuple[Any, ...]]:
    """The id, the flags and the settings of each filter, in order."""
    plist = dataset.id.get_create_plist()
    return [plist.get_filter(i)[:3] for i in range(plist.get_nfilters())]


def _list_chunks(root: h5py.File, dataset: h5py.Dataset) -> NDArray[np.int64] | None:
    """The offset, the size and the skipped filters of each chunk; None if h5py must find them."""
    plist = dataset.id.get_create_plist()
    is_here = (
        dataset.size
        and dataset.file.filename == root.filename
        and plist.get_layout() in (h5py.h5d.CONTIGUOUS, h5py.h5d.CHUNKED)
        and plist.get_external_count() == 0
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)
        and dataset.fillvalue == 0
        and dataset.file.userblock_size == 0  # versions differ on whether offsets count it
    )
    if not is_here:
        return None
    if dataset.chunks is None:
        offset = dataset.id.get_offset()
        return np.array([[offset, dataset.id.get_storage_size(), 0]], np.int64) if offset else None
    if dataset.maxshape[0] is not None and None in dataset.maxshape:
        return None  # HDF5 reports wrong chunk positions if only the columns can grow
    grid = -(-np.array(dataset.shape) // dataset.chunks)
    if grid.prod(dtype=float) > MAX_CHUNKS or not hasattr(dataset.id, "chunk_iter"):
        return None
    chunks, found = np.zeros((*grid, 3), np.int64), []
    dataset.id.chunk_iter(lambda c: found.append((c.byte_offset, c.size, c.filter_mask, *c[0])))
    listed = np.array(found, np.uint64).astype(np.int64).reshape(-1, 3 + dataset.ndim)
    listed = listed[(listed[:, 3:] < dataset.shape).all(axis=1)]
    chunks[tuple((listed[:, 3:] // dataset.chunks).T)] = listed[:, :3]
    return chunks


def _read_at(opened: pa.NativeFile, offset: int, size: int) -> pa.Buffer:
    opened.seek(offset)
    if (data := opened.read_buffer(size)).size < size:
        raise OSError("the file ends too soon")
    return data


class _Dataset(Array):
    """A dataset that h5py reads."""

    def __init__(self, file: File, name: str, dataset: h5py.Dataset) -> None:
        self._file, self._name = file, name
        self.dtype, self.shape = number_type(dataset.name, dataset.dtype), dataset.shape
        self._chunk_shape: tuple[int, ...] = dataset.chunks or dataset.shape
        self._filters = _filters_of(dataset)
        self.decoded_rows = self._chunk_shape[0] if self._filters else 1

    def identity(self) -> Any:
        return self._file.identity()

    @contextlib.contextmanager
    def open(self, spans: RowSpans) -> Iterator[Stored]:
        with Hdf5Tree(self._file).open() as root:
            yield self._stored(read=functools.partial(self._read, root[self._name]))

    def _read(self, dataset: h5py.Dataset, first: int, count: int) -> NDArray[Any]:
        try:
            return np.ascontiguousarray(dataset[first : first + count], self.dtype)
        except OSError as error:
            step = self._chunk_shape[0]
            with contextlib.suppress(OSError):  # h5py does not say which chunk it was
                for start in range(first - first % step, first + count, step):
                    first = max(first, start)
                    dataset[first]
            raise UnreadableError(str(error), first) from error


class _Located(_Dataset):
    """A dataset whose chunks have been listed. A contiguous dataset is one chunk."""

    def __init__(
        self, file: File, name: str, dataset: h5py.Dataset, chunks: NDArray[np.int64]
    ) -> None:
        super().__init__(file, name, dataset)
        self._chunks = chunks.reshape(len(chunks), -1, 3)  # by row and column
        self._edges = np.arange(len(chunks) + 1) * self._chunk_shape[0]
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self._reads_parts = not self._filters and self._chunk_shape[1:] == self.shape[1:]

    def remote_ranges(self, spans: RowSpans) -> list[Range]:
        numbers, rows = cut_spans(spans, self._edges)
        within = rows - self._edges[numbers, None]
        offsets, sizes, _ = self._chunks[numbers].reshape(-1, 3).T
        parts = within.T * self._row_bytes if self._reads_parts else (0, sizes)
        starts, ends = ((offsets + each)[sizes > 0].tolist() for each in parts)
        return [Range(self._file, *each) for each in zip(starts, ends, strict=True)]

    @contextlib.contextmanager
    def _open_remote(self, spans: RowSpans) -> Iterator[pa.NativeFile]:
        ranges = self.remote_ranges(spans)
        with prefetch.fetching(ranges), self._file.open([each[1:] for each in ranges]) as opened:
            yield opened


class _ForC(_Located):
    """A dataset that the C library decodes."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        skipped = self._chunks[..., 2].copy()  # one bit for each filter that a chunk skips
        bits = (_FILTERS[each[0]] for each in self._filters)
        self._chunks[..., 2] = sum(bit * (~skipped >> n & 1) for n, bit in enumerate(bits))

    @staticmethod
    def can_read(dataset: h5py.Dataset) -> bool:
        filters = [_FILTERS.get(each[0], 0) for each in _filters_of(dataset)]
        codecs = filters[1:] if filters[:1] == [SHUFFLED] else filters
        return (
            codecs in ([], [DEFLATED], [ZSTD], [BLOSC])
            and can_decode(sum(codecs))
            and dataset.dtype == number_type(dataset.name, dataset.dtype)
        )

    @contextlib.contextmanager
    def open(self, spans: RowSpans) -> Iterator[Stored]:
        rows, columns = (*self._chunk_shape, 0)[:2]
        stored = self._stored(chunk_rows=rows, chunk_columns=columns, chunks=self._chunks)
        if self._file.is_local:
            with open(self._file.name, "rb", buffering=0) as local:
                yield stored._replace(fd=local.fileno())
        else:
            with self._open_remote(spans) as remote:
                yield stored._replace(fetch=lambda _, offset, size: _read_at(remote, offset, size))


class _RemoteChunks(_Located):
    """h5py decodes the fetched chunks from a file in memory, so it never waits for the network."""

    def __init__(
        self, file: File, name: str, dataset: h5py.Dataset, chunks: NDArray[np.int64]
    ) -> None:
        super().__init__(file, name, dataset, chunks)
        self._file_type: np.dtype[Any] = dataset.dtype
        self._reads_parts = False

    def _create(self, root: h5py.File) -> h5py.h5d.DatasetID:
        plist = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        plist.set_chunk(self._chunk_shape)
        for each in self._filters:
            plist.set_filter(*each)
        space = h5py.h5s.create_simple(self.shape, (h5py.h5s.UNLIMITED,) * len(self.shape))
        kind = h5py.h5t.py_create(self._file_type, logical=True)
        return h5py.h5d.create(root.id, b"copy", kind, space, plist)

    @contextlib.contextmanager
    def open(self, spans: RowSpans) -> Iterator[Stored]:
        _register_plugins()
        with h5py.File(io.BytesIO(), "w", rdcc_nbytes=H5PY_CACHE_BYTES) as root:
            copy = self._create(root)
            with self._open_remote(spans) as opened:
                for row in np.unique(cut_spans(spans, self._edges)[0]).tolist():
                    for column, (offset, size, skipped) in enumerate(self._chunks[row].tolist()):
                        corner = [
                            n * step
                            for n, step in zip((row, column), self._chunk_shape, strict=False)
                        ]
                        if size:
                            copy.write_direct_chunk(corner, _read_at(opened, offset, size), skipped)
            copy.close()  # an open dataset misreads which filters its last chunk skips
            yield self._stored(read=functools.partial(self._read, root["copy"]))


class Hdf5Tree(Tree):
    @contextlib.contextmanager
    def open(self) -> Iterator[Node]:
        _register_plugins()
        with contextlib.ExitStack() as stack:
            source: Any = self.file.name
            if not self.file.is_local:
                opened = stack.enter_context(self.file.open())
                source = stack.enter_context(MetadataReader(self.file, opened))
            try:
                root = stack.enter_context(h5py.File(source, "r", rdcc_nbytes=H5PY_CACHE_BYTES))
            except OSError as error:
                if "file signature not found" not in str(error):
                    raise
                raise OSError(
                    "it is not an h5ad file, because it has no HDF5 signature. Decompress it if it "
                    "is compressed, or use read_arrow if it is a cache"
                ) from None
            yield root

    def array(self, root: Node, name: str) -> Array:
        file, dataset = self.file, root[name]
        if _ForC.can_read(dataset) and (chunks := _list_chunks(root, dataset)) is not None:
            return _ForC(file, name, dataset, chunks)
        for each, *_ in _filters_of(dataset):
            if not h5py.h5z.filter_avail(each):
                raise DataError(f"it needs HDF5's filter {each}; installing hdf5plugin adds most")
        if file.is_local or not dataset.chunks or (chunks := _list_chunks(root, dataset)) is None:
            return _Dataset(file, name, dataset)
        return _RemoteChunks(file, name, dataset, chunks)
