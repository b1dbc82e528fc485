"""Finds the files of a dataset. Every reader of files starts here."""

import dataclasses
import functools
import mimetypes
import os
import posixpath
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from headrace._errors import DataError, warn
from headrace._io import dataset_cards, manifests, shards, splits, stores, tasks
from headrace._io.files import CODECS, READ_ERRORS, File, map_files
from headrace._io.listing import Listing
from headrace._io.zarr_stores import ZarrListing
from headrace._io.zarr_stores import is_zarr as is_zarr

OnePath = str | os.PathLike[str]
Paths = OnePath | Iterable[OnePath]

_CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TEXT_PART = re.compile(r"part-[\w-]*\d|\d+_\d+\w*")  # Spark's and Hive's, which have no suffix
_SIDECAR = re.compile(
    r"(dataset_infos?|dataset_dict|state|config|croissant|manifest|metadata|schema|stats|.*\.meta)"
    r"\.json|cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow"  # results of map and filter in datasets
    r"|.*-(document|sample|shuffle|dataset|dataset_sample)_index\.npy"  # Megatron's caches
    r"|.*_(doc|sample|shuffle)_idx\.npy"
)


class Format(NamedTuple):
    suffixes: tuple[str, ...]
    magic: bytes = b""  # the first bytes of its files, whatever their names
    is_text: bool = False


def _text_format(*suffixes: str) -> Format:
    ends = ("", *CODECS, ".zip")  # a ZIP archive is found so that it raises an error
    return Format(tuple(name + end for name in suffixes for end in ends), is_text=True)


ANY = Format(("",), is_text=True)
ANNDATA = Format((".h5ad", ".zarr", ".zarr.zip"))  # and any folder that is a Zarr group
ARROW = Format((".arrow", ".arrows", ".feather", ".ipc"), b"ARROW1")
CSV = _text_format(".csv", ".tsv", ".tab", ".psv")
H5AD = Format((".h5ad",))
JSON_LINES = _text_format(".jsonl", ".ndjson", ".json")
PARQUET = Format((".parquet", ".parq", ".pq"), b"PAR1")


def _has_format(kind: Format, file: File) -> bool:
    name = file.basename.lower()
    if name.endswith(kind.suffixes) or file.is_folder:
        return True
    if kind.is_text:
        return bool(_TEXT_PART.fullmatch(os.path.splitext(name)[0] if file.codec else name))
    if not kind.magic or name.endswith(".crc"):
        return False
    if file.size <= 0:  # an empty file or a broken link has no first bytes
        return file.size < 0 and (kind.suffixes[0] in name or bool(_TEXT_PART.fullmatch(name)))
    is_media = str(mimetypes.guess_type(name)[0]).startswith(("image/", "audio/", "video/"))
    return not is_media and file.read(lambda opened: opened.read(len(kind.magic))) == kind.magic


def _partition_folders(folder: str) -> tuple[tuple[str, ...], str]:
    """Returns the key=value folders at the end of a path, and the name of their parent."""
    parts = folder.split("/")
    first = len(parts)
    while first > 1 and "=" in parts[first - 1][1:]:
        first -= 1
    return tuple(parts[first:]), parts[first - 1]


def _at_path(listing: Listing, key: str, kind: Format, *, is_listed: bool) -> list[File]:
    store = listing.store
    start, pattern = listing.start_of(key)
    is_searched = listing.is_searched(start)
    top = start.key if is_searched else posixpath.dirname(start.key)
    found = [
        File(store, entry, tuple(filter(None, posixpath.dirname(entry.key)[len(top) :].split("/"))))
        for entry in listing.files(start, pattern)
    ]
    files = found
    if is_searched:
        if kind is ANNDATA and key.lower().endswith("*.zip"):
            kind = kind._replace(suffixes=(".zip",))
        fits = list(map_files(found, lambda number: _has_format(kind, found[number])))
        files = [file for file, is_fit in zip(found, fits, strict=True) if is_fit]
        files = files or (found if pattern else [])  # the user's glob overrides the format
        manifests.refuse_table_formats(listing, files, top)
        files = [file for file in files if not _SIDECAR.fullmatch(file.basename)] or files
        glob = pattern[-1] if pattern and not pattern[-1].endswith("**") else "*"
        if kind is ARROW:
            saved = manifests.follow_saved_datasets(listing, files, is_whole=glob == "*")
            files = saved if saved or not pattern else files
            files = manifests.follow_download_cache(listing, files)
        manifests.refuse_revisions(files)
        files = dataset_cards.apply(listing, files, top, is_whole=not pattern)
    if not files:
        plain = [suffix for suffix in kind.suffixes if suffix.count(".") == 1]
        kinds = "" if pattern else f" named *{' or *'.join(plain)}"
        raise FileNotFoundError(f"there are no files{kinds} at {store.name(key)}")
    keys, above = _partition_folders(top if store.has_listings else urllib.parse.unquote(top))
    if is_listed:
        files = [dataclasses.replace(file, folders=keys + file.folders) for file in files]
    files = splits.named(files, above)
    return shards.with_gaps(listing, files, glob) if is_searched else files


