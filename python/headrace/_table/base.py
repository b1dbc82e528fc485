"""The few types that tables share with code that must work without pyarrow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class BaseTable:
    """What a loader uses of a Table, which defines and describes these members."""

    schema: Any
    _source: Any
    _transform: Any
    __len__: Callable[[], int]
    _twin: Callable[[], "BaseTable"]
    _seed_rows: Callable[[int], None]
    _batch: Callable[[str, Any], Any]
    _finisher: Callable[[str], Callable[[Any], Any] | None]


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
