"""The drop-in for PyTorch's DataLoader."""

import copy
import dataclasses
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import torch
import torch.utils.data
from numpy.typing import ArrayLike
from torch.utils.data import Dataset, DistributedSampler, IterableDataset, Sampler, default_collate

from headrace._base import options
from headrace._controls import Controls
from headrace._frameworks import accelerate, lightning
from headrace._order import ranks
from headrace._order.base import BatchOrder, State
from headrace._order.options import Blocks, Bucket, LastBatch, OrderOptions, Shard
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_table, table_if_frame
from headrace._torch import choose_order, samplers
from headrace._torch.iterator import TorchIterator
from headrace._worker.engine import Engine
from headrace._worker.stats import Stats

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


class DataLoader(Controls, torch.utils.data.DataLoader[T_co]):
    """PyTorch's DataLoader, with the same arguments and the same batches, on headrace's engine.

    Args:
        seed: Chooses headrace's order, in which batches and their random augmentations depend on
            (seed, epoch) alone. So do ``shuffle=Blocks(...)``, "rollover" and the four below.
        shard: ``(rank, world_size)``, or True to ask torch.distributed or the environment.
        batches_per_epoch: Exactly that many; the rows carry on from one epoch to the next.
        bucket: A ``Bucket``, for batches of samples that are alike in length.
        weights: One for each row. An epoch draws as many rows as there are, with replacement.
            For a table also the name of a column: of floats, or of classes to be balanced.
        last_batch: What becomes of a short one: "keep", "drop", or "rollover" to the next epoch.
        retries: How often a batch is tried again after its worker died.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads. By default they are for a table.
    """

    __module__ = "headrace"

    seed: int | None
    shard: Shard | None
    last_batch: LastBatch | None
    batches_per_epoch: int | None
    bucket: Bucket | None
    weights: ArrayLike | None
    _training: lightning.Training

    def __init__(
        self,
        dataset: Dataset[T_co],
        batch_size: int | None = 1,
        shuffle: bool | Blocks | None = None,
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
        seed: int | None = None,
        shard: Shard | None = None,
        last_batch: LastBatch | None = None,
        batches_per_epoch: int | None = None,
        bucket: Bucket | None = None,
        weights: ArrayLike | None = None,
        retries: int = options.RETRIES,
        on_error: Literal["raise", "skip"] = "raise",
        threads: bool | None = None,
    ) -> None:
        # PyTorch makes these checks first, and people search for its words.
        if isinstance(num_workers, numbers.Real) and num_workers < 0:
            super().__init__(dataset, num_workers=num_workers)
        if num_workers == 0 and prefetch_factor is not None:
            super().__init__(dataset, prefetch_factor=prefetch_factor)
        if num_workers == 0:  # then it takes any type of zero, and never calls worker_init_fn
            num_workers = 0
        else:
            options.callable_or_none("worker_init_fn", worker_init_fn)
        options.whole_number("num_workers", num_workers, 0)
        if prefetch_factor is not None:
            options.whole_number("prefetch_factor", prefetch_factor, -(2**31))
        options.number_of_seconds("timeout", timeout)
        is_collated = any(each is not None for each in (batch_size, batch_sampler, bucket))
        dataset = table_if_frame(
            dataset, default_collation=is_collated and collate_fn in (None, default_collate)
        )
        _check_sampling(dataset, sampler, batch_sampler, generator)
        if drop_last and last_batch not in (None, "drop"):
            raise ValueError(f"drop_last option is mutually exclusive with {last_batch=}")
        order_options = OrderOptions(
            batch_size,
            shuffle if isinstance(shuffle, Blocks) else bool(shuffle),
            seed,
            shard,
            "drop" if drop_last else last_batch,
            batches_per_epoch,
            bucket,
            weights,
        )
        # PyTorch checks its own arguments. What ours take over, it sees in the simplest form.
        is_stream = isinstance(dataset, IterableDataset)
        is_ours = order_options.imply_our_order or is_table(dataset)
        is_distributed = isinstance(sampler, DistributedSampler)
        is_rebuilt = samplers.is_rebuilt(batch_sampler)
        super().__init__(
            dataset,
            1 if order_options.max_tokens else batch_size,
            False
            if is_ours and (is_stream or is_distributed or sampler is batch_sampler)
            else shuffle,  # type: ignore[arg-type]
            sampler,
            batch_sampler,
            num_workers,
            collate_fn,
            pin_memory,
            True if last_batch == "drop" and not is_rebuilt else drop_last,
            timeout,
            worker_init_fn,
            multiprocessing_context,
            generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        # Lightning reads these to rebuild the loader. A subclass may have taken a name already.
        vars(self).setdefault("last_batch", last_batch)
        for name in ("seed", "shard", "batches_per_epoch", "bucket", "weights"):
            vars(self).setdefault(name, getattr(order_options, name))
        lightning.correct_saved_arguments(self, DataLoader.__init__, batch_sampler)
        vars(self).update(retries=retries, on_error=on_error, threads=threads)
        vars(self).update(_training=lightning.Training(), _has_seed=seed is not None)
        self._check()
        vars(self)["_engine"] = Engine(
            self._stream_batch_order(order_options)
            if is_stream
            else self._row_batch_order(order_options, sampler, batch_sampler)
        )

    def _stream_batch_order(self, order_options: OrderOptions) -> BatchOrder:
        if (
            not order_options.imply_our_order
        ):  # then only a DataPipe can be shuffled, and does it itself
            return StreamOrder(
                self.dataset, dataclasses.replace(order_options, shuffle=False), None
            )
        seed = choose_order.draw_seed(order_options, self.generator)
        batch_order = StreamOrder(self.dataset, order_options, seed)
        vars(self).update(
            shuffle=order_options.shuffle, sampler=samplers.StreamSampler(batch_order)
        )
        return batch_order

    def _row_batch_order(
        self, order_options: OrderOptions, sampler: Any, batch_sampler: Any
    ) -> BatchOrder:
        batch_order = choose_order.our_order(
            self.dataset, order_options, sampler, batch_sampler, self.generator
        )
        if batch_order is None:
            return choose_order.of_rows(self, None, order_options.seed)
        rows = samplers.RowSampler(batch_order)
        if batch_sampler is None and batch_order.is_batched:
            batch_size = None if order_options.max_tokens else order_options.batch_size
            # Accelerate loses batches that are shorter than this says, unless they are the last.
            promised = None if order_options.has_uneven_batches else batch_size
            batch_sampler = samplers.OrderBatchSampler(rows, promised, self.drop_last)
            vars(self).update(batch_sampler=batch_sampler, batch_size=batch_size)
        if type(sampler) is not DistributedSampler:
            vars(self).update(sampler=rows)
        return batch_order

    def _batch_order(self) -> BatchOrder:
        engine = self._engine
        if not isinstance(engine.batch_order, StreamOrder):
            engine.batch_order = choose_order.of_rows(
                self, engine.batch_order, engine.batch_order.seed
            )
        return engine.batch_order

    def _is_fixed(self, name: str) -> bool:
        """A subclass that was written for PyTorch may have a `seed` or `weights` of its own."""
        return type(self) is DataLoader and name in vars(self)

    def _check(self) -> None:
        options.check_workers(self, is_stream=isinstance(self.dataset, IterableDataset))

    def _get_iterator(self) -> TorchIterator:
        if self.num_workers and self.prefetch_factor is None:  # num_workers was set afterwards
            self.prefetch_factor = 2
        self._check()
        self._batch_order()
        return TorchIterator(self, self._engine)

    @property
    def multiprocessing_context(self) -> Any:
        return accelerate.carrier_for_caller(self) or super().multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        vars(torch.utils.data.DataLoader)["multiprocessing_context"].fset(self, context)

    def _in_use(self) -> "DataLoader[T_co]":
        """This loader, or the one that Accelerate has made of it."""
        prepared = self._engine.prepared and self._engine.prepared()
        return self if prepared is None else prepared._in_use()

    def _state(self) -> State:
        return self._training.state(self)

    def state_dict(self) -> State:
        """Which batches the newest iterator has delivered. It is small, and fit for JSON."""
        return self._in_use()._state()

    def load_state_dict(self, state: State) -> None:
        if self._training.load(self, state):
            return
        loader = self._in_use()
        state = lightning.of_this_rank(state, *ranks.in_process_group() or (0, 1))
        Controls.load_state_dict(loader, state)
        loader._training.forget()
        loader._engine.loaded = state

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._engine.loaded = self._engine.loaded and self._batch_order().save()
        self._training.forget()

    def stats(self) -> Stats:
        return self._in_use()._engine.stats()

    def __iter__(self) -> Any:
        if lightning.is_beside_training(self):  # the state must stay that of the training loop
            self._check()
            return TorchIterator(self, Engine(copy.copy(self._batch_order())))
        if self._engine.loaded is not None and (wrapper := lightning.fabric_wrapper()):
            self._batch_order().load(self._engine.loaded, self.num_workers)
            wrapper._num_iter_calls = self._batch_order().save()["epoch"] + 1
        self._engine.loaded = self._engine.prepared = None
        if loop := lightning.loop_using(self):
            return lightning.TrainerIterator(self, loop, self._iterate)
        self._training.forget()
        return self._iterate()

    def _iterate(self) -> TorchIterator:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        # As in PyTorch, `_iterator` keeps the workers; but each epoch has an iterator of its own.
        if isinstance(self._iterator, TorchIterator) and self._iterator.has_workers():
            self._iterator = iterator = self._iterator.successor()
            iterator._reset(self)
        else:
            self._iterator = iterator = self._get_iterator()
        return iterator

    def __len__(self) -> int:
        if (length := self._training.len(self)) is not None:
            return length
        batch_order = self._batch_order() if "_engine" in vars(self) else None
        if batch_order is None or (
            isinstance(batch_order, StreamOrder) and batch_order.seed is None
        ):
            return super().__len__()
        return (
            batch_order.length()
            if batch_order.has_sampler or batch_order.window
            else super().__len__()
        )

    def close(self) -> None:
        self._iterator = None
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None, "_training": lightning.Training()}
