"""Storages that are made of others: by taking rows, adding columns, or joining."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import arrays, categories
from headrace._table.storage import CHUNK_BYTES, Path, Positions, Resident, Storage, starts_of


class Selected(Storage):
    def __init__(self, base: Storage, names: Sequence[str]) -> None:
        super().__init__(base.schema_of(names), base.starts, base.blocks)
        self._base = base

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self._base.read(number, names)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._base.row_bytes(names)

    def sources(self) -> list[Any]:
        return [self._base, self.schema.names]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(names)

    def categories(self, path: Path) -> pa.Array:
        return self._base.categories(path)


def _chunks_for(base: Storage, positions: Positions) -> tuple[Positions, Positions | None]:
    """Rows in order keep the base's chunks. Otherwise each new chunk reads all that it touches."""
    if np.all(positions[1:] >= positions[:-1]):
        starts, blocks = (
            np.unique(np.searchsorted(positions, s)) for s in (base.starts, base.blocks)
        )
        return starts, blocks[blocks < len(positions)]
    step = max(1, int(CHUNK_BYTES / max(base.row_bytes(base.schema.names), 8)))
    return np.append(np.arange(0, len(positions), step), len(positions)), None


class Taken(Storage):
    def __init__(self, base: Storage, positions: Positions) -> None:
        if isinstance(base, Taken):
            positions, base = base._positions[positions], base._base
        super().__init__(base.schema, *_chunks_for(base, positions))
        self._base: Storage = base
        self._positions: Positions = positions

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        base, wanted = self._base, self._positions[self.starts[number] : self.starts[number + 1]]
        order = np.argsort(wanted, kind="stable")
        rows = wanted[order]
        ends = np.searchsorted(rows, base.starts)
        parts = [
            arrays.take(
                base.read(int(chunk), names),
                rows[ends[chunk] : ends[chunk + 1]] - base.starts[chunk],
            )
            for chunk in np.flatnonzero(np.diff(ends))
        ]
        batch = arrays.join(parts)
        return batch if np.array_equal(rows, wanted) else arrays.take(batch, np.argsort(order))

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._base.row_bytes(names)

    def sources(self) -> list[Any]:
        return [self._base, self._positions]

    def resident(self, names: Sequence[str]) -> Resident | None:
        if (found := self._base.resident(names)) is None:
            return None
        table, inner = found
        return table, self._positions if inner is None else inner[self._positions]

    def categories(self, path: Path) -> pa.Array:
        return self._base.categories(path)


def extended_schema(schema: pa.Schema, added: Mapping[str, pa.DataType]) -> pa.Schema:
    """A column that is there already is replaced in its place."""
    fields = {field.name: field for field in schema}
    return pa.schema(
        (fields | {name: pa.field(name, kind) for name, kind in added.items()}).values()
    )


def assemble(schema: pa.Schema, *sources: Mapping[str, pa.Array]) -> pa.RecordBatch:
    columns = {name: column for source in sources for name, column in source.items()}
    return pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)


def columns_of(batch: pa.RecordBatch | pa.Table) -> dict[str, Any]:
    return dict(zip(batch.schema.names, batch.columns, strict=True))


