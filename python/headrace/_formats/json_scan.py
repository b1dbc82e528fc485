"""The first pass over JSON files. It finds the columns, and cuts the text into chunks."""

import codecs
import io
import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._formats.text_files import TEXT_BYTES, Span, Text, open_text, skip
from headrace._io.files import File
from headrace._table.json_type import JSON

EXCERPT_BYTES = 20
NULL_BYTES = 4  # about what a row takes in a column that it lacks


class FileSurvey(NamedTuple):
    spans: list[Span]
    columns: tuple[int, ...]  # the numbers of the fields that the file has


class Survey(NamedTuple):
    fields: list[pa.Field]
    files: list[FileSurvey]
    sizes: dict[str, int]  # about what each column takes in memory


def _encoding_of(file: File) -> str:
    with open_text(file) as stream:
        return json.detect_encoding(stream.read(4)).removesuffix("-sig")


def _places(file: File, encoding: str, offsets: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The line and column at each of some rising offsets. Only errors pay for counting lines."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), True)
    line, column, start = 1, 1, 0
    with open_text(file, encoding) as stream:
        for end in offsets:
            for at in range(start, end, TEXT_BYTES):
                size = min(TEXT_BYTES, end - at)
                text = decoder.decode(stream.read(size), at + size == end).replace("\ufeff", "")
                line += text.count("\n")
                column = len(text) - text.rfind("\n") if "\n" in text else column + len(text)
            start = end
            yield line, column


class _Reading:
    """One file's way through a survey."""

    def __init__(self, survey: _core.JsonMetadataScan, file: File) -> None:
        self._survey = survey
        self._file = file
        self._held = bytearray()  # the start of a row
        self._offset = 0  # of what is held
        self._ranges: list[tuple[int, int, int]] = []
        survey.begin()

    def _bad_row(self, encoding: str, start: int, fault: int, cause: str) -> DataError:
        offsets = [self._offset + start, self._offset + fault]
        (first, _), (line, column) = _places(self._file, encoding, offsets)
        place = f"column {column}"
        if text := self._held[fault : fault + EXCERPT_BYTES].decode(errors="replace"):
            place += f", at {text!r}"
        if line != first:
            cause = f"the object that begins here is cut short or invalid: {cause}"
            place = f"line {line}, {place}"
        return DataError(f"{self._file.name}, line {first}: {cause} ({place})")

    def _add(self, data: bytes, encoding: str) -> None:
        # A chunk ends with a line where it can. Saved states depend on these boundaries.
        end = len(self._held) + (data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1 or len(data))
        self._held += data
        rows, used, fault, cause = self._survey.read(memoryview(self._held)[:end], not data)
        if cause:
            raise self._bad_row(encoding, used, fault, cause)
        if rows:
            self._ranges.append((self._offset, self._offset + used, rows))
        del self._held[:used]
        self._offset += used

    def finish(self) -> list[Span]:
        """If reading fails it may be called again, and no row is counted twice."""
        encoding = _encoding_of(self._file)
        with open_text(self._file, encoding) as stream:
            skip(stream, self._offset + len(self._held))
            while data := stream.read(TEXT_BYTES):
                self._add(data, encoding)
        self._add(b"", encoding)
        text = Text(self._file, encoding, self._offset)
        return [Span(text, *each) for each in self._ranges]


def survey_files(files: Sequence[File], chosen: Sequence[str] | None) -> Survey:
    """A column's type holds its values in all of the files."""
    survey = _core.JsonMetadataScan()
    for name in chosen or ():
        survey.choose(name)
    found = []
    for file in files:
        spans = file.attempt(_Reading(survey, file).finish)
        found.append(FileSurvey(spans, tuple(survey.present())))
    fields = [f.with_type(JSON) if f.type == JSON.storage_type else f for f in pa.schema(survey)]
    rows = sum(span.rows for each in found for span in each.spans)
    sizes = {
        field.name: size + NULL_BYTES * (rows - values)
        for field, (values, size) in zip(fields, survey.totals(), strict=True)
    }
    return Survey(fields, found, sizes)
