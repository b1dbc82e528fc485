"""Manifests, which list the files of a dataset: those of Hugging Face and of table formats."""

import dataclasses
import itertools
import json
import posixpath
import re
from typing import Any

from headrace._errors import DataError
from headrace._io.files import File
from headrace._io.listing import Listing

MAX_BYTES = 64 << 20

# In these formats, a log says which files and rows are current. The keys are the log's folder. The
# values are the format's name and how to read it.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "metadata": ("an Iceberg table", "table.scan().to_arrow(), of pyiceberg"),
    ".hoodie": ("a Hudi table", "the rows that a Hudi reader gives"),
    "_spark_metadata": ("the output of a Spark stream", "the rows that Spark reads"),
}
_REVISION = re.compile(r"/datasets--[^/]+/(snapshots/[^/]+|blobs)(?=/)")


def text_of(file: File) -> str:
    if file.size > MAX_BYTES:
        raise DataError(f"{file.name} has over {MAX_BYTES >> 20} MB, the limit for a manifest")
    return file.read(lambda opened: bytes(opened.read())).decode("utf-8-sig", "replace")


def _json_in(listing: Listing, folder: str, name: str) -> dict[str, Any]:
    if (file := listing.file(folder, name)) is None:
        return {}
    try:
        found = json.loads(text_of(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"cannot read the manifest {file.name}: {error}") from None
    return found if isinstance(found, dict) else {}


def _is_log(listing: Listing, folder: str, name: str) -> bool:
    entry = listing.children(folder).get(name)
    if entry is None or not entry.is_folder:
        return False
    return name != "metadata" or any(".metadata.json" in n for n in listing.children(entry.key))


def refuse_table_formats(listing: Listing, files: list[File], start: str) -> None:
    """Raises if the files belong to a Delta table or similar, even from a folder inside it."""
    folders = {start}
    for file in files:
        folder = file.folder
        while folder not in folders:
            folders.add(folder)
            folder = posixpath.dirname(folder)
    while "=" in (name := posixpath.basename(start)) or name == "data":
        start = posixpath.dirname(start)
        try:
            listing.children(start)
        except OSError:  # the user may have access only to what is below
            break
        folders.add(start)
    for folder, (log, (what, reader)) in itertools.product(sorted(folders), _TABLE_FORMATS.items()):
        if _is_log(listing, folder, log):
            raise DataError(
                f"{listing.store.name(folder)} is {what}, and only its log tells which files and "
                f"rows are current. Use from_arrow on {reader}, or pass a list of the current files"
            )


def _listed_in_state(
    listing: Listing, folder: str, files: list[File], is_whole: bool
) -> list[File]:
    state = _json_in(listing, folder, "state.json")
    match state.get("_data_files"):
        case [*entries] if all(isinstance(e, dict) and "filename" in e for e in entries):
            names = [str(entry["filename"]) for entry in entries]
        case _:
            return files
    columns = None if state.get("_output_all_columns") else state.get("_format_columns")
    found, listed = {file.basename: file for file in files}, []
    for name in names:
        if name in found and found[name].size:
            listed.append(dataclasses.replace(found[name], columns=columns and tuple(columns)))
        elif name in found or (is_whole and name not in listing.children(folder)):
            listed.append(files[0].missing(name, "is missing or empty, but state.json lists it"))
    return listed


def follow_saved_datasets(listing: Listing, files: list[File], *, is_whole: bool) -> list[File]:
    """Keeps the files that the manifests list. `save_to_disk` leaves older ones in its folder.

    `is_whole` says that these are all the files of their folders, not the matches of a glob.
    """
    folders: dict[str, list[File]] = {}
    for file in files:
        folders.setdefault(file.folder, []).append(file)
    kept = []
    for folder, found in folders.items():
        listed = _listed_in_state(listing, folder, found, is_whole)
        parent, name = posixpath.split(folder)
        if found[0].folders and listing.file(folder, "state.json"):
            splits = _json_in(listing, parent, "dataset_dict.json").get("splits")
            if isinstance(splits, list):
                listed = [dataclasses.replace(f, split=name) for f in listed if name in splits]
        kept.append((found, listed))
    if all(found is listed for found, listed in kept):
        return files
    return [file for _, listed in kept for file in listed]


def follow_download_cache(listing: Listing, files: list[File]) -> list[File]:
    """Finds the splits in the cache of `load_dataset`, whose files are NAME-SPLIT.arrow."""
    infos = {
        folder: _json_in(listing, folder, "dataset_info.json")
        for folder in {file.folder for file in files}
        if listing.file(folder, "state.json") is None
    }
    known = {f: info["splits"] for f, info in infos.items() if isinstance(info.get("splits"), dict)}
    if len(known) > 1:
        first, second = map(listing.store.name, sorted(known)[:2])
        raise DataError(f"{first} and {second} are two datasets; pass the folder of one")

    def split_of(file: File) -> str | None:
        found = re.search(r"-([\w.]+?)(-\d+-of-\d+)?\.arrow$", file.basename)
        return found[1] if found and found[1] in known.get(file.folder, ()) else file.split

    return [dataclasses.replace(file, split=split_of(file)) for file in files] if known else files


def refuse_revisions(files: list[File]) -> None:
    """Raises for files from several revisions in the Hub's cache, or from links and their blobs."""
    found = (_REVISION.search(file.name) for file in files)
    folders = sorted({each.string[: each.end()] for each in found if each})
    if len(folders) > 1:
        raise DataError(
            f"{folders[0]} and {folders[-1]} are versions or copies of the same data. Pass one "
            "folder within 'snapshots', such as the one that snapshot_download returns"
        )
