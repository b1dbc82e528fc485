"""Parses UTF-8 CSV text into rows of strings. DuckDB finds the dialect, and does the parsing."""

import codecs
import contextlib
import ctypes
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from headrace import _core

MAX_ROW_BYTES = 64 << 20
LINE_END = re.compile(rb"\r\n?|\n")

# os.memfd_create is missing from some builds of Python, such as conda's. PyDLL keeps the GIL.
_LIBC = ctypes.PyDLL(None, use_errno=True)
_SETTINGS: dict[str, str | bool | int | float | list[str]] = {
    "threads": 1,  # only the calling thread, so that forking is safe
    "async_threads": 0,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "enable_external_file_cache": False,  # one path stands for many texts
}
_FEWER_CELLS = "null_padding=True if rows may lack cells at their end"
_MORE_CELLS = "names= and header=True if the header does not name every column"
_BAD_QUOTE = (
    'a quoted cell is never closed, or goes on after its closing quote. Pass quote="" if quotes '
    'are ordinary characters in this file, or escape="\\\\" if a backslash escapes them'
)


class BadTextError(Exception):
    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset  # of a byte on the bad line


def count_lines(text: bytes) -> int:
    if b"\r" not in text:
        return text.count(b"\n")
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def check_utf8(text: bytes) -> None:
    try:
        text.decode()
    except UnicodeDecodeError as error:
        raise BadTextError(
            error.start,
            f"the byte 0x{text[error.start]:02x} is not UTF-8. Pass the file's encoding, such as "
            'encoding="cp1252" for Excel in Western Europe and the Americas',
        ) from None


@functools.cache
def _database(_process: int) -> duckdb.DuckDBPyConnection:
    """One database per process, kept because opening it takes as long as parsing megabytes."""
    return duckdb.connect(config=_SETTINGS)


@functools.cache
def _idle_connections(_process: int) -> list[duckdb.DuckDBPyConnection]:
    return []


@contextlib.contextmanager
def _connection() -> Iterator[duckdb.DuckDBPyConnection]:
    """It is used again unless it fails, because setting one up releases the GIL many times."""
    idle = _idle_connections(os.getpid())
    try:
        connection = idle.pop()
    except IndexError:
        connection = _database(os.getpid()).cursor()
        connection.execute("set enable_progress_bar = false")
    try:
        yield connection
    except BaseException:
        connection.close()
        raise
    idle.append(connection)


@contextlib.contextmanager
def _as_file(text: bytes) -> Iterator[str]:
    """The path of a file in memory. It makes few calls that release the GIL."""
    if (descriptor := _LIBC.memfd_create(b"headrace-csv", 1)) < 0:  # CLOEXEC
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        # DuckDB drops one BOM, which must not be a cell's.
        _core.write_at(descriptor, ((0, codecs.BOM_UTF8), (len(codecs.BOM_UTF8), text)))
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.ftruncate(descriptor, 0)  # a child that was forked meanwhile has the descriptor too
        _LIBC.close(descriptor)


