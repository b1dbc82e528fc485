"""Shuffling and bucketing a stream within a bounded window, and the errors inside one."""

import functools
import itertools
import random
import weakref

import numpy as np
import pytest
from torch.utils.data import IterableDataset

import headrace as hr
from processes import Death, hearing, rows_of, run_epoch
from support import draw, each, outcomes, seed_generators, uneven_ranks

pytestmark = uneven_ranks

LENGTHS = np.random.default_rng(0).lognormal(4, 0.8, 20_000).astype(int) + 1


class Numbers(IterableDataset):
    """Survives an error in `make`, as a generator would not."""

    def __init__(self, rows, make=int):
        self.rows = rows
        self.make = make

    def __iter__(self):
        return map(self.make, hr.shard_iterable(range(self.rows)))


def batches_of(dataset, batch_size=4, **options):
    return list(hr.Loader(dataset, batch_size, **{"num_workers": 0, "collate_fn": list, **options}))


def test_each_window_is_shuffled_within_itself():
    rows = rows_of(batches_of(Numbers(100), shuffle=hr.Blocks(1, 22), seed=0))
    for start in range(0, 100, 24):  # the window is rounded up to whole batches
        window = rows[start : start + 24]
        assert window != sorted(window) == list(range(100))[start : start + 24]


class Sample:
    def __init__(self, living, number):
        self.length = LENGTHS[number]
        living.add(self)


@each(
    "options",
    {
        "shuffle": {"shuffle": hr.Blocks(1, 64)},
        "bucket": {"bucket": hr.Bucket(lambda sample: sample.length, window=64)},
        "budget": {"bucket": hr.Bucket(lambda sample: sample.length, 500, window=64)},
        "rollover": {"shuffle": hr.Blocks(1, 64), "last_batch": "rollover"},
    },
)
def test_no_more_samples_are_held_than_the_window(options):
    living, counts = weakref.WeakSet(), []

    def make(number):
        counts.append(len(living) + 1)
        return Sample(living, number)

    loader = hr.Loader(Numbers(1003, make), 8, num_workers=0, collate_fn=len, **options)
    assert sum(loader) + sum(loader) >= 2000
    assert max(counts) == 64
    next(iter(loader))
    del loader
    assert not living


def test_a_stream_without_end_can_be_shuffled(num_workers):
    loader = hr.Loader(Numbers(10**18), 4, shuffle=hr.Blocks(1, 8), num_workers=num_workers)
    assert sorted(rows_of(itertools.islice(loader, 8))) == list(range(32))


def noisy(number):
    return number, draw()


@each("make", {"Loader": hr.Loader, "DataLoader": hr.DataLoader})
def test_a_seed_fixes_the_order_and_the_random_numbers_of_each_epoch(make):
    def epochs(seed, **options):
        dataset = Numbers(20, noisy)
        with make(dataset, 4, shuffle=hr.Blocks(1, 8), seed=seed, collate_fn=list, **options) as it:
            return list(it), list(it)

    first, second = alone = epochs(1, num_workers=0)
    assert [row[0] for row in first[0] + first[1]] != [row[0] for row in second[0] + second[1]]
    assert len({noise for batch in first + second for _, noise in batch}) == 40
    assert alone == epochs(1, num_workers=1) != epochs(2, num_workers=0)
    assert epochs(1, num_workers=2) == epochs(1, num_workers=2, persistent_workers=True)


def test_the_generators_of_the_training_process_are_left_alone():
    seed_generators(0)
    expected = draw()
    seed_generators(0)
    batches_of(Numbers(20, noisy), seed=1)
    assert draw() == expected


