"""The columns of Parquet files: their types, choosing them, and files that differ or are empty."""

import datetime
import decimal
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from parquet_support import ids, numbered, write
from support import each


def two_files(folder, first, second):
    write(folder / "a.parquet", first)
    write(folder / "b.parquet", second)
    return folder


def test_values_and_types_are_pyarrow_s(tmp_path):
    rows = {
        "flag": [True, None, False],
        "text": ["é", "", None],
        "when": [datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)] * 3,
        "price": [decimal.Decimal("1.25")] * 3,
        "lists": [[[1], []], None, [[2, None]]],
        "record": [{"a": 1, "b": ["x"]}, None, {"a": None, "b": []}],
        "map": pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        "nothing": [None] * 3,
    }
    path = write(tmp_path / "a.parquet", rows, group=2)
    assert pa.table(hr.read_parquet(path)).equals(pq.read_table(path))


def test_columns_come_in_the_order_asked_for_and_dots_are_only_letters(tmp_path):
    path = write(tmp_path / "a.parquet", {"a": [{"b": 1}], "a.b": [2], "c": [3]})
    assert list(hr.read_parquet(path, ["c", "a.b"])[0].items()) == [("c", 3), ("a.b", 2)]
    assert hr.read_parquet(path, "a")[0] == {"a": {"b": 1}}


@each(
    "case",
    {
        "unknown": (["y"], r"a\.parquet has no column 'y'; it has \['id', 'x'\]"),
        "none": ([], "one or more"),
        "twice": (["id", "id"], "each once"),
    },
)
def test_a_bad_choice_of_columns_is_refused(tmp_path, case):
    with pytest.raises(ValueError, match=case[1]):
        hr.read_parquet(write(tmp_path / "a.parquet", numbered(0, 1)), case[0])


def test_two_columns_of_one_name_matter_only_if_they_are_chosen(tmp_path):
    path = write(tmp_path / "a.parquet", pa.table([[1], [2], [3]], names=["a", "a", "b"]))
    with pytest.raises(hr.DataError, match=r"a\.parquet has 2 columns named 'a'"):
        hr.read_parquet(path)
    assert hr.read_parquet(path, ["b"])[0] == {"b": 3}


@each(
    "second",
    {
        "text": {"id": [1], "v": ["1"]},
        "bool": {"id": [1], "v": [True]},
        "nesting": {"id": [1], "v": [[1]]},
    },
)
def test_a_file_that_disagrees_is_named_unless_the_column_is_left_out(tmp_path, second):
    two_files(tmp_path, {"id": [0], "v": [0]}, second)
    with pytest.raises(hr.DataError, match=r"'v' is .*b\.parquet, and .*a\.parq.*columns="):
        hr.read_parquet(tmp_path)
    assert ids(hr.Loader(hr.read_parquet(tmp_path, ["id"]))) == [0, 1]


def required(name, kind):
    return pa.field(name, kind, nullable=False)


def codes(values, index):
    return pa.array(values, pa.dictionary(index, pa.string()))


@each(
    "pair",
    {
        "large strings": (pa.array(["a"]), pa.array(["b"], pa.large_string())),
        "large lists": (pa.array([[1]]), pa.array([[2]], pa.large_list(pa.int64()))),
        "only nulls": (pa.array([None]), pa.array([{"a": [1]}])),
        "only empty lists": (pa.array([[]]), pa.array([["a"]])),
        "required items": (pa.array([[1]], pa.list_(required("e", pa.int64()))), [[None, 2]]),
        "required members": (
            pa.array([{"a": 1}], pa.struct([required("a", pa.int64())])),
            pa.array([{"a": None}, {"a": 2}]),
        ),
        "widths of codes": (codes(["a"], pa.int8()), codes(map(str, range(300)), pa.int16())),
    },
)
@pytest.mark.parametrize("step", [1, -1])
def test_the_same_values_in_another_layout_agree(tmp_path, pair, step):
    first, second = (pa.table({"v": column}) for column in pair[::step])
    table = pa.table(hr.read_parquet(two_files(tmp_path, first, second)))
    table.validate(full=True)
    assert table.to_pylist() == first.to_pylist() + second.to_pylist()