def _query(select: str, function: str, text: bytes, **options: object) -> pa.Table:
    options |= {"comment": "", "max_line_size": len(text) + 64, "buffer_size": len(text) + 128}
    named = ", ".join(f"{name} = ${name}" for name in options)
    try:
        with _as_file(text) as path, _connection() as connection:
            sql = f"select {select} from {function}('{path}', {named})"
            return connection.sql(sql, params=options).to_arrow_table()
    except duckdb.OutOfMemoryException:
        raise MemoryError(f"parsing {len(text):,} bytes of CSV") from None
    except RuntimeError as error:
        if str(error) == "Query interrupted":  # DuckDB raises this for Ctrl-C
            raise KeyboardInterrupt from None
        raise


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    escape: str
    null_padding: bool

    @functools.cached_property
    def _patterns(self) -> tuple[bytes, bytes]:
        """The patterns of a quoted cell, and of a row without its line end.

        They follow DuckDB's parser: a quote counts only at the start of a cell, or after one space.
        """
        if not self.quote:
            return b"(?!)", rb"[^\r\n]*+"
        d, q, e = (re.escape(each) for each in (self.delimiter, self.quote, self.escape))
        within, escaped = (f"[^{q}]*+", q + q) if e == q else (f"[^{q}{e}]*+", f"{e}(?s:.)")
        opens = f"(?:(?<![^{d}\r\n])|(?<= )(?<![^{d}\r\n] ))"
        # Before Python 3.11.5, a group that repeats possessively has to be atomic to be right.
        quoted = f"{q}(?<={opens}{q}){within}(?>{escaped}{within})*+{q}(?= *(?![^{d}\r\n]))"
        return quoted.encode(), f"(?>[^{q}\r\n]++|{quoted}|(?!{opens}){q})*+".encode()

    def count_cells(self, row: bytes) -> int:
        return re.sub(self._patterns[0], b"", row).count(self.delimiter.encode()) + 1

    def rows(self, text: bytes) -> Iterator[re.Match[bytes]]:
        """Yields each whole row or blank line, up to an unclosed quote. Group 1 has no line end."""
        pattern, at = re.compile(b"(%s)(?:\r\n?|\n)" % self._patterns[1]), 0
        while row := pattern.match(text, at):
            yield row
            at = row.end()

    def end_of_rows(self, text: bytes) -> int:
        """Where the last whole row ends. The text begins with a row, and may end within one."""
        text = text.removesuffix(b"\r")  # it may be half of a line end
        if not self.quote or self.quote.encode() not in text:
            return max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
        found = re.match(b"(?>%s[\r\n])*+" % self._patterns[1], text)
        return found.end() if found else 0

    def pieces(self, stream: pa.NativeFile, size: int) -> Iterator[bytes]:
        """Yields the text in runs of whole rows. An error's offset is in the next piece."""
        pending = b""
        while data := stream.read(max(min(len(pending), MAX_ROW_BYTES + 1 - len(pending)), size)):
            pending += data
            if end := self.end_of_rows(pending):
                yield pending[:end]
                pending = pending[end:]
            elif len(pending) > MAX_ROW_BYTES:
                limit = f"the limit of {MAX_ROW_BYTES >> 20} MiB"
                raise BadTextError(0, f"the row is longer than {limit}, or {_BAD_QUOTE}")
        if not self.end_of_rows(pending + b"\n"):
            raise BadTextError(0, _BAD_QUOTE)
        if pending:
            yield pending

    def without_last(self, pieces: Iterator[bytes], count: int) -> Iterator[bytes]:
        """Yields the pieces without the last `count` rows. Empty rows are not counted."""
        pending, blank = b"", f" {self.delimiter}".encode()
        try:
            for piece in pieces:
                pending += piece
                starts = [row.start() for row in self.rows(pending + b"\n") if row[1].strip(blank)]
                if len(starts) >= count and (end := starts[-count]):
                    yield pending[:end]
                    pending = pending[end:]
        except BadTextError:
            if pending:
                yield pending  # so that the error comes at its own line
            raise

    def _parse(self, text: bytes, line_end: str, width: int, wanted: Sequence[int]) -> pa.Table:
        return _query(
            "*" if list(wanted) == list(range(width)) else ", ".join(f"c{n}" for n in wanted),
            "read_csv",
            text,
            auto_detect=False,
            header=False,
            parallel=False,
            columns={f"c{n}": "VARCHAR" for n in range(width)},
            delim=self.delimiter,
            quote=self.quote,
            escape=self.escape,
            new_line=line_end,
            null_padding=self.null_padding,
            allow_quoted_nulls=width > 1,  # writers tell a lone empty cell from a blank line by ""
        )

    def parse(self, text: bytes, width: int, wanted: Sequence[int]) -> pa.Table:
        """Parses the wanted cells of whole rows. A blank line is a row only in a single column."""
        text += b"" if text.endswith((b"\n", b"\r")) else b"\n"
        line_end = r"\r\n" if text.endswith(b"\r\n") else r"\n" if text.endswith(b"\n") else r"\r"
        if not self.null_padding:  # with padding, a line of spaces would be a row
            with contextlib.suppress(duckdb.InvalidInputException):
                return self._parse(text, line_end, width, wanted)
        # DuckDB takes one kind of line end at a time, and no line of spaces.
        even = b"\n".join(r[1] if width == 1 or r[1].strip(b" ") else b"" for r in self.rows(text))
        try:
            return self._parse(even + b"\n", r"\n", width, wanted)
        except duckdb.InvalidInputException as error:
            raise self._explain(str(error), text) from None

    def _explain(self, message: str, text: bytes) -> BadTextError:
        number = re.search(r"Error on Line: (\d+)", message)
        row = next(itertools.islice(self.rows(text), int(number[1]) - 1 if number else 0, None))
        if counts := re.search(r"(?m)^Expected Number of Columns: (\d+) Found: (\d+)$", message):
            width, found = map(int, counts.groups())
            advice = 'delimiter="" if each line is one cell' if width == 1 else _MORE_CELLS
            cause = (
                f"the row has {'fewer' if found < width else 'more'} cells than the table has "
                f"columns ({width}), with the delimiter {self.delimiter!r}. Pass skip_rows= or "
                "skip_footer= to leave out lines above or below the table, or "
                f"{_FEWER_CELLS if found < width else advice}"
            )
        else:
            cause = _BAD_QUOTE if "unterminated quote" in message else message.partition("\n")[0]
        return BadTextError(
            row.start(), f"{cause}. It begins {row[1][:60].decode(errors='ignore')!r}"
        )


def sniff(text: bytes) -> tuple[str, bool]:
    """Returns the delimiter of these lines, and whether a backslash escapes quotes.

    DuckDB's other guesses are not used: a wrong comment prefix or line count to skip drops rows,
    and a quote may first come after the sample. With errors ignored, the first line has most say.
    """
    lines = LINE_END.sub(b"\n", text)
    first = lines.partition(b"\n")[0]
    # Damaged rows can defeat it. The first line alone then decides, and parsing names the bad one.
    for sample in (lines, first + b"\n"):
        with contextlib.suppress(duckdb.InvalidInputException):
            found = _query("*", "sniff_csv", sample, all_varchar=True, ignore_errors=True)
            delimiter, escape = found["Delimiter"][0].as_py(), found["Escape"][0].as_py()
            if delimiter.encode() in first:
                return delimiter, escape == "\\" and b'\\"' in text
    return ",", False
