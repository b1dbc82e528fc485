"""What the loaders know of tables, without importing pyarrow."""

import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from headrace._table.table import Table


class Chunking(NamedTuple):
    """How to shuffle a table whose chunks are not resident."""

    block_starts: NDArray[np.int64]
    window_rows: int


def is_table(dataset: Any) -> TypeGuard["Table"]:
    module = sys.modules.get("headrace._table.table")
    return module is not None and isinstance(dataset, getattr(module, "Table", ()))
