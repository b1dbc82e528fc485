"""obsm, layers and obs of several AnnData have the values that anndata.concat gives."""

import warnings

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import as_dense, assert_holds, cells, counts, save, whole, write_by_hand
from support import assert_same, each


def concat(parts):
    with warnings.catch_warnings(action="ignore"):
        return anndata.concat(parts, join="outer", fill_value=0)


def study(seed, genes):
    values = counts(70, 4, seed=seed, density=0.7)
    layers = {"counts": csr_matrix(values.astype("int32") + 1), "scaled": values / 4}
    data = cells(csr_matrix(values), {"age": range(70)}, None, genes, f"s{seed}-", layers=layers)
    numbers = pd.DataFrame({"p": range(70), "q": values[:, 0]}, data.obs_names)
    data.obsm = {
        "pca": np.random.default_rng(seed).normal(size=(70, 3)).astype(f"f{4 + 4 * seed}"),
        "zeros": values.astype("int16"),
        "sparse": csr_matrix(values[:, :2]),
        "either": values if seed else csr_matrix(values),
        "flags": values > 0,
        "cube": values.reshape(70, 2, 2),
        "proteins": numbers[["q", "p"]] if seed else numbers,
        "notes": numbers.assign(kind=pd.Categorical([f"k{seed}"] * 70)),
    }
    return data


STUDIES = [study(0, "pqrs"), study(1, "tsrp")]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    return [save(folder / f"{n}.h5ad", data, "gzip") for n, data in enumerate(STUDIES)]


@pytest.fixture(params=["files", "memory"])
def studies(request, files):
    return files if request.param == "files" else STUDIES


def test_layers_have_the_genes_of_x_and_take_its_fields(studies):
    table = hr.read_anndata(studies, genes=["t", "q", "p"], layers=["scaled", "counts"])
    expected = concat(STUDIES)[:, ["t", "q", "p"]]
    assert table.schema.names == ["X", "scaled", "counts", "obs_name"]
    for name, layer in expected.layers.items():
        assert_holds(table, layer, name)
    batch = whole(table.with_fields(counts=hr.Dense(normalize=6), scaled=hr.Sparse()))
    np.testing.assert_allclose(batch["counts"].sum(axis=1), 6, 1e-6)
    np.testing.assert_array_equal(batch["scaled"].toarray(), expected.layers["scaled"])


def test_each_kind_of_obsm_is_a_column(studies):
    table = hr.read_anndata(studies, genes="union", obsm=STUDIES[0].obsm)
    order = np.random.default_rng(0).permutation(140)
    batch = whole(table.take(order))
    for name in ("pca", "zeros", "sparse", "either", "flags", "cube"):
        expected = np.concatenate([as_dense(data.obsm[name]) for data in STUDIES])
        assert_same(batch[name], expected[order])
    notes = pd.concat(data.obsm["notes"] for data in STUDIES).iloc[order]
    assert_same(batch["proteins"], notes[["p", "q"]].to_numpy())
    assert_same(batch["notes"]["q"], notes["q"].to_numpy())
    kinds = table.categories("notes.kind")
    assert [kinds[code] for code in batch["notes"]["kind"]] == list(notes["kind"])


def test_layers_beside_raw_are_matched_by_name():
    data = STUDIES[0].copy()
    data.raw = cells(counts(70, 5), genes="zsrqp")
    table = hr.read_anndata(data, "raw/X", genes=["p", "s"], layers="counts")
    assert_holds(table, data.raw[:, ["p", "s"]].X)
    assert_holds(table, data[:, ["p", "s"]].layers["counts"], "counts")
    with pytest.raises(hr.DataError, match="'z' in raw but not in its layers; set genes"):
        hr.read_anndata(data, "raw/X", layers="counts")


def test_a_name_that_is_taken_can_be_given_as_a_path():
    data = cells(counts(), {"n": range(150)}, layers={"n": counts() * 2}, obsm={"n": counts() * 3})
    for clash in ({"obs": "n", "layers": "n"}, {"layers": "n", "obsm": "n"}, {"obsm": "X"}):
        with pytest.raises(ValueError, match=r"is also the name of .*; ask for '(layers|obsm)/"):
            hr.read_anndata(data, **clash)
    batch = whole(hr.read_anndata(data, obs="n", layers="layers/n", obsm="obsm/n"))
    np.testing.assert_array_equal(batch["layers/n"] + batch["obsm/n"], counts() * 5)


