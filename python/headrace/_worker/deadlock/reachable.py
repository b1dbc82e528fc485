"""Following references between objects, without running any of their code."""

import collections
import gc
import sys
import types
from collections.abc import Iterable, Iterator
from queue import SimpleQueue
from typing import Any

from headrace._base.references import names_in

# A larger container holds data.
MAX_ITEMS = 256
MAX_OBJECTS = 50_000
NEARBY_OBJECTS = 500  # looked at whenever workers start

_COMMON_PACKAGES = {*sys.stdlib_module_names, "torch", "headrace"}
_LEAVES = (int, float, str, bytes, bool, types.NoneType)
_CONTAINERS: tuple[Any, ...] = (list, tuple, set, frozenset, dict, collections.deque)
_QUEUES = (collections.deque, SimpleQueue)


def _named_by(function: types.FunctionType) -> Iterator[object]:
    """The globals that its code names, and those attributes of modules."""
    names = names_in(function.__code__)
    for value in map(function.__globals__.get, names):
        if type(value) is types.ModuleType:
            yield from map(vars(value).get, names)
        else:
            yield value


def _is_of_a_program(module: object) -> bool:
    """Every thread can reach the globals of Python, torch and headrace, so they prove nothing."""
    return module is not None and str(module).partition(".")[0] not in _COMMON_PACKAGES


def _referents(thing: Any) -> Iterable[object]:
    kind = type(thing)
    if kind is types.FunctionType:
        named = _named_by(thing) if _is_of_a_program(thing.__module__) else ()
        return (thing.__closure__, thing.__defaults__, *named)
    if issubclass(kind, type):
        members = vars(thing)
        is_followed = _is_of_a_program(members.get("__module__"))
        return (*members.values(), *thing.__bases__) if is_followed else ()
    is_namespace = issubclass(kind, types.ModuleType) or (kind is dict and "__builtins__" in thing)
    is_data = issubclass(kind, _CONTAINERS) and any(
        issubclass(kind, base) and base.__len__(thing) > MAX_ITEMS for base in _CONTAINERS
    )
    return () if is_namespace or is_data else gc.get_referents(thing)


def reachable(roots: Iterable[object], most: int = MAX_OBJECTS) -> Iterator[tuple[object, bool]]:
    """Objects, the nearest first, each with whether the way to it leads through a queue."""
    waiting = collections.deque((root, False) for root in roots)
    seen: dict[tuple[int, bool], object] = {}  # kept alive, so that no id is used again
    while waiting and len(seen) < most:
        thing, is_queued = waiting.popleft()
        kind = type(thing)
        if kind in _LEAVES or (id(thing), is_queued) in seen:
            continue
        seen[id(thing), is_queued] = thing
        yield thing, is_queued
        is_queued |= kind in _QUEUES
        waiting.extend((each, is_queued) for each in _referents(thing))


def reaches_a_lock(root: object) -> bool:
    """Whether one of multiprocessing's locks is nearby. A lock that is far away may be missed."""
    module = sys.modules.get("multiprocessing.synchronize")
    lock = getattr(module, "SemLock", None)
    return lock is not None and any(
        issubclass(type(thing), lock) for thing, _ in reachable([root], NEARBY_OBJECTS)
    )
