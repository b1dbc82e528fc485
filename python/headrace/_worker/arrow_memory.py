"""Makes pyarrow's allocator return the memory of a table's freed chunks to the system.

The allocator does that by itself only during later allocations, and none follow a last epoch.
"""

import functools
import os
import time
from collections.abc import Callable

from headrace import _core
from headrace._base.finalizers import Finalizer

# The next epoch has to fill new memory, which would slow a run of short epochs.
SECONDS_BETWEEN_RELEASES = 5.0


def _free(resources: _core.SharedResources, release: Callable[[], None], pid: int) -> None:
    if os.getpid() == pid:  # in a forked child, a thread that is gone may hold the allocator's lock
        resources.free_memory()
        release()


class ArrowMemory:
    """For one loader. It also releases the memory when it is deleted."""

    def __init__(self, resources: _core.SharedResources) -> None:
        import pyarrow as pa

        self._release: Callable[[], None] = pa.default_memory_pool().release_unused
        self._due = 0.0
        self._arguments = resources, self._release, os.getpid()
        Finalizer(self, functools.partial(_free, *self._arguments))

    def after_epoch(self) -> Callable[[], None] | None:
        """What to call when the epoch that begins now has ended."""
        if (now := time.monotonic()) < self._due or os.getpid() != self._arguments[2]:
            return None
        self._due = now + SECONDS_BETWEEN_RELEASES
        return self._release

    def free(self) -> None:
        _free(*self._arguments)
