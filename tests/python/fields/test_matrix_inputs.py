"""Dense, Sparse and Ranks give the same bits, however the matrix is stored."""

import decimal
import functools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.sparse import csr_array

import headrace as hr
from h5ad_support import as_dense, counts, whole
from support import each

VALUES = counts(columns=200)
WIDTH = VALUES.shape[1]
FIELDS = {
    "Dense": hr.Dense,
    "normalised": functools.partial(hr.Dense, normalize=1e4, log1p=True),
    "Sparse": functools.partial(hr.Sparse, "float64", normalize=1),
    "Ranks": functools.partial(hr.Ranks, np.arange(WIDTH) + 1, scale=np.arange(WIDTH) % 7 + 1),
}
TAHOE = {"indices": "genes", "values": "expressions", "width": WIDTH}


def table_of(**columns):
    return hr.from_arrow(pa.table({"id": np.arange(len(VALUES))})).with_columns(**columns)


def assert_same_bits(table, field, values=VALUES):
    found, wanted = whole(table), whole(table_of(X=csr_array(values)).with_fields(X=field()))
    assert found.keys() == wanted.keys()
    for name, column in wanted.items():
        assert type(found[name]) is type(column)
        assert as_dense(found[name]).tobytes() == as_dense(column).tobytes()
        assert getattr(found[name], "nnz", 0) == getattr(column, "nnz", 0)


def two_lists(values, *, with_marker):
    """The genes are not in order. The marker has an index that is also a gene's."""
    genes = [np.flatnonzero(row)[::-1].tolist() for row in values]
    expressions = [row[own].tolist() for row, own in zip(values, genes, strict=True)]
    if with_marker:
        genes, expressions = [[1, *g] for g in genes], [[-2, *e] for e in expressions]
    return {"genes": pa.array(genes), "expressions": pa.array(expressions, pa.list_(pa.float32()))}


@each("field", FIELDS)
def test_a_dense_matrix_of_any_type(field):
    for dtype in ["bool", "uint8", "int16", "int32", "uint64", "float16", "float32", "float64"]:
        values = (VALUES / 7 if "float" in dtype else VALUES).astype(dtype)
        if "float" in dtype and field is not hr.Dense:  # which copies the rows as they are
            values[values == 0] = -0.0
        table = table_of(X=values).with_fields(X=field())
        assert_same_bits(table, field, values.astype("float32" if dtype == "float16" else dtype))


@each("field", FIELDS)
def test_a_dense_matrix_in_any_kind_of_column(field):
    decimals = [[decimal.Decimal(int(value)) for value in row] for row in VALUES]
    for column in [
        pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES),
        pa.array(VALUES.tolist()),
        pa.array([[0], *VALUES.tolist()], pa.large_list(pa.int32()))[1:],
        pa.array(decimals, pa.list_(pa.decimal128(5, 1), WIDTH)),
    ]:
        assert_same_bits(table_of(X=column).with_fields(X=field()), field)


@each("field", FIELDS)
@pytest.mark.parametrize("marker", [None, True])
def test_two_lists_in_parquet_are_sparse_rows(field, marker, tmp_path):
    rows = pa.table(table_of(**two_lists(VALUES, with_marker=marker)))
    pq.write_table(rows, tmp_path / "cells.parquet", row_group_size=40)
    table = hr.read_parquet(tmp_path).with_fields(X=field(**TAHOE, marker=marker))
    assert_same_bits(table, field)
    assert_same_bits(table.select(["id", "X"]).cache(tmp_path / "cells.arrow"), field)


@each("field", FIELDS)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_marker_is_refused_until_the_field_says_what_it_is(field, on_error):
    table = table_of(**two_lists(VALUES, with_marker=True)).with_fields(X=field(**TAHOE))
    with pytest.raises(hr.Error, match=r"'X', row 0: its first value is -2\. .* marker=True"):
        list(hr.Loader(table, 10, on_error=on_error))


def test_only_a_negative_first_value_is_a_marker():
    genes, expressions = [[0, 1], [2, 0], [1], [], None], [[-1, 5], [3, -4], [-2], None, None]
    table = hr.from_arrow(pa.table({"g": genes, "e": expressions}))
    for marker, rows in [
        (True, [[0, 5, 0], [-4, 0, 3], [0, 0, 0]]),
        (False, [[-1, 5, 0], [-4, 0, 3], [0, -2, 0]]),
    ]:
        batch = whole(
            table.with_fields(e=hr.Dense(indices="g", values="e", width=3, marker=marker))
        )
        assert list(batch) == ["e"]
        assert batch["e"].tolist() == [*rows, [0, 0, 0], [0, 0, 0]]


