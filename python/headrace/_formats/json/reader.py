"""JSON Lines, and files that are one array. They are surveyed once, and parsed by chunks."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._formats.dataset import open_dataset
from headrace._formats.file_columns import FileColumns, chosen_columns, conform
from headrace._formats.json.scan import FileScan
from headrace._formats.text_files import TextFiles
from headrace._io.files import File
from headrace._io.finder import JSON_LINES, Paths
from headrace._table.json_type import JSON, as_written
from headrace._table.table import Table

PARTITION_BYTES = 8  # per row, in a column that comes from the name of a folder
NULL_BYTES = 4  # per row, in a column that the row does not have


class _Chunk:
    def __init__(self, text: bytes, schema: pa.Schema) -> None:
        self._text = text
        self._schema = schema

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return _core.read_json_chunk(self._text, self._schema.__arrow_c_schema__())


class JsonLines(TextFiles):
    def __init__(self, files: list[File], chosen: Sequence[str] | None) -> None:
        scan = _core.JsonMetadataScan()
        for name in chosen or ():
            scan.choose(name)
        found = [(file.attempt(FileScan(scan, file).run), tuple(scan.present())) for file in files]
        fields = [f.with_type(JSON) if f.type == JSON.storage_type else f for f in pa.schema(scan)]
        columns = FileColumns(files, chosen)
        schemas: dict[tuple[int, ...], pa.Schema] = {}  # files with the same keys share one
        self._stored: list[pa.Schema] = []  # for each chunk, the columns that its file has
        for file, (spans, numbers) in zip(files, found, strict=True):
            if numbers not in schemas:
                schemas[numbers] = pa.schema([as_written(fields[n]) for n in numbers])
            columns.add(file, schemas[numbers], sum(span.rows for span in spans))
            self._stored += [schemas[numbers]] * len(spans)
        super().__init__(columns.schema(), files, [span for spans, _ in found for span in spans])
        self._sizes = {
            field.name: size + NULL_BYTES * (len(self) - values)
            for field, (values, size) in zip(fields, scan.totals(), strict=True)
        }
        if len(self) and not self.schema:
            raise DataError(f"the rows of {self.spans[0].text.file.name} have no keys to read")

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        span, wanted = self.spans[number], set(names)
        file, data = span.text.file, None
        if fields := [field for field in self._stored[number] if field.name in wanted]:
            chunk = _Chunk(self.text_of(number), pa.schema(fields))
            try:
                data = pa.record_batch(chunk)
            except DataError:
                raise DataError(f"{file.name} has changed since the table was opened") from None
        return conform(data, span.rows, file, self.schema_of(names))

    def row_bytes(self, names: Sequence[str]) -> float:
        rows = max(len(self), 1)
        return sum(self._sizes.get(name, PARTITION_BYTES * rows) for name in names) / rows


def read_jsonl(
    path: Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of JSON objects, from a file, folder, glob, list or URL; it may be compressed.

    A file has an object on each line, or one array of objects. All of it is read once now, in
    bounded memory, to find the columns' types and count the rows.
    """
    make = functools.partial(JsonLines, chosen=chosen_columns(columns))
    return Table(open_dataset(path, JSON_LINES, make, split, storage_options))
