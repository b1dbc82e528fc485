"""The contexts that make batches on the training loop's own thread."""

import collections
import contextlib
import copy
import io
import os
import sys
from typing import Any

from headrace._base import seeding
from headrace._base.finalizers import Finalizer
from headrace._base.worker_info import set_role, worker_info
from headrace._order.base import set_dataset_epoch
from headrace._worker.background import BackgroundContext, set_torch_info
from headrace._worker.config import WorkerConfig
from headrace._worker.context import WorkerContext

MAX_DEPTH = 8
_CONTAINERS = (list, dict, set, bytearray, collections.deque)


class InlineContext(WorkerContext):
    """The context of a loader with num_workers=0."""

    def __init__(self, config: WorkerConfig) -> None:
        super().__init__(config, 0)
        has_share = config.is_stream and config.world_size > 1
        # A resumed stream restores the global generators, which must not affect the program.
        is_private = config.is_resumed and config.seed is None
        self._generators = seeding.PrivateGenerators() if is_private else None
        self.prepare(is_scoped=has_share or is_private or config.seed is not None, may_seed=True)

    def enter(self, _epoch: int) -> None:
        if self._is_scoped:
            self._outer_state = self.reseed and seeding.get_state()
            self._outer_role = set_role(self.role(worker_info()))
            if self._generators:
                self._generators.__enter__()

    def leave(self) -> None:
        set_role(self._outer_role)
        if self._generators:
            self._generators.__exit__()
        if self._outer_state:
            seeding.set_state(self._outer_state)


def _reopen(file: io.BufferedReader | io.TextIOWrapper) -> Any:
    """The same file with its own offset, as a forked worker would have."""
    raw = getattr(getattr(file, "buffer", file), "raw", None)
    with contextlib.suppress(OSError, ValueError):
        if type(raw) is io.FileIO and not raw.writable() and os.path.isfile(raw.fileno()):
            position = file.tell()
            duplicate: Any = io.BufferedReader(io.FileIO(f"/proc/self/fd/{raw.fileno()}"))
            if isinstance(file, io.TextIOWrapper):
                duplicate = io.TextIOWrapper(duplicate, file.encoding, file.errors)
            duplicate.seek(position)
            return duplicate
    return file


def _separate(value: Any, depth: int) -> Any:
    data = sys.modules.get("torch.utils.data")
    if type(value) in _CONTAINERS:
        return copy.copy(value)
    if type(value) in (io.BufferedReader, io.TextIOWrapper):
        return _reopen(value)
    if data and isinstance(value, data.IterableDataset) and depth < MAX_DEPTH:
        return _worker_copy(value, depth + 1)
    return value


def _worker_copy(dataset: Any, depth: int = 0) -> Any:
    """A copy of the dataset that one worker can advance alone. Handles stay shared.

    This cannot use pickle, since in-process workers are used when pickling has failed.
    """
    with contextlib.suppress(TypeError):
        duplicate = object.__new__(type(dataset))
        if not getattr(dataset, "__slots__", None):
            vars(duplicate).update({name: _separate(v, depth) for name, v in vars(dataset).items()})
            if hasattr(dataset, "__del__"):  # keep the copy alive, or it would close shared handles
                Finalizer(dataset, lambda: duplicate)
            return duplicate
    return dataset


class InProcessWorker(BackgroundContext):
    """The training process acts as this worker during each batch, if no worker process can."""

    def __init__(self, config: WorkerConfig, worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        if config.is_stream or config.worker_init_fn is not None:
            self.root = _worker_copy(config.dataset)
        self._generators = seeding.PrivateGenerators()
        self._scope: contextlib.ExitStack | None = None
        with self._as_worker():
            seeding.seed_as_torch_does(self._base_seed, worker)
            self.initialise("the training process, as DataLoader worker")
        self.prepare(is_scoped=True, may_seed=True)

    def set_dataset_epoch(self, epoch: int) -> None:
        if self.root is self.config.dataset:
            super().set_dataset_epoch(epoch)
        else:
            set_dataset_epoch(self.root, epoch)

    def publish_info(self) -> None:
        if self._scope:
            set_role(self.role(self._recorded(self._info)))
            set_torch_info(self.torch_info())

    def _as_worker(self) -> contextlib.ExitStack:
        """Act as the worker until the result is closed."""
        self._scope = scope = contextlib.ExitStack()
        scope.callback(setattr, self, "_scope", None)
        scope.enter_context(self._generators)
        scope.callback(set_role, set_role(self.role(self._recorded(self._info))))
        scope.callback(set_torch_info, set_torch_info(self.torch_info()))
        return scope

    def enter(self, epoch: int) -> None:
        self.set_info_epoch(epoch)
        self._as_worker()

    def leave(self) -> None:
        if self._scope:
            self._scope.close()

    def digest(self, keys: Any, is_batch: bool) -> bytes:
        root = self.root
        if self.config.is_stream:  # the test must not advance the stream
            try:
                self.root = copy.deepcopy(root)
            except Exception:
                self.root = _worker_copy(root)
        try:
            with self._as_worker():
                return super().digest(keys, is_batch)
        finally:
            self.root = root
