"""How tensors and Arrow arrays are pickled, where their own way would waste or mislead."""

import copyreg
import sys
import types
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
from numpy.typing import NDArray

PROTOCOL = 5


def is_importable(thing: type | types.FunctionType) -> bool:
    """Whether pickle can refer to it by name."""
    found: Any = sys.modules.get(thing.__module__)
    for name in thing.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is thing


def multiprocessing_reducer(kind: type) -> Callable[[Any], Any] | None:
    """What multiprocessing, or a library through it, has registered for the type."""
    reducers: dict[type, Callable[[Any], Any]] = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    return reducers.get(kind)


def _storage_of(array: NDArray[np.uint8]) -> Any:
    import torch

    return (torch.from_numpy(array) if array.size else torch.empty(0)).untyped_storage()


def _with_typed_storages(reduced: Any) -> Any:
    """A tensor of a newer dtype, such as uint16, gives an untyped one and expects a typed one."""
    torch = sys.modules["torch"]
    if isinstance(reduced, torch.UntypedStorage):
        return torch.TypedStorage(wrap_storage=reduced, dtype=torch.uint8, _internal=True)
    return tuple(map(_with_typed_storages, reduced)) if type(reduced) is tuple else reduced


def _reduce_tensor(tensor: Any) -> Any:
    if type(tensor) in copyreg.dispatch_table:
        return NotImplemented
    return _with_typed_storages(tensor.__reduce_ex__(PROTOCOL))


def reduce_torch(value: Any, *, keep_shared: bool) -> Any:
    """Pickle a CPU storage as an array of its bytes, which can travel out of band.

    Left alone, it would be copied three times, or by multiprocessing be moved to /dev/shm.
    Returns None for what is not torch's.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor | torch.UntypedStorage):
        return None
    if value.device.type != "cpu":
        reducer = multiprocessing_reducer(type(value))
        return reducer(value) if reducer and value.device.type != "meta" else NotImplemented
    if isinstance(value, torch.Tensor):
        return _reduce_tensor(value)
    if keep_shared and value.is_shared():
        return None
    return _storage_of, (torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy(),)


def reduce_slice(value: Any) -> Any:
    """Pickle a view without the rest of what it views; None for anything else.

    An Arrow slice thereby loses its offset, too, which some native code would ignore.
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
