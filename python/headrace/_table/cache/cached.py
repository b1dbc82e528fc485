"""A storage that is written once to a local file, and then memory-mapped from it."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace._errors import DataError, warn
from headrace._fields.field import Field
from headrace._io import stores, temporary_files
from headrace._table import categories, leaves
from headrace._table.cache import file_format
from headrace._table.cache.fingerprint import fingerprint
from headrace._table.storage import Memory, Path, Storage


class Cached(Memory):
    """A cached subset has the categories of the whole table, from its file or from its origin."""

    def __init__(self, path: str, contents: file_format.Contents, origin: Storage | None) -> None:
        super().__init__(contents.table)
        self.path = path
        self.footer = contents.footer
        self.is_subset = self.footer.is_subset
        self._no_rows = contents.no_rows
        self._origin = origin if self.footer.is_subset else None

    def __reduce__(self) -> tuple[Any, ...]:
        asked = {
            key: found
            for key, found in self._memo.copy().items()
            if self.footer.is_subset
            and key[0] == "categories"
            and key[1] not in self.footer.categories
        }
        return _reopen, (self.path, self.footer.content_id, asked)

    def sources(self) -> list[Any]:
        return [self.path, self.footer.content_id]

    def _find_categories(self, path: Path) -> pa.Array:
        column = self._no_rows.column(path[0])
        if path in self.footer.categories:
            return self.footer.categories[path]
        if categories.leaf_type(column.type, path[1:])[1]:
            return categories.scan([column], column.type, path[1:])
        if not self.footer.is_subset:
            return super()._find_categories(path)
        if self._origin is None:
            raise DataError(
                f"{self.path} has only some rows of a table, and not its categories of "
                f"{'.'.join(path)!r}; give that column its Codes before calling cache"
            )
        return self._origin.categories(path)


def _reopen(path: str, content_id: str, memo: dict[Any, Any]) -> Cached:
    contents = file_format.read(path)
    if contents is None or contents.footer.content_id != content_id:
        raise DataError(f"{path} has been rebuilt, damaged or removed since the table was pickled")
    storage = Cached(path, contents, None)
    storage._memo.update(memo)
    return storage


def _all_sources(source: Any) -> Iterator[Any]:
    yield source
    if isinstance(source, Storage | list | tuple):
        for each in source.sources() if isinstance(source, Storage) else source:
            yield from _all_sources(each)


def _coded(storage: Storage, fields: Mapping[str, Field]) -> list[Path]:
    """The columns whose categories must be found from their values."""
    return [
        leaf.path
        for leaf in leaves.all_leaves(storage.schema)
        if (codes := leaves.field_of(leaf, fields)._codes)
        and codes.categories is None
        and not leaf.is_dictionary
    ]


def _fingerprint_of(storage: Storage, path: str, key: Any) -> str | None:
    """Returns None if changes cannot be detected. A key stands for what cannot be examined."""
    if key is not None and (unknown := fingerprint(key)[1]):
        raise TypeError(f"key must be a value such as a string or a number, but has {unknown[0]}")
    digest, unknown = fingerprint(storage if key is None else [storage, key])
    if digest and (key is not None or not unknown):
        return digest
    advice = "pass key= with a value that changes whenever it changes"
    warn(
        f"{path} is rewritten each time, because changes cannot be detected in {unknown[0]}; "
        + (advice if digest else "stop the function from referring to it, and pass key= instead")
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
    sources = list(_all_sources(storage))
    files = (each for each in sources if isinstance(each, str) and os.path.isabs(each))
    if path in map(os.path.realpath, files):
        raise DataError(
            f"{path} is a source of this table, so it cannot be its cache; use another path"
        )
    is_subset = any(isinstance(each, Storage) and each.is_subset for each in sources)
    coded = _coded(storage, fields) if is_subset else []
    wanted = _fingerprint_of(storage, path, key)

    def usable(content_id: str | None = None) -> Cached | None:
        found = file_format.read(path)
        if found is None or not found.footer.categories.keys() >= {*coded}:
            return None
        is_same = (
            found.footer.fingerprint == wanted if wanted else found.footer.content_id == content_id
        )
        return Cached(path, found, storage) if is_same else None

    temporary_files.remove_abandoned(path)
    if (result := usable()) is not None:  # no lock, because the folder may be read-only
        return result
    with temporary_files.writer_lock(path):
        if (result := usable()) is not None:
            return result
        # The writer that held the lock may have been killed.
        temporary_files.remove_abandoned(path)
        kept = {each: storage.categories(each) for each in coded} if is_subset else None
        with temporary_files.temporary_file(path) as temporary:
            content_id = file_format.write(
                temporary, os.path.basename(path), storage, wanted, kept, var
            )
            return _publish(temporary, path, storage, lambda: usable(content_id))


def _publish(
    temporary: temporary_files.TemporaryFile,
    path: str,
    origin: Storage,
    usable: Callable[[], Cached | None],
) -> Cached:
    """Keeps an equal cache that already exists: on NFS, replacing it would crash its readers."""
    while True:
        version = temporary_files.version_of(path)
        if (result := usable()) is not None:
            return result
        temporary.sync()
        # It is mapped before the rename, because another writer may replace it afterwards.
        contents = file_format.read(temporary.name)
        if contents is None:
            raise FileNotFoundError(errno.ENOENT, "its temporary file was removed or damaged", path)
        if temporary.publish(instead_of=version):
            return Cached(path, contents, origin)