def test_order_nullability_metadata_and_item_names_do_not_matter(tmp_path):
    schema = pa.schema([required("id", pa.int64()), ("v", pa.list_(pa.int64()))], {"by": "me"})
    write(tmp_path / "a.parquet", pa.table([[0], [[1]]], schema=schema))
    write(tmp_path / "b.parquet", {"v": [[2]], "id": [1]}, use_compliant_nested_type=False)
    (batch,) = hr.Loader(hr.read_parquet(tmp_path), 2, output="arrow")
    assert batch.to_pydict() == {"id": [0, 1], "v": [[1], [2]]}


def test_codes_are_the_same_in_every_file_and_on_every_rank(tmp_path):
    words = ["b", "a", "c", None, "a", "d"]
    for n in range(3):
        part = {"id": [2 * n, 2 * n + 1], "word": codes(words[2 * n : 2 * n + 2], pa.int32())}
        write(tmp_path / f"{n}.parquet", part)
    for rank in range(2):
        table = hr.read_parquet(tmp_path)
        (batch,) = hr.Loader(table, 3, shuffle=True, seed=0, shard=(rank, 2))
        assert table.categories("word") == ["b", "a", "c", "d"]
        assert batch["word"].tolist() == [[0, 1, 2, -1, 1, 3][row] for row in batch["id"]]


def test_empty_files_and_row_groups_are_passed_over(tmp_path):
    write(tmp_path / "a.parquet", {"other": pa.array([], pa.string())})
    with pq.ParquetWriter(tmp_path / "b.parquet", numbered(0, 0).schema) as writer:
        for first, end in [(0, 0), (0, 3), (3, 3), (3, 5), (5, 5)]:
            writer.write_table(numbered(first, end))
    pq.ParquetWriter(tmp_path / "c.parquet", numbered(0, 0).schema).close()
    write(tmp_path / "d.parquet", numbered(5, 7))
    assert ids(hr.Loader(hr.read_parquet(tmp_path), 2)) == list(range(7))
    assert sorted(ids(hr.Loader(hr.read_parquet(tmp_path), 2, shuffle=True))) == list(range(7))


def test_a_file_of_no_bytes_is_left_out_with_a_warning(tmp_path):
    (tmp_path / "a.parquet").touch()
    with pytest.raises(hr.DataError, match=r"a\.parquet: it has no bytes"):
        hr.read_parquet(tmp_path)
    write(tmp_path / "b.parquet", numbered(0, 2))
    with pytest.warns(RuntimeWarning, match=r"a\.parquet has no bytes"):
        assert len(hr.read_parquet(tmp_path)) == 2


def test_a_table_without_rows_has_its_columns_and_no_batches(tmp_path):
    table = hr.read_parquet(write(tmp_path / "a.parquet", numbered(0, 0)))
    assert (len(table), table.schema.names) == (0, ["id", "x"])
    assert list(hr.Loader(table, 4)) == list(hr.Loader(table, 4, shuffle=True)) == []


def write_int96(path, values, unit="us", metadata=None):
    table = pa.table({"t": pa.array(values, pa.timestamp(unit))})
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    with pq.ParquetWriter(path, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata or {})


def test_int96_dates_beyond_nanoseconds_keep_their_years_in_every_file(tmp_path):
    dates = [datetime.datetime(2020, 1, 2), datetime.datetime(9999, 12, 31), datetime.datetime.min]
    for number, date in enumerate(dates):
        write_int96(tmp_path / f"{number}.parquet", [date, None])
    table = pickle.loads(pickle.dumps(hr.read_parquet(tmp_path)))
    assert pa.table(table)["t"].drop_null().to_pylist() == dates


def test_int96_keeps_its_nanoseconds_or_is_refused(tmp_path):
    write_int96(tmp_path / "a.parquet", [1001], "ns")
    assert pa.table(hr.read_parquet(tmp_path))["t"].cast(pa.int64()).to_pylist() == [1001]
    write_int96(tmp_path / "b.parquet", [datetime.datetime(9999, 1, 1)])
    with pytest.raises(hr.DataError, match=r"a\.parquet: column 't' has nanoseconds"):
        hr.read_parquet(tmp_path)


def test_int96_from_spark_has_its_microseconds(tmp_path):
    write_int96(
        tmp_path / "a.parquet", [5], metadata={"org.apache.spark.sql.parquet.row.metadata": "{}"}
    )
    assert pa.table(hr.read_parquet(tmp_path))["t"][0] == pa.scalar(5, pa.timestamp("us"))
