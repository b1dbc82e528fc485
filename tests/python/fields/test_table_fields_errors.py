"""What a table refuses, and how it names or skips a row that cannot be batched."""

import datetime as dt
import gc
import sys

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from support import each


def table_of(column, fields=None):
    data = pa.table({"id": np.arange(len(column)), "x": column})
    return hr.from_arrow(data).with_fields(**(fields or {}))


def text(*values):
    return pa.array(values, pa.binary()).view(pa.string())


def encoded(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), values, safe=False)


# In each, row 2 is the bad one.
BAD_ROWS = {
    "null": ([1, 2, None, 4], {}, "'x', row 2: it is null, which int64 cannot hold"),
    "null bool": ([True, True, None, True], {}, "'x', row 2: it is null"),
    "null in a list": ([[1], None, [2, None], []], {}, "'x', row 2: it is null"),
    "null struct": ([{"a": 1}, {"a": 1}, None, {"a": 1}], {}, "'x.a', row 2: it is null"),
    "padded null": ([[1], [], [2, None], []], {"x": hr.Pad(0)}, "'x', row 2: it is null"),
    "too large": ([1, 2, 300, 4], {"x": hr.Values("uint8")}, "'x', row 2: .* not fit in uint8"),
    "fraction": ([1, 2, 2.5, 4], {"x": hr.Values("int64")}, "'x', row 2: .* not fit in int64"),
    "NaN": ([1, 2, np.nan, 4], {"x": hr.Values("int8")}, "'x', row 2: it is NaN.*a fill"),
    "unknown id": ([1, 1, 2**62 + 1, 1], {"x": hr.Codes([1])}, f"row 2: {2**62 + 1} is not"),
    "unknown": (list("aaéa"), {"x": hr.Codes(["a"])}, "'x', row 2: 'é' is not among"),
    "long unknown": (["a", "a", "a" + "é" * 99, "a"], {"x": hr.Codes(["a"])}, "'x', row 2: 'aé"),
    "unknown number": ([1, 1, 5, 1], {"x": hr.Codes([1])}, "'x', row 2: 5 is not among"),
    "index": (encoded([0, 0, 1, 0], ["a"]), {}, "'x', row 2: its index 1 is not in"),
    "negative index": (encoded([0, 0, -1, 0], ["a"]), {}, "'x', row 2: its index -1 is not in"),
    "not UTF-8": (text(b"a", b"", b"\xc3", b"b"), {}, "'x', row 2: it is not valid UTF-8"),
}


@each("case", BAD_ROWS)
def test_a_bad_row_is_named_with_its_column(case):
    column, fields, message = case
    table = table_of(column, fields)
    with pytest.raises(hr.DataError, match=message):
        list(hr.Loader(table, 4, shuffle=True, seed=1, num_workers=2))
    with pytest.raises(hr.DataError, match=message):
        table[2]
    assert table[3]["id"] == 3


@each("case", BAD_ROWS)
def test_a_bad_row_can_be_skipped(case):
    loader = hr.Loader(table_of(*case[:2]), 4, num_workers=2, on_error="skip")
    assert [batch["id"].tolist() for batch in loader] == [[0, 1, 3]]
    assert len(loader.stats().skipped) == 1


@pytest.mark.parametrize("output", ["numpy", "torch", "arrow"])
def test_rows_that_are_bad_in_different_columns_are_all_skipped(anywhere, output):
    data = pa.table({"a": [0, 999, 2, 3, 999, 999, 6], "b": list("kk?kk?k")})
    table = hr.from_arrow(data).with_fields(a=hr.Values("int8"), b=hr.Codes(["k"]))
    loader = hr.Loader(table, 2, on_error="skip", output=output, **anywhere)
    assert [batch["a"].tolist() for batch in loader] == [[0], [3], [6]]
    assert len(loader.stats().skipped) == 4


def test_text_is_valid_just_where_python_can_decode_it():
    edges = [0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    tails = [b"", b"\x80", b"\xbf\x80", b"\x80a"]
    values = [
        b"12345678"[: lead % 9] + bytes([lead, second]) + tail
        for lead in (0x61, 0x80, 0xC1, 0xC2, 0xDF, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5, 0xF8)
        for second in edges
        for tail in tails
    ]
    wanted = [value.decode() for value in values if "\ufffd" not in value.decode(errors="replace")]
    loader = hr.Loader(table_of(text(*values)), len(values), num_workers=0, on_error="skip")
    assert [batch["x"] for batch in loader] == [wanted]


def test_bad_json_is_quoted_with_its_column():
    table = table_of([{"a": "1"}, {"a": "{oops"}], {"x.a": hr.Json()})
    with pytest.raises(hr.DataError, match=r"column 'x\.a': '\{oops' is not JSON"):
        list(hr.Loader(table, 2))


UNION = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2])] * 2)
UNBATCHABLE = {
    "unions": UNION,
    "unions in lists": pa.ListArray.from_arrays([0, 1, 2], UNION),
    "unions in structs": pa.StructArray.from_arrays([UNION], ["u"]),
    "intervals": pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval()),
    "run-end encoded": pa.RunEndEncodedArray.from_arrays([2], [5]),
}


