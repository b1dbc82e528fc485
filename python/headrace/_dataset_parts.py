"""A bounded, read-only look at a dataset: the objects that it holds, and the names in its code."""

import collections
import functools
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

MOST_PARTS = 256
MOST_DEPTH = 6
MOST_MEMBERS = 32  # a longer list or dict holds data

_NOT_PARTS = (type, types.ModuleType, types.FunctionType)


def _members_of(thing: Any, path: str) -> list[tuple[str, Any]]:
    if type(thing) in (list, tuple, dict):
        pairs = thing.items() if isinstance(thing, dict) else enumerate(thing)
        is_data = len(thing) > MOST_MEMBERS
        return [] if is_data else [(f"{path}[{key!r:.40}]", value) for key, value in pairs]
    # Not by getattr, which would run a proxy's code.
    has_attributes = type(thing).__dictoffset__ and not issubclass(type(thing), _NOT_PARTS)
    attributes = object.__getattribute__(thing, "__dict__") if has_attributes else {}
    return [(f"{path}.{name}", value) for name, value in list(attributes.items())]


def parts_of(dataset: Any, *, stop_at: Any = ()) -> Iterator[tuple[str, Any]]:
    """The dataset and what it holds, nearest first, each with its path."""
    waiting, seen = collections.deque([("dataset", dataset, 0)]), set()
    while waiting and len(seen) < MOST_PARTS:
        path, part, depth = waiting.popleft()
        if id(part) in seen or type(part) in (int, float, str, bytes, bool, type(None)):
            continue
        seen.add(id(part))
        yield path, part
        if depth < MOST_DEPTH and not issubclass(type(part), stop_at):
            waiting += ((*member, depth + 1) for member in _members_of(part, path))


def generators_in(dataset: Any) -> dict[str, Any]:
    """Its own random generators, by path. The global ones are seeded for each worker."""
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.Generator, np.random.RandomState, torch and torch.Generator)
    shared = (random._inst, np.random.mtrand._rand, torch and torch.default_generator)
    return {
        path: part
        for path, part in parts_of(dataset)
        if type(part) in kinds and not any(part is each for each in shared)
    }


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            yield constant


@functools.lru_cache(maxsize=64)
def _names_of_class(module: str, codes: tuple[types.CodeType, ...]) -> frozenset[str]:
    is_stock = module.partition(".")[0] in ("headrace", "torch", *sys.stdlib_module_names)
    return frozenset(() if is_stock else (name for code in codes for name in _names_in(code)))


def names_used_by(dataset: Any, *, stop_at: Any = ()) -> set[str]:
    """The names in the methods of the dataset and its parts, but for their constructors."""
    names: set[str] = set()
    kinds = {type(part) for _, part in parts_of(dataset, stop_at=stop_at)}
    for kind in {base for each in kinds if not issubclass(each, stop_at) for base in each.__mro__}:
        methods = (each for name, each in vars(kind).items() if name != "__init__")
        codes = tuple(each.__code__ for each in methods if isinstance(each, types.FunctionType))
        names |= _names_of_class(kind.__module__, codes)
    return names
