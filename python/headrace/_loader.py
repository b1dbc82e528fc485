"""Loader, which needs no torch, and the base class that it shares with DataLoader."""

import dataclasses
import multiprocessing
import os
import random
import sys
from collections.abc import Callable, Iterator
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Literal, Self

from numpy.typing import ArrayLike

from headrace import _core, _reprs
from headrace._base import options
from headrace._devices.transfer import Transfer, TransferredBatches
from headrace._order.base import Batches, BatchOrder
from headrace._order.indexed import IndexedOrder
from headrace._order.mixture import MixtureOrder
from headrace._order.options import Blocks, Bucket, LastBatch, OrderOptions
from headrace._order.ranks import Shard
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_frame, is_mixture, is_table, tables_in
from headrace._worker.group import WorkerGroup
from headrace._worker.runtime import Runtime
from headrace._worker.stats import Stats

if TYPE_CHECKING:
    import torch

_FIXED = frozenset(
    {"dataset", "device", *(field.name for field in dataclasses.fields(OrderOptions))}
)


def table_if_frame(dataset: Any, *, default_collation: bool) -> Any:
    if not is_frame(dataset, default_collation=default_collation):
        return dataset
    from headrace._formats.in_memory import from_arrow  # which needs pyarrow

    return from_arrow(dataset)


def _source_for_order(dataset: Any, order_options: OrderOptions) -> Any:
    """What an IndexedOrder may ask about the dataset's chunks and columns, or None."""
    if is_table(dataset):
        return dataset._source
    columns = order_options.weights, order_options.bucket and order_options.bucket.by
    if not (any(isinstance(each, str) for each in columns) and tables_in(dataset)):
        return None
    from headrace._table.wrappers import columns_behind  # which needs pyarrow

    return columns_behind(dataset)


def new_order(dataset: Any, given: OrderOptions, seed: int, sampler: Any = None) -> IndexedOrder:
    """Our order for a map-style dataset."""
    if is_mixture(dataset):
        return MixtureOrder(dataset, given, seed, sampler)
    if type(dataset) is dict and dataset and 0 not in dataset:
        raise TypeError(
            f"dataset is a dict with the key {next(iter(dataset))!r:.60}, but rows are "
            "numbered from 0; for a dict of columns, use hr.from_arrow(dataset)"
        )
    return IndexedOrder(dataset, _source_for_order(dataset, given), given, seed, sampler)


def transferred(batches: Batches, how: Transfer, runtime: Runtime, group: WorkerGroup) -> Batches:
    result = TransferredBatches(batches, how, group.config, runtime.shared.resources.add_copy)
    runtime.transfers.add(result)
    return result


