"""Calls the function of a `filter`, as a map that computes one column of bools."""

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import choosing
from headrace._table.map import reading
from headrace._table.map.map_function import MapFunction, Types
from headrace._table.map.mapped import results_of
from headrace._table.storage import Storage


def _is_bool_or_null(value: object) -> bool:
    return isinstance(value, bool | np.bool_ | None)


class FilterFunction(MapFunction):
    method = "filter"
    runs_once = True

    def call(self, batch: pa.RecordBatch, first: int, types: Types) -> dict[str, pa.Array]:
        result, where = self._result(batch, first), self._where(batch, first)
        mask = choosing.as_numpy(result, null=False)
        if mask.dtype == object and mask.ndim == 1 and all(map(_is_bool_or_null, mask)):
            mask = mask.astype(bool)
        if mask.dtype != bool or mask.ndim != 1:
            raise TypeError(
                f"{where} gets a record batch, and should return a bool for each of its rows, "
                f"not {result!r:.60}"
            )
        if len(mask) != len(batch):
            raise DataError(f"{where} returned {len(mask)} values")
        return {"mask": pa.array(mask)}


def mask_of(base: Storage, function: FilterFunction) -> pa.RecordBatch:
    """Gives each row to the function once."""
    with reading.whole(results_of(base, function, "mask", pa.bool_()), function.method) as chunks:
        parts = [pa.array([], pa.bool_()), *(each.column(0) for each in chunks)]
    return pa.record_batch({"mask": pa.concat_arrays(parts)})
