"""Folders of images. C lists them, and ``Image`` decodes them."""

import os
import pathlib
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace import _core
from headrace._errors import warn
from headrace._image import Image
from headrace._table.credentials import redacted
from headrace._table.storage import Memory
from headrace._table.table import Table


class _Stream:
    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return _core.read_image_folder(os.fsencode(self._folder))


class Listing(Memory):
    """It pickles as its paths, once each: the folder may have other files by then."""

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


def read_images(folder: str | os.PathLike[str]) -> Table:
    """A local folder's images, with the classes and in the order of torchvision's ImageFolder.

    The columns are "image", which has the field ``Image()``; "label", whose categories are the
    subfolders, or which is -1 in a folder that has only images; and "path".
    """
    name = os.fsdecode(folder)
    if not name or "://" in name:
        raise ValueError(
            f"read_images needs the path of a local folder, but got {redacted(name)!r}"
        )
    place = pathlib.Path(os.path.expanduser(name)).absolute()
    listing = pa.RecordBatchReader.from_stream(_Stream(place)).read_all()
    _warn_of_empty_classes(place, listing["label"].chunk(0))
    return Table(Listing(listing), {"image": Image()})
