"""Detects a path's format: from the first bytes of one file, or from the names of several."""

import collections
import itertools
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any

from headrace._cli.failures import CommandError
from headrace._formats import pixeltable
from headrace._formats.tar import paths
from headrace._formats.tar.reader import TAR
from headrace._formats.tar.scan import has_tar_magic
from headrace._formats.tokens import TOKENS
from headrace._io import files, finder, stores, zarr_stores

SAMPLED_FILES = 1000
CLEAR_SHARE = 0.8  # of the bytes; the rest are stray files

_DESCRIPTION = re.compile(r"\.json$|(^|/)metadata\.\w+$")  # files that describe other data
_ZARR = (".zarr", ".zarr.zip")
_SUFFIXES = {
    "parquet": finder.PARQUET.suffixes,
    "arrow": finder.ARROW.suffixes,
    "h5ad": finder.H5AD.suffixes,
    "images": (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"),
    "jsonl": finder.JSON_LINES.suffixes,
    "csv": finder.CSV.suffixes,
    "tar": TAR.suffixes,
}
_MARKER_FILES = {
    "anndata": zarr_stores.GROUP_FILES,
    "soma": ("__group", "__tiledb_group.tdb", "__schema"),
    "pixeltable": (pixeltable.TYPES_FILE,),
}
_MAGIC = {
    "parquet": (finder.PARQUET.magic,),
    "arrow": (finder.ARROW.magic, b"\xff\xff\xff\xff"),
    "h5ad": (b"\x89HDF",),
    "jsonl": (b"{", b"[{", b"[\n"),
}


def _by_name(name: str) -> str | None:
    return next((kind for kind, ends in _SUFFIXES.items() if name.lower().endswith(ends)), None)


def _by_content(file: files.File) -> str | None:
    head = file.read(lambda opened: opened.read(512))
    if has_tar_magic(head):  # its first bytes are a name, which may look like any other magic
        return "tar"
    kind = next((kind for kind, magic in _MAGIC.items() if head.startswith(magic)), None)
    if kind in (None, "jsonl") and file.name.endswith(TOKENS.suffixes):  # any bytes may be tokens
        return "tokens"
    return None if kind == "jsonl" and _by_name(file.name) == "csv" else kind


def _by_size(where: str, found: Sequence[tuple[str, int]]) -> str | None:
    """Returns the format that has nearly all the bytes. `found` has file names and sizes."""
    known = [(name, max(size, 1)) for name, size in found if _by_name(name)]
    data = [each for each in known if not _DESCRIPTION.search(each[0])]
    if not data and any(name.endswith(TOKENS.suffixes) for name, _ in found):
        return None  # names like these are too common to count beside other data
    weights: collections.Counter[str | None] = collections.Counter()
    for name, size in data or known:
        weights[_by_name(name)] += size
    match weights.most_common(2):
        case [(kind, size), (other, _)] if size < CLEAR_SHARE * weights.total():
            raise CommandError(f"{where} has both {kind} and {other}; choose with --format")
        case [(kind, _), *_]:
            return kind
    return None


def _is_hidden(path: str) -> bool:
    """A group of Zarr's version 2 has no file but a hidden one."""
    return any(map(stores.is_hidden, path.removesuffix(".zgroup").split("/")))


def _has_zarr(paths: Iterable[str]) -> bool:
    """Whether any is a Zarr store, or is in one. Its many files would outweigh any others."""
    parts = (part for path in paths for part in path.lower().split("/"))
    return any(part.endswith(_ZARR) or part in zarr_stores.GROUP_FILES for part in parts)


def _of_folder(store: stores.Store, key: str) -> str | None:
    names = {posixpath.basename(entry.key) for entry in store.children(key)}
    if kinds := [kind for kind, markers in _MARKER_FILES.items() if names.intersection(markers)]:
        return kinds[0]
    if _has_zarr(name for name in names if not stores.is_hidden(name)):
        return "anndata"
    visible = (
        entry
        for entry in store.descendants(key)
        if not (entry.is_folder or _is_hidden(entry.key[len(key) :]))
    )
    found = list(itertools.islice(visible, len(names) + SAMPLED_FILES))
    if _has_zarr(entry.key[len(key) :] for entry in found):
        return "anndata"
    if kind := _by_size(store.name(key), [(entry.key, entry.size) for entry in found]):
        return kind
    largest = max(found, key=lambda entry: entry.size, default=None)
    return largest and _by_content(files.File(store, largest))


def _of_files(where: str, found: list[files.File]) -> str | None:
    if _has_zarr("/".join([*file.folders, file.basename]) for file in found):
        return "anndata"
    if len(found) == 1:
        kind = _by_content(found[0]) or _by_name(found[0].name)
        kind = kind or ("anndata" if zarr_stores.is_zarr(found[0]) else None)
    else:
        largest = max(found, key=lambda file: file.size)
        kind = _by_size(where, [(f.name, f.size) for f in found]) or _by_content(largest)
    if kind == "images":
        raise CommandError(f"images are read by the folder, and {where} is not one")
    return kind


def detect(path: str, storage_options: dict[str, Any]) -> str:
    if isinstance(named := paths.expanded(path), list) and _by_name(named[0]) == "tar":
        return "tar"  # no other reader expands braces
    store, key = stores.locate(path, storage_options)
    if isinstance(store, stores.Local) and not os.path.isfile(key) and os.path.isfile(f"{key}.idx"):
        return "tokens"  # Megatron's prefix
    where = store.name(key)  # without a URL's secrets
    if _has_zarr([posixpath.basename(where.rstrip("/"))]):  # a web server shows no folders
        return "anndata"
    try:
        is_folder = store.entry(key).is_folder
    except files.READ_ERRORS:  # it may be a pattern; if not, the finder will say what is wrong
        is_folder = False
    if is_folder:
        kind = _of_folder(store, key)
    else:
        kind = _of_files(where, finder.Dataset(path, finder.ANY, None, storage_options).files)
    if kind is None:
        raise CommandError(f"cannot tell the format of {where}; name it with --format")
    return kind
