"""Pad, with PyTorch's pad_sequence as the reference."""

import contextlib
import gc
import sys

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence

import headrace as hr
from support import TORCH_DTYPES, assert_same, each, random_tensor

NOT_IN_NUMPY = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)


def is_in_dlpack(dtype):
    """Pad needs that, and older versions of torch lack it for float8."""
    try:
        torch.to_dlpack(torch.empty(0, dtype=dtype))
    except (RuntimeError, BufferError):
        return False
    return True


def pad(items, value=0, **options):
    return hr.collate(hr.Pad(value, **options))(items)


def reference(tensors, value, side="right", multiple_of=1, max_length=None):
    kept = [tensor[:max_length].to(torch.complex128) for tensor in tensors]
    width = -(-max(map(len, kept)) // multiple_of) * multiple_of
    widest = torch.zeros(width, *kept[0].shape[1:], dtype=torch.complex128)
    padded = pad_sequence([*kept, widest], True, value, side)[:-1]
    return (padded if tensors[0].is_complex() else padded.real).to(tensors[0].dtype)


def as_array(tensor):
    return tensor if tensor.dtype in NOT_IN_NUMPY else tensor.numpy()


def backwards(tensor):
    return tensor if tensor.dtype in NOT_IN_NUMPY else tensor.numpy()[::-1].copy()[::-1]


FORMS = {
    "tensor": lambda t: t,
    "stepped": lambda t: torch.stack([t, t], 1)[:, 1],
    "transposed": lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    "subclass": lambda t: torch.nn.Parameter(t, requires_grad=False),
    "array": as_array,
    "backwards": backwards,
}
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "side": st.sampled_from(["left", "right"]),
        "multiple_of": st.integers(1, 5),
        "max_length": st.integers(1, 8),
    },
)


@settings(QUICK, max_examples=300)
@given(
    st.sampled_from(list(filter(is_in_dlpack, TORCH_DTYPES))),
    st.lists(st.tuples(st.integers(0, 9), st.sampled_from(list(FORMS))), min_size=1, max_size=5),
    st.lists(st.integers(0, 3), max_size=2),
    st.integers(0, 1),
    OPTIONS,
)
def test_arrays_and_tensors_of_any_type_and_layout(dtype, rows, trailing, value, options):
    tensors = [random_tensor(dtype, (length, *trailing), i) for i, (length, _) in enumerate(rows)]
    items = [FORMS[form](tensor) for tensor, (_, form) in zip(tensors, rows, strict=True)]
    padded, mask = pad(items, value, mask="mask", **options)
    assert_same(padded, reference(tensors, value, **options))
    ones = [torch.ones(length, dtype=torch.bool) for length, _ in rows]
    assert_same(mask, reference(ones, 0, **options))


@settings(QUICK, max_examples=150)
@given(
    st.lists(st.lists(st.integers(-128, 127), max_size=9), min_size=1, max_size=5),
    st.sampled_from([list, tuple, np.array]),
    st.sampled_from(["int8", "int32", "int64", "float16", "float32", "float64", "bfloat16"]),
    st.integers(-100, 100),
    OPTIONS,
)
def test_sequences_are_cast_to_the_type_that_is_asked_for(rows, form, name, value, options):
    tensors = [torch.tensor(row, dtype=getattr(torch, name)) for row in rows]
    padded = pad(list(map(form, rows)), value, dtype=name, **options)
    assert_same(padded, reference(tensors, value, **options))


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ([[1, 2], [3]], torch.tensor([[1, 2], [3, 0]])),
        ([[1, 2], [0.1]], torch.tensor([[1, 2], [0.1, 0]], dtype=torch.float64)),
        ([[True], []], torch.tensor([[True], [False]])),
        ([[], []], torch.zeros(2, 0, dtype=torch.int64)),
        ([range(2), [np.int64(3)]], torch.tensor([[0, 1], [3, 0]])),
        ([[[1, 2]], []], torch.tensor([[[1, 2]], [[0, 0]]])),
        ([torch.tensor([]), torch.tensor([[1, 2]])], torch.tensor([[[0, 0]], [[1, 2]]])),
        ([[torch.ones(2)], []], torch.tensor([[[1.0, 1.0]], [[0.0, 0.0]]])),
        ([torch.ones(1), [0.1]], torch.tensor([[1], [0.1]], dtype=torch.float64)),
        ([np.int8([1]), torch.tensor([300]).short()], torch.tensor([[1], [300]]).short()),
        ([np.array([1], ">i4"), []], torch.tensor([[1], [0]]).int()),
        ([torch.ones(1, requires_grad=True)], torch.ones(1, 1)),
        ([torch.tensor([1 + 1j]).conj()], torch.tensor([[1 - 1j]])),
    ],
)
def test_mixed_and_empty_sequences_get_a_type_that_holds_them_all(items, expected):
    assert_same(pad(items), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.complex64])
