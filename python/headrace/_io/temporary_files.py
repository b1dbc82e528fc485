"""Replacing a file all at once, among writers on several machines.

Each writer fills a hidden draft of its own beside the file, and renames it. A lock saves the others
the same work, but nothing relies on it: on NFS and Lustre it often holds only within one machine.
"""

import contextlib
import errno
import fcntl
import glob
import hashlib
import io
import os
import secrets
import threading
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace._base.locks import Lock

TOUCH_SECONDS = 30.0  # between a writer's signs of life
ABANDONED_SECONDS = 3600.0  # without one, until its draft is removed; far more than clocks differ
RENAME_SECONDS = 10.0  # until a writer that has begun to publish is taken for dead

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

# The lock of lockf, unlike that of flock, does not live on in a killed writer's children. But it
# belongs to a whole process, whose threads must take turns by themselves.
_turns: dict[str, Lock] = {}

Stamp = tuple[int, int, int] | None


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write the file: {error.strerror}", path) from None


def _stem(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}")


def _machine() -> str:
    """The same for two processes only if a process id means the same to both."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        place = f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return secrets.token_hex(8)
    return hashlib.sha256(os.fsencode(place)).hexdigest()[:16]


def _remove(name: str) -> None:
    with contextlib.suppress(OSError):  # another was quicker, or it is not ours to remove
        os.unlink(name)


def stamp_of(path: str) -> Stamp:
    """Changes when the file is replaced. NFS may answer a stat from its cache, but not an open."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        found = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return found.st_ino, found.st_size, found.st_mtime_ns


class Draft(io.FileIO):
    """Its errors name the file that it is to become."""

    def __init__(self, target: str) -> None:
        writer = f"{_machine()}.{os.getpid()}.{secrets.token_hex(4)}"
        with _blaming(target):
            super().__init__(f"{_stem(target)}.{writer}.draft", "x")
        self._target = target

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data)
        with _blaming(self._target):
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)

    def sync(self) -> None:
        with _blaming(self._target):
            os.fsync(self.fileno())

    def publish(self, instead_of: Stamp) -> bool:
        """False if the file is no longer the one with that stamp."""
        with _blaming(self._target), _exclusively(f"{_stem(self._target)}.rename"):
            if stamp_of(self._target) != instead_of:
                return False
            os.replace(self.name, self._target)
            return True


@contextlib.contextmanager
def _exclusively(name: str) -> Iterator[None]:
    """For a moment only. Creating a file is atomic between machines, and needs no hard links."""
    holder, since = None, time.monotonic()
    while True:
        with contextlib.suppress(FileExistsError):
            open(name, "x").close()
            break
        with contextlib.suppress(FileNotFoundError):
            if (found := os.lstat(name).st_mtime_ns) != holder:
                holder, since = found, time.monotonic()
            elif time.monotonic() - since > RENAME_SECONDS:
                os.unlink(name)
        time.sleep(0.02)
    try:
        yield
    finally:
        _remove(name)


def _is_abandoned(draft: str) -> bool:
    machine, pid = draft.split(".")[-4:-2]
    if machine == _machine() and pid.isdecimal():
        try:
            os.kill(int(pid), 0)
        except ProcessLookupError:
            return True
    return time.time() - os.lstat(draft).st_mtime > ABANDONED_SECONDS


def remove_abandoned(path: str) -> None:
    """Removes the drafts of that file whose writers have been killed."""
    for draft in glob.glob(f"{glob.escape(_stem(path))}*.draft"):
        with contextlib.suppress(OSError):
            if _is_abandoned(draft):
                os.unlink(draft)


def _has_name(file: io.FileIO) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.lstat(file.name))
    except OSError:
        return False


def _lock(name: str) -> io.FileIO:
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    while True:
        with contextlib.ExitStack() as undo:
            file = io.FileIO(name, "r+", opener=lambda *_: os.open(name, flags, 0o666))
            undo.enter_context(file)
            try:
                fcntl.lockf(file, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in (*_NO_LOCKS, errno.ESTALE):
                    raise
            if _has_name(file):  # or else the last holder removed it
                undo.pop_all()
                return file


@contextlib.contextmanager
def taking_turns(path: str) -> Iterator[None]:
    """Waits for those other writers of that absolute path that the file system's locks reach."""
    with _turns.setdefault(path, Lock()):
        with _blaming(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock = _lock(f"{_stem(path)}.lock")
        with lock:
            try:
                yield
            finally:
                if _has_name(lock):
                    _remove(lock.name)


@contextlib.contextmanager
def drafting(path: str) -> Iterator[Draft]:
    """The draft is removed unless it is published."""
    finished = threading.Event()

    def keep_touching() -> None:  # since a slow function may write nothing for hours
        while not finished.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(draft.name)

    with Draft(path) as draft:
        toucher = threading.Thread(target=keep_touching, name="headrace-draft", daemon=True)
        try:
            toucher.start()
            yield draft
        finally:
            finished.set()
            _remove(draft.name)
        toucher.join()
