"""Text files as chunks: ranges of their bytes, once decompressed and in UTF-8."""

import lzma
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._base.locks import Lock
from headrace._io.files import File, sources_of
from headrace._table.storage import CHUNK_BYTES, Storage, starts_of

TEXT_BYTES = CHUNK_BYTES // 4  # in a chunk, unless one row is longer
MOST_CURSORS = 16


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
    size: int  # when decompressed, and in UTF-8

    @property
    def can_seek(self) -> bool:
        return self.encoding == "utf-8" and self.file.codec is None


class Span(NamedTuple):
    """Whole rows of a text; at least one."""

    text: Text
    start: int
    end: int
    rows: int


class _Cursors:
    """Open streams of files that cannot seek, so that a chunk goes on where the last one ended."""

    def __init__(self) -> None:
        self._idle: dict[tuple[Text, int], pa.NativeFile] = {}
        self._lock = Lock()
        self._turns: dict[Text, Lock] = {}

    def _nearest(self, text: Text, start: int) -> tuple[pa.NativeFile | None, int]:
        with self._lock:
            at = max((at for each, at in self._idle if each is text and at <= start), default=0)
            return self._idle.pop((text, at), None), at

    def read(self, span: Span) -> bytes:
        text = span.text
        with self._turns.setdefault(text, Lock()):
            stream, at = self._nearest(text, span.start)
            stream = stream or open_text(text.file, text.encoding)
            skip(stream, span.start - at)
            data: bytes = stream.read(span.end - span.start)
            with self._lock:
                if span.end < text.size:
                    self._idle[text, span.end] = stream
                if len(self._idle) > MOST_CURSORS:
                    del self._idle[next(iter(self._idle))]
        return data


class TextFiles(Storage):
    """Each span is a chunk. A subclass parses its text."""

    def __init__(self, schema: pa.Schema, files: Sequence[File], spans: Sequence[Span]) -> None:
        self._files = list(files)
        self.spans = list(spans)
        starts = starts_of([span.rows for span in spans])
        texts = [None, *(span.text for span in spans)]
        is_block = [s.text.can_seek or s.text is not texts[n] for n, s in enumerate(spans)]
        super().__init__(schema, starts, starts[:-1][np.array(is_block, bool)])

    def text_of(self, span: Span) -> bytes:
        file = span.text.file
        if span.text.can_seek:
            size = span.end - span.start
            return file.read(lambda opened: bytes(opened.read_at(size, span.start)))
        # A forked child would share the position in each file with its parent.
        cursors: _Cursors = self._memo.setdefault(("cursors", os.getpid()), _Cursors())
        return file.attempt(lambda: cursors.read(span))

    def sources(self) -> list[Any]:
        return [sources_of(self._files), self.schema.names]
