"""Dense and Sparse, against SciPy."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from scipy.sparse import csr_array

import headrace as hr
from h5ad_support import as_dense, counts, whole
from support import assert_same, each

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (CSR tensor support|invariant checks)")

VALUES = counts()
TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
TYPES += ["float32", "float64"]
FIELDS = {"Dense": hr.Dense, "Sparse": hr.Sparse}


def table_of(matrix, field=None):
    table = hr.from_arrow(pa.table({"id": np.arange(matrix.shape[0])}))
    return table.with_columns(X=matrix).with_fields(X=field)


def test_the_default_is_dense_float32():
    found = whole(table_of(csr_array(VALUES.astype("int64"))))["X"]
    assert_same(found, VALUES)


@each("field", FIELDS)
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_any_type_becomes_any_other(field, output):
    for stored in TYPES if output == "numpy" else ["float32"]:
        table = table_of(csr_array(VALUES.astype(stored)))
        for dtype in TYPES:
            found = whole(table.with_fields(X=field(dtype)), output=output)["X"]
            if field is hr.Sparse and output == "torch":  # which cannot densify every type
                parts = found.values(), found.col_indices(), found.crow_indices()
                found = csr_array(tuple(part.numpy() for part in parts), found.shape)
            assert_same(as_dense(found), VALUES.astype(dtype))


@each("field", FIELDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_torch_has_narrow_floats(field, dtype):
    found = whole(table_of(csr_array(VALUES / 7), field(dtype)), output="torch")["X"]
    assert found.layout == (torch.strided if field is hr.Dense else torch.sparse_csr)
    assert torch.equal(found.to_dense(), torch.from_numpy(VALUES / 7).to(dtype))


def test_arrow_gets_lists():
    table = table_of(csr_array(VALUES))
    assert whole(table, output="arrow")["X"].to_pylist() == VALUES.tolist()
    batch = whole(table.with_fields(X=hr.Sparse()), output="arrow")
    batch.validate(full=True)
    expected = [[{"index": i, "value": row[i]} for i in np.flatnonzero(row)] for row in VALUES]
    assert batch["X"].to_pylist() == expected


@each("field", FIELDS)
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-6), ("float64", 1e-14)])
@pytest.mark.parametrize(("total", "log1p"), [(1e4, False), (None, True), (1e4, True), (1, True)])
def test_rows_are_normalised_and_then_logged(field, dtype, error, total, log1p):
    expected = counts(columns=200, dtype="float64")
    table = table_of(
        csr_array(expected.astype("int32")), field(dtype, normalize=total, log1p=log1p)
    )
    if total:
        expected *= total / np.maximum(expected.sum(axis=1, keepdims=True), 1)
    found = as_dense(whole(table)["X"])
    np.testing.assert_allclose(found, np.log1p(expected) if log1p else expected, error)


@each("field", FIELDS)
def test_entries_are_sorted_and_added_up_before_log1p(field):
    matrix = csr_array(([1.0, 2, 3, 4], [300, 2, 300, 0], [0, 4]), (1, 400))
    found = whole(table_of(matrix, field("float64", log1p=True)))["X"]
    assert matrix.indices.tolist() == [300, 2, 300, 0]
    np.testing.assert_allclose(as_dense(found), np.log1p(matrix.toarray()))
    assert field is hr.Dense or found.indices.tolist() == [0, 2, 300]


def test_a_wide_row_is_written_whole():
    matrix = scipy.sparse.random_array((9, 70_001), density=0.01, dtype="float32", random_state=0)
    for batch in hr.Loader(table_of(matrix), 2, num_workers=0):
        np.testing.assert_array_equal(batch["X"], matrix.tocsr()[batch["id"]].toarray())


@each("field", FIELDS)
def test_a_null_row_is_zeros(field):
    column = pa.table(table_of(csr_array(VALUES)))["X"].take(pa.array([3, None, 5]))
    found = whole(hr.from_arrow(pa.table({"X": column})).with_fields(X=field()))["X"]
    np.testing.assert_array_equal(as_dense(found), VALUES[[3, 0, 5]])


@each("field", FIELDS)
@pytest.mark.parametrize("value", [0.5, -1, 256, np.nan])
def test_a_value_that_does_not_fit_is_an_error_or_is_skipped(field, value):
    values = VALUES.copy()
    values[40, 3] = value
    table = table_of(csr_array(values), field("uint8"))
    with pytest.raises(hr.DataError, match=r"(?=.*'X')(?=.*row 40).*does not fit in uint8"):
        whole(table)
    loader = hr.Loader(table, 150, on_error="skip")
    (batch,) = loader
    assert list(loader.stats().skipped) == [40]
    np.testing.assert_array_equal(as_dense(batch["X"]), np.delete(VALUES, 40, axis=0))
    assert batch["id"].tolist() == np.delete(np.arange(150), 40).tolist()


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr"])
def test_with_columns_takes_any_of_scipys_matrices(layout):
    for kind in (csr_array, scipy.sparse.csr_matrix):
        found = whole(table_of(kind(VALUES > 50).asformat(layout)))["X"]
        np.testing.assert_array_equal(found, VALUES > 50)


def test_with_columns_refuses_what_is_no_sound_matrix():
    damaged = csr_array(VALUES)
    damaged.indices[5] = 23
    for matrix, message in [
        (damaged, "damaged"),
        (scipy.sparse.coo_array(np.ones(150)), "two dimensions"),
        (csr_array((150, 0)), "from 1 to"),
        (csr_array(VALUES * 1j), "cannot make the column 'X'"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            table_of(matrix)


def test_matrices_of_different_widths_are_not_joined():
    with pytest.raises(hr.DataError, match=r"sparse rows of 5 .* sparse rows of 23"):
        hr.concat([table_of(csr_array(VALUES)), table_of(csr_array(VALUES[:, :5]))])


def test_one_row_is_an_array_or_a_matrix_of_one_row():
    table = table_of(csr_array(VALUES))
    assert_same(table[5]["X"], VALUES[5])
    row = table.with_fields(X=hr.Sparse())[-2]["X"]
    assert_same(row.toarray(), VALUES[-2:-1])


def with_totals(batch):
    return batch | {"totals": as_dense(batch["X"]).sum(axis=1)}


@pytest.mark.parametrize("output", ["numpy", "torch"])
@pytest.mark.parametrize("transform", [None, with_totals])
def test_sparse_batches_come_from_any_worker_and_can_be_kept(anywhere, output, transform):
    values = counts(columns=2000)
    values[:20] = 0  # a batch without entries
    table = table_of(csr_array(values), hr.Sparse()).with_transform(transform)
    batches = list(hr.Loader(table, 20, output=output, **{"threads": False} | anywhere))
    assert len(batches) == 8
    for batch in batches:
        found, expected = batch["X"], values[np.asarray(batch["id"])]
        assert found.layout == torch.sparse_csr if output == "torch" else found.format == "csr"
        np.testing.assert_array_equal(as_dense(found), expected)
        if transform:
            np.testing.assert_array_equal(batch["totals"], expected.sum(axis=1))


def stacked(rows):
    return scipy.sparse.vstack([row["X"] for row in rows])


@pytest.mark.parametrize("kind", [torch.utils.data.DataLoader, hr.DataLoader])
def test_a_collate_fn_gets_sparse_rows(kind):
    table = table_of(csr_array(VALUES), hr.Sparse())
    batches = kind(table, 64, num_workers=1, collate_fn=stacked)
    np.testing.assert_array_equal(scipy.sparse.vstack(list(batches)).toarray(), VALUES)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: {"X": hr.Dense(normalize=True)}, TypeError, "a row's total"),
        (lambda: {"X": hr.Dense(normalize=0)}, ValueError, "above 0"),
        (lambda: {"X": hr.Dense(normalize=np.nan)}, ValueError, "finite"),
        (lambda: {"X": hr.Sparse("int32", log1p=True)}, ValueError, "need a dtype of floats"),
        (lambda: {"X": hr.Sparse("float16")}, hr.DataError, "SciPy's matrices cannot hold"),
        (lambda: {"X": hr.Dense("complex64")}, hr.DataError, "cannot give complex64"),
        (lambda: {"X": hr.Pad(0)}, hr.DataError, "whose fields are Dense, Sparse"),
        (lambda: {"id": hr.Dense()}, hr.DataError, "'id': it holds int64, and no sparse rows"),
    ],
)
def test_a_field_that_cannot_work_is_refused(make, error, message):
    with pytest.raises(error, match=message):
        whole(table_of(csr_array(VALUES)).with_fields(**make()))
