"""obs and var, in each vintage of h5ad."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import assert_holds, by_anndata, counts, put_matrix, records, whole, write

MATRIX = counts(4, 3, density=0.8)
OBS = {
    "kind": pd.Categorical(["t", None, "b", "t"], ["t", "unused", "b"]),
    "stage": pd.Categorical(["late", "early", "late", None], ["late", "early"], ordered=True),
    "cluster": pd.Categorical([7, 3, None, 7]),
    "dose": pd.Categorical([0.5, 0.25, 0.5, None]),
    "is_kept": pd.Categorical([True, False, None, True]),
    "unknown": pd.Categorical([None] * 4, pd.Index([], object)),
    "text": ["é", "b", "", "b"],
    "note": pd.array(["y", None, "x", "y"], "string"),
    "count": np.array([1, 2, 3, 2**63], "uint64"),
    "share": np.array([0.5, np.nan, 1, 2], "float32"),
    "half": np.array([0.5, np.nan, 1, 2], "float16"),
    "flag": [True, False, True, True],
    "age": pd.array([30, None, 50, 60], "Int16"),
    "is_ill": pd.array([True, None, False, True], "boolean"),
}
VAR = {"symbol": pd.Categorical(["A", None, "A"]), "length": pd.array([1, None, 3], "Int64")}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    with anndata.settings.override(allow_write_nullable_strings=True):
        return write(tmp_path_factory.mktemp("obs") / "c.h5ad", csr_matrix(MATRIX), OBS, VAR)


def assert_as_by_anndata(path):
    data = by_anndata(path)
    table = hr.read_h5ad(path, obs=data.obs.columns)
    assert table.schema.names == ["X", *data.obs, "obs_name"]
    ours = pa.table(table.select(table.schema.names[1:])).to_pydict()
    assert ours.pop("obs_name") == list(data.obs_names)
    for name, column in data.obs.items():
        assert ours[name] == [None if pd.isna(value) else value for value in column], name
        if column.dtype == "category":
            assert table.categories(name) == list(column.cat.categories)
    pd.testing.assert_frame_equal(table.var, data.var)
    assert_holds(table, data.X)


def test_each_kind_of_column_is_what_anndata_reads(path):
    assert_as_by_anndata(path)


def test_categories_and_text_come_as_codes_and_null_as_minus_one(path):
    coded = ["kind", "stage", "cluster", "dose", "is_kept", "unknown", "text", "note"]
    table = hr.read_h5ad(path, obs=coded)
    batch = whole(table)
    for name in coded:
        decoded = [[*table.categories(name), None][code] for code in batch[name]]
        assert decoded == [None if pd.isna(value) else value for value in OBS[name]]
    assert table.categories("text") == ["", "b", "é"]
    assert batch["obs_name"] == ["c0", "c1", "c2", "c3"]
    assert whole(table.with_fields(kind=hr.Values()))["kind"] == ["t", None, "b", "t"]


def test_a_null_integer_needs_a_fill(path):
    table = hr.read_h5ad(path, obs=["age", "share"])
    with pytest.raises(hr.DataError, match=r"'age'.*row 1|row 1.*'age'"):
        whole(table)
    batch = whole(table.with_fields(age=hr.Values(fill=-1)))
    assert batch["age"].tolist() == [30, -1, 50, 60]
    np.testing.assert_array_equal(batch["share"], OBS["share"])


def test_obs_may_be_one_name_or_repeat_itself(path):
    assert hr.read_h5ad(path, obs="kind").schema.names == ["X", "kind", "obs_name"]
    table = hr.read_h5ad(path, obs=iter(["obs_name", "flag", "kind", "flag"]))
    assert table.schema.names == ["X", "flag", "kind", "obs_name"]


def test_a_wrong_name_is_answered_with_the_right_ones(path):
    with pytest.raises(hr.DataError, match=r"c.h5ad has no obs column 'Kind'; it has \['kind', "):
        hr.read_h5ad(path, obs=["Kind"])
    with pytest.raises(ValueError, match="'X' is the name of the matrix"):
        hr.read_h5ad(path, obs=["X"])


def test_a_column_that_is_not_asked_for_is_not_read(tmp_path):
    path = write(tmp_path / "c.h5ad", MATRIX, {"good": range(4), "bad": range(4)})
    with h5py.File(path, "r+") as root:
        root["obs/bad"].attrs["encoding-type"] = "of-the-future"
    assert whole(hr.read_h5ad(path, obs="good"))["good"].tolist() == [0, 1, 2, 3]
    with pytest.raises(hr.DataError, match=r"c.h5ad.*of-the-future"):
        hr.read_h5ad(path, obs="bad")


def test_columns_may_be_big_endian(tmp_path):
    obs, var = {"n": np.arange(4, dtype=">i4")}, {"n": np.arange(3, dtype=">f8")}
    table = hr.read_h5ad(write(tmp_path / "c.h5ad", MATRIX, obs, var), obs="n")
    assert (whole(table)["n"].tolist(), table.var["n"].tolist()) == ([0, 1, 2, 3], [0, 1, 2])


def test_the_indexes_may_have_names_of_their_own(tmp_path):
    data = by_anndata(write(tmp_path / "c.h5ad", MATRIX, {"n": range(4)}))
    data.obs.index.name, data.var.index.name = "barcode", "feature_id"
    data.var["feature_id"] = data.var_names
    data.write_h5ad(tmp_path / "named.h5ad")
    assert_as_by_anndata(tmp_path / "named.h5ad")


def test_a_file_from_before_anndata_0_7_has_records(tmp_path):
    with h5py.File(tmp_path / "old.h5ad", "w") as root:
        root["obs"] = records(
            index=[b"a", b"b", b"c", b"dd"],
            kind=np.int8([1, 0, -1, 1]),
            only=np.int8([0, 0, 0, 0]),
            text=[b"x", b"yy", b"x", b""],
            share=[0.5, 1, 2, 3],
        )
        root["var"] = records(index=[b"f", b"g", b"h"], family=np.int8([0, 1, 0]))
        root["uns/kind_categories"] = np.array([b"t", b"b"])
        root["uns/only_categories"] = np.array([b"one"])
        root["uns/family_categories"] = np.array([b"p", b"q"])
        put_matrix(root, "X", MATRIX)
        put_matrix(root, "raw.X", csr_matrix(counts(4, 2, density=1)))
        root["raw.var"] = records(index=[b"r", b"s"])
    assert_as_by_anndata(tmp_path / "old.h5ad")
    raw = hr.read_h5ad(tmp_path / "old.h5ad", "raw/X")
    assert_holds(raw, by_anndata(tmp_path / "old.h5ad").raw.X)
    assert list(raw.var.index) == ["r", "s"]


def test_a_file_of_anndata_0_7_refers_to_its_categories(tmp_path):
    text = h5py.string_dtype()
    with h5py.File(tmp_path / "old.h5ad", "w") as root:
        for name, index in (("obs", "abcd"), ("var", "fgh")):
            group = root.create_group(name)
            group.attrs.update({"encoding-type": "dataframe", "encoding-version": "0.1.0"})
            group.attrs.update({"_index": "_index", "column-order": ["kind", "n"]})
            group["_index"] = np.array(list(index), text)
            group["n"] = np.arange(len(index))
            group["kind"] = np.int8([1, -1, 0, 1][: len(index)])
            group["__categories/kind"] = np.array(["t", "b"], text)
            group["__categories/kind"].attrs["ordered"] = False
            group["kind"].attrs["categories"] = group["__categories/kind"].ref
        put_matrix(root, "X", csr_matrix(MATRIX))
    assert_as_by_anndata(tmp_path / "old.h5ad")


def test_var_follows_the_table_and_cannot_be_changed_through_it(path):
    table = hr.read_h5ad(path, obs="flag", genes=["g2", "g0"])
    expected = by_anndata(path).var.iloc[[2, 0]]
    table.var.drop(columns="symbol", inplace=True)
    for derived in (
        table,
        table.take([1]).filter([True]).select("X"),
        table.split([0.5, 0.5])[0].with_columns(n=[1, 2]).map(lambda batch: {"m": batch["n"]}),
        table.with_fields(X=hr.Sparse()).with_transform(dict),
        table.with_columns(X=csr_matrix((4, 2))),
        hr.concat([table, table]),
    ):
        pd.testing.assert_frame_equal(derived.var, expected)


def test_var_is_dropped_when_x_gets_another_width(path):
    assert hr.read_h5ad(path).with_columns(X=csr_matrix((4, 9))).var is None
    assert hr.from_arrow(pa.table({"n": [1]})).var is None
