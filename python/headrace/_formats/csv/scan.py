"""The metadata scan of CSV files. It checks the rows, finds the types, and defines the chunks."""

import codecs
import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._formats import text_files
from headrace._formats.csv import column_types, headers, parsing
from headrace._formats.csv.column_types import Candidates, Converter
from headrace._formats.csv.headers import Header
from headrace._formats.csv.options import Options
from headrace._formats.csv.parsing import BadTextError
from headrace._formats.text_files import Span, Text, open_text
from headrace._io.files import File
from headrace._table.values import arrays

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt):?")


@contextlib.contextmanager
def _naming(file: File, text: bytes, line: int) -> Iterator[None]:
    try:
        yield
    except BadTextError as error:
        line += parsing.count_lines(text[: error.offset])
        raise DataError(f"{file.name}, line {line}: {error}") from None


def is_empty(columns: Sequence[pa.Array]) -> NDArray[np.bool_]:
    """For each row, whether it has nothing in any cell."""
    if not all(column.null_count for column in columns):
        return np.zeros(len(columns[0]), bool)
    return np.asarray(functools.reduce(pc.and_, (column.is_null() for column in columns)))


@dataclasses.dataclass
class Piece:
    """Text that contains whole rows of a file. A table keeps its pieces without their text."""

    file: File
    header: Header
    line: int  # the number of its first line
    text: bytes
    skips: bool = False  # it has empty rows that are left out

    def cells(self, wanted: Sequence[int] | None = None) -> list[pa.Array]:
        width = len(self.header.names)
        with _naming(self.file, self.text, self.line):
            table = self.header.dialect.parse(self.text, width, wanted or range(width))
        return arrays.whole_columns(table)

    def strings(self, cells: pa.Array, null_values: Sequence[str]) -> pa.Array:
        if self.header.is_spaced:
            cells = pc.utf8_ltrim(cells, " ")
        if self.header.is_spaced or len(self.header.names) == 1 or null_values:
            cells = column_types.without(cells, ["", *null_values])
        return cells

    @functools.cached_property
    def _lines(self) -> list[int]:
        lines, line = [], self.line
        for row in self.header.dialect.rows(self.text + b"\n"):
            if len(self.header.names) == 1 or row[1].strip(b" "):
                lines.append(line)
            line += parsing.count_lines(row[0])
        return lines

    def location_of(self, row: int) -> str:
        return f"{self.file.name}, line {self._lines[row]}"


def _check_no_header(piece: Piece) -> None:
    """Raises for a header among the rows, as in joined files. It would make every column text."""
    header = piece.header
    if len(header.names) > 1 and header.text and header.text in piece.text:
        for row in header.dialect.rows(piece.text + b"\n"):
            if row[1].removeprefix(codecs.BOM_UTF8) == header.text:
                cause = "the header is repeated. Remove the line, or pass header=True to keep it"
                raise BadTextError(row.start(), cause)


def _is_total(columns: Sequence[pa.Array], row: int) -> bool:
    """Whether the row has a word such as "Total" that no nearby row has, and then only numbers."""
    filled = (column for column in columns if column[row].is_valid)
    labels = next(filled)
    if not _TOTAL.fullmatch(labels[row].as_py()) or pc.equal(labels, labels[row]).true_count > 1:
        return False
    cells = [column[row].as_py().strip() for column in filled]
    return bool(cells) and all(map(column_types.is_value, cells))