@each("field", FIELDS)
@pytest.mark.parametrize(
    ("genes", "expressions", "message"),
    [
        ([1, 2], [1], "'genes' has 2 entries, but 'expressions' has 1"),
        (None, [1], "'genes' has 0 entries"),
        ([WIDTH], [1], f"its index {WIDTH} is out of range"),
        ([-1], [1], "its index -1 is out of range"),
        ([None], [1], "one of its entries is null"),
        ([1], [None], "one of its entries is null"),
    ],
)
def test_a_bad_pair_of_lists_is_named_or_skipped(field, genes, expressions, message):
    columns = {"genes": [[3], genes, [4]], "expressions": [[1], expressions, [1]], "id": [0, 1, 2]}
    table = hr.from_arrow(pa.table(columns)).with_fields(X=field(**TAHOE))
    with pytest.raises(hr.DataError, match=f"'X', row 1: {message}"):
        whole(table)
    assert whole(table, on_error="skip")["id"].tolist() == [0, 2]


def test_a_null_dense_row_is_zeros_and_other_gaps_are_errors():
    def dense(rows):
        return whole(hr.from_arrow(pa.table({"X": rows})).with_fields(X=hr.Dense(normalize=4)))

    assert dense([None, [1, 1]])["X"].tolist() == [[0, 0], [2, 2]]
    with pytest.raises(hr.DataError, match="row 1: one of its entries is null"):
        dense([[1, 1], [1, None]])
    with pytest.raises(hr.DataError, match="row 1: it has 3 values, but the width is 2"):
        dense([[1, 1], [1, 2, 3]])


def test_plain_dense_rows_are_copied_with_the_same_checks():
    def dense(rows, dtype="float32", **options):
        table = hr.from_arrow(pa.table({"X": rows})).with_fields(X=hr.Dense(dtype))
        return whole(table, **options)["X"].tolist()

    assert str(dense([None, [-0.0, 1.0]])) == "[[0.0, 0.0], [-0.0, 1.0]]"
    assert dense([[1, 2], [1, None], [3], [300, 4], [5, 6]], "int8", on_error="skip") == [
        [1, 2],
        [5, 6],
    ]
    with pytest.raises(hr.DataError, match="row 1: a value does not fit in int8"):
        dense([[1, 1], [1, 0.5]], "int8")


def test_several_fields_can_read_one_matrix():
    table = table_of(X=csr_array(VALUES)).with_fields(logs=hr.Dense(values="X", log1p=True))
    assert list(whole(table)) == ["id", "logs"]
    for both in (table.select(["logs", "X"]), table.with_fields(X=hr.Dense())):
        batch = whole(both)
        np.testing.assert_array_equal(batch["X"], VALUES)
        np.testing.assert_allclose(batch["logs"], np.log1p(VALUES), 1e-6)


def test_a_shuffled_table_may_also_have_a_wide_stack():
    features = {f"f{i}": VALUES[:, i] for i in range(20)}
    table = table_of(X=csr_array(VALUES), **features)
    table = table.with_fields(stack=hr.Stack(list(features)), dense=hr.Dense(values="X"))
    batch = whole(table, shuffle=True, seed=0)
    np.testing.assert_array_equal(batch["dense"], VALUES[batch["id"]])
    np.testing.assert_array_equal(batch["stack"], batch["dense"][:, :20])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"indices": "genes"}, ValueError, "indices needs values"),
        ({"marker": True}, ValueError, "marker needs indices"),
        ({"values": VALUES}, TypeError, "values should be a column's name"),
        (TAHOE | {"width": None}, hr.DataError, "indices needs width"),
        (TAHOE | {"width": 0}, ValueError, "width should be from 1"),
        (TAHOE | {"indices": "nothing"}, ValueError, "no column 'nothing'"),
        (TAHOE | {"indices": "expressions"}, hr.DataError, "holds no lists of integers"),
        (TAHOE | {"values": "id"}, hr.DataError, "'id' holds no lists of numbers"),
        ({"values": "dense", "width": 3}, hr.DataError, "200 columns, but the field has width=3"),
        ({"values": "cube"}, hr.DataError, "no sparse rows or lists of numbers"),
    ],
)
def test_options_that_cannot_work_are_refused(options, error, message):
    lists = two_lists(VALUES, with_marker=False)
    table = table_of(dense=VALUES, cube=VALUES.reshape(-1, 2, 100), **lists)
    with pytest.raises(error, match=message):
        whole(table.with_fields(X=hr.Dense(**options)))
