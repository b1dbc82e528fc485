"""Calls the function of a map, and turns its result into Arrow columns."""

import contextlib
import contextvars
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal

import pyarrow as pa

from headrace._base import options
from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._table.values import arrays, json_type, python_values, unify, user_data
from headrace._table.values.arrays import columns_of
from headrace._table.values.convert import convert
from headrace._table.variables import GivenVariables

Parallel = Literal["threads", "processes"] | None
Types = Mapping[str, pa.DataType]

_VIEWS = (pa.string_view(), pa.binary_view())


def _as_column(values: Any, kind: pa.DataType | None, has_json: bool) -> pa.Array:
    if not isinstance(values, list):
        return user_data.as_one_array(values)
    if kind == json_type.JSON:
        return json_type.encode(values)
    if not python_values.holds_dicts(values):
        return user_data.as_one_array(values)
    # Dicts that come from JSON are likely to differ later, even if the first ones are alike.
    encoded = python_values.as_json(values) if kind is None and has_json else None
    return python_values.as_array(values, is_strict=kind is None) if encoded is None else encoded


def _as_dict(result: Any) -> Any:
    """The columns of a DataFrame or of Arrow data. As in a table, only a named index is one."""
    if (pandas := sys.modules.get("pandas")) and isinstance(result, pandas.DataFrame):
        is_named = any(name is not None for name in result.index.names)
        return dict((result.reset_index() if is_named else result).items())
    if isinstance(result, pa.RecordBatch | pa.Table):
        return columns_of(result)
    is_frame = hasattr(result, "__arrow_c_stream__") and hasattr(result, "columns")
    return columns_of(pa.table(result)) if is_frame else result


def _own_copy(values: Any) -> Any:
    """A function may fill the same array or tensor again in its next call."""
    array = user_data.as_numpy(values)
    return array.copy() if array is not None and array.flags.writeable else values


def _without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Few of pyarrow's functions take string or binary views."""
    for number, field in enumerate(batch.schema):
        if field.type in _VIEWS:
            column = arrays.cast(batch.column(number), arrays.without_views(field.type))
            batch = batch.set_column(number, field.with_type(column.type), column)
    return batch


Compute = Callable[[pa.RecordBatch, int, Types], dict[str, pa.Array]]

# What to call in place of a function's `compute`, in this context and its copies.
delegates: contextvars.ContextVar[Mapping["MapFunction", Compute]] = contextvars.ContextVar(
    "delegates"
)


class MapFunction:
    """Unless `parallel` is "threads", a process makes one call at a time, as tokenizers need."""

    method = "map"  # of Table, for error messages
    runs_once = False

    def __init__(self, function: Callable[[pa.RecordBatch], Any], parallel: Parallel) -> None:
        if not callable(function):
            raise TypeError(f"{self.method} needs a function, but got {function!r}")
        options.one_of("parallel", parallel, (None, "threads", "processes"))
        self.function = function
        self.variables = GivenVariables(function, self.method, self.runs_once)
        self.parallel = parallel
        self._lock = contextlib.nullcontext() if parallel == "threads" else Lock()

    def _where(self, batch: pa.RecordBatch, first: int) -> str:
        return f"{self.method}'s function, for the {len(batch)} rows from {first},"

    def _result(self, batch: pa.RecordBatch, first: int) -> Any:
        self.variables.check()
        where = self._where(batch, first)
        try:
            with self._lock:
                result = self.function(_without_views(batch))
                if isinstance(result, Mapping):
                    result = {name: _own_copy(values) for name, values in result.items()}
        except StopIteration as error:  # it would silently end a loop over the chunks
            raise DataError(f"{where} raised StopIteration") from error
        except Exception as error:
            vars(error).setdefault("__notes__", []).append(f"Raised by {where[:-1]}.")
            raise
        return result

    def _columns(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        result, where = _as_dict(self._result(batch, first)), self._where(batch, first)
        if not isinstance(result, Mapping):
            raise TypeError(f"{where} should return a dict of columns, not {result!r:.60}")
        columns, has_json = {}, json_type.JSON in batch.schema.types
        for name, values in result.items():
            if not isinstance(name, str):
                raise TypeError(f"{where} should name its columns with strings, not {name!r}")
            try:
                columns[name] = _as_column(values, types.get(name), has_json)
            except user_data.CONVERSION_ERRORS as error:
                raise DataError(f"{where} returned an invalid column {name!r}: {error}") from None
        for stored in batch.schema:
            back = columns.get(stored.name)
            is_view = stored.type in _VIEWS
            if is_view and back is not None and back.type == arrays.without_views(stored.type):
                columns[stored.name] = arrays.cast(back, stored.type)  # it stays a view
        return columns

    def call(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        """`first` is the number of the batch's first row. `types` are those found so far."""
        columns = self._columns(batch, first, types)
        for name, column in columns.items():
            if len(column) != len(batch):
                raise DataError(
                    f"{self._where(batch, first)} returned {len(column)} values of {name!r}; "
                    "to change the number of rows, use flat_map"
                )
        return columns

    def compute(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        """Like `call`, but returns exactly those columns and types, or raises."""
        columns = self.call(batch, first, types)
        where = f"for the rows from {first}"
        if columns.keys() != types.keys():
            raise DataError(
                f"map's function returned the columns {list(columns)} {where}, "
                f"but {list(types)} for the first rows"
            )
        fitted = {}
        for name, kind in types.items():
            try:
                unify.common_type(kind, columns[name].type)
                fitted[name] = convert(columns[name], kind, may_add=False)
            except (unify.ConflictError, pa.ArrowException) as error:
                cause = f" ({error})" if str(error) else ""
                raise DataError(
                    f"map's function returned {name!r} as {columns[name].type} {where}, which does "
                    f"not fit the {kind} of the first rows{cause}. Return a pyarrow array of a "
                    "fixed type. For values of any form, return JSON text and use hr.Json()"
                ) from None
        return fitted
