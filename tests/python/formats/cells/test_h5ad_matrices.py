"""Every way in which an h5ad file stores its matrix."""

import pickle
import struct
import zlib

import anndata
import h5py
import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import headrace as hr
from h5ad_support import (
    as_dense,
    assert_holds,
    by_anndata,
    counts,
    matrix_of,
    names,
    put_matrix,
    put_names,
    write,
    write_by_hand,
)
from support import each

LAYOUTS = {"csr": csr_matrix, "csc": csc_matrix, "dense": np.asarray}
TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float16", "float32", "float64", ">f4", ">i8"]
FILTERS = {
    "none": {},
    "gzip": {"compression": "gzip"},
    "shuffle": {"shuffle": True},
    "shuffle and gzip": {"shuffle": True, "compression": "gzip"},
    "lzf": {"compression": "lzf"},
    "fletcher32": {"fletcher32": True, "compression": "gzip", "shuffle": True},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cells.h5ad"


@pytest.mark.parametrize(
    ("layout", "compression"), [(csr_matrix, "gzip"), (csc_matrix, None), (np.asarray, "gzip")]
)
def test_each_layer_is_what_anndata_wrote(path, layout, compression):
    raw = anndata.AnnData(layout(counts(columns=31, seed=1)))
    raw.var_names = names("raw", 31)
    layers = {"counts": layout(counts(dtype="int32", seed=2))}
    data = by_anndata(
        write(path, layout(counts()), compression=compression, raw=raw, layers=layers)
    )
    for layer, matrix, genes in [
        ("X", data.X, data.var_names),
        ("raw/X", data.raw.X, data.raw.var_names),
        ("layers/counts", data.layers["counts"], data.var_names),
        ("counts", data.layers["counts"], data.var_names),
    ]:
        table = hr.read_h5ad(path, layer)
        assert_holds(table, matrix)
        assert list(table.var.index) == list(genes)


@each("layout", LAYOUTS)
def test_values_keep_their_type(path, layout):
    for dtype in TYPES if layout is csr_matrix else ["bool", "float16", "uint64", ">f4"]:
        expected = counts(70, dtype=dtype)
        options = {"dtype": dtype, "shuffle": True, "compression": "gzip"}
        stored = layout(expected if dtype == "bool" else expected.astype(float))
        table = hr.read_h5ad(write_by_hand(path, stored, **options))
        assert_holds(table, expected)
        kept = table.schema.field("X").type.value_type.field("value").type.to_pandas_dtype()
        assert np.dtype(kept).name == ("uint8" if dtype == "bool" else np.dtype(dtype).name)


def test_indices_may_be_any_integers(path):
    for dtype in ("int16", "uint16", "int32", "uint32", "int64", "uint64", ">i4"):
        write_by_hand(path, csr_matrix(counts()), index_type=dtype)
        assert_holds(hr.read_h5ad(path), counts())


@each("layout", {"csr": csr_matrix, "dense": np.asarray})
@each("filters", FILTERS)
def test_any_filter_is_undone(path, layout, filters):
    chunks = (17, 5) if layout is np.asarray else (37,)
    write_by_hand(path, layout(counts()), chunks=chunks, **filters)
    assert_holds(hr.read_h5ad(path), by_anndata(path).X)
    assert_holds(hr.read_h5ad(path, genes=["g22", "g0", "g9"]), counts()[:, [22, 0, 9]])


@pytest.mark.parametrize("maxshape", [None, (None, 23), (150, None), (None, None), (200, 60)])
def test_chunks_are_found_in_each_kind_of_index(path, maxshape):
    for chunks, compression in [((17, 5), None), ((17, 5), "gzip"), ((150, 23), "gzip")]:
        options = {"chunks": chunks, "maxshape": maxshape, "compression": compression}
        write_by_hand(path, counts(), {"libver": "latest"}, **options)
        assert_holds(hr.read_h5ad(path), counts())


@pytest.mark.parametrize("mask", [1, 2, 3])
def test_a_chunk_may_go_without_some_filters(path, mask):
    write_by_hand(path, counts(), chunks=(10, 23), shuffle=True, compression="gzip")
    chunk = counts()[20:30].view(np.uint8).reshape(-1, 4)
    data = (chunk if mask & 1 else chunk.T).tobytes()
    with h5py.File(path, "r+") as root:
        root["X"].id.write_direct_chunk((20, 0), data if mask & 2 else zlib.compress(data), mask)
    np.testing.assert_array_equal(by_anndata(path).X, counts())
    assert_holds(hr.read_h5ad(path), counts())


@each("options", {"contiguous": {}, "chunked": {"compression": "gzip"}})
def test_a_file_may_begin_with_a_user_block(path, options):
    write_by_hand(path, csr_matrix(counts()), {"userblock_size": 1024}, **options)
    assert_holds(hr.read_h5ad(path), counts())


@each("layout", LAYOUTS)
@pytest.mark.parametrize("link", ["soft", "external"])
def test_links_are_followed(path, layout, link):
    other = write_by_hand(path.with_name("other.h5"), layout(counts()), compression="gzip")
    with h5py.File(path, "w") as root:
        put_names(root, 150, 23)
        put_matrix(root, "here", layout(counts()))
        root["X"] = h5py.SoftLink("/here") if link == "soft" else h5py.ExternalLink(other.name, "X")
        root["layers/lost"] = h5py.ExternalLink("nowhere.h5", "X")
    assert_holds(hr.read_h5ad(path), counts())


def test_a_matrix_may_be_virtual_or_in_a_raw_file(path):
    other = write_by_hand(path.with_name("other.h5"), counts())
    layout = h5py.VirtualLayout((150, 23), "float32")
    layout[:] = h5py.VirtualSource(other, "X", (150, 23))
    write_by_hand(path, counts(seed=1), external=path.with_name("raw"))
    with h5py.File(path, "r+") as root:
        root.create_virtual_dataset("layers/virtual", layout)
    assert_holds(hr.read_h5ad(path), counts(seed=1))
    assert_holds(hr.read_h5ad(path, "layers/virtual"), counts())


@pytest.mark.parametrize("fill", [0, 5])
@pytest.mark.parametrize("chunks", [None, (16, 8)])
def test_what_was_never_written_is_the_fill_value(path, fill, chunks):
    with h5py.File(path, "w") as root:
        put_names(root, 150, 23)
        matrix = root.create_dataset("X", (150, 23), "float32", chunks=chunks, fillvalue=fill)
        if chunks:
            matrix[40:60, 3:12] = 2
    assert_holds(hr.read_h5ad(path), by_anndata(path).X)


@each("layout", LAYOUTS)
def test_a_matrix_may_have_nothing_but_zeros(path, layout):
    assert_holds(hr.read_h5ad(write(path, layout(np.zeros((5, 3))))), np.zeros((5, 3)))


@each("layout", LAYOUTS)
def test_values_may_be_negative_or_not_finite(path, layout):
    expected = np.array([[np.nan, 0, -1.5], [np.inf, -np.inf, 1e-300]])
    assert_holds(hr.read_h5ad(write_by_hand(path, layout(expected))), expected)


@pytest.mark.parametrize("layout", [csr_matrix, csc_matrix])
def test_indices_may_be_unsorted_and_those_that_repeat_add_up(path, layout):
    rng = np.random.default_rng(0)
    entries = rng.integers(0, 9, 900).astype("float32"), rng.integers(0, 30, 900)
    matrix = layout((*entries, np.arange(0, 901, 30)), (30, 30))
    write_by_hand(path, matrix)
    assert_holds(hr.read_h5ad(path), matrix)
    assert_holds(hr.read_h5ad(path, genes=["g5", "g1"]), as_dense(matrix)[:, [5, 1]])


@pytest.mark.parametrize("width", [1 << 16, (1 << 16) + 1])
def test_the_last_gene_is_reached_on_both_sides_of_16_bits(path, width):
    matrix = csr_matrix(([3.0, 4.0], [0, width - 1], [0, 1, 2]), (2, width))
    assert_holds(hr.read_h5ad(write_by_hand(path, matrix)), matrix)


@pytest.mark.parametrize("indptr_type", ["int64", "int32", "uint32"])
def test_there_may_be_more_entries_than_32_bits_count(path, indptr_type):
    """Every other row has 2^30 entries, which are never written or read."""
    expected = counts(6, density=0.9)[1:5].repeat(2, axis=0)[:5]
    rows = csr_matrix(expected)
    sizes = np.stack([np.full(5, 2**30), np.diff(rows.indptr)], axis=1).ravel()
    offsets = np.append(0, sizes.cumsum())
    with h5py.File(path, "w") as root:
        put_names(root, 10, 23)
        group = root.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (10, 23)})
        group["indptr"] = offsets.astype(indptr_type)
        for part in ("data", "indices"):
            kind = getattr(rows, part).dtype
            array = group.create_dataset(part, offsets[-1:], kind, chunks=1 << 16, compression=1)
            for row, first, end in zip(rows, offsets[1::2], offsets[2::2], strict=True):
                array[first:end] = getattr(row, part)
    assert offsets[-1] > 2**32
    np.testing.assert_array_equal(matrix_of(hr.read_h5ad(path).take(range(1, 10, 2))), expected)


