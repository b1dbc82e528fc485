"""PyTorch's default collation: C does what it knows, and torch's own function does the rest."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils import collate as stock

from headrace._base.worker_info import worker_info
from headrace._core import Collator

_NUMPY_SCALARS = (np.bool_, np.number, np.object_)
_STOCK_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    torch.Tensor: stock.collate_tensor_fn,
    np.ndarray: stock.collate_numpy_array_fn,
    _NUMPY_SCALARS: stock.collate_numpy_scalar_fn,
    float: stock.collate_float_fn,
    int: stock.collate_int_fn,
    str: stock.collate_str_fn,
    bytes: stock.collate_str_fn,
}
_KNOWN_TO_C = (dict, list, tuple, bool, int, float, str, bytes, torch.Tensor, *np.ScalarType)


def _stack_privately(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    """As the stock function, which in a worker would allocate in /dev/shm."""
    if batch[0].is_nested or batch[0].layout != torch.strided:
        return stock.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    stacked = torch.stack(tuple(batch))
    # In a worker, the stock function stacks into a tensor that it has made contiguous.
    return stacked.contiguous() if get_worker_info() or worker_info() else stacked


def keep_out_of_shared_memory() -> None:
    """For a worker process, where the user's own collate_fn may call default_collate."""
    if stock.default_collate_fn_map.get(torch.Tensor) is stock.collate_tensor_fn:
        stock.default_collate_fn_map[torch.Tensor] = _stack_privately


def _is_stock(kind: Any, function: object) -> bool:
    return function is _STOCK_FUNCTIONS.get(kind) or function is _stack_privately


def _stack_leaves(
    collator: Collator, otherwise: Callable[..., Any], batch: Sequence[Any], **options: Any
) -> Any:
    stacked = collator.stack(batch)
    return otherwise(batch, **options) if stacked is NotImplemented else stacked


def _fallback(collator: Collator, samples: Any) -> Any:
    """Torch walks the containers, and comes back to C for the leaves."""
    functions = dict(stock.default_collate_fn_map)
    if _is_stock(torch.Tensor, functions.get(torch.Tensor)):  # arrays are collated as tensors
        functions[torch.Tensor] = _stack_privately
        for kind in (torch.Tensor, np.ndarray):
            if kind in functions and _is_stock(kind, functions[kind]):
                functions[kind] = functools.partial(_stack_leaves, collator, functions[kind])
    return stock.collate(samples, collate_fn_map=functions)


def make_collator(whole: Callable[[Collator, Any], Any] | None) -> Collator:
    """A collator for default_collate_fn_map as it stands; people do edit it."""
    functions = stock.default_collate_fn_map
    edited = [
        kind
        for kind, function in functions.items()
        if not (
            _is_stock(kind, function) or getattr(kind, "__module__", "").startswith("headrace.")
        )
    ]
    native = _STOCK_FUNCTIONS.keys() <= functions.keys() and not any(
        issubclass(known, kind) for kind in edited for known in (*_KNOWN_TO_C, np.ndarray)
    )
    return Collator(_fallback, as_tensors=True, native=native, in_slab=not edited, whole=whole)
