"""Masks of genes, and genes whose index only numbers them."""

import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import assert_holds, cells, counts, save
from support import each

FRAME = pd.DataFrame(counts(20, 6, density=0.9), columns=list("pqrstu"))
MASK = [True, False, False, True]


def named(genes):
    return cells(FRAME[list(genes)].to_numpy(), genes=genes)


def numbered(genes, column="feature_id", index=None):
    var = {column: list(genes)} if column else None
    return cells(FRAME[list(genes)].to_numpy(), None, var, index or map(str, range(len(genes))))


def expected(files, genes):
    parts = [FRAME[list(own)].reindex(columns=list(genes), fill_value=0) for own in files]
    return pd.concat(parts).to_numpy()


@each(
    "mask",
    {
        "list": MASK,
        "NumPy": np.array(MASK),
        "objects": np.array(MASK, object),
        "Arrow": pa.array(MASK),
        "a Series without names": pd.Series(MASK),
        "a Series of positions": pd.Series(MASK).iloc[[1, 0, 3, 2]],
        "a Series of names": pd.Series(MASK, list("pqrs"), "boolean"),
        "in another order": pd.Series([True, True, False, False], list("spqr")),
        "of some names": pd.Series([True, True], list("sp")),
    },
)
def test_a_mask_chooses_genes_in_the_order_of_var(mask):
    for files in (["pqrs"], ["pqrs", "rqsp"]):
        table = hr.read_anndata(list(map(named, files)), genes=mask)
        assert list(table.var.index) == ["p", "s"]
        assert_holds(table, expected(files, "ps"))


def test_where_the_genes_differ_only_a_mask_with_names_will_do():
    parts = [named("pqrs"), named("utqp")]
    with pytest.raises(hr.DataError, match="a mask that is a Series indexed by name"):
        hr.read_anndata(parts, genes=MASK)
    table = hr.read_anndata(parts, genes=pd.Series(MASK, list("tqps")))
    assert_holds(table, expected(["pqrs", "utqp"], "st"))


