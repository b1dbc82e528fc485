"""Whole lines of JSON as Arrow, by pyarrow; and which line is to blame when that fails."""

import bisect
import contextlib
import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.json

# Python writes NaN and Infinity, which are no JSON, and which pyarrow may refuse. They pass through
# it as numbers that nobody has. A byte order mark is left in the middle by joining files.
_NAN, _INFINITY = 1.7976931348612345e308, 1.7976931348613579e308
_STAND_INS = {b"NaN": b"%a" % _NAN, b"Infinity": b"%a" % _INFINITY, b"\xef\xbb\xbf": b""}
_UP_TO_A_WORD = re.compile(
    rb'((?:"(?:[^"\\]++|\\.)*+"|[^"NI\xef]++)*+)(NaN|Infinity|\xef\xbb\xbf|.*)', re.DOTALL
)
_FIRST_LINE = re.compile(rb"[^\s\xef\xbb\xbf][^\r\n]*")


class BadLineError(Exception):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number  # from 0, within the text


def _with_stand_ins(text: bytes) -> bytes:
    parts = _UP_TO_A_WORD.split(text)
    parts[2::3] = map(_STAND_INS.get, parts[2::3], parts[2::3])
    return b"".join(parts)


def _restore(array: pa.Array) -> None:
    """In place, which only a parser's fresh result allows."""
    if pa.types.is_float64(array.type) and len(array):
        values = np.frombuffer(array.buffers()[1], np.float64, len(array))
        for stand_in, meant in ((_NAN, np.nan), (_INFINITY, np.inf), (-_INFINITY, -np.inf)):
            values[values == stand_in] = meant
        values[values == -_NAN] = np.nan
    elif pa.types.is_list(array.type):
        _restore(array.values)
    elif pa.types.is_struct(array.type):
        for number in range(array.type.num_fields):
            _restore(array.field(number))


def _parse_strictly(text: bytes, schema: pa.Schema | None) -> pa.RecordBatch:
    if (first := _FIRST_LINE.search(text)) is None:
        return pa.record_batch({})
    if not first[0].startswith(b"{"):  # some versions of pyarrow crash on a null here
        raise ValueError("it is no JSON object")
    table = pyarrow.json.read_json(
        pa.BufferReader(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**31 - 1)),
        pyarrow.json.ParseOptions(schema, None, "infer" if schema is None else "ignore"),
    )
    table.validate(full=True)  # and some let any bytes pass for text
    return table.combine_chunks().to_batches()[0]


def parse(text: bytes, schema: pa.Schema | None = None) -> pa.RecordBatch:
    """The columns of that schema, or all that there are. Raises ValueError."""
    try:
        return _parse_strictly(text, schema)
    except ValueError:
        if not any(word in text for word in _STAND_INS):
            raise
    batch = _parse_strictly(_with_stand_ins(text), schema)
    for column in batch.columns:
        _restore(column)
    return batch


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
        f"{'.'.join(path)!r} has {_word_for(new)}, where earlier rows have {_word_for(known)}"
    )


def _widened(schema: pa.Schema, text: bytes) -> tuple[pa.Schema, pa.RecordBatch]:
    batch = parse(text)
    return pa.schema(_merged(pa.struct(schema), pa.struct(batch.schema))), batch


def _syntax_fault(line: bytes) -> str | None:
    try:
        text = line.decode("utf-8-sig").rstrip()
        value, _ = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    except UnicodeDecodeError as error:
        return f"its byte {error.start + 1} is not UTF-8"
    except json.JSONDecodeError as error:
        if error.pos == len(text):
            return "the object is cut short, or goes on over several lines, which JSON Lines cannot"
        return f"{error.msg.removesuffix(' at')} at column {error.colno}"
    return None if isinstance(value, dict) else f"it is no JSON object, but {text:.40}"


def _blame(schema: pa.Schema, text: bytes) -> BadLineError:
    lines = text.splitlines(keepends=True)

    def fault_in(schema: pa.Schema, lines: list[bytes]) -> str | None:
        try:
            _widened(schema, b"".join(lines))
        except ValueError as error:
            return re.sub(r"^JSON parse error: | in row \d+", "", str(error)).strip()
        return None

    numbers = range(len(lines))
    bad = bisect.bisect(numbers, False, key=lambda n: bool(fault_in(schema, lines[: n + 1])))
    with contextlib.suppress(ValueError):
        schema, _ = _widened(schema, b"".join(lines[:bad]))
    cause = _syntax_fault(lines[bad]) or fault_in(schema, [lines[bad]])
    return BadLineError(bad, cause or str(fault_in(schema, lines[: bad + 1])))


def survey(schema: pa.Schema, text: bytes) -> tuple[pa.Schema, pa.RecordBatch]:
    """The schema that holds these rows too, and the rows in types of their own."""
    # pyarrow reads objects that span lines, but only until one is cut by the end of a chunk.
    if (first := _FIRST_LINE.search(text)) and (cause := _syntax_fault(first[0])):
        raise BadLineError(len(text[: first.end()].splitlines()) - 1, cause)
    try:
        return _widened(schema, text)
    except ValueError:
        raise _blame(schema, text) from None
