"""Random access to data that can only be decoded from its start, such as a compressed file.

A format describes such a block of chunks with a generator. The reader keeps a few generators
suspended where they stopped, so that reading in order decodes each chunk once. A loader asks for
the chunks of a window in any order, so the reader also keeps the last few chunks that it skipped.
"""

import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, NamedTuple, TypeVar

from headrace._errors import DataError
from headrace._io.files import File
from headrace._table.ordering import WINDOW_CHUNKS

T = TypeVar("T")

MAX_SKIPPED = WINDOW_CHUNKS + 1
SKIPPED_LIFETIME = 2 * MAX_SKIPPED  # in reads; a chunk that nobody asks for by then is dropped


class Block(NamedTuple, Generic[T]):
    """Chunks of one file that must be decoded in order."""

    file: File
    key: Hashable  # equal only for blocks that yield the same chunks
    length: int
    decode: Callable[[], Iterator[T]]  # opens the file, and yields every chunk from the first


@dataclasses.dataclass(eq=False)
class _Decoder(Generic[T]):
    block: Block[T]
    position: int = 0  # the number of the next chunk to deliver
    chunks: Iterator[T] | None = None
    decoded: int = 0  # by `chunks`; ahead of `position` if the last chunk failed the file's check
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    requests: list[tuple[int, list[T]]] = dataclasses.field(default_factory=list)

    def decode(self) -> T:
        """Returns the chunk at `position`. After a failure it starts again from the first."""
        chunks, self.chunks = self.chunks, None
        try:
            if chunks is None or self.decoded != self.position:
                chunks = self.block.decode()
                for _ in range(self.position):
                    next(chunks)
            chunk = next(chunks)
        except StopIteration:
            name = self.block.file.name
            raise DataError(f"{name} is damaged: it has fewer rows than it says") from None
        self.chunks, self.decoded = chunks, self.position + 1
        return chunk


class SequentialReader(Generic[T]):
    """Keeps up to `max_decoders` generators open. Any thread of one process may use it."""

    def __init__(self, max_decoders: int) -> None:
        self._lock = threading.Lock()  # guards all but decoding; taken after a decoder's lock
        self._open: collections.deque[_Decoder[T]] = collections.deque(maxlen=max_decoders)
        self._skipped: dict[tuple[Hashable, int], tuple[T, int]] = {}  # each with its expiry
        self._reads = 0

    def read(self, block: Block[T], number: int) -> T:
        result: list[T] = []  # filled by whichever thread decodes the chunk
        with self._lock:
            skipped = self._skipped.pop((block.key, number), None)
            self._reads += 1
            self._skipped = {k: v for k, v in self._skipped.items() if v[1] > self._reads}
            if skipped:
                return skipped[0]
            decoder = self._nearest_before(block, number)
            decoder.requests.append((number, result))
        try:
            with decoder.lock:
                while not result:
                    self._advance(decoder, number)
        finally:
            with self._lock:
                decoder.requests = [each for each in decoder.requests if each[1] is not result]
        return result[0]

    def _nearest_before(self, block: Block[T], number: int) -> _Decoder[T]:
        usable = [d for d in self._open if d.block.key == block.key and d.position <= number]
        decoder = max(usable, key=lambda each: each.position) if usable else _Decoder(block)
        if usable:
            self._open.remove(decoder)
        self._open.append(decoder)
        return decoder

    def _advance(self, decoder: _Decoder[T], goal: int) -> None:
        block = decoder.block
        chunk = block.file.attempt(decoder.decode)
        with self._lock:
            results = [result for number, result in decoder.requests if number == decoder.position]
            for result in results:
                result.append(chunk)
            if not results and goal - decoder.position <= MAX_SKIPPED:
                expiry = self._reads + SKIPPED_LIFETIME
                self._skipped[block.key, decoder.position] = chunk, expiry
                if len(self._skipped) > MAX_SKIPPED:
                    del self._skipped[next(iter(self._skipped))]
            decoder.position += 1
            if decoder.position == block.length:
                decoder.chunks = None
                if decoder in self._open:
                    self._open.remove(decoder)
