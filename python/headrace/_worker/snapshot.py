"""Whether a dataset has changed since its workers got their copies of it."""

import collections
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace import _core
from headrace._base.references import Reader, Reference

# A budget counts words of memory: an array of up to 8 times that many bytes is read whole.
VALUE_BUDGET = 1 << 21
TOTAL_BUDGET = 1 << 23
MIN_BUDGET = 1 << 12
MAX_VALUES = 2048
MAX_REFERENCES = 256  # of one object


class _Record(NamedTuple):
    """What one path led to, and how it was read, so that it can be read in the same way again."""

    fingerprint: int
    budget: int
    max_entries: int  # the size of a cache, which may grow; otherwise -1
    # An object that has been replaced must not be mistaken for a new one at the same address.
    identity: Callable[[], object] | None
    was_followed: bool


def _identity(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def _entries_of_cache(path: str, value: Any) -> int:
    name = path.rpartition(".")[2].lower()
    is_cache = issubclass(type(value), dict) and "cache" in name
    return dict.__len__(value) if is_cache else -1


class _Walk:
    """The values that the roots lead to, the nearest first."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.pending = collections.deque(itertools.starmap(Reference, roots.items()))
        self._paths = set(roots)
        self._followed: dict[int, Any] = {}  # which keeps their addresses from being used again
        self._reader = Reader()
        self.mappings = bytearray()

    def follow(self, path: str, value: Any, objects: list[tuple[int, Any]]) -> None:
        """Queue the value's attributes, and the objects among its items."""
        if id(value) in self._followed:
            return
        self._followed[id(value)] = value
        found = list(itertools.islice(self._reader.references(path, value), MAX_REFERENCES))
        repeats: collections.Counter[int] = collections.Counter()
        for position, item in objects:
            if position >= 0:
                inner = f"[{repeats[position]}]" if repeats[position] else ""
                repeats[position] += 1
                found.append(Reference(f"{path}[{position}]{inner}", item))
        for reference in found:
            if reference.path not in self._paths:
                self._paths.add(reference.path)
                self.pending.append(reference)


class Snapshot:
    """Fingerprints of a dataset's attributes, of theirs, and of the variables that its code reads.

    It copies no data and runs none of the user's code. Its cost is bounded, so very large arrays
    and containers are sampled. Memory that processes share is left out.

    Args:
        others: Further objects to check, each under its name, such as a collate_fn.
    """

    def __init__(self, dataset: Any, **others: Any) -> None:
        self._roots = {"dataset": dataset, **others}
        self._records: dict[str, _Record] = {}
        walk, left = _Walk(self._roots), TOTAL_BUDGET
        while walk.pending:
            path, value, _ = walk.pending.popleft()
            budget = min(VALUE_BUDGET, max(left // 2, MIN_BUDGET))
            entries = _entries_of_cache(path, value)
            fingerprint, spent, objects = _core.fingerprint(value, budget, entries, walk.mappings)
            left -= spent
            identity = _identity(value) if objects and objects[0][1] is value else None
            follows = len(self._records) + len(walk.pending) < MAX_VALUES
            self._records[path] = _Record(fingerprint, budget, entries, identity, follows)
            if follows:
                walk.follow(path, value, objects)

    def changes(self) -> dict[str, object]:
        """The path and current value of everything that has changed, the nearest first.

        Paths are like "dataset.rows", "dataset.datasets[1].indices", or "module:NAME" for a global.
        What has been deleted has the value None.
        """
        changes: dict[str, object] = {}
        walk, unseen = _Walk(self._roots), dict(self._records)
        while walk.pending:
            path, value, is_lazy = walk.pending.popleft()
            record = unseen.pop(path, None)
            if record is None:
                if not is_lazy:
                    changes[path] = value
                continue
            fingerprint, _, objects = _core.fingerprint(
                value, record.budget, record.max_entries, walk.mappings
            )
            if fingerprint != record.fingerprint or (
                record.identity and record.identity() is not value
            ):
                changes[path] = value
            elif record.was_followed:
                walk.follow(path, value, objects)
        parents = tuple(path + separator for path in changes for separator in ".[:")
        return changes | {path: None for path in unseen if not path.startswith(parents)}
