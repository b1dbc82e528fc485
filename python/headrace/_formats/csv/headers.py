"""The top of a CSV file: its encoding and dialect, its columns' names, and where its rows begin."""

import codecs
import collections
import dataclasses
import itertools
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from headrace._errors import DataError
from headrace._formats.csv import parsing
from headrace._formats.csv.column_types import is_value, is_word
from headrace._formats.csv.options import Options
from headrace._formats.csv.parsing import LINE_END, MAX_ROW_BYTES, BadTextError, Dialect
from headrace._formats.text_files import open_text
from headrace._io.files import FAILED_DOWNLOADS, File

MAX_COLUMNS = 20_000
UNNAMED = "Unnamed: "  # and the column's number, as in pandas

_SAMPLE_BYTES = 64 << 10
_SAMPLE_ROWS = 32
_SNIFFED_BYTES = 16 << 10  # DuckDB takes 32 KiB for each column that it finds
_DELIMITERS = ",;|\t"  # those that DuckDB looks for
_RARE_DELIMITERS = "\x01^~: "  # the first is Hive's
_NO_DELIMITER = "\x1f"
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a ZIP archive; save it as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
    b"\x1f\x8b": "compressed with gzip; add .gz to its name",
    b"PAR1\x15": "Parquet; use read_parquet",
    **FAILED_DOWNLOADS,
}


class Header(NamedTuple):
    dialect: Dialect
    names: list[str]
    text: bytes  # the header row, if there is one
    end: int  # the offset at which the data rows begin
    is_spaced: bool  # a space follows each delimiter


class _Row(NamedTuple):
    line: re.Match[bytes]
    cells: list[str]  # up to the last that is not empty

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]


def encoding_of(file: File, given: str | None) -> str:
    with open_text(file) as stream:
        head = stream.read(32)
    for magic, kind in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise DataError(f"{file.name} is not CSV, but {kind}")
    # A byte order mark overrides the argument, which applies to all files.
    found = json.detect_encoding(head)
    return codecs.lookup(given if given and found == "utf-8" else found).name.removesuffix("-sig")


def read_top(stream: pa.NativeFile, options: Options) -> bytes:
    """Reads whole lines: those to skip, and enough others to tell the header from the rows."""
    top: bytes = b""
    lines = (options.skip_rows or 0) + _SAMPLE_ROWS
    while data := stream.read(max(len(top), _SAMPLE_BYTES)):
        top += data
        if parsing.count_lines(top) > lines or len(top) > MAX_ROW_BYTES:
            return top[: max(top.rfind(b"\n"), top.rfind(b"\r", 0, -1)) + 1] or top
    return top + b"\n"


def _sniffed_part(text: bytes) -> bytes:
    """Starts at the first line that has a delimiter, because a title would mislead the sniffer."""
    first = re.search(f"(?<![^\r\n])[^\r\n{_DELIMITERS}]*+[{_DELIMITERS}]".encode(), text)
    part = text[first.start() : first.end() + _SNIFFED_BYTES] if first else b""
    end = max(map(part.rfind, b"\r\n")) + 1 or max(map(part.rfind, _DELIMITERS.encode())) + 1
    return part[:end]


def _dialect(text: bytes, delimiter: str | None, options: Options) -> Dialect:
    sample = _sniffed_part(text)
    found, has_backslashes = ",", False
    if sample and (delimiter is None or (options.escape is None and b'\\"' in sample)):
        found, has_backslashes = parsing.sniff(sample)
    escape = options.escape or ("\\" if has_backslashes else options.quote)
    return Dialect(
        delimiter or found, options.quote, options.quote and escape, options.null_padding
    )


def _first_rows(text: bytes, dialect: Dialect) -> list[_Row]:
    """Parses the first rows that are not blank. They may have different numbers of cells."""
    lines = list(
        itertools.islice((r for r in dialect.rows(text) if r[1].strip(b" ")), _SAMPLE_ROWS)
    )
    if not lines:
        return []
    width = max(2, *(dialect.count_cells(line[1]) for line in lines))
    if width > MAX_COLUMNS:
        widest = max(lines, key=lambda line: dialect.count_cells(line[1]))
        cause = f"the row has {width:,} cells, and the limit is {MAX_COLUMNS:,}"
        raise BadTextError(widest.start(), cause)
    padded = dataclasses.replace(dialect, null_padding=True)
    table = padded.parse(text[: lines[-1].end()], width, range(width))
    rows = []
    for line, values in zip(lines, zip(*table.to_pydict().values(), strict=True), strict=True):
        cells = [value or "" for value in values]
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append(_Row(line, cells))
    return [row for row in rows if row.cells]


def _is_name(row: _Row, below: Sequence[_Row], n: int) -> bool:
    """Whether that cell is a word with only numbers, dates or booleans below it."""
    column = [cell.strip() for each in below for cell in each.cells[n : n + 1]]
    has_values = any(map(is_value, column)) and not any(map(is_word, column))
    return is_word(row.cells[n].strip()) and has_values


def _names_over_values(row: _Row, below: Sequence[_Row]) -> int:
    if any(map(is_value, row.filled)):
        return 0
    return sum(_is_name(row, below, n) for n in range(len(row.cells)))


def _count_titles(rows: Sequence[_Row]) -> int:
    """Counts title rows: single cells above a header that follows a gap or has numbers below it."""
    count = next((n for n, row in enumerate(rows) if len(row.filled) > 1), 0)
    header, titles = rows[count], rows[:count]
    if not titles or any(len(title.cells) >= len(header.cells) for title in titles):
        return 0
    is_set_apart = titles[-1].line.end() < header.line.start()
    if is_set_apart and not any(map(is_value, header.filled)):
        return count
    return count if _names_over_values(header, rows[count + 1 :]) else 0


