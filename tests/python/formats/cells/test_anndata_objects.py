"""An AnnData in memory or backed, its views, and lists of them."""

import os
import pickle

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csc_matrix, csr_array, csr_matrix

import headrace as hr
from h5ad_support import as_dense, assert_holds, cells, counts, matrix_of, save, whole
from support import assert_same, each

VALUES = counts()
OBS = {"id": np.arange(150), "kind": pd.Categorical(np.resize(["t", "b", "nk"], 150))}
MORE = {"obs": ["id", "kind"], "layers": "twice", "obsm": ["pca", "table"]}


def with_wide_indices(values):
    matrix = csr_matrix(values)
    matrix.indices, matrix.indptr = matrix.indices.astype("int64"), matrix.indptr.astype("int64")
    return matrix


def full(layout=csr_matrix):
    data = cells(layout(VALUES.copy()), OBS, {"n": range(23)}, layers={"twice": VALUES * 2})
    data.obsm["pca"] = np.asfortranarray(VALUES[:, :4] / 3)
    data.obsm["table"] = pd.DataFrame({"a": range(150), "b": 0.5}, data.obs_names)
    data.raw = cells(csr_matrix(counts(columns=30, seed=1)))
    return data


def assert_is(table, expected):
    batch = whole(table)
    assert_holds(table, expected.X)
    assert_holds(table, expected.layers["twice"], "twice")
    np.testing.assert_array_equal(batch["pca"], expected.obsm["pca"])
    np.testing.assert_array_equal(batch["table"], expected.obsm["table"])
    assert batch["id"].tolist() == expected.obs["id"].tolist()
    assert [table.categories("kind")[code] for code in batch["kind"]] == list(expected.obs["kind"])
    assert batch["obs_name"] == list(expected.obs_names)
    assert list(table.var.index) == list(expected.var_names)


@each(
    "layout",
    {
        "csr": csr_matrix,
        "csr_array": csr_array,
        "csc": csc_matrix,
        "int64 indices": with_wide_indices,
        "bools": lambda values: csr_matrix(values > 0),
        "dense": np.asarray,
        "dense bools": lambda values: values > 0,
        "float16": lambda values: values.astype("float16"),
        "big-endian": lambda values: values.astype(">i4"),
        "by column": np.asfortranarray,
    },
)
def test_any_matrix_gives_the_batches_of_a_file(layout):
    data = cells(layout(VALUES))
    table, expected = hr.read_anndata(data), as_dense(data.X).astype("float32")
    assert_same(whole(table)["X"], expected)
    assert_same(whole(table.with_fields(X=hr.Sparse()))["X"].toarray(), expected)
    assert_holds(hr.read_anndata(data, genes=["g9", "g1"]), expected[:, [9, 1]])


def test_indices_that_are_unsorted_or_repeat_are_left_as_they_are():
    rng = np.random.default_rng(0)
    entries = rng.integers(0, 9, 900).astype("float32"), rng.integers(0, 30, 900)
    matrix = csr_matrix((*entries, np.arange(0, 901, 30)), (30, 30))
    data, expected = cells(matrix), matrix.toarray()
    before = pickle.dumps(data)
    assert_holds(hr.read_anndata(data), expected)
    assert_holds(hr.read_anndata(data, genes=["g5", "g1"]), expected[:, [5, 1]])
    assert pickle.dumps(data) == before


@each("layout", {"csr": csr_matrix, "int64 indices": with_wide_indices, "dense": np.asarray})
@each("rows", {"all": np.s_[:], "a view": np.arange(150)[::-2]})
def test_the_matrix_is_shared_and_obs_is_copied(layout, rows):
    data = full(layout)
    table = hr.read_anndata(data if isinstance(rows, slice) else data[rows], **MORE)
    whole(table)
    data.X *= 3
    data.obs["id"].to_numpy(copy=False).base[...] = 0
    assert_holds(table, 3 * VALUES[rows])
    assert whole(table)["id"].tolist() == list(np.arange(150)[rows])
    data.X = layout(VALUES * 0)
    assert_holds(table, 3 * VALUES[rows])


@pytest.mark.parametrize("beside_a_file", [False, True])
def test_rows_stay_right_when_scipy_moves_the_entries(tmp_path, beside_a_file):
    data = cells(csr_matrix(VALUES))
    others = [save(tmp_path / "a.h5ad", data)] if beside_a_file else []
    table = hr.read_anndata([data, *others])[:150]
    whole(table)
    data.X.data[data.X.data < 20] = 0
    data.X.eliminate_zeros()
    assert_holds(table, data.X)


