"""Many h5ad files as one table, and genes by name."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, names, whole, write, write_by_hand
from support import each

GENES = {"a": "pqrs", "b": "srpq", "c": "utqp", "twice": "pqqv", "apart": "wxyz"}
FRAMES = {
    name: pd.DataFrame(counts(70 + seed, 4, seed=seed, density=0.7), columns=list(genes))
    for seed, (name, genes) in enumerate(GENES.items())
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("genes")
    for name, frame in FRAMES.items():
        var = {"symbol": pd.Categorical(frame.columns.str.upper()), name: np.ones(4)}
        var["unlike"] = list("ijkl") if name == "c" else range(4)
        matrix = frame.to_numpy() if name == "b" else csr_matrix(frame)
        write(folder / f"{name}.h5ad", matrix, var=var, genes=GENES[name])
    return lambda files, genes=None: hr.read_h5ad(
        [folder / f"{name}.h5ad" for name in files.split()], genes=genes
    )


@pytest.mark.parametrize(
    ("files", "genes", "expected"),
    [
        ("a b a", None, "pqrs"),
        ("b a", None, "srpq"),
        ("a b c", "union", "pqrsut"),
        ("c a b", "intersection", "qp"),
        ("a c", ["t", "s", "p"], "tsp"),
        ("a apart", ["z"], "z"),
        ("a", "union", "pqrs"),
        ("a", ["p", "q"], "pq"),
    ],
)
def test_genes_are_matched_by_name_and_those_that_a_file_lacks_are_zero(
    read, files, genes, expected
):
    table = read(files, genes)
    parts = [FRAMES[name].reindex(columns=list(expected), fill_value=0) for name in files.split()]
    assert_holds(table, pd.concat(parts).to_numpy())
    assert list(table.var.index) == list(expected)
    assert list(table.var["symbol"]) == list(expected.upper())
    cells = [f"{name}{row}" for name in files.split() for row in range(len(FRAMES[name]))]
    assert whole(table)["obs_name"] == cells


def test_var_keeps_the_columns_that_the_files_share(read):
    assert list(read("a c", "union").var) == ["symbol"]
    assert list(read("a apart", "union").var) == ["symbol", "unlike"]
    assert list(read("a c", "intersection").var) == ["symbol", "a", "unlike"]


def test_a_list_of_genes_may_be_any_ordered_collection(read):
    for kind in (
        tuple,
        iter,
        np.array,
        pd.Index,
        pd.Series,
        pd.Categorical,
        pa.array,
        dict.fromkeys,
    ):
        assert list(read("a", kind(["s", "p"])).var.index) == ["s", "p"]


def test_a_name_may_come_twice_where_nothing_is_matched_by_it(read):
    twice = FRAMES["twice"].to_numpy()
    assert_holds(read("twice twice"), np.vstack([twice, twice]))
    assert_holds(read("twice", ["v", "p"]), twice[:, [3, 0]])


@pytest.mark.parametrize(
    ("files", "genes", "error", "message"),
    [
        ("a c", None, hr.DataError, r"only one of .*a.h5ad and .*c.h5ad has 'r'.*'union'"),
        ("a apart", "intersection", hr.DataError, "no gene in common"),
        ("a twice", "union", hr.DataError, r"twice.h5ad has several genes named 'q'"),
        ("twice", ["q"], hr.DataError, r"twice.h5ad has several genes named 'q'"),
        ("a", ["p", "z"], hr.DataError, r"a.h5ad has no gene 'z'"),
        ("a c", ["z"], hr.DataError, "files has no gene 'z'"),
        ("a", ["p", "p"], ValueError, "'p' twice"),
        ("a", [], ValueError, "at least one"),
        ("a", "p", ValueError, "a list, 'union' or 'intersection'"),
        ("a", {"p", "q"}, TypeError, "fixed order"),
    ],
)
def test_genes_that_cannot_be_matched_are_refused(read, files, genes, error, message):
    with pytest.raises(error, match=message):
        read(files, genes)


def test_tables_with_other_genes_are_not_joined(read):
    nameless = hr.from_arrow(pa.table(read("a")))
    for tables in ([read("a"), read("b")], [nameless, read("a"), read("b")]):
        with pytest.raises(hr.DataError, match="has other genes"):
            hr.concat(tables)
    assert len(hr.concat([read("a"), read("b", list("pqrs"))])) == 141


@pytest.mark.parametrize(
    "types", [("uint8", "float16"), ("int32", "float32"), ("float16", "float64"), ("bool", "int8")]
)
def test_values_get_a_type_that_holds_those_of_each_file(tmp_path, types):
    parts = [counts(dtype=kind) for kind in types]
    parts[0][3, 3] = 2**24 + 1 if types[0] == "int32" else 255
    for number, part in enumerate(parts):
        write_by_hand(tmp_path / f"{number}.h5ad", part)
    assert_holds(hr.read_h5ad(tmp_path), np.vstack(parts))
    assert len(hr.read_h5ad(tmp_path / "[1-9].h5ad")) == 150


def with_columns(folder, columns):
    for number, column in enumerate(columns):
        write(folder / f"{number}.h5ad", csr_matrix((len(column), 2)), {"n": column})
    return hr.read_h5ad(folder, obs="n")


@each(
    "columns",
    {
        "categories": [pd.Categorical(["t", "b"], ["t", "b"]), pd.Categorical(["nk", None, "t"])],
        "text": [pd.Categorical(["t", "b"], ordered=True), ["t", "nk"]],
        "numbered": [pd.Categorical(np.int8([1, 2])), pd.Categorical([1000, 1])],
        "blank": [[np.nan, np.nan], pd.Categorical(["t", "b"]), pd.Categorical([np.nan])],
        "no cells": [np.zeros(0), pd.Categorical(["t", "b"]), np.zeros(0, int), ["nk"]],
    },
)
def test_a_code_means_the_same_in_every_file(tmp_path, columns):
    table = with_columns(tmp_path, columns)
    expected = [None if pd.isna(value) else value for column in columns for value in column]
    meanings = [*table.categories("n"), None]
    assert [meanings[code] for code in whole(table)["n"]] == expected
    assert [meanings[row["n"]] for row in table.take(range(len(table))[::-1])] == expected[::-1]


def test_numbers_are_widened(tmp_path):
    table = with_columns(tmp_path, [np.int8([1]), np.float32([0.5]), pd.array([None, 3], "Int32")])
    np.testing.assert_array_equal(whole(table)["n"], [1, 0.5, np.nan, 3])


@pytest.mark.parametrize("columns", [[[0.5], [2**53 + 1]], [[-1], np.uint64([2**63])]])
def test_a_column_that_is_unlike_the_others_names_its_file(tmp_path, columns):
    with pytest.raises(hr.DataError, match=r"column 'n' .*[01].h5ad.* out of obs="):
        with_columns(tmp_path, columns)


@pytest.mark.parametrize("layout", [csr_matrix, np.asarray])
def test_a_file_without_cells_is_an_empty_table(tmp_path, layout):
    path = write(tmp_path / "none.h5ad", layout(np.zeros((0, 3))), {"kind": pd.Categorical([])})
    table = hr.read_h5ad(path, obs="kind")
    for each_table in (table, table.cache(tmp_path / "cache")):
        assert (len(each_table), len(each_table.var)) == (0, 3)
        assert list(hr.Loader(each_table, 4, shuffle=True)) == []


def test_a_load_has_only_its_own_values_of_a_column_of_barcodes(tmp_path):
    barcodes = [pd.Categorical([*names(prefix, 17_000), None]) for prefix in "ab"]
    table = with_columns(tmp_path, barcodes)
    some = table.take([17_005, 3, 17_000, 3])
    assert len(pa.table(some)["n"].chunk(0).dictionary) == 2
    for twin in (some, some.cache(tmp_path / "cache")):
        meanings = [*twin.categories("n"), None]
        assert [meanings[code] for code in whole(twin)["n"]] == ["b4", "a3", None, "a3"]
        assert len(meanings) == 34_001
