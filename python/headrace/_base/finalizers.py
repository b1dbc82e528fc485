"""Replacements for weakref.finalize, WeakSet and WeakValueDictionary.

Those run Python code when an object is freed. If Ctrl-C has come just before, that code raises
KeyboardInterrupt, which Python discards. The program then goes on, and the clean-up is skipped.
"""

import functools
import weakref
from collections.abc import Callable, Hashable, Iterator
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


class WeakValues(Generic[T]):
    """Objects by key, each for as long as it lives. Any thread may add one during an iteration."""

    def __init__(self) -> None:
        self._references: dict[Hashable, weakref.ref[T]] = {}

    def setdefault(self, key: Hashable, value: T) -> T:
        reference = self._references.get(key)
        if reference and (known := reference()) is not None:
            return known
        self._references[key] = weakref.ref(value, functools.partial(self._references.pop, key))
        return value

    def clear(self) -> None:
        self._references.clear()

    def __iter__(self) -> Iterator[T]:
        values = [reference() for reference in list(self._references.values())]
        return iter([value for value in values if value is not None])


class WeakSet(WeakValues[T]):
    """Compares its members by identity."""

    def add(self, member: T) -> None:
        self.setdefault(id(member), member)
