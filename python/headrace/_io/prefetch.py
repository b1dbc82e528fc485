"""Fetches the bytes of chunks before they are read, within a budget."""

import bisect
import collections
import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from headrace import _core
from headrace._base.finalizers import WeakSet
from headrace._io import tasks
from headrace._io.pieces import PIECE_BYTES, Fetchable, Piece, Reading, current_reading, cut, joined
from headrace._io.remote_file import announced_pieces

T = TypeVar("T")

BUDGET_BYTES = _core.memory_budget(128 << 20)  # requested or fetched, and not read yet
MAX_CHUNK_BYTES = 2 * BUDGET_BYTES  # a chunk that needs more is fetched in parts as it is read
ANNOUNCED_AT_ONCE = 64  # by `announcing`


class Range(NamedTuple):
    """Bytes of a remote file."""

    file: Fetchable
    start: int
    end: int


def _pieces_of(chunks: Sequence[Sequence[Range]]) -> list[list[Piece]]:
    """Returns the pieces of each chunk. Chunks that are neighbours in a file share pieces."""
    by_file: dict[int, list[Range]] = collections.defaultdict(list)
    for each in itertools.chain.from_iterable(chunks):
        by_file[id(each.file)].append(each)
    pieces, ends = {}, {}
    for key, ranges in by_file.items():
        file = ranges[0].file
        spans = joined((each[1:] for each in ranges), file.size, PIECE_BYTES)
        pieces[key] = [piece for span in spans for piece in cut(file, *span)]
        ends[key] = [piece.end for piece in pieces[key]]

    def overlapping(wanted: Range) -> list[Piece]:
        key = id(wanted.file)
        first = bisect.bisect_right(ends[key], wanted.start)
        return pieces[key][first : bisect.bisect_left(ends[key], wanted.end) + 1]

    return [list(dict.fromkeys(p for each in own for p in overlapping(each))) for own in chunks]


class Prefetcher:
    """The queue of one pass over a table. Any thread may use it. A forked child fetches nothing.

    If it is made within `tasks.cancelled_when`, that function cancels its requests too.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._is_closed = False
        self._chunks: dict[int, list[list[Piece]]] = {}  # a chunk may be announced again
        self._users: collections.Counter[Piece] = collections.Counter()
        self._waiting: collections.OrderedDict[Piece, None] = collections.OrderedDict()
        self._bytes = 0  # of the pieces that have users, and are not waiting for room
        self._reading = Reading((), tasks.cancellation(), WeakSet())

    @property
    def has_room(self) -> bool:
        return self._bytes < BUDGET_BYTES

    def announce(self, keys: Sequence[int], chunks: Sequence[Sequence[Range]]) -> None:
        """Adds chunks that will be read in this order, with their ranges."""
        if self._pid != os.getpid():
            return
        usable = [c if sum(r.end - r.start for r in c) <= MAX_CHUNK_BYTES else () for c in chunks]
        found = _pieces_of(usable)
        with self._lock:
            for key, pieces in zip(keys, found, strict=True):
                self._chunks.setdefault(key, []).append(pieces)
                self._users.update(pieces)
                self._waiting.update(dict.fromkeys(pieces))
            self._fill()

    def announcing(
        self, keys: Iterable[int], ranges_of: Callable[[int], Sequence[Range]]
    ) -> Iterator[int]:
        """Yields each key once it has been announced, with later ones as the budget allows."""
        keys, announced = iter(keys), collections.deque[int]()
        while True:
            if not announced or (self.has_room and len(announced) < 16 * ANNOUNCED_AT_ONCE):
                more = list(itertools.islice(keys, ANNOUNCED_AT_ONCE))
                self.announce(more, list(map(ranges_of, more)))
                announced += more
            if not announced:
                return
            yield announced.popleft()

    def _admit(self, piece: Piece) -> None:
        del self._waiting[piece]
        self._bytes += piece.size
        piece.request(self._reading)

    def _fill(self) -> None:
        while self._waiting and self.has_room and not self._is_closed:
            self._admit(next(iter(self._waiting)))

    def is_ready(self, key: int) -> bool:
        """Whether reading the chunk would not wait for its announced bytes."""
        return all(piece.is_done for pieces in self._chunks.get(key, [])[:1] for piece in pieces)

    def _take(self, key: int) -> list[Piece]:
        with self._lock:
            announced = self._chunks.get(key, [])
            pieces = announced.pop(0) if announced else []
            if not announced:
                self._chunks.pop(key, None)
            for piece in pieces:
                if piece in self._waiting:
                    self._admit(piece)
            return pieces

    def _release(self, pieces: list[Piece]) -> None:
        with self._lock:
            for piece in pieces:
                self._users[piece] -= 1
                if self._users[piece] <= 0:
                    del self._users[piece]
                    self._bytes -= piece.size
                    piece.discard()
            self._fill()

    @contextlib.contextmanager
    def reading(self, keys: Iterable[int]) -> Iterator[None]:
        """Files that are opened in this block use the pieces of these chunks, which then go."""
        if self._pid != os.getpid():
            yield
            return
        pieces = [piece for key in keys for piece in self._take(key)]
        outer = tasks.cancellation()
        token = current_reading.set(self._reading._replace(pieces=pieces))
        try:
            with tasks.cancelled_when(
                lambda: self._is_closed or self._reading.is_stopped() or outer()
            ):
                yield
        finally:
            current_reading.reset(token)
            self._release(pieces)

    def close(self) -> None:
        """Cancels its requests, and the read-ahead of files that its reads have left open."""
        self._is_closed = True
        if self._pid != os.getpid():
            return
        with self._lock:
            for piece in self._reading.requested:
                piece.discard()
            self._chunks.clear()
            self._waiting.clear()


@contextlib.contextmanager
def fetching(ranges: Sequence[Range]) -> Iterator[None]:
    """Requests at once the ranges that were not announced. Files opened in this block use them."""
    outer = current_reading.get(Reading((), tasks.cancellation(), WeakSet()))
    missing = [each for each in ranges if not announced_pieces(each.file, [each[1:]])]
    is_small = sum(each.end - each.start for each in missing) <= MAX_CHUNK_BYTES
    pieces = _pieces_of([missing])[0] if is_small else []
    token = current_reading.set(outer._replace(pieces=[*outer.pieces, *pieces]))
    try:
        for piece in pieces:
            piece.request()
        yield
    finally:
        current_reading.reset(token)
        for piece in pieces:
            piece.discard()


def read_in_order(
    keys: Iterable[int], ranges_of: Callable[[int], Sequence[Range]], read: Callable[[int], T]
) -> Generator[T, None, None]:
    """Yields `read(key)` for each key, while the bytes of later keys are fetched."""
    with contextlib.closing(Prefetcher()) as prefetcher:
        for key in prefetcher.announcing(keys, ranges_of):
            with prefetcher.reading([key]):
                results = [read(key)]
            yield results.pop()  # a suspended generator should not hold a chunk
