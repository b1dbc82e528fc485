"""Rows that C computes when a batch needs them. See src/table/computed.h."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._table.storage import starts_of


class Part(NamedTuple):
    table: Callable[[], object]  # returns a capsule from _core, which it may have to make first
    first: int
    rows: int


@dataclasses.dataclass(frozen=True)
class ComputedTable:
    """Takes the place of a pyarrow table in a `Resident`. Only C can read its stream."""

    schema: pa.Schema
    parts: tuple[Part, ...]  # at least one

    @property
    def num_rows(self) -> int:
        return sum(part.rows for part in self.parts)

    def slice(self, first: int, count: int) -> "ComputedTable":
        starts = starts_of([part.rows for part in self.parts])
        kept = np.clip(starts, first, first + count)
        parts = tuple(
            Part(part.table, part.first + int(kept[n] - starts[n]), int(kept[n + 1] - kept[n]))
            for n, part in enumerate(self.parts)
            if kept[n + 1] > kept[n]
        )
        return ComputedTable(self.schema, parts or (self.parts[0]._replace(rows=0),))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        parts = tuple((part.table(), part.first, part.rows) for part in self.parts)
        return _core.computed_stream(parts, tuple(name.encode() for name in self.schema.names))


def concatenated(tables: Sequence[Any], schema: pa.Schema) -> Any:
    """The resident tables as one, or None if only some of them are computed."""
    computed = [each for each in tables if isinstance(each, ComputedTable)]
    if not computed:
        return pa.concat_tables(pa.table(each.columns, schema=schema) for each in tables)
    parts = tuple(part for each in computed for part in each.parts)
    return ComputedTable(schema, parts) if len(computed) == len(tables) else None
