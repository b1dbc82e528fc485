"""A dataset's files, and reading them with errors that name them."""

import contextlib
import dataclasses
import functools
import lzma
import os
import posixpath
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from headrace._errors import DataError
from headrace._io import stores, tasks
from headrace._io.client import ChangedError, FileState, TemporaryError
from headrace._io.pieces import PIECE_BYTES, Spans
from headrace._io.prefetch import Range, read_in_order
from headrace._io.remote_file import RemoteFile
from headrace._io.stores import Entry, Store

__all__ = [
    "CODECS",
    "FAILED_DOWNLOADS",
    "READ_ERRORS",
    "File",
    "Range",
    "Spans",
    "in_turn",
    "map_files",
    "sources_of",
]

T = TypeVar("T")

CODECS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
    ".xz": "xz",
}
_WEB_PAGE = "a web page, as a failed download leaves; download the file again"
# What a file is, if it begins with these bytes.
FAILED_DOWNLOADS = {
    b"version https://git-lfs": "a pointer of Git LFS; fetch the data with git lfs pull",
    b"<!DOCTYPE html": _WEB_PAGE,
    b"<!doctype html": _WEB_PAGE,
}
READ_ERRORS = (OSError, EOFError, ValueError, lzma.LZMAError, pa.ArrowException)


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """A file as it was when it was found. It holds no file descriptor.

    It is a folder if a format, such as Zarr, takes a folder as one file of a dataset.
    """

    _store: Store
    _entry: Entry
    folders: tuple[str, ...] = ()  # between the folder that the user named and the file
    text_keys: frozenset[str] = frozenset()  # the partition keys whose values are not integers
    split: str | None = None
    columns: tuple[str, ...] | None = None  # the columns that its manifest selects
    problem: str | None = None  # why it cannot be read; the error puts its name before this text
    _state: FileState = dataclasses.field(default_factory=FileState, compare=False, repr=False)

    @property
    def basename(self) -> str:
        return posixpath.basename(self._entry.key)

    @property
    def folder(self) -> str:
        """The key of its folder in the store."""
        return posixpath.dirname(self._entry.key)

    def missing(self, basename: str, problem: str) -> "File":
        """A file that is missing from this one's folder. It raises only if its split is read."""
        entry = Entry(posixpath.join(self.folder, basename), False, -1, 0)
        return dataclasses.replace(self, _entry=entry, problem=problem)

    @property
    def name(self) -> str:
        """Its absolute path, or its URL without secrets."""
        return self._store.name(self._entry.key)

    @property
    def size(self) -> int:
        return self._entry.size

    @property
    def modified_ns(self) -> int:
        return self._entry.modified_ns

    @property
    def is_folder(self) -> bool:
        return self._entry.is_folder

    @property
    def has_listings(self) -> bool:
        return self._store.has_listings

    def _key_of(self, path: str) -> str:
        path = path if self.has_listings else urllib.parse.quote(path)
        return posixpath.join(self._entry.key, path).rstrip("/")

    def child(self, path: str) -> "File | None":
        """The file at a path within this folder. Raises DataError unless it is there or absent."""
        key = self._key_of(path)
        try:
            entry = self._store.entry(key)
        except (FileNotFoundError, NotADirectoryError):
            if self.is_local and os.path.islink(key):
                raise DataError(f"{key} has vanished: it is a broken link") from None
            return None
        except READ_ERRORS as error:
            cause = self._store.explain(error)
            raise DataError(f"cannot read {self._store.name(key)}: {cause}") from error
        if entry.is_folder:
            raise DataError(f"{self._store.name(key)} should be a file, but is a folder")
        return File(self._store, entry)

    def listed(self, path: str, *, recursive: bool) -> dict[str, "File"]:
        """What a folder within this one holds, by the paths from there."""
        store, key = self._store, self._key_of(path)

        def find() -> Iterable[Entry]:
            try:
                return list(store.descendants(key) if recursive else store.children(key))
            except FileNotFoundError:  # an object store has no empty folders
                return []

        return {each.key[len(key) :].lstrip("/"): File(store, each) for each in self._call(find)}

    @property
    def tag(self) -> str:
        """Changes with the contents, as an ETag does; empty if unknown. Call `identity` first."""
        return self._state.tag

    def with_suffix(self, suffix: str) -> "File | None":
        """The file with this suffix added to the name, or None. A store may deny a missing key."""
        try:
            return File(self._store, self._store.entry(self._entry.key + suffix))
        except TemporaryError as error:
            cause = self._store.explain(error)
            raise DataError(f"cannot tell whether {self.name}{suffix} exists: {cause}") from error
        except (OSError, DataError):
            return None

    @property
    def codec(self) -> str | None:
        """The compression of a text file, according to its name."""
        return CODECS.get(os.path.splitext(self.name)[1].lower()) if self.size else None

    @property
    def is_local(self) -> bool:
        return isinstance(self._store, stores.Local)

    @property
    def partitions(self) -> dict[str, str | None]:
        """The keys and values of the key=value folders below the folder that the user named."""
        pairs = [name.split("=", 1) for name in self.folders if "=" in name[1:]]
        unquote = urllib.parse.unquote
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

    def key_type(self, key: str) -> pa.DataType:
        return pa.string() if key in self.text_keys else pa.int64()

    def identity(self) -> tuple[str, int, int | str]:
        """Returns the name, size and version of the file. Raises DataError if it has changed."""
        now = self._call(self._check)
        return self.name, now.size, now.modified_ns or now.tag

    def read(self, action: Callable[[pa.NativeFile], T]) -> T:
        """Returns the result of `action` on the open file."""

        def read_once() -> T:
            with self.open() as opened:
                return action(opened)

        return self.attempt(read_once)

    def read_bytes(self, start: int, end: int) -> pa.Buffer:
        """Returns exactly those bytes."""

        def read_once() -> pa.Buffer:
            with self.open([(start, end)]) as opened:
                opened.seek(start)
                if (data := opened.read_buffer(end - start)).size < end - start:
                    raise EOFError("the file ends too soon")
                return data

        return self.attempt(read_once)

    def open(self, spans: Spans = ()) -> pa.NativeFile:
        """Opens a handle that lasts for several reads. Open it and use it only inside `attempt`.

        `spans` are the parts that will be read, each from its start to its end.
        """
        if self.is_local:
            return pa.OSFile(os.fsencode(self._entry.key))
        return pa.PythonFile(RemoteFile(self, spans), "r")

    def fetch(self, start: int, end: int) -> pa.Buffer:
        """Requests bytes of a remote file. They are of the version that was found."""
        store = self._store
        assert isinstance(store, stores.Remote)
        return self._call(lambda: store.read(self._entry, self._state, start, end))

    def attempt(self, action: Callable[[], T]) -> T:
        """Calls `action`, which reads this file. Raises DataError if the file has changed."""

        def checked() -> T:
            try:
                result = action()
            except READ_ERRORS:
                self._check()  # a changed file is the better explanation
                self._refuse_failed_download()
                raise
            self._check()
            return result

        return self._call(checked if self.is_local else action)  # `fetch` makes its own checks

    def changed(self) -> DataError:
        return DataError(f"{self.name} has changed since the table was opened")

    def _check(self) -> Entry:
        if self.is_folder:  # only its files have versions
            if self.is_local:
                self._store.entry(self._entry.key)
            return Entry(self._entry.key, True, 0, 0)
        if isinstance(self._store, stores.Remote):
            return self._store.current(self._entry, self._state)
        if (now := self._store.entry(self._entry.key)) != self._entry:
            raise ChangedError
        return now

    def _refuse_failed_download(self) -> None:
        head = b""
        with contextlib.suppress(OSError), self.open() as opened:  # a folder cannot be opened
            head = opened.read(max(map(len, FAILED_DOWNLOADS)))
        for start, kind in FAILED_DOWNLOADS.items():
            if head.startswith(start):
                raise DataError(f"cannot read {self.name}: it is {kind}") from None

    def _call(self, action: Callable[[], T]) -> T:
        try:
            return action()
        except DataError:
            raise
        except ChangedError:
            raise self.changed() from None
        except FileNotFoundError:
            raise DataError(f"{self.name} has vanished") from None
        except MemoryError as error:  # the cause may also be a damaged length
            raise DataError(f"cannot read {self.name}: out of memory: {error}") from error
        except READ_ERRORS as error:
            raise DataError(f"cannot read {self.name}: {self._store.explain(error)}") from error


def map_files(files: Sequence[File], action: Callable[[int], T]) -> Iterator[T]:
    """Yields `action(n)` for each file number n. Remote files are handled on several threads."""
    numbers = range(len(files))
    if all(file.is_local for file in files):
        return map(action, numbers)
    return tasks.in_order(functools.partial(action, number) for number in numbers)


def in_turn(files: Sequence[File], action: Callable[[File], T]) -> Iterator[T]:
    """Attempts `action` on one file after another, while the starts of the next are fetched."""

    def start_of(number: int) -> list[Range]:
        return [] if files[number].is_local else [Range(files[number], 0, PIECE_BYTES)]

    def attempt(number: int) -> T:
        return files[number].attempt(functools.partial(action, files[number]))

    return read_in_order(range(len(files)), start_of, attempt)


def sources_of(files: Sequence[File]) -> list[Any]:
    """Describes the files for `Storage.sources`."""
    return list(map_files(files, lambda n: [files[n].identity(), [*files[n].partitions.items()]]))
