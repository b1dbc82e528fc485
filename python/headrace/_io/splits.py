"""Splits: telling them by the names of files and folders, choosing one, and their categories."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._io import shards
from headrace._io.files import File, sources_of
from headrace._table import categories, class_names, unify
from headrace._table.derived import Selected
from headrace._table.storage import Path, Storage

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


def _leaf_type(storage: Storage, path: Path) -> tuple[pa.DataType, bool]:
    return categories.leaf_type(storage.schema.field(path[0]).type, path[1:])


def shared_categories(own: Storage, splits: Sequence[Storage], path: Path) -> pa.Array:
    kind, parts, are_dictionaries = _leaf_type(own, path)[0], [], True
    for split in splits:
        # A test split often has no labels, or a placeholder of another type.
        with contextlib.suppress(KeyError, unify.ConflictError):
            theirs, is_dictionary = _leaf_type(split, path)
            unify.common_type(kind, theirs)
            if len(found := split.categories(path)):
                parts.append(found)
                are_dictionaries &= is_dictionary
    try:
        return categories.merge(parts, kind, is_dictionary=are_dictionaries)
    except pa.ArrowInvalid as error:
        raise DataError(f"the splits' categories do not all fit {kind}: {error}") from None


class Split(Selected):
    """One split, with the categories of all, so that a code means the same in each.

    The others are opened only if categories are needed.
    """

    is_subset = True

    def __init__(
        self,
        own: Storage,
        files: list[File],
        all_files: list[File],
        make: Callable[[list[File]], Storage],
    ) -> None:
        super().__init__(own, own.schema.names)
        self._make = make
        groups = grouped(all_files).values()
        self._groups = [None if group == files else group for group in groups]
        if any(map(class_names.of_column, own.schema)):
            self._check_class_names(files[0])

    def _check_class_names(self, own: File) -> None:
        """Such integers are codes already, and so must mean the same in each split."""
        for file in (group[0] for group in self._groups if group):
            try:
                theirs = {field.name: field for field in self._make([file]).schema}
            except DataError:  # which is an error only for those who read that split
                continue
            for field in self.schema:
                if field.name in theirs and class_names.differ(field, theirs[field.name]):
                    raise DataError(
                        f"column {field.name!r} has other class names in {file.name} than in "
                        f"{own.name}, so its numbers mean other classes. Give the splits the same "
                        "ClassLabel; or, if that is intended, give a path that has only one split"
                    )

    def sources(self) -> list[Any]:
        others = [file for group in self._groups for file in group or () if not file.fault]
        return [self._base, sources_of(others)]

    def categories(self, path: Path) -> pa.Array:
        return Storage.categories(self, path)

    def splits(self) -> list[Storage]:
        if "splits" not in self._memo:
            try:
                found = [self._base if g is None else self._make(g) for g in self._groups]
            except DataError as error:
                raise DataError(
                    f"{error}. (All splits are read to find categories that they share. To avoid "
                    "that, give the categories in hr.Codes, or a path that has only one split.)"
                ) from error
            self._memo["splits"] = found
        return self._memo["splits"]  # type: ignore[no-any-return]

    def _find_categories(self, path: Path) -> pa.Array:
        return shared_categories(self, self.splits(), path)
