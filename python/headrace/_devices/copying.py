"""Copying one batch to a device, or into pinned memory.

A copy to CUDA runs on a side stream, and memory is not reused too early on either side:

- A tensor first goes into a buffer of torch's pinned allocator, so no slab is read by the device.
- The copying thread waits for the copy's event. So a batch is complete before the loop gets it,
  on every stream, and nothing reads the batch's source afterwards.
- torch would give a freed tensor's memory to the side stream again at once. So each new tensor is
  recorded on the stream of the thread that takes the batch.
"""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data._utils.pin_memory import pin_memory

from headrace._devices import nested
from headrace._devices.current import ThreadDevices

# A copy has a fixed cost, so this many small tensors of one dtype are copied as one.
FEWEST_JOINED = 32
MAX_JOINED_BYTES = 128 << 10


def checked_device(given: Any) -> torch.device:
    """The device that a loader's option names. This does not initialise CUDA."""
    if isinstance(given, bool) or not isinstance(given, str | int | torch.device):
        raise TypeError(
            f"device should be a torch.device, a str or an int, but got device={given!r}"
        )
    try:
        device = torch.device(given)
        if device.type != "cuda":
            torch.empty(0, device=device)
    except Exception as error:  # torch raises several types, by the kind of device
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise ValueError(f"device={given!r} cannot be used: {reason}") from None
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={given!r} cannot be used: torch finds {count} CUDA devices")
    return device


class Pinner:
    """Pins a batch with torch's own function, so the result is that of PyTorch's loader."""

    def __init__(self, device_type: str | None) -> None:
        self._device_type = device_type
        self._devices = ThreadDevices.of_this_thread()._replace(default=None)

    def prepare_thread(self, has_workers: bool) -> None:
        if has_workers:
            torch.set_num_threads(1)  # as PyTorch does, or each copy would occupy every CPU
        self._devices.adopt()

    def copy(self, batch: Any) -> Any:
        return pin_memory(batch, self._device_type)  # type: ignore[no-untyped-call]

    def hand_over(self, copied: Any) -> Any:
        return copied


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """One for all epochs and loaders, because torch caches freed memory for each stream."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def _dense_parts(tensor: Any) -> Iterator[torch.Tensor]:
    """Plain tensors on the same memory. Other kinds of tensor do not support record_stream."""
    if hasattr(tensor, "__tensor_flatten__"):
        for name in tensor.__tensor_flatten__()[0]:
            yield from _dense_parts(getattr(tensor, name))
    elif tensor.layout == torch.sparse_coo:
        yield from (tensor._indices(), tensor._values())
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        yield from (tensor.crow_indices(), tensor.col_indices(), tensor.values())
    elif tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        yield from (tensor.ccol_indices(), tensor.row_indices(), tensor.values())
    elif _is_plain(tensor):
        yield tensor
    else:
        yield torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _is_plain(value: Any) -> bool:
    return (
        type(value) is torch.Tensor
        and value.layout == torch.strided
        and not (value.is_nested or value.is_quantized or value.requires_grad)
    )


class _Watcher(TorchFunctionMode):
    """Lists the tensors that an object's own method makes, and can replace its pinning."""

    def __init__(self, made: list[Any], pin: Callable[[Any], Any] | None = None) -> None:
        super().__init__()
        self._made, self._pin = made, pin

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._pin and func is torch.Tensor.pin_memory:
            return self._pin(args[0])
        result = func(*args, **(kwargs or {}))
        results = result if isinstance(result, tuple | list) else (result,)
        self._made += (each for each in results if isinstance(each, torch.Tensor))
        return result


class Copier:
    """Copies a batch to a device. A CUDA device without an index is the current one."""

    def __init__(self, device: torch.device) -> None:
        self._is_cuda = device.type == "cuda"
        if self._is_cuda and device.index is None:
            device = torch.device("cuda", ThreadDevices.of_this_thread().current.get("cuda", 0))
        self._device = device

    def prepare_thread(self, has_workers: bool) -> None:
        if self._is_cuda and has_workers:
            torch.set_num_threads(1)
        if self._is_cuda:
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(_side_stream(self._device))

    def _copy_tensor(self, made: list[Any], tensor: torch.Tensor) -> torch.Tensor:
        source = tensor
        if self._is_cuda and tensor.is_cpu and _is_plain(tensor):
            source = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
        copied = source.to(self._device, non_blocking=self._is_cuda)
        if copied is not tensor:
            made.append(copied)
        return copied

    def _copy_joined(self, made: list[Any], tensors: list[torch.Tensor]) -> Iterator[Any]:
        flat = [each if each.dim() == 1 else each.view(-1) for each in tensors]
        # Unlike those of `split`, these parts can be changed in place without upsetting autograd.
        parts = self._copy_tensor(made, torch.cat(flat)).unsafe_split_with_sizes(
            [each.numel() for each in tensors]
        )
        for tensor, part in zip(tensors, parts, strict=True):
            yield part if tensor.dim() == 1 else part.view(tensor.shape)

    def _copy_one(self, made: list[Any], value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._copy_tensor(made, value)
        if not nested.has_method(value, "to"):  # its pin_memory shows which tensors it has
            with _Watcher(made, functools.partial(self._copy_tensor, made)):
                copied = value.pin_memory()
            return value if copied is None else copied
        with _Watcher(made):
            copied = value.to(self._device)
        copied = value if copied is None else copied
        if nested.has_method(copied, "record_stream"):  # it may have memory that is in no tensor
            made.append(copied)
        return copied

    def _groups_to_join(self, values: list[Any]) -> list[list[torch.Tensor]]:
        groups = collections.defaultdict(list)
        for each in values if len(values) >= FEWEST_JOINED and self._device.type != "cpu" else ():
            is_plain = _is_plain(each) and each.is_cpu and each.is_contiguous()
            if is_plain and each.nbytes <= MAX_JOINED_BYTES:
                groups[each.dtype].append(each)
        return [group for group in groups.values() if len(group) >= FEWEST_JOINED]

    def copy(self, batch: Any) -> tuple[Any, list[Any]]:
        """The batch on the device, and everything that has been allocated for it."""
        made: list[Any] = []
        values = {id(each): each for each in nested.movables_in(batch)}
        copies: dict[int, Any] = {}

        def replace(value: Any) -> Any:
            if id(value) not in copies:
                values[id(value)] = value  # a Mapping may make its values anew, and ids are reused
                copies[id(value)] = self._copy_one(made, value)
            return copies[id(value)]

        for group in self._groups_to_join(list(values.values())):
            copies.update(zip(map(id, group), self._copy_joined(made, group), strict=True))
        copied = nested.replace_movables(batch, replace)
        if self._is_cuda:
            event = torch.cuda.Event(blocking=True)  # type: ignore[no-untyped-call]
            event.record()
            event.synchronize()
        return copied, list(self._to_record(made))

    def _to_record(self, made: list[Any]) -> Iterator[Any]:
        for each in made:
            if not isinstance(each, torch.Tensor):
                yield each
            elif each.device == self._device:
                yield from _dense_parts(each)

    def hand_over(self, copied: tuple[Any, list[Any]]) -> Any:
        """The thread that takes the batch calls this."""
        batch, made = copied
        if self._is_cuda:
            stream = torch.cuda.current_stream(self._device)
            for each in made:
                each.record_stream(stream)
        return batch
