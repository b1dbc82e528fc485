"""A lock for objects that are pickled and forked."""

import os
import threading
from typing import Any


class Lock:
    """A reentrant lock. Each process has its own, since a fork may copy a lock that is held."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Lock, ()

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()
