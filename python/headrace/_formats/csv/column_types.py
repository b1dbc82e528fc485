"""Finds the type that holds all the strings of a CSV column, and converts them to it."""

import bisect
import contextlib
import decimal
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from headrace._table.values import arrays

# These are null among numbers, dates and booleans. In a column of text they are text.
_MISSING = ["NA", "N/A", "n/a", "<NA>", "NaN", "nan", "-nan", "NaT", "NULL", "null", "None", r"\N"]
_MISSING += ["#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"]

_MINUS = "\u2212"
_GAPS = "\u00a0\u202f\u2019"  # between thousands, whatever the decimal mark is
_THOUSANDS = {".": f"[,{_GAPS}]", ",": f"[.{_GAPS}]"}
_DATE = r"\d{4}-\d\d-\d\d"
_CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
_PLAIN_INTEGER = r"-?(0|[1-9]\d{0,14})"
_PLAIN_FLOAT = rf"{_PLAIN_INTEGER}(\.\d+)?([eE][-+]?\d\d?)?"

_NUMBERS = (pa.int64(), pa.uint64(), pa.float64())
_OTHERS = {
    pa.bool_(): "(?i:true|false)",
    pa.date32(): _DATE,
    **{pa.timestamp(unit): f"{_DATE}({_CLOCK})?" for unit in ("us", "ns")},
    **{
        pa.timestamp(unit, "UTC"): rf"{_DATE}{_CLOCK}(Z|[-+]\d\d(:?\d\d)?)" for unit in ("us", "ns")
    },
}


def _number(mark: str) -> str:
    """A leading zero, or a plus before an integer, belongs to an id or a telephone number."""
    whole = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}({_THOUSANDS[mark]}\d{{3}})+)"
    exponent = r"([eE][-+]?\d+)"
    real = rf"({whole}[{mark}]\d*|[{mark}]\d+){exponent}?|{whole}{exponent}|(?i:inf|infinity)"
    return f"[-{_MINUS}]?{whole}|[-+{_MINUS}]?({real})"


_VALUE = re.compile("|".join([_number("."), _number(","), r"\d+", *_OTHERS.values()]))


