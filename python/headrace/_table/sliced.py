"""A storage of consecutive rows of another. It takes no memory for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._table.derived import Taken
from headrace._table.storage import Path, Positions, Resident, Storage


class Sliced(Storage):
    is_subset = True

    def __init__(self, base: Storage, first: int, count: int) -> None:
        if isinstance(base, Sliced):
            first += base._first
            base = base._base
        starts, blocks = (
            np.unique(np.clip(theirs - first, 0, count)) for theirs in (base.starts, base.blocks)
        )
        super().__init__(base.schema, starts, blocks[blocks < count], base.load_rows)
        self._base: Storage = base
        self._first: int = first

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self.read_rows(self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read_rows(wanted + self._first, names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._base.row_bytes(names)

    def sources(self) -> list[Any]:
        return [self._base, self._first, len(self)]

    def resident(self, names: Sequence[str]) -> Resident | None:
        if (found := self._base.resident(names)) is None:
            return None
        table, positions = found
        if positions is None:
            return table.slice(self._first, len(self)), None
        return table, positions[self._first : self._first + len(self)]

    def categories(self, path: Path) -> pa.Array:
        return self._base.categories(path)


def by_slice(base: Storage, chosen: slice) -> Storage:
    rows = range(len(base))[chosen]
    if rows.step == 1:
        return Sliced(base, rows.start, len(rows))
    return Taken(base, np.arange(rows.start, rows.stop, rows.step, dtype=np.int64))
