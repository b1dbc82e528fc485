"""A worker group: a pool of workers that is started again when an epoch needs new ones."""

import atexit
import dataclasses
import functools
import logging
import numbers
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from headrace import _core
from headrace._base import seeding
from headrace._base.dataset_parts import names_used_by
from headrace._base.finalizers import Finalizer, WeakSet
from headrace._errors import warn
from headrace._io.tasks import cancelled_when
from headrace._order.plans import Plan
from headrace._table.detect import users_part
from headrace._worker import main, stacks
from headrace._worker.arrow_memory import ArrowMemory
from headrace._worker.config import WorkerConfig
from headrace._worker.launcher import Launcher
from headrace._worker.stats import SlowSample, Stats, WorkerStats

STALL_SECONDS = 60.0

logger = logging.getLogger("headrace")


def _varies_by_worker(dataset: Any, worker_init_fn: Any) -> bool:
    """Whether a batch may depend on which worker makes it, and on that worker's earlier batches."""
    if worker_init_fn is not None or seeding.generators_in(dataset):
        return True
    return not names_used_by(dataset).isdisjoint(("get_worker_info", "worker_info"))


class Shared:
    """What all worker groups of one loader share."""

    def __init__(self) -> None:
        self.resources = _core.SharedResources()
        self._skipped: list[Any] = []
        self._has_advised = False
        self._arrow_memory: ArrowMemory | None = None

    def after_epoch(self, config: WorkerConfig) -> Callable[[], None] | None:
        if config.table is None or config.table._source.resident:
            return None
        self._arrow_memory = self._arrow_memory or ArrowMemory(self.resources)
        return self._arrow_memory.after_epoch()

    def free_memory(self) -> None:
        self.resources.free_memory()
        if self._arrow_memory:
            self._arrow_memory.free()

    def stats(self) -> Stats:
        figures = self.resources.stats()
        figures["workers"] = [WorkerStats(*each) for each in figures["workers"]]
        figures["slowest"] = [SlowSample(*each) for each in figures["slowest"]]
        return Stats(**figures, skipped=list(self._skipped))

    def on_event(self, kind: str, message: str, key: Any) -> None:
        if kind == "skipped":
            logger.warning("%s", stacks.tidy(message))
            self._skipped.append(key)
        elif kind == "warning":
            warn(stacks.tidy(message))
        elif not self._has_advised:
            self._has_advised = True
            warn(message)


class WorkerHandle:
    """The part of multiprocessing.Process that PyTorch programs use on `iterator._workers`."""

    def __init__(self, pool: _core.Pool, pid: int) -> None:
        self._pool = pool
        self.pid = pid

    @property
    def exitcode(self) -> int | None:
        """A worker that has been replaced counts as killed."""
        return self._pool.exit_codes().get(self.pid, -signal.SIGKILL)

    def is_alive(self) -> bool:
        return self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - start < timeout):
            time.sleep(0.002)

    def terminate(self) -> None:
        if self.is_alive():
            os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        if self.is_alive():
            os.kill(self.pid, signal.SIGKILL)


