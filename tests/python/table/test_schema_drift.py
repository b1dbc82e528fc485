"""Parts whose schemas differ: the files of a dataset, joined tables, and the results of map."""

import datetime
import decimal
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import headrace as hr
from support import each

NUMBERS = [pa.int8(), pa.uint8(), pa.int32(), pa.uint32(), pa.int64(), pa.float32(), pa.float64()]
TEXTS = [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())]
TIMES = [pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in ("UTC", "+00:00")]
DECIMALS = [pa.decimal128(5, 2), pa.decimal128(20, 0), pa.int64()]


def draw_form(draw, depth=0):
    """What a column means: a list of the types that it may have, a list of forms, or a dict."""
    choice = draw.randrange(4 if depth > 1 else 7)
    if choice < 4:
        return tuple([NUMBERS, TEXTS, TIMES, DECIMALS][choice])
    if choice == 4:
        return [draw_form(draw, depth + 1)]
    return {name: draw_form(draw, depth + 1) for name in "abc"}


def draw_type(draw, form):
    if isinstance(form, dict):
        names = draw.sample(list(form), draw.randint(1, len(form)))
        return pa.struct({name: draw_type(draw, form[name]) for name in names})
    if isinstance(form, list):
        return draw.choice([pa.list_, pa.large_list])(draw_type(draw, form[0]))
    return pa.null() if draw.random() < 0.1 else draw.choice(form)


def draw_value(draw, kind):
    if kind == pa.null() or draw.random() < 0.15:
        return None
    if pa.types.is_struct(kind):
        return {member.name: draw_value(draw, member.type) for member in kind}
    if pa.types.is_nested(kind):
        return [draw_value(draw, kind.value_type) for _ in range(draw.randrange(3))]
    number = draw.randrange(100)
    if kind in TIMES:
        return datetime.datetime(2020, 1, 1, 0, 0, 0, number * 1000, datetime.UTC)
    if pa.types.is_decimal(kind):
        return decimal.Decimal(number).scaleb(-kind.scale)
    return str(number) if kind in TEXTS else number / 4 if pa.types.is_floating(kind) else number


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def from_parquet(folder, parts):
    for number, part in enumerate(parts):
        pq.write_table(part, folder / f"{number}.parquet", row_group_size=4)
    return hr.read_parquet(folder)


def from_arrow_files(folder, parts, compression="uncompressed"):
    for number, part in enumerate(parts):
        pa.feather.write_feather(part, folder / f"{number}.arrow", compression=compression)
    return hr.read_arrow(folder)


WAYS = {
    "parquet": from_parquet,
    "mapped": from_arrow_files,
    "compressed": lambda folder, parts: from_arrow_files(folder, parts, "zstd"),
    "concat": lambda _, parts: hr.concat(map(hr.from_arrow, parts)),
}


@each("join", WAYS)
@pytest.mark.parametrize("seed", range(25))
def test_parts_that_have_drifted_keep_every_value(tmp_path, join, seed):
    draw = random.Random(seed)
    forms, parts = {name: draw_form(draw) for name in "uvwx"}, []
    for number in range(3):
        schema = pa.schema([("id", pa.int64()), *draw_type(draw, forms)])
        rows = [
            {f.name: draw_value(draw, f.type) for f in schema} | {"id": number} for _ in range(9)
        ]
        parts.append(pa.Table.from_pylist(rows, schema).slice(2))
    expected = without_nulls([row for part in parts for row in part.to_pylist()])
    table, order = join(tmp_path, parts), draw.sample(range(21), 21)
    for same, rows in [(table, range(21)), (table.take(order), order)]:
        found = pa.table(same)
        found.validate(full=True)
        assert without_nulls(found.to_pylist()) == [expected[row] for row in rows]
    (batch,) = hr.Loader(table, 21, output="arrow")
    assert batch["id"].to_pylist() == [row["id"] for row in expected]


def one_column(*columns):
    return [pa.table({"id": range(len(column)), "v": column}) for column in columns]


@each(
    "pair",
    {
        "text and numbers": (["1"], [1]),
        "text and bytes": (["a"], [b"a"]),
        "bools and numbers": ([True], [2]),
        "decimals and floats": ([decimal.Decimal("0.1")], [0.1]),
        "zone and none": (pa.array([1], TIMES[0]), pa.array([1], pa.timestamp("ms"))),
        "members": ([{"a": [1]}], [{"a": ["1"]}]),
    },
)
@each("join", WAYS)
def test_a_conflict_names_both_parts(tmp_path, join, pair):
    with pytest.raises(hr.DataError, match=r"'v' is .*(2\.\w+|table 2), and .*(1\.\w+|table 1);"):
        join(tmp_path, one_column([None], *pair))


