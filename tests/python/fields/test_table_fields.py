"""Every option of Values, Codes, Pad and Json on a table's columns and on their members."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch

import headrace as hr
from support import assert_same, each

WORDS = pa.array(["pear", "fig", None, "pear", "apple"])
TOKENS = pa.array([[1, 2, 3], None, [4]], pa.list_(pa.int32()))


def batch_of(column, field=None, output="numpy", **fields):
    table = hr.from_arrow(pa.table({"x": column})).with_fields(x=field, **fields)
    (batch,) = hr.Loader(table, len(table), num_workers=0, output=output)
    return batch


def column_of(column, field=None, output="numpy", **fields):
    return batch_of(column, field, output, **fields)["x"]


def encoded(indices, values, kind="int8"):
    return pa.DictionaryArray.from_arrays(pa.array(indices, kind), values)


@pytest.mark.parametrize("dtype", [np.float32, "float32", torch.float32, np.dtype("f4")], ids=repr)
def test_a_dtype_may_be_named_in_any_way_and_floats_take_nulls(dtype):
    assert_same(column_of([1, None], hr.Values(dtype)), np.array([1, np.nan], np.float32))


@each(
    "case",
    {
        "integer": ([1, None], hr.Values(fill=-5), np.array([1, -5])),
        "float": ([1.5, None], hr.Values(fill=0), np.array([1.5, 0])),
        "bool": ([False, None], hr.Values(fill=True), np.array([False, True])),
        "converted": ([True, None], hr.Values("int8", -1), np.array([1, -1], np.int8)),
        "decimal": ([Decimal("1.5"), None], hr.Values(fill=2), np.array([1.5, 2])),
        "null": (pa.nulls(2), hr.Values(fill=3), np.array([3, 3])),
        "null as floats": (pa.nulls(1), hr.Values("float32"), np.array([np.nan], np.float32)),
        "fixed list": (
            pa.array([[1, None], None], pa.list_(pa.int64(), 2)),
            hr.Values(fill=9),
            np.array([[1, 9], [9, 9]]),
        ),
        "dictionary": (encoded([1, None, 0], [10, 20]), hr.Values(fill=0), np.array([20, 0, 10])),
    },
)
def test_a_fill_takes_the_place_of_nulls(case):
    column, field, wanted = case
    assert_same(column_of(column, field), wanted)


@pytest.mark.parametrize(
    ("kind", "fill", "wanted"),
    [
        (pa.timestamp("ms"), np.datetime64("NaT"), np.array(["NaT"], "M8[ms]")),
        (pa.timestamp("ms"), "1970-01-01T00:00:02", np.array([2000], "M8[ms]")),
        (pa.timestamp("s", "UTC"), dt.datetime.fromtimestamp(60, dt.UTC), np.array([60], "M8[s]")),
        (pa.date32(), dt.date(1970, 1, 3), np.array([2], "M8[D]")),
        (pa.time32("s"), dt.time(0, 1), np.array([60], "m8[s]")),
        (pa.duration("ms"), dt.timedelta(seconds=1), np.array([1000], "m8[ms]")),
        (pa.duration("ms"), 5, np.array([5], "m8[ms]")),
    ],
    ids=str,
)
def test_times_are_filled_with_times_or_counts(kind, fill, wanted):
    found = column_of(pa.nulls(1, kind), hr.Values(fill=fill))
    assert_same(found, wanted)


def test_a_time_with_a_dtype_is_its_count():
    assert_same(column_of(pa.array([3], pa.date32()), hr.Values("float32")), np.float32([3]))


def test_values_decode_a_dictionary_of_strings():
    assert column_of(WORDS.dictionary_encode(), hr.Values()) == WORDS.to_pylist()


def test_the_values_of_a_struct_go_to_the_numbers_that_have_no_field():
    column = [{"a": 1, "b": "text", "c": {"d": None, "e": 2}}, {"c": {"d": 4}}]
    batch = column_of(column, hr.Values("int8", -1), **{"x.c.e": hr.Values(fill=0)})
    inner = {"d": np.int8([-1, 4]), "e": np.array([2, 0])}
    assert_same(batch, {"a": np.int8([1, -1]), "b": ["text", None], "c": inner})


def test_an_arrow_batch_has_nulls_only_where_there_is_no_fill():
    column = [{"a": 1, "b": 1.5, "c": "x"}, {}]
    fields = {"x.a": hr.Values("int8", 0), "x.c": hr.Codes()}
    found = column_of(column, output="arrow", **fields)
    assert found.type == pa.struct({"a": pa.int8(), "b": pa.float64(), "c": pa.int64()})
    assert found.to_pylist() == [{"a": 1, "b": 1.5, "c": 0}, {"a": 0, "b": None, "c": None}]


@pytest.mark.parametrize("is_dictionary", [False, True])
@each(
    "case",
    {
        "list": (hr.Codes(["fig", "apple", "plum", "pear"]), [3, 0, -1, 3, 1]),
        "array": (hr.Codes(np.array(["fig", "apple", "pear"])), [2, 0, -1, 2, 1]),
        "mapping": (hr.Codes({"fig": 7, "apple": 7, "pear": -100}), [-100, 7, -1, -100, 7]),
        "unknown code": (hr.Codes(["fig"], unknown=99), [99, 0, -1, 99, 99]),
        "unknown category": (hr.Codes(["fig", "?"], unknown="?"), [1, 0, -1, 1, 1]),
        "none": (hr.Codes([], unknown=0), [0, 0, -1, 0, 0]),
    },
)
def test_codes_follow_the_categories_that_are_given(case, is_dictionary):
    field, wanted = case
    column = WORDS.dictionary_encode() if is_dictionary else WORDS
    assert_same(column_of(column, field), np.array(wanted))


def test_a_null_has_the_code_of_none_if_that_is_a_category():
    field = hr.Codes(["apple", None, "fig", "pear"])
    collated = hr.collate(field)(WORDS.to_pylist())
    assert column_of(WORDS, field).tolist() == collated.tolist() == [3, 2, 1, 3, 0]


def test_a_column_of_only_nulls_takes_any_categories():
    assert column_of(pa.nulls(2), hr.Codes(["a", "b"])).tolist() == [-1, -1]


@pytest.mark.parametrize(
    "values",
    [[30, 10], [0.5, 0.25], [True, False], [b"\xff", b""], [dt.date(2001, 1, 1), dt.date.min]],
    ids=str,
)
def test_categories_need_not_be_strings(values):
    assert column_of(values, hr.Codes()).tolist() == [1, 0]
    assert column_of(values, hr.Codes(values)).tolist() == [0, 1]


def test_the_dictionaries_of_all_chunks_share_their_codes(anywhere):
    chunks = [encoded([1, 0, None], ["b", "a", "unused"]), encoded([0, 1, 2], ["c", None, "b"])]
    table = hr.from_arrow(pa.table({"x": pa.chunked_array(chunks)}))
    assert table.categories("x") == ["b", "a", "unused", "c"]
    found = [batch["x"].tolist() for batch in hr.Loader(table, 2, **anywhere)]
    assert found == [[1, 0], [-1, 3], [-1, 0]]


def test_there_may_be_more_categories_than_one_chunk_can_index():
    chunks = [encoded(range(100), [f"{k}.{i}" for i in range(100)]) for k in range(30)]
    assert column_of(pa.chunked_array(chunks)).tolist() == list(range(3000))


@each(
    "case",
    {
        "right": (hr.Pad(0), np.int32([[1, 2, 3], [0, 0, 0], [4, 0, 0]])),
        "left": (hr.Pad(-1, side="left"), np.int32([[1, 2, 3], [-1, -1, -1], [-1, -1, 4]])),
        "multiple": (hr.Pad(0, multiple_of=2), np.int32([[1, 2, 3, 0], [0] * 4, [4, 0, 0, 0]])),
        "truncated": (hr.Pad(0, max_length=2), np.int32([[1, 2], [0, 0], [4, 0]])),
        "dtype": (hr.Pad(0.5, dtype="float16", max_length=1), np.float16([[1], [0.5], [4]])),
        "codes": (
            hr.Pad(9, of=hr.Codes([4, 1], unknown=2), dtype="uint8"),
            np.uint8([[1, 2, 2], [9, 9, 9], [0, 9, 9]]),
        ),
    },
)
def test_padding_takes_every_option_on_a_column_or_a_member(case):
    field, wanted = case
    assert_same(column_of(TOKENS, field), wanted)
    assert_same(column_of(TOKENS, field, "torch"), torch.from_numpy(wanted))
    struct = pa.StructArray.from_arrays([TOKENS], ["ids"])
    assert_same(column_of(struct, **{"x.ids": field}), {"ids": wanted})


def test_a_mask_follows_its_column_even_within_a_struct():
    column = pa.StructArray.from_arrays([[["b", "a"], ["a"]], [1, 2]], ["words", "n"])
    field = hr.Pad(-100, of=hr.Codes(), mask="seen")
    wanted = {
        "words": np.array([[1, 0], [0, -100]]),
        "seen": np.array([[True, True], [True, False]]),
        "n": np.array([1, 2]),
    }
    assert_same(column_of(column, **{"x.words": field}), wanted)


def test_lists_that_are_all_empty_are_padded_to_no_width():
    batch = batch_of([[], []], hr.Pad(0, multiple_of=8, mask="m"))
    assert_same(batch, {"x": np.zeros((2, 0), np.int64), "m": np.zeros((2, 0), bool)})


def test_lists_of_vectors_are_padded_with_whole_vectors():
    column = pa.array([[[1, 2]], []], pa.list_(pa.list_(pa.int8(), 2)))
    wanted = {"x": np.int8([[[1, 2]], [[7, 7]]]), "m": np.array([[True], [False]])}
    assert_same(batch_of(column, hr.Pad(7, mask="m")), wanted)


def test_lists_of_dictionaries_and_of_times_are_padded():
    column = pa.ListArray.from_arrays([0, 2, 3], encoded([1, None, 0], ["a", "b"]))
    assert column_of(column, hr.Pad(5)).tolist() == [[1, -1], [0, 5]]
    spans = pa.array([[1], []], pa.list_(pa.duration("s")))
    assert_same(column_of(spans, hr.Pad(0)), np.array([[1], [0]], "m8[s]"))


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.large_binary(), pa.string_view(), pa.json_()], ids=str
)
def test_json_is_parsed(kind):
    column = pa.array(['{"a": [1, "é"]}', None, "2.5"]).cast(kind)
    assert column_of(column, hr.Json()) == [{"a": [1, "é"]}, None, 2.5]


def test_json_is_parsed_in_dictionaries_lists_and_members():
    assert column_of(encoded([0, 0], ["[1]"]), hr.Json()) == [[1], [1]]
    assert column_of([["1", "{}"], None], hr.Json()) == [[1, {}], None]
    assert column_of([{"a": "1", "b": "1"}], **{"x.a": hr.Json()}) == {"a": [1], "b": ["1"]}
    assert column_of(pa.nulls(1), hr.Json()) == [None]


def tensors(permutation):
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=permutation)
    flat = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(5 * 24, dtype=np.float32)), 24)
    return pa.ExtensionArray.from_storage(kind, flat)


@pytest.mark.parametrize("permutation", [None, [0, 1, 2], [1, 0, 2], [2, 0, 1]], ids=str)
def test_tensors_have_their_logical_shape(permutation):
    column = tensors(permutation)[1:]
    wanted = np.arange(24, 120, dtype=np.float32).reshape(4, 2, 3, 4)
    wanted = wanted.transpose(0, *(1 + axis for axis in permutation or range(3)))
    assert wanted.shape == column.to_numpy_ndarray().shape
    assert_same(column_of(column), wanted)
    found = column_of(column, hr.Values("int16"), "torch")
    assert_same(found.numpy(), wanted.astype(np.int16))
    assert column_of(column, output="arrow").equals(column.storage.cast(pa.list_(pa.float32(), 24)))


def test_tensors_keep_their_shape_within_lists_and_structs():
    inner = tensors(None)
    wanted = inner.to_numpy_ndarray()
    lists = pa.ListArray.from_arrays([0, 3, 5], inner)
    assert [each.tolist() for each in column_of(lists)] == [
        wanted[:3].tolist(),
        wanted[3:].tolist(),
    ]
    padded = np.concatenate([wanted, np.zeros((1, 2, 3, 4))]).reshape(2, 3, 2, 3, 4)
    assert column_of(lists, hr.Pad(0)).tolist() == padded.tolist()
    assert column_of(pa.StructArray.from_arrays([inner], ["t"]))["t"].tolist() == wanted.tolist()


def test_each_of_ten_thousand_columns_can_have_a_field():
    names = [f"c{n}" for n in range(10_000)]
    table = hr.from_arrow(pa.table(list(np.arange(10_000)[:, None]), names))
    row = table.with_fields(x=hr.Stack(names), **dict.fromkeys(names, hr.Values("int16")))[0]
    assert row.pop("x").tolist() == list(row.values()) == list(range(10_000))
