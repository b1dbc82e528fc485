"""Replaces a file atomically, when its writers may be on several machines.

Each writer fills its own hidden temporary file in the same folder, and then renames it. A lock
saves the other writers from doing the same work. Correctness does not depend on the lock, because
on NFS and Lustre it often works only within one machine.

A writer may continue an earlier writer's file. It takes that file over only if the earlier writer
has certainly ended. Otherwise it must copy from it, because two writers must never share a file.
"""

import contextlib
import errno
import fcntl
import glob
import hashlib
import io
import os
import secrets
import stat
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from headrace._base.locks import Lock

TOUCH_SECONDS = 30.0  # how often a writer updates the time of its temporary file
ABANDONED_SECONDS = 3600.0  # a temporary file this old is removed; far more than clock skew
RENAME_SECONDS = 10.0  # a writer that takes longer to rename its file is assumed dead

_STOPPED = ".stopped.draft"
_SINGLE_USE = "-single.draft"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

# Unlike flock, a lockf lock does not survive in the children of a killed writer. But it belongs to
# the whole process, so threads need their own locks.
_thread_locks: dict[str, Lock] = {}

FileVersion = tuple[int, int, int] | None


@contextlib.contextmanager
def _errors_naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write the file: {error.strerror}", path) from None


def _stem(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}")


def _machine() -> str:
    """An id that two processes share only if they also share their process ids' namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        description = f"{os.uname().nodename} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return secrets.token_hex(8)
    return hashlib.sha256(os.fsencode(description)).hexdigest()[:16]


def remove(name: str) -> None:
    with contextlib.suppress(OSError):  # another writer removed it, or we lack permission
        os.unlink(name)


def version_of(path: str) -> FileVersion:
    """Changes when the file is replaced. It opens the file, because NFS may cache a stat."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return None
    try:
        found = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return found.st_ino, found.st_size, found.st_mtime_ns


def is_single_use(name: str) -> bool:
    return name.endswith(_SINGLE_USE)


def _open_no_link(name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW, 0o666)


class TemporaryFile(io.FileIO):
    """A hidden file that will replace the target. Its errors name the target.

    Args:
        others: Earlier writers' files with the same contents, as far as they go. The longest first.

    Attributes:
        earlier: The name of the file to continue, if any. After a takeover it is this file's name.
    """

    def __init__(self, target: str, others: Sequence[str] = ()) -> None:
        name = f"{_stem(target)}.{_machine()}.{os.getpid()}.{secrets.token_hex(4)}.draft"
        self.target, self._others = target, others
        self.earlier = earlier = others[0] if others else None
        if earlier and _has_ended(earlier) and os.access(earlier, os.W_OK):
            with contextlib.suppress(OSError):  # another writer was quicker
                os.rename(earlier, name)
                self.earlier = name
                os.utime(name)
        with _errors_naming(target):
            super().__init__(name, "r+" if self.earlier == name else "x", opener=_open_no_link)

    def remove_others(self) -> None:
        """Call it after copying. It compares two files' times, so clocks need not agree."""
        remove_abandoned(self.target, own=self.name)
        for name in self._others:
            with contextlib.suppress(OSError):
                if os.stat(self.name).st_mtime - os.lstat(name).st_mtime > 4 * TOUCH_SECONDS:
                    os.unlink(name)

    def make_single_use(self) -> None:
        """From now on no other writer may continue this file, however this writer ends."""
        if not is_single_use(self.name):
            with _errors_naming(self.target):
                os.rename(self.name, name := self.name.removesuffix(".draft") + _SINGLE_USE)
            self.name = name

    def cut(self, size: int) -> None:
        """Keeps that many bytes, and writes after them from now on."""
        with _errors_naming(self.target):
            self.truncate(size)
            self.seek(size)

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data)
        with _errors_naming(self.target):
            while rest:
                rest = rest[super().write(rest) :]
        return len(whole)

    def sync(self) -> None:
        with _errors_naming(self.target):
            os.fsync(self.fileno())

    def publish(self, instead_of: FileVersion) -> bool:
        """Replaces the target. Returns False instead if the target no longer has that version."""
        with _errors_naming(self.target), _short_lock(f"{_stem(self.target)}.rename"):
            if version_of(self.target) != instead_of:
                return False
            os.replace(self.name, self.target)
            return True


@contextlib.contextmanager
def _short_lock(name: str) -> Iterator[None]:
    """A lock for a short time. Creating a file is atomic across machines, without hard links."""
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
        remove(name)


def _has_ended(name: str) -> bool:
    """Whether the writer of a temporary file is known to have ended."""
    if name.endswith(_STOPPED):
        return True
    machine, pid = name.split(".")[-4:-2]
    if machine == _machine() and pid.isdecimal():
        try:
            os.kill(int(pid), 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def sizes_of_all(path: str) -> dict[str, int]:
    """The temporary files of this path, by name, whether or not their writers have ended."""
    sizes = {}
    for name in glob.glob(f"{glob.escape(_stem(path))}*.draft"):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := os.lstat(name)).st_mode):
                sizes[name] = found.st_size
    return sizes


def remove_abandoned(path: str, own: str = "") -> None:
    """Removes the temporary files that earlier writers of this path have left."""
    oldest = time.time() - ABANDONED_SECONDS
    for name in sizes_of_all(path).keys() - {own}:
        with contextlib.suppress(OSError):
            if _has_ended(name) or os.lstat(name).st_mtime < oldest:
                os.unlink(name)


def _is_linked(file: io.FileIO) -> bool:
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
            if _is_linked(file):  # otherwise the previous holder removed it
                undo.pop_all()
                return file


@contextlib.contextmanager
def writer_lock(path: str) -> Iterator[None]:
    """Waits for other writers of this absolute path, as far as the file system's locks work."""
    with _thread_locks.setdefault(path, Lock()):
        with _errors_naming(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock = _lock(f"{_stem(path)}.lock")
        with lock:
            try:
                yield
            finally:
                if _is_linked(lock):
                    remove(lock.name)


@contextlib.contextmanager
def temporary_file(
    path: str, others: Sequence[str] = (), *, keep: bool = False
) -> Iterator[TemporaryFile]:
    """Yields a temporary file for the path, and removes it at the end unless it was published.

    Args:
        others: See TemporaryFile.
        keep: After an exception, keeps the file for the next writer, in place of any such file.
    """
    finished = threading.Event()

    def keep_touching() -> None:  # a slow function may write nothing for hours
        while not finished.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(temporary.name)

    temporary = TemporaryFile(path, others)
    toucher = threading.Thread(target=keep_touching, name="headrace-cache", daemon=True)
    try:
        with temporary:
            toucher.start()
            yield temporary
    except BaseException as error:
        with contextlib.suppress(OSError):
            if keep and not is_single_use(temporary.name) and os.path.getsize(temporary.name):
                os.replace(temporary.name, name := _stem(path) + _STOPPED)
                note = f"The next attempt continues from {name}. Remove that file to start again."
                vars(error).setdefault("__notes__", []).append(note)
        raise
    finally:
        finished.set()
        remove(temporary.name)
    toucher.join()
