"""read_soma chooses the cells, genes and values that tiledbsoma itself does."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiledbsoma
import torch
from soma_support import (
    TISSUES,
    assert_epoch,
    assert_table,
    counts,
    joined,
    obs_of,
    query_of,
    theirs,
    write,
    write_entries,
)

import headrace as hr
from support import each

CELLS, GENES = 5 + 3 * np.arange(2500), 2 + 2 * np.arange(30)
RAW = counts(len(CELLS), len(GENES))
SOME = CELLS[40:2000:9]
TYPES = [f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64)]
TYPES += ["float32", "float64", "bool"]


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    path = tmp_path_factory.mktemp("soma") / "an atlas.soma"
    layers = {"raw": RAW, "full": RAW + 1, "none": RAW * 0}
    return write(path, CELLS, GENES, layers, dense=["full"], fragments=3, others=["ATAC"])


@pytest.fixture(scope="module")
def table(uri):
    return hr.read_soma(uri, layer="raw", obs=obs_of(CELLS).column_names)


def test_the_shape_and_the_values_are_tiledbsomas(uri, table):
    assert (len(table), len(table.var)) == RAW.shape
    assert list(table.var.index) == [f"E{n}" for n in range(len(GENES))]
    assert_table(table, *theirs(uri))
    np.testing.assert_array_equal(table[-2]["X"], RAW[-2])


def test_a_path_may_be_relative_or_a_url(uri, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(uri).parent)
    sources = [Path(uri), "an atlas.soma/", f"file://{uri}", Path(uri).as_uri()]
    tables = [hr.read_soma(source, layer="raw") for source in sources]
    monkeypatch.chdir(tmp_path)
    for table in tables:
        assert_table(pickle.loads(pickle.dumps(table)), CELLS, GENES, RAW)


def test_an_experiment_is_left_open_and_may_then_be_closed(uri):
    with tiledbsoma.open(uri) as experiment:
        table = hr.read_soma(experiment, layer="raw")
        assert experiment.obs.count == len(CELLS)
    assert_table(table, CELLS, GENES, RAW)
    assert_table(hr.read_soma(experiment, layer="raw"), CELLS, GENES, RAW)


def test_a_query_chooses_cells_and_genes_and_may_be_narrowed(uri):
    choices = {"obs_filter": "age > 20", "obs_ids": SOME[::-1].tolist(), "genes": "length >= 100"}
    with tiledbsoma.open(uri) as experiment, query_of(experiment, **choices) as query:
        table = hr.read_soma(query, layer="raw", obs=["age"])
        narrow = hr.read_soma(
            query, layer="raw", obs_filter="age < 30", obs_ids=CELLS[:999], genes="length < 150"
        )
        empty = hr.read_soma(query, layer="raw", obs=["tissue"], obs_filter="age == 1")
        assert (len(empty), empty.categories("tissue")) == (0, TISSUES)
        with pytest.raises(hr.DataError, match="has no gene 'E2'"):
            hr.read_soma(query, layer="raw", genes=["E20", "E2"])
    assert_table(table, *theirs(uri, **choices))
    both = {"obs_filter": "age > 20 and age < 30", "genes": "length >= 100 and length < 150"}
    assert_table(narrow, *theirs(uri, obs_ids=np.intersect1d(SOME, CELLS[:999]), **both))


@each(
    "choices",
    {
        "enumeration": {"obs_filter": "tissue in ['lung', 'brain']"},
        "text": {"obs_filter": "donor == 'a' and is_primary == False"},
        "id": {"obs_filter": "soma_joinid > 7000"},
        "genes": {"genes": "feature_name in ['g1', 'g29'] or length == 70"},
        "all": {"obs_filter": "stage == 'early' or age < 9", "obs_ids": SOME, "genes": "length>9"},
    },
)
def test_filters_choose_what_they_do_in_a_query(uri, choices):
    assert_table(hr.read_soma(uri, layer="raw", **choices), *theirs(uri, **choices))


@each(
    "ids",
    {
        "list": SOME.tolist(),
        "range": range(SOME[0], SOME[-1] + 1, 27),
        "set": set(SOME.tolist()),
        "generator": (int(n) for n in SOME),
        "repeated": np.tile(SOME[::-1], 2).astype(np.uint16),
        "torch": torch.tensor(SOME),
        "pandas": pd.Series(SOME),
        "slice of Arrow": pa.array([5, 8, *SOME, 11])[2:-1],
        "slice of chunks": pa.chunked_array([[5, *SOME[:9]], [*SOME[9:], 8]])[1:-1],
    },
)
def test_ids_may_come_in_any_form(uri, ids):
    table = hr.read_soma(uri, layer="raw", obs_ids=ids)
    assert_table(table, SOME, GENES, RAW[np.isin(CELLS, SOME)])


@each(
    "choices",
    {
        "filter": {"obs_filter": "age > 99"},
        "category": {"obs_filter": "tissue == 'unused'"},
        "list": {"obs_ids": []},
        "Arrow": {"obs_ids": pa.array(SOME)[5:5]},
        "both": {"obs_ids": [5], "obs_filter": "age > 0"},
    },
)
def test_no_cells_are_an_empty_table_of_the_same_columns(uri, table, choices, tmp_path):
    empty = hr.read_soma(uri, layer="raw", obs=table.schema.names[1:], **choices)
    assert (len(empty), empty.schema) == (0, table.schema)
    assert empty.categories("tissue") == TISSUES
    assert list(hr.Loader(empty, 8, shuffle=True)) == []
    assert len(empty.cache(tmp_path / "cache").var) == len(GENES)


@each(
    "genes",
    {
        "feature_id": ["E29", "E2", "E7"],
        "feature_name": np.array(["g29", "g2", "g7"]),
        "joinid": pa.array([0, 60, 6, 16])[1:],
        "index": pd.Index(["E29", "E2", "E7"]),
    },
)
@pytest.mark.parametrize(
    ("layer", "values"), [("raw", RAW), ("full", RAW + 1)], ids=["raw", "full"]
)
def test_genes_come_in_the_order_given(uri, genes, layer, values):
    table = hr.read_soma(uri, layer=layer, genes=genes, obs_ids=SOME)
    assert_table(table, SOME, GENES[[29, 2, 7]], values[np.isin(CELLS, SOME)][:, [29, 2, 7]])


def test_a_layer_with_no_entries_is_zeros(uri):
    assert_table(hr.read_soma(uri, layer="none"), CELLS, GENES, RAW * 0)


def test_obs_is_codes_of_enumerations_and_of_text_with_nulls(table):
    (batch,) = hr.Loader(table, len(table))
    obs = obs_of(CELLS)
    assert (table.categories("tissue"), table.categories("donor")) == (TISSUES, ["a", "b", "é"])
    for name in ("tissue", "stage", "donor"):
        values = [*table.categories(name), None]
        assert [values[code] for code in batch[name]] == obs[name].to_pylist()
    for name in ("age", "score", "is_primary"):
        np.testing.assert_array_equal(batch[name], obs[name].to_numpy())


def test_enumerations_keep_their_codes_under_a_filter(uri):
    table = hr.read_soma(uri, layer="raw", obs="tissue", obs_filter="tissue == 'brain'")
    assert (table.categories("tissue"), table[0]["tissue"]) == (TISSUES, 2)


def test_every_type_of_value_is_kept(tmp_path):
    layers = {name: counts(20, 6, name) for name in TYPES}
    for name in TYPES[:8]:
        layers[name][1, :2] = np.iinfo(name).min, np.iinfo(name).max
    dense = {f"dense {name}": layers[name] for name in ("int8", "uint64", "float64")}
    uri = write(tmp_path / "a", range(20), range(6), layers | dense, dense=dense)
    for name, values in (layers | dense).items():
        dtype = "uint8" if name == "bool" else values.dtype
        table = hr.read_soma(uri, layer=name).with_fields(X=hr.Dense(dtype))
        assert_table(table, range(20), range(6), values)


def test_joinids_may_be_huge(tmp_path):
    cells, genes = [0, 7, 2**31, 2**40, 2**62], [3, 2**33, 2**61 + 1]
    values = counts(5, 3) + 1
    uri = write(tmp_path / "a", cells, genes, {"raw": values})
    assert_table(hr.read_soma(uri), *theirs(uri))
    table = hr.read_soma(uri, obs_ids=[2**62, 7], genes=[2**61 + 1, 3])
    assert_table(table, [7, 2**62], genes[::-2], values[1::3, ::-2])


def test_entries_that_are_stored_twice_are_added_up(tmp_path):
    uri = write(tmp_path / "a", range(9), range(4), {"raw": counts(9, 4) + 1})
    write_entries(f"{uri}/ms/RNA/X/raw", [1, 1, 8], [2, 2, 0], np.float32([100, 200, 300]))
    cells, genes, matrix = theirs(uri)
    table = hr.read_soma(uri)
    assert_table(table, cells, genes, matrix)
    (batch,) = hr.Loader(table.with_fields(X=hr.Sparse(log1p=True)), 9)
    assert batch["X"].nnz == matrix.size
    np.testing.assert_allclose(batch["X"].toarray(), np.log1p(matrix), rtol=1e-6)


def test_obs_may_be_indexed_by_another_column(tmp_path):
    uri = write(tmp_path / "a", range(4), range(5), {"raw": counts(4, 5)})
    obs = pa.table({"soma_joinid": [3, 2, 1, 0], "key": [0, 1, 2, 3]})
    with tiledbsoma.open(uri, "d") as experiment:
        del experiment["obs"]
    with tiledbsoma.open(uri, "w") as experiment:
        experiment.add_new_dataframe(
            "obs", uri="keyed", schema=obs.schema, index_column_names=["key"], domain=[(0, 3)]
        ).write(obs)
    assert_table(hr.read_soma(uri, obs_ids=[3, 1]), [1, 3], range(5), counts(4, 5)[1::2])


def test_any_measurement_may_be_read(tmp_path):
    uri = write(tmp_path / "a", range(4), range(5), {"raw": counts(4, 5)}, others=["ATAC"])
    with tiledbsoma.open(uri, "w") as experiment:
        peaks = experiment.ms["ATAC"].X.add_new_sparse_ndarray("p", type=pa.int8(), shape=(3, 2))
    write_entries(peaks.uri, [2], [1], np.int8([9]))
    matrix = [[0, 0, 0], [0, 0, 0], [0, 9, 0], [0, 0, 0]]  # X is smaller than obs and var
    assert_table(hr.read_soma(uri, "ATAC"), range(4), range(3), matrix)
    with tiledbsoma.open(uri) as experiment, experiment.axis_query("ATAC") as query:
        assert_table(hr.read_soma(query), range(4), range(3), matrix)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"layer": None}, hr.DataError, r"layers \['full', 'none', 'raw'\]; choose one"),
        ({"layer": "X"}, hr.DataError, "has no layer 'X'; it has"),
        ({"measurement": "rna"}, hr.DataError, r"no measurement 'rna'; it has \['ATAC', 'RNA'\]"),
        ({"measurement": "ATAC"}, hr.DataError, "has no layer, and so no matrix"),
        ({"obs": ["sex"]}, hr.DataError, "has no obs column 'sex'"),
        ({"obs_filter": "sex == 1"}, hr.DataError, "sex"),
        ({"obs_filter": "age >"}, hr.DataError, "age >"),
        ({"obs_filter": [True]}, TypeError, "obs_filter should be"),
        ({"obs_ids": [5, 6, 10**9]}, hr.DataError, "lacks 2 of obs_ids; the first is 6"),
        ({"obs_ids": [-1], "obs_filter": "age > 1"}, hr.DataError, "the first is -1"),
        ({"obs_ids": [5.0]}, TypeError, "obs_ids should be a sequence of integers"),
        ({"obs_ids": slice(5, 9)}, TypeError, "obs_ids should be a sequence of integers"),
        ({"genes": ["E1", "E99"]}, hr.DataError, "has no gene 'E99'"),
        ({"genes": ["g1"]}, hr.DataError, "several genes named 'g1'"),
        ({"genes": "length < 0"}, hr.DataError, "none of the genes"),
        ({"storage_options": {"colour": 1}}, TypeError, "storage_options.*colour"),
    ],
)
def test_a_bad_choice_is_named(uri, options, error, words):
    with pytest.raises(error, match=words):
        hr.read_soma(uri, **{"layer": "raw"} | options)


def test_what_is_no_experiment_is_named(uri, tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        hr.read_soma(tmp_path / "nothing")
    with pytest.raises(hr.DataError, match=str(tmp_path)):
        hr.read_soma(tmp_path)
    with pytest.raises(hr.DataError, match="obs is a SOMADataFrame, and has no matrix"):
        hr.read_soma(f"{uri}/obs")
    with pytest.raises(TypeError, match="needs a URI"):
        hr.read_soma(7)


def shuffled(table, **options):
    return hr.Loader(table, 50, shuffle=hr.Blocks(16, 256), seed=1, num_workers=2, **options)


def test_a_split_is_shuffled_over_the_whole_atlas_before_it_is_sharded(table):
    train, _ = table.split([2000, 500])
    ranks = [list(shuffled(train, shard=(rank, 2))) for rank in range(2)]
    cells = pa.table(train.select("soma_joinid"))["soma_joinid"].to_numpy()
    assert_epoch(ranks[0] + ranks[1], cells, RAW[np.isin(CELLS, cells)])
    assert [set(batches[0]["tissue"]) for batches in ranks] == [{0, 1, 2}] * 2


def test_a_resume_gives_the_rest_of_the_epoch(uri, table):
    first, second = shuffled(table), shuffled(hr.read_soma(uri, layer="raw"))
    batches = iter(first)
    seen = list(itertools.islice(batches, 17))
    second.load_state_dict(first.state_dict())
    rest = list(second)
    np.testing.assert_array_equal(joined(rest)[0], joined(batches)[0])
    assert_epoch(seen + rest, CELLS, RAW)


def test_weights_balance_a_rare_class(table):
    rare = table.take(np.arange(900))  # 7% are of the second tissue
    batches = list(hr.Loader(rare, 100, weights="tissue", seed=0))
    assert 0.4 < np.mean([batch["tissue"] for batch in batches]) < 0.6
    ids, rows = joined(batches)
    np.testing.assert_array_equal(rows, RAW[np.searchsorted(CELLS, ids)])


def test_sparse_batches_are_torchs_csr(table):
    batches = list(hr.DataLoader(table.with_fields(X=hr.Sparse()), 500, True, num_workers=2))
    assert {batch["X"].layout for batch in batches} == {torch.sparse_csr}
    assert_epoch([batch | {"X": batch["X"].to_dense()} for batch in batches], CELLS, RAW)


def test_a_mask_chooses_among_the_genes_of_var_or_of_the_query(uri, table):
    mask = table.var["length"] % 30 == 0
    for given in (mask, mask[::-1], mask.to_numpy(), mask.tolist()):
        chosen = hr.read_soma(uri, layer="raw", genes=given, obs_ids=CELLS[:50])
        assert_table(chosen, CELLS[:50], GENES[::3], RAW[:50, ::3])
    with tiledbsoma.open(uri) as experiment, query_of(experiment, genes="length < 20") as query:
        assert list(hr.read_soma(query, layer="raw", genes=[False, True]).var.index) == ["E1"]
        with pytest.raises(hr.DataError, match=r"has 30 values, but .* has 2 genes"):
            hr.read_soma(query, layer="raw", genes=mask.to_numpy())


def test_layers_and_obsm_are_columns_of_the_chosen_cells(tmp_path):
    uri = write(tmp_path / "more", CELLS[:60], GENES, {"raw": RAW[:60], "full": RAW[:60] + 1})
    embedding = np.random.default_rng(0).normal(size=(CELLS[59] + 1, 4)).round()
    with tiledbsoma.open(uri, "w") as experiment:
        obsm = experiment.ms["RNA"].add_new_collection("obsm")
        options = {"type": pa.float64(), "shape": embedding.shape}
        dense = obsm.add_new_dense_ndarray("dense", **options)
        dense.write((slice(None), slice(None)), pa.Tensor.from_numpy(embedding))
        sparse = obsm.add_new_sparse_ndarray("sparse", **options).uri
    write_entries(sparse, *embedding.nonzero(), embedding[embedding != 0])
    options = {"layer": "raw", "obs_ids": CELLS[3:60:2], "genes": ["E7", "E2"]}
    table = hr.read_soma(uri, layers="full", obsm=["dense", "sparse"], **options)
    table = pickle.loads(pickle.dumps(table)).with_fields(full=hr.Sparse())
    for batch in hr.Loader(table, 10, shuffle=True, num_workers=2):
        ids = batch["soma_joinid"]
        np.testing.assert_array_equal(batch["X"], RAW[np.searchsorted(CELLS, ids)][:, [7, 2]])
        np.testing.assert_array_equal(batch["full"].toarray(), batch["X"] + 1)
        np.testing.assert_array_equal(batch["dense"], embedding[ids])
        np.testing.assert_array_equal(batch["sparse"], embedding[ids])
    with pytest.raises(hr.DataError, match=r"no obsm 'umap'; it has \['dense', 'sparse'\]"):
        hr.read_soma(uri, layer="raw", obsm="umap")
    with pytest.raises(hr.DataError, match=r"no layer 'counts'; it has \['full', 'raw'\]"):
        hr.read_soma(uri, layer="raw", layers="counts")


def test_dense_tiles_are_inflated_about_once(tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(0, 3, (5000, 100)).astype("float32")
    uri = write(tmp_path / "a", range(5000), range(100), {"full": values}, dense=["full"])
    queries, read = [], tiledbsoma.DenseNDArray.read

    def counted(array, *arguments):
        queries.append(arguments)
        return read(array, *arguments)

    monkeypatch.setattr(tiledbsoma.DenseNDArray, "read", counted)
    table, ids = hr.read_soma(uri, obs_ids=range(100, 5000)), []
    for batch in hr.Loader(table, 100, shuffle=hr.Blocks(16, 128), seed=0, num_workers=2):
        np.testing.assert_array_equal(batch["X"], values[batch["soma_joinid"]])
        ids += batch["soma_joinid"].tolist()
    assert sorted(ids) == list(range(100, 5000))
    assert len(queries) <= 6


def test_numbered_genes_of_two_experiments_are_not_matched_by_position(tmp_path, monkeypatch):
    def read(name, **columns):
        var = pa.table({"soma_joinid": range(3), "var_id": list("012"), **columns})
        monkeypatch.setattr("soma_support.var_of", lambda _: var)
        write(tmp_path / name, range(4), range(3), {"raw": counts(4, 3)})
        return hr.read_soma(tmp_path / name)

    with pytest.raises(hr.DataError, match="other genes"):
        hr.concat([read("a", symbol=list("pqr")), read("b", symbol=list("rqp"))])
    with pytest.raises(hr.DataError, match="only numbered"):
        hr.concat([read("c"), read("d")])
    assert len(hr.concat(hr.read_soma(tmp_path / "c") for _ in range(2))) == 8
    assert len(hr.concat(hr.read_soma(tmp_path / n, genes=list("012")) for n in "cd")) == 8