@each(
    "pair",
    {
        "an id among floats": ([2**53 + 1], [0.5]),
        "a sign among hashes": ([-1], pa.array([2**63], pa.uint64())),
        "a year among nanoseconds": ([datetime.datetime.max], pa.array([1], pa.timestamp("ns"))),
        "at depth": ([[{"a": 2**53 + 1}]], [[{"a": 0.5}]]),
    },
)
@each("join", WAYS)
def test_a_value_that_the_wider_type_would_change_is_an_error(tmp_path, join, pair):
    with pytest.raises(hr.DataError, match=r"'v' of .*(0\.\w+|table 0).* not fit"):
        list(hr.Loader(join(tmp_path, one_column(*pair))))


@each("join", WAYS)
def test_hashes_that_pandas_gave_two_types_keep_their_values(tmp_path, join):
    table = join(tmp_path, one_column([2**63 - 1], pa.array([2**64 - 1], pa.uint64())))
    assert [int(row["v"]) for row in table] == [2**63 - 1, 2**64 - 1]


@each("join", WAYS)
def test_categorical_and_plain_text_have_the_same_codes(tmp_path, join):
    parts = [*one_column(pa.array(["b"]).dictionary_encode(), ["a", "b"]), pa.table({"id": [0]})]
    table = join(tmp_path, parts)
    assert [row["v"] for row in table] == ["b", "a", "b", None]
    assert [row["v"] for row in table.with_fields(v=hr.Codes())] == [1, 0, 1, -1]


def test_the_shards_of_a_data_frame_have_its_values(tmp_path):
    frame = pd.DataFrame({"n": [1, 2, 3, 4], "text": ["a", "b", None, None]})
    frame.iloc[:2].to_parquet(tmp_path / "a.parquet")
    gaps = pd.DataFrame({"n": [np.nan, 4], "text": np.nan, "none": np.nan}, [7, 3])
    gaps.to_parquet(tmp_path / "b.parquet", row_group_size=1)
    table = pa.table(hr.read_parquet(tmp_path))
    assert table.schema.field("none").type == pa.float64()
    assert table.to_pydict() == {
        "n": [1, 2, None, 4],
        "text": [*"ab", None, None],
        "none": [None] * 4,
    }
    assert hr.read_parquet(tmp_path / "b.parquet", "__index_level_0__")[0]["__index_level_0__"] == 7


def test_a_chosen_column_may_be_in_only_some_files(tmp_path):
    from_parquet(tmp_path, [pa.table({"id": [0]}), *one_column([0.5])])
    assert pa.table(hr.read_parquet(tmp_path, ["v"]))["v"].to_pylist() == [None, 0.5]


def test_files_without_a_column_in_common_are_no_dataset(tmp_path):
    with pytest.raises(hr.DataError, match=r"1\.parquet has the columns \['b'\].*0\.parquet"):
        from_parquet(tmp_path, [pa.table({"a": [0]}), pa.table({"b": [0]})])


def mapped(early, late):
    """A table whose last row is in another call of the function than its first."""
    numbers = hr.from_arrow(pa.table({"i": np.arange(4097)}))

    def function(batch):
        values = early if batch["i"][0].as_py() == 0 else late
        return {"y": values * len(batch) if isinstance(values, list) else values.repeat(len(batch))}

    return numbers.map(function).take([4096])


@each(
    "pair",
    {
        "a new key": ([{"a": 1}], [{"a": 1, "b": 2}]),
        "a lost key": ([[{"a": 1, "b": 2}]], [[{"a": 1}]]),
        "a float for a bool": ([False], [0.3]),
        "a bool for an integer": ([2], [True]),
        "text for a number": ([1], ["007"]),
        "a number for text": (["a"], [7]),
        "a fraction": ([[1]], [[0.5]]),
        "more digits": (np.float32([1]), np.float64([0.1])),
        "a long integer": ([0.5], [2**53 + 1]),
        "a finer time": (np.array([1], "M8[s]"), np.array([1], "M8[ms]")),
        "a value after nulls": ([None], [1]),
    },
)
def test_map_refuses_later_values_that_the_first_type_would_change(pair):
    with pytest.raises(hr.DataError, match=r"'y' as .* rows from 4096.* fixed type"):
        mapped(*pair)[0]


@each(
    "pair",
    {
        "an integer for a float": ([0.5], [3]),
        "a null": (["a"], [None]),
        "an empty list": ([[{"a": 1}]], [[]]),
        "keys in another order": ([{"a": 1, "b": "x"}], [{"b": "y", "a": 2}]),
        "a small hash": ([[2**64 - 1]], [[2**63 - 1]]),
        "JSON": ([[{"a": 1}, {"b": 2}]], [[{"c": [1, "x"]}]]),
    },
)
def test_map_keeps_later_values_that_fit(pair):
    assert pa.table(mapped(*pair))["y"].to_pylist() == pair[1]


