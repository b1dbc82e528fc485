"""Lists the folders of a store, and matches globs there."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from headrace._io import tasks
from headrace._io.files import File
from headrace._io.stores import Entry, Remote, Store, is_hidden

T = TypeVar("T")

_WILDCARD = re.compile(r"[*?[]")


class Listing:
    """Lists each folder only once, because a listing is a request to an object store."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._folders: dict[str, dict[str, Entry]] = {}
        self._answers: dict[tuple[Any, str], tasks.Task[Any]] = {}

    def _task(self, request: Callable[[str], T], key: str) -> tasks.Task[T]:
        return self._answers.setdefault(
            (request.__name__, key), tasks.Task(functools.partial(request, key))
        )

    def _ask(self, request: Callable[[str], T], key: str) -> T:
        return self._task(request, key).result() if self._answers else request(key)

    def ask_early(self, key: str, neighbours: Callable[[str], Sequence[str]]) -> None:
        """Starts the requests that a search at this path is likely to make one after another.

        `neighbours` gives the keys that are looked up for a folder. Call `cancel` afterwards.
        """
        store, folders = self.store, [key]
        if not (isinstance(store, Remote) and store.has_listings):
            return
        while _WILDCARD.search(folders[-1]):
            folders.append(posixpath.dirname(folders[-1]))
        if folders == [key]:
            if "." in posixpath.basename(key):  # it is probably a file
                return
            self._task(store.descendants, key).start()
        for each in (*folders, *neighbours(folders[-1])):
            self._task(store.entry, each).start()

    def cancel(self) -> None:
        for task in self._answers.values():
            task.cancel()

    def is_searched(self, entry: Entry) -> bool:
        """Whether it is a folder that may hold files of the dataset."""
        return entry.is_folder

    def entry(self, key: str) -> Entry:
        return self._ask(self.store.entry, key)

    def children(self, folder: str) -> dict[str, Entry]:
        """Returns the folder's entries by name, including hidden ones."""
        if folder not in self._folders:
            found = self.store.children(folder)
            self._folders[folder] = {posixpath.basename(each.key): each for each in found}
        return self._folders[folder]

    def file(self, folder: str, name: str) -> File | None:
        entry = self.children(folder).get(name)
        return None if entry is None or entry.is_folder else File(self.store, entry)

    def below(self, folder: Entry) -> list[Entry]:
        """Returns the entries at any depth, except hidden ones."""
        visible = []
        for entry in self._ask(self.store.descendants, folder.key):
            parent, name = posixpath.split(entry.key)
            self._folders.setdefault(parent, {})[name] = entry
            if not any(map(is_hidden, entry.key[len(folder.key) :].split("/"))):
                visible.append(entry)
        return visible

    def start_of(self, key: str) -> tuple[Entry, list[str]]:
        """Splits a path into the part that exists and the components of the glob after it."""
        pattern: list[str] = []
        while True:  # an existing name is not a pattern, even if it contains wildcards
            try:
                return self.entry(key), pattern
            except (FileNotFoundError, NotADirectoryError):
                if not _WILDCARD.search(key):
                    raise FileNotFoundError(f"there is no {self.store.name(key)}") from None
                key, last = posixpath.split(key)
                pattern.insert(0, last)

    def _matches(self, entry: Entry, pattern: Sequence[str]) -> Iterator[Entry]:
        if not self.is_searched(entry):
            yield from [] if pattern else [entry]
        elif not pattern:
            yield from self.below(entry)
        elif pattern[0] == "**":
            for folder in [entry, *filter(self.is_searched, self.below(entry))]:
                yield from self._matches(folder, pattern[1:])
        else:
            for name, child in self.children(entry.key).items():
                is_visible = is_hidden(pattern[0]) or not is_hidden(name)
                if is_visible and fnmatch.fnmatchcase(name, pattern[0]):
                    yield from self._matches(child, pattern[1:])

    def files(self, start: Entry, pattern: Sequence[str]) -> list[Entry]:
        """Returns the matching files and all files in the matching folders, sorted."""
        return sorted(
            {entry for entry in self._matches(start, pattern) if not self.is_searched(entry)}
        )
