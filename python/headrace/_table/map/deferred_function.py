"""A function that first runs when its table is used, by when its variables may have new values.

Functions that are made in a loop would all see the loop's last value, and choose the same rows.
"""

import dis
import types
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._table.map.map_function import MapFunction, Parallel


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)


def _variables(function: Any) -> dict[str, Any]:
    """The outer variables that have a value, and that the function reads but never assigns."""
    if not isinstance(function, types.FunctionType):
        return {}
    code = list(_instructions(function.__code__))
    names = {each.argval for each in code if each.opname == "LOAD_GLOBAL"}
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():
            found[name] = cell.cell_contents
    assigned = {each.argval for each in code if each.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    return {name: value for name, value in found.items() if name not in assigned}


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (int, float, str, bytes) and a == b)


class DeferredFunction(MapFunction):
    def __init__(self, function: Callable[[pa.RecordBatch], Any], parallel: Parallel) -> None:
        super().__init__(function, parallel)
        self._given = _variables(function)  # until they have been checked

    def __getstate__(self) -> dict[str, Any]:
        self._check_variables()
        return vars(self)

    def _check_variables(self) -> None:
        given = self._given
        for name, value in _variables(self.function).items() if given else ():
            if name in given and not _is_same(given[name], value):
                raise DataError(
                    f"{self.method}'s function uses the variable {name!r}, which has been given "
                    f"another value since {self.method} was called. Pass the value as a default "
                    f"argument, as in lambda batch, {name}={name}: ..., or call {self.method} again"
                )
        self._given = {}

    def _result(self, batch: pa.RecordBatch, first: int) -> Any:
        self._check_variables()
        return super()._result(batch, first)