class Extended(Storage):
    """With more columns, which are in memory."""

    def __init__(self, base: Storage, added: dict[str, pa.Array]) -> None:
        kinds = {name: column.type for name, column in added.items()}
        super().__init__(extended_schema(base.schema, kinds), base.starts, base.blocks)
        self._base = base
        self._added = added

    def _inherited(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in self._added]

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        first, end = map(int, self.starts[number : number + 2])
        inherited = self._inherited(names)
        theirs = columns_of(self._base.read(number, inherited)) if inherited else {}
        ours = {name: column[first:end] for name, column in self._added.items()}
        return assemble(self.schema_of(names), theirs, ours)

    def row_bytes(self, names: Sequence[str]) -> float:
        return self._base.row_bytes(self._inherited(names))

    def sources(self) -> list[Any]:
        return [self._base, pa.table(self._added)]

    def resident(self, names: Sequence[str]) -> Resident | None:
        added = pa.record_batch(self._added)
        if not (inherited := self._inherited(names)):
            return pa.table(added).select(names), None
        if (found := self._base.resident(inherited)) is None:
            return None
        table, positions = found
        if positions is not None:
            # Each new value goes beside its row. A row that is there twice is there twice more.
            table, positions, owners = _spread(table, positions)
            added = arrays.take(added, owners)
        columns = columns_of(table) | columns_of(added)
        return pa.table([columns[name] for name in names], schema=self.schema_of(names)), positions

    def categories(self, path: Path) -> pa.Array:
        is_ours = path[0] in self._added
        return super().categories(path) if is_ours else self._base.categories(path)


def _spread(table: pa.Table, positions: Positions) -> tuple[pa.Table, Positions, Any]:
    """The table, repeated until no position is needed twice; those; and whose each row is."""
    order = np.argsort(positions, kind="stable")
    repeats = np.arange(len(order)) - np.searchsorted(positions[order], positions[order])
    copies = int(repeats.max(initial=0)) + 1
    spread = positions.copy()
    spread[order] += repeats * table.num_rows
    owners = np.full(copies * table.num_rows, -1)
    owners[spread] = np.arange(len(spread))
    return pa.concat_tables([table] * copies), spread, pa.array(owners, mask=owners < 0)


class Joined(Storage):
    """One after another. They have the same columns, in any order."""

    def __init__(self, parts: Sequence[Storage]) -> None:
        first = parts[0].schema
        for number, part in enumerate(parts):
            for name in dict.fromkeys([*first.names, *part.schema.names]):
                kinds = [
                    s.field(name).type if name in s.names else None for s in (part.schema, first)
                ]
                if kinds[0] != kinds[1]:
                    raise DataError(
                        f"column {name!r} is {kinds[0] or 'missing'} in table {number}, "
                        f"and {kinds[1] or 'missing'} in the first"
                    )
        self._parts = list(parts)
        self._first_rows = starts_of(list(map(len, parts)))
        self._first_chunks = starts_of([part.n_chunks for part in parts])
        shifted = list(zip(parts, self._first_rows, strict=False))
        super().__init__(
            pa.schema(field.with_nullable(True) for field in first),
            np.concatenate([*(p.starts[:-1] + at for p, at in shifted), self._first_rows[-1:]]),
            np.concatenate([part.blocks + at for part, at in shifted]),
        )

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        which = np.searchsorted(self._first_chunks, number, side="right") - 1
        batch = self._parts[which].read(number - int(self._first_chunks[which]), names)
        return assemble(self.schema_of(names), columns_of(batch))

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(part.row_bytes(names) * len(part) for part in self._parts) / max(len(self), 1)

    def sources(self) -> list[Any]:
        return list(self._parts)

    def resident(self, names: Sequence[str]) -> Resident | None:
        found = list(itertools.takewhile(bool, (part.resident(names) for part in self._parts)))
        pairs = [pair for pair in found if pair]
        if len(pairs) < len(self._parts):
            return None
        schema = self.schema_of(names)
        table = pa.concat_tables(pa.table(each.columns, schema=schema) for each, _ in pairs)
        if all(positions is None for _, positions in pairs):
            return table, None
        firsts = starts_of([each.num_rows for each, _ in pairs])
        return table, np.concatenate(
            [
                first + (np.arange(each.num_rows) if positions is None else positions)
                for (each, positions), first in zip(pairs, firsts, strict=False)
            ]
        )

    def _find_categories(self, path: Path) -> pa.Array:
        kind, is_dictionary = categories.leaf_type(self.schema.field(path[0]).type, path[1:])
        parts = (part.categories(path) for part in self._parts)
        return categories.merge(parts, kind, is_dictionary=is_dictionary)
