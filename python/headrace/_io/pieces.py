"""Pieces: the parts of remote files that are fetched with one request each."""

import contextvars
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from headrace._base.finalizers import WeakSet
from headrace._io import tasks

Spans = Sequence[tuple[int, int]]  # the start and the end of parts of a file

PIECE_BYTES = 8 << 20  # a larger request is no faster, and several smaller ones run together
GAP_BYTES = 128 << 10  # fetching so many unwanted bytes costs less than another request


class Fetchable(Protocol):
    @property
    def size(self) -> int: ...

    def fetch(self, start: int, end: int) -> pa.Buffer: ...


class Piece:
    """It is fetched on request, and again if it is needed after `discard`."""

    __slots__ = ("__weakref__", "_task", "end", "file", "start")

    def __init__(self, file: Fetchable, start: int, end: int) -> None:
        self.file, self.start, self.end = file, start, end
        self._task: tasks.Task[pa.Buffer] | None = None

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_done(self) -> bool:
        task = self._task
        return task is not None and task.is_done

    def _new_task(self, reading: "Reading | None") -> tasks.Task[pa.Buffer]:
        fetch = functools.partial(self.file.fetch, self.start, self.end)
        task = self._task = tasks.Task(fetch, reading.is_stopped if reading else bool)
        if reading:
            reading.requested.add(self)
        return task

    def request(self, reading: "Reading | None" = None) -> None:
        if self._task is None:
            self._new_task(reading or current_reading.get(None)).queue()

    def data(self) -> pa.Buffer:
        """Waits for the bytes. It repeats a request that failed earlier."""
        while True:
            task = self._task
            if task is None or task.error:
                task = self._new_task(current_reading.get(None))
            try:
                return task.result()
            except tasks.CancelledError:
                tasks.check_cancelled()  # otherwise another loader has discarded the piece

    def discard(self) -> None:
        task, self._task = self._task, None
        if task:
            task.cancel()


class Reading(NamedTuple):
    """A read of a chunk, whose bytes were requested in advance."""

    pieces: Sequence[Piece]
    is_stopped: Callable[[], bool]  # whether its loader has been closed
    requested: WeakSet[Piece]  # gets each piece that is requested


current_reading: contextvars.ContextVar[Reading] = contextvars.ContextVar("current_reading")


def joined(spans: Iterable[tuple[int, int]], size: int, most: int) -> list[tuple[int, int]]:
    """Sorts spans of a file of that size, and joins close ones up to `most` bytes. None overlap."""
    found: list[tuple[int, int]] = []
    for wanted_start, wanted_end in sorted(spans):
        start, end = max(wanted_start, found[-1][1] if found else 0), min(wanted_end, size)
        if start >= end:
            continue
        if found and start - found[-1][1] <= GAP_BYTES and end - found[-1][0] <= most:
            start = found.pop()[0]
        found.append((start, end))
    return found


def cut(file: Fetchable, start: int, end: int, step: int = PIECE_BYTES) -> list[Piece]:
    """Divides a span into pieces of `step` bytes. The last may have up to twice as many."""
    starts = range(start, max(end - step, start) + 1, step)
    return [Piece(file, at, end if at == starts[-1] else at + step) for at in starts]
