"""Chunks that can only be decoded one after another, for callers who ask a little out of order."""

import collections
import dataclasses
import os
import threading
from collections.abc import Callable, Generator, Hashable
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._io.files import File
from headrace._table.ordering import WINDOW_CHUNKS

Pieces = Generator[pa.Table, None, None]

SPARES = WINDOW_CHUNKS + 1  # a window's chunks are asked for in any order
CURSORS = 4


@dataclasses.dataclass(eq=False)
class _Cursor:
    run: Hashable
    position: int = 0  # of the piece that comes next
    pieces: Pieces | None = None
    decoded: int = 0  # by that generator: one more than the position if the last was rejected
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    waiting: list[tuple[int, list[pa.Table]]] = dataclasses.field(default_factory=list)

    def decode(self, file: File, start: Callable[[], Pieces]) -> pa.Table:
        """The piece at the position. After a failure, it finds its place again from the start."""
        pieces, self.pieces = self.pieces, None
        try:
            if pieces is None or self.decoded != self.position:
                pieces = start()
                for _ in range(self.position):
                    next(pieces)
            piece = next(pieces)
        except StopIteration:
            raise DataError(f"{file.name} is damaged: it has fewer rows than it says") from None
        self.pieces, self.decoded = pieces, self.position + 1
        return piece


class Sequencer:
    """Keeps a few decoders where they stopped, and for a while the pieces that they passed.

    It serves any threads, of one process.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # for all but decoding; taken after a cursor's
        self._cursors: collections.deque[_Cursor] = collections.deque(maxlen=CURSORS)
        self._spares: dict[tuple[Hashable, int], tuple[pa.Table, int]] = {}
        self._reads = 0

    def read(
        self, file: File, run: Hashable, start: Callable[[], Pieces], number: int, count: int
    ) -> pa.Table:
        """One of the `count` pieces that `start` yields. `run` tells such sequences apart."""
        found: list[pa.Table] = []
        with self._lock:
            spare = self._spares.pop((run, number), None)
            self._reads += 1
            self._spares = {k: v for k, v in self._spares.items() if v[1] > self._reads}
            if spare:
                return spare[0]
            cursor = self._cursor_before(run, number)
            cursor.waiting.append((number, found))
        try:
            with cursor.lock:
                while not found:
                    self._advance(cursor, file, start, number, count)
        finally:
            with self._lock:
                cursor.waiting = [each for each in cursor.waiting if each[1] is not found]
        return found[0]

    def _cursor_before(self, run: Hashable, number: int) -> _Cursor:
        usable = [each for each in self._cursors if each.run == run and each.position <= number]
        cursor = max(usable, key=lambda each: each.position) if usable else _Cursor(run)
        if usable:
            self._cursors.remove(cursor)
        self._cursors.append(cursor)
        return cursor

    def _advance(
        self, cursor: _Cursor, file: File, start: Callable[[], Pieces], goal: int, count: int
    ) -> None:
        piece = file.attempt(lambda: cursor.decode(file, start))
        with self._lock:
            takers = [found for number, found in cursor.waiting if number == cursor.position]
            for found in takers:
                found.append(piece)
            if not takers and goal - cursor.position <= SPARES:
                self._spares[cursor.run, cursor.position] = piece, self._reads + 2 * SPARES
                if len(self._spares) > SPARES:
                    del self._spares[next(iter(self._spares))]
            cursor.position += 1
            if cursor.position == count:
                cursor.pieces = None
                if cursor in self._cursors:
                    self._cursors.remove(cursor)


def sequencer_in(memo: dict[Any, Any]) -> Sequencer:
    """This process's, since a fork may copy a decoder in the middle of its work."""
    return memo.setdefault(("sequencer", os.getpid()), Sequencer())  # type: ignore[no-any-return]


def drained(parts: list[pa.RecordBatch]) -> pa.Table:
    """Moves them into a table, so that a generator that rests does not hold its last piece."""
    table = pa.Table.from_batches(parts)
    parts.clear()
    return table
