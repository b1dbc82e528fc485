"""Listing the objects that a dataset holds and the names in its code, with a bounded cost."""

import collections
import itertools
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from headrace._base.references import Reader, names_in

MAX_PARTS = 256
MAX_MEMBERS = 32  # a longer list or dict holds data
_STOCK_PACKAGES = sys.stdlib_module_names | {"headrace", "torch", "numpy"}


def _members_of(reader: Reader, path: str, thing: Any) -> Iterable[tuple[Any, ...]]:
    if type(thing) not in (list, tuple, dict):
        return itertools.islice(reader.references(path, thing), MAX_PARTS)
    pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
    return [] if len(thing) > MAX_MEMBERS else [(f"{path}[{k!r:.40}]", v) for k, v in pairs]


def parts_of(dataset: Any, *, stop_at: Any = ()) -> Iterator[tuple[str, Any]]:
    """The dataset, what it holds and what its code reads, nearest first, each with its path."""
    waiting, reader = collections.deque([("dataset", dataset)]), Reader()
    seen: dict[int, Any] = {}
    while waiting and len(seen) < MAX_PARTS:
        path, part = waiting.popleft()
        if id(part) in seen or type(part) in (int, float, str, bytes, bool, type(None)):
            continue
        seen[id(part)] = part
        yield path, part
        if not issubclass(type(part), stop_at):
            waiting += (member[:2] for member in _members_of(reader, path, part))


def names_used_by(dataset: Any, *, stop_at: Any = ()) -> set[str]:
    """The names in the methods of the dataset and its parts, except for their constructors."""
    parts = [part for _, part in parts_of(dataset, stop_at=stop_at)]
    kinds = {
        base for part in parts if not issubclass(type(part), stop_at) for base in type(part).__mro__
    }
    for kind in kinds:  # this includes installed packages, whose code parts_of leaves out
        if str(kind.__module__).partition(".")[0] not in _STOCK_PACKAGES:
            parts += (each for name, each in vars(kind).items() if name != "__init__")
    codes = (part.__code__ for part in parts if type(part) is types.FunctionType)
    return {name for code in codes for name in (*names_in(code), *_words_in(code))}


def _words_in(code: types.CodeType) -> Iterator[str]:
    return (each for each in code.co_consts if type(each) is str and each.isidentifier())