def is_value(cell: str) -> bool:
    """Whether the cell is a number, date or boolean, and so probably not a column's name."""
    return bool(_VALUE.fullmatch(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and cell not in _MISSING and not is_value(cell)


def _matches(strings: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(strings, f"^(?:{pattern})$")


def _all(strings: pa.Array, pattern: str) -> bool:
    # Most patterns fail at once, so a few strings are tried first.
    if not all(re.fullmatch(pattern, each) for each in strings[:2].to_pylist() if each):
        return False
    return not _matches(strings, pattern).false_count


def without(strings: pa.Array, words: Sequence[str]) -> pa.Array:
    is_null = pc.is_in(strings, pa.array(words, strings.type))
    return pc.if_else(is_null, None, strings) if is_null.true_count else strings


def _trim(strings: pa.Array) -> pa.Array:
    return without(pc.utf8_trim_whitespace(strings), ["", *_MISSING])


def _normalise(strings: pa.Array, mark: str) -> pa.Array:
    """Rewrites numbers in the form that Arrow parses. Other strings are unchanged."""
    plain = pc.replace_substring_regex(strings, _THOUSANDS[mark], "")
    plain = pc.replace_substring(pc.replace_substring(plain, mark, "."), _MINUS, "-")
    return pc.if_else(_matches(strings, _number(mark)), plain, strings)


def _fits(strings: pa.Array, kind: pa.DataType) -> bool:
    try:
        strings[:16].cast(kind)  # a cast goes on after a failure, and each is slow
        strings.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _float_holds(number: str) -> bool:
    """Whether float64 will do. Fractions may be rounded, but written-out integers must be exact."""
    value = float(number)
    digits, has_exponent, _ = number.lower().partition("e")
    if has_exponent:
        return math.isfinite(value) and (value != 0 or float(digits) == 0)
    return abs(value) < 2**53 or decimal.Decimal(number) == value


def _number_types(strings: pa.Array, mark: str, kinds: list[pa.DataType]) -> list[pa.DataType]:
    if not kinds or not _all(strings, _number(mark)):
        return []
    plain = _normalise(strings, mark) if not _all(strings, r"-?\d+") else strings
    large = plain.filter(pc.match_substring_regex(plain, r"^[-+]?\d{16}|[eE][-+]?\d{3}"))
    is_float = pa.float64() in kinds and all(_float_holds(each.as_py()) for each in large)
    return [kind for kind in kinds if (is_float if kind == pa.float64() else _fits(plain, kind))]


class Converter(NamedTuple):
    """Converts a column's strings to values."""

    type: pa.DataType
    mark: str | None = None  # the decimal mark; if set, thousands may be separated too
    is_plain: bool = False  # the column has only numbers that a cast converts as they are

    def convert(self, strings: pa.Array) -> pa.Array:
        if strings.type == self.type == pa.string() and self.mark is None:
            return strings
        if pa.types.is_null(self.type):
            return pa.nulls(len(strings))
        values = self._cast(strings)
        if self.type in (pa.float32(), pa.float64()) and (is_nan := pc.is_nan(values)).true_count:
            return pc.if_else(is_nan, None, values)
        return values

    def _cast(self, strings: pa.Array) -> pa.Array:
        if self.mark != ",":
            with contextlib.suppress(pa.ArrowInvalid):
                return strings.cast(self.type)
            with contextlib.suppress(pa.ArrowInvalid):
                return _trim(strings).cast(self.type)
        strings = _trim(strings)
        return (_normalise(strings, self.mark) if self.mark else strings).cast(self.type)

    def first_invalid_row(self, strings: pa.Array) -> int | None:
        def has_invalid(last: int) -> bool:
            try:
                self.convert(strings[: last + 1])
            except pa.ArrowInvalid:
                return True
            return False

        rows = range(len(strings))
        return bisect.bisect(rows, False, key=has_invalid) if has_invalid(len(rows)) else None


def convert_all(converters: Sequence[Converter], columns: Sequence[pa.Array]) -> list[pa.Array]:
    """Casts the plain columns in one call, because a worker waits for the GIL after each call."""
    plain = {str(n): each.type for n, each in enumerate(converters) if each.is_plain}
    cast = {}
    if plain and len(columns[0]):
        strings = pa.table({name: columns[int(name)] for name in plain})
        values = strings.to_reader().cast(pa.schema(plain)).read_all()
        cast = dict(zip(plain, arrays.whole_columns(values), strict=True))
    return [
        cast[str(n)] if str(n) in cast else each.convert(column)
        for n, (each, column) in enumerate(zip(converters, columns, strict=True))
    ]


class Candidates:
    """The types that hold every string of a column so far, with the best first."""

    def __init__(self) -> None:
        self.numbers = {mark: list(_NUMBERS) for mark in _THOUSANDS}
        self.marks: set[str] = set()  # the points and commas in its numbers
        self._others = list(_OTHERS)
        self._has_strings = self._has_values = False
        self._is_plain = True

    def add(self, strings: pa.Array) -> None:
        if strings.null_count == len(strings) or not (self._others or any(self.numbers.values())):
            return
        self._has_strings = True
        if self._add_plain(strings):
            return
        self._is_plain = False
        strings = _trim(strings).drop_null()
        if not len(strings) or self._add_plain(strings):
            return
        self._has_values = True
        self._others = [k for k in self._others if _all(strings, _OTHERS[k]) and _fits(strings, k)]
        for mark, kinds in self.numbers.items():
            self.numbers[mark] = _number_types(strings, mark, kinds)
        if any(self.numbers.values()):
            self.marks |= {mark for mark in ".," if pc.match_substring(strings, mark).true_count}

    def _add_plain(self, strings: pa.Array) -> bool:
        """A fast path for ordinary numbers. Returns False if the strings have another form."""
        if _all(strings, _PLAIN_INTEGER):
            is_signed = pc.starts_with(strings, "-").true_count
            for kinds in self.numbers.values():
                kinds[:] = [kind for kind in kinds if not (is_signed and kind == pa.uint64())]
        elif _all(strings, _PLAIN_FLOAT):
            self.numbers["."] = [kind for kind in self.numbers["."] if kind == pa.float64()]
            self.numbers[","] = _number_types(strings, ",", self.numbers[","])
            if "." not in self.marks and pc.match_substring(strings, ".").true_count:
                self.marks.add(".")
        else:
            return False
        self._has_values, self._others = True, []
        return True

    @property
    def possible_marks(self) -> list[str]:
        """The decimal marks that fit its numbers. It is empty if the choice makes no difference."""
        return [mark for mark, kinds in self.numbers.items() if kinds and self.marks]

    def converter(self, mark: str) -> Converter:
        if not self._has_values:
            return Converter(pa.string() if self._has_strings else pa.null())
        if kinds := self.numbers[mark]:
            return Converter(kinds[0], mark, self._is_plain and mark == ".")
        return Converter(self._others[0] if self._others else pa.string())
