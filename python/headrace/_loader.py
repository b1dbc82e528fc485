"""The loader that needs no torch."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal

from numpy.typing import ArrayLike

from headrace._base import options, seeding
from headrace._controls import Controls
from headrace._order import ranks
from headrace._order.base import Batches, Start
from headrace._order.indexed import IndexedOrder
from headrace._order.options import Blocks, Bucket, LastBatch, OrderOptions, Shard
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_table, table_if_frame
from headrace._worker.config import WorkerConfig
from headrace._worker.engine import Engine, WorkerGroup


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
    """Keeps its workers running, whatever becomes of the loader."""

    def __init__(self, worker_group: WorkerGroup, batches: Batches) -> None:
        self._worker_group = worker_group
        self._batches = batches

    def __next__(self) -> Any:
        return next(self._batches)


class Loader(Controls):
    """Batches of NumPy arrays, or of tensors, in an order that depends on (seed, epoch) alone.

    Each ``iter()`` takes the next epoch. The global generators of Python, NumPy and torch are
    seeded for each batch, so a map-style dataset's random augmentations are the same for any
    number of worker processes.

    Args:
        dataset: A table or a DataFrame; or it has ``__len__`` and ``__getitem__``; or only
            ``__iter__``, and then each worker iterates over it, and it picks its share with
            ``headrace.shard_iterable``.
        batch_size: Samples in a batch. With None, samples come as they are.
        shuffle: Whether each epoch has a random order; or ``Blocks``.
        num_workers: With 0 the caller does the work. None means one for each CPU that we may
            use, or one for an iterable dataset.
        collate_fn: Makes a batch of a list of samples.
        timeout: Seconds to wait for a batch, or 0 for no limit.
        prefetch_factor: Batches in flight for each worker.
        persistent_workers: Whether workers stay between epochs.
        multiprocessing_context: "fork", "spawn", "forkserver", or a context.
        output: "numpy" or "torch": what default collation makes. For a table also "arrow".
        seed: With None, one is drawn from the system.
        shard: ``(rank, world_size)``, or True to ask torch.distributed or the environment.
        last_batch: What becomes of a short one: "keep", "drop", or "rollover" to the next epoch.
        batches_per_epoch: Exactly that many; the rows carry on from one epoch to the next.
        bucket: A ``Bucket``, for batches of samples that are alike in length.
        weights: One for each row. An epoch draws as many rows as there are, with replacement.
            For a table also the name of a column: of floats, or of classes to be balanced.
        retries: How often a batch is tried again after its worker died.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads. By default they are for a table.
    """

    __module__ = "headrace"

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
    ) -> None:
        is_collated = batch_size is not None or bucket is not None
        dataset = table_if_frame(dataset, default_collation=is_collated and collate_fn is None)
        is_stream = _is_stream(dataset)
        if num_workers is None:
            num_workers = 1 if is_stream else options.usable_cpus()
        if batch_size is not None:
            options.whole_number("batch_size", batch_size, 1)
        order_options = OrderOptions(
            batch_size, shuffle, seed, shard, last_batch, batches_per_epoch, bucket, weights
        )
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.num_workers = num_workers
        self.collate_fn = collate_fn
        self.timeout = timeout
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.multiprocessing_context = multiprocessing_context
        self.output = output
        self.seed = seed
        self.shard = shard
        self.last_batch = last_batch
        self.batches_per_epoch = batches_per_epoch
        self.bucket = bucket
        self.weights = weights
        self.retries = retries
        self.on_error = on_error
        self.threads = threads
        self._is_stream = is_stream
        self._has_seed = seed is not None
        self._check()
        kind = StreamOrder if is_stream else IndexedOrder
        self._engine = Engine(
            kind(dataset, order_options, seeding.draw_from_system() if seed is None else seed)
        )

    def _check(self) -> None:
        outputs = ("numpy", "torch", "arrow") if is_table(self.dataset) else ("numpy", "torch")
        options.one_of("output", self.output, outputs)
        if self.output == "arrow" and (self.collate_fn or not (self.batch_size or self.bucket)):
            raise ValueError("output='arrow' needs a batch_size, and no collate_fn")
        options.start_context(self.multiprocessing_context)
        options.check_workers(self, is_stream=self._is_stream)
        if self.output == "torch":
            import torch  # noqa: F401  (to fail now, and not to be imported by each worker)

    def _config(self, start: Start) -> WorkerConfig:
        batch_order = self._engine.batch_order
        rank, world_size = start.shard or ranks.in_process_group() or (0, 1)
        assert start.base_seed is not None
        return WorkerConfig(
            dataset=self.dataset,
            window=batch_order.window,
            batched=batch_order.is_batched,
            collate_fn=self.collate_fn,
            output=self.output,
            num_workers=self.num_workers,
            epoch=start.epoch,
            base_seed=start.base_seed,
            seed=start.seed,
            rank=rank,
            world_size=world_size,
        )

    def __iter__(self) -> Iterator[Any]:
        self._check()
        engine = self._engine
        start = engine.batch_order.settle()
        keep = bool(self.persistent_workers and self.num_workers)
        worker_group = engine.acquire(self, lambda: self._config(start), keep=keep)
        return _Epoch(worker_group, engine.batch_order.open(worker_group, start))

    def __len__(self) -> int:
        return self._engine.batch_order.length()
