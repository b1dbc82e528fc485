"""Which files are the dataset."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from headrace._table.files import CODECS, File, Paths, find_files
from headrace._table.storage import Storage

__all__ = ["Paths"]


class Format(NamedTuple):
    suffixes: tuple[str, ...]


def _compressed_too(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + end for suffix in suffixes for end in ("", *CODECS))


JSON_LINES = Format(_compressed_too(".jsonl", ".ndjson", ".json"))
CSV = Format(_compressed_too(".csv", ".tsv", ".tab", ".psv"))


def open_dataset(
    path: Paths,
    kind: Format,
    make: Callable[[list[File]], Storage],
    split: str | None,
    storage_options: Mapping[str, Any] | None,
) -> Storage:
    """What `make` makes of the files of a split. It must pickle, since it also opens the other
    splits if ever their categories are needed."""
    return make(find_files(path, kind.suffixes, storage_options))
