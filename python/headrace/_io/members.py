"""The files within a folder or a zip, for a format such as Zarr that keeps its data in many."""

import abc
import contextlib
import functools
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._io.files import File, Range, map_files

MAX_UNPACKED_BYTES = 1 << 20  # of a compressed member that is unpacked again for each part of it
MAX_WHOLE_BYTES = 4 << 30  # of a compressed member that is unpacked in memory

_ZIP_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and the extras
_USUAL_EXTRAS = 128


class Member:
    """A file of a folder, as it was when it was found. It pickles, and any thread may use it."""

    crc32: int | None = None
    is_compressed = False

    def __init__(self, file: File) -> None:
        self.file = file  # that holds its bytes
        self.name = file.name
        self.size = file.size

    def offset(self) -> int:
        """Where its bytes begin in the file."""
        return 0

    def range_of(self, start: int, end: int) -> Range | None:
        """What `read` would fetch. It does no I/O."""
        return Range(self.file, start, end)

    def read(self, start: int, end: int) -> pa.Buffer:
        """Raises DataError if the file has changed. The bytes must be within the member."""
        return self.file.read_bytes(start, end)


class ZipMember(Member):
    def __init__(self, file: File, info: zipfile.ZipInfo) -> None:
        self.file, self.name, self.size = file, f"{file.name}/{info.filename}", info.file_size
        self.crc32, self.is_compressed = info.CRC, info.compress_type != zipfile.ZIP_STORED
        self._info = info
        self._offset: int | None = None
        self._unpacked: pa.Buffer | None = None
        self._lock = Lock()
        if info.flag_bits & 1:
            raise DataError(f"{self.name} is encrypted; unpack the archive")
        is_sound = self.is_compressed or info.compress_size == self.size
        if not (is_sound and 0 <= info.header_offset <= file.size - info.compress_size):
            raise DataError(f"{self.name} is damaged: its position or its size is wrong")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_unpacked": None}

    def offset(self) -> int:
        if self._offset is None:
            at = self._info.header_offset
            header = self.file.read_bytes(at, at + _ZIP_HEADER.size)
            signature, name, extras = _ZIP_HEADER.unpack(header)
            if signature != b"PK\3\4":
                raise DataError(f"{self.name} is damaged: it has no header")
            self._offset = at + _ZIP_HEADER.size + name + extras
        return self._offset

    def range_of(self, start: int, end: int) -> Range | None:
        info, offset = self._info, self._offset
        if self._unpacked is not None:
            return None
        if self.is_compressed:
            start, end = 0, info.compress_size
        if offset is not None:
            return Range(self.file, offset + start, offset + end)
        header = _ZIP_HEADER.size + len(info.filename.encode()) + _USUAL_EXTRAS
        at = info.header_offset
        return Range(self.file, at, min(at + header + end, self.file.size))

    def read(self, start: int, end: int) -> pa.Buffer:
        is_whole = end - start == self.size
        if not (self.is_compressed or is_whole):
            return self.file.read_bytes(self.offset() + start, self.offset() + end)
        is_small = self.size <= (MAX_WHOLE_BYTES if is_whole else MAX_UNPACKED_BYTES)
        if is_small and self._unpacked is None:
            return pa.py_buffer(self.file.attempt(self._read_whole)).slice(start, end - start)
        with self._lock:
            if self._unpacked is None:
                self._unpacked = self.file.attempt(self._unpack)
        return self._unpacked.slice(start, end - start)

    @contextlib.contextmanager
    def _open(self) -> Iterator[zipfile.ZipExtFile]:
        """zipfile decompresses the member, and checks its CRC-32."""
        start = self.offset()
        with self.file.open([(start, start + self._info.compress_size)]) as opened:
            opened.seek(start)
            try:
                with zipfile.ZipExtFile(opened, "r", self._info) as member:
                    yield member
                    if member.tell() != self.size:
                        raise EOFError("it ends too soon")
            except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
                raise DataError(f"cannot read {self.name}: {error}") from None

    def _read_whole(self) -> bytes:
        with self._open() as member:
            return member.read(self.size)

    def _unpack(self) -> pa.Buffer:
        """Into a file with no name. Its mapping holds no descriptor, and forks share it."""
        with self._open() as member, tempfile.TemporaryFile(prefix="headrace-") as copy:
            shutil.copyfileobj(member, copy, MAX_UNPACKED_BYTES)
            copy.flush()
            return pa.py_buffer(_core.MappedFile(b"/proc/self/fd/%d" % copy.fileno()))


class Container(abc.ABC):
    """Paths within it have slashes. Its methods raise DataError unless they can give an answer."""

    @abc.abstractmethod
    def find(self, path: str) -> Member | None: ...

    def find_all(self, folder: str, names: Sequence[str]) -> list[Member | None]:
        """For many of the files below one folder."""
        return [self.find(f"{folder}/{name}") for name in names]

    @abc.abstractmethod
    def children(self, folder: str) -> list[str]:
        """The names of its files and folders. There are none if they cannot be listed."""


class Folder(Container):
    def __init__(self, folder: File) -> None:
        self._folder = folder

    def find(self, path: str) -> Member | None:
        file = self._folder.child(path)
        return Member(file) if file else None

    def find_all(self, folder: str, names: Sequence[str]) -> list[Member | None]:
        root = self._folder
        if root.is_local or not root.has_listings:
            find = functools.partial(self._find_in, folder, names)
            return list(map_files([root] * len(names), find))
        files = root.listed(folder, recursive=True)
        return [Member(f) if (f := files.get(name)) and not f.is_folder else None for name in names]

    def _find_in(self, folder: str, names: Sequence[str], number: int) -> Member | None:
        return self.find(f"{folder}/{names[number]}")

    def children(self, folder: str) -> list[str]:
        root = self._folder
        return sorted(root.listed(folder, recursive=False)) if root.has_listings else []


def _directory_of(opened: pa.NativeFile) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(opened) as archive:
            return archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, pa.ArrowInvalid) as error:
        raise ValueError(f"it is not a whole zip archive: {error}") from None


class Zip(Container):
    """The outermost folder of an archive that holds a file with one of these names.

    If the archive has a name several times, the last counts.
    """

    def __init__(self, file: File, names: Sequence[str]) -> None:
        infos = {
            info.filename.removeprefix("./"): info
            for info in file.read(_directory_of)
            if not info.is_dir()
        }
        parts = (path.rpartition("/") for path in infos)
        tops = {folder + slash for folder, slash, name in parts if name in names}
        if not tops:
            raise DataError(f"{file.name} holds no {' or '.join(names)}")
        top = min(sorted(tops), key=len)
        if others := sorted(each for each in tops if not each.startswith(top)):
            raise DataError(f"{file.name} holds both {top} and {others[0]}; unpack the archive")
        self._file = file
        self._infos = {p[len(top) :]: info for p, info in infos.items() if p.startswith(top)}

    def find(self, path: str) -> Member | None:
        info = self._infos.get(path)
        return ZipMember(self._file, info) if info else None

    def children(self, folder: str) -> list[str]:
        start = f"{folder}/".lstrip("/")
        paths = (path[len(start) :] for path in self._infos if path.startswith(start))
        return sorted({path.partition("/")[0] for path in paths})
