"""An open remote file, which fetches bytes before they are read."""

import bisect
import collections
import io
from collections.abc import Iterator, Sequence

import pyarrow as pa

from headrace import _core
from headrace._io.pieces import (
    GAP_BYTES,
    PIECE_BYTES,
    Fetchable,
    Piece,
    Spans,
    current_reading,
    cut,
    joined,
)

AHEAD_BYTES = _core.memory_budget(32 << 20)  # for each open file
LEAST_BYTES = 64 << 10  # of a request outside the spans


class _Stream:
    """A span that is read in order. It holds the pieces from the latest read to `ahead` beyond."""

    def __init__(self, file: Fetchable, start: int, end: int, ahead: int) -> None:
        self.start, self.end, self.ahead = start, end, ahead
        self._file = file
        self._pieces: collections.deque[Piece] = collections.deque()

    def has(self, position: int) -> bool:
        return bool(self._pieces) and self._pieces[0].start <= position <= self._pieces[-1].end

    def pieces_for(self, start: int, end: int) -> Sequence[Piece]:
        """Requests that part of the span, and what follows it."""
        pieces = self._pieces
        if not self.has(start):
            self.close()
        at = pieces[-1].end if pieces else start
        while pieces and pieces[0].end <= start:
            pieces.popleft().discard()
        step = min(max(self.ahead // 4 // LEAST_BYTES, 1) * LEAST_BYTES, PIECE_BYTES)
        while at < min(end + self.ahead, self.end):
            size = min(max(end - at, step), PIECE_BYTES)
            pieces.append(Piece(self._file, at, min(at + size, self.end)))
            at = pieces[-1].end
        for piece in pieces:
            piece.request()
        return pieces

    def close(self) -> None:
        while self._pieces:
            self._pieces.pop().discard()


def _containing(parts: Sequence[Piece | _Stream], position: int) -> int | None:
    number = bisect.bisect_right(parts, position, key=lambda part: part.start) - 1
    return number if number >= 0 and position < parts[number].end else None


def announced_pieces(file: Fetchable, spans: Spans) -> list[Piece]:
    """The pieces that were requested for the chunk that is being read, if they have all spans."""
    reading = current_reading.get(None)
    pieces = [piece for piece in reading.pieces if piece.file is file] if reading else []
    pieces.sort(key=lambda piece: piece.start)
    edges = (at for start, end in spans if start < end for at in (start, end - 1))
    return pieces if all(_containing(pieces, at) is not None for at in edges) else []


class RemoteFile(io.RawIOBase):
    """For one thread at a time. `spans` are the parts that will be read, each in order.

    Spans of up to AHEAD_BYTES in all are fetched at once, and larger ones share that many bytes of
    read-ahead. Elsewhere, the read-ahead grows for as long as each read follows the one before.
    """

    def __init__(self, file: Fetchable, spans: Spans) -> None:
        self._file = file
        self._position = 0
        self._run = 0, 0  # the bytes that the latest reads have covered without a seek
        self._rest = _Stream(file, 0, file.size, 0)
        self._own: Sequence[Piece | _Stream] = []
        self._parts: Sequence[Piece | _Stream] = announced_pieces(file, spans)
        if not self._parts:
            self._parts = self._own = self._plan(spans)
        for part in self._own:
            if isinstance(part, Piece):
                part.request()
            else:
                part.pieces_for(part.start, part.start)

    def _plan(self, spans: Spans) -> Sequence[Piece | _Stream]:
        file, total = self._file, sum(end - start for start, end in spans)
        if total <= AHEAD_BYTES:
            return [p for span in joined(spans, file.size, PIECE_BYTES) for p in cut(file, *span)]
        return [
            _Stream(file, start, end, max(AHEAD_BYTES * (end - start) // total, GAP_BYTES))
            for start, end in joined(spans, file.size, GAP_BYTES)
        ]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("a position is before the start of the file")
        self._position = position
        return position

    def _pieces_from(self, start: int, end: int) -> Sequence[Piece]:
        """Consecutive pieces, of which the first contains `start`."""
        if (number := _containing(self._parts, start)) is None:
            self._rest.ahead = min(2 * (self._run[1] - self._run[0]), AHEAD_BYTES)
            return self._rest.pieces_for(start, end)
        part = self._parts[number]
        return [part] if isinstance(part, Piece) else part.pieces_for(start, end)

    def _slices(self, start: int, end: int) -> Iterator[pa.Buffer]:
        while start < end:
            for piece in self._pieces_from(start, end):
                if start < end:
                    size = min(end, piece.end) - start
                    yield piece.data().slice(start - piece.start, size)
                    start += size

    def read_buffer(self, size: int = -1, /) -> pa.Buffer:
        """pyarrow calls this where it can use the bytes without a copy."""
        start, left = self._position, max(self._file.size - self._position, 0)
        end = start + (left if size < 0 else min(size, left))
        if start != self._run[1]:
            self._run = start, start
        slices = list(self._slices(start, end))
        self._position, self._run = end, (self._run[0], end)
        return slices[0] if len(slices) == 1 else pa.py_buffer(b"".join(slices))

    def read(self, size: int = -1, /) -> pa.Buffer:
        return self.read_buffer(size)

    def close(self) -> None:
        for part in (self._rest, *self._own):
            if isinstance(part, Piece):
                part.discard()
            else:
                part.close()
        self._own = self._parts = []
        super().close()
