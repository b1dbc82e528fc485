"""The contexts of worker threads and worker processes: their seeds and their worker info."""

import dataclasses
import itertools
import pickle
import sys
import threading
from collections.abc import Iterator
from typing import Any

from headrace import _frameworks
from headrace._base import seeding
from headrace._base.dataset_parts import names_used_by
from headrace._base.digest import digest
from headrace._base.worker_info import WorkerInfo, recording_reads, set_role
from headrace._errors import DataError
from headrace._order.base import set_dataset_epoch
from headrace._table.detect import users_part
from headrace._worker.config import WorkerConfig
from headrace._worker.context import WorkerContext, seed_datapipe
from headrace._worker.failure import Failure
from headrace._worker.snapshot import Snapshot

TEST_SEED = 0x68656164_72616365
TEST_ITEMS = 64


def set_torch_info(info: Any) -> Any:
    """Set the result of torch's get_worker_info, and return the previous one."""
    module: Any = sys.modules.get("torch.utils.data._utils.worker")
    if module is None:
        return None
    before, module._worker_info = module._worker_info, info
    return before


class _SharedPass(Iterator[Any]):
    """A pass over a dataset that is its own iterator, and so cannot make two at once."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items: Iterator[Any] | None = items
        self.is_overtaken = False

    def __next__(self) -> Any:
        if self._items is None:
            raise StopIteration
        if self.is_overtaken:
            self._items = None
            raise DataError(
                "the dataset is its own iterator, and a newer iterator of this loader has moved "
                "it; make __iter__ a generator, or turn persistent_workers off"
            )
        return next(self._items)


class BackgroundContext(WorkerContext):
    """The base class for loaders that have workers."""

    def __init__(self, config: WorkerConfig, worker: int, generation: int) -> None:
        super().__init__(config, worker)
        self._base_seed = config.base_seed
        # A replacement worker gets a new seed, so that it repeats no random numbers. But a stream
        # may derive its share of the rows from the seed, and our order seeds each batch anyway.
        if generation and not config.is_stream and config.seed is None:
            self._base_seed = seeding.derive(config.base_seed, generation)
        ranks = config.stream_ranks if config.is_stream else (config.rank, config.world_size)
        seed = self._base_seed + worker
        self._info = WorkerInfo(worker, config.num_workers, *ranks, seed, config.epoch)
        self._shared_pass: _SharedPass | None = None

    def _recorded(self, info: Any) -> Any:
        """What a stream reads from its worker info shows whether it takes a share."""
        return recording_reads(info, self._asked) if info and self.config.is_stream else info

    def initialise(self, where: str) -> None:
        try:
            if self._datapipe_seed is not None:
                seed_datapipe(self.root, self._datapipe_seed)
            if self.config.worker_init_fn is not None:
                self.config.worker_init_fn(self._info.id)
        except Exception as error:
            self.failure = Failure(error, f"in {where} {self._info.id} while starting")

    def torch_info(self) -> Any:
        """The result for torch's get_worker_info, if torch has been imported."""
        module = sys.modules.get("torch.utils.data._utils.worker")
        info = self._info
        members = {"id": info.id, "num_workers": info.num_workers, "seed": info.seed}
        return module and self._recorded(module.WorkerInfo(**members, dataset=self.root))

    def publish_info(self) -> None:
        set_role(self.role(self._recorded(self._info)))

    def set_info_epoch(self, epoch: int) -> None:
        info, seed = self._info, self.config.seed
        if epoch != info.epoch:
            worker_seed = info.seed if seed is None else seeding.derive(seed, epoch) + info.id
            self._info = dataclasses.replace(info, epoch=epoch, seed=worker_seed)
            self.publish_info()

    def enter(self, epoch: int) -> None:
        self.set_info_epoch(epoch)

    def items_of(self, pass_number: int) -> Iterator[Any]:
        self.set_info_epoch(pass_number)
        items: Iterator[Any] = iter(self.root)
        if items is not self.root:
            return items
        if self._shared_pass:
            self._shared_pass.is_overtaken = True
        self._shared_pass = _SharedPass(items)
        return self._shared_pass

    def _test_sample(self, keys: Any, *, is_batch: bool) -> Any:
        collate_fn = self.config.collate_fn if is_batch and self.config.batched else None
        if keys is None:
            size = (self._sizes.batch_size or TEST_ITEMS) if is_batch else 1
            samples = list(itertools.islice(self.root, size))
            return collate_fn(samples) if collate_fn and samples else samples
        if is_batch and not collate_fn:
            return None  # its samples have been tested one by one
        samples = self.getitems(keys) if self.getitems else [self.root[key] for key in keys]
        return collate_fn(samples) if collate_fn else samples

    def digest(self, keys: Any, is_batch: bool) -> bytes:
        """The digest of a test sample or batch, under fixed seeds. A stream gives its first."""
        if self.failure:
            raise self.failure.exception()
        if self.seed_rows:
            self.seed_rows((TEST_SEED, b""))
        with seeding.PrivateGenerators(TEST_SEED):
            return digest(self._test_sample(keys, is_batch=is_batch))


