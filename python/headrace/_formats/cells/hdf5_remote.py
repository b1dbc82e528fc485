"""A remote HDF5 file for h5py, whose many small reads need few round trips.

HDF5 goes back and forth in its metadata, so recent pages of the file are kept. It also reads the
nodes of a chunk index one after another, and a large matrix has thousands, spread over the file.
So when it reads an inner node, all children of that node are requested.
"""

import collections
import io
import itertools
import struct
from typing import Any

import pyarrow as pa

from headrace._io.files import File
from headrace._io.pieces import Piece

PAGE_BYTES = 256 << 10  # larger reads are passed on
MOST_PAGES = 128
PAGES_AHEAD = 8  # at most; as many as there are pages just before

_HEADER = struct.Struct("<4sBBH16x")  # of a version 1 B-tree: signature, type, level, children
_OF_CHUNKS = 1
_MOST_CHILDREN = 64  # HDF5's default
_ADDRESS = struct.Struct("<Q")


def _children(node: memoryview) -> list[int]:
    """The addresses in an inner node of a chunk index, which alternate with its keys."""
    room = len(node) - _HEADER.size - _MOST_CHILDREN * _ADDRESS.size
    key, rest = divmod(room, _MOST_CHILDREN + 1)
    if key <= 0 or rest:
        return []
    signature, kind, level, count = _HEADER.unpack_from(node)
    if (signature, kind) != (b"TREE", _OF_CHUNKS) or not level or count > _MOST_CHILDREN:
        return []
    offsets = (_HEADER.size + key + n * (key + _ADDRESS.size) for n in range(count))
    return [_ADDRESS.unpack_from(node, offset)[0] for offset in offsets]


class MetadataReader(io.RawIOBase):
    def __init__(self, file: File, opened: pa.NativeFile) -> None:
        self._file, self._opened = file, opened
        self._nodes: dict[tuple[int, int], Piece] = {}  # by their start and end
        self._pages: collections.OrderedDict[int, Piece] = collections.OrderedDict()

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return int(self._opened.seek(offset, whence))

    def _page(self, number: int) -> pa.Buffer:
        size, pages = self._file.size, self._pages
        before = itertools.takewhile(pages.__contains__, range(number - 1, -1, -1)[:PAGES_AHEAD])
        for each in range(number, min(number + 1 + len(list(before)), -(-size // PAGE_BYTES))):
            if each not in pages:
                pages[each] = Piece(
                    self._file, each * PAGE_BYTES, min((each + 1) * PAGE_BYTES, size)
                )
                pages[each].request()
        pages.move_to_end(number)
        while len(pages) > MOST_PAGES:
            pages.popitem(last=False)[1].discard()
        return pages[number].data()

    def _read(self, start: int, end: int) -> pa.Buffer | bytes:
        if piece := self._nodes.pop((start, end), None):
            return piece.data()
        if not 0 < end - start <= PAGE_BYTES:
            return self._opened.read_buffer(end - start)
        firsts = range(start - start % PAGE_BYTES, end, PAGE_BYTES)
        return b"".join(
            self._page(at // PAGE_BYTES)[max(start - at, 0) : end - at] for at in firsts
        )

    def readinto(self, buffer: Any, /) -> int:
        to, start = memoryview(buffer).cast("B"), self._opened.tell()
        size = max(min(len(to), self._file.size - start), 0)
        to[:size] = memoryview(self._read(start, start + size)).cast("B")
        self._opened.seek(start + size)
        for address in _children(to[:size]):
            if (end := address + size) <= self._file.size:
                self._nodes.setdefault((address, end), Piece(self._file, address, end)).request()
        return size

    def close(self) -> None:
        for piece in (*self._nodes.values(), *self._pages.values()):
            piece.discard()
        super().close()
