"""What the loaders know of tables, without importing pyarrow."""

import copy
import sys
import traceback
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
from numpy.typing import NDArray

import headrace
from headrace._worker.failure import Failure

if TYPE_CHECKING:
    from headrace._table.table import Table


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


def _without_frames(error: BaseException, causes: int = 4) -> BaseException:
    try:
        twin = copy.copy(error)
    except Exception:  # its __init__ does not take its args
        base: Any = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
        twin = base.__new__(type(error))
    vars(twin).update(vars(error), __notes__=list(getattr(error, "__notes__", ())))
    cause = _without_frames(error.__cause__, causes - 1) if error.__cause__ and causes else None
    for name, value in (("args", error.args), ("__cause__", cause)):
        BaseException.__setattr__(twin, name, value)  # it may be a frozen dataclass
    return twin


class FailedLoad:
    """Gives each batch that needs a chunk its own copy of the error. A chunk must keep no frames:
    they lead to the iterator that holds the chunk, in a cycle that the collector cannot see."""

    def __init__(self, error: BaseException) -> None:
        stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        self._error = _without_frames(error)
        if stack:
            self._error.__notes__.append(f"Raised while loading a chunk, at:\n{stack}")

    def __call__(self) -> Failure:
        return Failure(_without_frames(self._error), "")


def is_table(dataset: Any) -> TypeGuard["Table"]:
    module = sys.modules.get("headrace._table.table")
    return module is not None and isinstance(dataset, getattr(module, "Table", ()))


def users_part(dataset: Any) -> Any:
    """What runs the user's code for each batch: the dataset, or a table's transform."""
    return dataset._transform and dataset._transform.functions if is_table(dataset) else dataset


def _indexes_as(dataset: Any, module: str, name: str) -> bool:
    """A subclass that has its own way to give samples is a dataset like any other."""
    stock: Any = getattr(sys.modules.get(module), name, ())
    kind = type(dataset)
    is_stock = isinstance(dataset, stock) and kind.__getitem__ is stock.__getitem__
    return is_stock and not hasattr(kind, "__getitems__")


def table_if_frame(dataset: Any, *, default_collation: bool) -> Any:
    """A DataFrame or an Arrow table as one of ours, and any other dataset as it is.

    Of these only Polars' gives rows by position, so with other collation it is a dataset already.
    """
    kinds = [("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    if default_collation:
        kinds.append(("polars", "DataFrame"))
    if any(_indexes_as(dataset, *kind) for kind in kinds):
        return headrace.from_arrow(dataset)
    return dataset
