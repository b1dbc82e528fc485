"""JSON Lines. One pass finds the schema, and cuts the text into chunks to parse on demand."""

import collections
import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import json_text
from headrace._table.files import File, Paths, find_files
from headrace._table.locks import Lock
from headrace._table.storage import CHUNK_BYTES, Storage, starts_of
from headrace._table.table import Table

TEXT_BYTES = CHUNK_BYTES // 4  # in a chunk, unless one line is longer
MOST_CURSORS = 16

_CODECS = {
    ".gz": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".br": "brotli",
}
SUFFIXES = tuple(name + end for name in (".jsonl", ".ndjson", ".json") for end in ("", *_CODECS))


def _codec_of(file: File) -> str | None:
    return _CODECS.get(os.path.splitext(file.name)[1].lower()) if file.size else None


def _open(file: File, encoding: str = "utf-8") -> pa.NativeFile:
    stream = pa.input_stream(file.open(), compression=_codec_of(file))
    return pa.transcoding_input_stream(stream, encoding, "utf-8")


def _encoding_of(file: File) -> str:
    with _open(file) as stream:
        head = stream.read(4096)
    encoding = json.detect_encoding(head)
    if head.decode(encoding, "replace").lstrip().startswith("["):
        raise DataError(
            f"{file.name} begins with a JSON array, where JSON Lines has an object on each line; "
            "jq -c '.[]' turns a file that is one array into that"
        )
    return encoding.removesuffix("-sig")


def _texts(stream: pa.NativeFile) -> Iterator[bytes]:
    """All of it, in runs of whole lines."""
    held: list[bytes] = []
    while data := stream.read(TEXT_BYTES):
        if end := data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1:
            yield b"".join([*held, data[:end]])
            held = []
        held.append(data[end:])
    yield b"".join(held)


class _Text(NamedTuple):
    """A file; offsets count its bytes when decompressed, and in UTF-8."""

    file: File
    encoding: str
    size: int

    @property
    def can_seek(self) -> bool:
        return self.encoding == "utf-8" and _codec_of(self.file) is None


class _Chunk(NamedTuple):
    text: _Text
    start: int
    end: int
    rows: int


def _survey(file: File, schema: pa.Schema) -> tuple[pa.Schema, list[_Chunk], Mapping[str, int]]:
    """The schema with this file's rows too, its chunks, and the bytes of each column."""
    encoding, offset, line = _encoding_of(file), 0, 1
    spans: list[tuple[int, int, int]] = []
    sizes: collections.Counter[str] = collections.Counter()
    with _open(file, encoding) as stream:
        for text in _texts(stream):
            try:
                schema, batch = json_text.survey(schema, text)
            except json_text.BadLineError as error:
                raise DataError(f"{file.name}, line {line + error.number}: {error}") from None
            if len(batch):
                spans.append((offset, offset + len(text), len(batch)))
            sizes.update({name: batch.column(name).nbytes for name in batch.schema.names})
            offset += len(text)
            line += text.count(b"\n") or text.count(b"\r")
    whole = _Text(file, encoding, offset)
    return schema, [_Chunk(whole, *span) for span in spans], sizes


class _Cursors:
    """Open streams of files that cannot seek, so that a chunk goes on where the last one ended."""

    def __init__(self) -> None:
        self._idle: dict[tuple[_Text, int], pa.NativeFile] = {}
        self._lock = Lock()
        self._turns: dict[_Text, Lock] = {}

    def _nearest(self, text: _Text, start: int) -> tuple[pa.NativeFile | None, int]:
        with self._lock:
            at = max((at for each, at in self._idle if each is text and at <= start), default=0)
            return self._idle.pop((text, at), None), at

    def read(self, chunk: _Chunk) -> bytes:
        text = chunk.text
        with self._turns.setdefault(text, Lock()):
            stream, at = self._nearest(text, chunk.start)
            stream = stream or _open(text.file, text.encoding)
            for offset in range(at, chunk.start, TEXT_BYTES):
                stream.read(min(TEXT_BYTES, chunk.start - offset))
            data: bytes = stream.read(chunk.end - chunk.start)
            with self._lock:
                if chunk.end < text.size:
                    self._idle[text, chunk.end] = stream
                if len(self._idle) > MOST_CURSORS:
                    del self._idle[next(iter(self._idle))]
        return data


class JsonLines(Storage):
    def __init__(self, files: list[File]) -> None:
        self._files = files
        self._chunks: list[_Chunk] = []
        self._sizes: collections.Counter[str] = collections.Counter()
        schema = pa.schema([])
        for file in files:
            schema, chunks, sizes = file.attempt(functools.partial(_survey, file, schema))
            self._chunks += chunks
            self._sizes.update(sizes)
        starts = starts_of([chunk.rows for chunk in self._chunks])
        texts = [None, *(chunk.text for chunk in self._chunks)]
        is_block = [c.text.can_seek or c.text is not texts[n] for n, c in enumerate(self._chunks)]
        super().__init__(schema, starts, starts[:-1][np.array(is_block, bool)])

    def _text_of(self, chunk: _Chunk) -> bytes:
        file = chunk.text.file
        if chunk.text.can_seek:
            size = chunk.end - chunk.start
            return file.read(lambda opened: bytes(opened.read_at(size, chunk.start)))
        # A forked child would share the position in each file with its parent.
        cursors: _Cursors = self._memo.setdefault(("cursors", os.getpid()), _Cursors())
        return file.attempt(lambda: cursors.read(chunk))

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        chunk = self._chunks[number]
        text = self._text_of(chunk)
        with contextlib.suppress(ValueError, TypeError, AttributeError):  # it is another text
            if len(batch := json_text.parse(text, self.schema_of(names))) == chunk.rows:
                return batch
        raise DataError(f"{chunk.text.file.name} has changed since the table was opened")

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._sizes[name] for name in names) / max(len(self), 1)

    def sources(self) -> list[Any]:
        return [file.identity() for file in self._files]


def read_jsonl(path: Paths, *, storage_options: Mapping[str, Any] | None = None) -> Table:
    """A table of JSON Lines, from a file, folder, glob, list or URL; it may be compressed.

    All of it is read once now, in bounded memory, to find the columns' types and count the rows.
    """
    return Table(JsonLines(find_files(path, SUFFIXES, storage_options)))
