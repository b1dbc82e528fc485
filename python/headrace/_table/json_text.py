"""Whole lines of JSON as Arrow.

pyarrow parses them if it can. Depending on its version, it refuses NaN, Infinity and lines of over
a megabyte, and it never says which line is bad. Then Python's slower parser reads the same text.
"""

import bisect
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

_FIRST_LINE = re.compile(rb"[^\s\xef\xbb\xbf][^\r\n]*")
_BARE_NULL = re.compile(rb"[}\r\n]\s*null")
_GAP = re.compile("[ \t\ufeff]*")  # joining files leaves byte order marks, and drops newlines
_DECODER = json.JSONDecoder()
_TYPES = {
    type(None): pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    list: pa.list_(pa.null()),
    dict: pa.struct([]),
}


class BadLineError(ValueError):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number  # from 0, within the text


def _word_for(kind: pa.DataType) -> str:
    words = {"string": "a string", "bool": "a boolean", "list": "an array", "struct": "an object"}
    return words.get(str(kind).partition("<")[0], "a number")


def _merged(known: pa.DataType, new: pa.DataType, path: Sequence[str] = ()) -> pa.DataType:
    if pa.types.is_timestamp(new):  # pyarrow's guess
        new = pa.string()
    is_first = pa.types.is_null(known)
    if pa.types.is_struct(new) and (is_first or pa.types.is_struct(known)):
        members = {} if is_first else {member.name: member.type for member in known}
        for member in new:
            before = members.get(member.name, pa.null())
            members[member.name] = _merged(before, member.type, (*path, member.name))
        return pa.struct(members.items())
    if pa.types.is_list(new) and (is_first or pa.types.is_list(known)):
        return pa.list_(_merged(known if is_first else known.value_type, new.value_type, path))
    if is_first or pa.types.is_null(new) or known == new:
        return new if is_first else known
    if {known, new} == {pa.int64(), pa.float64()}:
        return pa.float64()
    raise ValueError(
        f"{'.'.join(path)!r} has {_word_for(new)}, where earlier values have {_word_for(known)}"
    )


def _by_pyarrow(text: bytes, schema: pa.Schema | None) -> pa.RecordBatch:
    first = _FIRST_LINE.search(text)
    if not (first and first[0].startswith(b"{")):  # some versions crash on a null here
        raise ValueError("no object")
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**31 - 1)),
        pyarrow.json.ParseOptions(schema, None, "infer" if schema is None else "ignore"),
    )
    table.validate(full=True)  # and some let any bytes pass for text
    return table.combine_chunks().to_batches()[0]


def _fault(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"its byte {error.start + 1} is not UTF-8"
    if isinstance(error, UnicodeEncodeError):
        return f"a string has {error.object[error.start]!a}, which is half of a surrogate pair"
    if isinstance(error, json.JSONDecodeError):
        if error.pos >= len(error.doc.rstrip()):
            return "the object is cut short, or goes on over several lines, which JSON Lines cannot"
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return str(error)


def _objects(text: bytes) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with the number of its line."""
    for number, raw in enumerate(text.splitlines()):
        try:
            line, at = raw.decode(), 0
            while (gap := _GAP.match(line, at)) and (at := gap.end()) < len(line):
                if line[at] != "{":
                    raise ValueError(
                        f"column {at + 1} begins no JSON object, but {line[at:][:40]!r}"
                    )
                row, at = _DECODER.raw_decode(line, at)
                yield number, row
        except (ValueError, RecursionError) as error:
            raise BadLineError(number, _fault(error)) from None


def _column(values: list[Any], kind: pa.DataType | None, path: Sequence[str] = ()) -> pa.Array:
    """Of that type, or of its own. pyarrow.array alone would take true for 1.0."""
    found = pa.null()
    if kind is None:
        for each in dict.fromkeys(map(type, values)):
            found = _merged(found, _TYPES[each], path)
    outer = found if kind is None else kind
    if not pa.types.is_nested(outer):
        try:
            return pa.array(values, outer)
        except (OverflowError, pa.ArrowInvalid):  # integers that are too large, as pyarrow has them
            return pa.array(np.array(values, float), mask=np.array([v is None for v in values]))
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_list(outer):
        lists = [value or () for value in values]
        offsets = pa.array(itertools.accumulate(map(len, lists), initial=0), pa.int32())
        elements = list(itertools.chain.from_iterable(lists))
        inner = _column(elements, None if kind is None else kind.value_type, path)
        return pa.ListArray.from_arrays(offsets, inner, mask=nulls)
    rows = [value or {} for value in values]
    if kind is None:
        members = dict.fromkeys(itertools.chain.from_iterable(rows))
    else:
        members = {member.name: member.type for member in kind}
    if not members:
        return pa.array(values, outer)
    columns = [_column([r.get(n) for r in rows], k, (*path, n)) for n, k in members.items()]
    return pa.StructArray.from_arrays(columns, list(members), mask=nulls)


def _batch(rows: list[dict[str, Any]], schema: pa.Schema | None) -> pa.RecordBatch:
    if not rows:
        return pa.record_batch({})
    kind = None if schema is None else pa.struct(schema)
    return pa.RecordBatch.from_struct_array(_column(rows, kind))


def parse(text: bytes, schema: pa.Schema) -> pa.RecordBatch:
    """Those columns of a text that was surveyed."""
    try:
        return _by_pyarrow(text, schema)
    except ValueError:
        return _batch([row for _, row in _objects(text)], schema)


def _widened(schema: pa.Schema, batch: pa.RecordBatch) -> tuple[pa.Schema, pa.RecordBatch]:
    return pa.schema(_merged(pa.struct(schema), pa.struct(batch.schema))), batch


def _survey_slowly(schema: pa.Schema, text: bytes) -> tuple[pa.Schema, pa.RecordBatch]:
    numbered = list(_objects(text))
    rows = [row for _, row in numbered]

    def fault_up_to(last: int) -> str:
        try:
            _widened(schema, _batch(rows[: last + 1], None))
        except (ValueError, OverflowError, RecursionError) as error:
            return _fault(error)
        return ""

    try:
        return _widened(schema, _batch(rows, None))
    except (ValueError, OverflowError, RecursionError):
        bad = bisect.bisect(range(len(rows)), False, key=lambda last: bool(fault_up_to(last)))
    raise BadLineError(numbered[bad][0], fault_up_to(bad))


def survey(schema: pa.Schema, text: bytes) -> tuple[pa.Schema, pa.RecordBatch]:
    """The schema that holds these rows too, and the rows in types of their own."""
    # pyarrow reads objects that span lines, but only until one is cut by the end of a chunk.
    if first := _FIRST_LINE.search(text):
        next(_objects(text[: first.end()]), None)
    try:
        batch = _by_pyarrow(text, None)
        # Some versions take a line that is only a null for a row of nulls.
        if all(column.null_count for column in batch.columns) and _BARE_NULL.search(text):
            raise ValueError("no object")
        return _widened(schema, batch)
    except (ValueError, RecursionError):
        return _survey_slowly(schema, text)
