"""A storage that is written once to a local file, and then memory-mapped from it."""

import contextlib
import errno
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._io import stores, temporary_files
from headrace._table import categories, guarded
from headrace._table.cache import file_format, writing
from headrace._table.cache.origin import Origin, Recipe
from headrace._table.map.deferred import Step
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


def _usable(path: str, recipe: Recipe, content_id: str | None = None) -> Cached | None:
    """The cache at the path, if it is up to date. Without a fingerprint, it must have that id."""
    if (found := file_format.read(path)) is None:
        return None
    origin = recipe.recall(found.header) if found.header else recipe.run([])
    if not (origin and found.footer.categories.keys() >= {*origin.coded}):
        return None
    stored = found.header.fingerprints if found.header else [found.footer.fingerprint]
    is_same = origin.header.matches(stored) or found.footer.content_id == content_id
    return Cached(path, found, origin.storage) if is_same else None


def cached(
    step: Step, substitutes: Mapping[Any, Any], path: str | os.PathLike[str], key: Any
) -> tuple[Storage, Any]:
    """Returns the cache, and the table that the step makes. See Recipe for the arguments."""
    path = os.path.realpath(stores.local_path(path, "a cache needs the path of a local file"))
    storage = None if step.inputs else step.result()._storage
    if isinstance(storage, Cached) and storage.path == path:
        return storage, step.result()
    recipe = Recipe(step, substitutes, path, key)
    if (result := _usable(path, recipe)) is None:  # no lock, because the folder may be read-only
        with temporary_files.writer_lock(path):
            if (result := _usable(path, recipe)) is None:
                result = _write(path, recipe)
    for each in path, *(_flat_map_path(path, n) for n in range(recipe.n_flat_maps)):
        temporary_files.remove_abandoned(each)
    return result, recipe.table


def _flat_map_path(path: str, number: int) -> str:
    """No file has this name. Its drafts hold the results of one of the cache's flat_maps."""
    return f"{path}.flat_map{number + 1}"


def _mapped(
    file: temporary_files.TemporaryFile, mapping: file_format.MapFile = file_format.memory_map
) -> file_format.Contents:
    if (contents := file_format.read(file.name, mapping)) is None:
        reason = "its temporary file was removed or damaged"
        raise FileNotFoundError(errno.ENOENT, reason, file.target)
    return contents


def _store_beside(path: str, files: contextlib.ExitStack, number: int, origin: Origin) -> pa.Table:
    """Writes a flat_map's results as a draft, which stays until the cache is finished."""
    target = _flat_map_path(path, number)
    file, _ = files.enter_context(writing.written(target, origin, writing.find_drafts(target)))
    return _mapped(file, guarded.mapped).table


def _write(path: str, recipe: Recipe) -> Cached:
    drafts = writing.find_drafts(path)
    with contextlib.ExitStack() as files:
        store = functools.partial(_store_beside, path, files)
        origin = recipe.run([each.header for each in drafts], store)
        if (result := _usable(path, recipe)) is not None:
            return result
        try:
            with writing.written(path, origin, drafts) as (file, content_id):
                return _publish(file, path, origin, lambda: _usable(path, recipe, content_id))
        except OSError:
            # A writer on another machine may have finished first, and removed our file.
            if (result := _usable(path, recipe)) is None:
                raise
            return result


def _publish(
    temporary: temporary_files.TemporaryFile,
    path: str,
    origin: Origin,
    usable: Callable[[], Cached | None],
) -> Cached:
    """Keeps an equal cache that already exists: on NFS, replacing it would crash its readers."""
    while True:
        version = temporary_files.version_of(path)
        if (result := usable()) is not None:
            return result
        temporary.sync()
        contents = _mapped(temporary)  # first: once it is renamed, another writer may replace it
        if temporary.publish(instead_of=version):
            return Cached(path, contents, origin.storage)
