"""A thread's current and default devices. Nothing here initialises CUDA, since forks follow."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple


def _is_device_mode(mode: Any) -> bool:
    return type(mode).__name__ == "DeviceContext"


def default_device() -> Any:
    """The device of `torch.set_default_device` or of `with torch.device(...)`, or else None.

    torch.get_default_device would make a tensor there, and in torch 2.6 it ignores `with`.
    """
    overrides = sys.modules.get("torch.overrides")
    modes = overrides._get_current_function_mode_stack() if overrides else []
    return next((mode.device for mode in reversed(modes) if _is_device_mode(mode)), None)


def as_default(device: Any) -> Any:
    """A context manager, in which this is the default device. None changes nothing."""
    return device or contextlib.nullcontext()


def forget_default_device() -> None:
    """For a forked worker, which cannot use its parent's accelerator."""
    if default_device() is None:
        return
    torch = sys.modules["torch"]
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    for mode in reversed(modes):
        if not _is_device_mode(mode):
            torch.overrides._push_mode(mode)
    vars(torch._GLOBAL_DEVICE_CONTEXT).clear()


def _accelerators_in_use() -> Iterator[tuple[str, Any]]:
    if torch := sys.modules.get("torch"):
        for kind in ("cuda", "xpu", torch._C._get_privateuse1_backend_name()):
            module: Any = vars(torch).get(kind)
            if hasattr(module, "is_initialized") and module.is_initialized():
                yield kind, module


class ThreadDevices(NamedTuple):
    """The settings that torch keeps for each thread, and that a new thread lacks."""

    current: dict[str, int]  # the index for each kind of accelerator that has been initialised
    default: Any

    @classmethod
    def of_this_thread(cls) -> "ThreadDevices":
        current = {kind: module.current_device() for kind, module in _accelerators_in_use()}
        return cls(current, default_device())

    def adopt(self) -> None:
        """Make them those of this thread, for the rest of its life."""
        for kind, index in self.current.items():
            getattr(sys.modules["torch"], kind).set_device(index)
        as_default(self.default).__enter__()
