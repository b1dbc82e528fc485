"""CSV and TSV files as a table, whose chunks are parsed on demand."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

import pyarrow as pa

from headrace._errors import DataError
from headrace._formats.csv.column_types import convert_all
from headrace._formats.csv.headers import UNNAMED
from headrace._formats.csv.options import Options, type_of
from headrace._formats.csv.scan import MetadataScan, Piece, is_empty
from headrace._formats.dataset import open_dataset
from headrace._formats.file_chunks import Place
from headrace._formats.file_columns import FileColumns, chosen_columns, strings_of
from headrace._formats.text_files import TextFiles
from headrace._io.files import File, in_turn
from headrace._io.finder import CSV, Paths
from headrace._table.table import Table


class CsvFiles(TextFiles):
    def __init__(self, options: Options, files: list[File]) -> None:
        scan = MetadataScan(options)
        scanned = list(in_turn(files, scan.add))
        names = list(dict.fromkeys(name for header, _ in scanned for name in header.names))
        if not names:
            raise DataError(f"{files[0].name} is empty: it has no header and no rows")
        if unknown := options.types.keys() - set(names):
            raise DataError(f"types names {min(unknown)!r}, but {files[0].name} has no such column")
        self._options = options
        self._converters = scan.converters(names)
        self._pieces = [piece for _, found in scanned for _, piece in found]
        kept = set(options.columns or filter(self._is_column, names))
        columns = FileColumns(files, options.columns)
        for file, (header, found) in zip(files, scanned, strict=True):
            fields = [(n, self._converters[n].type) for n in header.names if n in kept]
            columns.add(file, pa.schema(fields), sum(span.rows for span, _ in found))
        spans = [[span for span, _ in found] for _, found in scanned]
        super().__init__(columns.schema(), files, spans)
        texts = (field.name for field in self.schema if field.type == pa.string())
        self._row_bytes = {name: scan.sizes[name] / max(len(self), 1) for name in texts}

    def _is_column(self, name: str) -> bool:
        """An unnamed column is left out if it is empty, or if it holds pandas's row numbers."""
        kind = self._converters[name].type
        is_index = name == f"{UNNAMED}0" and kind == pa.int64()
        return not is_index and not (name.startswith(UNNAMED) and kind == pa.null())

    def _parse(self, piece: Piece, read: Callable[[], bytes], names: Sequence[str]) -> Any:
        numbers = {name: n for n, name in enumerate(piece.header.names)}
        if not (stored := {name: numbers[name] for name in names if name in numbers}):
            return None
        piece = dataclasses.replace(piece, text=read())
        if piece.skips:
            every = piece.cells()
            is_kept = pa.array(~is_empty(every))
            columns = [every[n].filter(is_kept) for n in stored.values()]
        else:
            columns = piece.cells(list(stored.values()))
        strings = [piece.strings(cells, self._options.null_values) for cells in columns]
        try:
            values = convert_all([self._converters[name] for name in stored], strings)
        except pa.ArrowInvalid:
            raise piece.file.changed() from None
        return pa.record_batch(values, list(stored))

    def _read_stored(self, which: int, number: int, names: Sequence[str]) -> Any:
        return self._parse(self._pieces[number], functools.partial(self._decoded, number), names)

    def _layout_of(self, place: Place) -> Hashable | None:
        piece = self._pieces[place.number]
        if piece.skips or not self.spans[place.number].text.can_seek:
            return None
        return piece.header.dialect, tuple(piece.header.names), piece.header.is_spaced

    def _read_together(self, places: Sequence[Place], names: Sequence[str]) -> Any:
        text = self._joined_text(places)
        try:
            return self._parse(self._pieces[places[0].number], lambda: text, names)
        except DataError as error:  # which would name the wrong place
            raise OSError(str(error)) from None

    def sources(self) -> list[Any]:
        return [*super().sources(), repr(self._options)]


def read_csv(
    path: Paths,
    columns: Iterable[str] | None = None,
    *,
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    types: Mapping[str, Any] | None = None,
    null_values: Iterable[str] = (),
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    names: Iterable[str] | None = None,
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    empty_rows: Literal["skip", "keep"] | None = None,
    null_padding: bool = False,
    encoding: str | None = None,
    delimiter: str | None = None,
    quote: str = '"',
    escape: str | None = None,
) -> Table:
    """A table of CSV or TSV, from a file, folder, glob, list or URL; it may be compressed.

    This call reads all the data once, in bounded memory, to check the rows and find the types.
    Where a file can be read in more than one way, a DataError says which argument settles it.

    Args:
        types: Arrow or NumPy types, or their names, for some of the columns.
        null_values: Cells that are null in every column, besides empty ones.
        decimal: The decimal mark. The other of the two may then separate thousands.
        header: Whether a row has the columns' names. By default one does, unless `names` is given.
        skip_rows: How many lines are above the header. By default, those of an evident title.
        skip_footer: How many rows at the end of each file are left out, besides empty ones.
        empty_rows: What to do with rows that have nothing in any cell. By default they are left
            out at the end of a file, and are an error elsewhere.
        null_padding: Whether a row may lack cells at its end, which are then null.
        encoding: Of files without a byte order mark; by default UTF-8.
        delimiter: By default it is found for each file. "" reads each row as one cell.
        quote: "" if quotes are ordinary characters.
        escape: What comes before a quote within quotes: a second quote, or a backslash.
    """
    options = Options(
        columns=chosen_columns(columns),
        types={name: type_of(name, kind) for name, kind in (types or {}).items()},
        null_values=sorted(strings_of("null_values", null_values)),
        decimal=decimal,
        header=header,
        names=None if names is None else strings_of("names", names),
        skip_rows=skip_rows,
        skip_footer=skip_footer,
        empty_rows=empty_rows,
        null_padding=null_padding,
        encoding=encoding,
        delimiter=delimiter,
        quote=quote,
        escape=escape,
    )
    make = functools.partial(CsvFiles, options)
    return Table(open_dataset(path, CSV, make, split, storage_options, filesystem))
