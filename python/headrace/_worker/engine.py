"""What both loaders do with the engine: start pools, run plans, and hear what happened."""

import atexit
import dataclasses
import logging
import numbers
import sys
import weakref
from collections.abc import Callable
from typing import Any

from headrace import _core
from headrace._errors import warn
from headrace._order.base import BatchOrder, State
from headrace._order.plans import Plan
from headrace._table.detect import is_table, users_part
from headrace._worker import main
from headrace._worker import stats as worker_stats
from headrace._worker.config import WorkerConfig
from headrace._worker.failure import tidy_stacks
from headrace._worker.handles import WorkerHandle
from headrace._worker.launcher import Launcher, start_method
from headrace._worker.own_generators import varies_by_worker

STALL_SECONDS = 60.0

logger = logging.getLogger("headrace")


class _Record:
    """What a loader's workers leave to their successors."""

    def __init__(self) -> None:
        self.resources = _core.SharedResources()
        self.skipped: list[Any] = []
        self._has_advised = False

    def hear(self, kind: str, message: str, key: Any) -> None:
        if kind == "skipped":
            logger.warning("%s", tidy_stacks(message))
            self.skipped.append(key)
        elif kind == "warning":
            warn(tidy_stacks(message))
        elif not self._has_advised:
            self._has_advised = True
            warn(message)


def _method_of(loader: Any) -> str:
    threads, context = loader.threads, loader.multiprocessing_context
    if threads is None:
        threads = is_table(loader.dataset) and context is None
    if not loader.num_workers:
        return "inline"
    return "thread" if threads else start_method(context)


class WorkerGroup:
    """Workers, as a loader's attributes describe them. They run while anything refers to this."""

    def __init__(
        self, loader: Any, config: WorkerConfig, record: _Record, *, persistent: bool
    ) -> None:
        self.size = config.num_workers
        self.is_persistent = persistent
        self.config = config
        self._record = record
        self._method = _method_of(loader)
        self._are_processes = self._method not in ("inline", "thread")
        # With a seed a run must repeat, which it does not if it matters who takes a batch.
        self._takes_turns = (
            self._are_processes
            and config.seed is not None
            and not config.is_stream
            and varies_by_worker(users_part(config.dataset), config.worker_init_fn)
        )
        self.holds_position = False  # in a stream, from one epoch to the next
        self.is_stale = False  # the next epoch needs new workers
        self._options = {
            "prefetch": loader.prefetch_factor or 1,
            "retries": loader.retries,
            "may_skip": loader.on_error == "skip",
        }
        self.update(loader)
        self._start()
        _running.add(self)

    def update(self, loader: Any) -> None:
        """Begin an epoch: take the options that may have changed since the last."""
        self._record.resources.pause()  # a stream's iterator may go on from one epoch to the next
        self._timeout = loader.timeout
        self._is_ordered = bool(loader.in_order)

    def _start(self) -> None:
        self._launcher = Launcher(self.config, self._method) if self._are_processes else None
        self._stopper: Any = None
        self.is_stale = False
        self.pool = _core.Pool(
            self._record.resources,
            self.config,
            self._launcher,
            self._method,
            workers=self.size,
            persistent=self.is_persistent,
            stall_ms=int(STALL_SECONDS * 1000),
            signals=(main.STACK_SIGNAL, main.UNWIND_SIGNAL),
            **self._options,
        )
        self._first_pids = set(self.pool.children())
        self._restarts = self._record.resources.stats()["restarts"] if self.config.is_stream else 0

    def handles(self) -> list[WorkerHandle]:
        """These keep the pool, for the exit codes. They must not keep it running."""
        if self._stopper is None:
            self._stopper = weakref.finalize(self, self.pool.stop, False)
            self._stopper.atexit = False
        return [WorkerHandle(self.pool, pid) for pid in self.pool.children()]

    def is_usable(self) -> bool:
        """For another epoch."""
        if self.config.is_stream and self.size > 1 and self.pool.is_usable() and not self.is_stale:
            # Epochs may change a stream's copies in ways that a replacement's would lack.
            children = self.pool.children()
            lost = [pid for pid, code in children.items() if code is not None]
            self.is_stale = bool(lost) or children.keys() != self._first_pids
            if lost and self._record.resources.stats()["restarts"] == self._restarts:
                warn(f"DataLoader worker (pid {lost[0]}) has died. All have been replaced.")
        return self.pool.is_usable() and not self.is_stale

    def note_epoch(self, epoch: int) -> None:
        """The dataset has been told this epoch, and the workers' copies are about to be."""
        self.config.dataset_epoch = epoch
        if self._launcher:
            self._launcher.epoch = epoch

    def tell_epoch(self, epoch: int) -> None:
        """Have the workers call a map-style dataset's set_epoch, as the training process has."""
        self.config.dataset_epoch = epoch
        if self._launcher and self.is_persistent and self.pool.is_usable():
            # If that did more than set numbers, each copy might do it differently.
            changed = self._launcher.changes().values()
            self.is_stale |= not all(isinstance(each, numbers.Number | str) for each in changed)

    def renew(self, base_seed: int | None) -> None:
        """Start again, if the workers have ended with their epoch."""
        if not self.is_usable():
            seed = self.config.base_seed if base_seed is None else base_seed
            self.config = dataclasses.replace(self.config, base_seed=seed, begun=None)
            if self._stopper:
                self._stopper()
            self._start()

    def run(self, plan: Plan, marks: list[Any] | None = None) -> _core.Iterator:
        dataset_epoch = -1 if self.config.is_stream else self.config.dataset_epoch  # see Pass
        if dataset_epoch >= 0:
            self.note_epoch(dataset_epoch)
        manner = self._timeout, self._is_ordered, self._takes_turns and self._is_ordered
        return _core.Iterator(
            self.pool, plan, self._record.hear, *manner, dataset_epoch, marks or []
        )


