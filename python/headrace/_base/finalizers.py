"""Replacements for weakref.finalize and weakref.WeakSet.

Those run Python code when an object is freed. If Ctrl-C has come just before, that code raises
KeyboardInterrupt, which Python discards. The program then goes on, and the clean-up is skipped.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, TypeVar

from headrace import _core

T = TypeVar("T")


class Finalizer:
    """Calls `function` once: when `owner` is freed, or when this is called. Not at exit."""

    _alive: ClassVar[dict["Finalizer", tuple[Callable[[], object], weakref.ref[Any]]]] = {}

    def __init__(self, owner: object, function: Callable[[], object]) -> None:
        self._alive[self] = function, weakref.ref(owner, functools.partial(_core.finalize, self))

    def __call__(self) -> None:
        if entry := self._alive.pop(self, None):
            entry[0]()


class WeakSet(Generic[T]):
    """Compares its members by identity. Any thread may change it during an iteration."""

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[T]] = {}

    def add(self, member: T) -> None:
        forget = functools.partial(self._references.pop, id(member))
        self._references[id(member)] = weakref.ref(member, forget)

    def clear(self) -> None:
        self._references.clear()

    def __iter__(self) -> Iterator[T]:
        members = [reference() for reference in list(self._references.values())]
        return iter([member for member in members if member is not None])
