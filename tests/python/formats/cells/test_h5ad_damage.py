"""An h5ad file that is damaged, or is none, gives a DataError that names the place."""

import os
import re

import h5py
import numpy as np
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import headrace as hr
from h5ad_support import as_dense, by_anndata, counts, matrix_of, write, write_by_hand
from support import each

MATRIX = csr_matrix(counts())
READERS = {"C": {"compression": "gzip"}, "h5py": {"compression": "gzip", "fletcher32": True}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.h5ad"


def change(path, name, where, value):
    with h5py.File(path, "r+") as root:
        root[name][where] = value


def replace(path, name, value):
    with h5py.File(path, "r+") as root:
        del root[name]
        if value is not None:
            root[name] = value


def chunk_of(path, name, number):
    with h5py.File(path) as root:
        return root[name].id.get_chunk_info(number)


def flip(path, offset, bits=0xFF):
    data = bytearray(path.read_bytes())
    data[offset] ^= bits
    path.write_bytes(data)


def test_a_file_that_was_cut_short_is_refused(path):
    data = write(path, MATRIX).read_bytes()
    for size in (0, 5, 100, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:size])
        with pytest.raises(hr.DataError, match=r"cannot read .*bad.h5ad"):
            hr.read_h5ad(path)


@each("options", READERS)
@each(
    "harm",
    {
        "cut": lambda path: os.truncate(path, path.stat().st_size - 2000),
        "rewritten": lambda path: write_by_hand(path, MATRIX * 2),
        "removed": os.remove,
    },
)
def test_a_file_that_changes_after_opening_is_noticed(path, options, harm):
    table = hr.read_h5ad(write_by_hand(path, MATRIX, **options))
    harm(path)
    with pytest.raises(hr.DataError, match=r"rows 0 to 149 .*bad.h5ad has (changed|vanished)"):
        matrix_of(table)


@each("options", READERS)
@pytest.mark.parametrize("name", ["X/data", "X/indices", "X"])
def test_a_damaged_chunk_names_its_first_row(path, options, name):
    if name == "X":
        write_by_hand(path, counts(), chunks=(20, 23), **options)
    else:
        write_by_hand(path, MATRIX, chunks=(100,), **options)
    chunk = chunk_of(path, name, 4)
    flip(path, chunk.byte_offset + chunk.size // 2)
    row = 80 if name == "X" else MATRIX.tocoo().row[400]
    table = hr.read_h5ad(path)
    with pytest.raises(hr.DataError, match=rf"bad.h5ad, X, row {row}: "):
        matrix_of(table)
    with pytest.raises(hr.DataError, match=rf"bad.h5ad, X, row {row + 2}: "):
        matrix_of(table.take([3, row + 2]))
    np.testing.assert_array_equal(matrix_of(table.take(range(row))), counts()[:row])


@pytest.mark.parametrize("index", [23, -1, 2**16, 2**32 + 1])
@pytest.mark.parametrize("genes", [None, ["g1"]])
def test_an_index_out_of_range_names_its_row(path, index, genes):
    write_by_hand(path, MATRIX, index_type="int64")
    change(path, "X/indices", MATRIX.indptr[99], index)
    with pytest.raises(hr.DataError, match=rf"bad.h5ad, X, row 99: its index {index} is out of"):
        matrix_of(hr.read_h5ad(path, genes=genes))


@pytest.mark.parametrize(
    ("index_type", "index"), [("uint16", 23), ("int32", 23), ("int32", -1), ("int32", 2**16 + 1)]
)
def test_so_does_one_of_a_narrower_type(path, index_type, index):
    write_by_hand(path, MATRIX, index_type=index_type)
    change(path, "X/indices", MATRIX.indptr[99], index)
    with pytest.raises(hr.DataError, match=rf"bad.h5ad, X, row 99: its index {index} is out of"):
        matrix_of(hr.read_h5ad(path))


def test_in_csc_it_names_its_column(path):
    write_by_hand(path, MATRIX.tocsc())
    change(path, "X/indices", MATRIX.tocsc().indptr[9], 150)
    with pytest.raises(hr.DataError, match=r"bad.h5ad: column 9: its index 150 .* 150 rows"):
        matrix_of(hr.read_h5ad(path))


def test_the_error_names_the_files_own_row_from_any_worker(tmp_path, path, anywhere):
    write_by_hand(tmp_path / "a.h5ad", MATRIX)
    change(write_by_hand(path, MATRIX), "X/indices", MATRIX.indptr[99], 23)
    with pytest.raises(hr.DataError, match=r"bad.h5ad, X, row 99: "):
        list(hr.Loader(hr.read_h5ad(tmp_path), 32, shuffle=True, seed=0, **anywhere))


@pytest.mark.parametrize(
    ("where", "value", "message"),
    [
        (0, 1, "row 0: its indptr does not start at 0"),
        (50, 3, "row 49: its indptr falls"),
        (50, -(2**63), "row 49: its indptr falls"),
        (50, 2**40, "row 49: its indptr goes beyond"),
        (150, MATRIX.nnz + 1, "row 149: its indptr goes beyond"),
        (np.s_[149:], MATRIX.nnz - 1, "row 149: its indptr ends before"),
    ],
)
def test_a_bad_indptr_is_refused_at_opening(path, where, value, message):
    change(write_by_hand(path, MATRIX, index_type="int64"), "X/indptr", where, value)
    with pytest.raises(hr.DataError, match=f"bad.h5ad, X, {message}"):
        hr.read_h5ad(path)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X/indptr", MATRIX.indptr[:-1], "indptr should be 151 integers"),
        ("X/indptr", MATRIX.indptr * 1.0, "indptr should be 151 integers"),
        ("X/indices", MATRIX.indices[:-1], "one for each of its values"),
        ("X/indices", MATRIX.indices * 1.0, "indices should be integers"),
        ("X/data", MATRIX.data * 1j, "holds complex64"),
        ("X/data", None, "data"),
        ("X", np.zeros(150), "a 2-dimensional array"),
        ("X", np.zeros((150, 22)), r"150 cells and 23 genes, and the shape of X is \(150, 22\)"),
        ("X", h5py.SoftLink("/nowhere"), "no matrix 'X', nor any other"),
        ("X", None, "no matrix 'X', nor any other"),
        ("obs", None, "no obs, so it is not an h5ad file"),
        ("var", None, "no var"),
        ("obs", np.zeros(150), ""),
    ],
)
def test_parts_that_do_not_fit_are_refused_at_opening(path, name, value, message):
    replace(write_by_hand(path, MATRIX), name, value)
    with pytest.raises(hr.DataError, match=f"bad.h5ad.*{message}"):
        hr.read_h5ad(path)


