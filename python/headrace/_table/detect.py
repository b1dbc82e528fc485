"""What the loaders know of tables, without importing pyarrow."""

import sys
from typing import Any, TypeGuard

from headrace._table.base import BaseMixture, BaseTable


def is_table(dataset: Any) -> TypeGuard[BaseTable]:
    return isinstance(dataset, BaseTable)


def is_mixture(dataset: Any) -> TypeGuard[BaseMixture]:
    return isinstance(dataset, BaseMixture)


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


def is_subset(dataset: Any) -> bool:
    return indexes_as(dataset, "torch.utils.data", "Subset")


def tables_in(dataset: Any) -> list[Any]:
    """The tables behind PyTorch's Subsets and ConcatDatasets. Empty if anything else is there."""
    tables, waiting = [], [dataset]
    while waiting:
        part = waiting.pop()
        if is_table(part) and indexes_as(part, "headrace._table.table", "Table"):
            tables.append(part)
        elif is_subset(part):
            waiting.append(part.dataset)
        elif indexes_as(part, "torch.utils.data", "ConcatDataset"):
            waiting += reversed(part.datasets)
        else:
            return []
    return tables


def is_frame(dataset: Any, *, default_collation: bool) -> bool:
    """Whether this is a DataFrame or an Arrow table that a loader should treat as a table.

    Only Polars' frames give rows by position, so with other collation they are datasets already.
    """
    kinds = [("pandas", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch")]
    if default_collation:
        kinds.append(("polars", "DataFrame"))
    return any(indexes_as(dataset, *kind) for kind in kinds)
