"""categories() is indexed by the codes that a batch has."""

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from headrace._table import class_names
from support import each

NAMES = ["zebra", "ant", "moth"]


def table_of(column, field=None):
    return hr.from_arrow(pa.table({"x": column})).with_fields(x=field)


def codes_of(table):
    (batch,) = hr.Loader(table, len(table), num_workers=0)
    return batch["x"].tolist()


def with_names(column, path=()):
    field = class_names.attached(pa.field("x", column.type), {path: NAMES})
    return hr.from_arrow(pa.table([column], pa.schema([field])))


@each(
    "case",
    {
        "offset": (hr.Codes({"a": 1, "b": 2}), [None, "a", "b"]),
        "gaps": (hr.Codes({"b": 3, "a": 0}), ["a", None, None, "b"]),
        "shared": (hr.Codes({"a": 0, "b": 0}), ["a"]),
        "negative": (hr.Codes({"a": -100, "b": 0}), {-100: "a", -1: None, 0: "b"}),
        "minus one": (hr.Codes({"a": -1, "b": 0}), {-1: "a", 0: "b"}),
        "huge": (hr.Codes({"a": 2**62, "b": 0}), {-1: None, 0: "b", 2**62: "a"}),
        "unknown code": (hr.Codes(["a"], unknown=2), ["a", None, None]),
        "unknown category": (hr.Codes(["?", "a"], unknown="?"), ["?", "a"]),
        "unknown as null": (hr.Codes(["a"], unknown=-1), ["a"]),
        "None": (hr.Codes([None, "a", "b"]), [None, "a", "b"]),
    },
)
def test_given_categories_stand_at_their_codes(case):
    field, wanted = case
    table = table_of(["a", "b"], field)
    assert table.categories("x") == wanted
    assert wanted[codes_of(table)[0]] == "a"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_is_null_and_the_two_zeros_are_one_category(dtype):
    column = pa.array(np.array([2, np.nan, -np.nan, -0.0, 0, 9], dtype), mask=np.arange(6) == 5)
    table = table_of(column, hr.Codes())
    assert (codes_of(table), table.categories("x")) == ([1, -1, -1, 0, 0, -1], [0, 2])
    assert codes_of(table_of(column, hr.Codes([None], unknown=5))) == [5, 0, 0, 5, 5, 0]


def test_nan_among_the_categories_is_the_code_of_nulls_too():
    assert codes_of(table_of([0.0, -np.nan, None], hr.Codes([-0.0, np.nan]))) == [0, 1, 1]
    assert codes_of(table_of(["a", None], hr.Codes(["a", np.nan]))) == [0, 1]


@pytest.mark.parametrize("field", [None, hr.Values("int8"), hr.Codes()])
def test_class_names_are_indexed_by_the_stored_numbers(field):
    table = with_names(pa.array([2, 1, -1])).with_fields(x=field)
    assert (codes_of(table), table.categories("x")) == ([2, 1, -1], NAMES)


def test_classes_can_be_given_new_codes_by_name_or_by_number():
    table = with_names(pa.array([2, 1, 0, -1, None]))
    by_name = table.with_fields(x=hr.Codes(["moth", "ant", "other"], unknown="other"))
    assert codes_of(by_name) == [0, 1, 2, -1, -1]
    assert by_name.categories("x") == ["moth", "ant", "other"]
    by_number = table.with_fields(x=hr.Codes([2, 1, 0, -1]))
    assert (codes_of(by_number), by_number.categories("x")) == ([0, 1, 2, 3, -1], [2, 1, 0, -1])


def test_members_within_lists_have_class_names():
    table = with_names(pa.array([[{"tags": [2, 0]}]]), ("tags",))
    assert (table[0], table.categories("x.tags")) == ({"x": [{"tags": [2, 0]}]}, NAMES)


def test_a_code_beyond_int64_is_refused():
    for arguments in [({"a": 2**63},), (["a"], -(2**63) - 1)]:
        with pytest.raises(ValueError, match="should fit in int64"):
            hr.Codes(*arguments)
