"""A storage written once to a local file, and mapped from there."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace._errors import DataError, warn
from headrace._fields.classes import Field
from headrace._io import stores, temporary_files
from headrace._table import categories, describe
from headrace._table.cache import file_format
from headrace._table.cache.fingerprint import fingerprint
from headrace._table.storage import Memory, Path, Storage


class Cached(Memory):
    """A subset of rows has the categories of the whole: from its file, or else from its origin."""

    def __init__(self, path: str, contents: file_format.Contents, origin: Storage | None) -> None:
        super().__init__(contents.table)
        self.path = path
        self.seal = contents.seal
        self.is_subset = self.seal.is_subset
        self._no_rows = contents.no_rows
        self._origin = origin if self.seal.is_subset else None

    def __reduce__(self) -> tuple[Any, ...]:
        asked = {
            key: found
            for key, found in self._memo.copy().items()
            if self.seal.is_subset and key[0] == "categories" and key[1] not in self.seal.categories
        }
        return _reopen, (self.path, self.seal.edition, asked)

    def sources(self) -> list[Any]:
        return [self.path, self.seal.edition]

    def _find_categories(self, path: Path) -> pa.Array:
        column = self._no_rows.column(path[0])
        if path in self.seal.categories:
            return self.seal.categories[path]
        if categories.leaf_type(column.type, path[1:])[1]:
            return categories.scan([column], column.type, path[1:])
        if not self.seal.is_subset:
            return super()._find_categories(path)
        if self._origin is None:
            raise DataError(
                f"{self.path} has only some rows of a table, and not its categories of "
                f"{'.'.join(path)!r}; give that column its Codes before calling cache"
            )
        return self._origin.categories(path)


def _reopen(path: str, edition: str, memo: dict[Any, Any]) -> Cached:
    contents = file_format.read(path)
    if contents is None or contents.seal.edition != edition:
        raise DataError(f"{path} has been rebuilt, damaged or removed since the table was pickled")
    storage = Cached(path, contents, None)
    storage._memo.update(memo)
    return storage


def _ancestry(source: Any) -> Iterator[Any]:
    yield source
    if isinstance(source, Storage | list | tuple):
        for each in source.sources() if isinstance(source, Storage) else source:
            yield from _ancestry(each)


def _is_subset(source: Any) -> bool:
    return isinstance(source, Storage) and source.is_subset


def _is_file(source: Any, path: str) -> bool:
    return isinstance(source, str) and os.path.isabs(source) and os.path.realpath(source) == path


def _coded(storage: Storage, fields: Mapping[str, Field]) -> list[Path]:
    """The columns whose codes are to be found from their values."""
    return [
        leaf.path
        for leaf in describe.all_leaves(storage.schema)
        if (codes := describe.codes_in(describe.field_of(leaf, fields)))
        and codes.categories is None
        and not leaf.is_dictionary
    ]


def _fingerprint_of(storage: Storage, path: str, key: Any) -> str | None:
    """A key answers for whatever cannot be examined."""
    if key is not None and (unknown := fingerprint(key)[1]):
        raise TypeError(f"key must be a value such as a string or a number, but has {unknown[0]}")
    digest, unknown = fingerprint(storage if key is None else [storage, key])
    if digest and (key is not None or not unknown):
        return digest
    advice = "pass key= with a value that changes whenever that does"
    warn(
        f"{path} is written anew each time, for changes cannot be seen in {unknown[0]}; "
        + (advice if digest else "key= can stand for it once the function no longer refers to it")
    )
    return None


def cached(
    storage: Storage,
    fields: Mapping[str, Field],
    var: bytes | None,
    path: str | os.PathLike[str],
    key: Any,
) -> Storage:
    path = os.path.realpath(stores.local_path(path, "a cache needs the path of a local file"))
    if isinstance(storage, Cached) and storage.path == path:
        return storage
    ancestry = list(_ancestry(storage))
    if any(_is_file(source, path) for source in ancestry):
        raise DataError(f"{path} is a source of this table, and cannot be its cache; name another")
    is_subset = any(map(_is_subset, ancestry))
    coded = _coded(storage, fields) if is_subset else []
    wanted = _fingerprint_of(storage, path, key)

    def usable(edition: str | None = None) -> Cached | None:
        found = file_format.read(path)
        if found is None or not found.seal.categories.keys() >= {*coded}:
            return None
        is_same = found.seal.fingerprint == wanted if wanted else found.seal.edition == edition
        return Cached(path, found, storage) if is_same else None

    temporary_files.remove_abandoned(path)
    if (result := usable()) is not None:  # with no lock, which a read-only folder could not give
        return result
    with temporary_files.taking_turns(path):
        if (result := usable()) is not None:
            return result
        # The writer that held the lock may have been killed.
        temporary_files.remove_abandoned(path)
        kept = {each: storage.categories(each) for each in coded} if is_subset else None
        with temporary_files.drafting(path) as draft:
            edition = file_format.write(draft, os.path.basename(path), storage, wanted, kept, var)
            return _publish(draft, path, storage, lambda: usable(edition))


def _publish(
    draft: temporary_files.Draft, path: str, origin: Storage, usable: Callable[[], Cached | None]
) -> Cached:
    """Unless an equal cache is there: on NFS, to replace it crashes those that have it mapped."""
    while True:
        stamp = temporary_files.stamp_of(path)
        if (result := usable()) is not None:
            return result
        draft.sync()
        contents = file_format.read(draft.name)  # once it is published, another may replace it
        if contents is None:
            raise FileNotFoundError(errno.ENOENT, "its temporary file was removed or damaged", path)
        if draft.publish(instead_of=stamp):
            return Cached(path, contents, origin)
