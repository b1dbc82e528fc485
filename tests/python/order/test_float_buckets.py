"""Buckets whose lengths and budget are floats, such as seconds."""

import math

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr

SECONDS = np.random.default_rng(0).lognormal(0, 1, 600).astype(np.float32)
SAMPLES = [{"id": row, "seconds": float(each)} for row, each in enumerate(SECONDS)]
TABLE = hr.from_arrow(pa.Table.from_pylist(SAMPLES))


class Stream:
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        return iter(self.samples)


def batches_of(dataset, by, budget=None, batch_size=1, **options):
    bucket = hr.Bucket(by, budget, window=200)
    loader = hr.Loader(dataset, batch_size, bucket=bucket, num_workers=0, seed=0, **options)
    return [batch["id"].tolist() for batch in loader]


every_kind = pytest.mark.parametrize(
    ("dataset", "by"),
    [(SAMPLES, SECONDS), (TABLE, "seconds"), (Stream(SAMPLES), "seconds")],
    ids=["array", "column", "stream"],
)


@every_kind
@pytest.mark.parametrize("budget", [0.5, 12.5, 30, 1e30])
def test_a_batch_is_as_full_as_the_budget_allows(dataset, by, budget):
    expected = []
    for first in range(0, 600, 200):
        expected.append([])
        for row in (first + np.argsort(SECONDS[first : first + 200], kind="stable")).tolist():
            if expected[-1] and float(SECONDS[row]) * (len(expected[-1]) + 1) > budget:
                expected.append([])
            expected[-1].append(row)
    assert batches_of(dataset, by, budget) == expected


@every_kind
def test_lengths_under_one_are_told_apart(dataset, by):
    batches = batches_of(dataset, by, batch_size=7, last_batch="rollover")
    assert all(np.all(np.diff(SECONDS[rows]) >= 0) for rows in batches)


def test_whole_numbers_give_the_same_order_as_floats_and_as_integers():
    lengths = np.ceil(SECONDS * 10)
    expected = batches_of(SAMPLES, lengths.astype(int), 200, shuffle=True)
    assert batches_of(SAMPLES, lengths, 200.9, shuffle=True) == expected


def test_a_resume_may_change_a_budget_of_seconds():
    first, second = (
        hr.Loader(TABLE, bucket=hr.Bucket("seconds", budget), shuffle=True, seed=0, num_workers=0)
        for budget in (20.0, 33.3)
    )
    rows = next(iter(first))["id"].tolist()
    second.load_state_dict(first.state_dict())
    assert sorted(rows + [row for batch in second for row in batch["id"]]) == list(range(600))


@pytest.mark.parametrize("length", [math.nan, math.inf, -0.5, 2.0**31])
def test_a_length_out_of_range_is_refused(length):
    samples = [{"id": 0, "seconds": 1.5}, {"id": 1, "seconds": length}]
    with pytest.raises(ValueError, match=r"length of row 1 is .*must be from 0 to"):
        batches_of(samples, [1.5, length], 9.5)
    with pytest.raises(ValueError, match="must be from 0 to"):
        batches_of(Stream(samples), "seconds", 9.5)


@pytest.mark.parametrize("budget", [0.0, -1.5, math.nan, math.inf])
def test_a_budget_out_of_range_is_refused(budget):
    with pytest.raises(ValueError, match="max_tokens should be above 0 and finite"):
        hr.Bucket(SECONDS, budget)


@pytest.mark.filterwarnings("ignore:.*again:RuntimeWarning")
def test_a_stream_that_was_saved_with_truncated_lengths_continues_with_them():
    def loader_by(by):
        samples = [{"id": row, "seconds": each} for row, each in enumerate(SECONDS)]
        return hr.Loader(Stream(samples), 7, bucket=hr.Bucket(by, window=200), num_workers=0)

    truncating, resumed = loader_by(lambda sample: int(sample["seconds"])), loader_by("seconds")
    assert "fractions" in resumed.state_dict()
    next(batches := iter(truncating))
    resumed.load_state_dict(truncating.state_dict())
    assert [each["id"].tolist() for each in resumed] == [each["id"].tolist() for each in batches]
    assert "fractions" not in resumed.state_dict()
