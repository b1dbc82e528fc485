"""The base class of storages whose rows C computes."""

import abc
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from headrace._table.computed import ComputedTable, Part
from headrace._table.derived import Selected
from headrace._table.source import TableSource
from headrace._table.storage import CHUNK_BYTES, Positions, Resident, Storage
from headrace._table.values import arrays


class ComputedStorage(Storage):
    """Each column holds lists of numbers. A loader's batches need none of its chunks.

    Args:
        length: The average length of those lists.
        table: The result of `_compute`, if it is known. A pickle leaves it out.
    """

    def __init__(self, schema: pa.Schema, rows: int, length: float, table: object) -> None:
        self.schema, self._length = schema, length
        step = max(1, int(CHUNK_BYTES / self.row_bytes(schema.names)))
        super().__init__(schema, np.append(np.arange(0, rows, step), rows))
        if table is not None:
            self._memo["table"] = table

    @abc.abstractmethod
    def _compute(self) -> object:
        """The capsule of the table in C."""

    def resident(self, names: Sequence[str]) -> Resident:
        whole = Part(functools.partial(self._once, "table", self._compute), 0, len(self))
        return ComputedTable(self.schema_of(names), (whole,)), None

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        return self.read_rows(self.rows_of(number), names)

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        source = TableSource(Selected(self, names or self.schema.names[:1]), {})
        batch = source.batch("arrow", wanted, None)
        if not names:
            return batch.select([])
        return arrays.assemble(self.schema_of(names), arrays.columns_of(batch))

    def row_bytes(self, names: Sequence[str]) -> float:
        bits = sum(self.schema.field(name).type.value_type.bit_width for name in names)
        return 8 * len(names) + self._length * bits / 8
