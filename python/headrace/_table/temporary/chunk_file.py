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
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._base.finalizers import Finalizer

SECOND_FOLDER = "/var/tmp"  # systems that keep /tmp in memory keep this one on a disk

Extent = tuple[int, int, int]  # an offset, a size, and a number that the writer chooses
_EXTENT = struct.Struct("3q")
_END = -1  # the lock of the file's length and its extents; the others have chunks' numbers


class ChunkFile:
    """Its locks are the kernel's, so a process that dies holds none."""

    def __init__(self, descriptor: int, folder: str) -> None:
        self.folder = folder
        self._descriptor = descriptor
        self._thread_locks: dict[tuple[int, int], threading.Lock] = {}
        self._known: dict[int, Extent] = {}  # an extent never changes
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
        if known := self._known.get(number):
            return known
        stored = os.pread(self._descriptor, _EXTENT.size, number * _EXTENT.size)
        return _EXTENT.unpack(stored) if any(stored) else None

    def _learn_extents(self, numbers: Collection[int]) -> None:
        stored = {n: bytearray(_EXTENT.size) for n in numbers if n not in self._known}
        if stored and self.size():
            _core.read_at(self._descriptor, tuple((n * _EXTENT.size, stored[n]) for n in stored))
            self._known |= {n: _EXTENT.unpack(data) for n, data in stored.items() if any(data)}

    def extents(self, numbers: Collection[int]) -> dict[int, Extent]:
        """Those of the chunks that are whole."""
        if not all(number in self._known for number in numbers):
            with self.locked(_END):
                self._learn_extents(numbers)
        return {number: self._known[number] for number in numbers if number in self._known}

    def _set_extents(self, extents: Mapping[int, Extent], data: Sequence[tuple[int, Any]]) -> None:
        packed = ((n * _EXTENT.size, _EXTENT.pack(*extent)) for n, extent in extents.items())
        _core.write_at(self._descriptor, (*data, *packed))
        self._known |= extents

    def set_extent(self, number: int, extent: Extent) -> None:
        with self.locked(_END):
            self._set_extents({number: extent}, ())

    def _extend(self, n_chunks: int, least_room: int, size: int) -> int:
        if self.room() - size < least_room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        offset = max(self.size(), n_chunks * _EXTENT.size)
        os.ftruncate(self._descriptor, offset + size)
        return offset

    def allocate(self, n_chunks: int, least_room: int, size: int) -> int:
        """The offset of `size` new bytes. Raises OSError rather than leave less than that room."""
        with self.locked(_END):
            return self._extend(n_chunks, least_room, size)

    def add(
        self, n_chunks: int, least_room: int, chunks: Mapping[int, Sequence[memoryview]]
    ) -> None:
        """Allocates and writes those that are missing, in the same few calls for any number."""
        with self.locked(_END):
            self._learn_extents(chunks)
            sizes = {n: sum(map(len, parts)) for n, parts in chunks.items() if n not in self._known}
            offset, extents, data = self._extend(n_chunks, least_room, sum(sizes.values())), {}, []
            for number, size in sizes.items():
                extents[number] = offset, size, 0
                for part in chunks[number]:
                    data.append((offset, part))
                    offset += len(part)
            self._set_extents(extents, data)

    def read(self, head: pa.Buffer, extents: Collection[Extent]) -> pa.Buffer:
        """The head, followed by the bytes of each extent."""
        data = pa.allocate_buffer(len(head) + sum(size for _, size, _ in extents))
        view, at, parts = memoryview(data), len(head), []
        view[:at] = head
        for offset, size, _ in extents:
            parts.append((offset, view[at : at + size]))
            at += size
        _core.read_at(self._descriptor, tuple(parts))
        return data

    def write(self, offset: int, data: Any) -> None:
        _core.write_at(self._descriptor, ((offset, data),))

    def read_into(self, offset: int, data: Any) -> None:
        _core.read_at(self._descriptor, ((offset, data),))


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
