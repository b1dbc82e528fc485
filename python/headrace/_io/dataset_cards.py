"""The README.md of a dataset from the Hugging Face Hub, whose header lists its configurations, and
the files of their splits. People download only some, so one without files is ignored."""

import contextlib
import dataclasses
import fnmatch
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from headrace._errors import DataError
from headrace._io import splits
from headrace._io.files import File
from headrace._io.listing import Listing
from headrace._io.manifests import text_of

LEVELS_ABOVE = 2  # at which a card is sought, as for data/en within a dataset
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?\n)---", re.DOTALL)
_WAY_OUT = "Or give a glob of the files"


def _configs_in(card: File) -> list[Any]:
    front = _FRONT_MATTER.match(text_of(card))
    if not (front and re.search(r"^configs:", front[1], re.MULTILINE)):
        return []
    try:
        import yaml
    except ModuleNotFoundError:
        raise DataError(
            f"{card.name} lists the dataset's files; to read that, install PyYAML. {_WAY_OUT}"
        ) from None
    try:
        configs = yaml.safe_load(front[1])["configs"]
    except (yaml.YAMLError, LookupError, TypeError, RecursionError) as error:
        raise DataError(
            f"cannot read the header of {card.name}: {error}. Correct it. {_WAY_OUT}"
        ) from None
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


def _files_of(config: dict[str, Any], by_path: dict[str, File], *, is_whole: bool) -> list[File]:
    found: dict[tuple[str | None, str], File] = {}
    unmatched = []
    for split, pattern in _patterns_of(config):
        parts = pattern.split("/")
        paths = [pattern] if pattern in by_path else []
        paths = paths or [path for path in by_path if _is_match(path.split("/"), parts)]
        for path, file in ((path, by_path[path]) for path in paths):
            name = split
            if name is None and config.get("data_files"):  # datasets has all of them in one split
                name = splits.told_by(file.folders, file.basename) or splits.UNNAMED
            found[name, path] = dataclasses.replace(file, split=name)
        if is_whole and not paths:
            unmatched.append((split, pattern))
    examples = {file.split: file for file in found.values()}
    fault = "is one of only some of the files of its split: README.md also lists"
    advice = "To read those that are there, give a glob of them"
    faults = (
        dataclasses.replace(examples[split], fault=f"{fault} {pattern!r}. {advice}")
        for split, pattern in unmatched
        if split in examples
    )
    return [*found.values(), *faults]


def _is_default(config: dict[str, Any]) -> bool:
    return bool(config.get("default")) or config.get("config_name") == "default"


def _in_one_config(
    configs: list[Any], by_path: dict[str, File], place: str, *, is_whole: bool
) -> list[File] | None:
    """Of a whole dataset, the files of its default configuration. Of a part, all files, with the
    splits that a configuration gives them."""
    present = []
    for config in sorted(configs, key=_is_default, reverse=True):
        if found := _files_of(config, by_path, is_whole=is_whole):
            present.append((config, found))
            if _is_default(config) if is_whole else len({f.name for f in found}) == len(by_path):
                present = present[-1:]
                break
    if len(present) > 1:
        names = {config.get("config_name"): next(_patterns_of(config))[1] for config, _ in present}
        raise DataError(
            f"{place} holds several datasets, which its README.md calls configurations: "
            f"{names!s:.1000}. Give the folder or a glob of one, or a list of several"
        )
    if not present or is_whole:
        return present[0][1] if present else None
    named = {file.name: file for file in reversed(present[0][1])}
    return [named.get(file.name, file) for file in by_path.values()]


def follow(listing: Listing, files: list[File], top: str, *, is_whole: bool) -> list[File]:
    """is_whole: whether these are all the files in the folder `top`, or else a glob's there."""
    store, folder = listing.store, top
    for level in range(LEVELS_ABOVE + 1):
        configs, is_own = [], is_whole and not level
        # A card that cannot be read does not keep anybody from the part that they name.
        with contextlib.suppress(*(() if is_own else (OSError, DataError))):
            if level:  # such a folder may be large, and is not listed
                card: File | None = File(store, store.entry(posixpath.join(folder, "README.md")))
            else:
                card = listing.file(folder, "README.md")
            configs = _configs_in(card) if card and card.size > 0 else []
        if configs:
            paths = (posixpath.join(f.folder, f.basename)[len(folder) :].lstrip("/") for f in files)
            by_path = dict(zip(paths, files, strict=True))
            return _in_one_config(configs, by_path, store.name(top), is_whole=is_own) or files
        folder = posixpath.dirname(folder)
    return files
