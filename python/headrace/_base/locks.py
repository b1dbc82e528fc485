"""A lock for objects that are pickled and forked."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Lock:
    """A reentrant lock. Each process has its own, since a fork may copy a lock that is held."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()

    def _own(self) -> "threading.RLock":
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def __enter__(self) -> None:
        self._own().acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()

    @contextlib.contextmanager
    def held(
        self, while_waiting: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> Iterator[None]:
        """As `with lock`. If another thread has the lock, this one waits in that context."""
        if not (lock := self._own()).acquire(blocking=False):
            with while_waiting():
                lock.acquire()
        try:
            yield
        finally:
            lock.release()
