"""DataLoader's iterator. PyTorch's base class draws the seeds, so they equal PyTorch's."""

import functools
import inspect
from collections.abc import Iterator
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
from headrace._fields import collate_torch  # noqa: F401  (imported before any fork)
from headrace._order.base import Batches, Start
from headrace._torch.pinning import Pinner
from headrace._torch.read_ahead import ReadAhead
from headrace._worker.config import WorkerConfig
from headrace._worker.group import WorkerHandle
from headrace._worker.runtime import Runtime


class LoaderView:
    """A loader, with some attributes replaced."""

    def __init__(self, loader: Any, **replaced: Any) -> None:
        vars(self).update(replaced, _loader=loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _view_for(loader: Any, start: Start) -> Any:
    """The loader that PyTorch's code sees, so that it draws only the seeds that `start` lacks."""
    generator = loader.generator
    if start.base_seed is not None:
        generator = torch.Generator().manual_seed(start.base_seed)
    return LoaderView(loader, generator=generator, _index_sampler=start.sampler)


def _begin(stream: Any) -> tuple[Iterator[Any], bytes | None]:
    """The stream's iterator; and the generators' earlier state, if iter() ran any of its code."""
    generators = seeding.pack_state()
    items = iter(stream)
    is_lazy = inspect.isgeneratorfunction(getattr(type(stream), "__iter__", None))
    return items, None if is_lazy else generators


class TorchIterator(dataloader._BaseDataLoaderIter):
    """One epoch of a DataLoader."""

    _batches: Batches | Pinner | None = None
    read_ahead: ReadAhead | None = None  # set if a framework takes batches early

    def __init__(self, loader: Any, runtime: Runtime, *, shares_by_rank: bool = True) -> None:
        self._order = runtime.order
        start = self._order.decide_start()
        view = _view_for(loader, start)
        super().__init__(view)
        self._fill_in_seeds(start)
        self._group = runtime.acquire(
            loader, lambda: self._make_config(loader, start, shares_by_rank)
        )
        if self._num_workers:
            super()._reset(view, first_iter=True)
        self._open(loader, start)

    def _fill_in_seeds(self, start: Start) -> None:
        if start.base_seed is None:
            start.base_seed = int(self._base_seed)
        if start.datapipe_seed is None:
            start.datapipe_seed = self._shared_seed

    def _make_config(self, loader: Any, start: Start, shares_by_rank: bool) -> WorkerConfig:
        order, worker_init_fn = self._order, loader.worker_init_fn
        rank, world_size = start.shard or (self._rank, self._world_size)
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            if self._num_workers and not loader.threads:
                worker_init_fn = functools.partial(
                    dataloader._sharding_worker_init_fn, worker_init_fn, world_size, rank
                )
            else:
                graph_settings.apply_sharding(self._dataset, world_size, rank)
        collate_fn = self._collate_fn
        assert start.base_seed is not None
        return WorkerConfig(
            dataset=self._dataset,
            batching=order.batching,
            batched=order.is_batched,
            collate_fn=None if order.is_batched and collate_fn is default_collate else collate_fn,
            output="torch",
            num_workers=self._num_workers,
            epoch=start.epoch,
            base_seed=start.base_seed,
            seed=start.seed,
            rank=rank,
            world_size=world_size,
            shares_by_rank=shares_by_rank,
            worker_init_fn=worker_init_fn,
            datapipe_seed=self._shared_seed,
            begun=_begin(self._dataset) if start.is_fresh and not self._num_workers else None,
            is_resumed=start.is_resumed,
        )

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Begin another epoch on the same workers."""
        start = self._order.decide_start()
        self._index_sampler = start.sampler
        super()._reset(_view_for(loader, start), first_iter)
        self._fill_in_seeds(start)
        self._group.restart_if_ended(start.base_seed)  # PyTorch's class does not call has_workers
        self._open(loader, start)

    def _open(self, loader: Any, start: Start) -> None:
        self._index_sampler = loader._index_sampler
        self._group.update(loader)
        batches = self._order.open(self._group, start)
        self._batches = Pinner(batches) if self._pin_memory else batches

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
        return self.read_ahead.take(self._batches) if self.read_ahead else next(self._batches)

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
