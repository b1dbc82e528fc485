"""A temporary file that holds chunks of a table. Threads and worker processes fill it together.

The file has no name, so its space is given back when the last process closes it, however that
process ends. It begins with one extent for each chunk, which is zero until the chunk is whole.
"""

import contextlib
import errno
import fcntl
import multiprocessing.context
import multiprocessing.reduction
import os
import resource
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Hashable, Iterator
from typing import Any

from headrace import _core
from headrace._base.finalizers import Finalizer

SECOND_FOLDER = "/var/tmp"  # systems that keep /tmp in memory keep this one on a disk

Extent = tuple[int, int, int]  # an offset, a size, and a number that the writer chooses
_EXTENT = struct.Struct("3q")
_END = -1  # the lock for making the file longer; the other locks have the numbers of chunks


class ChunkFile:
    """Its locks are the kernel's, so a process that dies holds none."""

    def __init__(self, descriptor: int, folder: str) -> None:
        self.folder = folder
        self._descriptor = descriptor
        self._thread_locks: dict[tuple[int, int], threading.Lock] = {}
        Finalizer(self, lambda: os.close(descriptor))

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (multiprocessing.reduction.DupFd(self._descriptor), self.folder)

    def fileno(self) -> int:
        return self._descriptor

    def size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def room(self) -> int:
        """How many bytes the file can still grow by."""
        disk, limit = os.fstatvfs(self._descriptor), resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        limit = sys.maxsize if limit == resource.RLIM_INFINITY else limit
        return max(0, min(disk.f_bavail * disk.f_frsize, limit - self.size()))

    def _lock_processes(self, number: int, *, wait: bool) -> bool:
        while True:
            try:
                mode = fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)
                fcntl.lockf(self._descriptor, mode, 1, number - _END)
            except (BlockingIOError, PermissionError):
                return False
            except OSError as error:
                if error.errno != errno.EDEADLK:  # the kernel takes two threads for one owner
                    raise
                time.sleep(0.01)
            else:
                return True

    @contextlib.contextmanager
    def locked(self, number: int, *, wait: bool = True) -> Iterator[bool]:
        """Keeps other threads and processes from a chunk. Yields False if it would have to wait."""
        # A fork may copy a lock that is held, so each process has its own.
        lock = self._thread_locks.setdefault((os.getpid(), number), threading.Lock())
        with contextlib.ExitStack() as held:
            if is_ours := lock.acquire(wait):
                held.callback(lock.release)
                held.callback(fcntl.lockf, self._descriptor, fcntl.LOCK_UN, 1, number - _END)
            yield is_ours and self._lock_processes(number, wait=wait)

    def extent(self, number: int) -> Extent | None:
        """Where a chunk is, or None if it is missing. Without its lock, this is only a hint."""
        stored = os.pread(self._descriptor, _EXTENT.size, number * _EXTENT.size)
        return _EXTENT.unpack(stored) if any(stored) else None

    def set_extent(self, number: int, extent: Extent) -> None:
        self.write(number * _EXTENT.size, _EXTENT.pack(*extent))

    def allocate(self, n_chunks: int, least_room: int, size: int) -> int:
        """The offset of `size` new bytes. Raises OSError rather than leave less than that room."""
        with self.locked(_END):
            if self.room() - size < least_room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            offset = max(self.size(), n_chunks * _EXTENT.size)
            os.ftruncate(self._descriptor, offset + size)
        return offset

    def write(self, offset: int, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            count = os.pwrite(self._descriptor, rest, offset)
            rest, offset = rest[count:], offset + count

    def read_into(self, offset: int, data: Any) -> None:
        rest = memoryview(data)
        while rest:
            if not (count := os.preadv(self._descriptor, [rest], offset)):
                raise OSError(errno.EIO, "a temporary file is too short")
            rest, offset = rest[count:], offset + count


def _inherit(duplicate: Any, folder: str) -> ChunkFile:
    return ChunkFile(duplicate.detach(), folder)


def new_file() -> ChunkFile:
    """Raises OSError, with the reasons, if no temporary folder is on a disk."""
    problems = []
    for folder in dict.fromkeys([os.environ.get("TMPDIR") or tempfile.gettempdir(), SECOND_FOLDER]):
        try:
            with tempfile.TemporaryFile(dir=folder, prefix="headrace-") as file:
                if not _core.is_in_memory(file):
                    return ChunkFile(os.dup(file.fileno()), folder)
            problems.append(f"{folder} is in memory")
        except OSError as error:
            problems.append(f"{folder} cannot be used ({error.strerror})")
    raise OSError(errno.ENOSPC, " and ".join(problems))


def is_starting_process() -> bool:
    """Whether this thread is pickling for a new process, which can inherit descriptors."""
    return multiprocessing.context.get_spawning_popen() is not None


class ChunkFiles(dict[Hashable, ChunkFile]):
    """The files of one storage, by what they hold. Only a pickle for a new process has them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return ChunkFiles, (dict(self) if is_starting_process() else {},)

    def open(self, key: Hashable) -> ChunkFile:
        return self.get(key) or self.setdefault(key, new_file())
