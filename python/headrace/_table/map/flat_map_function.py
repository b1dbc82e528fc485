"""Calls the function of a `flat_map`, and stores its results.

It runs as a map that computes one column of bytes. A call's first row holds that call's result, as
an Arrow IPC stream, and its other rows are null. So `flat_map` shares all that maps have: the size
of calls, `parallel`, and continuing after an interruption.
"""

import json
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._table import guarded, upright
from headrace._table.map.map_function import MapFunction, Types
from headrace._table.map.mapped import results_of
from headrace._table.map.stored_copy import StoredCopy
from headrace._table.storage import Storage
from headrace._table.temporary.chunk_file import is_starting_process
from headrace._table.values import arrays, unify
from headrace._table.values.convert import to_batch

_COLUMN = "result"
_SUMMARY = b"flat_map"
_ADVICE = "return pyarrow arrays of a fixed type, or JSON text for hr.Json()"

Store = Callable[[Storage], pa.Table]  # reads the storage, and keeps its rows


class FlatMapFunction(MapFunction):
    method = "flat_map"
    runs_once = True

    def rows_for(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        columns = self._columns(batch, first, {})
        if len({len(column) for column in columns.values()}) > 1:
            lengths = {name: len(column) for name, column in columns.items()}
            where = self._where(batch, first)
            raise DataError(f"{where} returned columns of different lengths: {lengths}")
        return pa.record_batch(columns)

    def call(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        stream = pa.py_buffer(arrays.serialize(self.rows_for(batch, first)))
        is_first = pa.array(np.arange(len(batch)) == 0).buffers()[1]
        ends = pa.py_buffer(np.append(0, np.full(len(batch), stream.size)))
        column = pa.Array.from_buffers(pa.large_binary(), len(batch), [is_first, ends, stream])
        return {_COLUMN: column}


def _results_in(chunks: Iterable[pa.RecordBatch]) -> Iterable[tuple[int, pa.Buffer]]:
    """For each call, the first row that it was given, and what it returned. Nothing is copied."""
    first = 0
    for chunk in chunks:
        column = chunk.column(0)
        _, offsets, data = column.buffers()
        ends = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * column.offset)
        for row in np.flatnonzero(np.diff(ends)).tolist():
            yield first + row, data[ends[row] : ends[row + 1]]
        first += len(chunk)


def _field_for(field: pa.Field, given: pa.Schema) -> pa.Field:
    """A column that is passed on keeps its metadata, such as the names of its classes."""
    if field.name in given.names and given.field(field.name).type == field.type:
        return given.field(field.name).with_nullable(True)
    return upright.inherited(field, given)


def _in_one_schema(batches: dict[int, pa.RecordBatch], given: pa.Schema) -> pa.Table:
    """A result without rows may have any columns, so it counts only if no result has rows."""
    filled = {f"flat_map's result for the rows from {n}": b for n, b in batches.items() if len(b)}
    typed = filled or {"flat_map's result": max(batches.values(), key=lambda b: b.num_columns)}
    unifier, names = unify.Unifier(_ADVICE), next(iter(typed.values())).schema.names
    for where, batch in typed.items():
        if set(batch.schema.names) != set(names):
            raise DataError(
                f"{where} has the columns {batch.schema.names}, but earlier results have {names}"
            )
        unifier.add(where, batch.schema)
    if not names:
        raise DataError("flat_map's function returned no columns for any rows")
    schema = pa.schema(_field_for(field, given) for field in unifier.schema())
    converted = (
        to_batch(arrays.columns_of(batch), len(batch), schema, where, _ADVICE)
        for where, batch in filled.items()
    )
    return pa.Table.from_batches(converted, schema)


class Summary(NamedTuple):
    """What the steps after a flat_map need to know. A cache stores it, to spare the calls."""

    schema: pa.Schema
    sizes: list[int]  # the rows of each chunk
    column_bytes: dict[str, int]
    checksum: int

    def as_batch(self) -> pa.RecordBatch:
        return arrays.empty_batch(self.schema.with_metadata({_SUMMARY: json.dumps(self[1:])}))

    @classmethod
    def from_batch(cls, batch: pa.RecordBatch) -> "Summary":
        return cls(batch.schema.remove_metadata(), *json.loads(batch.schema.metadata[_SUMMARY]))


class FlatMap:
    """One use of `flat_map`. It runs the function over the rows once, and keeps the result.

    Args:
        store: By default, the results are kept in memory or in a temporary file.
    """

    def __init__(self, function: FlatMapFunction, store: Store | None = None) -> None:
        self.function = function
        self._result: tuple[pa.Table, Summary] | None = None
        self._copy = StoredCopy(function.method, "call cache after flat_map")
        self._store = store
        self._lock = Lock()

    def __getstate__(self) -> dict[str, Any]:
        """A new process maps the same temporary file. Any other pickle holds the rows."""
        is_inherited = is_starting_process() and self._copy.is_made
        return vars(self) | {"_result": None if is_inherited else self._result}

    @property
    def has_run(self) -> bool:
        return self._result is not None or self._copy.is_made

    def run(self, base: Storage) -> tuple[pa.Table, Summary]:
        with self._lock:
            self._result = self._result or self._run(base)
            return self._result

    def _run(self, base: Storage) -> tuple[pa.Table, Summary]:
        batches, checksum = {}, 0
        if len(base) == 0:
            batches[0] = self.function.rows_for(arrays.empty_batch(base.schema), 0)[:0]
        else:
            calls = results_of(base, self.function, _COLUMN, pa.large_binary())
            for first, data in _results_in((self._store or self._copy.table)(calls).to_batches()):
                batches[first] = pa.ipc.open_stream(data).read_next_batch()
                checksum = zlib.crc32(data, checksum)
                guarded.note_read([data])
        table = _in_one_schema(batches, base.schema)
        sizes = [len(batch) for batch in batches.values() if len(batch)]
        column_bytes = {name: table[name].get_total_buffer_size() for name in table.schema.names}
        return table, Summary(table.schema, sizes, column_bytes, checksum)

    def sources(self) -> list[Any]:
        return [self.function.method, self.function.function]