def test_a_missing_key_is_answered_with_the_others(studies):
    with pytest.raises(hr.DataError, match=r"has no obsm 'umap'; it has \[.*'pca'"):
        hr.read_anndata(studies, obsm="umap")
    with pytest.raises(hr.DataError, match=r"no matrix 'layers/raw'; it has .*'layers/counts'"):
        hr.read_anndata(studies, layers="raw")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("pca", "zeros", "a matrix of 3 columns in .* 0 .*, and a matrix of 4 columns in .* 1"),
        ("proteins", "notes", r"DataFrame of \['p', 'q'\] .* DataFrame of \['kind', "),
        ("sparse", "proteins", "a matrix of 2 columns .* a DataFrame"),
        ("flags", "cube", r"shape \(4,\) .* shape \(2, 2\)"),
    ],
)
def test_obsm_that_differs_between_files_is_refused(first, second, message):
    parts = [STUDIES[0].copy(), STUDIES[0].copy()]
    parts[0].obsm["e"], parts[1].obsm["e"] = parts[0].obsm[first], parts[0].obsm[second]
    with pytest.raises(hr.DataError, match=message):
        hr.read_anndata(parts, obsm="e")


def test_only_what_is_selected_is_read(tmp_path):
    path = save(tmp_path / "a.h5ad", STUDIES[0], "gzip")
    with h5py.File(path, "r+") as root:
        for name in ("obsm/pca", "obsm/cube", "layers/scaled"):
            root[name].id.write_direct_chunk((0,) * root[name].ndim, b"damaged" * 9)
    table = hr.read_h5ad(path, obsm=["pca", "zeros"], layers="scaled")
    assert_same(whole(table.select(["X", "zeros"]))["zeros"], STUDIES[0].obsm["zeros"])
    with pytest.raises(hr.DataError, match=r"a.h5ad, obsm/pca, row 0: "):
        whole(table.select("pca"))


def test_before_anndata_0_7_obsm_was_records(tmp_path):
    path, expected = write_by_hand(tmp_path / "old.h5ad", counts()), counts(columns=2, seed=1)
    with h5py.File(path, "r+") as root:
        root["obsm"] = expected.view([("X_umap", "f4", 2)])[:, 0]
    assert_same(whole(hr.read_h5ad(path, obsm="X_umap"))["X_umap"], expected)


@each(
    "columns",
    {
        "categories of numbers and text": [pd.Categorical([2, None, 1]), pd.Categorical(["4b"])],
        "categories of integers and floats": [pd.Categorical([1, 2]), pd.Categorical([2.5, 1.0])],
        "categories of bools and text": [pd.Categorical([True, False]), pd.Categorical(["?"])],
        "categories of bools and numbers": [pd.Categorical([True]), pd.Categorical([5])],
        "categories and numbers": [pd.Categorical([1, 2]), [7]],
        "categories with a null, and numbers": [pd.Categorical([1, None]), [7]],
        "numbers and text": [[1, 20], ["x", "3"], [0.5, np.nan], [True]],
        "nullable integers and text": [pd.array([1, None], "Int8"), ["x"]],
        "integers and floats": [np.int32([2**24 + 1]), np.float32([0.5])],
        "signed and unsigned": [np.int8([-1]), np.uint8([255])],
        "bools and integers": [[True, False], [7]],
        "bools and floats": [[True, False], [0.5]],
        "bools and nullable bools": [[True], pd.array([None, False], "boolean")],
        "integers and nullable integers": [[1], pd.array([None, 3], "Int16")],
        "integers and NaN": [[1, 2], [np.nan]],
        "integers that one lacks": [None, [1, 2]],
        "nullable integers that one lacks": [pd.array([None, 3], "Int16"), None],
        "bools that one lacks": [[True, False], None],
        "categories that one lacks": [None, pd.Categorical(["t", "b"])],
        "text that one lacks": [["t", "b"], None, ["a"]],
    },
)
def test_an_obs_column_is_joined_as_by_anndata(columns):
    parts = [
        cells(np.ones((1, 1))) if own is None else cells(np.ones((len(own), 1)), {"n": own})
        for own in columns
    ]
    with warnings.catch_warnings(action="ignore"):
        theirs = anndata.concat(parts, join="outer").obs["n"]
    has_text = any(isinstance(value, str) for value in theirs)
    expected = [None if pd.isna(v) else str(v) if has_text else v for v in theirs.astype(object)]
    table = hr.read_anndata(parts, obs="n")
    assert pa.table(table.select("n"))["n"].to_pylist() == expected
    if has_text or theirs.dtype == "category":
        assert [[*table.categories("n"), None][code] for code in whole(table)["n"]] == expected
    elif theirs.dtype in (np.float64, np.int64, np.int16):
        assert_same(whole(table)["n"], theirs.to_numpy())


def test_a_column_that_no_file_has_is_an_error(studies):
    with pytest.raises(hr.DataError, match=r"files has no obs column 'sex'; it has \['age'\]"):
        hr.read_anndata(studies, obs="sex", genes="union")
