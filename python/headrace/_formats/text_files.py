"""Text files as chunks: ranges of their bytes, once decompressed and in UTF-8."""

import lzma
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from headrace._formats.file_chunks import Chunks, FileChunks, Place, blocks_of
from headrace._io.files import File, Spans
from headrace._io.spans import read_spans
from headrace._table.storage import CHUNK_BYTES

TEXT_BYTES = CHUNK_BYTES // 4  # per chunk, unless one row is longer


def open_text(file: File, encoding: str = "utf-8", spans: Spans = ()) -> pa.NativeFile:
    if file.codec == "xz":  # which pyarrow lacks
        stream = pa.PythonFile(lzma.LZMAFile(file.open(spans)), "r")  # noqa: SIM115
    else:
        stream = pa.input_stream(file.open(spans), compression=file.codec)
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
    """A range of a text that contains one or more whole rows."""

    text: Text
    start: int
    end: int
    rows: int


class TextFiles(FileChunks[bytes]):
    """Each span is a chunk. A subclass parses the text that `_decoded` returns."""

    max_decoders = 16  # a stream needs less memory than the decoders of other formats

    def __init__(self, schema: pa.Schema, files: Sequence[File], spans: list[list[Span]]) -> None:
        self.spans = [span for of_file in spans for span in of_file]
        layout = [
            blocks_of([span.rows for span in each], can_seek=each[0].text.can_seek) if each else []
            for each in spans
        ]
        super().__init__(schema, files, layout)

    def chunk_bytes(self, names: Sequence[str]) -> float:
        text = sum(span.end - span.start for span in self.spans) / max(self.n_chunks, 1)
        return max(super().chunk_bytes(names), text)

    @property
    def joins_chunks(self) -> bool:
        return True

    def _joined_text(self, places: Sequence[Place]) -> bytes:
        """The rows of chunks whose files can seek."""
        spans = (self.spans[place.number] for place in places)
        texts = read_spans([(span.text.file, [(span.start, span.end)]) for span in spans])
        return b"".join(text if text.endswith((b"\n", b"\r")) else text + b"\n" for text in texts)

    def _decode(self, which: int, block: int, names: Sequence[str]) -> Chunks[bytes]:
        spans, position = [self.spans[number] for number in self._chunks_of(block)], 0
        text = spans[0].text
        if text.can_seek and text.file.is_local:  # with one wait for the GIL
            yield from read_spans([(text.file, [(span.start, span.end)]) for span in spans])
            return
        stored = self._spans(which, block, names)
        with text.file.open(stored) if text.can_seek else open_text(*text, stored) as stream:
            if text.can_seek:
                position = stream.seek(spans[0].start)
            for span in spans:
                skip(stream, span.start - position)
                yield stream.read(span.end - span.start)
                position = span.end

    def _spans(self, which: int, block: int, names: Sequence[str]) -> Spans:
        span = self.spans[self._first_chunks[block]]
        return [(span.start, span.end) if span.text.can_seek else (0, span.text.file.size)]
