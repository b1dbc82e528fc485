"""A storage with columns that a function computes each time a chunk is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._base.locks import Lock
from headrace._errors import DataError
from headrace._table import arrays, json_type, python_values, unify, user_data
from headrace._table.arrays import assemble, columns_of
from headrace._table.convert import convert
from headrace._table.derived import Derived, extended_schema
from headrace._table.split_categories import shared_categories
from headrace._table.storage import Memory, Path, Positions, Resident, Storage, bytes_per_row

MAX_CALL_ROWS = 4096  # the function gets at most this many rows at once
SAMPLE_ROWS = 1024  # rows that are used to find the types of the new columns


class Mapped(Derived):
    """The function runs on one thread at a time, because tokenizers, for example, need that."""

    def __init__(self, base: Storage, function: Callable[[pa.RecordBatch], Any]) -> None:
        self._function = function
        self._call_lock = Lock()
        self._added: dict[str, pa.DataType] = {}
        super().__init__(base, base.schema)
        if self._in_memory():  # then a piece can be read without its whole chunk
            self.starts = np.union1d(base.starts, np.arange(0, len(base), MAX_CALL_ROWS))
            self.blocks = self.starts[:-1]
        names = base.schema.names
        sample = (
            self._read_base(0, names)[:SAMPLE_ROWS]
            if len(base)
            else arrays.empty_batch(base.schema)
        )
        added = self._call(sample, 0)
        self._added = {name: column.type for name, column in added.items()}
        self._added_bytes = {name: bytes_per_row(column) for name, column in added.items()}
        self.schema = extended_schema(base.schema, self._added)

    def _in_memory(self) -> tuple[Memory, Positions | None] | None:
        def find() -> tuple[Memory, Positions | None] | None:
            found = self._base.resident(self._base.schema.names)
            return found and (Memory(found[0]), found[1])

        return self._once("base", find)

    def _call(self, batch: pa.RecordBatch, first: int) -> dict[str, pa.Array]:
        where = f"map's function, for the {len(batch)} rows from {first},"
        try:
            with self._call_lock:
                result = self._function(batch)
        except StopIteration as error:  # it would silently end a loop over the chunks
            raise DataError(f"{where} raised StopIteration") from error
        except Exception as error:
            vars(error).setdefault("__notes__", []).append(f"Raised by {where[:-1]}.")
            raise
        if isinstance(result, pa.RecordBatch | pa.Table):
            result = columns_of(result)
        if not isinstance(result, Mapping):
            raise TypeError(f"{where} should return a dict of columns, not {result!r:.60}")
        columns = {}
        for name, values in result.items():
            if not isinstance(name, str):
                raise TypeError(f"{where} should name its columns with strings, not {name!r}")
            try:
                columns[name] = column = self._as_column(name, values)
            except user_data.CONVERSION_ERRORS as error:
                raise DataError(f"{where} returned an invalid column {name!r}: {error}") from None
            if len(column) != len(batch):
                raise DataError(f"{where} returned {len(column)} values of {name!r}")
        return columns

    def _as_column(self, name: str, values: Any) -> pa.Array:
        if not isinstance(values, list):
            return user_data.as_one_array(values)
        kind = self._added.get(name)
        if kind == json_type.JSON:
            return json_type.encode(values)
        if not python_values.holds_dicts(values):
            return user_data.as_one_array(values)
        # Dicts that come from JSON are likely to differ later, even if the first ones are alike.
        is_likely_json = kind is None and json_type.JSON in self._base.schema.types
        encoded = python_values.as_json(values) if is_likely_json else None
        return (
            python_values.as_array(values, is_strict=kind is None) if encoded is None else encoded
        )

    def _compute(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        columns = self._call(batch, first)
        where = f"for the rows from {first}"
        if columns.keys() != self._added.keys():
            raise DataError(
                f"map's function returned the columns {list(columns)} {where}, "
                f"but {list(self._added)} for the first rows"
            )
        fitted = {}
        for name, kind in self._added.items():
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
        return pa.record_batch(fitted)

    def _read_base(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if (found := self._in_memory()) is None:
            return self._base.read(number, names)
        (memory, positions), rows = found, self.rows_of(number)
        return memory.read_rows(rows if positions is None else positions[rows], names)

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if self._added.keys().isdisjoint(names):
            return self._read_base(number, names)
        batch = self._read_base(number, self._base.schema.names)
        return self._extend(batch, self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        if not self.load_rows:
            return super().read_rows(wanted, names)
        if self._added.keys().isdisjoint(names):
            return self._base.read_rows(wanted, names)
        return self._extend(self._base.read_rows(wanted, self._base.schema.names), wanted, names)

    def _extend(
        self, batch: pa.RecordBatch, rows: Positions, names: Sequence[str]
    ) -> pa.RecordBatch:
        pieces = range(0, len(batch), MAX_CALL_ROWS)
        added = arrays.join(
            [self._compute(batch.slice(at, MAX_CALL_ROWS), rows[at]) for at in pieces]
        )
        return assemble(self.schema_of(names), columns_of(batch), columns_of(added))

    def sources(self) -> list[Any]:
        return [self._base, self._function]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(names) if self._added.keys().isdisjoint(names) else None

    def splits(self) -> list[Storage]:
        needed = set(self._base.schema.names)
        usable = (each for each in self._base.splits() if needed <= set(each.schema.names))
        return [Mapped(each, self._function) for each in usable]

    def _find_categories(self, path: Path) -> pa.Array:
        if others := self.splits():
            return shared_categories(self, others, path)
        return super()._find_categories(path)
