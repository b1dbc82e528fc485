"""Files that say which other files are a dataset: Hugging Face's, and those of table formats."""

import dataclasses
import fnmatch
import itertools
import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from headrace._errors import DataError
from headrace._table.files import File
from headrace._table.listing import Listing

MOST_BYTES = 64 << 20

# The log of these says which files count, and which of their rows. Each with its way out.
_TABLE_FORMATS = {
    "_delta_log": ("a Delta table", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "metadata": ("an Iceberg table", "table.scan().to_arrow(), of pyiceberg"),
    ".hoodie": ("a Hudi table", "the rows that a Hudi reader gives"),
    "_spark_metadata": ("the output of a Spark stream", "the rows that Spark reads"),
}
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?\n)---", re.DOTALL)


def _text_of(file: File) -> str:
    if file.size > MOST_BYTES:
        raise DataError(f"{file.name} has over {MOST_BYTES >> 20} MB, the limit for a manifest")
    return file.read(lambda opened: bytes(opened.read())).decode("utf-8-sig", "replace")


def _json_in(listing: Listing, folder: str, name: str) -> dict[str, Any]:
    if (file := listing.file(folder, name)) is None:
        return {}
    try:
        found = json.loads(_text_of(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"cannot read the manifest {file.name}: {error}") from None
    return found if isinstance(found, dict) else {}


def _is_log(listing: Listing, folder: str, name: str) -> bool:
    entry = listing.children(folder).get(name)
    if entry is None or not entry.is_folder:
        return False
    return name != "metadata" or any(".metadata.json" in n for n in listing.children(entry.key))


def refuse_table_formats(listing: Listing, files: list[File], start: str) -> None:
    """Also where the path is a folder of such a table's data, or a glob within one."""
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
                f"rows are current. Use from_arrow on {reader}, or give a list of the current files"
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
    """`save_to_disk` leaves the shards and splits of earlier versions in its folder.

    is_whole: whether these are all the files of their folders, and not those that a glob matches.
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


def _configs_in(card: File) -> list[Any]:
    front = _FRONT_MATTER.match(_text_of(card))
    if not (front and re.search(r"^configs:", front[1], re.MULTILINE)):
        return []
    try:
        import yaml
    except ModuleNotFoundError:
        raise DataError(
            f"{card.name} lists the dataset's files; to read that, install PyYAML. "
            "Or give a glob of the files"
        ) from None
    try:
        configs = yaml.safe_load(front[1])["configs"]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError) as error:
        raise DataError(f"cannot read the header of {card.name}: {error}") from None
    return [each for each in configs if isinstance(each, dict)] if isinstance(configs, list) else []


def _patterns_of(config: dict[str, Any]) -> Iterator[tuple[str | None, str]]:
    """Each with its split, if the card names that."""
    given = config.get("data_files") or "**"
    if isinstance(given, dict):
        given = [{"split": split, "path": path} for split, path in given.items()]
    for entry in given if isinstance(given, list) else [given]:
        split, paths = (
            (entry.get("split"), entry.get("path")) if isinstance(entry, dict) else (None, entry)
        )
        for path in paths if isinstance(paths, list) else [paths]:
            if isinstance(path, str) and isinstance(folder := config.get("data_dir") or "", str):
                name = str(split) if isinstance(split, str | int) else None
                yield name, posixpath.normpath(posixpath.join(folder, path))


def _is_match(parts: list[str], pattern: list[str]) -> bool:
    if not (parts and pattern):
        return not parts and pattern in ([], ["**"])
    if pattern[0] == "**":
        return _is_match(parts, pattern[1:]) or _is_match(parts[1:], pattern)
    return fnmatch.fnmatchcase(parts[0], pattern[0]) and _is_match(parts[1:], pattern[1:])


def _files_of(config: dict[str, Any], files: list[File]) -> list[File]:
    by_path = {"/".join([*file.folders, file.basename]): file for file in files}
    found: dict[tuple[str | None, str], File] = {}
    unmatched = []
    for split, pattern in _patterns_of(config):
        parts = pattern.split("/")
        paths = [pattern] if pattern in by_path else []
        paths = paths or [path for path in by_path if _is_match(path.split("/"), parts)]
        found |= {(split, path): dataclasses.replace(by_path[path], split=split) for path in paths}
        if not paths:
            unmatched.append((split, pattern))
    examples = {file.split: file for file in found.values()}
    fault = "is one of only some of the files of its split: README.md also lists"
    advice = "To read those that are there, give a glob of them"
    return [
        *found.values(),
        *(
            dataclasses.replace(examples[split], fault=f"{fault} {pattern!r}. {advice}")
            for split, pattern in unmatched
            if split in examples
        ),
    ]


def _is_default(config: dict[str, Any]) -> bool:
    return bool(config.get("default")) or config.get("config_name") == "default"


def follow_dataset_card(listing: Listing, files: list[File], folder: str) -> list[File]:
    """The header of a README.md from the Hub lists configurations, and the files of their splits.

    People download only some of those, so a configuration or split without files is ignored.
    """
    if (card := listing.file(folder, "README.md")) is None:
        return files
    present, configs = [], _configs_in(card)
    for config in sorted(configs, key=_is_default, reverse=True):
        if found := _files_of(config, files):
            if _is_default(config):
                return found
            present.append((config, found))
    if len(present) < 2:
        return present[0][1] if present else files
    places = {c.get("config_name"): next(_patterns_of(c))[1] for c, _ in present}
    raise DataError(
        f"{listing.store.name(folder)} holds several datasets, which {card.basename} calls "
        f"configurations: {places!s:.1000}. Give the folder or a glob of one of them"
    )
