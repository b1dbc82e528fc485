"""Comparing the digests of a stream's items, which _core.Digests computes."""

import contextlib
import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MIN_ITEMS = 4  # fewer items than this may be equal by chance
SUMMARY = np.dtype(
    [(name, "u8") for name in ("count", "total", "repeats", "may_vary", "n_least")]
    + [("least", "u8", 16)]
)

Summaries = NDArray[np.void]  # one for the whole item, then one for each of its fields


def _outline_tensor(tensor: Any, torch: Any) -> Any:
    if tensor.is_nested:
        return tensor.unbind()
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo()
        return entries._indices(), entries._values()
    return tensor.detach().as_subclass(torch.Tensor) if tensor.is_cpu else None


def outline(value: Any, may_use_repr: bool) -> Any:
    """Plain values to digest instead of an object. Its repr is used only if `may_use_repr`."""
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
    if hasattr(type(value), "getpixel"):  # a Pillow image, which must not be decoded here
        width, height = value.size
        points = [] if getattr(value, "tile", None) else range(1, 8)
        return value.size, [value.getpixel((width * i // 8, height * i // 8)) for i in points]
    state: Any = None
    with contextlib.suppress(TypeError):  # it has native members
        state = object.__getstate__(value)  # its __dict__, or a tuple of that and its slots
    attributes = {**(state[0] or {}), **state[1]} if type(state) is tuple else state or {}
    if public := {name: each for name, each in attributes.items() if name[0] != "_"}:
        return public
    kind: Any = type(value)
    if kind.__repr__ is object.__repr__:
        return attributes
    text = repr(value) if may_use_repr else ""
    return None if " at 0x" in text else text


def read_summaries(data: bytes) -> Summaries:
    return np.frombuffer(data, SUMMARY)


def is_distinct(field: Any) -> bool:
    """Whether the field's values look like ids."""
    return bool(field["repeats"] == 0 and field["count"] >= MIN_ITEMS)


def are_same_rows(expected: bytes, found: bytes, summaries: Summaries) -> bool:
    """Whether two sums are of the same rows. Random fields may differ if an id field agrees."""
    is_equal = np.frombuffer(expected, "u8") == np.frombuffer(found, "u8")
    fields = list(zip(is_equal[1:], summaries[1:], strict=False))
    return bool(is_equal.all()) or (
        bool(is_equal[len(summaries) :].all())
        and all(equal or field["may_vary"] for equal, field in fields)
        and any(equal and is_distinct(field) for equal, field in fields)
    )
