"""DataLoader's iterator. PyTorch's base class draws the seeds, so they equal PyTorch's."""

import functools
import inspect
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch
from torch.autograd import profiler
from torch.utils.data import (
    IterDataPipe,
    MapDataPipe,
    dataloader,
    default_collate,
    graph_settings,
)

from headrace._base import seeding
from headrace._devices.copying import Copier, Pinner
from headrace._devices.current import as_default, default_device
from headrace._fields import collate_torch  # noqa: F401  (imported before any fork)
from headrace._loader import transferred
from headrace._order.base import Batches, ReadAhead, Start
from headrace._table.detect import is_mixture, is_table, tables_in
from headrace._torch.compile import compile_stock_dataset
from headrace._worker.config import WorkerConfig
from headrace._worker.group import WorkerHandle
from headrace._worker.runtime import Runtime


class LoaderView:
    """A loader, with some attributes replaced."""

    def __init__(self, loader: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _loader=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class _WithDefaultDevice:
    """A sampler, whose iter() sees the default device that was set when this was made."""

    def __init__(self, sampler: Iterable[Any]) -> None:
        self._sampler, self._device = sampler, default_device()

    def __iter__(self) -> Iterator[Any]:
        with as_default(self._device):
            return iter(self._sampler)


def _view_for(loader: Any, start: Start) -> Any:
    """The loader that PyTorch's code sees, so that it draws only the seeds that `start` lacks."""
    generator = loader.generator
    if start.base_seed is not None:
        generator = torch.Generator().manual_seed(start.base_seed)
    return LoaderView(loader, generator=generator, _index_sampler=_WithDefaultDevice(start.sampler))


def _seed_device(view: Any) -> Any:
    """PyTorch draws its seeds on the default device, which fails unless the generator is there."""
    return as_default(default_device() and getattr(view.generator, "device", torch.device("cpu")))


def _collates_on_accelerator(loader: Any) -> bool:
    """PyTorch's collation turns numbers and arrays into tensors on the default device."""
    device, dataset = default_device(), loader.dataset
    if device is None or device.type in ("cpu", "meta"):
        return False
    is_tabular = is_table(dataset) or is_mixture(dataset) or tables_in(dataset)
    return bool(loader.threads or not loader.num_workers) and not is_tabular


def _begin(stream: Any) -> tuple[Iterator[Any], bytes | None]:
    """The stream's iterator; and the generators' earlier state, if iter() ran any of its code."""
    generators = seeding.pack_state()
    items = iter(stream)
    is_lazy = inspect.isgeneratorfunction(getattr(type(stream), "__iter__", None))
    return items, None if is_lazy else generators


class TorchIterator(dataloader._BaseDataLoaderIter):
    """One epoch of a DataLoader."""

    _batches: Batches | None = None
    read_ahead: ReadAhead | None = None  # set if a framework takes batches early

    def __init__(self, loader: Any, runtime: Runtime, *, shares_by_rank: bool = True) -> None:
        self._runtime, self._order = runtime, runtime.order
        self._device = None if isinstance(loader, LoaderView) else loader._device
        start = self._order.decide_start()
        view = _view_for(loader, start)
        with _seed_device(view):
            super().__init__(view)
        self._fill_in_seeds(start)
        adjust = functools.partial(self._adjust, loader, start, shares_by_rank)
        self._group = runtime.acquire(loader, start, "torch", adjust=adjust)
        if self._num_workers:
            with _seed_device(view):
                super()._reset(view, first_iter=True)
        self._open(loader, start)

    def _fill_in_seeds(self, start: Start) -> None:
        if start.base_seed is None:
            start.base_seed = int(self._base_seed)
        if start.datapipe_seed is None:
            start.datapipe_seed = self._shared_seed

    def _adjust(self, loader: Any, start: Start, by_rank: bool, config: WorkerConfig) -> None:
        """Add PyTorch's own options to the worker config."""
        config.shares_by_rank, config.datapipe_seed = by_rank, self._shared_seed
        config.worker_init_fn = loader.worker_init_fn
        is_default = config.batched and config.collate_fn is default_collate
        if is_default and not _collates_on_accelerator(loader):
            config.collate_fn = None
        if isinstance(config.dataset, IterDataPipe | MapDataPipe):
            share = config.world_size, config.rank
            if config.num_workers and not loader.threads:
                shard = dataloader._sharding_worker_init_fn
                config.worker_init_fn = functools.partial(shard, loader.worker_init_fn, *share)
            else:
                graph_settings.apply_sharding(config.dataset, *share)
        if getattr(loader, "compile", True) is not False:
            compile_stock_dataset(config)
        if start.is_fresh and not config.num_workers:
            config.begun = _begin(config.dataset)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Begin another epoch on the same workers."""
        start = self._order.decide_start()
        view = _view_for(loader, start)
        self._index_sampler = view._index_sampler
        with _seed_device(view):
            super()._reset(view, first_iter)
        self._fill_in_seeds(start)
        self._group.restart_if_ended(start.base_seed)  # PyTorch's class does not call has_workers
        self._open(loader, start)

    def _open(self, loader: Any, start: Start) -> None:
        self._index_sampler = loader._index_sampler
        self._group.update(loader)
        batches = self._order.open(self._group, start)
        how: Copier | Pinner | None = Copier(self._device) if self._device else None
        if self._pin_memory and (self._device is None or self._device.type == "cpu"):
            how = Pinner(self._pin_memory_device)
        self._batches = transferred(batches, how, self._runtime, self._group) if how else batches

    def has_workers(self) -> bool:
        return self._group.is_usable()

    def successor(self) -> Self:
        """An iterator with the same workers and seeds, on which _reset must be called."""
        successor = object.__new__(type(self))
        vars(successor).update(vars(self), _batches=None, read_ahead=None)
        return successor

    def _next_data(self) -> Any:
        if self._batches is None:
            raise StopIteration
        try:
            return self.read_ahead.take(self._batches) if self.read_ahead else next(self._batches)
        except StopIteration:
            self._order.has_stopped = True
            raise

    def __next__(self) -> Any:
        # The base class costs more than a small batch does, mostly because of the profiler.
        limit = self._IterableDataset_len_called
        if profiler._is_profiler_enabled or (limit is not None and self._num_yielded >= limit):
            return super().__next__()
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    @property
    def _workers(self) -> list[WorkerHandle]:
        return self._group.handles()

    def _shutdown_workers(self) -> None:
        if self._batches is not None:
            self._batches.close()
        self._group.pool.stop(False)
