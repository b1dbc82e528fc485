"""Unchanging copies of random generators, and of numbers and containers of them.

A frozen value is a scalar, or a tuple that begins with its kind. It can be compared with ==, and
packed as text that is safe to read, which a pickle would not be.
"""

import base64
import json
import random
import zlib
from typing import Any

import numpy as np
import torch

from headrace._base import seeding

Frozen = Any

GLOBALS: dict[str, Any] = {
    "random": random._inst,
    "numpy": np.random.mtrand._rand,
    "torch": torch.default_generator,
}
_SCALARS = {type(None), bool, int, float, str, bytes, np.int32, np.int64, np.float32, np.float64}
GENERATORS = {
    random.Random: "random",
    np.random.RandomState: "RandomState",
    np.random.Generator: "numpy",
    torch.Generator: "torch",
}


def _freeze_items(items: Any) -> Frozen:
    is_flat = set(map(type, items)) <= _SCALARS
    return ("flat", tuple(items)) if is_flat else ("deep", tuple(map(freeze, items)))


def freeze(value: Any) -> Frozen:
    """Raises TypeError for a value of another kind."""
    kind = type(value)
    if kind in _SCALARS:
        return value.item() if isinstance(value, np.generic) else value
    if kind is random.Random:
        return "random", value.getstate()
    if kind is np.random.RandomState:
        return "RandomState", freeze(value.get_state(legacy=False))
    if kind is np.random.Generator:
        return "numpy", freeze(value.bit_generator.state)
    if kind is torch.Generator:
        return "torch", freeze((str(value.device), value.get_state().numpy()))
    if kind in (list, tuple):
        return kind.__name__, _freeze_items(value)
    if isinstance(value, dict):
        return "dict", _freeze_items(value.keys()), _freeze_items(value.values())
    array = value.detach().numpy() if kind is torch.Tensor else value
    if type(array) is not np.ndarray or array.dtype.kind not in "biufU":
        raise TypeError(f"a {kind.__name__} cannot be frozen")
    return "array" if array is value else "tensor", (array.dtype.str, array.shape, array.tobytes())


def may_be_order(value: Any) -> bool:
    """False for samples and weights, which would be costly to copy, and for configurations."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return "float" not in str(value.dtype) and value.ndim < 2
    if isinstance(value, dict):
        return all(type(each) not in _SCALARS and may_be_order(each) for each in value.values())
    return not (isinstance(value, list | tuple) and value and isinstance(value[0], dict))


def is_generator(frozen: Frozen) -> bool:
    return isinstance(frozen, tuple | list) and frozen[0] in GENERATORS.values()


def is_empty(frozen: Frozen) -> bool:
    return frozen is None or (type(frozen) is tuple and frozen[1] == ("flat", ()))


def _thaw_items(items: Frozen) -> list[Any]:
    kind, members = items
    thaw_each: Any = {"deep": thaw, "list": list, "tuple": tuple}.get(kind)
    return list(map(thaw_each, members) if thaw_each else members)


def _thaw_generator(kind: str, state: Any, into: Any) -> Any:
    into = into if GENERATORS.get(type(into)) == kind else None
    if kind == "random":
        into = into or random.Random()
        into.setstate((state[0], tuple(state[1]), state[2]))
        return into
    state = thaw(state)
    if kind == "torch":
        return (into or torch.Generator(state[0])).set_state(torch.from_numpy(state[1]))
    bits = {each.__name__: each for each in np.random.BitGenerator.__subclasses__()}
    if kind == "numpy":
        into = into or np.random.Generator(bits[state["bit_generator"]]())
        into.bit_generator.state = state
    else:
        into = into or np.random.RandomState(bits[state["bit_generator"]]())
        seeding.set_numpy_state(into, state)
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