class MetadataScan:
    """Scans the files one at a time, and holds only one chunk of text in memory."""

    def __init__(self, options: Options) -> None:
        self.sizes: collections.Counter[str] = collections.Counter()
        self._options = options
        self._candidates: dict[str, Candidates] = collections.defaultdict(Candidates)
        self._examples: dict[str, str] = {}  # a column's first number with a point or comma
        self._has_semicolons = False

    def add(self, file: File) -> tuple[Header, list[tuple[Span, Piece]]]:
        encoding = headers.encoding_of(file, self._options.encoding)
        try:
            return self._add(file, encoding)
        except UnicodeError as error:
            cause = f"it is not in {encoding}, or is damaged ({error}). Check encoding="
            raise DataError(f"cannot read {file.name}: {cause}") from None

    def _add(self, file: File, encoding: str) -> tuple[Header, list[tuple[Span, Piece]]]:
        options = self._options
        with open_text(file, encoding) as stream:
            top = headers.read_top(stream, options)
        with _naming(file, top, 1):
            header = headers.find_header(top, options, is_tsv=".tsv" in file.basename.lower())
        for name, count in collections.Counter(header.names).items():
            if count > 1 and name in (options.columns or [name]):
                raise DataError(
                    f"{file.name} has {count} columns named {name!r}. Pass names= and header=True "
                    "to rename them, or columns= to leave them out"
                )
        self._has_semicolons |= header.dialect.delimiter == ";"
        with open_text(file, encoding) as stream:
            pieces = self._pieces(file, header, stream)
            return header, list(self._spans(Text(file, encoding), header.end, pieces))

    def _pieces(self, file: File, header: Header, stream: pa.NativeFile) -> Iterator[Piece]:
        line = 1 + parsing.count_lines(stream.read(header.end))
        # Each column of a chunk has a fixed cost, so wide files get larger chunks.
        size = text_files.TEXT_BYTES * min(1 + len(header.names) // 500, 4)
        texts = header.dialect.pieces(stream, size)
        if self._options.skip_footer:
            texts = header.dialect.without_last(texts, self._options.skip_footer)
        try:
            for text in texts:
                piece = Piece(file, header, line, text)
                with _naming(file, text, line):
                    parsing.check_utf8(text)
                    if self._options.header is None:
                        _check_no_header(piece)
                    if not header.names and (found := re.search(rb"[^\s,;|]", text)):
                        cause = "no header is near the top. Check its quotes, or pass skip_rows="
                        raise BadTextError(found.start(), cause)
                if header.names:
                    yield piece
                line += parsing.count_lines(text)
        except BadTextError as error:
            raise DataError(f"{file.name}, line {line}: {error}") from None

    def _spans(
        self, text: Text, start: int, pieces: Iterator[Piece]
    ) -> Iterator[tuple[Span, Piece]]:
        """Checks each piece, and yields those that have rows. The first is at `start`."""
        options, first_empty, total = self._options, "", ""
        for piece in pieces:
            columns = piece.cells()
            self._add_values(piece, columns)
            empty = is_empty(columns)
            filled = np.flatnonzero(~empty)
            if options.empty_rows is None:
                follows = len(filled) and (first_empty or filled[-1] >= len(filled))
                if not first_empty and empty.any():
                    first_empty = piece.location_of(int(empty.argmax()))
                if follows:
                    raise DataError(
                        f'{first_empty}: the row is empty. Pass empty_rows="skip" if such rows '
                        'only separate others, or empty_rows="keep" if their values are missing'
                    )
            if len(filled) and options.skip_footer is None:
                total = piece.location_of(filled[-1]) if _is_total(columns, filled[-1]) else ""
            rows = len(empty) if options.empty_rows == "keep" else len(filled)
            span = Span(text, start, start + len(piece.text), rows)
            if rows:
                yield span, dataclasses.replace(piece, text=b"", skips=rows < len(empty))
            start = span.end
        if total:
            raise DataError(
                f"{total}: the last row looks like a row of totals. Pass skip_footer=1 to leave it "
                "out, or skip_footer=0 to keep it"
            )

    def _add_values(self, piece: Piece, columns: Sequence[pa.Array]) -> None:
        options = self._options
        wanted = set(options.columns or piece.header.names)
        for name, cells in zip(piece.header.names, columns, strict=True):
            if name not in wanted:
                continue
            strings = piece.strings(cells, options.null_values)
            self.sizes[name] += strings.nbytes
            if name in options.types:
                if (row := self._given(name).first_invalid_row(strings)) is not None:
                    raise DataError(
                        f"{piece.location_of(row)}: {strings[row].as_py()[:60]!r} in column "
                        f"{name!r} is not {options.types[name]}. Pass null_values= if it means a "
                        "missing value, or decimal= if numbers have commas"
                    )
                continue
            self._candidates[name].add(strings)
            if name not in self._examples and self._candidates[name].possible_marks:
                row = pc.index(pc.match_substring_regex(strings, "[.,]"), True).as_py()
                self._examples[name] = f"{piece.location_of(row)}: {strings[row].as_py()!r}"

    def _given(self, name: str) -> Converter:
        kind = self._options.types[name]
        tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        return Converter(kind, self._options.decimal if any(test(kind) for test in tests) else None)

    def converters(self, names: Sequence[str]) -> dict[str, Converter]:
        """Returns a converter for each column. Call it after every file has been added."""
        # Groups of three digits prove nothing: they may be a list, or an address.
        proven = {
            mark
            for each in self._candidates.values()
            for mark in each.marks
            if each.possible_marks == [mark]
        }
        if not self._has_semicolons:  # then 1,5 is as likely to be a list
            proven.discard(",")

        def converter_for(name: str) -> Converter:
            if name in self._options.types:
                return self._given(name)
            column = self._candidates[name]
            if self._options.decimal or not column.possible_marks:
                return column.converter(self._options.decimal or ".")
            if len(marks := proven.intersection(column.possible_marks)) == 1:
                return column.converter(marks.pop())
            if "," not in column.marks and not self._has_semicolons:
                return column.converter(".")
            raise DataError(
                f"{self._examples[name]} in column {name!r} can be read in more than one way. Pass "
                'decimal="." if numbers are written as 1,234.5, decimal="," if they are written as '
                f'1.234,5, or types={{{name!r}: "string"}} if it is text'
            )

        return {name: converter_for(name) for name in names}
