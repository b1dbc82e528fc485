"""The loader that needs no torch."""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, Self

from headrace import _core, _options, _plans, _seeding
from headrace._engine import Engine, Stats, Workers
from headrace._recipe import Recipe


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

    def __init__(self, workers: Workers, batches: _core.Iterator) -> None:
        self._workers = workers
        self._batches = batches

    def __next__(self) -> Any:
        return next(self._batches)


class Loader:
    """Batches of NumPy arrays, or of tensors, in an order that depends on (seed, epoch) alone.

    Each ``iter()`` takes the next epoch. The global generators of Python, NumPy and torch are
    seeded for each batch, so a map-style dataset's random augmentations are the same for any
    number of worker processes.

    Args:
        dataset: Has ``__len__`` and ``__getitem__``; or only ``__iter__``, and then each worker
            iterates over it, and it picks its share with ``headrace.worker_info()``.
        batch_size: Samples in a batch. With None, samples come as they are.
        shuffle: Whether each epoch has a random order.
        num_workers: With 0 the caller does the work. None means the CPUs that we may use.
        collate_fn: Makes a batch of a list of samples.
        timeout: Seconds to wait for a batch, or 0 for no limit.
        prefetch_factor: Batches in flight for each worker.
        persistent_workers: Whether workers stay between epochs.
        multiprocessing_context: "fork", "spawn", "forkserver", or a context.
        output: "numpy" or "torch": what default collation makes.
        seed: With None, one is drawn from the system.
        last_batch: "keep" or "drop": what becomes of a last batch that is short.
        retries: How often a batch is tried again after its worker died.
        on_error: "raise", or "skip" to leave a bad sample out and list it in ``stats()``.
        threads: Whether workers are threads.
    """

    __module__ = "headrace"

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        *,
        shuffle: bool = False,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        timeout: float = 0,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        output: Literal["numpy", "torch"] = "numpy",
        seed: int | None = None,
        last_batch: Literal["keep", "drop"] | None = None,
        retries: int = 2,
        on_error: Literal["raise", "skip"] = "raise",
        threads: bool | None = None,
    ) -> None:
        self._is_stream = _is_stream(dataset)
        if num_workers is None:
            num_workers = 1 if threads and self._is_stream else _options.usable_cpus()
        if seed is None:
            seed = int.from_bytes(os.urandom(8))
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
        self.seed = _options.whole_number("seed", seed, 0, 2**64 - 1)
        self.last_batch = last_batch
        self.retries = retries
        self.on_error = on_error
        self.threads = threads
        self._check()
        self._engine = Engine()
        self._persistent: Workers | None = None

    def _check(self) -> None:
        if self.batch_size is not None:
            _options.whole_number("batch_size", self.batch_size, 1)
        _options.one_of("shuffle", self.shuffle, (False, True))
        _options.one_of("output", self.output, ("numpy", "torch"))
        _options.one_of("last_batch", self.last_batch, (None, "keep", "drop"))
        _options.start_context(self.multiprocessing_context)
        _options.check_workers(self, is_stream=self._is_stream)
        if self.shuffle and self._is_stream:
            raise ValueError("shuffle option needs a dataset with __len__ and __getitem__")
        if self.output == "torch":
            import torch  # noqa: F401  (to fail now, and not to be imported by each worker)

    def _recipe(self) -> Recipe:
        return Recipe(
            dataset=self.dataset,
            is_stream=self._is_stream,
            batched=self.batch_size is not None,
            batch_size=self.batch_size or 1,
            drop_last=self.last_batch == "drop",
            collate_fn=self.collate_fn,
            as_tensors=self.output == "torch",
            num_workers=self.num_workers,
            base_seed=_seeding.derive(self.seed, self._engine.epoch),
            epoch=self._engine.epoch,
            seeds_each_batch=True,
        )

    def _plan(self) -> _plans.Plan:
        epoch = self._engine.epoch
        if self._is_stream:
            return _plans.of_stream(epoch, _seeding.derive(self.seed, epoch))
        return _plans.of_order(
            epoch,
            self.seed,
            len(self.dataset),
            self.batch_size or 1,
            shuffle=self.shuffle,
            drop_last=self.last_batch == "drop",
        )

    def __iter__(self) -> Iterator[Any]:
        self._check()
        plan = self._plan()
        workers = self._persistent
        if workers is None or not workers.pool.is_usable():
            workers = self._engine.start(self, self._recipe())
        if self.persistent_workers and self.num_workers:
            self._persistent = workers
        return _Epoch(workers, self._engine.open_epoch(workers, plan, self.timeout))

    def __len__(self) -> int:
        whole, rest = divmod(len(self.dataset), self.batch_size or 1)
        return whole + (rest > 0 and self.last_batch != "drop")

    def set_epoch(self, epoch: int) -> None:
        """Make this the epoch of the next ``iter()``."""
        self._engine.epoch = _options.whole_number("epoch", epoch, 0, 2**62)

    def stats(self) -> Stats:
        """How many workers have been lost, and which samples have been left out."""
        return self._engine.stats()

    def close(self) -> None:
        """End the workers of every iterator, and free the memory. Batches stay valid."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_persistent": None}
