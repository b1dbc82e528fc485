"""A storage with columns that a function computes each time a chunk is read."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._base.locks import Lock
from headrace._io.files import Range
from headrace._table.derived import Derived, Selected, extended_schema
from headrace._table.guarded import is_guarded
from headrace._table.map.map_function import MapFunction, delegates
from headrace._table.split_categories import shared_categories
from headrace._table.storage import (
    CHUNK_BYTES,
    Memory,
    Path,
    Positions,
    Resident,
    Storage,
    bytes_per_row,
    part_containing,
)
from headrace._table.values import arrays
from headrace._table.values.arrays import assemble, columns_of

MAX_CALL_ROWS = 4096  # the function gets at most this many rows at once
CALL_BYTES = 8 << 20  # and fewer, if its result would be larger than this
SAMPLE_ROWS = 1024  # rows that are used to find the types of the new columns
PROBE_ROWS = 16  # rows that are used to find whether that sample would be too large
WHOLE_BYTES = 4 * CHUNK_BYTES  # a chunk that would grow by more is computed in parts
KEPT_CHUNKS = 4  # of the base, while some of their parts have not been read

_SIZES = b"bytes per row"

InMemory = tuple[Memory, Positions | None]


def _in_memory(base: Storage) -> InMemory | None:
    found = base.resident(base.schema.names)
    return (Memory(found[0]), found[1]) if found and not is_guarded(found[0]) else None


def _read_memory(found: InMemory, rows: Positions, names: Sequence[str]) -> pa.RecordBatch:
    memory, positions = found
    return memory.read_rows(rows if positions is None else positions[rows].astype(np.int64), names)


def _call_rows(row_bytes: float) -> int:
    """A power of two, so that it divides MAX_CALL_ROWS."""
    rows = int(min(max(CALL_BYTES / max(row_bytes, 1), 1), MAX_CALL_ROWS))
    return 1 << (rows.bit_length() - 1)


def _divided(starts: Positions, step: int) -> Positions:
    """Divides each chunk into parts of `step` rows, and a remainder."""
    counts = -(-np.diff(starts) // step)
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.append(np.repeat(starts[:-1], counts) + within * step, starts[-1])


def sample_of(base: Storage, function: MapFunction) -> pa.RecordBatch:
    """Calls the function on the first rows. Returns its columns without rows, and their sizes."""
    names = base.schema.names
    if len(base) == 0:
        rows = arrays.empty_batch(base.schema)
    elif found := _in_memory(base):
        rows = _read_memory(found, np.arange(min(base.chunk_length(0), SAMPLE_ROWS)), names)
    else:
        rows = base.read(0, names)[:SAMPLE_ROWS]
    if len(rows) > 4 * PROBE_ROWS:
        probe = function.call(rows[:PROBE_ROWS], 0, {})
        rows = rows[: max(_call_rows(sum(map(bytes_per_row, probe.values()))), PROBE_ROWS)]
    added = function.call(rows, 0, {})
    return _sample({name: (column.type, bytes_per_row(column)) for name, column in added.items()})


def _sample(columns: dict[str, tuple[pa.DataType, float]]) -> pa.RecordBatch:
    sizes = json.dumps([size for _, size in columns.values()])
    kinds = [(name, kind) for name, (kind, _) in columns.items()]
    return arrays.empty_batch(pa.schema(kinds, {_SIZES: sizes}))


@dataclasses.dataclass
class _KeptChunk:
    unread_rows: int
    batch: pa.RecordBatch | None = None
    lock: Lock = dataclasses.field(default_factory=Lock)


class Mapped(Derived):
    """Its chunks are those of the base, or parts of them. The parts of one chunk are one block.

    Args:
        sample: From `sample_of`.
        by_call: Each call of the function is a chunk. A cache then stores each result at once. A
            shuffle needs larger chunks, because it can mix only a few parts of a block.
    """

    def __init__(
        self, base: Storage, function: MapFunction, sample: pa.RecordBatch, *, by_call: bool = False
    ) -> None:
        self.function = function
        self._added = dict(zip(sample.schema.names, sample.schema.types, strict=True))
        super().__init__(base, extended_schema(base.schema, self._added))
        sizes = json.loads(sample.schema.metadata[_SIZES])
        self._added_bytes = dict(zip(self._added, sizes, strict=True))
        self._call_rows = _call_rows(sum(sizes))
        self.load_rows = min(self.load_rows, max(1, int(CHUNK_BYTES / max(sum(sizes), 1))))
        if self._in_memory():  # then a part can be read without its whole chunk
            self.starts = np.union1d(base.starts, np.arange(0, len(base), MAX_CALL_ROWS))
            self.blocks = self.starts[:-1]
        if by_call:
            self.starts = _divided(self.starts, self._call_rows)
        elif np.diff(self.starts).max(initial=0) * sum(sizes) > WHOLE_BYTES:
            calls = int(CALL_BYTES / self.row_bytes(self.schema.names) / self._call_rows)
            self.starts = _divided(self.starts, max(calls, 1) * self._call_rows)

    @property
    def has_map(self) -> bool:
        return True

    def _in_memory(self) -> InMemory | None:
        return self._once("base", lambda: _in_memory(self._base))

    def _base_names(self, names: Sequence[str]) -> Sequence[str]:
        return names if self._added.keys().isdisjoint(names) else self._base.schema.names

    def _read_base(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        if found := self._in_memory():
            return _read_memory(found, self.rows_of(number), names)
        first, count = int(self.starts[number]), self.chunk_length(number)
        whole = part_containing(self._base.starts, first)
        if count == self._base.chunk_length(whole):
            return self._base.read(whole, names)
        kept = self._kept_chunk(whole, names, count)
        with kept.lock:
            if kept.batch is None:
                kept.batch = self._base.read(whole, names)
            return kept.batch.slice(first - int(self._base.starts[whole]), count)

    def _kept_chunk(self, whole: int, names: Sequence[str], count: int) -> _KeptChunk:
        """The place for a chunk of the base, so that it is decoded once for all of its parts."""
        key = whole, *names
        with self._memo.setdefault("kept lock", Lock()):
            chunks: dict[Any, _KeptChunk] = self._memo.setdefault("kept", {})
            kept = chunks.pop(key, None) or _KeptChunk(self._base.chunk_length(whole))
            kept.unread_rows -= count
            if kept.unread_rows > 0:
                chunks[key] = kept
            if len(chunks) > KEPT_CHUNKS:
                del chunks[next(iter(chunks))]
        return kept

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        batch = self._read_base(number, self._base_names(names))
        return self._extend(batch, self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        if not self.load_rows:
            return super().read_rows(wanted, names)
        return self._extend(self._base.read_rows(wanted, self._base_names(names)), wanted, names)

    def _extend(
        self, batch: pa.RecordBatch, rows: Positions, names: Sequence[str]
    ) -> pa.RecordBatch:
        if not (wanted := [name for name in self._added if name in names]):
            return batch
        parts, compute = [], delegates.get({}).get(self.function, self.function.compute)
        for at in range(0, len(batch), self._call_rows):
            columns = compute(batch.slice(at, self._call_rows), int(rows[at]), self._added)
            parts.append(pa.record_batch({name: columns[name] for name in wanted}))
        return assemble(self.schema_of(names), columns_of(batch), columns_of(arrays.join(parts)))

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        """A chunk of the base is read once for all of its parts, so only the first names it."""
        if not self.load_rows:
            parts, wholes = (
                starts[np.searchsorted(starts, rows, side="right") - 1]
                for starts in (self.starts, self._base.starts)
            )
            rows = rows[parts == wholes]
        return self._base.remote_ranges(rows, self._base_names(names)) if len(rows) else []

    def chunk_bytes(self, names: Sequence[str]) -> float:
        inherited = self._base_names(names)
        added = 0 if inherited is names else sum(self._added_bytes.values())
        rows = len(self) / max(self.n_chunks, 1)
        if self._in_memory():
            return rows * (self._base.row_bytes(inherited) + added)
        return self._base.chunk_bytes(inherited) + rows * added

    def sources(self) -> list[Any]:
        return [self._base, self.function.function]

    def resident(self, names: Sequence[str]) -> Resident | None:
        return self._base.resident(names) if self._added.keys().isdisjoint(names) else None

    def splits(self) -> list[Storage]:
        needed = set(self._base.schema.names)
        usable = (each for each in self._base.splits() if needed <= set(each.schema.names))
        return [Mapped(each, self.function, sample_of(each, self.function)) for each in usable]

    def _find_categories(self, path: Path) -> pa.Array:
        if others := self.splits():
            return shared_categories(self, others, path)
        return super()._find_categories(path)


def results_of(base: Storage, function: MapFunction, name: str, kind: pa.DataType) -> Storage:
    """The one column of a function whose type is known without a call. Each call is a chunk."""
    sample = _sample({name: (kind, base.row_bytes(base.schema.names))})
    return Selected(Mapped(base, function, sample, by_call=True), [name])
