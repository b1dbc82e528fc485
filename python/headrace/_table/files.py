"""Finding the files that a path stands for, and reading them with errors that name them."""

import concurrent.futures
import dataclasses
import fnmatch
import functools
import os
import posixpath
import re
import urllib.parse
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from headrace._errors import DataError
from headrace._table import stores
from headrace._table.stores import Entry, Store

T = TypeVar("T")
OnePath = str | os.PathLike[str]
Paths = OnePath | Iterable[OnePath]

# How long a failing server is waited for. One that has never answered is more likely a mistake.
READ_SECONDS = 60.0
FIND_SECONDS = 2.0
SIDE_BY_SIDE = 16

CODECS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
}
_WILDCARD = re.compile(r"[*?[]")
_FAULTS = (OSError, EOFError, ValueError, pa.ArrowException)


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """A file as it was when it was found. It holds no handle."""

    _store: Store
    _entry: Entry
    _folders: str  # between the folder that was asked for and the file

    @property
    def name(self) -> str:
        """Its absolute path, or its URL without secrets."""
        return self._store.name(self._entry.key)

    @property
    def size(self) -> int:
        return self._entry.size

    @property
    def codec(self) -> str | None:
        """With which a text file is compressed, going by its name."""
        return CODECS.get(os.path.splitext(self.name)[1].lower()) if self.size else None

    @property
    def is_local(self) -> bool:
        return isinstance(self._store, stores.Local)

    @property
    def partitions(self) -> dict[str, str | None]:
        """From folders named key=value, below the one that was asked for."""
        pairs = [name.split("=", 1) for name in self._folders.split("/") if "=" in name[1:]]
        unquote = urllib.parse.unquote
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

    def identity(self) -> tuple[str, int, int]:
        """Plain values that change when it does. A DataError if it has, since it was found."""
        now = self._explained(self._check)
        return self.name, now.size, now.modified_ns

    def read(self, action: Callable[[pa.NativeFile], T]) -> T:
        """What the action makes of the open file. It may be called again after a failure."""

        def read_once() -> T:
            with self.open() as opened:
                return action(opened)

        return self.attempt(read_once)

    def open(self) -> pa.NativeFile:
        """For a handle that outlasts one read; it is opened and used within `attempt`."""
        return self._store.open(self._entry.key)

    def attempt(self, action: Callable[[], T]) -> T:
        """Calls what reads this file, and vouches that it was still the same file."""

        def checked() -> T:
            try:
                result = action()
            except _FAULTS as error:
                if not stores.is_of_the_network(error):
                    self._check()  # which would be the cause
                raise
            self._check()
            return result

        return self._explained(checked)

    def _check(self) -> Entry:
        now = self._store.entry(self._entry.key)
        if not self._store.is_same(now, self._entry):
            raise DataError(f"{self.name} has changed since the table was opened") from None
        return now

    def _explained(self, action: Callable[[], T]) -> T:
        try:
            return self._store.persist(action, READ_SECONDS)
        except DataError:
            raise
        except FileNotFoundError:
            raise DataError(f"{self.name} has vanished") from None
        except MemoryError as error:  # a damaged length is as likely as a real shortage
            raise DataError(f"cannot read {self.name}: out of memory: {error}") from error
        except _FAULTS as error:
            raise DataError(f"cannot read {self.name}: {str(error).strip()}") from error


def for_each(files: Sequence[File], action: Callable[[int], T]) -> Iterator[T]:
    """The result for each file's number; several are sought at once, to hide a network's delay."""
    numbers = range(len(files))
    if all(file.is_local for file in files):
        yield from map(action, numbers)
        return
    with concurrent.futures.ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        for first in numbers[:: 4 * SIDE_BY_SIDE]:
            yield from pool.map(action, numbers[first : first + 4 * SIDE_BY_SIDE])


def sources_of(files: Sequence[File]) -> list[Any]:
    """For `Storage.sources`."""
    return list(for_each(files, lambda n: [files[n].identity(), [*files[n].partitions.items()]]))


def _below(store: Store, folder: Entry) -> list[Entry]:
    return [
        entry
        for entry in store.descendants(folder.key)
        if not any(map(stores.is_hidden, entry.key[len(folder.key) :].split("/")))
    ]


def _matches(store: Store, entry: Entry, pattern: Sequence[str]) -> Iterator[Entry]:
    """Everything that the pattern leads to from there, with all that is in such folders."""
    if not pattern:
        yield from _below(store, entry) if entry.is_folder else [entry]
    elif entry.is_folder and pattern[0] == "**":
        for folder in [entry, *(each for each in _below(store, entry) if each.is_folder)]:
            yield from _matches(store, folder, pattern[1:])
    elif entry.is_folder:
        for child in store.children(entry.key):
            name = posixpath.basename(child.key)
            is_visible = stores.is_hidden(pattern[0]) or not stores.is_hidden(name)
            if is_visible and fnmatch.fnmatchcase(name, pattern[0]):
                yield from _matches(store, child, pattern[1:])


def _find(store: Store, key: str, suffixes: tuple[str, ...]) -> list[File]:
    pattern: list[str] = []
    base = key
    while True:  # a name that exists is no pattern, whatever is in it
        try:
            top = store.entry(base)
            break
        except (FileNotFoundError, NotADirectoryError):
            if not _WILDCARD.search(base):
                raise FileNotFoundError(f"there is no {store.name(base)}") from None
            base, last = posixpath.split(base)
            pattern.insert(0, last)
    found = {entry for entry in _matches(store, top, pattern) if not entry.is_folder}
    chosen = {entry for entry in found if entry.key.lower().endswith(suffixes)}
    if not chosen and (pattern or not top.is_folder):  # asked for by name, whatever that is
        chosen = found
    if not chosen:
        kinds = "" if pattern else f" named *{' or *'.join(suffixes)}"
        raise FileNotFoundError(f"there are no files{kinds} at {store.name(key)}")
    if broken := [entry.key for entry in chosen if entry.size < 0]:
        raise DataError(f"{store.name(min(broken))} has vanished: it is a link to nothing")
    return [File(store, each, posixpath.dirname(each.key)[len(base) :]) for each in sorted(chosen)]


def find_files(
    path: Paths, suffixes: str | Iterable[str], storage_options: Mapping[str, Any] | None = None
) -> list[File]:
    """The files of a path, folder, glob or URL, sorted; or those of each in a list, in turn.

    In folders, only names with one of the suffixes count, and none that begins with "." or "_".
    Finding none is a FileNotFoundError.
    """
    is_one = isinstance(path, str | bytes | os.PathLike) or not isinstance(path, Iterable)
    paths: list[Any] = [path] if is_one else list(path)  # type: ignore[arg-type]
    if not paths or "" in paths:
        raise ValueError("the path, or the list of paths, is empty")
    if isinstance(path, set | frozenset):  # whose order differs between ranks
        paths.sort()
    endings = (suffixes,) if isinstance(suffixes, str) else tuple(suffixes)
    files = []
    for each in paths:
        store, key = stores.locate(os.fsdecode(each), storage_options or {})
        try:
            files += store.persist(functools.partial(_find, store, key, endings), FIND_SECONDS)
        except (FileNotFoundError, DataError):
            raise
        except _FAULTS as error:
            raise DataError(f"cannot read {store.name(key)}: {error}") from error
    return files
