"""A worker that the training process plays itself, where no other process can do the work."""

import collections
import contextlib
import copy
import io
import os
import sys
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace._base import seeding
from headrace._base.worker_info import set_role
from headrace._worker.context import BackgroundContext, set_torch_info, tell_epoch

if TYPE_CHECKING:
    from headrace._worker.config import WorkerConfig

MOST_DEPTH = 8
_CONTAINERS = (list, dict, set, bytearray, collections.deque)


def _reopen(file: io.BufferedReader | io.TextIOWrapper) -> Any:
    """With an offset of its own, as a forked worker would have it."""
    raw = getattr(getattr(file, "buffer", file), "raw", None)
    with contextlib.suppress(OSError, ValueError):
        if type(raw) is io.FileIO and not raw.writable() and os.path.isfile(raw.fileno()):
            position = file.tell()
            twin: Any = io.BufferedReader(io.FileIO(f"/proc/self/fd/{raw.fileno()}"))
            if isinstance(file, io.TextIOWrapper):
                twin = io.TextIOWrapper(twin, file.encoding, file.errors)
            twin.seek(position)
            return twin
    return file


def _separate(value: Any, depth: int) -> Any:
    data = sys.modules.get("torch.utils.data")
    if type(value) in _CONTAINERS:
        return copy.copy(value)
    if type(value) in (io.BufferedReader, io.TextIOWrapper):
        return _reopen(value)
    if data and isinstance(value, data.IterableDataset) and depth < MOST_DEPTH:
        return _stand_in(value, depth + 1)
    return value


def _stand_in(dataset: Any, depth: int = 0) -> Any:
    """A copy that a worker can move along without moving the others; handles are shared.

    It is not made by way of pickling, which has failed, or this worker would not be here.
    """
    with contextlib.suppress(TypeError):
        twin = object.__new__(type(dataset))
        if not getattr(dataset, "__slots__", None):
            vars(twin).update({name: _separate(v, depth) for name, v in vars(dataset).items()})
            if hasattr(dataset, "__del__"):  # which would close handles that both of them use
                weakref.finalize(dataset, id, twin)
            return twin
    return dataset


class InProcessWorker(BackgroundContext):
    """It is a worker for the length of each batch."""

    def __init__(self, config: "WorkerConfig", worker: int, generation: int) -> None:
        super().__init__(config, worker, generation)
        if config.is_stream or config.worker_init_fn is not None:
            self.whole = _stand_in(config.dataset)
        self._generators = seeding.Aside()
        self._visit: contextlib.ExitStack | None = None
        with self._visiting():
            seeding.seed_as_torch_does(self._base_seed, worker)
            self.initialise("the training process, as DataLoader worker")
        self.prepare(is_scoped=True, may_seed=True)

    def tell_epoch(self, epoch: int) -> None:
        if self.whole is self.config.dataset:
            super().tell_epoch(epoch)
        else:
            tell_epoch(self.whole, epoch)

    def publish_info(self) -> None:
        if self._visit:
            set_role(self.role(self._shown(self._info)))
            set_torch_info(self.torch_info())

    def enter(self, epoch: int) -> None:
        self.set_epoch(epoch)
        self._visit = visit = contextlib.ExitStack()
        visit.enter_context(self._generators)
        visit.callback(set_role, set_role(self.role(self._shown(self._info))))
        visit.callback(set_torch_info, set_torch_info(self.torch_info()))

    def leave(self) -> None:
        visit, self._visit = self._visit, None
        if visit:
            visit.close()

    @contextlib.contextmanager
    def _visiting(self) -> Iterator[None]:
        self.enter(self._info.epoch)
        try:
            yield
        finally:
            self.leave()

    def digest(self, keys: Any, is_batch: bool) -> bytes:
        whole = self.whole
        if self.config.is_stream:  # the trial must not move it
            try:
                self.whole = copy.deepcopy(whole)
            except Exception:
                self.whole = _stand_in(whole)
        try:
            with self._visiting():
                return super().digest(keys, is_batch)
        finally:
            self.whole = whole
