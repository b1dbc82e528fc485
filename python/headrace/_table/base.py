"""The few types that tables share with code that must work without pyarrow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class BaseTable:
    """The base class of Table, by which a loader recognises one."""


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
