"""Pinning batches with torch's own function, one batch ahead of the training loop."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory

from headrace._order.base import Batches


def _prepare_thread(device: int) -> None:
    torch.set_num_threads(1)
    torch.accelerator.set_device_index(device)


class Pinner:
    """Its thread only copies. Samplers, supervision and signals stay on the training thread."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._ahead: Future[Any] | None = None
        self._peeked: Any = None
        device = torch.accelerator.current_device_index()
        self._thread = ThreadPoolExecutor(1, "headrace-pin", _prepare_thread, (device,))

    def __next__(self) -> Any:
        try:
            batch = next(self._batches)
        except StopIteration:
            self.close()
            raise
        ahead = self._ahead if batch is self._peeked else None
        self._ahead = None
        self._peeked = self._batches.peek()
        if self._peeked is not None:
            self._ahead = self._thread.submit(pin_memory, self._peeked)
        return ahead.result() if ahead else pin_memory(batch)  # type: ignore[no-untyped-call]

    def close(self) -> None:
        self._batches.close()
        self._ahead = self._peeked = None
        self._thread.shutdown(cancel_futures=True)
