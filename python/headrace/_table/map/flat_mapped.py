"""A storage with the rows that a `flat_map` returned."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace._errors import DataError
from headrace._table import categories, guarded
from headrace._table.map.flat_map_function import FlatMap, Summary
from headrace._table.split_categories import shared_categories
from headrace._table.storage import Memory, Path, Resident, Storage, all_sources, starts_of


class FlatMapped(Storage):
    """If the summary comes from a cache's file, the function runs only if rows are read."""

    def __init__(self, base: Storage, flat_map: FlatMap, summary: Summary) -> None:
        super().__init__(summary.schema, starts_of(summary.sizes))
        self._base, self._flat_map, self._summary = base, flat_map, summary

    def _memory(self) -> Memory:
        table, summary = self._flat_map.run(self._base)
        if summary.checksum != self._summary.checksum:
            raise DataError(
                "flat_map's function had to run again, and returned other rows than it did for "
                "the cache; call cache directly after flat_map"
            )
        return self._once("memory", lambda: Memory(table))

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        chunk = self._memory().read(number, names)
        guarded.note_read(column.buffers()[-1] for column in chunk.columns)
        return chunk

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._memory().resident(names) if self._flat_map.has_run else None

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._summary.column_bytes[name] for name in names) / max(len(self), 1)

    def sources(self) -> list[Any]:
        return [self._base, *self._flat_map.sources(), self._summary.checksum]

    def splits(self) -> list[Storage]:
        def over(split: Storage) -> Storage:
            flat_map = FlatMap(self._flat_map.function)
            return FlatMapped(split, flat_map, flat_map.run(split)[1])

        needed = set(self._base.schema.names)
        return [over(each) for each in self._base.splits() if needed <= set(each.schema.names)]

    def _inherited_categories(self, path: Path) -> pa.Array | None:
        """Those of the base, for a column that is passed on. The base's subsets then agree."""
        column, given = self.schema.field(path[0]), self._base.schema
        if column.name not in given.names or given.field(column.name).type != column.type:
            return None
        is_subset = any(getattr(each, "is_subset", False) for each in all_sources(self._base))
        if not (is_subset or categories.leaf_type(column.type, path[1:])[1]):
            return None
        own, theirs = self._memory().categories(path), self._base.categories(path)
        return theirs if pc.all(pc.is_in(own, theirs), min_count=0).as_py() else None

    def _find_categories(self, path: Path) -> pa.Array:
        if (inherited := self._inherited_categories(path)) is not None:
            return inherited
        others = self._once("splits", self.splits)
        return shared_categories(self, others, path) if others else self._memory().categories(path)