def test_the_transposition_of_csc_is_not_pickled(path):
    table = hr.read_h5ad(write_by_hand(path, csc_matrix(counts())))
    size = len(pickle.dumps(table))
    assert_holds(table, counts())
    assert len(pickle.dumps(table)) == size
    assert_holds(pickle.loads(pickle.dumps(table)), counts())


def test_a_file_that_anndata_has_open_can_be_read(path):
    backed = anndata.read_h5ad(write(path, csr_matrix(counts()), compression="lzf"), backed="r")
    assert_holds(hr.read_h5ad(path), counts())
    np.testing.assert_array_equal(as_dense(backed.X[:]), counts())
    backed.file.close()


@pytest.mark.parametrize("number", [32001, 32015], ids=["Blosc", "zstd"])
def test_the_usual_plugins_filters_need_no_plugin(path, number):
    def encode(chunk):
        if number == 32015:
            return pa.compress(chunk, "zstd", asbytes=True)
        flags, size = 2, chunk.nbytes  # a Blosc frame whose bytes are copied as they are
        return struct.pack("<4B3I", 2, 1, flags, 4, size, size, size + 16) + chunk.tobytes()

    with h5py.File(path, "w") as root:
        put_names(root, 150, 23)
        options = {"chunks": (50, 23), "compression": number, "allow_unknown_filter": True}
        matrix = root.create_dataset("X", (150, 23), "float32", **options)
        for first in range(0, 150, 50):
            matrix.id.write_direct_chunk((first, 0), encode(counts()[first : first + 50]))
    assert_holds(hr.read_h5ad(path), counts())
