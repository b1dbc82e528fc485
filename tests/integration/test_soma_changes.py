"""An experiment that is written to, damaged or removed after its table was made."""

import pickle
import shutil
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tiledbsoma
from soma_support import assert_table, counts, obs_of, theirs, write, write_entries

import headrace as hr
from support import each

CELLS, GENES, RAW = range(40), range(6), counts(40, 6)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("soma") / "atlas.soma"
    return write(path, CELLS, GENES, {"raw": RAW, "full": RAW}, dense=["full"], fragments=2)


@pytest.fixture
def atlas(original, tmp_path):
    return shutil.copytree(original, tmp_path / "atlas.soma")


def add_an_entry(atlas):
    time.sleep(0.002)  # a reader sees the writes of the millisecond in which it was opened
    write_entries(atlas / "ms/RNA/X/raw", [0], [0], np.float32([5]))


def rewrite(atlas, name, table):
    with tiledbsoma.open(str(atlas / name), "w") as frame:
        frame.write(table)


def test_later_writes_are_not_seen(atlas):
    table = hr.read_soma(atlas, layer="raw")
    with tiledbsoma.open(str(atlas)) as experiment:
        add_an_entry(atlas)
        of_the_past = hr.read_soma(experiment, layer="raw")
    for old in (table, pickle.loads(pickle.dumps(table)), of_the_past):
        assert_table(old, CELLS, GENES, RAW)
    assert hr.read_soma(atlas, layer="raw")[0]["X"][0] == 5


def test_a_write_that_is_dated_before_the_table_is_an_error(atlas):
    with tiledbsoma.open(str(atlas / "ms/RNA/X/raw"), "w") as array:
        table = hr.read_soma(atlas, layer="raw")
        array.write(pa.table({"soma_dim_0": [0], "soma_dim_1": [0], "soma_data": np.float32([5])}))
    with pytest.raises(hr.DataError, match="X/raw has changed"):
        pickle.loads(pickle.dumps(table))[0]


def test_a_cache_is_written_again_only_for_another_table(atlas, tmp_path):
    path, editions = tmp_path / "cache.arrow", [None]

    def is_written(table=None, **options):
        table = table or hr.read_soma(atlas, layer="raw", obs=["tissue", "donor"], **options)
        cached = table.cache(path)
        editions.append((path.stat().st_ino, path.stat().st_mtime_ns))
        pd.testing.assert_frame_equal(cached.var, table.var)
        assert pa.table(cached).to_pylist() == pa.table(table).to_pylist()
        return editions[-1] != editions[-2]

    old = hr.read_soma(atlas, layer="raw", obs=["tissue", "donor"])
    assert [is_written(old), is_written()] == [True, False]
    with tiledbsoma.open(str(atlas)) as experiment:
        assert not is_written(hr.read_soma(experiment, layer="raw", obs=["tissue", "donor"]))
    add_an_entry(atlas)
    assert [is_written(old), is_written(), is_written()] == [False, True, False]
    assert_table(hr.read_soma(atlas, layer="raw").cache(tmp_path / "b"), *theirs(str(atlas)))
    rewrite(atlas, "obs", obs_of([3, 2]))
    assert [is_written(), is_written()] == [True, False]
    with tiledbsoma.open(str(atlas / "ms/RNA/var")) as frame:
        genes = frame.read().concat()
    rewrite(atlas, "ms/RNA/var", genes.set_column(1, "feature_id", [list("abcdef")]))
    assert [is_written(), is_written()] == [True, False]
    assert [is_written(genes=["a", "b"]), is_written(genes=["b", "a"])] == [True, True]


def in_each(pattern, action):
    def harm(array):
        for path in list(array.glob(pattern)):
            action(path)

    return harm


HARMS = {
    "vanished": shutil.rmtree,
    "no fragments": in_each("__fragments/*", shutil.rmtree),
    "no values": in_each("__fragments/*/a0.tdb", lambda path: path.unlink()),
    "short values": in_each("__fragments/*/a0.tdb", lambda path: path.write_bytes(b"1234")),
    "no metadata": in_each("__fragments/*/__fragment_metadata.tdb", lambda p: p.write_bytes(b"")),
    "no schema": in_each("__schema/__1*", lambda path: path.write_bytes(b"")),
}


@each("harm", HARMS | {"no commits": in_each("__commits/*", lambda path: path.unlink())})
@pytest.mark.parametrize("layer", ["raw", "full"])
def test_a_layer_that_is_damaged_later_is_named(atlas, layer, harm):
    table = hr.read_soma(atlas, layer=layer)
    harm(atlas / "ms/RNA/X" / layer)
    with pytest.raises(hr.DataError, match=f"X/{layer}"):
        list(hr.Loader(pickle.loads(pickle.dumps(table)), 8, num_workers=2))


@each("harm", HARMS)
@pytest.mark.parametrize("member", ["obs", "ms/RNA/var", "ms/RNA/X/raw"])
def test_an_experiment_that_is_damaged_already_is_named(atlas, member, harm):
    harm(atlas / member)
    with pytest.raises(hr.DataError, match=r"atlas\.soma"):
        list(hr.Loader(hr.read_soma(atlas, layer="raw", obs=["tissue"]), 8))


def test_an_experiment_that_is_made_anew_is_not_taken_for_zeros(atlas):
    table = hr.read_soma(atlas, layer="raw")
    shutil.rmtree(atlas)
    write(atlas, CELLS, GENES, {"raw": RAW + 1})
    with pytest.raises(hr.DataError, match="X/raw"):
        pickle.loads(pickle.dumps(table))[1]


def test_an_experiment_that_lacks_a_member_is_named(atlas):
    with tiledbsoma.open(str(atlas), "d") as experiment:
        del experiment["obs"]
    with pytest.raises(hr.DataError, match=r"atlas\.soma.*obs"):
        hr.read_soma(atlas, layer="raw")
