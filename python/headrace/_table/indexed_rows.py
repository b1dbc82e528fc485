"""Rows and batches by index, for a table and for a mixture's rows alike."""

from collections.abc import Sequence
from typing import Any

from headrace._base.worker_info import wants_tensors
from headrace._table import flat
from headrace._table.base import BaseTable, RowSeeds, split_rows
from headrace._table.transforms import Transform, compose


class IndexedRows(BaseTable):
    _seeds: RowSeeds | None = None

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        output = "torch" if self._transform is not None and wants_tensors() else "numpy"
        if flat.is_flat(self.schema):
            return [flat.as_row(self._batch(output, [index])) for index in indices]
        return split_rows(self._batch(output, indices), len(indices)) if len(indices) else []

    def _seed_rows(self, seeds: RowSeeds) -> None:
        """A worker gives its own twin the seeds of each batch's rows."""
        self._seeds = seeds

    def _batch(self, output: str, indices: Any) -> Any:
        batch, finisher = self._source.batch(output, indices, self._seeds), self._finisher(output)
        return finisher(batch) if finisher else batch

    def _finisher(self, output: str) -> Transform | None:
        """What is left for Python to do to a batch."""
        return compose(self._source.decoder(output), self._transform)
