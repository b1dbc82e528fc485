"""A storage with columns that a function computes, whenever a chunk is read."""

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

PIECE = 4096  # the most rows that the function gets at once
SAMPLE = 1024  # the rows from which the new columns' types are learned


class Mapped(Derived):
    """The function runs on one thread at a time: tokenizers, for one, need that."""

    def __init__(self, base: Storage, function: Callable[[pa.RecordBatch], Any]) -> None:
        self._function = function
        self._turn = Lock()
        self._added: dict[str, pa.DataType] = {}
        super().__init__(base, base.schema)
        if self._in_memory():  # then a piece can be had without its whole chunk
            self.starts = np.union1d(base.starts, np.arange(0, len(base), PIECE))
            self.blocks = self.starts[:-1]
        names = base.schema.names
        sample = (
            self._read_base(0, names)[:SAMPLE] if len(base) else arrays.empty_batch(base.schema)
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
        place = f"map's function, for the {len(batch)} rows from {first},"
        try:
            with self._turn:
                result = self._function(batch)
        except StopIteration as error:  # whoever reads the chunks would take it for their end
            raise DataError(f"{place} raised StopIteration") from error
        except Exception as error:
            vars(error).setdefault("__notes__", []).append(f"Raised by {place[:-1]}.")
            raise
        if isinstance(result, pa.RecordBatch | pa.Table):
            result = columns_of(result)
        if not isinstance(result, Mapping):
            raise TypeError(f"{place} should give a dict of columns, but gave {result!r:.60}")
        columns = {}
        for name, values in result.items():
            if not isinstance(name, str):
                raise TypeError(f"{place} should name its columns with strings, but gave {name!r}")
            try:
                columns[name] = column = self._as_column(name, values)
            except user_data.CONVERSION_ERRORS as error:
                raise DataError(f"{place} gave no column as {name!r}: {error}") from None
            if len(column) != len(batch):
                raise DataError(f"{place} gave {len(column)} values of {name!r}")
        return columns

    def _as_column(self, name: str, values: Any) -> pa.Array:
        if not isinstance(values, list):
            return user_data.as_one_array(values)
        kind = self._added.get(name)
        if kind == json_type.JSON:
            return json_type.encode(values)
        if not python_values.holds_dicts(values):
            return user_data.as_one_array(values)
        # Dicts that are made of JSON are likely to differ later, even if the first are alike.
        is_likely_json = kind is None and json_type.JSON in self._base.schema.types
        encoded = python_values.as_json(values) if is_likely_json else None
        return (
            python_values.as_array(values, is_strict=kind is None) if encoded is None else encoded
        )

    def _compute(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        columns = self._call(batch, first)
        place = f"for the rows from {first}"
        if columns.keys() != self._added.keys():
            raise DataError(
                f"map's function gave the columns {list(columns)} {place}, "
                f"but {list(self._added)} for the first"
            )
        fitted = {}
        for name, kind in self._added.items():
            try:
                unify.common_type(kind, columns[name].type)
                fitted[name] = convert(columns[name], kind, may_add=False)
            except (unify.ConflictError, pa.ArrowException) as error:
                cause = f" ({error})" if str(error) else ""
                raise DataError(
                    f"map's function gave {name!r} as {columns[name].type} {place}, which does "
                    f"not fit the {kind} that it gave for the first{cause}. Have it give a pyarrow "
                    "array of a fixed type; or, for values of any form, JSON text and hr.Json()"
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
        pieces = range(0, len(batch), PIECE)
        added = arrays.join([self._compute(batch.slice(at, PIECE), rows[at]) for at in pieces])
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
