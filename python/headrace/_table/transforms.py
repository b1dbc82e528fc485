"""The functions that a table applies to each batch."""

import dataclasses
from collections.abc import Callable
from typing import Any

Function = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Transform:
    """Each function gets the result of the one before."""

    functions: tuple[Function, ...]

    def __call__(self, batch: Any) -> Any:
        for function in self.functions:
            batch = function(batch)
        return batch


def compose(*parts: Function | None) -> Transform | None:
    functions: list[Function] = []
    for part in parts:
        if part is not None:
            functions += part.functions if isinstance(part, Transform) else [part]
    return Transform(tuple(functions)) if functions else None
