"""Text files as chunks: ranges of their bytes, once decompressed and in UTF-8."""

import functools
import lzma
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._formats import sequential
from headrace._io.files import File, sources_of
from headrace._table.storage import CHUNK_BYTES, Storage, part_containing, starts_of

TEXT_BYTES = CHUNK_BYTES // 4  # in a chunk, unless one row is longer
MAX_OPEN_STREAMS = 16  # a stream needs less memory than the decoders of other formats


def open_text(file: File, encoding: str = "utf-8") -> pa.NativeFile:
    if file.codec == "xz":  # which pyarrow lacks
        stream = pa.PythonFile(lzma.LZMAFile(file.open()), "r")  # noqa: SIM115
    else:
        stream = pa.input_stream(file.open(), compression=file.codec)
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def skip(stream: pa.NativeFile, size: int) -> None:
    for offset in range(0, size, TEXT_BYTES):
        stream.read(min(TEXT_BYTES, size - offset))


class Text(NamedTuple):
    file: File
    encoding: str

    @property
    def can_seek(self) -> bool:
        return self.encoding == "utf-8" and self.file.codec is None


class Span(NamedTuple):
    """Whole rows of a text; at least one."""

    text: Text
    start: int
    end: int
    rows: int


def _read_in_order(spans: Sequence[Span]) -> Iterator[bytes]:
    """Yields the bytes of each span. All must belong to one text."""
    position = 0
    with open_text(*spans[0].text) as stream:
        for span in spans:
            skip(stream, span.start - position)
            yield stream.read(span.end - span.start)
            position = span.end


class TextFiles(Storage):
    """Each span is a chunk. A subclass parses its text."""

    def __init__(self, schema: pa.Schema, files: Sequence[File], spans: Sequence[Span]) -> None:
        self._files = list(files)
        self.spans = list(spans)
        starts = starts_of([span.rows for span in spans])
        texts = [None, *(span.text for span in spans)]
        is_block = [s.text.can_seek or s.text is not texts[n] for n, s in enumerate(spans)]
        self._first_chunks = np.flatnonzero([*is_block, True])  # of each block
        super().__init__(schema, starts, starts[self._first_chunks[:-1]])

    def text_of(self, number: int) -> bytes:
        span = self.spans[number]
        file = span.text.file
        if span.text.can_seek:
            return file.read(
                lambda opened: bytes(opened.read_at(span.end - span.start, span.start))
            )
        block = part_containing(self._first_chunks, number)
        first, end = self._first_chunks[block : block + 2].tolist()
        decode = functools.partial(_read_in_order, self.spans[first:end])
        sequence = sequential.ChunkSequence(file, block, end - first, decode)
        return sequential.read(self._memo, sequence, number - first, max_decoders=MAX_OPEN_STREAMS)

    def sources(self) -> list[Any]:
        return [sources_of(self._files), self.schema.names]
