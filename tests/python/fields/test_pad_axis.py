"""Pad's axis and lengths, in tables and in collate, against np.pad."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import headrace as hr
from support import assert_same

QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "side": st.sampled_from(["left", "right"]),
        "multiple_of": st.integers(1, 4),
        "max_length": st.integers(1, 5),
    },
)
ADDED = {"mask": "mask", "lengths": "lengths"}


@st.composite
def samples(draw):
    """Arrays that differ along one axis, and that axis."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    arrays = []
    for length in [*draw(st.lists(st.integers(0, 6), max_size=4)), draw(st.integers(1, 6))]:
        shape[axis] = length
        arrays.append(np.arange(np.prod(shape), dtype="float32").reshape(shape) + len(arrays))
    return arrays, axis


def expected(arrays, axis, side="right", multiple_of=1, max_length=None):
    kept = [array.take(range(array.shape[axis])[:max_length], axis) for array in arrays]
    lengths = [array.shape[axis] for array in kept]
    width = -(-max(lengths) // multiple_of) * multiple_of

    def padded(array, axis, value):
        widths = [(0, 0)] * array.ndim
        rest = width - array.shape[axis]
        widths[axis] = (rest, 0) if side == "left" else (0, rest)
        return np.pad(array, widths, constant_values=value)

    return {
        "x": np.stack([padded(array, axis, -1.5) for array in kept]),
        "mask": np.stack([padded(np.ones(length, bool), 0, False) for length in lengths]),
        "lengths": np.array(lengths, np.int64),
    }


def assert_batch(found, wanted):
    assert list(found) == list(wanted)
    for name, array in wanted.items():
        found_array = found[name].numpy() if torch.is_tensor(found[name]) else found[name]
        assert_same(found_array, array)


def whole(column, field, **options):
    table = hr.from_arrow(pa.table({"x": column})).with_fields(x=field)
    (batch,) = hr.Loader(table, 100, num_workers=0, **options)
    return batch


def collated(items, field):
    rows = [{"x": item} for item in items]
    (batch,) = hr.Loader(rows, 100, collate_fn=hr.collate({"x": field}), num_workers=0)
    return batch


FORMS = [np.copy, np.asfortranarray, torch.from_numpy, np.ndarray.tolist]


@settings(QUICK, max_examples=100)
@given(samples(), st.sampled_from(FORMS), st.sampled_from(FORMS), OPTIONS)
def test_collate_pads_any_axis(sample, form, form_of_last, options):
    arrays, axis = sample
    if form is np.ndarray.tolist and any(array.size == 0 for array in arrays):
        form = np.copy  # nested lists cannot show the dimensions after an empty one
    items = [*map(form, arrays[:-1]), form_of_last(arrays[-1])]
    field = hr.Pad(-1.5, axis=axis, dtype="float32", **ADDED, **options)
    assert_batch(collated(items, field), expected(arrays, axis, **options))


@settings(QUICK, max_examples=100)
@given(samples(), st.data(), OPTIONS)
def test_a_table_pads_any_axis_of_any_kinds_of_lists(sample, data, options):
    arrays, axis = sample
    kind = pa.float32()
    for depth, size in reversed(list(enumerate(arrays[-1].shape))):
        fixed = [] if depth == axis % arrays[0].ndim else [pa.list_(kind, size)]
        kinds = [pa.list_(kind), pa.large_list(kind), pa.list_view(kind), *fixed]
        kind = data.draw(st.sampled_from(kinds))
    column = pa.array([array.tolist() for array in [arrays[-1], *arrays]], kind)[1:]
    field = hr.Pad(-1.5, axis=axis, **ADDED, **options)
    wanted = expected(arrays, axis, **options)
    assert_batch(whole(column, field), wanted)
    batch = whole(column, field, output="arrow")
    batch.validate(full=True)
    assert batch.to_pydict() == {name: array.tolist() for name, array in wanted.items()}


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("form", [np.copy, torch.from_numpy])
def test_a_list_of_spectrograms_keeps_its_type_in_a_table(axis, form):
    random = np.random.default_rng(0)
    arrays = [random.random((80, frames), np.float32) for frames in (30, 0, 170, 41)]
    arrays = arrays if axis else [array.T.copy() for array in arrays]
    table = hr.from_arrow(pa.table({"id": range(4)})).with_columns(x=list(map(form, arrays)))
    table = table.select("x").with_fields(x=hr.Pad(-1.5, axis=axis, **ADDED))
    (batch,) = hr.DataLoader(table, 4, num_workers=1)
    assert_batch(batch, expected(arrays, axis))
    assert table[3]["x"].shape == arrays[3].shape
    assert table[3]["lengths"] == 41


@pytest.mark.parametrize("axis", [0, 1])
def test_an_empty_or_null_row_is_all_padding(axis):
    rows, field = [[], [[1, 2], [3, 4]]], hr.Pad(9, axis=axis, lengths="lengths")
    for batch in (collated(rows, field), whole(rows, field), whole([None, rows[1]], field)):
        assert batch["x"].tolist() == [[[9, 9], [9, 9]], rows[1]]
        assert batch["lengths"].tolist() == [0, 2]
    assert collated([[], []], field)["lengths"].tolist() == [0, 0]
    nulls = pa.nulls(2, pa.list_(pa.list_(pa.int64())))
    assert whole(nulls, field)["x"].shape == (2, 0, 0)


@pytest.mark.parametrize("axis", [1, -1])
def test_a_bucket_counts_along_the_padded_axis(axis):
    rows = [[[0] * length] * 3 for length in np.resize([1, 50, 2, 51], 64)] + [None, []]
    table = hr.from_arrow(pa.table({"x": rows}))
    table = table.with_fields(x=hr.Pad(0, axis=axis, lengths="lengths"))
    batches = list(hr.Loader(table, 17, shuffle=True, seed=0, bucket=hr.Bucket("x")))
    assert all(np.ptp(batch["lengths"]) <= 2 for batch in batches)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_mixture_is_padded_to_the_longest_row_of_any_source(axis):
    field = hr.Pad(-1.5, axis=axis, side="left", **ADDED)

    def mixed(arrays):
        tables = {str(i): hr.from_arrow({"x": [x.tolist()]}) for i, x in enumerate(arrays)}
        tables = {name: table.with_fields(x=field) for name, table in tables.items()}
        (batch,) = hr.Loader(hr.mix(tables, dict.fromkeys(tables, 1)), len(arrays))
        return batch

    arrays = [np.moveaxis(np.arange(3.0 * n).reshape(n, 3), 0, axis) for n in (2, 5)]
    batch = mixed(arrays)
    assert_batch(batch, expected([arrays[i] for i in batch.pop("source")], axis, side="left"))
    with pytest.raises(hr.DataError, match="'x'"):
        mixed([np.ones((2, 2)), np.ones((3, 3))])


def test_nested_tokens_get_their_codes():
    rows = [[["a", "b", "?"], ["b", "b", "?"]], [["b"], ["a"]]]
    field = hr.Pad(-1, axis=-1, max_length=2, of=hr.Codes(["a", "b"]))
    for batch in (collated(rows, field), whole(rows, field)):
        assert batch["x"].tolist() == [[[0, 1], [1, 1]], [[1, -1], [0, -1]]]


def test_the_lengths_follow_each_mask_at_the_end_of_a_tuple():
    fields = (hr.Pad(0, **ADDED), hr.Pad(0, lengths="lengths"))
    batch = hr.collate(fields)([([1], [2, 3]), ([], [4])])
    assert [each.tolist() for each in batch[2:]] == [[[True], [False]], [1, 0], [2, 1]]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("odd", [0, 2])
def test_the_row_that_differs_on_another_axis_is_named_or_skipped(axis, odd):
    arrays = [np.ones((2 - (row == odd), row + 1)) for row in range(4)]
    rows = [(array if axis else array.T).tolist() for array in arrays]
    field = hr.Pad(0, axis=axis, lengths="lengths")
    with pytest.raises(hr.DataError, match=f"'x', row {odd}: .* length 1 where others have 2"):
        whole(rows, field)
    lengths = whole(rows, field, on_error="skip")["lengths"]
    assert lengths.tolist() == [row + 1 for row in range(4) if row != odd]
    with pytest.raises(hr.DataError, match=f"differ only along .* axis={axis}"):
        collated(rows, field)


def test_what_cannot_be_padded_is_refused():
    for batch_of, rows, options, message in [
        (whole, [[[1, 2], [3]]], {"axis": 1}, "row 0: it is not rectangular"),
        (whole, [[[1, 2], None]], {"axis": 1}, "lengths 2 and 0"),
        (whole, [[[], [[1]]]], {"axis": 2}, "row 0: it has a list of length 1"),
        (whole, [[[1]]], {"axis": -3}, "no axis -3 to pad"),
        (collated, [np.ones((2, 2))], {"axis": 2}, r"\[2, 2\] has no axis 2"),
        (collated, [[1, 2]], {"axis": -2}, "no axis -2"),
        (whole, [[1]], {"lengths": "x"}, "cannot add the lengths 'x'"),
        (collated, [[1]], {"lengths": "x"}, "cannot add the lengths 'x'"),
    ]:
        with pytest.raises(hr.DataError, match=message):
            batch_of(rows, hr.Pad(0, **options))
    with pytest.raises(hr.DataError, match=r"fixed shape \[2, 3\]"):
        whole(pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 3))), hr.Pad(0, axis=1))
    with pytest.raises(ValueError, match="different names"):
        hr.Pad(0, mask="m", lengths="m")
    with pytest.raises(TypeError, match="lengths should be a name"):
        hr.Pad(0, lengths=True)
    with pytest.raises(TypeError, match="axis should be an integer"):
        hr.Pad(0, axis=(0, 1))
