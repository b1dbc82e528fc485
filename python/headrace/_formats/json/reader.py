"""JSON Lines, and files that hold one array. They are scanned once, and then parsed by chunk."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._formats.dataset import open_dataset
from headrace._formats.file_chunks import Place
from headrace._formats.file_columns import FileColumns, chosen_columns
from headrace._formats.json.scan import FileScan
from headrace._formats.text_files import TextFiles
from headrace._io.files import File, in_turn
from headrace._io.finder import JSON_LINES, Paths
from headrace._table.base import Exported
from headrace._table.table import Table
from headrace._table.values.json_type import JSON, as_written

NULL_BYTES = 4  # per row, in a column that the row does not have


class JsonLines(TextFiles):
    def __init__(self, files: list[File], chosen: Sequence[str] | None) -> None:
        scan = _core.JsonMetadataScan()
        for name in chosen or ():
            scan.choose(name)
        found = list(in_turn(files, lambda f: (FileScan(scan, f).run(), tuple(scan.present()))))
        fields = [f.with_type(JSON) if f.type == JSON.storage_type else f for f in pa.schema(scan)]
        columns = FileColumns(files, chosen)
        schemas: dict[tuple[int, ...], pa.Schema] = {}  # files with the same keys share one
        self._stored: list[pa.Schema] = []  # the columns of each file
        for file, (spans, numbers) in zip(files, found, strict=True):
            if numbers not in schemas:
                schemas[numbers] = pa.schema([as_written(fields[n]) for n in numbers])
            columns.add(file, schemas[numbers], sum(span.rows for span in spans))
            self._stored.append(schemas[numbers])
        super().__init__(columns.schema(), files, [spans for spans, _ in found])
        self._row_bytes = {
            field.name: (size + NULL_BYTES * (len(self) - values)) / max(len(self), 1)
            for field, (values, size) in zip(fields, scan.totals(), strict=True)
        }
        if len(self) and not self.schema:
            raise DataError(f"the rows of {self.spans[0].text.file.name} have no keys to read")

    def _parse(self, which: int, read: Callable[[], bytes], names: Sequence[str]) -> Any:
        """Raises OSError if the text is not what the scan has seen."""
        wanted = set(names)
        if not (fields := [field for field in self._stored[which] if field.name in wanted]):
            return None
        text, schema = read(), pa.schema(fields).__arrow_c_schema__()
        try:
            return pa.record_batch(Exported(*_core.read_json_chunk(text, schema)))
        except DataError as error:
            raise OSError(str(error)) from None

    def _read_stored(self, which: int, number: int, names: Sequence[str]) -> Any:
        try:
            return self._parse(which, functools.partial(self._decoded, number), names)
        except OSError:
            raise self._files[which].changed() from None

    def _layout_of(self, place: Place) -> int | None:
        return id(self._stored[place.which]) if self.spans[place.number].text.can_seek else None

    def _read_together(self, places: Sequence[Place], names: Sequence[str]) -> Any:
        return self._parse(places[0].which, functools.partial(self._joined_text, places), names)


def read_jsonl(
    path: Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of JSON objects, from a file, folder, glob, list or URL; it may be compressed.

    A file has an object on each line, or one array of objects. This call reads all the data once,
    in bounded memory, to find the columns' types and count the rows.
    """
    make = functools.partial(JsonLines, chosen=chosen_columns(columns))
    return Table(open_dataset(path, JSON_LINES, make, split, storage_options, filesystem))
