"""The drop-in replacement for PyTorch's DataLoader."""

import copy
import dataclasses
import functools
import numbers
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

import torch
import torch.utils.data
from numpy.typing import ArrayLike
from torch.utils.data import Dataset, DistributedSampler, IterableDataset, Sampler, default_collate

from headrace import _frameworks
from headrace._base import options
from headrace._devices.copying import checked_device
from headrace._frameworks import AccelerateWrapper, TrainerLoop
from headrace._loader import BaseLoader, table_if_frame
from headrace._order import ranks
from headrace._order.base import BatchOrder, ReadAhead
from headrace._order.options import Blocks, Bucket, LastBatch, OrderOptions
from headrace._order.ranks import Shard
from headrace._order.states import State
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_mixture, is_table
from headrace._torch import choose_order, prepared, samplers, trainer
from headrace._torch.compile import with_advice
from headrace._torch.iterator import TorchIterator
from headrace._worker.runtime import Runtime
from headrace._worker.stats import Stats

T_co = TypeVar("T_co", covariant=True)


def _check_sampling(dataset: Any, sampler: Any, batch_sampler: Any, generator: Any) -> None:
    """Raise at once for arguments that PyTorch would fail on only later."""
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


class DataLoader(BaseLoader, torch.utils.data.DataLoader[T_co]):
    """PyTorch's DataLoader, with the same arguments and the same batches, on headrace's engine.

    Args:
        seed: Chooses headrace's order, in which batches and their random augmentations depend only
            on (seed, epoch). ``Blocks``, "rollover" and the next four options also choose it.
        shard: ``(rank, world_size)``, or True to ask torch.distributed or the environment.
        batches_per_epoch: The exact length of an epoch. The order continues across epochs.
        bucket: A ``Bucket``, for batches of samples of similar length.
        weights: One for each row. An epoch draws as many rows as there are, with replacement.
            For a table, this may also name a column of floats, or a column of classes to balance.
        last_batch: What to do with a short batch: "keep", "drop", or "rollover" to the next epoch.
        retries: How many times a batch is retried after its worker dies.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads. By default they are for a table.
        compile: Whether to run the transforms of torchvision's stock datasets natively, as
            ``headrace.compile`` does. The batches are the same either way.
        device: Batches arrive with their tensors on this device, copied one batch ahead.
    """

    __module__ = "headrace"

    _training: trainer.Training
    _device: torch.device | None = None  # a subclass may have a `device` of its own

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
        compile: bool = True,  # noqa: A002
        device: torch.device | str | int | None = None,
    ) -> None:
        # PyTorch makes these checks first, and people search for its messages.
        if isinstance(num_workers, numbers.Real) and num_workers < 0:
            super().__init__(dataset, num_workers=num_workers)
        if num_workers == 0 and prefetch_factor is not None:
            super().__init__(dataset, prefetch_factor=prefetch_factor)
        if num_workers == 0:  # PyTorch takes any type of zero, and then never calls worker_init_fn
            num_workers = 0
        else:
            options.callable_or_none("worker_init_fn", worker_init_fn)
        options.whole_number("num_workers", num_workers, 0)
        if prefetch_factor is not None:
            options.whole_number("prefetch_factor", prefetch_factor, -(2**31))
        options.number_of_seconds("timeout", timeout)
        if not isinstance(compile, bool):
            raise TypeError(f"compile should be True or False, but got {compile=}")
        device = None if device is None else checked_device(device)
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
        # PyTorch checks its own arguments. If our order shuffles, PyTorch sees shuffle=False.
        is_stream = isinstance(dataset, IterableDataset)
        is_ours = order_options.imply_our_order or is_table(dataset) or is_mixture(dataset)
        is_distributed = isinstance(sampler, DistributedSampler)
        if is_ours and (is_stream or is_distributed or sampler is batch_sampler):
            shuffle = False
        is_rebuilt = samplers.is_rebuilt(batch_sampler)
        super().__init__(
            dataset,
            1 if order_options.max_tokens else batch_size,
            shuffle,  # type: ignore[arg-type]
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
        # Frameworks read these to rebuild the loader. A subclass may already use one of the names.
        vars(self).setdefault("last_batch", last_batch)
        for name in ("seed", "shard", "batches_per_epoch", "bucket", "weights"):
            vars(self).setdefault(name, getattr(order_options, name))
        if not hasattr(self, "compile"):
            vars(self)["compile"] = compile
        if device is not None:
            vars(self).setdefault("device", device)
            self._device = device
        is_stock = type(batch_sampler) is torch.utils.data.BatchSampler
        _frameworks.fix_recorded_arguments(self, DataLoader.__init__, has_stock_batches=is_stock)
        vars(self).update(retries=retries, on_error=on_error, threads=threads)
        vars(self).update(_training=trainer.Training(), _has_seed=seed is not None)
        self._check()
        if is_stream:
            order = self._stream_order(order_options)
        else:
            order = self._row_order(order_options, sampler, batch_sampler)
        vars(self)["_runtime"] = Runtime(order)

    def _stream_order(self, given: OrderOptions) -> BatchOrder:
        if not given.imply_our_order:  # then only a DataPipe can be shuffled, and it does so itself
            return StreamOrder(self.dataset, dataclasses.replace(given, shuffle=False), None)
        order = StreamOrder(self.dataset, given, choose_order.draw_seed(given, self.generator))
        vars(self).update(shuffle=given.shuffle, sampler=samplers.StreamSampler(order))
        return order

    def _row_order(self, given: OrderOptions, sampler: Any, batch_sampler: Any) -> BatchOrder:
        order = choose_order.our_order(self.dataset, given, sampler, batch_sampler, self.generator)
        if order is None:
            return choose_order.of_rows(self, None, given.seed)
        rows = samplers.RowSampler(order)
        if batch_sampler is None and order.is_batched:
            batch_size = None if given.max_tokens else given.batch_size
            # A framework may lose batches that are shorter than promised, except for the last.
            is_uneven = given.has_uneven_batches and not is_mixture(self.dataset)
            promised = None if is_uneven else batch_size
            batch_sampler = samplers.OrderBatchSampler(rows, promised, self.drop_last)
            vars(self).update(batch_sampler=batch_sampler, batch_size=batch_size)
        if type(sampler) is not DistributedSampler:
            vars(self).update(sampler=rows)
        return order

    def _batch_order(self) -> BatchOrder:
        runtime = self._runtime
        if not isinstance(runtime.order, StreamOrder):
            runtime.order = choose_order.of_rows(self, runtime.order, runtime.order.seed)
        return runtime.order

    def _is_fixed(self, name: str) -> bool:
        """A subclass that was written for PyTorch may have a `seed` or `weights` of its own."""
        is_ours = self._device is not None if name == "device" else name in vars(self)
        return type(self) is DataLoader and is_ours

    def _check(self) -> None:
        options.check_workers(self, is_stream=isinstance(self.dataset, IterableDataset))

    def _get_iterator(self) -> TorchIterator:
        if self.num_workers and self.prefetch_factor is None:  # num_workers was set afterwards
            self.prefetch_factor = 2
        self._check()
        self._batch_order()
        return TorchIterator(self, self._runtime)

    @property
    def multiprocessing_context(self) -> Any:
        rebuild = _frameworks.accelerate_rebuild()
        if rebuild and prepared.can_prepare(self, rebuild):
            return _frameworks.context_that_builds(functools.partial(PreparedLoader, self))
        return super().multiprocessing_context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        vars(torch.utils.data.DataLoader)["multiprocessing_context"].fset(self, context)

    def _in_use(self) -> "DataLoader[T_co]":
        """This loader, or the one that a framework has built from it."""
        rebuilt = self._runtime.prepared and self._runtime.prepared()
        return self if rebuilt is None else rebuilt._in_use()

    def _state(self) -> State:
        return self._training.state(self)

    def state_dict(self) -> State:
        """The position of the newest iterator, as a small JSON-serialisable dict."""
        return self._in_use()._state()

    def load_state_dict(self, state: State) -> None:
        if self._training.load(self, state):
            return
        loader = self._in_use()
        state = trainer.state_of_rank(state, *ranks.current())
        BaseLoader.load_state_dict(loader, state)
        loader._training.forget()
        loader._runtime.loaded = state

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._runtime.loaded = self._runtime.loaded and self._batch_order().save()
        self._training.forget()

    def stats(self) -> Stats:
        return with_advice(self._in_use()._runtime.stats(), self)

    def __iter__(self) -> Any:
        if TrainerLoop.is_interrupted(self):  # the state must stay that of the training loop
            self._check()
            return TorchIterator(self, Runtime(copy.copy(self._batch_order())))
        order = self._batch_order()
        is_empty = order.pass_ended_epoch()
        if self._runtime.loaded is not None and (set_count := _frameworks.fabric_epoch_setter()):
            order.load(self._runtime.loaded, self.num_workers)
            epoch, is_empty = order.save()["epoch"], False
            if order.has_sampler:  # it may have the epoch that ended before the state was saved
                order.set_epoch(epoch)
            set_count(epoch + 1)
        self._runtime.loaded = self._runtime.prepared = None
        if loop := TrainerLoop.calling(self):
            return trainer.TrainerIterator(self, loop, self._iterate)
        self._training.forget()
        return iter(()) if is_empty else self._iterate()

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
        order = self._batch_order() if "_runtime" in vars(self) else None
        if order and (order.has_sampler or (order.batching and order.seed is not None)):
            return order.length()
        return super().__len__()

    def close(self) -> None:
        self._iterator = None
        super().close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None, "_training": trainer.Training()}


