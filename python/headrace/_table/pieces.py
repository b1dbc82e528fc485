"""Goes through a table's rows a piece at a time, so that temporary arrays stay small and Ctrl-C is
heard. A chunk in memory may have all rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._order.row_values import spans
from headrace._table.guarded import is_guarded
from headrace._table.storage import Memory, Resident, Storage

KeptPositions = NDArray[np.signedinteger[Any]]  # of `position_type`


def position_type(rows: int) -> type[np.signedinteger[Any]]:
    """For keeping positions in a table of this many rows. It also holds `rows` itself."""
    return np.int32 if rows < 2**31 else np.int64


def is_sorted(positions: KeptPositions) -> bool:
    before, after = positions[:-1], positions[1:]
    return all((after[span] >= before[span]).all() for span in spans(len(after)))


def search(positions: KeptPositions, rows: Iterable[int]) -> NDArray[np.int64]:
    """np.searchsorted would copy all positions if the rows had a wider type."""
    return positions.searchsorted(np.asarray(rows, positions.dtype)).astype(np.int64)


def in_memory(storage: Storage, names: Sequence[str]) -> Resident | None:
    resident = storage.resident(names)
    return resident if resident and not is_guarded(resident[0]) else None


def batches(storage: Storage, names: Sequence[str], rows: int = 0) -> Iterator[pa.RecordBatch]:
    """These columns of all rows in order, in batches of up to `rows`."""
    table, positions = in_memory(storage, names) or (None, None)
    if positions is not None:
        memory = Memory(table)
        for span in spans(len(positions), rows):
            yield memory.read_rows(positions[span].astype(np.int64), names)
        return
    for chunk in storage.scan(names) if table is None else table.to_batches():
        for span in spans(len(chunk), rows):
            yield chunk[span]
