"""Finds token files and their indexes. C tells their formats apart, and reads them."""

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace._base import options
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._io import finder, locations, stores
from headrace._io.credentials import redacted
from headrace._io.files import File
from headrace._table.map.deferred import Step
from headrace._table.packing.token_files import Documents, TokenFiles
from headrace._table.table import Table, _from_steps

# The suffixes of the files that go with each kind of token file.
_BESIDE = {".bin": (".idx",), ".ds": (".ds.index", ".ds.metadata"), ".npy": ()}
_OWNERS = {suffix: own for own, suffixes in _BESIDE.items() for suffix in suffixes}

# An index is found too, so that it raises an error if its tokens are missing. As for text, the
# finder keeps an empty file.
TOKENS = finder.Format((*_BESIDE, ".idx", ".ds.index"), is_text=True)

# Such as OLMo's label_mask.npy. It has no header, so only its name tells it from the tokens.
_NOT_TOKENS = re.compile(r"(^|[_.-])((labels?|loss|attention)[_-]masks?|position_ids)[_.-]")


def _owner_of(name: str) -> str:
    """The name of the token file that a file belongs to; for a token file, its own."""
    suffix = next((each for each in _OWNERS if name.endswith(each)), None)
    return name if suffix is None else name.removesuffix(suffix) + _OWNERS[suffix]


def _local(path: Any) -> Any:
    """Completes Megatron's prefix. A folder of that name may be Megatron's cache for the files."""
    if not isinstance(path, str | bytes | os.PathLike):
        return path  # the finder says what is wrong with it
    if not (name := os.fsdecode(path)):
        return name
    if "://" in name and not name.startswith("file://"):
        raise ValueError(
            f"token files are memory-mapped, so {redacted(name)} must be copied to a local or "
            "mounted file system first"
        )
    _, key = locations.find(name, {}, None)
    is_prefix = os.path.isfile(key + ".idx") or not os.path.lexists(key)
    is_whole = name.endswith("/") or os.path.isfile(key)
    for suffix in (".bin", ".idx") if is_prefix and not is_whole else ():
        if os.path.lexists(key + suffix):
            return key + suffix
    return name


def _paths(path: finder.Paths) -> Any:
    if isinstance(path, str | bytes | os.PathLike) or hasattr(path, "read"):
        return _local(path)
    if not isinstance(path, Iterable):
        return path
    return set(map(_local, path)) if isinstance(path, set | frozenset) else list(map(_local, path))


def _file_at(name: str) -> File | None:
    store = stores.Local()
    return File(store, store.entry(name)) if os.path.isfile(name) else None


def _token_files(found: list[File]) -> list[File]:
    """An index stands for its tokens, unless those have been found too."""
    seen, files = {file.name for file in found}, []
    for file in found:
        if (owner := _owner_of(file.name)) == file.name:
            files.append(file)
        elif owner not in seen:
            if (tokens := _file_at(owner)) is None:
                raise DataError(f"{owner} is missing, but {file.basename} is there")
            files.append(tokens)
            seen.add(owner)
    return files


def _beside(file: File) -> list[File]:
    stem, suffix = os.path.splitext(file.name)
    return list(filter(None, (_file_at(stem + each) for each in _BESIDE.get(suffix, ()))))


def _index_of(file: File) -> str | None:
    """The name that its index would have."""
    stem, suffix = os.path.splitext(file.name)
    return next((stem + each for each in _BESIDE.get(suffix, ())), None)


def _refuse_masks(files: list[File], named: set[str]) -> None:
    masks = [file for file in files if _NOT_TOKENS.search(file.basename)]
    if len(masks) < len(files) and (found := [x.name for x in masks if x.name not in named]):
        raise DataError(
            f"by its name, {found[0]} does not hold tokens; use a glob that leaves it out, or give "
            "a list of the files"
        )


def _refuse_lost_indexes(files: list[File]) -> None:
    """Shards, whose names differ only in their numbers, have an index each or none at all."""
    shards: dict[str, dict[bool, File]] = {}
    for file in files:
        if index := _index_of(file):
            kinds = shards.setdefault(re.sub(r"\d+", "0", file.name), {})
            kinds.setdefault(os.path.isfile(index), file)
            if len(kinds) == 2:
                raise DataError(
                    f"{_index_of(kinds[False])} is missing, although {kinds[True].basename} has an "
                    "index; to read that file as one document, give a list of the files"
                )


def _type_name(dtype: Any) -> str:
    name = dtypes.name_of(dtype)
    if "int" not in name:
        raise TypeError(f"dtype should be a type of integers, but got dtype={dtype!r}")
    if type(dtype).__module__ != "torch" and not np.dtype(dtype).isnative:
        raise ValueError(
            f"dtype={dtype!r} is big-endian, which only a .npy file with a header may be"
        )
    return name


def _documents(files: TokenFiles) -> Table:
    return Table(Documents(files))


def read_tokens(
    path: finder.Paths, *, dtype: Any = None, eos: int | None = None, split: str | None = None
) -> Table:
    """A table of token files, with one row for each document in the column "input_ids".

    It maps the files of Megatron, llm.c, nanoGPT, OLMo, NumPy and datatrove. Documents come from
    an index, or from ``eos``. Without either, a file is one document.

    Args:
        path: A local file, folder or glob, or Megatron's prefix; or a list of them.
        dtype: The type of the tokens, for files that have no header, such as "uint16".
        eos: The token that ends each document. In llm.c's files it begins each.
        split: Which to read, such as "train", where the files have several; "all" joins them.
    """
    kind = None if dtype is None else _type_name(dtype)
    eos = None if eos is None else options.whole_number("eos", eos, -(2**63), 2**63 - 1)
    paths = _paths(path)
    found = _token_files(finder.Dataset(paths, TOKENS, split, None).files)
    named = set(map(os.path.abspath, [paths] if isinstance(paths, str) else paths))
    _refuse_masks(found, named)
    if eos is None:
        _refuse_lost_indexes([file for file in found if file.name not in named])
    files = TokenFiles(found, [each for file in found for each in _beside(file)], kind, eos)
    # Finding the documents by their eos takes a scan, which `pack` may not need.
    return _documents(files) if eos is None else _from_steps([Step(_documents, files)], None)
