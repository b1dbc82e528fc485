"""What the loaders know of tables, without importing pyarrow."""

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

from headrace._table.base import BaseTable

if TYPE_CHECKING:
    from headrace._table.table import Table


def is_table(dataset: Any) -> TypeGuard["Table"]:
    return isinstance(dataset, BaseTable)


def users_part(dataset: Any) -> Any:
    """What runs the user's code for each batch: the dataset, or a table's transform."""
    return dataset._transform and dataset._transform.functions if is_table(dataset) else dataset


def _indexes_as(dataset: Any, module: str, name: str) -> bool:
    """A subclass that has its own way to give samples is a dataset like any other."""
    stock: Any = getattr(sys.modules.get(module), name, ())
    kind = type(dataset)
    is_stock = isinstance(dataset, stock) and kind.__getitem__ is stock.__getitem__
    return is_stock and not hasattr(kind, "__getitems__")


def is_frame(dataset: Any, *, default_collation: bool) -> bool:
    """Whether this is a DataFrame or an Arrow table that a loader should treat as a table.

    Only Polars' frames give rows by position, so with other collation they are datasets already.
    """
    kinds = [("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    if default_collation:
        kinds.append(("polars", "DataFrame"))
    return any(_indexes_as(dataset, *kind) for kind in kinds)
