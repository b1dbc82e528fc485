"""Finds the file that a range of this process's memory is mapped from, and maps it again."""

import bisect
import dataclasses
import functools
import os
import stat
from typing import NamedTuple

import pyarrow as pa

from headrace._errors import DataError


@dataclasses.dataclass(frozen=True)
class MappedFile:
    """A file as it was when it was found."""

    path: str
    size: int
    modified_ns: int

    def is_unchanged(self) -> bool:
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        return (status.st_size, status.st_mtime_ns) == (self.size, self.modified_ns)

    def map(self) -> pa.Buffer:
        advice = "make the table again, or copy its arrays into memory before pickling it"
        try:
            with pa.memory_map(self.path) as opened:
                whole = opened.read_buffer()
        except OSError as error:
            raise DataError(f"{self.path} cannot be mapped again: {error}; {advice}") from None
        if not self.is_unchanged():
            raise DataError(f"{self.path} has changed since its table was pickled; {advice}")
        return whole


class Span(NamedTuple):
    file: MappedFile
    offset: int
    size: int


class _Region(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: str


def _region_in(line: bytes) -> _Region | None:
    """Parses a line of /proc/self/maps. Returns None if the memory may differ from its file."""
    addresses, permissions, offset, _, inode, *rest = line.split(maxsplit=5)
    path = os.fsdecode(rest[0]) if rest else ""
    is_copy_on_write = permissions.endswith(b"p")
    is_shared_memory = path.startswith("/dev/shm/")  # torch's, for one, is freed with its owner
    if not path.startswith("/") or (b"w" in permissions and (is_copy_on_write or is_shared_memory)):
        return None
    start, end = (int(address, 16) for address in addresses.split(b"-"))
    return _Region(start, end, int(offset, 16), int(inode), path)


def _file_of(region: _Region) -> MappedFile | None:
    """Returns None if the file has been deleted or replaced."""
    try:
        status = os.stat(region.path)
    except OSError:
        return None
    if status.st_ino != region.inode or not stat.S_ISREG(status.st_mode):
        return None
    return MappedFile(region.path, status.st_size, status.st_mtime_ns)


class Mappings:
    """The current mappings, from the kernel, because pyarrow's buffers do not know their file."""

    def __init__(self) -> None:
        with open("/proc/self/maps", "rb") as maps:
            self._regions = list(filter(None, map(_region_in, maps.read().splitlines())))
        self._file_of = functools.cache(_file_of)

    def find(self, address: int, size: int) -> Span | None:
        after = bisect.bisect_right(self._regions, address, key=lambda region: region.start)
        if not (size and after) or address + size > (region := self._regions[after - 1]).end:
            return None
        file = self._file_of(region)
        return Span(file, region.offset + address - region.start, size) if file else None