def test_a_mask_can_choose_one_of_two_genes_with_the_same_name():
    data = cells(FRAME.to_numpy()[:, :4], genes="ppqq")
    for mask in (MASK, pd.Series(MASK, data.var_names)):
        assert_holds(hr.read_anndata(data, genes=mask), FRAME[["p", "s"]])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (MASK[:3], "has 3 values, but the AnnData has 4 genes"),
        ([False] * 4, "at least one gene"),
        ([MASK], "one dimension"),
        (pd.Series([True, None, False, True], dtype="boolean"), "fillna"),
        (pd.Series(MASK, [0, 2, 4, 6]), "to_numpy"),
        (pd.Series(MASK, list("pqrz")), "has no gene 'z'"),
        (pd.Series(MASK, list("ppqr")), "both true and false for 'p'"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        hr.read_anndata(named("pqrs"), genes=mask)


@each(
    "parts",
    {
        "both numbered": [numbered("pqr"), numbered("rsp")],
        "by symbol": [numbered("pqr", "gene_name"), numbered("rsp", "gene_name")],
        "one named": [named("pqr"), numbered("rsp")],
        "from 1": [numbered(each, "symbol", "123") for each in ("pqr", "rsp")],
        "filtered": [numbered("pqr", index="158"), numbered("rsp", index="158")],
        "filtered, by symbol": [numbered(each, "symbol", "158") for each in ("pqr", "rsp")],
    },
)
def test_numbered_genes_are_matched_by_their_column_of_names(parts):
    table = hr.read_anndata(parts, genes="union")
    assert list(table.var.index) == list("pqrs")
    assert_holds(table, expected(["pqr", "rsp"], "pqrs"))
    with pytest.raises(hr.DataError, match=r"only one of .* has 'q', 's'"):
        hr.read_anndata(parts)
    with pytest.raises(hr.DataError, match="other genes"):
        hr.concat(map(hr.read_anndata, parts))


@each(
    "parts",
    {
        "unknown column": [numbered("pqr", "what"), numbered("rqp", "what")],
        "from 1": [numbered(each, "what", "123") for each in ("pqr", "rqp")],
        "filtered": [numbered(each, "what", "058") for each in ("pqr", "rqp")],
        "other widths": [numbered("pqr", None), numbered("pq", None)],
        "one without names": [numbered("pqr"), numbered("rqp", None)],
    },
)
@pytest.mark.parametrize("genes", [None, "union", "intersection", ["0"]])
def test_numbered_genes_without_names_are_not_matched(parts, genes):
    with pytest.raises(hr.DataError, match=r"numbered '0', '1' .* set its var_names"):
        hr.read_anndata(parts, genes=genes)


@pytest.mark.parametrize("column", [None, "feature_id"])
def test_numbers_that_are_listed_in_genes_are_names(column):
    table = hr.read_anndata([numbered("pqr", column)] * 2, genes=["2", "0"])
    assert list(table.var.index) == ["2", "0"]
    assert_holds(table, expected(["pqr"] * 2, "rp"))


@each("var", {"empty": {}, "few values": {"kind": list("aab")}, "numbers": {"var_id": list("012")}})
@pytest.mark.parametrize("genes", [None, "union", [False, True, True]])
def test_equal_var_without_names_does_not_show_that_the_genes_are_the_same(var, genes, tmp_path):
    objects = [cells(FRAME[list(own)].to_numpy(), None, var, "012") for own in ("pqr", "stu")]
    files = [save(tmp_path / f"{n}.h5ad", each) for n, each in enumerate(objects)]
    for parts in objects, files:
        tables = [hr.read_anndata(part, genes=genes) for part in parts]
        for join, arguments in (
            (functools.partial(hr.read_anndata, genes=genes), parts),
            (hr.concat, tables),
            (lambda both: hr.mix(dict(zip("ab", both, strict=True))).var, tables),
        ):
            with pytest.raises(hr.DataError, match=r"only numbered.* genes=list"):
                join(arguments)
        assert len(hr.concat(tables[0].split([0.5, 0.5]))) == 20
    assert len(hr.read_anndata(files, None)) == 40
    listed = list(tables[0].var.index)
    assert len(hr.read_anndata(files, genes=listed)) == 40
    assert len(hr.concat(hr.read_anndata(each, genes=listed) for each in files)) == 40
    assert len(hr.concat([tables[0], hr.read_anndata(files[0], genes=genes)])) == 40


def test_equal_var_with_any_column_of_names_has_the_same_genes():
    parts = [numbered("pqr", "what") for _ in range(2)]
    assert_holds(hr.concat(map(hr.read_anndata, parts)), expected(["pqr"] * 2, "pqr"))


def test_the_var_of_numbered_genes_chooses_the_same_genes_elsewhere():
    var = hr.read_anndata(numbered("pqr"), genes=[True, False, True]).var
    for genes in list(var.index), pd.Series(True, var.index):
        assert_holds(hr.read_anndata(numbered("qpr"), genes=genes), FRAME[["p", "r"]])


def test_numbered_genes_of_raw_and_of_the_layers_are_matched_by_name():
    data = numbered("rp")
    data.layers["counts"], data.raw = data.X, numbered("pqr")
    table = hr.read_anndata(data, "raw/X", genes=["p", "r"], layers="counts")
    assert table[0]["counts"].tolist() == FRAME[["p", "r"]].iloc[0].tolist()


def test_numbered_genes_can_be_chosen_by_name():
    assert_holds(hr.read_anndata(numbered("pqr"), genes=["r", "p"]), FRAME[["r", "p"]])


def test_other_numbers_are_names():
    parts = [numbered("pq", "symbol", ["7157", "672"]), numbered("qp", None, ["672", "7157"])]
    assert_holds(hr.read_anndata(parts), expected(["pq"] * 2, "pq"))


def test_entrez_ids_are_names_even_if_their_symbols_have_changed():
    parts = [numbered("pq", "symbol", ["672", "100287102"]) for _ in range(2)]
    parts[1].var["symbol"] = ["q", "p"]
    assert_holds(hr.read_anndata(parts), expected(["pq"] * 2, "pq"))


def test_a_mask_may_come_from_the_sums_of_a_sparse_matrix():
    mask = csr_matrix([[1, 0, 2], [0, 0, 3]]).sum(axis=0) > 0
    assert list(hr.read_anndata(named("pqr"), genes=mask).var.index) == ["p", "r"]


@pytest.mark.parametrize("genes", [slice(2), 2000, pd.DataFrame(index=["p"]), range(2)])
def test_other_ways_to_choose_genes_are_refused_with_advice(genes):
    with pytest.raises((TypeError, hr.DataError), match="names or a mask"):
        hr.read_anndata(named("pqr"), genes=genes)


def test_a_missing_gene_is_answered_with_the_names_that_are_matched():
    with pytest.raises(hr.DataError, match="no gene '0'; its genes are called 'p', 'q', 'r'"):
        hr.read_anndata([numbered("pqr"), numbered("rqp")], genes=["0"])
