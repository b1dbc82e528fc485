"""Tables of arrays and DataFrames, and how those that are mapped from files are pickled."""

import datetime
import os
import pickle

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
import scipy.sparse
import torch

import headrace as hr
from support import assert_same, each, unchanged

CUBE = np.arange(24).reshape(4, 3, 2)


def whole(table):
    (batch,) = hr.Loader(table, len(table), num_workers=0)
    return batch


def stored(values):
    return pa.table(hr.from_arrow({"x": values}))["x"]


@each(
    "array",
    {
        "cube": CUBE.astype(np.float16),
        "Fortran": np.asfortranarray(CUBE),
        "backwards": CUBE[::-2, 1],
        "broadcast": np.broadcast_to(np.uint64(2**64 - 1), (3, 2)),
        "big-endian": CUBE.astype(">i4"),
        "unaligned": np.frombuffer(bytes(range(33)), np.int64, offset=1),
        "bools": CUBE % 3 == 0,
        "NaN": np.array([np.nan, 1]),
        "no columns": np.zeros((4, 0)),
        "days": np.array(["1800-01-02", "2500-03-04"], "M8[D]"),
        "months": np.array(["2024-02"], "M8[M]"),
        "minutes": np.array([["2024-02-03T04:05"]], ">M8[m]"),
        "tens of seconds": np.array([1, 7], "m8[10s]"),
        "weeks": np.array([-3], "m8[W]"),
    },
)
def test_an_array_of_any_layout_keeps_its_values(array):
    found = whole(hr.from_arrow({"x": array}))["x"]
    assert found.shape == array.shape
    assert found.dtype == array.dtype.newbyteorder("=") or found.dtype.kind in "Mm"
    np.testing.assert_array_equal(found, array)


@each(
    "values",
    {
        "text": np.array(["é", "", "a\0b"]),
        "bytes": np.array([b"\0\1", b"abc"]),
        "texts in rows": np.array([["a", "b"], ["c", "dd"]]),
        "objects": np.array(["a", None], object),
        "masked": np.ma.masked_equal(CUBE, 5)[:, ::2],
        "masked text": np.ma.array(["a", "b"], mask=[1, 0]),
        "masked times": np.ma.array(np.array(["NaT", 1, 2], "M8[s]"), mask=[0, 1, 0]),
        "tensor": torch.tensor(CUBE).transpose(1, 2),
        "bfloat16": torch.tensor([1.5, 3e38], dtype=torch.bfloat16),
        "with gradients": torch.ones(2, requires_grad=True),
        "Series": pd.Series(["b", "a"], index=[7, 3]),
    },
)
def test_other_arrays_are_stored_with_their_values(values):
    assert stored(values).to_pylist() == values.tolist()


def test_lists_arrow_records_and_scipy_are_columns_too():
    columns = {
        "list": [datetime.date(2020, 1, 2), datetime.date(1999, 1, 1)],
        "range": range(2),
        "arrow": pa.chunked_array([[5], [6]]),
        "records": np.array([(1, [2, 3]), (4, [5, 6])], [("a", "i1"), ("b", ">f4", 2)]),
        "sparse": scipy.sparse.csr_matrix(np.eye(2) * 3),
        "matrix": scipy.sparse.csr_matrix(np.eye(2)).todense(),
    }
    row = hr.from_arrow(columns)[1]
    assert (str(row["list"]), row["range"], row["arrow"]) == ("1999-01-01", 1, 6)
    assert (row["records"]["a"], row["records"]["b"].tolist()) == (4, [5, 6])
    assert (row["sparse"].tolist(), row["matrix"].tolist()) == ([0, 3], [0, 1])


def test_an_array_of_another_library_is_read_through_numpy(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        table = hr.from_arrow({"x": file.create_dataset("x", data=CUBE)})
    assert_same(whole(table), {"x": CUBE})


def test_contiguous_numbers_are_not_copied():
    array, tensor = CUBE.copy()[1:], torch.zeros(3, 2)
    table = hr.from_arrow({"a": array, "t": tensor})
    array[2, 0, 0], tensor[2, 1] = -1, -2
    assert (table[2]["a"][0, 0], table[2]["t"][1]) == (-1, -2)


def test_arrays_without_rows_keep_their_types():
    table = hr.from_arrow({"a": np.zeros((0, 3), np.int8), "s": np.array([], str)})
    assert (len(table), table.schema.types) == (0, [pa.list_(pa.int8(), 3), pa.string()])


REFUSALS = {
    "lengths": ({"a": [1, 2], "b": CUBE}, hr.DataError, "'b' has 4 rows, but 'a' has 2"),
    "nothing": ({}, ValueError, "at least one column"),
    "name": ({0: [1]}, TypeError, "strings"),
    "number": ({"a": 1}, TypeError, "'a' should be an array"),
    "text": ({"a": "abc"}, TypeError, "'a' should be an array"),
    "dict": ({"a": {"b": [1]}}, TypeError, "'a' should be an array"),
    "no dimensions": ({"a": np.array(1)}, hr.DataError, "'a'.*no dimensions"),
    "complex": ({"a": np.ones(2, np.complex64)}, hr.DataError, "'a'.*complex64"),
    "months": ({"a": np.ones(2, "m8[M]")}, hr.DataError, r"'a'.*timedelta64\[M\]"),
    "far date": ({"a": np.array([2**40], "M8[D]")}, hr.DataError, "'a'.*days or more"),
    "bare array": (CUBE, TypeError, "dict of arrays"),
    "twice": (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "Duplicate"),
}


@pytest.mark.parametrize(("data", "kind", "words"), REFUSALS.values(), ids=REFUSALS)
def test_what_is_no_table_is_refused_with_the_cause(data, kind, words):
    with pytest.raises(kind, match=words):
        hr.from_arrow(data)


def test_only_an_index_that_has_a_name_is_a_column():
    frame = pd.DataFrame({"a": [5, 6, 7], "b": [1, 2, 4]})
    shuffled = frame.iloc[[2, 0, 1]]
    for data, names in [
        (shuffled, ["a", "b"]),
        (pa.Table.from_pandas(shuffled), ["a", "b"]),
        (frame.rename_axis("id"), ["a", "b", "id"]),
        (shuffled.set_index("a", append=True), ["b", "a"]),
        (frame.set_index("b", drop=False), ["a", "b"]),
    ]:
        assert hr.from_arrow(data).schema.names == names


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table, pa.record_batch])
@pytest.mark.parametrize("kind", [hr.Loader, hr.DataLoader])
def test_a_frame_given_to_a_loader_is_a_table(kind, make):
    columns = {"a": np.arange(9), "w": np.arange(9) / 2}
    for options in ({"weights": "w"}, {"collate_fn": unchanged}, {"batch_size": None}):
        ours, expected = (
            list(kind(data, **{"batch_size": 4, "seed": 1, **options}))
            for data in (make(columns), hr.from_arrow(columns))
        )
        assert_same(ours, expected)


