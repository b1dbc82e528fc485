"""Telling a path's format, by its files' names or else by its first bytes."""

import collections
import itertools

from headrace._cli.report import CommandError
from headrace._table import arrow_files, files, json_lines, parquet, pixeltable, stores

SAMPLED_FILES = 1000

_SUFFIXES = {
    "parquet": parquet.SUFFIXES,
    "arrow": arrow_files.SUFFIXES,
    "h5ad": (".h5ad",),
    "images": (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".ppm", ".pgm"),
    "jsonl": json_lines.SUFFIXES,
}
_MARKS = {"soma": ("__group", "__tiledb_group.tdb"), "pixeltable": (pixeltable.TYPES_FILE,)}
_MAGIC = {
    "parquet": (b"PAR1",),
    "arrow": (b"ARROW1", b"\xff\xff\xff\xff"),
    "h5ad": (b"\x89HDF",),
    "jsonl": (b"{",),
}


def _by_name(name: str) -> str | None:
    return next((kind for kind, ends in _SUFFIXES.items() if name.lower().endswith(ends)), None)


def _of_folder(store: stores.Store, key: str) -> str | None:
    names = {entry.key.rpartition("/")[2] for entry in store.children(key)}
    if marked := [kind for kind, marks in _MARKS.items() if names.intersection(marks)]:
        return marked[0]
    entries = itertools.islice(store.descendants(key), len(names) + SAMPLED_FILES)
    counts = collections.Counter(_by_name(entry.key) for entry in entries if not entry.is_folder)
    del counts[None]
    if len(counts) > 1:
        del counts["jsonl"]  # beside other data, JSON describes it
    return max(counts, key=counts.__getitem__, default=None)


def detect(path: str, storage_options: dict[str, object]) -> str:
    store, key = stores.locate(path, storage_options)
    try:
        is_folder = store.entry(key).is_folder
    except FileNotFoundError:  # it may be a pattern
        is_folder = False
    if is_folder:
        kind = _of_folder(store, key)
    else:
        file = files.find_files(path, (), storage_options)[0]
        if (kind := _by_name(file.name)) == "images":
            raise CommandError(f"{path} is no folder; images are read by the folder")
        head = b"" if kind else file.read(lambda opened: opened.read(8))
        kind = kind or next((k for k, magic in _MAGIC.items() if head.startswith(magic)), None)
    if kind is None:
        raise CommandError(f"cannot tell the format of {path}; name it with --format")
    return kind
