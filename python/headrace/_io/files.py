"""A dataset's files, and reading them with errors that name them."""

import concurrent.futures
import dataclasses
import lzma
import os
import posixpath
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import pyarrow as pa

from headrace._errors import DataError
from headrace._io import stores
from headrace._io.stores import Entry, Store

T = TypeVar("T")

READ_SECONDS = 60.0  # for which a failing server is tried again
SIDE_BY_SIDE = 16

CODECS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
    ".xz": "xz",
}
FAULTS = (OSError, EOFError, ValueError, lzma.LZMAError, pa.ArrowException)


@dataclasses.dataclass(frozen=True, slots=True)
class File:
    """A file as it was when it was found. It holds no handle."""

    _store: Store
    _entry: Entry
    folders: tuple[str, ...] = ()  # between the folder that was asked for and the file
    text_keys: frozenset[str] = frozenset()  # the dataset's partition keys that hold no integers
    split: str | None = None
    columns: tuple[str, ...] | None = None  # that its manifest has chosen
    fault: str | None = None  # the rest of a sentence that begins with its name

    @property
    def basename(self) -> str:
        return posixpath.basename(self._entry.key)

    @property
    def folder(self) -> str:
        """The key of its folder in the store."""
        return posixpath.dirname(self._entry.key)

    def missing(self, basename: str, fault: str) -> "File":
        """One that should be beside it. That is an error only if its split is read."""
        entry = Entry(posixpath.join(self.folder, basename), False, -1, 0)
        return dataclasses.replace(self, _entry=entry, fault=fault)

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
        pairs = [name.split("=", 1) for name in self.folders if "=" in name[1:]]
        unquote = urllib.parse.unquote
        return {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, value in pairs
        }

    def key_type(self, key: str) -> pa.DataType:
        return pa.string() if key in self.text_keys else pa.int64()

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
            except FAULTS as error:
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
        except FAULTS as error:
            raise DataError(f"cannot read {self.name}: {self._store.explain(error)}") from error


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
