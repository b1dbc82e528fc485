"""Stack: many columns as one array."""

import datetime as dt
import itertools
import logging
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace as hr
from support import assert_same, each

TYPES = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]


def table_of(**columns):
    return hr.from_arrow(pa.table(columns))


def batch_of(table, **options):
    (batch,) = hr.Loader(table, len(table), num_workers=0, **options)
    return batch


@pytest.fixture
def small():
    table = table_of(label=[0, 1, 2], a=[1, 2, 3], text=list("uvw"), b=[0.5, 1.5, 2.5])
    return table.with_fields(x=hr.Stack(["b", "a"]))


def random_columns(rng, count):
    """With chunks of their own, sliced, and with nulls and NaN. Also the matrix that they make."""
    columns, matrix = {"id": np.arange(count)}, []
    for number, name in enumerate(rng.choice(TYPES, rng.integers(1, 12))):
        values = rng.integers(0, 100, count + 3).astype(name)
        if "float" in name:
            values[rng.random(count + 3) < 0.1] = np.nan
        is_null = rng.random(count + 3) < rng.choice([0, 0.2])
        whole = pa.array(values, mask=is_null)[3:]
        if name == "int32" and number % 2:
            whole = whole.cast(pa.decimal128(20, 2))
        cuts = [0, *np.sort(rng.integers(0, count, rng.integers(3))), count]
        parts = [whole[start:end] for start, end in itertools.pairwise(cuts)]
        columns[f"c{number}"] = pa.chunked_array(parts)
        matrix.append(np.where(is_null, np.nan, values.astype(float))[3:])
    return columns, np.stack(matrix, 1)


@pytest.mark.parametrize("seed", range(10))
def test_a_shuffled_stack_is_what_numpy_makes(seed):
    rng = np.random.default_rng(seed)
    columns, matrix = random_columns(rng, 700)
    for dtype, fill in [
        ("float32", None),
        ("float32", 3),
        ("float16", -1),
        ("float64", 0.5),
        ("int16", -7),
    ]:
        table = table_of(**columns).with_fields(x=hr.Stack(list(columns)[1:], dtype, fill))
        wanted = matrix if fill is None else np.nan_to_num(matrix, nan=fill)
        for batch in hr.Loader(table, 600, shuffle=True, seed=seed, num_workers=0):
            assert list(batch) == ["id", "x"]
            assert_same(batch["x"], wanted[batch["id"]].astype(dtype))


def test_row_groups_of_parquet_are_stacked_by_any_workers(tmp_path, anywhere):
    columns, matrix = random_columns(np.random.default_rng(1), 100)
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=7)
    table = hr.read_parquet(tmp_path).with_fields(x=hr.Stack(list(columns)[1:], "float64"))
    batches = list(hr.Loader(table, 30, shuffle=True, **anywhere))
    ids = np.concatenate([batch["id"] for batch in batches])
    assert sorted(ids) == list(range(100))
    assert_same(np.concatenate([batch["x"] for batch in batches]), matrix[ids])


def test_a_stack_comes_in_every_output_and_in_a_row(small):
    wanted = np.float32([[0.5, 1], [1.5, 2], [2.5, 3]])
    assert_same(small[1], {"label": np.int64(1), "text": "v", "x": wanted[1]})
    assert_same(next(iter(hr.DataLoader(small, 3)))["x"], torch.from_numpy(wanted))
    found = batch_of(small, output="arrow")["x"]
    assert (found.type, found.to_pylist()) == (pa.list_(pa.float32(), 2), wanted.tolist())
    halves = small.with_fields(x=hr.Stack(["b", "a"], torch.bfloat16, fill=0))
    assert torch.equal(batch_of(halves, output="torch")["x"], torch.from_numpy(wanted).bfloat16())


def test_bools_decimals_and_columns_of_nulls_are_stacked():
    table = table_of(a=[True, False], b=[Decimal(0), Decimal(1)], c=pa.nulls(2))
    table = table.with_fields(x=hr.Stack(list("abca"), "bool", fill=True))
    wanted = [[True, False, True, True], [False, True, True, False]]
    assert batch_of(table)["x"].tolist() == batch_of(table, output="arrow")["x"].tolist() == wanted


def test_stacked_columns_stay_only_with_a_field_of_their_own(small):
    assert list(small.with_fields(a=hr.Values())[0]) == ["label", "a", "text", "x"]
    assert list(small.with_fields(x=None)[0]) == ["label", "a", "text", "b"]
    assert list(small.with_fields(y=hr.Stack(["b"]))[0]) == ["label", "text", "x", "y"]


