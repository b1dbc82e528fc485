"""What the digests of a stream's items show. The extension's Digests type takes them."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_ITEMS = 4  # whose agreement is no accident
SUMMARY = np.dtype(
    [(name, "u8") for name in ("count", "total", "repeats", "may_vary", "n_least")]
    + [("least", "u8", 16)]
)

Summaries = NDArray[np.void]  # that of the whole item, then one for each field


def _outline_tensor(tensor: Any, torch: Any) -> Any:
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo()
        return entries._indices(), entries._values()
    return tensor.detach().as_subclass(torch.Tensor) if tensor.is_cpu else None


def outline(value: Any, is_costly: bool) -> Any:
    """Plain values that stand for an object. A repr is taken only if `is_costly`."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return _outline_tensor(value, torch)
    if isinstance(value, np.ndarray):
        return np.asarray(value) if value.dtype.kind in "biufc" else value.flat[:16].tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return len(value)
    if hasattr(type(value), "getpixel"):  # an image of Pillow's, which is not decoded for this
        width, height = value.size
        points = [] if getattr(value, "tile", None) else range(1, 8)
        return value.size, [value.getpixel((width * i // 8, height * i // 8)) for i in points]
    state: Any = None
    with contextlib.suppress(TypeError):  # it has native members
        state = object.__getstate__(value)  # its __dict__; or that, and its slots
    attributes = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
    if public := {name: each for name, each in attributes.items() if name[0] != "_"}:
        return public
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__:
        return attributes
    text = repr(value) if is_costly else ""
    return None if " at 0x" in text else text


def read_summaries(data: bytes) -> Summaries:
    return np.frombuffer(data, SUMMARY)


def is_distinct(field: Any) -> bool:
    """Whether its values look like ids."""
    return bool(field["repeats"] == 0 and field["count"] >= LEAST_ITEMS)


def are_same_rows(expected: bytes, found: bytes, summaries: Summaries) -> bool:
    """Whether two sums are of the same rows. Noise may differ, if another field has ids."""
    is_equal = np.frombuffer(expected, "u8") == np.frombuffer(found, "u8")
    fields = list(zip(is_equal[1:], summaries[1:], strict=False))
    return bool(is_equal.all()) or (
        bool(is_equal[len(summaries) :].all())
        and all(equal or field["may_vary"] for equal, field in fields)
        and any(equal and is_distinct(field) for equal, field in fields)
    )
