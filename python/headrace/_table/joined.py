"""Concatenates storages, and converts them to one schema."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._io.files import Range
from headrace._table import categories
from headrace._table.computed import ComputedTable, concatenated
from headrace._table.derived import Selected, copy_with
from headrace._table.guarded import is_guarded
from headrace._table.storage import (
    Path,
    Positions,
    Resident,
    Storage,
    from_parts,
    part_containing,
    starts_of,
)
from headrace._table.values import unify
from headrace._table.values.arrays import assemble, columns_of
from headrace._table.values.convert import convert, to_batch
from headrace._table.values.json_type import JSON

_ADVICE = "select the other columns, or change one with map"


class _Conformed(Storage):
    """A storage converted to the schema of the concatenation that it belongs to."""

    def __init__(self, base: Storage, schema: pa.Schema, where: str) -> None:
        super().__init__(schema, base.starts, base.blocks, base.load_rows)
        self._base = base
        self._where = where
        self._types = dict(zip(base.schema.names, base.schema.types, strict=True))

    def _stored(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name in self._types]

    def _conformed(self, batch: pa.RecordBatch | None, rows: int, names: Sequence[str]) -> Any:
        stored = columns_of(batch) if batch else {}
        return to_batch(stored, rows, self.schema_of(names), self._where, _ADVICE)

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        stored, rows = self._stored(names), self.chunk_length(number)
        return self._conformed(self._base.read(number, stored) if stored else None, rows, names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        stored = self._stored(names)
        batch = self._base.read_rows(wanted, stored) if stored else None
        return self._conformed(batch, len(wanted), names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._base.row_bytes(self._stored(names))

    def chunk_bytes(self, names: Sequence[str]) -> float:
        return self._base.chunk_bytes(self._stored(names))

    @property
    def is_remote(self) -> bool:
        return self._base.is_remote

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        stored = self._stored(names)
        return self._base.remote_ranges(rows, stored) if stored else []

    def bases(self) -> list[Storage]:
        return [self._base]

    def with_bases(self, bases: Sequence[Storage]) -> Storage:
        return copy_with(self, _base=bases[0])

    def sources(self) -> list[Any]:
        return [self._base]

    def unconverted(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(self._stored(names) or self._base.schema.names[:1])

    def resident(self, names: Sequence[str]) -> Resident | None:
        found = self.unconverted(names)
        if found is None or isinstance(found[0], ComputedTable):
            return None
        is_converted = any(self._types[n] != self.schema.field(n).type for n in self._stored(names))
        if is_converted and is_guarded(found[0]):  # converting would copy all of its files
            return None
        batches = (self._conformed(batch, len(batch), names) for batch in found[0].to_batches())
        return pa.Table.from_batches(batches, self.schema_of(names)), found[1]

    def _find_categories(self, path: Path) -> pa.Array:
        kind = categories.leaf_type(self.schema.field(path[0]).type, path[1:])[0]
        try:
            own = self._types[path[0]]
            if own != self.schema.field(path[0]).type == JSON:
                return super()._find_categories(path)
            categories.leaf_type(own, path[1:])
        except KeyError:  # it lacks the column, or that member
            return pa.array([], kind)
        return convert(self._base.categories(path), kind)


def _in_one_schema(parts: Sequence[Storage]) -> tuple[pa.Schema, list[Storage]]:
    unifier = unify.Unifier(_ADVICE)
    for number, part in enumerate(parts):
        unify.check_related(f"table {number}", part.schema.names, "table 0", unifier.names)
        unifier.add(f"table {number}", part.schema)
    schema = pa.schema(field.with_nullable(True) for field in unifier.schema())
    types = {field.name: field.type for field in schema}
    return schema, [
        part
        if {field.name: field.type for field in part.schema} == types
        else _Conformed(part, schema, f"table {number}")
        for number, part in enumerate(parts)
    ]


class Joined(Storage):
    """The rows of each part, in order."""

    def __init__(self, parts: Sequence[Storage]) -> None:
        schema, self._parts = _in_one_schema(parts)
        self._first_rows = starts_of(list(map(len, parts)))
        self._first_chunks = starts_of([part.n_chunks for part in parts])
        shifted = list(zip(parts, self._first_rows, strict=False))
        super().__init__(
            schema,
            np.concatenate([*(p.starts[:-1] + at for p, at in shifted), self._first_rows[-1:]]),
            np.concatenate([part.blocks + at for part, at in shifted]),
            min((part.load_rows for part in parts if len(part)), default=0),
        )

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        which = part_containing(self._first_chunks, number)
        batch = self._parts[which].read(number - int(self._first_chunks[which]), names)
        return assemble(self.schema_of(names), columns_of(batch))

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        def from_part(which: int, rows: Positions) -> pa.RecordBatch:
            batch = self._parts[which].read_rows(rows, names)
            return assemble(self.schema_of(names), columns_of(batch))

        return from_parts(wanted, self._first_rows, from_part)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(part.row_bytes(names) * len(part) for part in self._parts) / max(len(self), 1)

    def chunk_bytes(self, names: Sequence[str]) -> float:
        total = sum(part.chunk_bytes(names) * part.n_chunks for part in self._parts)
        return total / max(self.n_chunks, 1)

    @property
    def is_remote(self) -> bool:
        return any(part.is_remote for part in self._parts)

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        parts = np.searchsorted(self._first_rows, rows, side="right") - 1
        return [
            each
            for which in np.flatnonzero(np.bincount(parts)).tolist()
            for each in self._parts[which].remote_ranges(
                rows[parts == which] - self._first_rows[which], names
            )
        ]

    def bases(self) -> list[Storage]:
        return list(self._parts)

    def with_bases(self, bases: Sequence[Storage]) -> Storage:
        return copy_with(self, _parts=list(bases))

    def located(self) -> tuple[Storage, Positions | None]:
        """Parts that pick rows of the same storage share it."""
        given = [part._base if isinstance(part, _Conformed) else part for part in self._parts]
        found = [part.located() for part in given]
        if all(positions is None for _, positions in found):
            return self, None
        homes: list[Storage] = []
        firsts: dict[tuple[Any, ...], int] = {}
        rows, end = [], 0
        for part, (home, positions) in zip(given, found, strict=True):
            if (key := (id(home), *part.schema.names)) not in firsts:
                firsts[key], end = end, end + len(home)
                homes.append(Selected(home, part.schema.names))
            rows.append(firsts[key] + (np.arange(len(part)) if positions is None else positions))
        return Joined(homes), np.concatenate(rows)

    def sources(self) -> list[Any]:
        return list(self._parts)

    def resident(self, names: Sequence[str]) -> Resident | None:
        if any(isinstance(part, _Conformed) for part in self._parts) and not all(
            part.unconverted(names) if isinstance(part, _Conformed) else part.resident(names)
            for part in self._parts
        ):
            return None  # before any part is converted in vain
        pairs = []
        for part in self._parts:
            if (found := part.resident(names)) is None:
                return None
            pairs.append(found)
        if (table := concatenated([each for each, _ in pairs], self.schema_of(names))) is None:
            return None
        if all(positions is None for _, positions in pairs):
            return table, None
        firsts = starts_of([each.num_rows for each, _ in pairs])
        rows = (np.arange(each.num_rows) if at is None else at for each, at in pairs)
        return table, np.concatenate(
            [np.add(own, first, dtype=np.int64) for own, first in zip(rows, firsts, strict=False)]
        )

    def _find_categories(self, path: Path) -> pa.Array:
        kind, is_dictionary = categories.leaf_type(self.schema.field(path[0]).type, path[1:])
        parts = (part.categories(path) for part in self._parts)
        return categories.merge(parts, kind, is_dictionary=is_dictionary)
