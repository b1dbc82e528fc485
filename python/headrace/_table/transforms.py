"""The functions that a table applies to each batch."""

import dataclasses
from collections.abc import Callable
from typing import Any

from headrace._table.variables import GivenVariables

Function = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """Each function gets the result of the one before."""

    functions: tuple[Function, ...]
    variables: tuple[GivenVariables, ...] = ()  # of those that the user gave

    def __call__(self, batch: Any) -> Any:
        for each in self.variables:
            each.check()
        for function in self.functions:
            batch = function(batch)
        return batch


def given(function: Function | None) -> Transform | None:
    """The argument of `with_transform`."""
    if function is None or isinstance(function, Transform):
        return function
    if not callable(function):
        raise TypeError(f"with_transform needs a function, but got {function!r}")
    return Transform((function,), (GivenVariables(function, "with_transform"),))


def compose(*parts: Function | None) -> Transform | None:
    functions: list[Function] = []
    variables: list[GivenVariables] = []
    for part in parts:
        if isinstance(part, Transform):
            functions += part.functions
            variables += part.variables
        elif part is not None:
            functions.append(part)
    return Transform(tuple(functions), tuple(variables)) if functions else None
