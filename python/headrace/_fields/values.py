"""The fields for a table's plain values: converted, stacked, or parsed as JSON."""

import functools
import json
import numbers
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.field import Column, Compiled, Field


@dataclass(frozen=True, eq=False)
class Values(Field):
    """A table's numbers, or the values of a dictionary column.

    Args:
        dtype: To which they are converted. Floats may round; any other change is an error.
        fill: What a null or NaN becomes. Without it they are NaN if the type has that, or an error.
    """

    __module__ = "headrace"
    _on_structs = "members"

    dtype: Any = None
    fill: Any = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            dtypes.name_of(self.dtype)

    def _compile(self, column: Column) -> Compiled:
        return column.as_values(codes=False, dtype=self.dtype, fill=self.fill)


@dataclass(frozen=True, eq=False)
class Stack(Field):
    """A table's columns of numbers, bools or decimals as one array, with a column for each.

    Args:
        columns: Their names. They leave the batch, unless they have fields of their own.
        dtype: Of the array. Floats may round; any other change of a value is an error.
        fill: What a null or NaN becomes. Without it they are NaN if the type has that, or an error.
    """

    __module__ = "headrace"

    columns: Iterable[str]
    dtype: Any = "float32"
    fill: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.columns, set | frozenset):
            raise TypeError("columns should be in a fixed order, which a set is not: sort it")
        is_list = isinstance(self.columns, Iterable) and not isinstance(self.columns, str)
        names = tuple(self.columns) if is_list else ()
        if not is_list or not all(isinstance(name, str) for name in names):
            raise TypeError(f"columns should be a list of names, but got {self.columns!r:.100}")
        if not names:
            raise ValueError("Stack needs the name of at least one column")
        if self.dtype is None:
            raise TypeError("dtype should be a type of numbers, but got dtype=None")
        dtypes.name_of(self.dtype)
        if not isinstance(self.fill, numbers.Real | np.bool_ | None):
            raise TypeError(f"fill should be a number, but got fill={self.fill!r}")
        object.__setattr__(self, "columns", tuple(map(str, names)))

    @property
    def _inputs(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def _check_input(self, name: str, kind: Any, *, holds_numbers: bool) -> None:
        if not holds_numbers:
            raise DataError(
                f"Stack takes numbers, bools and decimals, and {name!r} holds {kind}; "
                "leave it out, or use map to make numbers of it"
            )

    def _compile(self, column: Column) -> Compiled:
        name = dtypes.name_of(self.dtype)
        number = dtypes.hr_type(name, column.output)
        fill = None if self.fill is None else dtypes.bytes_of(self.fill, name)
        stack = {"columns": self._inputs, "n_columns": len(self._inputs)}
        return Compiled({"type": number, "fill": fill, "stack": stack})


@dataclass(frozen=True)
class Json(Field):
    """A table's texts, each parsed as JSON; or its structs, each as a dict. A null is None."""

    __module__ = "headrace"
    _on_structs = "dicts"

    def _compile(self, column: Column) -> Compiled:
        return Compiled(column.as_text(), functools.partial(parse_json, column.name))


def parse_json(column: str, texts: list[Any]) -> list[Any]:
    values = []
    try:
        for text in texts:
            values.append(None if text is None else json.loads(text))
    except (ValueError, RecursionError) as error:
        raise DataError(f"column {column!r}: {text!r:.100} is not JSON: {error}") from None
    return values