@each("genes", {"all": None, "some": ["g3"]})
def test_cells_in_memory_are_shuffled_fully(genes):
    table = hr.read_anndata([full(), full(np.asarray)[:100]], obs="id", genes=genes)
    plain = hr.from_arrow({"id": np.r_[:150, :100]})
    orders = [whole(each, shuffle=True, seed=3)["id"] for each in (table, plain)]
    np.testing.assert_array_equal(*orders)


VIEWS = {
    "all": lambda data: data,
    "a mask": lambda data: data[data.obs["kind"] != "b"],
    "any rows": lambda data: data[[7, 149, 3]],
    "one cell": lambda data: data[5],
    "genes": lambda data: data[:, ["g7", "g2"]],
    "both": lambda data: data[10:90:3, 4:],
}


@each("view", VIEWS)
@pytest.mark.parametrize("is_backed", [False, True])
def test_a_view_has_its_own_cells_and_genes(path, view, is_backed):
    data = anndata.read_h5ad(path, backed="r" if is_backed else None)
    chosen, expected = view(data), view(full())
    table = hr.read_anndata(chosen, **MORE)
    assert_is(table, expected)
    assert_holds(hr.read_anndata(chosen, "raw/X"), expected.raw.X)
    last = expected.var_names[-1:]
    assert_holds(hr.read_anndata(chosen, genes=last), expected[:, last].X)
    assert chosen.is_view == expected.is_view
    data.file.close()
    assert_same(whole(pickle.loads(pickle.dumps(table))), whole(table))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save(tmp_path_factory.mktemp("objects") / "a.h5ad", full())


def test_a_view_of_a_view_may_repeat_cells_or_have_none():
    with pytest.warns(UserWarning, match="not unique"):
        expected = full()[20:][[3, 3, 0]].copy()
    assert_is(hr.read_anndata(full()[20:][[3, 3, 0]], **MORE), expected)
    assert list(hr.Loader(hr.read_anndata(full()[:0], **MORE), 4, shuffle=True)) == []


def test_a_backed_object_gives_what_was_edited_in_memory(path):
    data, expected = anndata.read_h5ad(path, backed="r"), full()
    for edited in (data, expected):
        edited.obs["id"] += 5
        edited.obs_names = edited.obs_names + "-1"
        edited.var_names = edited.var_names.str.upper()
        edited.obsm["pca"] = VALUES[:, 5:7]
    data.file.close()
    assert_is(hr.read_anndata(data, **MORE), expected)
    assert not data.file.is_open


def test_a_backed_object_may_be_open_for_writing_but_not_replaced(tmp_path):
    path = save(tmp_path / "a.h5ad", cells(VALUES), "gzip")
    data = anndata.read_h5ad(path, backed="r+")
    data.X[0, 0] = 77
    assert matrix_of(hr.read_anndata(data))[0, 0] == 77
    os.replace(save(tmp_path / "b.h5ad", cells(VALUES * 2)), path)
    with pytest.raises(hr.DataError, match=r"no longer at .*a.h5ad"):
        hr.read_anndata(data)
    data.file.close()


def test_a_list_may_mix_objects_and_paths(path, anywhere):
    items = [full(np.asarray)[::2, ::-1], path, full(csc_matrix)]
    expected = anndata.concat([items[0], full(), items[2]], index_unique="-")
    expected.obs_names = expected.obs_names.str[:-2]
    table = hr.read_anndata(iter(items), **MORE)
    assert_is(table, expected)
    for batch in hr.Loader(table, 200, shuffle=True, **anywhere):
        np.testing.assert_array_equal(batch["X"], VALUES[batch["id"], ::-1])


def test_without_x_there_are_layers_and_obsm(tmp_path):
    data = full()
    data.X = data.raw = None
    for source in (data, save(tmp_path / "a.h5ad", data)):
        with pytest.raises(hr.DataError, match=r"no matrix 'X'; it has \['layers/twice'\]"):
            hr.read_anndata(source)
        assert_holds(hr.read_anndata(source, "layers/twice"), VALUES * 2)
        batch = whole(hr.read_anndata(source, None, obsm="pca"))
        assert_same(batch, {"pca": data.obsm["pca"], "obs_name": list(data.obs_names)})


def test_a_cache_notices_other_data(tmp_path):
    data, cache = full(), tmp_path / "cache"

    def is_written(source):
        before = cache.exists() and cache.read_bytes()
        assert_is(hr.read_anndata(source, **MORE).cache(cache), source)
        pd.testing.assert_frame_equal(hr.read_arrow(cache).var, pd.DataFrame(source.var))
        return cache.read_bytes() != before

    assert is_written(data)
    assert not is_written(full())
    data.X.data[5] += 1
    assert is_written(data)
    data.var["n"] += 1
    assert is_written(data)
    assert is_written(data[:50])
    assert is_written(data[50:100])


