"""Unchanging copies of what samplers hold: numbers, containers of them, and random generators.

A frozen value is a scalar, or a tuple that begins with its kind. It can be compared with ==, and
packed as text that is safe to read, which a pickle would not be.
"""

import base64
import itertools
import json
import random
import zlib
from typing import Any

import numpy as np
import torch

from headrace import _seeding

Frozen = Any
UNFIT = ...  # in the place of a value that cannot be frozen
COST_OF_A_CALL = 32  # in items

_SCALARS = {type(None), bool, int, float, str, bytes, np.int32, np.int64, np.float32, np.float64}
_GENERATORS = {
    random.Random: "random",
    np.random.RandomState: "RandomState",
    np.random.Generator: "numpy",
    torch.Generator: "torch",
}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
GLOBALS: dict[str, Any] = {
    "random": random._inst,
    "numpy": np.random.mtrand._rand,
    "torch": torch.default_generator,
}
_TENSORS = (torch.bool, torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64)


class _UnfitError(Exception):
    pass


class _Freezer:
    def __init__(self, room: int) -> None:
        self._room = room

    def _take(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise _UnfitError

    def _items(self, items: Any) -> Frozen:
        self._take(len(items))
        kinds = set(map(type, items))
        if kinds <= _SCALARS:
            return "flat", tuple(items)
        if kinds in ({tuple}, {list}):
            self._take(sum(map(len, items)))
            if set(map(type, itertools.chain.from_iterable(items))) <= _SCALARS:
                return kinds.pop().__name__, tuple(map(tuple, items))
        self._take(len(items) * COST_OF_A_CALL)
        return "deep", tuple(map(self.freeze, items))

    def _array(self, array: np.ndarray[Any, Any]) -> Frozen:
        self._take(array.size)
        return array.dtype.str, array.shape, array.tobytes()

    def freeze(self, value: Any) -> Frozen:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is random.Random:
            return "random", value.getstate()
        if kind in _GENERATORS:
            return _GENERATORS[kind], _Freezer(1 << 20).freeze(_state_of(value))
        if kind in (list, tuple):
            return kind.__name__, self._items(value)
        if isinstance(value, dict):
            return "dict", self._items(value.keys()), self._items(value.values())
        if kind is np.ndarray and value.dtype.kind in "biufU":
            return "array", self._array(value)
        if kind is torch.Tensor and value.is_cpu and value.dtype in _TENSORS:
            return "tensor", self._array(value.numpy())
        raise _UnfitError


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return str(generator.device), generator.get_state().numpy()


def freeze(value: Any, room: int = 1 << 62) -> Frozen:
    """UNFIT if it is of another kind, or has more items than there is room for."""
    try:
        return _Freezer(room).freeze(value)
    except (_UnfitError, RuntimeError, TypeError):  # it contains itself, or is a special tensor
        return UNFIT


def freeze_order(value: Any, room: int) -> Frozen:
    """The same, but UNFIT for samples and weights, which would be costly to copy."""
    has_samples = type(value) in (list, tuple) and value and isinstance(value[0], dict)
    is_array = isinstance(value, np.ndarray | torch.Tensor)
    return (
        UNFIT if has_samples or (is_array and "float" in str(value.dtype)) else freeze(value, room)
    )


def is_generator(frozen: Frozen) -> bool:
    return isinstance(frozen, tuple | list) and frozen[0] in _GENERATORS.values()


def is_sequence(frozen: Frozen) -> bool:
    return type(frozen) is tuple and frozen[0] in ("list", "tuple", "array", "tensor")


def items(sequence: Frozen) -> Any:
    """Those of a frozen sequence, each of which can be hashed."""
    if sequence[0] in ("array", "tensor"):
        return np.frombuffer(sequence[1][2], sequence[1][0]).tolist()
    return sequence[1][1]


def _thaw_items(items: Frozen) -> list[Any]:
    kind, members = items
    thaw_each: Any = {"deep": thaw, "list": list, "tuple": tuple}.get(kind)
    return list(map(thaw_each, members) if thaw_each else members)


def _thaw_generator(kind: str, state: Any, into: Any) -> Any:
    into = into if _GENERATORS.get(type(into)) == kind else None
    if kind == "random":
        into = into or random.Random()
        into.setstate((state[0], tuple(state[1]), state[2]))
        return into
    state = thaw(state)
    if kind == "torch":
        into = into or torch.Generator(state[0])
        into.set_state(torch.from_numpy(state[1]))
    elif kind == "numpy":
        into = into or np.random.Generator(_BIT_GENERATORS[state["bit_generator"]]())
        into.bit_generator.state = state
    else:
        into = into or np.random.RandomState(_BIT_GENERATORS[state["bit_generator"]]())
        _seeding.set_numpy_state(into, state)
    return into


def _thaw_array(kind: str, frozen: Frozen, into: Any) -> Any:
    dtype, shape, data = frozen
    array: Any = np.frombuffer(data, dtype).reshape(shape).copy()
    is_writable = kind == "tensor" or (isinstance(into, np.ndarray) and into.flags.writeable)
    array = torch.from_numpy(array) if kind == "tensor" else array
    is_alike = type(into) is type(array) and (into.dtype, into.shape) == (array.dtype, array.shape)
    if is_alike and is_writable:
        into[...] = array
        return into
    return array


def thaw(frozen: Frozen, into: Any = None) -> Any:
    """The value; in that very object, if it can hold it, since others may refer to it."""
    if type(frozen) in _SCALARS:
        return frozen
    kind, first, *rest = frozen
    if kind == "tuple":
        return tuple(_thaw_items(first))
    if kind == "list":
        into = into if type(into) is list else []
        into[:] = _thaw_items(first)
        return into
    if kind == "dict":
        into = into if isinstance(into, dict) else {}
        into.clear()
        into.update(dict(zip(_thaw_items(first), _thaw_items(rest[0]), strict=True)))
        return into
    if kind in ("array", "tensor"):
        return _thaw_array(kind, first, into)
    return _thaw_generator(kind, first, into)


def _to_json(value: Any) -> Any:
    return {"hex": value.hex()} if isinstance(value, bytes) else value.item()


def pack(frozen: Frozen) -> str:
    text = json.dumps(frozen, default=_to_json, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 1 if len(text) > 1 << 16 else 6)).decode()


def unpack(text: str) -> Frozen:
    """Fit for `thaw`, but not for comparing."""
    data = zlib.decompress(base64.b64decode(text))
    return json.loads(data, object_hook=lambda each: bytes.fromhex(each["hex"]))