def test_a_dict_and_a_frame_with_its_own_indexing_stay_ordinary_datasets():
    class ByRow(pd.DataFrame):
        def __getitem__(self, index):
            return -self.iloc[index, 0]

    for dataset in (ByRow({"a": [1, 2]}), {0: -1, 1: -2}):
        assert [batch.tolist() for batch in hr.DataLoader(dataset, 2)] == [[-1, -2]]


GRID = np.arange(40_000, dtype=np.int64).reshape(-1, 4)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a grid.npy", GRID)
    return tmp_path / "a grid.npy"


@each(
    "view",
    {
        "whole": unchanged,
        "rows": lambda grid: np.asarray(grid[1234:]),
        "column": lambda grid: grid[:, 2],
        "backwards": lambda grid: grid[:5:-3, ::-1],
        "big-endian": lambda grid: grid.view(">i8"),
    },
)
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_memmap_and_its_views_pickle_by_location(path, mode, view):
    expected = view(GRID)
    table = hr.from_arrow({"x": view(np.load(path, mmap_mode=mode))})
    pickled = pickle.dumps(pickle.loads(pickle.dumps(table[1:])))
    assert len(pickled) < 3000
    np.testing.assert_array_equal(whole(pickle.loads(pickled))["x"], expected[1:])


def test_a_mapped_arrow_table_pickles_by_location_and_its_other_columns_by_value(tmp_path):
    data = pa.table({"n": GRID[:, 0].copy(), "s": GRID[:, 1].astype(str)})
    pyarrow.feather.write_feather(data, tmp_path / "a", "uncompressed", chunksize=4000)
    mapped = pyarrow.feather.read_table(tmp_path / "a", memory_map=True)[3000:5000]
    table = hr.from_arrow(mapped.append_column("own", pa.array(np.ones(2000, np.int8))))
    pickled = pickle.dumps(table)
    assert len(pickled) < 6000
    assert pa.table(pickle.loads(pickled)) == pa.table(table)


@pytest.mark.parametrize("columns", [slice(None), 0], ids=["whole", "column"])
@pytest.mark.parametrize("fate", ["copy-on-write", "deleted", "replaced"])
def test_a_mapping_that_its_file_does_not_hold_pickles_by_value(path, fate, columns):
    grid = np.load(path, mmap_mode="c" if fate == "copy-on-write" else "r")
    if fate == "copy-on-write":
        grid[0] = -1
    table = hr.from_arrow({"x": grid[:, columns]})
    if fate != "copy-on-write":
        path.unlink()
    if fate == "replaced":
        np.save(path, -GRID)
    np.testing.assert_array_equal(whole(pickle.loads(pickle.dumps(table)))["x"], grid[:, columns])


@pytest.mark.parametrize("columns", [slice(None), 0], ids=["whole", "column"])
def test_a_pickle_whose_file_has_changed_loads_but_gives_no_rows(path, columns):
    os.utime(path, (1, 1))
    pickled = pickle.dumps(hr.from_arrow({"x": np.load(path, mmap_mode="r")[:, columns]}))
    np.save(path, -GRID)
    table = pickle.loads(pickled)
    assert len(table) == len(GRID)
    with pytest.raises(hr.DataError, match=r"a grid\.npy has changed"):
        table[0]
    path.unlink()
    with pytest.raises(hr.DataError, match=r"a grid\.npy cannot be mapped again"):
        table[0]


def test_a_spawned_worker_maps_the_file_itself(path):
    table = hr.from_arrow({"x": np.load(path, mmap_mode="r"), "y": GRID[:, 1]})
    (batch,) = hr.Loader(table, len(GRID), num_workers=1, multiprocessing_context="spawn")
    assert_same(batch, {"x": GRID, "y": GRID[:, 1]})