class ThreadContext(BackgroundContext):
    """A worker thread. It does not change the global generators or torch's worker info."""

    _shares_generators = True

    def __init__(self, config: WorkerConfig, worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        config.threads[worker] = threading.get_ident()
        config.devices.adopt()
        self.publish_info()
        self.initialise("DataLoader worker thread")
        self.prepare(is_scoped=False, may_seed=False)


def _state_of(generator: Any) -> bytes:
    if hasattr(generator, "initial_seed"):  # torch's
        return bytes(generator.get_state().numpy())
    return pickle.dumps(generator)


class _CopiedGenerators:
    """Finds a generator that this worker draws from, and that every worker has a copy of."""

    def __init__(self, dataset: Any) -> None:
        """Call this before worker_init_fn."""
        self._copied = {
            path: (g, _state_of(g)) for path, g in seeding.generators_in(dataset).items()
        }
        if self._copied and not names_used_by(dataset).isdisjoint(("seed", "manual_seed")):
            self._copied = {}  # it may seed them for each sample

    def forget_reseeded(self) -> None:
        """Call this after worker_init_fn."""
        self._copied = {path: c for path, c in self._copied.items() if _state_of(c[0]) == c[1]}

    def warning(self) -> str:
        for path, (generator, state) in self._copied.items():
            if _state_of(generator) != state:
                self._copied = {}
                return (
                    f"Every worker has a copy of the random generator {path}, so they all draw the "
                    "same numbers. Use the global generators of random, numpy.random or torch, "
                    "or give each worker its own generator in worker_init_fn."
                )
        return ""


class ProcessContext(BackgroundContext):
    """A worker process."""

    def __init__(self, config: WorkerConfig, worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        if config.as_tensors or sys.modules.get("torch") is not None:
            import torch

            from headrace._fields import collate_torch

            torch.set_num_threads(1)
            torch.manual_seed(self._info.seed)  # for accelerators too
            collate_torch.keep_out_of_shared_memory()
        seeding.seed_as_torch_does(self._base_seed, worker)
        self.publish_info()
        self._copied = _CopiedGenerators(
            None if config.is_stream or config.num_workers < 2 else users_part(self.root)
        )
        self.initialise("DataLoader worker process")
        self._copied.forget_reseeded()
        self._dataset_epoch = config.dataset_epoch
        has_peers = config.is_persistent and config.num_workers > 1
        # The order of Hugging Face's streams follows from their epoch, which all workers share.
        if config.is_stream and has_peers and not _frameworks.is_hf_stream(self.root):
            self._snapshot = Snapshot(self.root)
            self._history.has_changed = self._has_changed
        self.prepare(is_scoped=False, may_seed=True)

    def publish_info(self) -> None:
        set_role(self.role(self._recorded(self._info)), whole_process=True)
        set_torch_info(self.torch_info())

    def set_dataset_epoch(self, epoch: int) -> None:
        if epoch != self._dataset_epoch:
            self._dataset_epoch = epoch
            # If set_epoch draws from the global generators, every worker must draw the same.
            with seeding.PrivateGenerators(seeding.derive(self.config.base_seed, epoch, 3)):
                set_dataset_epoch(self.root, epoch)

    def _has_changed(self, items: float) -> bool:
        """Whether the dataset has changed, apart from its epoch and counters of its items."""
        values = self._snapshot.changes().values()
        return not all(type(v) is int and (v == self._info.epoch or v >= items) for v in values)

    def find_mistake(self) -> str:
        return self._copied.warning()
