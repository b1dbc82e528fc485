"""Ranks, against a stable sort in NumPy."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy.sparse import csr_array, csr_matrix

import headrace as hr
from h5ad_support import whole
from support import each

NAMES = ["a", "b", "c", "d"]
COUNTS = np.array([[1, 4, 2, 9], [3, 0, 3, 0], [0, 0, 0, 0]], "float32")


def table_of(matrix):
    return hr.from_arrow(pa.table({"id": np.arange(matrix.shape[0])})).with_columns(X=matrix)


def rows_of(table):
    batch = whole(table)
    assert not batch["X"][~batch["attention_mask"]].any()
    return [
        row[mask].tolist() for row, mask in zip(batch["X"], batch["attention_mask"], strict=True)
    ]


def reference(values, tokens, scale, max_length):
    kept = np.flatnonzero((values != 0) & (tokens >= 0))
    scores = values[kept].astype("float64") / scale[kept]
    return tokens[kept[np.argsort(-scores, kind="stable")][:max_length]].tolist()


def test_a_scale_may_be_the_means_of_a_sparse_matrix():
    ranks = hr.Ranks([1, 2, 3, 4], scale=csr_matrix(COUNTS).mean(axis=0))
    assert rows_of(table_of(COUNTS).with_fields(X=ranks))[1] == [1, 3]


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    path = tmp_path_factory.mktemp("ranks") / "cells.h5ad"
    anndata.AnnData(csr_array(COUNTS), var=pd.DataFrame(index=NAMES)).write_h5ad(path)
    return hr.read_h5ad(path)


# Each gives values and scales that are hard for a radix sort in another way.
SCORES = {
    "counts": lambda r, n: (r.geometric(0.5, n), r.lognormal(size=n)),
    "ties": lambda r, n: (r.geometric(0.5, n), r.choice([0.1, 0.2, 0.3], n)),
    "equal": lambda r, n: (np.ones(n), np.ones(n)),
    "last bits": lambda r, n: (np.ones(n), 1 + r.integers(0, 50, n) * 2.0**-52),
    "signs": lambda r, n: (r.normal(size=n), np.ones(n)),
    "outliers": lambda r, n: (
        r.choice([1, 1 + 2.0**-30, np.inf, -np.inf, 5e-324], n),
        1 + r.random(n) * 2.0**-40,
    ),
}


@each("make", SCORES)
@pytest.mark.parametrize("max_length", [1, 30, 2048, None])
def test_genes_come_by_falling_score_and_then_by_position(make, max_length):
    random, width = np.random.default_rng(0), 9000
    values, scale = make(random, width)
    shares = np.array([0, 0.0002, 0.002, 0.004, 0.03, 0.2, 0.3, 1])
    matrix = np.where(random.random((len(shares), width)) < shares[:, None], values, 0)
    tokens = np.where(random.random(width) < 0.9, random.permutation(width), -1)
    field = hr.Ranks(tokens, scale=scale, max_length=max_length)
    found = rows_of(table_of(csr_array(matrix)).with_fields(X=field))
    assert found == [reference(row, tokens, scale, max_length) for row in matrix]


def test_a_batch_is_as_wide_as_its_longest_row(cells):
    batch = whole(cells.with_fields(X=hr.Ranks([10, 11, 12, 13], pad=-1))[1:], output="torch")
    assert batch["X"].tolist() == [[10, 12], [-1, -1]]
    assert batch["X"].dtype == torch.int64
    assert batch["attention_mask"].tolist() == [[True, True], [False, False]]
    assert whole(cells.with_fields(X=hr.Ranks([10, 11, 12, 13]))[2:])["X"].shape == (1, 0)


def test_special_tokens_survive_truncation(cells):
    field = hr.Ranks(
        [10, 11, 12, 13],
        cls=2,
        eos=3,
        max_length=5,
        multiple_of=3,
        dtype="int16",
        mask=None,
        lengths="n",
        values="X",
    )
    batch = whole(cells.with_fields(input_ids=field))
    assert batch.keys() == {"input_ids", "n", "obs_name"}
    assert batch["input_ids"].dtype == "int16"
    wanted = [[2, 13, 11, 12, 3, 0], [2, 10, 12, 3, 0, 0], [2, 3, 0, 0, 0, 0]]
    assert batch["input_ids"].tolist() == wanted
    assert batch["n"].tolist() == [5, 4, 2]


def test_repeated_entries_are_added_and_stored_zeros_are_left_out():
    matrix = csr_array(([2.0, 3, 0, 2, 1, -1], [3, 1, 0, 3, 2, 2], [0, 6]), (1, 4))
    assert rows_of(table_of(matrix).with_fields(X=hr.Ranks([10, 11, 12, 13]))) == [[13, 11]]


def test_nan_is_an_error_unless_its_gene_has_no_token():
    table = table_of(csr_array([[1, 0], [2, np.nan]]))
    assert rows_of(table.with_fields(X=hr.Ranks([5, None]))) == [[5], [5]]
    table = table.with_fields(X=hr.Ranks([5, 6]))
    with pytest.raises(hr.DataError, match="'X', row 1: its value at index 1 is NaN"):
        whole(table)
    assert whole(table, on_error="skip")["X"].tolist() == [[5]]


FORMS = {
    "dict": lambda d: {"<pad>": 0, **dict(reversed(d.items()))},
    "Series": lambda d: pd.Series(d)[::-1],
    "mapped names": lambda d: pd.Series(NAMES, NAMES).map(d),
    "nullable": lambda d: pd.Series([d.get(name) for name in NAMES], dtype="Int64"),
    "list": lambda d: [d.get(name) for name in NAMES],
    "tensor": lambda d: torch.tensor([d.get(name, -1) for name in NAMES]),
    "masked": lambda d: np.ma.masked_equal([d.get(name, 7) for name in NAMES], 7),
    "Arrow": lambda d: pa.array([d.get(name) for name in NAMES]),
}


@each("form", FORMS)
def test_tokens_and_scales_come_in_any_form(cells, form):
    field = hr.Ranks(form({"a": 10, "b": 11, "c": 12}), scale=form({"a": 2, "b": 16, "c": 1}))
    assert rows_of(cells.with_fields(X=field)) == [[12, 10, 11], [12, 10], []]


def test_without_names_a_mapping_has_positions():
    table = table_of(COUNTS)
    assert rows_of(table.with_fields(X=hr.Ranks({2: 12, 0: 10}))) == [[12, 10], [10, 12], []]
    with pytest.raises(hr.DataError, match="the key 'a', but the table has no names of genes"):
        whole(table.with_fields(X=hr.Ranks({"a": 1})))


def test_a_mixture_is_padded_to_the_longest_cell_of_any_source(cells):
    tables = {
        "few": cells[:1].with_fields(X=hr.Ranks({"a": 10}, pad=-1)),
        "all": cells[:1].with_fields(X=hr.Ranks([20, 21, 22, 23], pad=-1)),
    }
    (batch,) = hr.Loader(hr.mix(tables, {"few": 1, "all": 1}), 2)
    assert sorted(batch["X"].tolist()) == [[10, -1, -1, -1], [23, 21, 22, 20]]
    assert (batch["attention_mask"] == (batch["X"] >= 0)).all()


def with_ones(batch):
    return {"one": np.ones(len(batch))}


def test_the_field_survives_concat_map_cache_pickling_and_processes(cells, tmp_path):
    tokens = {"a": 10, "c": 12}
    parts = [
        cells.with_fields(X=hr.Ranks(tokens)),
        cells.map(with_ones).with_fields(X=hr.Ranks(tokens)),
    ]
    tokens["a"] = 99  # the fields have their own copies
    table = hr.concat([parts[0].map(with_ones), parts[1]])
    wanted = [[12, 10], [10, 12], []] * 2
    cached = table.cache(tmp_path / "cache.arrow")
    for twin in (table, cached, pickle.loads(pickle.dumps(table))):
        assert rows_of(twin) == wanted
    (batch,) = hr.Loader(cached, 6, num_workers=1, threads=False)
    assert batch["X"].tolist() == [row or [0, 0] for row in wanted]
    with pytest.raises(hr.DataError, match="the field of 'X' in table 1 differs"):
        hr.concat([parts[0], cells.with_fields(X=hr.Ranks(tokens))])
    assert len(repr(hr.Ranks(np.arange(60_000)))) < 300


@pytest.mark.parametrize(
    ("tokens", "options", "error", "message"),
    [
        ([1, 2, 3], {}, hr.DataError, "tokens has 3 values, but the matrix has 4 columns"),
        ([1, 2, 3, 4], {"scale": [1] * 5}, hr.DataError, "scale has 5 values"),
        ({"A": 1}, {}, hr.DataError, "tokens has none of the table's genes"),
        (pd.Series([1, 2, 3, 4], [3, 2, 1, 0]), {}, hr.DataError, "none of the table's genes"),
        (pd.Series([1, 2], ["a", "a"]), {}, hr.DataError, "the gene 'a' more than once"),
        ({"a": 1, "b": 2}, {"scale": {"a": 1}}, hr.DataError, "'b' has a token, but .* missing"),
        ([1, 2, 3, 4], {"scale": [1, 1, 0, -1]}, hr.DataError, r"'c' .* is 0.0 \(2 genes"),
        ([1, 2, 3, 4], {"scale": [1, 1, 1, np.inf]}, hr.DataError, "'d' .* is inf"),
        ([1, 2, 3, 4], {"mask": "obs_name"}, hr.DataError, "cannot add the mask 'obs_name'"),
        (NAMES, {}, TypeError, "tokens should be a number for each gene"),
        ([True, False], {}, TypeError, "tokens should be a number for each gene"),
        ([0.5], {}, ValueError, "tokens should be integers"),
        ([2**31], {}, ValueError, "below 2"),
        ([-1], {}, ValueError, "no gene has a token"),
        ([300], {"dtype": "uint8"}, hr.DataError, "uint8 cannot hold 300"),
        ([1], {"dtype": "float32"}, ValueError, "a type of integers"),
        ([1], {"cls": 2, "eos": 3, "max_length": 2}, ValueError, "max_length should be from 3"),
    ],
)
def test_options_that_cannot_work_are_refused(cells, tokens, options, error, message):
    with pytest.raises(error, match=message):
        whole(cells.with_fields(X=hr.Ranks(tokens, **options)))
