"""Values(dtype) against NumPy and torch: floats may round, and any other change is an error."""

import logging
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch

import headrace as hr
from support import assert_same

INTEGERS = [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "headrace")


def convert(values, dtype, output="numpy"):
    """The positions of those that fit, and what they become."""
    data = pa.table({"at": np.arange(len(values)), "x": values})
    table = hr.from_arrow(data).with_fields(x=hr.Values(dtype))
    (batch,) = hr.Loader(table, len(table), num_workers=0, output=output, on_error="skip")
    return batch["at"].tolist(), batch["x"]


def assert_same_floats(found, wanted):
    assert_same(found, wanted)
    zeros = wanted == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(wanted[zeros]))


def edges(name):
    whole = [
        sign * (2**bits + step)
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for step in (-1, 0)
        for sign in (1, -1)
    ]
    whole += [65519, 65520, 2**60 + 2**36 + 1]  # the last is rounded wrongly by way of a double
    if name == "bool":
        return np.array([False, True])
    if name in INTEGERS:
        return np.array([n for n in whole if np.iinfo(name).min <= n <= np.iinfo(name).max], name)
    most = float.fromhex("0x1.ffffffp127")
    others = [0.5, -0.0, 1e-300, np.nextafter(most, 0), most, 1e300, np.inf, -np.inf, np.nan]
    with np.errstate(over="ignore"):
        return np.array([*map(float, whole), *others]).astype(name)


@pytest.mark.parametrize("source", TYPES)
def test_every_pair_of_types_converts_as_in_numpy_or_not_at_all(source):
    values = edges(source)
    for target in TYPES:
        with np.errstate(all="ignore"):
            wanted = values.astype(target)
        if wanted.dtype.kind == "f":
            fits = np.isfinite(wanted) == np.isfinite(values)
        else:
            fits = values.astype(object) == wanted.astype(object)
        kept, found = convert(values, target)
        assert kept == np.flatnonzero(fits).tolist(), target
        assert_same_floats(found, wanted[fits])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_float16_is_read_exactly(dtype):
    with np.errstate(invalid="ignore"):
        assert_same_floats(convert(HALVES, dtype)[1], HALVES.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_to_float16_is_right_on_both_sides_of_every_tie(dtype):
    exact = np.unique(HALVES[np.isfinite(HALVES)]).astype(dtype)
    ties = (exact[1:] + exact[:-1]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    assert_same_floats(convert(values, "float16")[1], values.astype(np.float16))


def test_rounding_to_bfloat16_is_as_in_torch():
    highs = np.arange(0x7F7F, dtype=np.uint32) << 16
    values = np.concatenate([highs + low for low in (0, 0x7FFF, 0x8000, 0x8001)]).view(np.float32)
    values = np.concatenate([np.float32([3.4e38, np.inf]), values, -values])
    kept, found = convert(values, torch.bfloat16, "torch")
    assert kept[:2] == [1, 2]
    assert torch.equal(found, torch.from_numpy(values[1:]).bfloat16())


def test_long_lists_are_converted_to_their_ends():
    values = np.arange(1000)
    kept, found = convert([values, np.append(values, 2**40)], "int16")
    assert (kept, found[0].tolist()) == ([0], values.tolist())


@pytest.mark.parametrize(
    "kind",
    [pa.decimal32(9, 3), pa.decimal64(18, 4), pa.decimal128(38, 7), pa.decimal256(70, -3)],
    ids=str,
)
def test_decimals_become_the_nearest_doubles(kind):
    counts = np.random.default_rng(0).integers(-(10**9) + 1, 10**9, 20_000)
    values = [Decimal(f"{count}e{-kind.scale}") for count in counts]
    assert convert(pa.array(values, kind), None)[1].tolist() == list(map(float, values))
    ends = [Decimal(f"{sign}{'9' * kind.precision}e{-kind.scale}") for sign in "+-"]
    found = convert(pa.array(ends, kind), "float64")[1]
    np.testing.assert_array_max_ulp(found, np.array(ends, float), 1)


@pytest.mark.parametrize("kind", [pa.decimal128(38, 2), pa.decimal256(60, 20)], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_decimals_become_integers_exactly(kind, dtype):
    whole = [0, -1, 128, 2**53 + 1, 2**63, -(2**63), -(2**63) - 1, 2**64 - 1, 2**64, -(2**64)]
    values = [*map(Decimal, whole), Decimal("0.5"), Decimal("9007199254740992.01")]
    limits = np.iinfo(dtype)
    found = convert(pa.array(values, kind), dtype)[1]
    assert found.tolist() == [n for n in whole if limits.min <= n <= limits.max]


def test_whole_decimals_are_int64_and_a_larger_one_is_named():
    ids = [2**53 + 1, -(2**63), 2**64 - 1]
    table = hr.from_arrow(pa.table({"x": pa.array(map(Decimal, ids), pa.decimal128(38, 0))}))
    assert_same(table[0]["x"], np.int64(ids[0]))
    assert table[1]["x"] == ids[1]
    with pytest.raises(hr.DataError, match=r"'x', row 2: .*not fit in int64.*uint64"):
        table[2]
    assert_same(table.with_fields(x=hr.Values("uint64"))[2]["x"], np.uint64(ids[2]))


def test_a_decimal_is_not_rounded_unasked_where_its_hundredths_would_change():
    kept = ["0.333333333333333333", "-70000000000000.01", "9007199254740992", "1e19"]
    lost = ["9007199254740993", "-123456789012345.67", "9007199254740992.5", "10000000000000000001"]
    values = pa.array(map(Decimal, kept + lost), pa.decimal128(38, 18))
    assert convert(values, None)[1].tolist() == list(map(float, kept))
    assert convert(values, "float64")[0] == list(range(8))
    with pytest.raises(hr.DataError, match=r"'x', row 4: .*more digits than float64.*int64"):
        hr.from_arrow(pa.table({"x": values}))[4]


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize("dtype", [None, "int64", "float16", "bool"])
def test_a_fill_takes_the_place_of_nan(source, dtype):
    values = np.tile(np.array([0, np.nan, -np.nan], source), 200)
    coded = pa.DictionaryArray.from_arrays(np.arange(600) % 3, values[:3])
    data = pa.table({"a": values, "b": coded, "c": pa.array([values] * 600)})
    table = hr.from_arrow(data).with_fields(**dict.fromkeys("abc", hr.Values(dtype, fill=1)))
    (batch,) = hr.Loader(table, 600, num_workers=0)
    for found in (batch["a"], batch["b"], batch["c"][-1]):
        assert_same(found, np.isnan(values).astype(dtype or source))
