"""Splits: telling them by the names of files and folders, choosing one, and their categories."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from headrace._errors import DataError
from headrace._io import shards
from headrace._io.files import File

ALL = "all"
UNNAMED = "train"  # as in datasets
OTHER = "other"  # files without the name of a split, beside files that have one

# The words that Hugging Face's datasets looks for.
_MEANINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_SEPARATORS = re.compile(r"[-._ 0-9]+")


def _words_in(name: str) -> list[str]:
    return [word for word in _SEPARATORS.split(name.lower()) if word in _MEANINGS]


def is_name(name: str) -> bool:
    """Perhaps with a year, as in val2017."""
    return name.lower().rstrip("0123456789") in _MEANINGS


def _stem_of_shard(name: str) -> str | None:
    found = shards.NAME.fullmatch(name)
    return found["stem"][:-1] if found and re.fullmatch(r"[\w.]+-", found["stem"]) else None


def told_by(folders: Sequence[str], name: str) -> str | None:
    """A folder that is named for a split settles it. Otherwise the innermost such word does."""
    for folder in folders:
        key, _, value = folder.rpartition("=")
        if key.lower() == "split" or (is_name(value) and key.lower() in ("", "set", "subset")):
            return value if key else _words_in(value)[0]
    stem = _stem_of_shard(name)
    if stem and (_words_in(stem) or folders[-1:] == ("data",)):
        return stem
    parts = [name, *(folder for folder in reversed(folders) if "=" not in folder)]
    return next(("_".join(words) for part in parts if (words := _words_in(part))), None)


def named(files: list[File], above: str) -> list[File]:
    """Each with its split, unless none has one.

    above: the name of the folder that they were found in.
    """
    names = [file.split or told_by(file.folders, file.basename) for file in files]
    stems = {_stem_of_shard(file.basename) for file in files}
    is_one_series = len(stems) == 1 and stems == set(names) and not any(f.split for f in files)
    if not any(names) or (is_one_series and not _words_in(str(names[0]))):
        names = [_words_in(above)[0] if is_name(above) else None] * len(files)
    else:
        pairs = zip(names, files, strict=True)
        names = [name or _stem_of_shard(file.basename) or OTHER for name, file in pairs]
    return [dataclasses.replace(f, split=name) for f, name in zip(files, names, strict=True)]


def grouped(files: Sequence[File]) -> dict[str, list[File]]:
    groups: dict[str, list[File]] = {}
    for file in files:
        groups.setdefault(file.split or UNNAMED, []).append(file)
    return groups


def check_one(examples: Mapping[str, str], place: str) -> None:
    """examples: a file or folder for each split."""
    if len(examples) > 1:
        listed = ", ".join(f"{name!r} ({example})" for name, example in examples.items())
        raise DataError(
            f"{place} has several splits: {listed:.1000}. "
            f"Choose one with split=, or join them with split={ALL!r}"
        )


def resolve(names: list[str], split: str, place: str) -> list[str]:
    """The names that the argument of a reader stands for."""
    if not isinstance(split, str):
        raise TypeError(f"split should be a name such as 'train', but got {split!r:.60}")
    if split in (*names, ALL):
        return [split] if split in names else names
    meaning = _MEANINGS.get(split.lower())
    alike = [n for n in names if meaning and meaning in map(_MEANINGS.get, _words_in(n)[-1:])]
    if len(alike) != 1:
        raise DataError(f"{place} has no split {split!r}, but {names}")
    return alike