def test_a_missing_layer_is_answered_with_those_that_there_are(path):
    write(path, MATRIX, layers={"counts": MATRIX})
    for layer in ("raw/X", "count", "obs"):
        with pytest.raises(
            hr.DataError, match=re.escape(f"{layer!r}; it has ['X', 'layers/counts']")
        ):
            hr.read_h5ad(path, layer)


def test_an_unknown_filter_is_named_at_opening(path):
    write_by_hand(path, counts(), compression=300, allow_unknown_filter=True)  # a number for tests
    with pytest.raises(hr.DataError, match=r"bad.h5ad, X, it needs HDF5's filter 300.*hdf5plugin"):
        hr.read_h5ad(path)


@pytest.mark.parametrize("layout", [csr_matrix, csc_matrix, np.asarray])
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_flipped_bit_in_a_chunk_gives_an_error_or_what_anndata_reads(path, layout, compression):
    """HDF5's own structures are spared: that library does not survive all damage to them."""
    chunks = (20, 8) if layout is np.asarray else (64,)
    data = write_by_hand(
        path, layout(counts()), chunks=chunks, compression=compression
    ).read_bytes()
    parts = ["X"] if layout is np.asarray else ["X/data", "X/indices", "X/indptr"]
    rng, errors = np.random.default_rng(0), []
    for trial in range(6):
        path.write_bytes(data)
        chunk = chunk_of(path, parts[trial % len(parts)], 0)
        flip(path, chunk.byte_offset + rng.integers(chunk.size), 1 << rng.integers(8))
        try:
            found = matrix_of(hr.read_h5ad(path))
        except hr.DataError as error:
            errors.append(str(error))
        else:
            expected = counts() if compression else as_dense(by_anndata(path).X)
            np.testing.assert_array_equal(found, expected)
    assert all(str(path) in error for error in errors)
    assert errors or (layout is np.asarray and not compression)
