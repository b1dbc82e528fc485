"""The first pass over JSON files. It finds the columns, and cuts the text into chunks."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence

from headrace import _core
from headrace._errors import DataError
from headrace._formats.text_files import TEXT_BYTES, Span, Text, open_text, skip
from headrace._io.files import File

EXCERPT_BYTES = 20


def _encoding_of(file: File) -> str:
    with open_text(file) as stream:
        return json.detect_encoding(stream.read(4)).removesuffix("-sig")


def _lines_and_columns(source: Text, offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The line and column at each of some rising offsets. Only errors pay for counting lines."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), True)
    line, column, start = 1, 1, 0
    with open_text(*source) as stream:
        for end in offsets:
            for at in range(start, end, TEXT_BYTES):
                size = min(TEXT_BYTES, end - at)
                text = decoder.decode(stream.read(size), at + size == end).replace("\ufeff", "")
                line += text.count("\n")
                column = len(text) - text.rfind("\n") if "\n" in text else column + len(text)
            start = end
            yield line, column


class FileScan:
    """One file's way through a survey."""

    def __init__(self, scan: _core.JsonMetadataScan, file: File) -> None:
        self._scan = scan
        self._text = Text(file, file.attempt(lambda: _encoding_of(file)))
        self._held = bytearray()  # the start of a row
        self._offset = 0  # of what is held
        self._spans: list[Span] = []
        scan.begin()

    def _bad_row(self, start: int, fault: int, cause: str) -> DataError:
        offsets = [self._offset + start, self._offset + fault]
        (first, _), (line, column) = _lines_and_columns(self._text, offsets)
        place = f"column {column}"
        if text := self._held[fault : fault + EXCERPT_BYTES].decode(errors="replace"):
            place += f", at {text!r}"
        if line != first:
            cause = f"the object that begins here is cut short or invalid: {cause}"
            place = f"line {line}, {place}"
        return DataError(f"{self._text.file.name}, line {first}: {cause} ({place})")

    def _add(self, data: bytes) -> None:
        # A chunk ends with a line where it can. Saved states depend on these boundaries.
        end = len(self._held) + (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1 or len(data))
        self._held += data
        rows, used, fault, cause = self._scan.read(memoryview(self._held)[:end], not data)
        if cause:
            raise self._bad_row(used, fault, cause)
        if rows:
            self._spans.append(Span(self._text, self._offset, self._offset + used, rows))
        del self._held[:used]
        self._offset += used

    def run(self) -> list[Span]:
        """If reading fails it may be called again, and no row is counted twice."""
        with open_text(*self._text) as stream:
            skip(stream, self._offset + len(self._held))
            while data := stream.read(TEXT_BYTES):
                self._add(data)
        self._add(b"")
        return self._spans
