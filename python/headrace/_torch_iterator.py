"""The iterator of the drop-in. PyTorch's base class draws the seeds, so they are the same."""

import functools
from typing import Any, Self

from torch.autograd import profiler
from torch.utils.data import (
    IterableDataset,
    IterDataPipe,
    MapDataPipe,
    dataloader,
    default_collate,
    graph_settings,
)

from headrace import _collate_torch, _core, _plans, _torch_order  # noqa: F401  (before any fork)
from headrace._engine import Engine, Workers
from headrace._handles import WorkerHandle
from headrace._pinning import Pinner
from headrace._recipe import Recipe


class TorchIterator(dataloader._BaseDataLoaderIter):
    """One epoch of a DataLoader."""

    _batches: _core.Iterator | Pinner | None = None

    def __init__(self, loader: Any, engine: Engine) -> None:
        super().__init__(loader)
        self._engine = engine
        self._is_stream = isinstance(self._dataset, IterableDataset)
        self._crew: Workers = engine.start(loader, self._make_recipe(loader))
        if self._num_workers:
            self._reset(loader, first_iter=True)
        else:
            self._open_epoch(loader)

    def _make_recipe(self, loader: Any) -> Recipe:
        worker_init_fn = loader.worker_init_fn
        if isinstance(self._dataset, IterDataPipe | MapDataPipe):
            if self._num_workers and not loader.threads:
                worker_init_fn = functools.partial(
                    dataloader._sharding_worker_init_fn,
                    worker_init_fn,
                    self._world_size,
                    self._rank,
                )
            else:
                graph_settings.apply_sharding(self._dataset, self._world_size, self._rank)
        is_default = self._auto_collation and self._collate_fn is default_collate
        return Recipe(
            dataset=self._dataset,
            is_stream=self._is_stream,
            batched=self._auto_collation,
            batch_size=min(loader.batch_size or 1, 2**48) if self._is_stream else 1,
            drop_last=self._drop_last,
            collate_fn=None if is_default else self._collate_fn,
            as_tensors=True,
            num_workers=self._num_workers,
            base_seed=int(self._base_seed),
            epoch=self._engine.epoch,
            worker_init_fn=worker_init_fn,
            rank=self._rank,
            world_size=self._world_size,
            datapipe_seed=self._shared_seed,
            begun=iter(self._dataset) if self._is_stream and not self._num_workers else None,
        )

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        """Begin another epoch on the same workers."""
        super()._reset(loader, first_iter)
        self._open_epoch(loader)

    def _open_epoch(self, loader: Any) -> None:
        epoch = self._engine.epoch
        if self._is_stream:
            plan = _plans.of_stream(epoch, self._shared_seed or 0)
        else:
            plan = _torch_order.plan(
                epoch, self._index_sampler, self._sampler_iter, batched=self._auto_collation
            )
        batches = self._engine.open_epoch(
            self._crew, plan, self._timeout, ordered=bool(loader.in_order)
        )
        self._batches = Pinner(batches) if self._pin_memory else batches

    def has_workers(self) -> bool:
        return self._crew.pool.is_usable()

    def successor(self) -> Self:
        """An iterator with the same workers and seeds, which has yet to be reset."""
        successor = object.__new__(type(self))
        vars(successor).update(vars(self), _batches=None)
        return successor

    def _next_data(self) -> Any:
        if self._batches is None:
            raise StopIteration
        return next(self._batches)

    def __next__(self) -> Any:
        # The base class costs more than a small batch does, mostly for the profiler's sake.
        limit = self._IterableDataset_len_called
        if profiler._is_profiler_enabled or (limit is not None and self._num_yielded >= limit):
            return super().__next__()
        batch = self._next_data()
        self._num_yielded += 1
        return batch

    @property
    def _workers(self) -> list[WorkerHandle]:
        return [WorkerHandle(self._crew.pool, pid) for pid in self._crew.pool.children()]

    def _shutdown_workers(self) -> None:
        if self._batches is not None:
            self._batches.close()
        self._crew.pool.stop(False)
