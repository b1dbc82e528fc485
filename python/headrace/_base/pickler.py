"""Pickling values for another process, where plain pickle would fail or copy too much."""

import contextlib
import copyreg
import io
import pickle
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._base.cpython import multiprocessing_reducer

PROTOCOL = 5

_copies: weakref.WeakKeyDictionary[type, bytes | None] = weakref.WeakKeyDictionary()
_found: weakref.WeakValueDictionary[tuple[str, int], type] = weakref.WeakValueDictionary()


def is_importable(thing: type | types.FunctionType) -> bool:
    """Whether pickle can refer to the class or function by name."""
    found: Any = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def _storage_of(array: NDArray[np.uint8]) -> Any:
    import torch

    tensor = torch.from_numpy(array) if array.size else torch.empty(0, device="cpu")
    return tensor.untyped_storage()


def _with_typed_storages(reduced: Any) -> Any:
    """A tensor of a newer dtype, such as uint16, saves an untyped storage but needs it typed."""
    torch = sys.modules["torch"]
    if isinstance(reduced, torch.UntypedStorage):
        return torch.TypedStorage(wrap_storage=reduced, dtype=torch.uint8, _internal=True)
    return tuple(map(_with_typed_storages, reduced)) if type(reduced) is tuple else reduced


def _reduce_tensor(tensor: Any) -> Any:
    if type(tensor) in copyreg.dispatch_table:
        return NotImplemented
    return _with_typed_storages(tensor.__reduce_ex__(PROTOCOL))


def reduce_instance(value: Any, *, keep_shared: bool) -> Any:
    """As multiprocessing would, but a CPU storage becomes an array that can travel out of band.

    Otherwise pickle would copy it three times, or multiprocessing would move it to /dev/shm.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor | torch.UntypedStorage):
        if value.device.type == "meta":
            return NotImplemented
        if value.device.type == "cpu" and isinstance(value, torch.Tensor):
            return _reduce_tensor(value)
        if value.device.type == "cpu" and not (keep_shared and value.is_shared()):
            as_bytes = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value)
            return _storage_of, (as_bytes.numpy(),)
    reducer = multiprocessing_reducer(type(value))
    return reducer(value) if reducer else NotImplemented


def _reduce_slice(value: Any) -> Any:
    """Pickle a view without the rest of its buffer. Returns None for any other value.

    This also removes the offset of an Arrow slice, which some native code would ignore.
    """
    torch, pyarrow = sys.modules.get("torch"), sys.modules.get("pyarrow")
    if pyarrow and isinstance(value, pyarrow.Array):
        if value.offset or value.get_total_buffer_size() > 2 * value.nbytes:
            return pyarrow.concat_arrays([value]).__reduce_ex__(PROTOCOL)
    elif (
        torch
        and isinstance(value, torch.Tensor)
        and value.layout == torch.strided
        and value.device.type == "cpu"
        and not (value.is_nested or value.requires_grad)
        and type(value).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and value.untyped_storage().nbytes() > 2 * value.nbytes
    ):
        compact = value.clone()
        if type(compact) is type(value):
            compact.__dict__.update(value.__dict__)
            return _reduce_tensor(compact)
    return None


def _all_classes() -> Iterator[type]:
    seen, pending = set(), [object]
    while pending:
        for kind in type.__subclasses__(pending.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                pending.append(kind)
                yield kind


def _find_class(module: str, name: str, address: int, copy: bytes | None) -> type:
    """Find this process's version of a class that cannot be imported, so that isinstance works.

    After a fork the class has the same address. Otherwise its name must be unique.
    """
    kind = _found.get((name, address))
    if kind is None:
        named = [k for k in _all_classes() if k.__qualname__ == name and k.__module__ == module]
        named = [k for k in named if id(k) == address] or named
        if not named and copy is None:
            raise pickle.UnpicklingError(f"the class {module}.{name} exists only in the worker")
        kind = named[-1] if len(named) == 1 or copy is None else pickle.loads(copy)
        _found[name, address] = kind
    return kind


def _reduce_unimportable(thing: type | types.FunctionType) -> Any:
    import cloudpickle

    if not isinstance(thing, type):
        return pickle.loads, (cloudpickle.dumps(thing),)
    if thing not in _copies:
        _copies[thing] = None
        with contextlib.suppress(Exception):
            _copies[thing] = cloudpickle.dumps(thing)
    return _find_class, (thing.__module__, thing.__qualname__, id(thing), _copies[thing])


class Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            by_name = value.__module__ == "builtins" or is_importable(value)
            return NotImplemented if by_name else _reduce_unimportable(value)
        compact = _reduce_slice(value)
        return reduce_instance(value, keep_shared=False) if compact is None else compact


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    Pickler(file, PROTOCOL).dump(value)
    return file.getvalue()