_running: weakref.WeakSet[WorkerGroup] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """While the interpreter is still whole, and so that the workers can flush their files."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for worker_group in list(_running):
        if worker_group.size:  # without workers, the exit handlers that follow may go on reading
            worker_group.pool.stop(interrupted)


class Engine:
    """One loader's lasting state. A copy has the same place in the order, and nothing else."""

    def __init__(self, batch_order: BatchOrder) -> None:
        self.batch_order = batch_order
        self._record = _Record()
        self._worker_groups: weakref.WeakSet[WorkerGroup] = weakref.WeakSet()
        self._kept: WorkerGroup | None = None
        self._loaded_items: dict[int, list[bytes]] = {}
        self.loaded: State | None = None  # until an iterator has begun there
        self.prepared: Callable[[], Any] | None = None  # the loader that Accelerate uses instead

    def __reduce__(self) -> tuple[Any, ...]:
        # The batch order is no argument, since its dataset may refer to the loader.
        return Engine, (None,), {"batch_order": self.batch_order}

    def acquire(
        self, loader: Any, make_config: Callable[[], WorkerConfig], *, keep: bool = False
    ) -> WorkerGroup:
        """The workers for an epoch. With `keep`, they stay for the next, and serve that too."""
        if self._kept and self._kept.is_usable():
            self._kept.update(loader)
            return self._kept
        keep = keep or self.batch_order.keeps_workers
        persistent = keep or bool(loader.persistent_workers and loader.num_workers)
        config = make_config()
        config.dataset_epoch = self.batch_order.dataset_epoch
        config.is_persistent, config.loaded = persistent, self._loaded_items
        if is_table(table := config.dataset):
            config.block_rows = self.batch_order.block_rows
            table._source.gatherer(config.output, config.block_rows)  # to refuse a column here
            method = _method_of(loader)
            can_load = bool(table._source.resident) or method in ("inline", "thread")
            config.gathers_table = (
                can_load and self.batch_order.plans_rows and not config.takes_rows
            )
            config.seeds_transform = loader._has_seed and table._transform is not None
            config.defers_transform = config.seeds_transform and method == "thread"
            is_shuffled_here = method in ("inline", "thread") and self.batch_order.is_random
            if config.gathers_table and is_shuffled_here and config.output != "arrow":
                config.copies_stacks = True
                table._source.for_shuffling().gatherer(config.output)  # before threads race for it
        worker_group = WorkerGroup(loader, config, self._record, persistent=persistent)
        worker_group.holds_position = self.batch_order.keeps_workers
        self._worker_groups.add(worker_group)
        self._kept = worker_group if keep else None
        return worker_group

    def tell_epoch(self, dataset: Any, epoch: int) -> None:
        """Tell a map-style dataset, and its copies in workers that are running."""
        dataset.set_epoch(epoch)
        for worker_group in list(self._worker_groups):
            worker_group.tell_epoch(epoch)

    def stats(self) -> worker_stats.Stats:
        return worker_stats.read(self._record.resources, self._record.skipped)

    def close(self) -> None:
        for worker_group in list(self._worker_groups):
            worker_group.pool.stop(False)
        self._record.resources.free_slabs()