def test_workers_and_ranks_shuffle_differently():
    orders = set()
    for rank in range(2):
        options = {"shuffle": hr.Blocks(1, 16), "seed": 0, "shard": (rank, 2), "num_workers": 2}
        orders |= {
            tuple(row // 4 for row in rows) for rows in batches_of(Numbers(64), 16, **options)
        }
    assert len(orders) == 4


@pytest.mark.parametrize("max_tokens", [None, 2048])
def test_bucketing_cuts_padding_to_under_a_tenth(num_workers, max_tokens):
    bucket = hr.Bucket(LENGTHS.__getitem__, max_tokens)
    batches = batches_of(Numbers(20_000), 32, bucket=bucket, shuffle=True, num_workers=num_workers)
    assert sorted(rows_of(batches)) == list(range(20_000))
    longest = [LENGTHS[batch].max() for batch in batches]
    assert LENGTHS.sum() > 0.9 * np.dot(longest, list(map(len, batches)))
    assert longest[:20] != sorted(longest[:20])


def test_a_budget_counts_padding_and_a_sample_that_exceeds_it_goes_alone():
    batches = batches_of(Numbers(2000), None, bucket=hr.Bucket(LENGTHS.__getitem__, 300))
    sizes = [(len(batch), len(batch) * LENGTHS[batch].max()) for batch in batches]
    assert {count for count, tokens in sizes if tokens > 300} == {1}
    assert sum(count for count, _ in sizes) == 2000 > 2 * len(batches)


@each("measured", {"a sequence": lambda n: "x" * n, "a number": int, "an array": np.array})
def test_a_key_names_the_item_to_measure(measured):
    dataset = Numbers(8, lambda row: {"row": row, "size": measured(8 - row)})
    batches = batches_of(dataset, bucket=hr.Bucket("size"))
    assert [[sample["row"] for sample in batch] for batch in batches] == [
        [7, 6, 5, 4],
        [3, 2, 1, 0],
    ]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shuffle": True}, "Blocks"),
        ({"weights": [1, 2]}, "weights option needs"),
        ({"bucket": hr.Bucket([1, 2])}, "a function or a key"),
    ],
)
def test_options_that_need_rows_by_number_are_refused(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        hr.Loader(Numbers(2), **options)


def unless(bad, number):
    if number in bad:
        raise KeyError(number)
    return number


BAD = {0, 9, 10, 17}
FAULTS = {
    "in the stream": (
        Numbers(30, functools.partial(unless, BAD)),
        {"shuffle": hr.Blocks(1, 12)},
    ),
    "in the measure": (Numbers(30), {"bucket": hr.Bucket(functools.partial(unless, BAD))}),
}


@each("fault", FAULTS)
def test_an_error_in_a_window_loses_no_other_row(fault, num_workers):
    results = outcomes(hr.Loader(fault[0], 4, num_workers=num_workers, **fault[1]))
    batches = [result for result in results if not isinstance(result, KeyError)]
    assert sorted(rows_of(batches)) == sorted(set(range(30)) - BAD)
    assert len(results) - len(batches) == len(BAD)


@each("fault", FAULTS)
def test_a_skip_in_a_window_loses_no_other_row(fault, num_workers):
    loader = hr.Loader(fault[0], 4, num_workers=num_workers, on_error="skip", **fault[1])
    assert sorted(rows_of(loader)) == sorted(set(range(30)) - BAD)
    assert len(loader.stats().skipped) == len(BAD)


@pytest.mark.parametrize("rows", [5, 10**9])
def test_a_stream_whose_every_item_fails_is_an_error_even_when_skipping(rows):
    with pytest.raises((KeyError, hr.DataError)):
        batches_of(Numbers(rows, {}.__getitem__), on_error="skip")


def test_a_skip_among_the_dropped_rows_keeps_ranks_in_step():
    dataset = Numbers(14, functools.partial(unless, {10}))
    options = {"shard": (0, 2), "batches_per_epoch": 3, "last_batch": "drop", "on_error": "skip"}
    assert batches_of(dataset, **options) == [[0, 2, 4, 6]] * 3


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_generator_that_raises_gives_up_its_window_and_cannot_be_skipped(on_error):
    rows = (unless({6}, number) for number in range(30))
    loader = hr.Loader(rows, 4, shuffle=hr.Blocks(1, 16), num_workers=0, on_error=on_error)
    results = outcomes(loader)
    batches = [result for result in results if not isinstance(result, KeyError)]
    assert (sorted(rows_of(batches)), len(results)) == (list(range(6)), 3)


@pytest.mark.parametrize("length", [-1, 2**40, "1", None])
def test_a_bad_length_is_an_error_that_names_the_item(length):
    bucket = hr.Bucket(lambda row: length if row == 5 else 1)
    with pytest.raises((TypeError, ValueError), match="item 5"):
        batches_of(Numbers(9), bucket=bucket)


class Resumable(Numbers):
    position = 0

    def lines(self):
        while self.position < self.rows:
            self.position += 1
            yield self.position - 1
        self.position = 0

    def __iter__(self):
        return map(self.make, hr.shard_iterable(self.lines()))

    def state_dict(self):
        return self.position

    def load_state_dict(self, state):
        self.position = state


@pytest.mark.parametrize("fatal", [3, 60])
@each(
    "options",
    {
        "shuffle": {"shuffle": hr.Blocks(1, 12)},
        "budget": {"bucket": hr.Bucket(LENGTHS.__getitem__, 300, window=12), "shuffle": True},
        "rollover": {"shuffle": hr.Blocks(1, 12), "last_batch": "rollover"},
    },
)
@pytest.mark.parametrize("where", ["filling", "emptying"])
def test_a_worker_that_is_killed_in_a_window_changes_no_batch(tmp_path, options, fatal, where):
    def epochs(death):
        def make(row):
            if row == fatal and where == "filling":
                death()
            return row, random.random()

        def collate(samples):
            if fatal in dict(samples) and where == "emptying":
                death()
            return samples

        ours = dict(options)
        if bucket := ours.get("bucket"):
            ours["bucket"] = hr.Bucket(lambda sample: bucket.by(sample[0]), 300, window=12)
        dataset = Resumable(61, make)
        with hr.Loader(dataset, 4, num_workers=2, seed=0, collate_fn=collate, **ours) as loader:
            return list(loader), list(loader)

    with hearing() as heard:
        assert epochs(Death(tmp_path)) == epochs(lambda: None)
    assert len(heard) == 1


def test_a_window_that_dies_with_a_stream_without_a_state_is_an_error(tmp_path):
    death = Death(tmp_path)
    dataset = Numbers(60, lambda row: death() if row == 40 else row)
    with pytest.raises(hr.WorkerError, match="cannot be resumed"):
        run_epoch(hr.Loader(dataset, 4, num_workers=1, shuffle=hr.Blocks(1, 16)))
