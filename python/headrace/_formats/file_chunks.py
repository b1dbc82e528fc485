"""The base class of storages that decode their chunks from files when they are read."""

import abc
import contextlib
import functools
import itertools
import os
from collections.abc import Generator, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._formats.file_columns import conform
from headrace._formats.sequential import Block, SequentialReader
from headrace._io.files import READ_ERRORS, File, Range, Spans, sources_of
from headrace._table.chunk_reader import joined_rows
from headrace._table.storage import Positions, Storage, from_parts, part_containing, starts_of
from headrace._table.values import arrays

T = TypeVar("T")

Chunks = Generator[T, None, None]


class Place(NamedTuple):
    """The numbers of a chunk's file and block, and its own."""

    which: int
    block: int
    number: int


class FileChunks(Storage, Generic[T]):
    """Each file is a series of blocks, and each block is a series of chunks.

    Decoding can begin only at the start of a block. A format that can seek has one chunk in each.

    Args:
        layout: For each file, for each of its blocks, the number of rows in each chunk.
    """

    max_decoders = 4  # blocks that may stay open between reads
    _row_bytes: dict[str, float]  # set by a subclass; a column that it leaves out counts as 8

    def __init__(
        self, schema: pa.Schema, files: Sequence[File], layout: Sequence[list[list[int]]]
    ) -> None:
        blocks = [block for file in layout for block in file]
        self._files = list(files)
        self._is_remote = not all(file.is_local for file in files)
        self._first_blocks = starts_of(list(map(len, layout)))  # of each file
        self._first_chunks = starts_of(list(map(len, blocks)))  # of each block
        starts = starts_of([rows for block in blocks for rows in block])
        super().__init__(schema, starts, starts[np.unique(self._first_chunks)[:-1]])

    def _chunks_of(self, block: int) -> range:
        return range(*self._first_chunks[block : block + 2])

    def _place_of(self, number: int) -> Place:
        block = part_containing(self._first_chunks, number)
        return Place(part_containing(self._first_blocks, block), block, number)

    @abc.abstractmethod
    def _decode(self, which: int, block: int, names: Sequence[str]) -> Chunks[T]:
        """Opens file number `which`, and yields the chunks of a block in order."""

    def _spans(self, which: int, block: int, names: Sequence[str]) -> Spans:
        """The parts of a remote file that `_decode` reads."""
        return ()

    @property
    def is_remote(self) -> bool:
        return self._is_remote

    def remote_ranges(self, rows: Positions, names: Sequence[str]) -> list[Range]:
        numbers = [part_containing(self.starts, rows.min())]
        if rows.max() >= self.starts[numbers[0] + 1]:
            numbers = np.unique(np.searchsorted(self.starts, rows, side="right") - 1).tolist()
        ranges = []
        for number in numbers:
            which, block, _ = self._place_of(number)
            # The decoder of a longer block reads ahead for itself.
            if not self._files[which].is_local and len(self._chunks_of(block)) == 1:
                spans = self._spans(which, block, names)
                ranges += [Range(self._files[which], *span) for span in spans]
        return ranges

    def _read_stored(self, which: int, number: int, names: Sequence[str]) -> Any:
        """Returns those columns of a chunk that its file has, or None if it has none of them."""
        return self._decoded(number, names)

    def _decoded(self, number: int, names: Sequence[str] = ()) -> T:
        """Returns what `_decode` yields for a chunk."""
        which, block, _ = self._place_of(number)
        numbers = self._chunks_of(block)
        file, decode = self._files[which], functools.partial(self._decode, which, block, names)

        def only_chunk() -> T:
            with contextlib.closing(decode()) as chunks:
                return next(chunks)

        if len(numbers) == 1:
            return file.attempt(only_chunk)
        # A forked child needs its own reader, because it shares its parent's file offsets.
        reader: SequentialReader[T] = self._memo.setdefault(
            ("reader", os.getpid()), SequentialReader(self.max_decoders)
        )
        return reader.read(Block(file, (block, *names), len(numbers), decode), number - numbers[0])

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        which = self._place_of(number).which
        data = self._read_stored(which, number, names)
        return conform(data, self.chunk_length(number), self._files[which], self.schema_of(names))

    def _layout_of(self, place: Place) -> Hashable | None:
        """Equal for chunks that `_read_together` can decode as one. None if it cannot."""
        return None

    def _read_together(self, places: Sequence[Place], names: Sequence[str]) -> Any:
        """As `_read_stored`, for chunks with one layout. Its errors need not say where they are."""
        raise NotImplementedError

    def _read_run(self, places: Sequence[Place], names: Sequence[str]) -> list[pa.RecordBatch]:
        if len(places) > 1:
            rows = sum(self.chunk_length(place.number) for place in places)
            try:
                data = self._read_together(places, names)
            except DataError:  # a request has failed
                raise
            except (*READ_ERRORS, MemoryError):
                pass  # reading them one by one gives an error that names the place
            else:
                with contextlib.suppress(DataError):
                    return [
                        conform(data, rows, self._files[places[0].which], self.schema_of(names))
                    ]
        return [self.read(place.number, names) for place in places]

    def read_chunks(self, numbers: Sequence[int], names: Sequence[str]) -> pa.RecordBatch:
        partitions = functools.cache(lambda which: self._files[which].partitions)

        def key(place: Place) -> object:
            is_whole = len(self._chunks_of(place.block)) == 1
            layout = self._layout_of(place) if is_whole else None
            return place if layout is None else (layout, partitions(place.which))

        runs = itertools.groupby(map(self._place_of, numbers), key)
        return arrays.join([batch for _, run in runs for batch in self._read_run(list(run), names)])

    def read_rows(self, wanted: Positions, names: Sequence[str]) -> pa.RecordBatch:
        if not (load_rows := joined_rows(self, names)):
            return super().read_rows(wanted, names)
        numbers = np.unique(self.starts.searchsorted(wanted, "right") - 1)
        if len(numbers) == 1:
            return super().read_rows(wanted, names)
        firsts = self.starts[numbers]
        offsets = starts_of(self.starts[numbers + 1] - firsts)[:-1]  # as if all were one batch
        loads = [0, *(np.flatnonzero(np.diff(offsets // load_rows)) + 1).tolist(), len(numbers)]

        def from_load(load: int, rows: Positions) -> pa.RecordBatch:
            first, end = loads[load : load + 2]
            batch, rows = self.read_chunks(numbers[first:end].tolist(), names), rows + firsts[first]
            rows += (offsets - offsets[first] - firsts)[firsts.searchsorted(rows, "right") - 1]
            is_all = len(rows) == len(batch) and np.all(np.diff(rows))
            return batch if is_all else arrays.take(batch, rows)

        return from_parts(wanted, np.append(firsts[loads[:-1]], len(self)), from_load)

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._row_bytes.get(name, 8) for name in names)

    def sources(self) -> list[Any]:
        return [sources_of(self._files), self.schema.names]


def blocks_of(chunk_rows: list[int], *, can_seek: bool) -> list[list[int]]:
    """The layout of a file that can be decoded from any chunk, or only from its start."""
    return [[rows] for rows in chunk_rows] if can_seek else [chunk_rows]