@pytest.mark.parametrize("name", ["a", "text"])
def test_a_stack_replaces_the_column_of_its_name(small, name):
    row = small.with_fields(x=None, **{name: hr.Stack(["a", "b"])})[0]
    assert row[name].tolist() == [1, 0.5]
    assert set(row) == {"label", "text", name}


def test_a_stack_survives_the_methods_of_a_table(small, tmp_path):
    for table in [
        small.take([2]),
        small.filter([False, False, True]),
        small.split([3])[0],
        hr.concat([small, small]),
        small.with_columns(more=[1, 2, 3]),
        small.take([2]).cache(tmp_path / "a.arrow"),
        pickle.loads(pickle.dumps(small)),
    ]:
        assert table[len(table) - 1]["x"].tolist() == [2.5, 3]


@pytest.mark.parametrize("names", [["x", "label"], ["label", "x", "a"], ["b", "a"], ["a"]], ids=str)
def test_a_batch_has_just_the_names_that_were_selected(small, names):
    assert list(small.with_fields(b=hr.Values("float16")).select(names)[0]) == names


@each(
    "case",
    {
        "null": ([1, None, 3], "it is null, which int8 cannot hold; give its field a fill"),
        "NaN": ([1, np.nan, 3], "it is NaN"),
        "too large": ([1, 300, 3], "300 does not fit in int8"),
        "fraction": ([Decimal(1), Decimal("1.5"), Decimal(3)], "its decimal does not fit"),
    },
)
def test_a_bad_value_is_named_or_its_row_skipped(case, caplog):
    caplog.set_level(logging.ERROR, "headrace")
    table = table_of(id=[0, 1, 2], a=[4, 5, 6], b=case[0])
    table = table.with_fields(x=hr.Stack(["a", "b", "b"], "int8"))
    with pytest.raises(hr.DataError, match=f"column 'b', row 1: {case[1]}"):
        batch_of(table, shuffle=True)
    wanted = {"id": np.array([0, 2]), "x": np.int8([[4, 1, 1], [6, 3, 3]])}
    assert_same(batch_of(table, on_error="skip"), wanted)


def test_infinity_stays_but_no_number_becomes_it():
    table = table_of(a=[np.inf, 1e300]).with_fields(x=hr.Stack(["a"]))
    assert table[0]["x"].tolist() == [np.inf]
    with pytest.raises(hr.DataError, match=r"'a', row 1: .* does not fit in float32"):
        table[1]


@each(
    "column",
    {
        "text": ["a"],
        "list": [[1]],
        "time": [dt.date.min],
        "dictionary": pa.array([1]).dictionary_encode(),
    },
)
def test_a_column_that_holds_no_numbers_is_refused_at_once(column):
    with pytest.raises(hr.DataError, match=r"Stack takes numbers.*'a' holds"):
        table_of(a=column).with_fields(x=hr.Stack(["a"]))


def test_bad_arguments_are_refused(small):
    for columns in ("ab", {"a"}, [1], 5):
        with pytest.raises(TypeError, match="columns should be"):
            hr.Stack(columns)
    with pytest.raises(ValueError, match="at least one"):
        hr.Stack([])
    with pytest.raises(TypeError, match="fill should be a number"):
        hr.Stack(["a"], fill="mean")
    with pytest.raises(ValueError, match="no column 'c'"):
        small.with_fields(y=hr.Stack(["a", "c"]))
    with pytest.raises(hr.DataError, match="column 'y': cannot pad or fill uint8 with -1"):
        small.with_fields(y=hr.Stack(["a"], "uint8", fill=-1))[0]


@pytest.mark.parametrize("has_bad_row", [False, True])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_the_copy_for_shuffling_gives_the_same_batches(output, has_bad_row):
    columns = {f"c{n}": [n + row for row in range(40)] for n in range(20)}
    columns["c3"][7] = None if has_bad_row else 0
    table = table_of(tokens=[[1] * (row % 3) for row in range(40)], **columns, id=range(40))
    table = table.with_fields(
        x=hr.Stack(list(columns), "int16"),
        c0=hr.Stack(["c1", "c0"]),
        c2=hr.Values("float32"),
        tokens=hr.Pad(0, mask="mask"),
    ).take([*range(39, 4, -1), 9])
    options = {"shuffle": True, "seed": 0, "output": output, "on_error": "skip", "num_workers": 2}
    copied, direct = (list(hr.Loader(table, 8, threads=t, **options)) for t in (True, False))
    assert (table._source.for_shuffling() is table._source) == has_bad_row
    assert [list(batch) for batch in copied] == [list(batch) for batch in direct]
    assert_same(copied, direct)
