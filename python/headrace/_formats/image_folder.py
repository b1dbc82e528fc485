"""Folders of images. C lists them, and ``Image`` decodes them."""

import os
import pathlib
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace import _core
from headrace._errors import warn
from headrace._fields.image import Image
from headrace._io import splits
from headrace._io.stores import is_hidden, local_path
from headrace._table import categories
from headrace._table.storage import Memory
from headrace._table.table import Table


class _Stream:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _core.read_image_folder(os.fsencode(self._folder))


class Listing(Memory):
    """The pickle stores each path once. It must store them, because the folder may change."""

    def __reduce__(self) -> tuple[Any, ...]:
        if self.table["image"].type != self.table["path"].type:
            return Listing, (self.table,)
        return _from_paths, (self.table["path"], self.table["label"])


def _from_paths(paths: pa.ChunkedArray, labels: pa.ChunkedArray) -> Listing:
    return Listing(pa.table({"image": paths, "label": labels, "path": paths}))


def _warn_of_empty_classes(folder: pathlib.Path, labels: pa.DictionaryArray) -> None:
    used = labels.dictionary.take(labels.indices.unique())
    empty = labels.dictionary.filter(pc.invert(pc.is_in(labels.dictionary, used)))
    if len(empty):
        names = ", ".join(map(repr, empty[:5].to_pylist())) + (", ..." if len(empty) > 5 else "")
        warn(f"{folder} has classes with no images, which keep their labels: {names}")


def _list(folder: pathlib.Path) -> pa.Table:
    return pa.RecordBatchReader.from_stream(_Stream(folder)).read_all()


def _splits_in(folder: pathlib.Path) -> list[str]:
    """Returns the subfolders if they are splits. A single "train" among others is a class."""
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        names = sorted(e.name for e in entries if os.path.isdir(e) and not is_hidden(e.name))
    count = sum(map(splits.is_name, names))
    is_alone = count == len(names) == 1 and any(p.is_dir() for p in (folder / names[0]).iterdir())
    return names if count > 1 or is_alone else []


def _list_splits(folder: pathlib.Path, names: list[str], chosen: list[str]) -> pa.Table:
    """Lists the images of the chosen splits, with the classes of all splits."""
    listings = {}
    for name in names:
        try:
            listings[name] = _list(folder / name)
        except FileNotFoundError as error:  # it has no images, such as a folder of annotations
            if error.errno or (name == chosen[-1] and listings.keys().isdisjoint(chosen)):
                raise
    labels = [listing["label"].chunk(0).dictionary for listing in listings.values()]
    kind = next((each.type for each in labels if each.type != labels[0].type), labels[0].type)
    classes = categories.merge(labels, kind, is_dictionary=False)
    parts = []
    for listing in (listings[name] for name in chosen if name in listings):
        own = listing["label"].combine_chunks()
        codes = pc.index_in(own.dictionary.cast(kind), classes).take(own.indices)
        parts.append(listing.set_column(1, "label", pa.DictionaryArray.from_arrays(codes, classes)))
    return pa.concat_tables(parts)


def read_images(folder: str | os.PathLike[str], *, split: str | None = None) -> Table:
    """A local folder's images, with the classes and in the order of torchvision's ImageFolder.

    The columns are "image", which has the field ``Image()``; "label", whose categories are the
    subfolders, or which is -1 in a folder that has only images; and "path".

    Args:
        split: Which subfolder to read, where those are splits such as "train" and "val"; "all"
            joins them. Each has the classes of all.
    """
    path = local_path(folder, "read_images needs the path of a local folder")
    root = pathlib.Path(path).absolute()
    names = _splits_in(root)
    if split is None:
        splits.check_one(dict.fromkeys(names, "a folder"), str(root))
    own = root.name if splits.is_name(root.name) else splits.UNNAMED
    chosen = splits.resolve(names or [own], splits.ALL if split is None else split, str(root))
    listing = _list_splits(root, names, chosen) if names else _list(root)
    if not names:
        _warn_of_empty_classes(root, listing["label"].chunk(0))
    return Table(Listing(listing), {"image": Image()})
