"""Finds splits from the names of files and folders, and chooses one."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from headrace._errors import DataError
from headrace._io import shards
from headrace._io.files import File

ALL = "all"
UNNAMED = "train"  # as in datasets
OTHER = "other"  # for files with no split name, when other files have one

# The words that Hugging Face's datasets looks for.
_SYNONYMS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}
_SEPARATORS = re.compile(r"[-._ 0-9]+")


def _words_in(name: str) -> list[str]:
    return [word for word in _SEPARATORS.split(name.lower()) if word in _SYNONYMS]


def is_name(name: str) -> bool:
    """Whether this is the name of a split. It may end with a year, as in val2017."""
    return name.lower().rstrip("0123456789") in _SYNONYMS


def _stem_of_shard(name: str) -> str | None:
    found = shards.NAME.fullmatch(name)
    return found["stem"][:-1] if found and re.fullmatch(r"[\w.]+-", found["stem"]) else None


def named_in_path(folders: Sequence[str], name: str) -> str | None:
    """The split that a path names: by a whole folder name, or else by the innermost split word."""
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
    """Sets the split of each file, or None if no file has a split.

    `above` is the name of the folder in which they were found.
    """
    names = [file.split or named_in_path(file.folders, file.basename) for file in files]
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


def check_one(examples: Mapping[str, str], where: str) -> None:
    """Raises if there are several splits. `examples` has a file or folder for each split."""
    if len(examples) > 1:
        listed = ", ".join(f"{name!r} ({example})" for name, example in examples.items())
        raise DataError(
            f"{where} has several splits: {listed:.1000}. "
            f"Choose one with split=, or join them with split={ALL!r}"
        )


def resolve(names: list[str], split: str, where: str) -> list[str]:
    """Returns the splits that a reader's `split` argument selects."""
    if not isinstance(split, str):
        raise TypeError(f"split should be a name such as 'train', but got {split!r:.60}")
    if split in (*names, ALL):
        return [split] if split in names else names
    meaning = _SYNONYMS.get(split.lower())
    alike = [n for n in names if meaning and meaning in map(_SYNONYMS.get, _words_in(n)[-1:])]
    if len(alike) != 1:
        raise DataError(f"{where} has no split {split!r}; it has {names}")
    return alike
