"""Replacing a file all at once, one writer at a time.

The new content goes to a hidden draft beside the file, which is also the lock. Its name is fixed,
so the next writer takes over what a killed one left, and there is never more than one.
"""

import contextlib
import errno
import fcntl
import io
import os
import secrets
import zlib
from collections.abc import Iterator
from typing import Any

from headrace._table.locks import Lock

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

# The lock of lockf, unlike that of flock, does not live on in a killed writer's children. But it
# belongs to a whole process, whose threads must take turns by themselves.
_turns: dict[str, Lock] = {}


@contextlib.contextmanager
def _blaming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write the file: {error.strerror}", path) from None


class Draft(io.FileIO):
    """Its errors name the file that it is to become."""

    def __init__(self, name: str, target: str) -> None:
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        super().__init__(name, "r+", opener=lambda *_: os.open(name, flags, 0o666))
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

    def publish(self) -> None:
        with _blaming(self._target):
            os.replace(self.name, self._target)

    def has_its_name(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self.fileno()), os.lstat(self.name))
        except OSError:
            return False


def _lock(path: str) -> Draft:
    folder, name = os.path.split(path)
    stem = os.path.join(folder, f".{name[:40]}.{zlib.crc32(os.fsencode(name)):08x}")
    os.makedirs(folder, exist_ok=True)
    while True:
        with contextlib.ExitStack() as undo:
            draft = undo.enter_context(Draft(f"{stem}.draft", path))
            try:
                fcntl.lockf(draft, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                return Draft(f"{stem}.{secrets.token_hex(8)}.draft", path)  # each writes its own
            if draft.has_its_name():  # or else the last holder published it, or removed it
                draft.truncate(0)
                undo.pop_all()
                return draft


@contextlib.contextmanager
def drafting(path: str) -> Iterator[Draft]:
    """Waits for other writers of that absolute path. The draft is removed unless published."""
    with _turns.setdefault(path, Lock()):
        with _blaming(path):
            draft = _lock(path)
        with draft:
            try:
                yield draft
            finally:
                if draft.has_its_name():
                    os.unlink(draft.name)
