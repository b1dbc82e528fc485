"""The pickled config for workers that are not forked, in memory that they all map."""

import contextlib
import mmap
import multiprocessing.context
import os
import pickle
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import cloudpickle

from headrace import _core
from headrace._base import pickler

MAIN_NAMES = ("__main__", "__mp_main__")

_inherited: list[int] = []  # in a worker, while it unpickles


@dataclass(frozen=True)
class _Inherited:
    number: int

    def detach(self) -> int:
        return os.dup(_inherited[self.number])


class _Descriptors(list[int]):
    """Acts as multiprocessing's Popen, which locks, queues and tensors need in order to pickle."""

    DupFd = _Inherited

    def duplicate_for_child(self, fd: int) -> int:
        self.append(fd)
        return len(self) - 1


@contextlib.contextmanager
def spawning() -> Iterator[list[int]]:
    """Lets multiprocessing's objects be pickled, and collects the descriptors that they need."""
    descriptors: Any = _Descriptors()
    before = multiprocessing.context.get_spawning_popen()
    multiprocessing.context.set_spawning_popen(descriptors)
    try:
        yield descriptors
    finally:
        multiprocessing.context.set_spawning_popen(before)


def _open_shared_storage(manager: bytes, name: bytes, size: int) -> Any:
    import torch

    return torch.UntypedStorage._new_shared_filename_cpu(manager, name, size)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles local classes and lambdas by value; the script's too, unless the worker runs it."""

    def __init__(self, file: IO[bytes], *, runs_main: bool) -> None:
        self.buffers: list[pickle.PickleBuffer] = []
        super().__init__(file, pickler.PROTOCOL, self._stays_in_band)
        self._runs_main = runs_main

    def _stays_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        is_small = buffer.raw().nbytes < mmap.PAGESIZE
        if not is_small:
            self.buffers.append(buffer)
        return is_small

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            in_main = value.__module__ in MAIN_NAMES and pickler.is_importable(value)
            return (
                NotImplemented if in_main and self._runs_main else super().reducer_override(value)
            )
        reduced = pickler.reduce_instance(value, keep_shared=True)
        rebuild = reduced[0] if type(reduced) is tuple else None
        if getattr(rebuild, "__name__", None) == "rebuild_storage_filename":
            # Torch counts on one reader for each pickle, and this one has any number of them.
            value._shared_decref()
            return _open_shared_storage, reduced[1][1:]
        return reduced


@contextlib.contextmanager
def _main_by_value() -> Iterator[None]:
    """Cloudpickle knows the main script by only one of its names."""
    main = sys.modules["__main__"]
    is_renamed = main.__name__ == "__mp_main__"
    if is_renamed:
        cloudpickle.register_pickle_by_value(main)
    try:
        yield
    finally:
        if is_renamed:
            cloudpickle.unregister_pickle_by_value(main)


def _identify(fd: int) -> tuple[int, int] | None:
    try:
        status = os.fstat(fd)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class Payload:
    """A file with the pickle, its large buffers, a list of their spans, and that list's offset."""

    def __init__(self, config: object, *, runs_main: bool) -> None:
        self._file = os.fdopen(_core.memory_file(), "wb")
        try:
            with spawning() as needed, _main_by_value():
                self._write(config, runs_main=runs_main)
        except BaseException:
            with contextlib.suppress(OSError):
                self.close()
            raise
        self.descriptors = [self._file.fileno(), *needed]
        self._files = list(map(_identify, needed))

    def _write(self, config: object, *, runs_main: bool) -> None:
        file = self._file
        writer = _Pickler(file, runs_main=runs_main)
        writer.dump(config)
        spans = []
        for buffer in writer.buffers:
            file.write(bytes(-file.tell() % 64))
            spans.append((file.tell(), file.write(buffer.raw())))
        writer.buffers.clear()
        table = file.tell()
        pickle.dump(spans, file)
        file.write(table.to_bytes(8))
        file.flush()

    def is_intact(self) -> bool:
        """Whether the dataset's own descriptors still refer to the same files."""
        return list(map(_identify, self.descriptors[1:])) == self._files

    def close(self) -> None:
        self._file.close()


def load(descriptors: list[int]) -> Any:
    """Unpickle in the worker. A page of an array is copied only when the worker writes to it."""
    _inherited[:] = descriptors[1:]
    try:
        memory = memoryview(mmap.mmap(descriptors[0], 0, access=mmap.ACCESS_COPY))
        spans = pickle.loads(memory[int.from_bytes(memory[-8:]) :])
        return pickle.loads(memory, buffers=[memory[at : at + size] for at, size in spans])
    finally:
        for fd in set(descriptors):
            os.close(fd)
