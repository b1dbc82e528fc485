"""Seeing through torch's stock datasets, so that C can do without their Python code."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Access(NamedTuple):
    """How a batch of samples is got from a map-style dataset."""

    dataset: Any
    getitems: Callable[[Any], Any] | None = None
    subsets: tuple[Any, ...] | None = None  # the Subsets that lead to it, outermost first
    gathers: bool = False  # it is a TensorDataset, whose rows are collated by default


def _behaves_as(dataset: Any, stock: type) -> bool:
    return isinstance(dataset, stock) and all(
        getattr(type(dataset), name, None) is getattr(stock, name, None)
        for name in ("__getitem__", "__getitems__")
    )


def find_access(dataset: Any, *, default_collation: bool) -> Access:
    inner, subsets = dataset, []
    data = sys.modules.get("torch.utils.data")
    while data and _behaves_as(inner, data.Subset):
        subsets.append(inner)
        inner = inner.dataset
    if getattr(inner, "__getitems__", None):
        return Access(dataset, dataset.__getitems__)

    gathers = default_collation and data is not None and _behaves_as(inner, data.TensorDataset)
    return Access(inner, None, tuple(subsets) or None, gathers)
