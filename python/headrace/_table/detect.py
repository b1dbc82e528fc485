"""What the loaders know of tables, without importing pyarrow."""

import sys
from typing import Any, TypeGuard

from headrace._table.base import BaseTable


def is_table(dataset: Any) -> TypeGuard[BaseTable]:
    return isinstance(dataset, BaseTable)


def users_part(dataset: Any) -> Any:
    """What runs the user's code for each batch: the dataset, or a table's transform."""
    return dataset._transform and dataset._transform.functions if is_table(dataset) else dataset


def indexes_as(dataset: Any, module: str, name: str) -> bool:
    """Whether it is of that class, or of a subclass that gets its samples in the same way."""
    stock: Any = getattr(sys.modules.get(module), name, ())
    return isinstance(dataset, stock) and all(
        getattr(type(dataset), method, None) is getattr(stock, method, None)
        for method in ("__getitem__", "__getitems__")
    )


def is_frame(dataset: Any, *, default_collation: bool) -> bool:
    """Whether this is a DataFrame or an Arrow table that a loader should treat as a table.

    Only Polars' frames give rows by position, so with other collation they are datasets already.
    """
    kinds = [("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    if default_collation:
        kinds.append(("polars", "DataFrame"))
    return any(indexes_as(dataset, *kind) for kind in kinds)
