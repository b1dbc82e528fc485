"""A table as the loaders see it: its gatherers, its chunks and its order."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._base import seeding
from headrace._order.options import OrderOptions
from headrace._table import choosing, ordering, rows
from headrace._table.base import Chunking, Exported, RowSeeds
from headrace._table.chunk_reader import ChunkReader
from headrace._table.fields import describe, stacked_copy
from headrace._table.fields.decoded import Decoded, decode
from headrace._table.storage import Positions, Resident, Storage
from headrace._table.temporary import sharing
from headrace._table.temporary.row_store import RowStore

T = TypeVar("T")


def from_capsules(schema: object, array: object) -> pa.RecordBatch:
    return pa.record_batch(Exported(schema, array))


def seeds_for(rows: Positions, seeds: RowSeeds | None) -> RowSeeds:
    """With one draw for each row, or none. Without seeds, it draws one."""
    seed, draws = seeds or (seeding.draw_from_global(), bytes(8))
    if draws and len(draws) != rows.nbytes:  # these are not the rows of one batch
        draws = (np.arange(len(rows)) + (np.frombuffer(draws, np.int64)[:1] << 32)).tobytes()
    return seed, draws


class TableSource:
    """It keeps what it has worked out. Threads that race for that merely do the work twice."""

    def __init__(self, storage: Storage, fields: Mapping[str, Any]) -> None:
        self._storage = storage
        self._fields = fields
        self._memo: dict[Any, Any] = {}
        sharing.in_tables.add(storage)
        self.is_random = any(f._is_random for f in fields.values())

    def _once(self, key: Any, make: Callable[[], T]) -> T:
        """Not functools.cached_property, whose lock a fork may copy while it is held."""
        if key not in self._memo:
            self._memo[key] = make()
        return self._memo[key]  # type: ignore[no-any-return]

    @property
    def resident(self) -> Resident | None:
        return self._once("resident", lambda: self._storage.resident(self._storage.schema.names))

    def with_arrays(self, order_options: OrderOptions) -> OrderOptions:
        return ordering.with_arrays(order_options, self._storage, self._fields)

    def chunking(self, block_rows: int = 0) -> Chunking | None:
        storage = self._storage
        if self.resident or len(storage) == 0:
            return None
        fine = ordering.chunk_starts(storage, block_rows)[:-1]
        return Chunking(
            fine if storage.load_rows else storage.blocks, ordering.window_rows(storage)
        )

    def for_shuffling(self) -> "TableSource":
        """One that gives the same batches of a resident table, and random rows sooner."""

        def gather(storage: Storage, fields: Mapping[str, Any], positions: Any) -> Any:
            return TableSource(storage, fields).batch("numpy", positions, (0, b""))

        def make() -> TableSource | None:
            storage, fields = stacked_copy.with_stacks_copied(self._storage, self._fields, gather)
            return None if storage is self._storage else TableSource(storage, fields)

        return (self._once("for shuffling", make) or self) if self.resident else self

    def gatherer(self, output: str, block_rows: int = 0) -> _core.Gatherer:
        key = output, self._storage.load_rows and block_rows
        return self._once(key, lambda: self._new_gatherer(*key))

    @property
    def row_reader(self) -> rows.RowReader:
        return self._once(rows.READER, lambda: rows.RowReader(self._storage))

    def store(self) -> RowStore | None:
        """The store from which C can read rows in any order, if the table needs and has one."""
        return None if self.resident else self.row_reader.prepare()

    def _described(self, output: str) -> tuple[tuple[dict[str, Any], ...], dict[str | None, Any]]:
        describe_all = functools.partial(describe.describe, self._storage, self._fields, output)
        return self._once(("described", output), describe_all)

    def describe_like(self, other: "TableSource", output: str) -> None:
        """Saves the time of describing this table, if the other's description must be the same."""
        is_plain = not (self._fields or other._fields or other._described(output)[0])
        if is_plain and self._storage.schema.equals(other._storage.schema, check_metadata=True):
            self._memo["described", output] = other._described(output)

    def finishers(self, output: str) -> dict[str | None, Any]:
        return self._described(output)[1]

    def gatherer_of_rows(self, output: str, stored: pa.Schema | None) -> _core.Gatherer:
        """For rows that a RowStore has given in that schema; with None, for the table's chunks."""
        if stored is None:
            return self.gatherer(output)
        return self._once((output, "stored"), lambda: self._new_gatherer(output, 0, stored))

    def _new_gatherer(
        self, output: str, block_rows: int, stored: pa.Schema | None = None
    ) -> _core.Gatherer:
        storage, positions = self._storage, None
        chunks: Any = None
        fields, finishers = self._described(output)
        if self.resident:
            table, positions = self.resident
            data = table.__arrow_c_stream__()
        elif stored is not None:
            data = stored.__arrow_c_schema__()
            chunks = np.array([0, len(storage)], np.int64).tobytes(), 0, None
        else:
            data = storage.schema.__arrow_c_schema__()
            starts = ordering.chunk_starts(storage, block_rows).astype(np.int64)
            reader = ChunkReader(storage, starts)
            chunks = starts.tobytes(), reader.load_rows, reader
        return _core.Gatherer(
            data,
            chunks,
            None if positions is None else np.ascontiguousarray(positions).data,
            fields,
            finishers,
            as_tensors=output == "torch",
            from_arrow=from_capsules if output == "arrow" else None,
        )

    def batch(self, output: str, indices: Any, seeds: RowSeeds | None) -> Any:
        """Of any rows, without a plan to load their chunks."""
        positions = choosing.by_position(indices, len(self._storage))
        gatherer = self.gatherer(output)
        chunks: tuple[Any, ...] = ()
        if not self.resident:
            gatherer_of = functools.partial(self.gatherer_of_rows, output)
            gatherer, chunks = self.row_reader.chunks_for(positions, gatherer_of)
        seed, draws = seeds_for(positions, seeds) if self.is_random else (0, b"")
        return gatherer.gather(positions.tobytes(), chunks, seed, draws)

    def decoder(self, output: str) -> Callable[[Any], Any] | None:
        """Applies the fields that are left for Python to a batch."""
        decoded = {name: f for name, f in self._fields.items() if isinstance(f, Decoded)}
        if not decoded or output == "arrow":
            return None
        return functools.partial(decode, decoded, output)