class PreparedLoader(_frameworks.AcceleratedLoader, DataLoader[Any]):
    """The loader that a framework builds from ours. Its wrapper counts epochs and reads ahead."""

    _ahead: ReadAhead | None = None  # of the latest iterator
    _epoch: int | None = None  # of the latest iterator

    def __init__(self, original: DataLoader[Any], dataset: Any, **given: Any) -> None:
        given = prepared.with_mixture_sharded(given)
        super().__init__(dataset, **given, **prepared.missing_options(original, given))
        self._has_seed = original._has_seed
        if isinstance(order := self._batch_order(), StreamOrder):
            order.seed = original._batch_order().seed  # it may have been drawn at random
        order.is_same_on_all_ranks = True
        original._runtime.prepared = weakref.ref(self)
        if original._runtime.loaded is not None and not isinstance(original, PreparedLoader):
            self.load_state_dict(original._runtime.loaded)

    def _state(self) -> State:
        self._require_in_order()
        if self._runtime.loaded is not None or self._ahead is None:
            return self._batch_order().save()
        return self._ahead.state()

    def _choose_epoch(self, wrapper: AccelerateWrapper) -> None:
        order, epoch = self._batch_order(), wrapper.epoch
        if (state := self._runtime.loaded) is not None:
            order.load(state, self.num_workers)  # again, since the wrapper has set its own epoch
            if epoch in (0, self._epoch):  # the program has not chosen another epoch
                epoch = order.save()["epoch"]
        elif self._ahead and epoch == self._epoch and order.seed is not None:
            # The wrapper counts only finished epochs, but PyTorch's shuffle would have changed.
            epoch += self._ahead.used() > self._ahead.depth  # it was more than a peek
        ahead, is_next = self._ahead, state is None and epoch - 1 == self._epoch
        if is_mixture(self.dataset) and is_next and ahead and not ahead.has_ended:
            order.load(ahead.state(), self.num_workers)  # the loop never had the last batches
        if epoch != wrapper.epoch:
            wrapper.set_epoch(epoch)
        order.set_epoch(epoch, propagate=order.seed is not None)
        self._epoch = epoch

    def __iter__(self) -> Any:
        if wrapper := AccelerateWrapper.calling(self):
            self._choose_epoch(wrapper)
        iterator, self._ahead = super().__iter__(), None
        if wrapper:
            order, depth = self._batch_order(), wrapper.batches_per_step
            self._ahead = iterator.read_ahead = ReadAhead(order, depth, wrapper.count_used)
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_ahead": None}
