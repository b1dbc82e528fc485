"""Finding Zarr stores, zips and collections, and using them in other processes."""

import asyncio
import os
import pickle
import shutil
import warnings
import zipfile

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix

import h5ad_support
import headrace as hr
from h5ad_support import assert_holds, counts, matrix_of, whole
from headrace._io import members
from support import each
from zarr_support import put_cells, write, zarr, zipped

VALUES = counts(60, 9)
LAYOUTS = {
    "v2": {"version": 2, "chunks": (50,)},
    "shards": {"chunks": (20,), "shards": (100,)},
    "plain": {"chunks": (50,), "compressors": None},
    "by zarr": {"chunks": (50,), "serializer": zarr.codecs.BytesCodec(endian="big")},
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    return {n: write(folder / f"{n}.zarr", csr_matrix(VALUES), **o) for n, o in LAYOUTS.items()}


def test_stores_and_files_are_found_together_and_no_store_is_searched(tmp_path, stores):
    shutil.copytree(stores["v2"], tmp_path / "site=1/no suffix")
    shutil.copytree(stores["shards"], tmp_path / "site=2/deep/b.zarr")
    h5ad_support.write_by_hand(tmp_path / "site=2/deep/b.zarr/inside.h5ad", VALUES)
    h5ad_support.write_by_hand(tmp_path / "site=2/e.h5ad", VALUES * 2)
    zipped(stores["plain"], tmp_path / "site=1/z.zarr.zip")
    zipped(stores["plain"], tmp_path / "site=1/notes.zip")
    (tmp_path / "site=2/loop").symlink_to(tmp_path)
    batch = whole(hr.read_anndata(tmp_path))
    np.testing.assert_array_equal(batch["X"], np.vstack([VALUES] * 3 + [VALUES * 2]))
    assert batch["site"].tolist() == [1] * 120 + [2] * 120
    found = {"site=2/deep/*.zarr": 1, "site=1/*.zip": 2, "site=1/no suffix/": 1}
    assert {name: len(hr.read_anndata(f"{tmp_path}/{name}")) // 60 for name in found} == found


def test_a_store_may_be_a_split(tmp_path, stores):
    shutil.copytree(stores["v2"], tmp_path / "train.zarr")
    write(tmp_path / "test.zarr", VALUES[:5])
    assert len(hr.read_anndata(tmp_path, split="test")) == 5
    with pytest.raises(hr.DataError, match="several splits"):
        hr.read_anndata(tmp_path)


def test_a_collection_is_read_in_the_order_of_its_numbers(tmp_path):
    root = zarr.create_group(tmp_path, attributes={"encoding-type": "annbatch-preshuffled"})
    options = {"chunks": (16,), "shards": (64,), "compressors": zarr.codecs.BloscCodec(cname="lz4")}
    for number, rows in {10: np.s_[40:], 0: np.s_[:25], 2: np.s_[25:40]}.items():
        group = root.create_group(f"dataset_{number}")
        put_cells(group, csr_matrix(VALUES[rows]), "uint16", **options)
    assert_holds(hr.read_anndata(tmp_path), VALUES)
    assert_holds(hr.read_anndata(tmp_path / "dataset_2"), VALUES[25:40])


def test_a_store_that_was_shuffled_when_it_was_written_has_a_smaller_window(tmp_path, stores):
    root = zarr.create_group(tmp_path, attributes={"encoding-type": "annbatch-preshuffled"})
    put_cells(root.create_group("dataset_0"), VALUES)
    shuffled, mixed = hr.read_anndata(tmp_path), hr.read_anndata([tmp_path, stores["v2"]])
    tables = [shuffled.select("X").take(range(50)), mixed]
    windows = [hr.Loader(table, 10, shuffle=True).state_dict()["window_rows"] for table in tables]
    assert windows == [32_768, 65_536]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_zip_has_the_store_at_its_top_or_in_a_folder(tmp_path, stores, layout, method):
    top = "some/cells.zarr/" if layout in ("v2", "shards") else ""
    table = hr.read_anndata(zipped(stores[layout], tmp_path / "no suffix", method, top))
    assert_holds(pickle.loads(pickle.dumps(table)), VALUES)


def test_a_large_compressed_shard_is_unpacked_once(tmp_path, stores, monkeypatch):
    monkeypatch.setattr(members, "MAX_UNPACKED_BYTES", 100)
    descriptors = set(os.listdir("/proc/self/fd"))
    table = hr.read_anndata(zipped(stores["shards"], tmp_path / "a.zip", zipfile.ZIP_LZMA))
    assert_holds(pickle.loads(pickle.dumps(table)), VALUES)
    monkeypatch.delattr(zipfile, "ZipExtFile")
    assert_holds(table, VALUES)
    assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_the_last_of_a_zips_names_counts(tmp_path):
    path = zipped(write(tmp_path / "old.zarr", VALUES), tmp_path / "a.zarr.zip")
    new = write(tmp_path / "new.zarr", VALUES * 2, compressors=None)
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "a") as archive:
        for name in ("X/zarr.json", "X/c/0/0"):
            archive.write(new / name, name)
    assert_holds(hr.read_anndata(path), VALUES * 2)


def test_what_is_not_one_store_is_refused(tmp_path, stores):
    (tmp_path / "empty.zarr").mkdir()
    (tmp_path / "text.zip").write_text("not an archive")
    cases = {
        tmp_path / "empty.zarr": "empty.zarr has no zarr.json or .zgroup",
        tmp_path / "text.zip": "text.zip: it is not a whole zip archive",
        zipped(stores["v2"] / "X/data", tmp_path / "none.zip"): "none.zip holds no zarr.json",
        zipped(stores["v2"].parent, tmp_path / "all.zip"): "holds both v2.zarr/ and by zarr.zarr/",
        stores["shards"] / "X": "has no obs",
        stores["shards"] / "X/data": "cannot read .*X/data",
    }
    for path, message in cases.items():
        with pytest.raises(hr.DataError, match=message):
            hr.read_anndata(path)


@pytest.fixture(scope="module")
def joined(stores):
    return hr.read_anndata(list(stores.values())).select("X")


def test_pytorchs_forked_workers_read_beside_our_threads(joined):
    expected = np.vstack([VALUES] * len(LAYOUTS))
    with hr.Loader(joined, 10, shuffle=hr.Blocks(5, 20), num_workers=2) as ours:
        batches = iter(ours)
        first = next(batches)
        theirs = torch.utils.data.DataLoader(joined, 80, num_workers=1)
        np.testing.assert_array_equal(torch.cat([batch["X"] for batch in theirs]), expected)
        assert sum(batch["X"].sum() for batch in [first, *batches]) == expected.sum()


def test_zarr_decodes_where_an_event_loop_is_running(stores):
    async def in_a_notebook():
        assert_holds(hr.read_anndata(stores["by zarr"]), VALUES)

    asyncio.run(in_a_notebook())


def test_a_table_holds_no_descriptor(joined, stores, tmp_path):
    descriptors = set(os.listdir("/proc/self/fd"))
    table = hr.read_anndata([stores["shards"], zipped(stores["v2"], tmp_path / "a.zip")])
    assert matrix_of(table).sum() + matrix_of(joined).sum() == 6 * VALUES.sum()
    assert set(os.listdir("/proc/self/fd")) <= descriptors


@each("pack", {"folder": lambda path: path, "zip": lambda path: zipped(path, f"{path}.zip")})
def test_a_cache_is_written_again_just_when_the_store_has_changed(tmp_path, pack):
    values, cache = VALUES.copy(), tmp_path / "cache"
    values[30:] = 0
    folder = write(tmp_path / "a.zarr", values, chunks=(30, 9))

    def is_written(path):
        before = cache.exists() and cache.stat().st_mtime_ns
        assert_holds(hr.read_anndata(path).cache(cache), values)
        return cache.stat().st_mtime_ns != before

    path = pack(folder)
    assert is_written(path)
    assert not is_written(path)
    table = hr.read_anndata(path)
    zarr.open_array(folder / "X")[59, 0] = values[59, 0] = 5  # in a chunk that was absent
    pack(folder)
    with pytest.raises(hr.DataError, match="has changed"):
        table.cache(cache)
    assert is_written(path)
