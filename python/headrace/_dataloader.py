"""The drop-in for PyTorch's DataLoader."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, TypeVar

import torch
import torch.utils.data
from torch.utils.data import Dataset, IterableDataset, Sampler

from headrace import _options
from headrace._engine import Engine, Stats
from headrace._torch_iterator import TorchIterator

T_co = TypeVar("T_co", covariant=True)


def _check_sampling(dataset: Any, sampler: Any, batch_sampler: Any, generator: Any) -> None:
    """What PyTorch would stumble over only later."""
    if not any(hasattr(dataset, name) for name in ("__getitem__", "__getitems__")):
        raise TypeError(
            "dataset should have __getitem__ or be an IterableDataset, "
            f"but got a {type(dataset).__name__}"
        )
    for name, value in (("sampler", sampler), ("batch_sampler", batch_sampler)):
        if not (value is None or hasattr(value, "__iter__") or hasattr(value, "__getitem__")):
            raise TypeError(f"{name} should be iterable, but got {name}={value!r}")
    if not isinstance(generator, torch.Generator | None):
        raise TypeError(f"generator should be a torch.Generator, but got generator={generator!r}")


class DataLoader(torch.utils.data.DataLoader[T_co]):
    """PyTorch's DataLoader, with the same arguments and the same batches, on headrace's engine.

    Args:
        retries: How often a batch is tried again after its worker died.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads.
    """

    __module__ = "headrace"

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        retries: int = 2,
        on_error: Literal["raise", "skip"] = "raise",
        threads: bool | None = None,
    ) -> None:
        # The types alone: for a bad value, people search for PyTorch's own words.
        _options.whole_number("num_workers", num_workers, -(2**31))
        if prefetch_factor is not None:
            _options.whole_number("prefetch_factor", prefetch_factor, -(2**31))
        _options.number_of_seconds("timeout", timeout)
        _options.callable_or_none("worker_init_fn", worker_init_fn)
        _check_sampling(dataset, sampler, batch_sampler, generator)
        super().__init__(
            dataset,
            batch_size,
            shuffle,
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self.retries = retries
        self.on_error = on_error
        self.threads = threads
        self._check()
        self._engine = Engine()

    def _check(self) -> None:
        _options.check_workers(self, is_stream=isinstance(self.dataset, IterableDataset))

    def _get_iterator(self) -> TorchIterator:
        if self.num_workers and self.prefetch_factor is None:  # num_workers was set afterwards
            self.prefetch_factor = 2
        self._check()
        return TorchIterator(self, self._engine)

    def __iter__(self) -> TorchIterator:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        # As in PyTorch, `_iterator` keeps the workers; but each epoch has an iterator of its own.
        if isinstance(self._iterator, TorchIterator) and self._iterator.has_workers():
            self._iterator = iterator = self._iterator.successor()
            iterator._reset(self)
        else:
            self._iterator = iterator = self._get_iterator()
        return iterator

    def stats(self) -> Stats:
        """How many workers have been lost, and which samples have been left out."""
        return self._engine.stats()

    def close(self) -> None:
        """End the workers of every iterator, and free the memory. Batches stay valid."""
        self._iterator = None
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None}