@pytest.mark.parametrize("value", [float("nan"), float("-inf"), 0.1, np.float32(-2.5)])
def test_floats_can_be_padded_with_any_float(dtype, value):
    padded = pad([torch.ones(1, dtype=dtype), []], value)
    assert padded.dtype == dtype
    assert_same(padded.tolist(), torch.tensor([[1], [value]], dtype=dtype).tolist())


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (torch.uint8, -1),
        (torch.uint64, -1),
        (torch.int8, 128),
        (torch.int64, 0.5),
        (torch.int64, float("nan")),
        (torch.int64, 2**63),
        (torch.int64, 2**70),
        (torch.bool, 2),
        (torch.float16, -1e9),
        (torch.bfloat16, 1e39),
        (torch.float8_e4m3fn, 1000),
        (torch.float8_e4m3fn, float("inf")),
        (torch.float32, 1j),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(dtype, value):
    with pytest.raises(hr.DataError, match="which it cannot hold"):
        hr.Pad(value, dtype=dtype)
    if not is_in_dlpack(dtype):
        pytest.skip(f"this torch has no {dtype} in DLPack")
    with pytest.raises(hr.DataError, match="which it cannot hold"):
        pad([torch.zeros(1).to(dtype)], value)


@each("form", {"list": list, "array": np.array})
@pytest.mark.parametrize(
    ("number", "name"),
    [
        (300, "int8"),
        (-1, "uint16"),
        (2**31, "int32"),
        (2**63, "int64"),
        (1.5, "int64"),
        (float("nan"), "int32"),
        (2, "bool"),
        (1e39, "float32"),
        (1e6, "float16"),
        (1e39, "bfloat16"),
        (1j, "float64"),
    ],
)
def test_a_cast_that_would_change_a_number_is_refused(form, number, name):
    with pytest.raises(hr.DataError, match=f"{name} cannot hold"):
        pad([form([number])], dtype=name)


def test_what_is_truncated_need_not_fit():
    assert pad([[1, 300]], dtype="int8", max_length=1).tolist() == [[1]]


@pytest.mark.parametrize(
    "items", [[1, 2], [[1], None], ["ab"], [["a"]], [[[1], [1, 2]]], [torch.tensor(1)], [{1: 2}]]
)
def test_what_is_no_sequence_of_numbers_is_refused(items):
    with pytest.raises(hr.DataError, match="not sequences of numbers"):
        pad(items)


def test_sequences_may_differ_only_in_their_length():
    with pytest.raises(hr.DataError, match=r"shapes \[\*, 2\], \[\*, 3\]"):
        pad([torch.ones(1, 2), torch.ones(1, 3)])


def test_a_type_that_numpy_lacks_is_refused_for_its_output():
    collate = hr.collate(hr.Pad(0, dtype=torch.bfloat16))
    with pytest.raises(hr.DataError, match="output='torch'"):
        list(hr.Loader([[1]], num_workers=0, collate_fn=collate))


@pytest.mark.parametrize(
    "options",
    [
        {"value": "x"},
        {"side": "top"},
        {"multiple_of": 0},
        {"max_length": 0},
        {"dtype": str},
        {"mask": True},
        {"of": ["a"]},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_by_its_name(options):
    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))} should"):
        hr.Pad(**{"value": 0, **options})


class Meddler(str):
    __slots__ = ("meddle",)

    def __hash__(self):
        self.meddle()
        return super().__hash__()


@each(
    "change",
    {
        "its own is emptied": lambda rows: rows[0].clear(),
        "a later one grows": lambda rows: rows[1].extend("a" * 10_000),
    },
)
def test_a_token_that_changes_the_lists_while_they_are_copied_is_an_error(change):
    rows = [[Meddler("a"), "a"], ["a"]]
    rows[0][0].meddle = lambda: change(rows)
    with pytest.raises(hr.DataError, match="changed while"):
        pad(rows, of=hr.Codes(["a"]))


def test_a_value_that_changes_the_tensors_before_they_are_copied_is_an_error():
    tensors = [torch.ones(2, 2), torch.ones(1, 2)]

    class Value(float):
        def __hash__(self):
            tensors[1].resize_(1, 10_000)
            return 0

    with pytest.raises(hr.DataError, match="changed while"):
        pad(tensors, Value(0))


def test_nothing_leaks_whether_it_succeeds_or_fails():
    token, number, tensor = "".join("token"), 10**12, torch.ones(3)
    codes = hr.Codes({token: number})
    cases = [
        (hr.Pad(0, mask="m"), [[number], []]),
        (hr.Pad(0, mask="m"), [tensor, tensor[:1]]),
        (hr.Pad(0, dtype="float64"), [tensor, [number]]),
        (hr.Pad(0, of=codes), [[token]]),
        (codes, [token]),
        (hr.Pad(0, of=codes, mask="m"), [[token, "other"]]),
        (hr.Pad(0, dtype="int32", mask="m"), [[number]]),
        (hr.Pad(0.5), [[number]]),
        (codes, [token, "other"]),
    ]

    def measure(rounds):
        for field, items in cases * rounds:
            with contextlib.suppress(hr.DataError):
                hr.collate(field)(items)
        gc.collect()
        sys._clear_type_cache()  # which holds on to names
        watched = (token, number, tensor, codes._vocabulary, cases[0][1][0])
        return list(map(sys.getrefcount, watched)), sys.getallocatedblocks()

    references, blocks = measure(10)
    references_after, blocks_after = measure(300)
    assert references_after == references
    assert blocks_after - blocks < 150