def _as_list(path: Paths) -> tuple[list[str], bool]:
    """Returns the paths as a list, and whether the user passed a list."""
    is_one = isinstance(path, str | bytes | os.PathLike) or hasattr(path, "read")
    paths: list[Any] = [path] if is_one or not isinstance(path, Iterable) else list(path)
    for each in paths:
        if not isinstance(each, str | bytes | os.PathLike):
            raise TypeError(
                "path should be a file, folder, glob or URL, or a list of them, "
                f"but got a {type(each).__name__}"
            )
    names = list(map(os.fsdecode, paths))
    if not names or "" in names:
        raise ValueError("the path, or the list of paths, is empty")
    # The order of a set differs between ranks.
    return sorted(names) if isinstance(path, set | frozenset) else names, not is_one


def _with_key_types(files: list[File]) -> list[File]:
    """A partition key is an integer only if that loses nothing. For example, 007 stays text."""
    text_keys = frozenset(
        key
        for file in files
        for key, value in file.partitions.items()
        if not (value is None or _CANONICAL_INTEGER.fullmatch(value))
    )
    return [dataclasses.replace(file, text_keys=text_keys) for file in files]


def readable(kind: Format, files: list[File]) -> list[File]:
    """Raises for a file that cannot be read, and leaves out the empty files of binary formats.

    Writers leave empty files as placeholders. But an empty file with a shard's name is an error.
    """
    for file in files:
        if kind.is_text and file.basename.lower().endswith(".zip"):
            raise DataError(f"{file.name} is a ZIP archive; unpack it, and remove the archive")
        if file.problem or file.size < 0:
            raise DataError(f"{file.name} {file.problem or 'has vanished: it is a broken link'}")
    empty = [] if kind.is_text else [f for f in files if not (f.size or f.is_folder)]
    for file in empty:
        if len(empty) == len(files) or shards.NAME.fullmatch(file.basename):
            raise DataError(f"cannot read {file.name}: it has no bytes")
    if empty:
        others = f", as are {len(empty) - 1} more" if empty[1:] else ""
        warn(f"{empty[0].name} has no bytes and is skipped{others}")
    return [file for file in files if file.size or file.is_folder] if empty else files


def _find(
    path: str, options: Mapping[str, Any], filesystem: Any, kind: Format, is_listed: bool
) -> tuple[str, list[File]]:
    """Returns the path as errors show it, and its files."""
    store, key = stores.locate(path, options, filesystem)
    listing = ZarrListing(store) if kind is ANNDATA else Listing(store)
    try:
        if kind is not ANNDATA:  # this would list the files of its stores
            listing.ask_early(key, dataset_cards.cards_above)
        return store.name(key), _at_path(listing, key, kind, is_listed=is_listed)
    except (FileNotFoundError, DataError):
        raise
    except READ_ERRORS as error:
        raise DataError(f"cannot read {store.name(key)}: {store.explain(error)}") from error
    finally:
        listing.cancel()


class Dataset:
    """The sorted files of a path, folder, glob or URL. A list of paths keeps its order.

    Raises FileNotFoundError if there are no files.
    """

    def __init__(
        self,
        path: Paths,
        kind: Format,
        split: str | None,
        options: Mapping[str, Any] | None,
        filesystem: Any = None,
    ) -> None:
        paths, is_listed = _as_list(path)
        files, locations = [], []
        finds = [
            functools.partial(_find, p, options or {}, filesystem, kind, is_listed) for p in paths
        ]
        is_remote = filesystem is not None or any("://" in each for each in paths)
        for location, found in tasks.in_order(finds) if is_remote else (find() for find in finds):
            locations.append(location)
            if split is None and kind is not ANY:
                groups = splits.grouped(found).items()
                splits.check_one({n: f"such as {g[0].basename}" for n, g in groups}, locations[-1])
            files += found
        self.kind = kind
        self.all_files = self.in_split = _with_key_types(files)
        names = list(splits.grouped(files))
        self.has_other_splits = split is not None and len(names) > 1
        if split is not None:
            where = locations[0] + (
                f" with the {len(locations) - 1} other paths" if locations[1:] else ""
            )
            names = splits.resolve(names, split, where)
            self.in_split = [f for f in self.all_files if (f.split or splits.UNNAMED) in names]
        self.files = self.in_split if kind is ANY else readable(kind, self.in_split)
