"""Immutable copies of random generators, and of numbers and containers of them.

A serialised value is a scalar, or a tuple that starts with its kind. It can be compared with ==.
It can also be packed as text, which is safe to load, unlike a pickle.
"""

import base64
import json
import random
import zlib
from typing import Any

import numpy as np
import torch

from headrace._base import seeding

Serialised = Any

GLOBALS = seeding.global_generators()
_SCALARS = {type(None), bool, int, float, str, bytes, np.int32, np.int64, np.float32, np.float64}
GENERATORS = {
    random.Random: "random",
    np.random.RandomState: "RandomState",
    np.random.Generator: "numpy",
    torch.Generator: "torch",
}


def _serialise_items(items: Any) -> Serialised:
    is_flat = set(map(type, items)) <= _SCALARS
    return ("flat", tuple(items)) if is_flat else ("deep", tuple(map(serialise, items)))


def serialise(value: Any) -> Serialised:
    """Raises TypeError for a value of another kind."""
    kind = type(value)
    if kind in _SCALARS:
        return value.item() if isinstance(value, np.generic) else value
    if kind is random.Random:
        return "random", value.getstate()
    if kind is np.random.RandomState:
        return "RandomState", serialise(value.get_state(legacy=False))
    if kind is np.random.Generator:
        return "numpy", serialise(value.bit_generator.state)
    if kind is torch.Generator:
        return "torch", serialise((str(value.device), value.get_state().numpy()))
    if kind in (list, tuple):
        return kind.__name__, _serialise_items(value)
    if isinstance(value, dict):
        return "dict", _serialise_items(value.keys()), _serialise_items(value.values())
    array = value.detach().numpy() if kind is torch.Tensor else value
    if type(array) is not np.ndarray or array.dtype.kind not in "biufU":
        raise TypeError(f"a {kind.__name__} cannot be serialised")
    return "array" if array is value else "tensor", (array.dtype.str, array.shape, array.tobytes())


def may_be_order(value: Any) -> bool:
    """False for samples and weights, which would be costly to copy, and for configurations."""
    if isinstance(value, np.ndarray | torch.Tensor):
        return "float" not in str(value.dtype) and value.ndim < 2
    if isinstance(value, dict):
        return all(type(each) not in _SCALARS and may_be_order(each) for each in value.values())
    return not (isinstance(value, list | tuple) and value and isinstance(value[0], dict))


def is_generator(saved: Serialised) -> bool:
    return isinstance(saved, tuple | list) and saved[0] in GENERATORS.values()


def is_empty(saved: Serialised) -> bool:
    return saved is None or (type(saved) is tuple and saved[1] == ("flat", ()))


def _restore_items(items: Serialised) -> list[Any]:
    kind, members = items
    restore: Any = {"deep": deserialise, "list": list, "tuple": tuple}.get(kind)
    return list(map(restore, members) if restore else members)


def _restore_generator(kind: str, state: Any, into: Any) -> Any:
    into = into if GENERATORS.get(type(into)) == kind else None
    if kind == "random":
        into = into or random.Random()
        into.setstate((state[0], tuple(state[1]), state[2]))
        return into
    state = deserialise(state)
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


def _restore_array(kind: str, saved: Serialised, into: Any) -> Any:
    dtype, shape, data = saved
    array: Any = np.frombuffer(data, dtype).reshape(shape).copy()
    is_writable = kind == "tensor" or (isinstance(into, np.ndarray) and into.flags.writeable)
    array = torch.from_numpy(array) if kind == "tensor" else array
    is_alike = type(into) is type(array) and (into.dtype, into.shape) == (array.dtype, array.shape)
    if is_alike and is_writable:
        into[...] = array
        return into
    return array


def deserialise(saved: Serialised, into: Any = None) -> Any:
    """Restore the value, if possible into the object `into`, to which others may refer."""
    if type(saved) in _SCALARS:
        return saved
    kind, first, *rest = saved
    if kind == "tuple":
        return tuple(_restore_items(first))
    if kind == "list":
        into = into if type(into) is list else []
        into[:] = _restore_items(first)
        return into
    if kind == "dict":
        into = into if isinstance(into, dict) else {}
        into.clear()
        into.update(dict(zip(_restore_items(first), _restore_items(rest[0]), strict=True)))
        return into
    if kind in ("array", "tensor"):
        return _restore_array(kind, first, into)
    return _restore_generator(kind, first, into)


def _to_json(value: Any) -> Any:
    return {"hex": value.hex()} if isinstance(value, bytes) else value.item()


def pack(saved: Serialised) -> str:
    text = json.dumps(saved, default=_to_json, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), 1 if len(text) > 1 << 16 else 6)).decode()


def unpack(text: str) -> Serialised:
    """The result can be deserialised, but not compared."""
    data = zlib.decompress(base64.b64decode(text))
    return json.loads(data, object_hook=lambda each: bytes.fromhex(each["hex"]))
