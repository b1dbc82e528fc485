"""What tables share with code that must work without pyarrow."""

import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headrace._fields.field import ViewList

RowSeeds = tuple[int, bytes]  # the seed of an epoch's rows, and a batch's HR_DRAWS


class BaseTable:
    """What a loader uses of a Table, which defines and describes these members."""

    schema: Any
    _source: Any
    _transform: Any
    __len__: Callable[[], int]
    _twin: Callable[[], "BaseTable"]
    _seed_rows: Callable[[RowSeeds], None]
    _batch: Callable[[str, Any], Any]
    _finisher: Callable[[str], Callable[[Any], Any] | None]


class BaseMixture:
    """What a loader uses of a Mixture, which defines these members."""

    _tables: Mapping[str, Any]
    _sizes: dict[str, int]
    __len__: Callable[[], int]
    _description: Callable[[int], tuple[Any, ...]]  # for its order, given the size of blocks
    _code_hashes: Callable[[], dict[str, Any]]  # for its states
    # For its workers, given the order's windows and the result for the last workers.
    _rows: Callable[[Mapping[str, int], Any], BaseTable]


class Access(enum.Enum):
    """What is known of the order in which a table's rows will be read."""

    UNKNOWN = enum.auto()
    WINDOWS = enum.auto()  # it stays within a few chunks for a long time
    SCATTERED = enum.auto()  # it returns to each chunk again and again


class Chunking(NamedTuple):
    """How to shuffle a table whose chunks are not resident."""

    block_starts: NDArray[np.int64]
    window_rows: int


class Exported:
    """Arrow's capsules, as an object that pyarrow takes."""

    def __init__(self, *capsules: object) -> None:
        self._capsules = capsules

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, ...]:
        return self._capsules


def split_rows(batch: Any, count: int) -> list[Any]:
    """Each row's part of every column."""
    if isinstance(batch, Mapping):
        columns = [split_rows(column, count) for column in batch.values()]
        rows = zip(*columns, strict=True) if columns else [()] * count
        return [dict(zip(batch, row, strict=True)) for row in rows]
    if isinstance(batch, tuple):
        return list(zip(*(split_rows(column, count) for column in batch), strict=True))
    if isinstance(batch, ViewList):
        return list(map(list, split_rows(tuple(batch), count)))
    if hasattr(batch, "tocsr") and batch.shape[0] == count:
        return [batch[row : row + 1] for row in range(count)]
    if not hasattr(batch, "__len__") or len(batch) != count:
        raise TypeError(f"cannot take {count} rows from a batch that has {batch!r:.60}")
    return list(batch)
