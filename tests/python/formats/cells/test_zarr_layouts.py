"""Each way in which a Zarr array can be stored gives its values."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, matrix_of, whole
from support import each
from zarr_support import put_array, write, zarr

numcodecs, codecs = pytest.importorskip("numcodecs"), zarr.codecs
VALUES = counts(60, 9)
ZSTD, BYTES, CRC = codecs.ZstdCodec(), codecs.BytesCodec(), codecs.Crc32cCodec()


def v2(compressor=None, **options):
    return {"version": 2, "compressors": compressor} | options


def keys(name, separator):
    return {"chunk_key_encoding": {"name": name, "separator": separator}}


def sharded(inner=(BYTES, ZSTD), chunk_shape=(8, 2), **settings):
    shards = codecs.ShardingCodec(chunk_shape=chunk_shape, codecs=inner, **settings)
    return {"serializer": shards, "compressors": None}


BY_C = {
    "v2 plain": v2(),
    "v2 Blosc": v2(numcodecs.Blosc("lz4", shuffle=numcodecs.Blosc.BITSHUFFLE)),
    "v2 zstd, with slashes": v2(numcodecs.Zstd(checksum=True), **keys("v2", "/")),
    "v2 zlib, with no fill value": v2(numcodecs.Zlib(), fill_value=None),
    "v2 gzip": v2(numcodecs.GZip()),
    "v3 plain, with dots": {"compressors": None} | keys("default", "."),
    "v3 zstd, with the keys of v2": keys("v2", "."),
    "v3 gzip": {"compressors": codecs.GzipCodec()},
    "shards of Blosc": sharded([BYTES, codecs.BloscCodec(cname="zstd")]),
    "the index first": sharded([BYTES], index_location="start"),
    "an index with no checksum": sharded(index_codecs=[BYTES]),
}
BY_ZARR = {
    "v2 by column": v2(order="F"),
    "v2 big-endian": v2(dtype=">f4"),
    "v2 delta": v2(filters=[numcodecs.Delta("f4")]),
    "v2 bzip2": v2(numcodecs.BZ2()),
    "v3 transposed": {"filters": codecs.TransposeCodec(order=(1, 0))},
    "v3 big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "v3 with checksums": {"compressors": [ZSTD, CRC]},
    "shards with checksums": sharded([BYTES, CRC]),
    "nested shards": sharded([codecs.ShardingCodec(chunk_shape=(4, 1))]),
    "compressed shards": sharded() | {"compressors": ZSTD},
    "a big-endian index": sharded(index_codecs=[codecs.BytesCodec(endian="big")]),
}


@pytest.fixture
def reads_by_zarr(monkeypatch):
    """The paths of the arrays that zarr has decoded."""
    paths, getitem = set(), zarr.AsyncArray.getitem

    def recorded(array, *arguments, **keywords):
        paths.add(array.path)
        return getitem(array, *arguments, **keywords)

    monkeypatch.setattr(zarr.AsyncArray, "getitem", recorded)
    return paths


@pytest.mark.filterwarnings("ignore:Combining a `sharding_indexed` codec")
@pytest.mark.parametrize("name", BY_C | BY_ZARR)
def test_a_grid_with_edges_and_absent_chunks(tmp_path, name, reads_by_zarr):
    options = {"chunks": (32, 6), "fill_value": 7} | (BY_C | BY_ZARR)[name]
    values = VALUES.copy()
    values[:32, 6:] = values[40:48, :4] = options["fill_value"] or 0  # a file, and inner chunks
    table = hr.read_anndata(write(tmp_path / "a.zarr", values, **options))
    if options["fill_value"]:
        files = [path for path in tmp_path.glob("a.zarr/X/**/[0-9c]*") if path.is_file()]
        assert len(files) == 3
    reads_by_zarr.clear()
    assert_holds(table, values)
    assert reads_by_zarr == ({"X"} if name in BY_ZARR else set())


@each(
    "options",
    {
        "v2": v2(numcodecs.Blosc(), order="F"),
        "plain": {"compressors": None},
        "shards": {"shards": (120,), "index_type": "uint16"},
        "by zarr": {"compressors": [ZSTD, CRC]},
    },
)
def test_sparse_rows_cross_the_edges_of_chunks(tmp_path, options):
    path = write(tmp_path / "a.zarr", csr_matrix(VALUES), chunks=(40,), **options)
    assert_holds(hr.read_anndata(path), VALUES)
    assert_holds(hr.read_anndata(path, genes=["g8", "g1"]), VALUES[:, [8, 1]])


def test_a_matrix_by_column_is_transposed(tmp_path):
    table = hr.read_anndata(write(tmp_path / "a.zarr", csc_matrix(VALUES), chunks=(70,)))
    assert_holds(table, VALUES)


@pytest.mark.parametrize("matrix", [np.zeros((0, 3)), csr_matrix((5, 3), dtype="float32")])
def test_an_array_may_be_empty(tmp_path, matrix):
    table = hr.read_anndata(write(tmp_path / "a.zarr", matrix))
    assert [row["X"].tolist() for row in table] == [[0, 0, 0]] * matrix.shape[0]


def test_each_type_of_number_has_its_fill_value(tmp_path):
    fills = {"bool": True, "uint64": 2**40, "float16": 0.5, "float32": np.nan, "float64": -np.inf}
    fills |= {f"int{bits}": -3 for bits in (8, 16, 32, 64)}
    fills |= {f"uint{bits}": 200 for bits in (8, 16, 32)}
    layers = zarr.open_group(write(tmp_path / "a.zarr", VALUES)).create_group("layers")
    expected = {name: VALUES.astype(name) for name in fills}
    for name, values in expected.items():
        values[40:] = fills[name]
        put_array(layers, name, values, chunks=(40, 9), fill_value=fills[name])
        assert not (tmp_path / "a.zarr/layers" / name / "c/1").exists()
    table = hr.read_anndata(tmp_path / "a.zarr", layers=list(fills))
    for name, column in zip(fills, table.schema.names[1:], strict=False):
        found = whole(table.select(column).with_fields(**{column: hr.Dense("float64")}))[column]
        np.testing.assert_array_equal(found, expected[name].astype("float64"), name)


def test_blosc_gives_any_part_of_a_large_chunk(tmp_path):
    values = counts(700, 300, density=0.9)
    compressor = numcodecs.Blosc("zstd", 1, blocksize=1 << 14)
    path = write(tmp_path / "a.zarr", csr_matrix(values), chunks=(150_001,), **v2(compressor))
    assert_holds(hr.read_anndata(path), values)


def test_a_build_without_the_libraries_leaves_chunks_to_zarr(tmp_path, monkeypatch, reads_by_zarr):
    monkeypatch.setattr(hr._core, "FEATURES", dict.fromkeys(hr._core.FEATURES))
    path = write(tmp_path / "a.zarr", csr_matrix(VALUES), chunks=(40,), shards=(120,))
    assert_holds(hr.read_anndata(path), VALUES)
    assert {"X/data", "X/indices"} <= reads_by_zarr


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_anndatas_gives_what_anndata_gives(tmp_path, version):
    obs = {"kind": pd.Categorical(["b", "a", None] * 20), "size": np.arange(60.0)}
    obs = pd.DataFrame(obs, [f"cé{n}" for n in range(60)])
    data = anndata.AnnData(csr_matrix(VALUES), obs, obsm={"pca": VALUES[:, :2]})
    data.raw = anndata.AnnData(VALUES * 2, obs)
    with (
        warnings.catch_warnings(action="ignore"),
        anndata.settings.override(zarr_write_format=version),
    ):
        data.write_zarr(path := tmp_path / "a.zarr")
    table = hr.read_anndata(path, obs=["kind", "size"], obsm=["pca"])
    batch = whole(table)
    np.testing.assert_array_equal(batch["X"], VALUES)
    np.testing.assert_array_equal(batch["pca"], VALUES[:, :2])
    np.testing.assert_array_equal(batch["kind"], obs["kind"].cat.codes)
    np.testing.assert_array_equal(batch["size"], obs["size"])
    assert list(batch["obs_name"]) == list(obs.index)
    assert list(table.var.index) == list(data.var_names)
    np.testing.assert_array_equal(matrix_of(hr.read_anndata(path, "raw/X")), VALUES * 2)
