"""Where files are stored: on this machine, or in a remote store."""

import dataclasses
import os
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from headrace._io import locations
from headrace._io.client import Entry
from headrace._io.credentials import redacted
from headrace._io.remote import Remote

__all__ = ["Entry", "Local", "Remote", "Store", "cache_folder", "is_hidden", "local_path", "locate"]


def is_hidden(name: str) -> bool:
    """As in Spark, a partition's key may begin with an underscore."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


@dataclasses.dataclass(frozen=True)
class Local:
    """The local file system. Its keys are absolute paths."""

    has_listings = True

    def name(self, key: str) -> str:
        return key

    def resolved(self, key: str) -> str:
        return os.path.realpath(key)

    def entry(self, key: str) -> Entry:
        found = os.stat(key)
        return Entry(key, stat.S_ISDIR(found.st_mode), found.st_size, found.st_mtime_ns)

    def children(self, key: str) -> list[Entry]:
        """A broken link is listed with a size of -1, so that the missing file raises an error."""
        paths = [os.path.join(key, name) for name in os.listdir(key)]
        return [self.entry(p) if os.path.exists(p) else Entry(p, False, -1, 0) for p in paths]

    def descendants(self, key: str, above: tuple[str, ...] = ()) -> Iterator[Entry]:
        if (real := self.resolved(key)) in above:
            return
        for child in self.children(key):
            yield child
            if child.is_folder and not is_hidden(os.path.basename(child.key)):
                yield from self.descendants(child.key, (*above, real))

    def explain(self, error: BaseException) -> str:
        return str(error).strip()


Store = Local | Remote


def locate(path: str, options: Mapping[str, Any], filesystem: Any = None) -> tuple[Store, str]:
    """Returns the store of a path or URL, and its key there. Local paths ignore the options."""
    remote, key = locations.find(path, options, filesystem)
    return (remote, key) if remote else (Local(), os.path.abspath(key))


def local_path(path: str | os.PathLike[str], requirement: str) -> str:
    """Expands "~". For a URL or an empty path, raises a ValueError that states the requirement."""
    name = os.fsdecode(path)
    if not name or "://" in name:
        raise ValueError(f"{requirement}, but got {redacted(name)!r}")
    return os.path.expanduser(name)


def cache_folder() -> str | None:
    """Where headrace keeps files for this user. Returns None if the user has no home folder."""
    root = os.environ.get("XDG_CACHE_HOME", "")
    root = root if os.path.isabs(root) else os.path.expanduser("~/.cache")
    return os.path.join(root, "headrace") if os.path.isabs(root) else None