def test_what_cannot_be_read_says_what_to_do(path):
    with h5py.File(path) as root, pytest.raises(TypeError, match=r"X of the AnnData .*the path"):
        hr.read_anndata(anndata.AnnData(anndata.io.sparse_dataset(root["X"])))
    with pytest.raises(hr.DataError, match="repeats a gene; pass a copy"):
        hr.read_anndata(full()[:, [1, 1]])
    with pytest.raises(hr.DataError, match="X of AnnData 1 of the list: it holds complex"):
        hr.read_anndata([full(), cells(VALUES * 1j)])
    with pytest.raises(ValueError, match="split= is for files"):
        hr.read_anndata(full(), split="train")
    with pytest.raises(TypeError, match="layers= takes more"):
        hr.read_anndata(full(), ["X", "layers/twice"])
    damaged = full()
    damaged.X.indices[0] = 23
    with pytest.raises(hr.DataError, match="index 23 is out of range"):
        whole(hr.read_anndata(damaged))


def test_values_that_arrow_has_no_type_for_become_text():
    obs = {
        "bin": pd.cut([1, 9, 2], [0, 5, 10]),
        "mixed": pd.Categorical([2, "b", None], ["b", 2]),
        "objects": np.array([1, "a", None], object),
    }
    table = hr.read_anndata(cells(VALUES[:3, :3], obs, obs), obs=obs)
    assert list(table.var["mixed"][:2]) == ["2", "b"]
    assert pa.table(table.select(obs)).to_pydict() == {
        "bin": ["(0, 5]", "(5, 10]", "(0, 5]"],
        "mixed": ["2", "b", None],
        "objects": ["1", "a", None],
    }


def test_names_may_be_arrow_strings_in_pieces_as_in_pandas_3():
    data = cells(VALUES[:3])
    pieces = pd.arrays.ArrowStringArray(pa.chunked_array([["b"], ["a", "c"]]))
    data.obs = pd.DataFrame({"text": pieces}, pd.Index(pieces))
    batch = whole(hr.read_anndata(data, obs="text"))
    assert (batch["obs_name"], batch["text"].tolist()) == (["b", "a", "c"], [1, 0, 2])


@pytest.mark.parametrize("other", ["file", "sparse", "dense"])
@pytest.mark.parametrize("step", [1, -1])
def test_concat_joins_a_dense_matrix_to_any_other(tmp_path, other, step):
    data = cells(VALUES if other == "dense" else csr_matrix(VALUES))
    source = save(tmp_path / "a.h5ad", data) if other == "file" else data
    dense = cells(2 * VALUES.astype("int32"))[::-2]
    first, second = [hr.read_anndata(dense), hr.read_anndata(source)][::step]
    expected = np.concatenate([dense.X, VALUES][::step]).astype("float32")
    table = hr.concat([first, second])
    assert list(table.var.index) == list(data.var_names)
    assert_holds(table, expected)
    assert_same(whole(table)["X"], expected)
    assert_holds(table.cache(tmp_path / "a.arrow"), expected)
    as_sparse = hr.concat([first.with_fields(X=hr.Sparse()), second])
    assert_same(whole(as_sparse)["X"].toarray(), expected)


@each("layout", {"csr": csr_matrix, "dense": np.asarray})
def test_concat_with_a_file_is_shuffled_as_a_list_is(tmp_path, layout):
    def order(table):
        table = table.with_columns(id=np.arange(300))
        return whole(table, shuffle=hr.Blocks(8, 32), seed=0)["id"].tolist()

    items = [cells(layout(VALUES)), save(tmp_path / "a.h5ad", cells(csr_matrix(VALUES)))]
    assert order(hr.concat(map(hr.read_anndata, items))) == order(hr.read_anndata(items))


def test_a_dense_matrix_has_its_genes_for_as_long_as_a_sparse_one(tmp_path):
    table = hr.read_anndata(cells(VALUES.astype("int16")))
    table.cache(tmp_path / "a.arrow")
    for same in (hr.read_arrow(tmp_path / "a.arrow"), pickle.loads(pickle.dumps(table))):
        assert len(same.var) == 23
        assert_same(whole(same)["X"], VALUES)
    assert len(table.with_columns(X=csr_matrix(VALUES)).var) == 23
    assert table.with_columns(X=VALUES[:, :5]).var is None


def test_what_is_no_path_or_anndata_is_refused():
    for source in ({"a": full()}, full().raw):
        with pytest.raises(TypeError, match="a path, a URL, an AnnData or a list"):
            hr.read_anndata(source)