@pytest.mark.parametrize("name", UNBATCHABLE)
def test_a_type_that_cannot_be_batched_is_refused_and_the_rest_can_be_selected(name):
    table = table_of(UNBATCHABLE[name])
    with pytest.raises(hr.DataError, match=f"column 'x'.* {name.split()[0]}.*select the other"):
        list(hr.Loader(table))
    assert [batch["id"].tolist() for batch in hr.Loader(table.select(["id"]), 2)] == [[0, 1]]


@each(
    "case",
    {
        "numbers of text": (["a"], hr.Values("int8"), "no numbers"),
        "fill of text": (["a"], hr.Values(fill=0), "no numbers"),
        "fill too large": (pa.array([1], pa.int8()), hr.Values(fill=300), "cannot hold"),
        "fill of a list": ([1], hr.Values(fill=[1]), "not one number"),
        "fill of no time": ([dt.date.min], hr.Values(fill="soon"), "cannot pad or fill date32"),
        "fill too late": (pa.nulls(1, pa.timestamp("ns")), hr.Values(fill="9999"), "cannot pad or"),
        "complex": ([1], hr.Values("complex64"), "cannot give complex64"),
        "bfloat16": ([1], hr.Values("bfloat16"), "cannot give bfloat16 with output='numpy'"),
        "padded scalars": ([1], hr.Pad(0), "no lists"),
        "padded text": ([["a"]], hr.Pad(0), "no numbers"),
        "pad that does not fit": ([[1]], hr.Pad(0.5), "cannot hold"),
        "JSON of numbers": ([1], hr.Json(), "no JSON text"),
        "other categories": ([1], hr.Codes(["a"]), "the categories are not"),
        "fractions": ([1], hr.Codes([1.5]), "the categories are not"),
        "unknown that is none": (["a"], hr.Codes(unknown="b"), "unknown should be"),
        "codes of unions": (UNION, hr.Codes(), "cannot be categories"),
    },
)
def test_a_field_that_does_not_suit_its_column_is_refused(case):
    column, field, message = case
    with pytest.raises(hr.DataError, match=f"column 'x'.*{message}"):
        list(hr.Loader(table_of(column, {"x": field})))


@each(
    "columns",
    {
        "members": {"x": pa.StructArray.from_arrays([[1], [2]], ["a", "a"])},
        "a dot": {"x": [{"a": 1}], "x.a": ["b"]},
    },
)
def test_two_parts_of_one_name_are_refused(columns):
    with pytest.raises(hr.DataError, match=r"2 columns or members named 'x\.a'"):
        hr.from_arrow(pa.table(columns))[0]


def test_offsets_that_fall_are_refused_before_any_batch():
    offsets = pa.py_buffer(np.int32([0, 9, 2]))
    column = pa.Array.from_buffers(
        pa.list_(pa.int64()), 2, [None, offsets], children=[pa.array([1, 2])]
    )
    with pytest.raises(hr.DataError, match=r"'x'.*out of bounds"):
        iter(hr.Loader(table_of(column)))


def test_dictionaries_that_pyarrow_cannot_join_are_named():
    chunks = [encoded(range(100), [f"{k}.{i}" for i in range(100)]) for k in range(2)]
    table = table_of(pa.chunked_array(chunks)).take(np.arange(200)[::-1])
    with pytest.raises(ValueError, match="column 'x': cannot join"):
        pa.table(table)


@pytest.mark.parametrize("output", ["numpy", "torch", "arrow"])
def test_batches_and_failures_leak_nothing(output):
    def use():
        rows = [{"s": "text", "l": [[1.5], None], "t": dt.date.min, "j": "[1]"}] * 39
        table = table_of([*rows, {"t": dt.date.min, "j": "{"}], {"x.j": hr.Json()})
        assert len(list(hr.Loader(table.take(range(39)), 2, num_workers=0, output=output))) == 20
        for bad in (table, table_of([1] * 39 + [None]), table_of(UNION)):
            with pytest.raises(hr.DataError):
                bad[len(bad) - 1]

    def held(rounds):
        for _ in range(rounds):
            use()
        gc.collect()
        sys._clear_type_cache()  # it keeps the names that C looks up
        return np.array([sys.getallocatedblocks(), pa.total_allocated_bytes()])

    before = held(5)
    blocks, arrow_bytes = held(40) - before
    assert arrow_bytes <= 0
    assert blocks < 40
