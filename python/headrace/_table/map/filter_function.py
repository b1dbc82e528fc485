"""Calls the function of a `filter`, as a map that computes one column of bools."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import choosing
from headrace._table.map.map_function import MapFunction, Types
from headrace._table.map.mapped import Mapped, known_sample
from headrace._table.storage import Storage


class FilterFunction(MapFunction):
    method = "filter"

    def __init__(self, function: Callable[[pa.RecordBatch], Any]) -> None:
        super().__init__(function, None)

    def call(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        result, where = self._result(batch, first), self._where(batch, first)
        mask = choosing.as_numpy(result, null=False)
        if mask.dtype != bool or mask.ndim != 1:
            raise TypeError(
                f"{where} gets a record batch, and should return a bool for each of its rows, "
                f"not {result!r:.60}"
            )
        if len(mask) != len(batch):
            raise DataError(f"{where} returned {len(mask)} values")
        return {"mask": pa.array(mask)}


def mask_of(base: Storage, function: FilterFunction) -> pa.RecordBatch:
    """Gives each row to the function once, in order."""
    sample = known_sample("mask", pa.bool_(), base.row_bytes(base.schema.names))
    masks = Mapped(base, function, sample).chunks(["mask"])
    mask = pa.concat_arrays([pa.array(np.zeros(0, bool)), *(each.column(0) for each in masks)])
    return pa.record_batch({"mask": mask})