class BaseLoader:
    """The methods that Loader and DataLoader have in common."""

    _runtime: Runtime
    dataset: Any
    num_workers: int
    in_order: bool
    seed: int | None
    shard: Shard | None
    last_batch: LastBatch | None
    batches_per_epoch: int | None
    bucket: Bucket | None
    weights: ArrayLike | None
    device: Any = None
    _has_seed = False  # the user has given seed=

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_runtime" in vars(self) and self._is_fixed(name):
            raise ValueError(
                f"{name} attribute should not be set after {type(self).__name__} is initialized"
            )
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return _reprs.of_loader(self)

    def _is_fixed(self, name: str) -> bool:
        """Whether setting this attribute can only be an attempt to change the order."""
        return True

    def _batch_order(self) -> BatchOrder:
        return self._runtime.order

    def __copy__(self) -> Self:
        """The copy shares the order, as in PyTorch, but has its own workers."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(self.__getstate__(), _runtime=Runtime(self._runtime.order))
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next ``iter()``. A loaded position within that epoch is kept.

        If the loaded state was saved after that epoch's last batch, the next iterator is empty.
        This also calls ``set_epoch`` on the sampler and the dataset, even in persistent workers.
        """
        order, epoch = self._batch_order(), options.whole_number("epoch", epoch, 0, _core.MAX_ROWS)
        order.choose_epoch(epoch)
        if order.batching is None and callable(getattr(self.dataset, "set_epoch", None)):
            self._runtime.set_dataset_epoch(self.dataset, epoch)

    def _require_in_order(self) -> None:
        if not self.in_order and self.num_workers:
            raise ValueError(
                "state_dict needs in_order=True: otherwise a count does not identify the batches"
            )

    def state_dict(self) -> dict[str, Any]:
        """The position of the newest iterator, as a small JSON-serialisable dict."""
        self._require_in_order()
        return self._batch_order().save()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next ``iter()`` continue from a saved position.

        Raises:
            DataError: The state is damaged, or from another dataset length or order.
        """
        self._batch_order().resume(state, self.num_workers)

    def stats(self) -> Stats:
        """Whether the loader is the bottleneck, and why. Any thread may call this at any time."""
        return self._runtime.stats()

    def close(self) -> None:
        """Stop all workers, and free the memory and the temporary files. Batches stay valid."""
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_stream(dataset: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.IterableDataset):
        return True
    if hasattr(dataset, "__len__") and (
        hasattr(dataset, "__getitem__") or hasattr(dataset, "__getitems__")
    ):
        return False
    if hasattr(dataset, "__iter__"):
        return True
    raise TypeError(
        "dataset should have __len__ and __getitem__, or else __iter__, "
        f"but got a {type(dataset).__name__}"
    )


class _Epoch(Iterator[Any]):
    """Keeps its workers running, even if the loader is deleted."""

    def __init__(self, workers: WorkerGroup, batches: Batches) -> None:
        self._group = workers
        self._batches = batches

    def __next__(self) -> Any:
        return next(self._batches)


class Loader(BaseLoader):
    """Batches of NumPy arrays, or of tensors, in an order that depends only on (seed, epoch).

    Each ``iter()`` takes the next epoch. The global generators of Python, NumPy and torch are
    seeded for each batch, so a map-style dataset's random augmentations are the same for any
    number of worker processes.

    Args:
        dataset: A table, a mixture, a DataFrame, an object with ``__len__`` and ``__getitem__``, or
            an iterable. Each worker iterates over its own copy of an iterable, which should pick
            its share with ``headrace.shard_iterable``.
        batch_size: Samples in a batch. With None, samples are not batched.
        shuffle: Whether each epoch has a random order, or a ``Blocks``.
        num_workers: With 0 the caller does the work. None means one for each CPU of this
            rank's share, or one for an iterable dataset.
        collate_fn: Makes a batch from a list of samples.
        timeout: Seconds to wait for a batch, or 0 for no limit.
        prefetch_factor: Batches in flight for each worker.
        persistent_workers: Whether workers stay between epochs.
        multiprocessing_context: "fork", "spawn", "forkserver", or a context.
        output: "numpy" or "torch": what default collation makes. For a table also "arrow".
        seed: With None, the operating system supplies a random seed.
        shard: ``(rank, world_size)``, or True to ask torch.distributed or the environment.
        last_batch: What to do with a short batch: "keep", "drop", or "rollover" to the next epoch.
        batches_per_epoch: The exact length of an epoch. The order continues across epochs.
        bucket: A ``Bucket``, for batches of samples of similar length.
        weights: One for each row. An epoch draws as many rows as there are, with replacement.
            For a table, this may also name a column of floats, or a column of classes to balance.
        retries: How many times a batch is retried after its worker dies.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads. By default they are for a table.
        device: Batches arrive with their tensors on this device. It needs ``output="torch"``.
    """

    __module__ = "headrace"

    batch_size: int | None
    shuffle: bool | Blocks
    in_order = True

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        *,
        shuffle: bool | Blocks = False,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        timeout: float = 0,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        output: Literal["numpy", "torch", "arrow"] = "numpy",
        seed: int | None = None,
        shard: Shard | None = None,
        last_batch: LastBatch | None = None,
        batches_per_epoch: int | None = None,
        bucket: Bucket | None = None,
        weights: ArrayLike | None = None,
        retries: int = options.RETRIES,
        on_error: Literal["raise", "skip"] = "raise",
        threads: bool | None = None,
        device: "torch.device | str | int | None" = None,
    ) -> None:
        if isinstance(dataset, str | os.PathLike):  # a str would be batched as its characters
            raise TypeError("dataset is a path; open it first, for example with hr.read_parquet")
        is_collated = batch_size is not None or bucket is not None
        dataset = table_if_frame(dataset, default_collation=is_collated and collate_fn is None)
        is_stream = _is_stream(dataset)
        if num_workers is None:
            num_workers = 1 if is_stream else _core.cpu_share()
        if batch_size is not None:
            options.whole_number("batch_size", batch_size, 1)
        order_options = OrderOptions(
            batch_size, shuffle, seed, shard, last_batch, batches_per_epoch, bucket, weights
        )
        for name, value in vars(order_options).items():
            setattr(self, name, value)
        self.dataset = dataset
        self.num_workers = num_workers
        self.collate_fn = collate_fn
        self.timeout = timeout
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.output = output
        self.retries = retries
        self.on_error = on_error
        self.threads = threads
        if device is not None and output == "torch":
            from headrace._devices.copying import checked_device  # which needs torch

            device = checked_device(device)
        self.device = device
        self._is_stream = is_stream
        self._has_seed = seed is not None
        self._check()
        seed = random.SystemRandom().getrandbits(64) if seed is None else seed
        if is_stream:
            self._runtime = Runtime(StreamOrder(dataset, order_options, seed))
        else:
            self._runtime = Runtime(new_order(dataset, order_options, seed))

    def _check(self) -> None:
        has_columns = is_table(self.dataset) or is_mixture(self.dataset)
        outputs = ("numpy", "torch", "arrow") if has_columns else ("numpy", "torch")
        options.one_of("output", self.output, outputs)
        if self.device is not None and self.output != "torch":
            raise ValueError(f"device option needs output='torch', but got output={self.output!r}")
        if self.output == "arrow" and (self.collate_fn or not (self.batch_size or self.bucket)):
            raise ValueError("output='arrow' needs a batch_size, and no collate_fn")
        if not isinstance(self.multiprocessing_context, BaseContext):
            methods = (None, *multiprocessing.get_all_start_methods())
            options.one_of("multiprocessing_context", self.multiprocessing_context, methods)
        options.check_workers(self, is_stream=self._is_stream)
        if self.output == "torch":
            import torch  # noqa: F401  (to fail now, and not to be imported by each worker)

    def __iter__(self) -> Iterator[Any]:
        self._check()
        runtime = self._runtime
        if runtime.order.pass_ended_epoch():
            return iter(())
        start = runtime.order.decide_start()
        keep = bool(self.persistent_workers and self.num_workers)
        workers = runtime.acquire(self, start, self.output, keep=keep)
        batches = runtime.order.open(workers, start)
        if self.device is not None:
            from headrace._devices.copying import Copier  # which needs torch

            batches = transferred(batches, Copier(self.device), runtime, workers)
        return _Epoch(workers, batches)

    def __len__(self) -> int:
        return self._runtime.order.length()
