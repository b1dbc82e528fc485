"""Notices that a table's function would see other values than those it was given with.

A table calls its functions later, so those that are made in a loop would all see its last value.
But a program may also change a variable on purpose, such as between epochs. The loop differs in
that it gives another function to a table while the same variable has another value.
"""

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

from headrace._base import references
from headrace._base.finalizers import WeakValues
from headrace._errors import DataError

_UNSET = object()


class _Variable:
    """A global, or a variable of a closure. All functions that read it share this object."""

    def __init__(self, name: str, holder: dict[str, Any] | types.CellType) -> None:
        self.name, self._holder = name, holder
        self.latest = _UNSET  # its value when a table was last given a function that reads it

    def now(self) -> Any:
        if isinstance(self._holder, dict):
            return self._holder.get(self.name, _UNSET)
        try:
            return self._holder.cell_contents
        except ValueError:
            return _UNSET


_known: WeakValues[_Variable] = WeakValues()  # by name, and the id of the holder


@functools.lru_cache(maxsize=1024)
def _assigned_in(code: types.CodeType) -> frozenset[str]:
    steps = (step for each in references.codes_in(code) for step in dis.get_instructions(each))
    return frozenset(x.argval for x in steps if x.opname in ("STORE_GLOBAL", "STORE_DEREF"))


def _named_by(function: types.FunctionType) -> Iterator[_Variable]:
    code = function.__code__
    holders: dict[str, Any] = dict.fromkeys(references.globals_in(code), function.__globals__)
    holders.update(zip(code.co_freevars, function.__closure__ or (), strict=True))
    for name, holder in holders.items():
        yield _known.setdefault((name, id(holder)), _Variable(name, holder))


def _read_by(function: Any) -> list[_Variable]:
    """Those of the function and of the functions that it names, except any that they assign."""
    found: dict[_Variable, None] = {}
    assigned, waiting = set[str](), [function]
    while waiting:
        each = waiting.pop()
        if type(each) is functools.partial:
            waiting.append(each.func)
        elif type(each) is types.MethodType:
            waiting.append(each.__func__)
        elif type(each) is types.FunctionType:
            if each is not function and references.is_library_file(each.__code__.co_filename):
                continue
            assigned |= _assigned_in(each.__code__)
            new = [variable for variable in _named_by(each) if variable not in found]
            found |= dict.fromkeys(new)
            waiting += (variable.now() for variable in new)
    return [variable for variable in found if variable.name not in assigned]


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str, bytes) and a == b)


class GivenVariables:
    """The values of a function's outer variables at the time that a table's `method` got it.

    Args:
        runs_once: The function has only one pass over the rows, so no change before that pass can
            be meant for it, and a later one does not matter.
    """

    def __init__(self, function: Any, method: str, runs_once: bool = False) -> None:
        self._method, self._runs_once = method, runs_once
        self._given: dict[_Variable, Any] = {}
        for variable in _read_by(function):
            if (value := variable.now()) is not _UNSET:
                self._given[variable] = variable.latest = value

    def __reduce__(self) -> tuple[Any, ...]:
        self.check()
        return GivenVariables, (None, self._method)

    def check(self) -> None:
        for variable, given in self._given.items():
            may_change = not self._runs_once and _is_same(given, variable.latest)
            if not may_change and not _is_same(given, variable.now()):
                name, method = variable.name, self._method
                raise DataError(
                    f"{method}'s function uses the variable {name!r}, which has been given another "
                    f"value since {method} was called, as in a loop. Pass the value as a default "
                    f"argument, as in lambda batch, {name}={name}: ..., or call {method} again"
                )
        if self._runs_once:
            self._given = {}