def test_dicts_that_differ_come_back_as_they_were_given():
    values = [{"city": "Paris"}, {"n": 1}, {"n": 2.5}, None]
    table = hr.from_arrow(pa.table({"i": range(4)}))
    frame = pd.DataFrame({"y": values, "i": range(4)})
    made = [table.with_columns(y=values), table.with_columns(y=frame.y), hr.from_arrow(frame)]
    for same in [*made, table.map(lambda _: {"y": values})]:
        assert json.dumps([row["y"] for row in same]) == json.dumps(values)
    images = table.with_columns(y=[{"bytes": b"x"}, {"path": "a"}] * 2)  # which JSON cannot hold
    assert images[1]["y"] == {"bytes": None, "path": "a"}


NOON = datetime.datetime(2020, 1, 1, 12)


@each(
    "values",
    {
        "dates and times": [NOON.date(), NOON],
        "times and numbers": [NOON, 5],
        "zones": [NOON, NOON.replace(tzinfo=datetime.UTC)],
        "booleans and floats": [0.5, True],
        "text and bytes": ["a", b"a"],
        "keys that are numbers": [{1: 2}, {3: 4}],
    },
)
def test_a_list_whose_values_would_change_is_refused(values):
    with pytest.raises(hr.DataError, match="column 'y'"):
        hr.from_arrow({"y": values})


def test_lists_of_timestamps_arrays_and_mixed_json_keep_their_values():
    columns = {
        "t": [pd.Timestamp(1), pd.Timestamp(2)],
        "a": [np.eye(2), np.ones((2, 2))],
        "j": ["text", [{"a": 1}]],
    }
    (batch,) = hr.Loader(hr.from_arrow(columns), 2)
    assert batch["t"].view(np.int64).tolist() == [1, 2]
    np.testing.assert_array_equal(batch["a"], columns["a"])
    assert batch["j"] == columns["j"]


def from_json(path, *rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return hr.read_jsonl(path)


@each(
    "values",
    {
        "messages": ([{"role": "user"}], [{"role": "bot", "name": "x"}]),
        "arguments": ({"city": "Oslo"}, {"temp": 2.5, "city": "Rome"}),
        "numbers": ({"n": 1}, {"n": 2.5}),
        "a null": ({"a": "x"}, None),
    },
)
def test_joined_json_comes_as_it_was_written(tmp_path, values):
    parts = [from_json(tmp_path / f"{n}.jsonl", {"id": n, "v": v}) for n, v in enumerate(values)]
    table = hr.concat([*parts, from_json(tmp_path / "last.jsonl", {"id": 2})])
    assert json.dumps([row["v"] for row in table]) == json.dumps([*values, None])


def test_json_is_parsed_for_pandas_and_stays_json_through_map(tmp_path):
    chats = [[{"role": "user"}]] * 1100 + [[{"role": "bot", "name": "x"}, {"role": "user"}]]
    table = from_json(tmp_path / "a.jsonl", *({"m": chat} for chat in chats))
    counted = table.map(lambda batch: {"n": batch.to_pandas()["m"].map(len)})
    assert counted[1100]["n"] == 2
    cut = table.map(lambda batch: {"first": [chat[:1] for chat in batch["m"].to_pylist()]})
    assert cut[1100]["first"] == chats[1100][:1]
    with pytest.raises(ValueError, match="holds JSON; use map"):
        table.with_fields(**{"m.role": hr.Codes()})
    with pytest.raises(hr.DataError, match="holds JSON; use map"):
        table.filter(pc.list_value_length(pc.field("m")) > 1)


def test_a_named_index_that_is_a_range_in_one_shard_has_its_values(tmp_path):
    frame = pd.DataFrame({"x": range(6)}, pd.RangeIndex(100, 106, name="id"))
    frame.iloc[:3].to_parquet(tmp_path / "a.parquet", row_group_size=2)
    frame.iloc[[3, 5, 4]].to_parquet(tmp_path / "b.parquet")
    for columns in (None, ["id"]):
        ids = pa.table(hr.read_parquet(tmp_path, columns))["id"].to_pylist()
        assert ids == [100, 101, 102, 103, 105, 104]


def test_tensors_of_one_shape_are_widened_and_are_no_lists():
    def tensors(values):
        return pa.FixedShapeTensorArray.from_numpy_ndarray(values)

    narrow, wide = tensors(np.ones((1, 2, 3), "f4")), tensors(np.full((1, 2, 3), 0.1))
    table = WAYS["concat"](None, one_column(narrow, wide))
    assert [row["v"].tolist() for row in table] == [[[1] * 3] * 2, [[0.1] * 3] * 2]
    with pytest.raises(hr.DataError, match="'v' is list"):
        WAYS["concat"](None, one_column(narrow, [[1.0] * 6]))