class WorkerGroup:
    """The workers run for as long as anything refers to this object.

    `method` is "inline", "thread", or one of multiprocessing's start methods.
    """

    def __init__(self, loader: Any, config: WorkerConfig, method: str, shared: Shared) -> None:
        self.size = config.num_workers
        self.is_persistent = config.is_persistent
        self.config = config
        self._shared = shared
        self._method = method
        self._are_processes = method not in ("inline", "thread")
        # A seeded run must be repeatable, even if a batch depends on the worker that makes it.
        self._takes_turns = (
            self._are_processes
            and config.seed is not None
            and not config.is_stream
            and _varies_by_worker(users_part(config.dataset), config.worker_init_fn)
        )
        self._options = {
            "prefetch": loader.prefetch_factor or 1,
            "retries": loader.retries,
            "may_skip": loader.on_error == "skip",
        }
        self.update(loader)
        self._start()
        _running.add(self)

    def update(self, loader: Any) -> None:
        """Start an epoch, with the options that may have changed since the previous one."""
        self._shared.resources.pause()  # a stream's iterator may continue into the next epoch
        self._timeout = loader.timeout
        self._is_ordered = bool(loader.in_order)

    def _start(self) -> None:
        self._launcher = Launcher(self.config, self._method) if self._are_processes else None
        self._stopper: Finalizer | None = None
        self.is_stale = False  # the next epoch needs new workers
        self.pool = _core.Pool(
            self._shared.resources,
            self.config,
            self._launcher,
            self._method,
            workers=self.size,
            persistent=self.is_persistent,
            stall_ms=int(STALL_SECONDS * 1000),
            signals=(main.STACK_SIGNAL, main.UNWIND_SIGNAL),
            **self._options,
        )
        self._first_pids = set(self.pool.exit_codes())
        self._restarts = self._shared.resources.stats()["restarts"] if self.config.is_stream else 0

    def handles(self) -> list[WorkerHandle]:
        """Handles refer to the pool for its exit codes, but must not keep it running."""
        if self._stopper is None:
            self._stopper = Finalizer(self, functools.partial(self.pool.stop, False))
        return [WorkerHandle(self.pool, pid) for pid in self.pool.exit_codes()]

    def is_usable(self) -> bool:
        """Whether these workers can run another epoch."""
        if self.config.is_stream and self.size > 1 and self.pool.is_usable() and not self.is_stale:
            # Epochs may change each copy of a stream, and a replacement would lack those changes.
            exit_codes = self.pool.exit_codes()
            lost = [pid for pid, code in exit_codes.items() if code is not None]
            self.is_stale = bool(lost) or exit_codes.keys() != self._first_pids
            if lost and self._shared.resources.stats()["restarts"] == self._restarts:
                warn(f"DataLoader worker (pid {lost[0]}) has died. All have been replaced.")
        return self.pool.is_usable() and not self.is_stale

    def note_epoch(self, epoch: int) -> None:
        """Record that the dataset has this epoch, and that the workers' copies will get it next."""
        self.config.dataset_epoch = epoch
        if self._launcher:
            self._launcher.epoch = epoch

    def forward_epoch(self, epoch: int) -> None:
        """Make the workers call a map-style dataset's set_epoch, as the training process has."""
        self.config.dataset_epoch = epoch
        if self._launcher and self.is_persistent and self.pool.is_usable():
            # If set_epoch did more than set numbers, each copy might get a different result.
            changed = self._launcher.changes().values()
            self.is_stale |= not all(isinstance(each, numbers.Number | str) for each in changed)

    def restart_if_ended(self, base_seed: int | None) -> None:
        """Start new workers unless these are usable. None keeps the current base seed."""
        if not self.is_usable():
            seed = self.config.base_seed if base_seed is None else base_seed
            self.config = dataclasses.replace(self.config, base_seed=seed, begun=None)
            if self._stopper:
                self._stopper()
            self._start()

    def run(self, plan: Plan, positions: list[Any] | None = None) -> _core.Iterator:
        """For a stream, the iterator keeps `positions` up to date."""
        epoch = -1 if self.config.is_stream else self.config.dataset_epoch  # see StreamReader
        if epoch >= 0:
            self.note_epoch(epoch)
        options = self._timeout, self._is_ordered, self._takes_turns and self._is_ordered, epoch
        is_usable, on_end = self.pool.is_usable, self._shared.after_epoch(self.config)
        with cancelled_when(lambda: not is_usable()):  # for a remote table's requests
            return _core.Iterator(
                self.pool, plan, self._shared.on_event, *options, positions or [], on_end
            )


_running: WeakSet[WorkerGroup] = WeakSet()


@atexit.register
def _stop_all() -> None:
    """Stop the workers before the interpreter is torn down, so that they can flush their files."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for group in _running:
        if group.size:  # without workers, later exit handlers may still read batches
            group.pool.stop(interrupted)
