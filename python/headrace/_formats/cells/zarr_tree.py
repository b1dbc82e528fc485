"""A Zarr store as a tree of groups and arrays."""

import contextlib
import json
import pathlib
import threading
from collections.abc import Iterator

import numpy as np

from headrace._errors import DataError, Error
from headrace._formats.cells import tree, zarr_layout, zarr_store
from headrace._formats.cells.zarr_array import ZarrArray
from headrace._io import members, tasks
from headrace._io.zarr_stores import GROUP_FILES


class ZarrTree(tree.Tree):
    @contextlib.contextmanager
    def open(self) -> Iterator[tree.Node]:
        file, is_closed, outer = self.file, threading.Event(), tasks.cancellation()
        container = members.Folder(file) if file.is_folder else members.Zip(file, GROUP_FILES)
        store = zarr_store.Root(container, is_concurrent=not file.is_local)
        try:  # after Ctrl-C, zarr's loop would go on with the requests
            with tasks.cancelled_when(lambda: is_closed.is_set() or outer()):
                root = None
                try:
                    if (root := store.open_group()) is None:
                        raise DataError(f"{file.name} has no {' or '.join(GROUP_FILES)}")
                    yield root
                except (Error, MemoryError, Warning):
                    raise
                except Exception as error:
                    self._name_bad_file(root, store, error)
                    raise
        finally:
            is_closed.set()

    def _name_bad_file(self, root: tree.Node, store: zarr_store.Store, error: Exception) -> None:
        """Raises an error that names the damaged file, which zarr's own errors do not."""
        if isinstance(error, json.JSONDecodeError):
            for key, data in store.documents.copy().items():
                if data == error.doc.encode(errors="replace"):
                    raise DataError(f"{self.file.name}/{key} is damaged: {error}") from error
        key = store.last_key  # any chunk of its array may be the one
        if root is None or zarr_store.is_document(key):
            return
        folders = map(str, reversed(pathlib.PurePosixPath(key).parents[:-1]))
        array = next(filter(tree.is_array, map(root.get, folders)))
        layout = zarr_layout.layout_of(array)
        keys = zarr_layout.keys_of(array.metadata, layout)
        for name, position in zip(keys, np.ndindex(layout.file_grid), strict=True):
            try:
                array[layout.region_of(position)]
            except Error:
                raise
            except Exception as cause:
                where = f"{self.file.name}/{array.path}/{name}"
                raise DataError(f"cannot read {where}: {type(cause).__name__}: {cause}") from error

    def array(self, root: tree.Node, name: str) -> tree.Array:
        return ZarrArray(self.file, root.store.container, root[name])
