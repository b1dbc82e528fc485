"""JSON Lines. One pass finds the schema, and cuts the text into chunks to parse on demand."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._table import json_text
from headrace._table.files import File
from headrace._table.finder import JSON_LINES, Paths, open_dataset
from headrace._table.table import Table
from headrace._table.text_files import TEXT_BYTES, Span, Text, TextFiles, open_text


def _encoding_of(file: File) -> str:
    with open_text(file) as stream:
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


def _survey(file: File, schema: pa.Schema) -> tuple[pa.Schema, list[Span], Mapping[str, int]]:
    """The schema with this file's rows too, its chunks, and the bytes of each column."""
    encoding, offset, line = _encoding_of(file), 0, 1
    spans: list[tuple[int, int, int]] = []
    sizes: collections.Counter[str] = collections.Counter()
    with open_text(file, encoding) as stream:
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
    whole = Text(file, encoding, offset)
    return schema, [Span(whole, *span) for span in spans], sizes


class JsonLines(TextFiles):
    def __init__(self, files: list[File]) -> None:
        spans: list[Span] = []
        self._sizes: collections.Counter[str] = collections.Counter()
        schema = pa.schema([])
        for file in files:
            schema, found, sizes = file.attempt(functools.partial(_survey, file, schema))
            spans += found
            self._sizes.update(sizes)
        super().__init__(schema, files, spans)

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        chunk = self.spans[number]
        text = self.text_of(chunk)
        with contextlib.suppress(ValueError, TypeError, AttributeError):  # it is another text
            if len(batch := json_text.parse(text, self.schema_of(names))) == chunk.rows:
                return batch
        raise DataError(f"{chunk.text.file.name} has changed since the table was opened")

    def row_bytes(self, names: Sequence[str]) -> float:
        return sum(self._sizes[name] for name in names) / max(len(self), 1)


def read_jsonl(
    path: Paths, *, split: str | None = None, storage_options: Mapping[str, Any] | None = None
) -> Table:
    """A table of JSON Lines, from a file, folder, glob, list or URL; it may be compressed.

    All of it is read once now, in bounded memory, to find the columns' types and count the rows.
    """
    return Table(open_dataset(path, JSON_LINES, JsonLines, split, storage_options))