def _check_one_column(text: bytes, first: _Row, dialect: Dialect) -> None:
    for delimiter in _DELIMITERS:
        other = dataclasses.replace(dialect, delimiter=delimiter)
        counts = collections.Counter(other.count_cells(r[1]) for r in other.rows(text) if r[1])
        if any(width > 1 and 2 * rows >= counts.total() for width, rows in counts.items()):
            raise BadTextError(
                first.line.start(),
                f"{first.filled[0][:60]!r} is one cell, but most lines have several, with the "
                f"delimiter {delimiter!r}. Pass skip_rows= if it is a title, or "
                'delimiter="" if the file has one column',
            )


def _check_rare_delimiters(rows: Sequence[_Row]) -> None:
    """For what seems to be one column. Text has spaces and colons, so those also need numbers."""
    for delimiter in _RARE_DELIMITERS if len(rows) > 1 else "":
        lines = [row.cells[0].split(delimiter.strip(" ") or None) for row in rows]
        if len(lines[0]) == 1 or any(len(line) != len(lines[0]) for line in lines):
            continue
        has_values = any(all(map(is_value, cells)) for cells in zip(*lines[1:], strict=True))
        if has_values or delimiter not in ": ":
            raise BadTextError(
                rows[0].line.start(),
                f"every line has {len(lines[0])} cells with the delimiter {delimiter!r}. Pass that "
                'as delimiter=, or delimiter="" if the file has one column',
            )


def _check_delimiter(rows: Sequence[_Row], dialect: Dialect) -> None:
    """Commas are common in names and numbers, so they may fit a file that has another delimiter."""
    for delimiter in ";\t" if dialect.delimiter == "," else "":
        other = dataclasses.replace(dialect, delimiter=delimiter)
        count, *others = {other.count_cells(row.line[1]) for row in rows}
        if count > 1 and not others and b'"' not in rows[0].line[1]:
            cause = f"both ',' and {delimiter!r} fit the rows. Pass delimiter= to choose"
            raise BadTextError(rows[0].line.start(), cause)


def _check_header(rows: Sequence[_Row]) -> None:
    cells = [cell.strip() for cell in rows[0].cells]
    if len(cells) == 1 and all(map(is_value, cells[0].split())):  # spaces may be its delimiter
        cells = cells[0].split()
    # A word above numbers shows that this is the header, whatever its other names are.
    has_name = any(_is_name(rows[0], rows[1:], n) for n in range(len(rows[0].cells)))
    values = [] if has_name else [cell for cell in cells if is_value(cell)]
    numbers = [str(number) for number in range(len(cells))]  # as pandas names columns
    if values and cells != ["", *numbers[:-1]] and (cells != numbers or len(cells) < 3):
        raise BadTextError(
            rows[0].line.start(),
            f"{values[0]!r} looks like a value, and not a column's name. Pass names= or "
            "header=False if the file has no header, skip_rows= if the header is further down, or "
            "header=True if this line is the header",
        )
    if len(rows) < 4:
        return
    is_set_apart = rows[0].line.end() < rows[1].line.start()
    is_one_column = all(len(row.cells) == 1 for row in rows)
    if _names_over_values(rows[1], rows[2:]) >= (1 if is_set_apart or is_one_column else 2):
        raise BadTextError(
            rows[1].line.start(),
            "the row has words where those below have numbers, like a second header. Pass "
            "skip_rows= to leave out lines (with names= to leave out this one too), or header=True "
            "if it is a row of data",
        )


def _header(text: bytes, delimiter: str | None, options: Options) -> Header:
    dialect = _dialect(text, delimiter, options)
    if not (rows := _first_rows(text, dialect)):
        return Header(dialect, options.names or [], b"", 0, False)
    if options.header is False or (options.names and not options.header):
        count = dialect.count_cells(rows[0].line[1])
        return Header(dialect, options.names or [f"column{n}" for n in range(count)], b"", 0, False)
    if options.skip_rows is None:
        rows = rows[_count_titles(rows) :]
    first = rows[0]
    if delimiter is None and dialect.count_cells(first.line[1]) == 1:
        _check_one_column(text, first, dialect)
        header = _header(text, _NO_DELIMITER, options)
        _check_rare_delimiters(rows)
        return header
    if delimiter is None:
        _check_delimiter(rows, dialect)
    if options.header is None:
        _check_header(rows)
    names = [cell.strip() or f"{UNNAMED}{n}" for n, cell in enumerate(first.cells)]
    is_spaced = len(names) > 1 and all(cell.startswith(" ") for cell in first.cells[1:])
    return Header(dialect, options.names or names, first.line[1], first.line.end(), is_spaced)


def find_header(top: bytes, options: Options, *, is_tsv: bool) -> Header:
    parsing.check_utf8(top)
    start = len(codecs.BOM_UTF8) if top.startswith(codecs.BOM_UTF8) else 0
    delimiter = _NO_DELIMITER if options.delimiter == "" else options.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?(\r\n?|\n)', top[start:]):  # a line that Excel obeys
        delimiter, start = delimiter or hint[1].decode(), start + hint.end()
    for line_end in itertools.islice(LINE_END.finditer(top), options.skip_rows or 0):
        start = line_end.end()
    if is_tsv and delimiter is None and re.match(rb"[^\r\n\t]*\t", top[start:]):
        delimiter = "\t"
    try:
        header = _header(top[start:], delimiter, options)
    except BadTextError as error:
        raise BadTextError(start + error.offset, str(error)) from None
    return header._replace(end=start + header.end)
