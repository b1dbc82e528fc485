"""What both loaders do with the engine: start pools, run plans, and hear what happened."""

import atexit
import dataclasses
import logging
import sys
import weakref
from collections.abc import Callable
from typing import Any

from headrace import _child, _core, _stats
from headrace._course import Course
from headrace._errors import warn
from headrace._failure import tidy_stacks
from headrace._plans import Plan
from headrace._recipe import Recipe
from headrace._starter import Starter, start_method
from headrace._tables import is_table

STALL_SECONDS = 60.0

logger = logging.getLogger("headrace")


class _Record:
    """What a loader's workers leave to their successors."""

    def __init__(self) -> None:
        self.depot = _core.Depot()
        self.skipped: list[Any] = []

    def hear(self, kind: str, message: str, key: Any) -> None:
        if kind == "warning":
            warn(tidy_stacks(message))
            return
        logger.warning("%s", tidy_stacks(message))
        self.skipped.append(key)


def _method_of(loader: Any) -> str:
    threads, context = loader.threads, loader.multiprocessing_context
    if threads is None:
        threads = is_table(loader.dataset) and context is None
    if not loader.num_workers:
        return "inline"
    return "thread" if threads else start_method(context)


class Crew:
    """Workers, as a loader's attributes describe them. They run while anything refers to this."""

    def __init__(self, loader: Any, recipe: Recipe, record: _Record, *, persistent: bool) -> None:
        self.size = recipe.num_workers
        self.is_persistent = persistent
        self._recipe = recipe
        self._record = record
        self._method = _method_of(loader)
        self._options = {
            "prefetch": loader.prefetch_factor or 1,
            "retries": loader.retries,
            "may_skip": loader.on_error == "skip",
        }
        self.heed(loader)
        self.pool = self._start()
        _running.add(self)

    def heed(self, loader: Any) -> None:
        """Begin an epoch: take the options that may have changed since the last."""
        self._record.depot.pause()  # a stream's iterator may go on from one epoch to the next
        self._timeout = loader.timeout
        self._is_ordered = bool(loader.in_order)

    def _start(self) -> _core.Pool:
        is_local = self._method in ("inline", "thread")
        return _core.Pool(
            self._record.depot,
            self._recipe,
            None if is_local else Starter(self._recipe, self._method),
            self._method,
            workers=self.size,
            persistent=self.is_persistent,
            stall_ms=int(STALL_SECONDS * 1000),
            signals=(_child.STACK_SIGNAL, _child.UNWIND_SIGNAL),
            **self._options,
        )

    def renew(self, base_seed: int | None) -> None:
        """Start again, if the workers have ended with their epoch."""
        if not self.pool.is_usable():
            seed = self._recipe.base_seed if base_seed is None else base_seed
            self._recipe = dataclasses.replace(self._recipe, base_seed=seed, begun=None)
            self.pool = self._start()

    def run(self, plan: Plan, marks: list[Any] | None = None) -> _core.Iterator:
        hear = self._record.hear
        return _core.Iterator(
            self.pool, plan, hear, self._timeout, self._is_ordered, False, -1, marks or []
        )


_running: weakref.WeakSet[Crew] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """While the interpreter is still whole, and so that the workers can flush their files."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for crew in list(_running):
        crew.pool.stop(interrupted)


class Engine:
    """One loader's lasting state. A copy has the same place in the order, and nothing else."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self._record = _Record()
        self._crews: weakref.WeakSet[Crew] = weakref.WeakSet()
        self._kept: Crew | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The course is no argument, since its dataset may refer to the loader.
        return Engine, (None,), {"course": self.course}

    def hire(self, loader: Any, make_recipe: Callable[[], Recipe], *, keep: bool = False) -> Crew:
        """The workers for an epoch. With `keep`, they stay for the next, and serve that too."""
        if self._kept and self._kept.pool.is_usable():
            self._kept.heed(loader)
            return self._kept
        keep = keep or self.course.keeps_workers
        persistent = keep or bool(loader.persistent_workers and loader.num_workers)
        recipe = make_recipe()
        if is_table(table := recipe.dataset):
            recipe.block_rows = self.course.block_rows
            table._feed.gatherer(recipe.output, recipe.block_rows)  # to refuse a column here
            can_load = table._feed.resident or _method_of(loader) in ("inline", "thread")
            is_plain = recipe.batched and recipe.collate_fn is None
            recipe.gathers_table = bool(is_plain and self.course.plans_rows and can_load)
        crew = Crew(loader, recipe, self._record, persistent=persistent)
        self._crews.add(crew)
        self._kept = crew if keep else None
        return crew

    def stats(self) -> _stats.Stats:
        return _stats.read(self._record.depot, self._record.skipped)

    def close(self) -> None:
        for crew in list(self._crews):
            crew.pool.stop(False)
        self._record.depot.free_slabs()
