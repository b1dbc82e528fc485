"""What both loaders do with the engine: start pools, open epochs, and hear what happened."""

import atexit
import logging
import sys
import warnings
import weakref
from dataclasses import dataclass
from types import FrameType
from typing import Any

from headrace import _child, _core
from headrace._plans import Plan
from headrace._recipe import Recipe
from headrace._starter import Starter, start_method

STALL_SECONDS = 60.0

logger = logging.getLogger("headrace")


@dataclass(frozen=True)
class Stats:
    """What has happened to a loader since it was made."""

    restarts: int  # workers that died or deadlocked
    skipped: list[Any]  # keys left out under on_error="skip"; for a stream, item numbers


class Workers:
    """A pool, which runs for as long as a loader or an iterator refers to this."""

    def __init__(self, pool: _core.Pool) -> None:
        self.pool = pool
        _running.add(self)


_running: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """While the interpreter is still whole, and so that the workers can flush their files."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for workers in list(_running):
        workers.pool.stop(interrupted)


def warn(message: str) -> None:
    """Warn, in the name of the nearest caller that is not ours."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class Engine:
    """One loader's lasting state. A copy of a loader starts afresh."""

    def __init__(self) -> None:
        self.epoch = 0  # of the next iterator
        self._depot = _core.Depot()
        self._workers: weakref.WeakSet[Workers] = weakref.WeakSet()
        self._skipped: list[Any] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (), {"epoch": self.epoch}

    def start(self, loader: Any, recipe: Recipe) -> Workers:
        """Start workers, as the loader's attributes describe them."""
        starter = None
        if recipe.num_workers == 0:
            method = "inline"
        elif loader.threads:
            method = "thread"
        else:
            method = start_method(loader.multiprocessing_context)
            starter = Starter(recipe, method)
        pool = _core.Pool(
            self._depot,
            recipe,
            starter,
            method,
            workers=recipe.num_workers,
            prefetch=loader.prefetch_factor or 1,
            retries=loader.retries,
            may_skip=loader.on_error == "skip",
            persistent=bool(loader.persistent_workers and recipe.num_workers),
            stall_ms=int(STALL_SECONDS * 1000),
            signals=(_child.STACK_SIGNAL, _child.UNWIND_SIGNAL),
        )
        self._workers.add(workers := Workers(pool))
        return workers

    def open_epoch(
        self, workers: Workers, plan: Plan, timeout: float, *, ordered: bool = True
    ) -> _core.Iterator:
        self.epoch += 1
        return _core.Iterator(workers.pool, plan, self._hear, timeout, ordered)

    def _hear(self, kind: str, message: str, key: Any) -> None:
        if kind == "warning":
            warn(message)
            return
        logger.warning("%s", message)
        self._skipped.append(key)

    def stats(self) -> Stats:
        return Stats(self._depot.lost_workers(), list(self._skipped))

    def close(self) -> None:
        for workers in list(self._workers):
            workers.pool.stop(False)
        self._depot.free_slabs()
