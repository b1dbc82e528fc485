"""A storage with columns that a function computes, whenever a chunk is read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import arrays
from headrace._table.derived import assemble, columns_of, extended_schema
from headrace._table.locks import Lock
from headrace._table.storage import Path, Resident, Storage

PIECE = 4096  # the most rows that the function gets at once
SAMPLE = 1024  # the rows from which the new columns' types are learned


class Mapped(Storage):
    """The function runs on one thread at a time: tokenizers, for one, need that."""

    def __init__(self, base: Storage, function: Callable[[pa.RecordBatch], Any]) -> None:
        self._base = base
        self._function = function
        self._turn = Lock()
        names = base.schema.names
        sample = base.read(0, names)[:SAMPLE] if len(base) else _no_rows(base.schema)
        added = self._call(sample, 0)
        self._added = {name: column.type for name, column in added.items()}
        self._added_bytes = sum(c.get_total_buffer_size() for c in added.values()) / max(
            len(sample), 1
        )
        starts, blocks = base.starts, base.blocks
        if base.resident(names):  # then a piece can be had without its whole chunk
            starts = np.union1d(starts, np.arange(0, len(base), PIECE))
            blocks = starts[:-1]
        super().__init__(extended_schema(base.schema, self._added), starts, blocks)

    def _call(self, batch: pa.RecordBatch, first: int) -> dict[str, pa.Array]:
        place = f"map's function, for the {len(batch)} rows from {first},"
        try:
            with self._turn:
                result = self._function(batch)
        except Exception as error:
            error.add_note(f"Raised by {place[:-1]}.")
            raise
        if isinstance(result, pa.RecordBatch | pa.Table):
            result = columns_of(result)
        if not isinstance(result, Mapping):
            raise TypeError(f"{place} should give a dict of columns, but gave {result!r:.60}")
        columns = {}
        for name, values in result.items():
            try:
                columns[name] = column = arrays.as_one_array(values)
            except (pa.ArrowException, TypeError) as error:
                raise DataError(f"{place} gave no column as {name!r}: {error}") from None
            if len(column) != len(batch):
                raise DataError(f"{place} gave {len(column)} values of {name!r}")
        return columns

    def _compute(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        columns = self._call(batch, first)
        try:
            if columns.keys() == self._added.keys():
                return pa.record_batch(
                    {n: columns[n].cast(kind) for n, kind in self._added.items()}
                )
        except pa.ArrowException:
            pass
        raise DataError(
            f"map's function gave { ({n: str(c.type) for n, c in columns.items()}) } for the rows "
            f"from {first}, but { ({n: str(kind) for n, kind in self._added.items()}) } for the "
            "first; have it give pyarrow arrays of a fixed type"
        )

    def _read_base(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        base, (first, end) = self._base, self.starts[number : number + 2]
        chunk = int(np.searchsorted(base.starts, first, side="right")) - 1
        return base.read(chunk, names).slice(first - base.starts[chunk], end - first)

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if self._added.keys().isdisjoint(names):
            return self._read_base(number, names)
        batch, first = self._read_base(number, self._base.schema.names), int(self.starts[number])
        pieces = range(0, len(batch), PIECE)
        added = arrays.join([self._compute(batch.slice(at, PIECE), first + at) for at in pieces])
        return assemble(self.schema_of(names), columns_of(batch), columns_of(added))

    def row_bytes(self, names: Sequence[str]) -> float:
        inherited = [name for name in names if name not in self._added]
        return float(self._base.row_bytes(inherited) + self._added_bytes)

    def sources(self) -> list[Any]:
        return [self._base, self._function]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(names) if self._added.keys().isdisjoint(names) else None

    def categories(self, path: Path) -> pa.Array:
        is_ours = path[0] in self._added
        return super().categories(path) if is_ours else self._base.categories(path)


def _no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
