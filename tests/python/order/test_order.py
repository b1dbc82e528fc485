"""Our order, as both loaders give it: its rows, its options and its epochs."""

import copy
import itertools
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, RandomSampler, SequentialSampler

import headrace as hr
from support import Rows, each

LENGTHS = np.random.default_rng(0).lognormal(5, 1, 10_000).astype(np.int64) + 1


@pytest.fixture(params=[hr.DataLoader, hr.Loader], ids=["DataLoader", "Loader"])
def make(request):
    def make(rows, batch_size=4, **options):
        dataset = Rows(rows) if isinstance(rows, int) else rows
        return request.param(dataset, batch_size, **{"num_workers": 0} | options)

    return make


def epoch_of(batches):
    return [batch.tolist() for batch in batches]


def rows_of(batches):
    return [row for batch in batches for row in batch.tolist()]


VECTORS = {
    "shuffle": (
        {"shuffle": True},
        [[8, 1, 0, 2, 9, 4, 6, 7, 5, 3], [6, 9, 7, 5, 3, 4, 8, 1, 0, 2]],
    ),
    "blocks": (
        {"shuffle": hr.Blocks(2, 4)},
        [[3, 2, 8, 9, 1, 4, 0, 5, 6, 7], [4, 0, 5, 1, 8, 9, 3, 2, 7, 6]],
    ),
    "weights": (
        {"weights": range(10)},
        [[2, 8, 3, 5, 5, 5, 6, 6, 9, 8], [7, 3, 9, 9, 6, 8, 2, 8, 7, 9]],
    ),
    "bucket": (
        {"shuffle": True, "bucket": hr.Bucket([5, 90, 7, 50, 9, 70, 3, 30, 1, 10])},
        [[4, 9, 7, 3, 8, 6, 0, 2, 5, 1], [4, 9, 7, 3, 8, 6, 0, 2, 5, 1]],
    ),
    "shard": ({"shuffle": True, "shard": (1, 2)}, [[4, 6, 7, 5, 3], [4, 8, 1, 0, 2]]),
}


@each("vector", VECTORS)
def test_the_order_is_a_stored_format(make, vector):
    options, expected = vector
    loader = make(10, seed=7, **options)
    assert [rows_of(loader), rows_of(loader)] == expected


@pytest.mark.parametrize("shuffle", [True, hr.Blocks(1000, 100_000)])
def test_ten_billion_rows_start_at_once(make, shuffle):
    loader = make(10**10, 1000, shuffle=shuffle, seed=1, num_workers=1)
    rows = rows_of(itertools.islice(loader, 3))
    assert (len(loader), len(set(rows))) == (10**7, 3000)
    assert 2**32 < max(rows) < 10**10
    assert len(str(loader.state_dict())) < 300


def test_each_epoch_has_every_row_in_an_order_of_its_seed_and_number(make):
    loader = make(50, shuffle=True, seed=1)
    epochs = [rows_of(loader) for _ in range(3)]
    assert all(sorted(rows) == list(range(50)) for rows in epochs)
    assert len({*map(tuple, epochs), tuple(rows_of(make(50, shuffle=True, seed=2)))}) == 4
    for epoch in (2, 0, 0, 1):
        loader.set_epoch(epoch)
        assert rows_of(loader) == epochs[epoch]
    assert rows_of(loader) == epochs[2]
    assert rows_of(make(50, 7, shuffle=True, seed=1)) == epochs[0]
    assert list(make(50, None, shuffle=True, seed=1)) == epochs[0]


def test_each_iterator_takes_an_epoch_and_two_may_be_alive(make):
    whole = make(20, shuffle=True, seed=1)
    epochs = [rows_of(whole) for _ in range(3)]
    loader = make(20, shuffle=True, seed=1, num_workers=1, persistent_workers=True)
    first, second = iter(loader), iter(loader)
    assert [rows_of(second), rows_of(first), rows_of(loader)] == [epochs[i] for i in (1, 0, 2)]


def test_blocks_keep_each_window_to_a_few_runs(make):
    rows = rows_of(make(1000, 50, shuffle=hr.Blocks(10, 100), seed=3))
    assert sorted(rows) == list(range(1000))
    for window in np.reshape(rows, (10, 100)):
        assert len(set(window // 10)) == 10
        assert np.count_nonzero(np.diff(window) == 1) < 10


def test_weights_draw_with_replacement_in_proportion(make):
    rows = rows_of(make(9000, 1000, weights=np.tile([0, 1, 3], 3000), seed=3))
    assert np.bincount(np.array(rows) % 3) == pytest.approx([0, 2250, 6750], rel=0.1)
    assert len(set(rows)) < len(rows) == 9000


def padding_of(batches):
    return 1 - LENGTHS.sum() / sum(len(batch) * LENGTHS[batch].max() for batch in batches)


def test_buckets_cut_padding_to_under_a_tenth_and_still_shuffle(make):
    loader = make(len(LENGTHS), 32, shuffle=True, seed=1, bucket=hr.Bucket(LENGTHS))
    first, second = epoch_of(loader), epoch_of(loader)
    assert sorted(itertools.chain(*first)) == list(range(len(LENGTHS)))
    assert padding_of(first) < 0.1
    assert padding_of(epoch_of(make(len(LENGTHS), 32, shuffle=True, seed=1))) > 0.5
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < len(first) / 10
    assert abs(np.corrcoef([LENGTHS[b[0]] for b in first], range(len(first)))[0, 1]) < 0.2


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_token_budget_counts_padding_and_a_longer_row_goes_alone(make, batch_size):
    bucket = hr.Bucket(LENGTHS, max_tokens=4000)
    loader = make(len(LENGTHS), batch_size, shuffle=True, seed=1, bucket=bucket)
    for _ in range(2):
        length, batches = len(loader), epoch_of(loader)
        assert len(batches) == length < 1.4 * LENGTHS.sum() / 4000
        assert sorted(itertools.chain(*batches)) == list(range(len(LENGTHS)))
        assert all(len(b) * LENGTHS[b].max() <= 4000 or len(b) == 1 for b in batches)
    assert LENGTHS.max() > 4000


@pytest.mark.parametrize(
    ("last_batch", "sizes"),
    [("keep", [[4, 4, 2]] * 2), ("drop", [[4, 4]] * 2), ("rollover", [[4, 4], [4, 4, 4]])],
)
def test_a_short_last_batch_is_kept_dropped_or_rolled_over(make, last_batch, sizes):
    loader = make(10, seed=0, last_batch=last_batch)
    epochs = [(len(loader), epoch_of(loader)) for _ in range(2)]
    assert [(n, list(map(len, batches))) for n, batches in epochs] == [(len(s), s) for s in sizes]
    assert epochs[1][1][0] == ([8, 9, 0, 1] if last_batch == "rollover" else [0, 1, 2, 3])


@pytest.mark.parametrize("per_epoch", [2, 7])
def test_with_batches_per_epoch_the_rows_carry_on(make, per_epoch):
    plain = make(10, shuffle=True, seed=1)
    laps = [batch for _ in range(7) for batch in epoch_of(plain)]
    loader = make(10, shuffle=True, seed=1, batches_per_epoch=per_epoch, num_workers=1)
    expected = [laps[i * per_epoch : (i + 1) * per_epoch] for i in range(3)]
    assert (len(loader), [epoch_of(loader) for _ in range(3)]) == (per_epoch, expected)
    loader.set_epoch(1)
    assert epoch_of(loader) == expected[1]


def test_an_empty_dataset_has_empty_epochs_unless_batches_are_promised(make):
    loader = make(0, shuffle=True, seed=1)
    assert (len(loader), list(loader), list(loader)) == (0, [], [])
    with pytest.raises(hr.DataError, match="batches_per_epoch cannot be met"):
        list(make(0, batches_per_epoch=1))


@each(
    "options", {"plain": {}, "sharded": {"shard": (0, 1)}, "rollover": {"last_batch": "rollover"}}
)
def test_a_dataset_may_grow_between_epochs(make, options):
    loader = make(dataset := Rows(8), shuffle=True, seed=1, **options)
    assert len(rows_of(loader)) == 8
    dataset.length = 12
    (larger := make(12, shuffle=True, seed=1, **options)).set_epoch(1)
    assert (len(loader), loader.state_dict()) == (3, larger.state_dict())
    assert rows_of(loader) == rows_of(larger)


def test_a_dataset_that_grows_in_mid_epoch_does_not_take_the_position_with_it(make):
    loader = make(dataset := Rows(12), shuffle=True, seed=1)
    iterator = iter(loader)
    next(iterator)
    state = loader.state_dict()
    dataset.length = 20
    len(loader)
    assert loader.state_dict() == state
    assert (len(rows_of(iterator)), len(rows_of(loader))) == (8, 20)


def test_a_dataset_that_grows_after_a_state_was_loaded_cannot_continue_its_epoch(make):
    loader = make(dataset := Rows(12), seed=1)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    dataset.length = 20
    with pytest.raises(hr.DataError, match=r"from 12 to 20 since the state .* set_epoch\(1\)"):
        iter(loader)
    loader.set_epoch(1)
    assert rows_of(loader) == list(range(20))


def test_a_dataset_that_outgrows_its_weights_is_refused(make):
    loader = make(dataset := Rows(3), weights=[1, 2, 3])
    dataset.length = 4
    with pytest.raises(ValueError, match="weights should have a value for each of 4 rows"):
        iter(loader)


@each("duplicate", {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "deepcopy": copy.deepcopy})
@each(
    "options",
    {"drawn": {}, "sharded": {"seed": 1, "shard": (1, 2)}, "cut": {"batches_per_epoch": 4}},
)
@pytest.mark.parametrize("taken", [0, 1, 99])
def test_a_copy_goes_on_as_its_original_does(make, duplicate, options, taken):
    loader = make(30, shuffle=hr.Blocks(2, 8), bucket=hr.Bucket(LENGTHS[:30]), **options)
    list(itertools.islice(loader, taken))
    twin = duplicate(loader)
    assert [rows_of(twin), rows_of(twin)] == [rows_of(loader), rows_of(loader)]


def test_a_shallow_copy_shares_the_order(make):
    loader, plain = make(20, shuffle=True, seed=1), make(20, shuffle=True, seed=1)
    assert [rows_of(copy.copy(loader)), rows_of(loader)] == [rows_of(plain), rows_of(plain)]


@pytest.mark.parametrize("number", [np.int64, np.uint8])
def test_numpy_integers_serve_as_options(make, number):
    def run(n):
        bucket = hr.Bucket(np.arange(200, dtype=np.uint8), n(250), n(100), np.float32(0.5))
        options = {"seed": n(3), "shard": (n(1), n(2)), "batches_per_epoch": n(9)}
        loader = make(200, shuffle=hr.Blocks(n(2), n(8)), bucket=bucket, **options)
        loader.set_epoch(n(255))
        return len(loader), rows_of(loader), rows_of(loader), loader.state_dict()

    assert run(number) == run(int)


def test_the_loader_takes_a_numpy_integer_for_batch_size():
    ours = hr.Loader(Rows(9), np.int64(4), shuffle=True, seed=1, num_workers=0)
    assert epoch_of(ours) == epoch_of(hr.Loader(Rows(9), 4, shuffle=True, seed=1, num_workers=0))


@each("weights", {"tensor": torch.ones(9, requires_grad=True), "bools": [True] * 9})
def test_weights_may_be_a_tensor_or_a_mask(make, weights):
    assert rows_of(make(9, weights=weights, seed=1)) == rows_of(make(9, weights=[1.0] * 9, seed=1))


def test_without_a_seed_the_dataloader_draws_one_from_torch_once():
    def run(seed, **options):
        torch.manual_seed(seed)
        loader = hr.DataLoader(Rows(40), 4, hr.Blocks(2, 8), **options)
        before = torch.get_rng_state()
        epochs = rows_of(loader), rows_of(loader)
        assert torch.equal(before, torch.get_rng_state())
        return epochs

    assert run(0) == run(0) != run(1)
    assert run(1, generator=torch.Generator().manual_seed(0)) == run(0)


def test_without_a_seed_the_loader_draws_one_from_the_system():
    def run():
        random.seed(0)
        np.random.seed(0)
        torch.manual_seed(0)
        return rows_of(hr.Loader(Rows(40), 4, shuffle=True, num_workers=0))

    assert run() != run()


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"seed": -1}, ValueError, "seed should be from 0"),
        ({"seed": 1.5}, TypeError, "seed should be an integer"),
        ({"shard": 1}, TypeError, "shard should be True or"),
        ({"shard": (2, 2)}, ValueError, "shard's rank"),
        ({"shard": (0, 0)}, ValueError, "shard's world_size"),
        ({"shard": (0, 2), "shuffle": True}, ValueError, "needs seed="),
        ({"shard": (0, 2), "weights": [1] * 8}, ValueError, "needs seed="),
        ({"last_batch": "pad"}, ValueError, "last_batch should be one of"),
        ({"batches_per_epoch": 0}, ValueError, "batches_per_epoch should be from 1"),
        ({"bucket": [1] * 8}, TypeError, "bucket should be a headrace.Bucket"),
        ({"bucket": hr.Bucket([1] * 7)}, ValueError, "bucket's by should have a value for each"),
        ({"bucket": hr.Bucket(["1"] * 8)}, TypeError, "bucket's by should be an array of float"),
        ({"bucket": hr.Bucket(len)}, TypeError, "bucket's by should be an array"),
        ({"bucket": hr.Bucket([[1], [1, 2]] * 4)}, TypeError, "bucket's by should be an array"),
        ({"bucket": hr.Bucket([-1] * 8)}, ValueError, "bucket length of row 0 is -1"),
        ({"bucket": hr.Bucket([1] * 8), "batch_size": None}, ValueError, "needs a batch_size"),
        ({"bucket": hr.Bucket([1] * 8, 9), "last_batch": "drop"}, ValueError, "with max_tokens"),
        ({"weights": "label"}, TypeError, "weights should be an array"),
        ({"weights": [0] * 8}, ValueError, "the sum of weights is 0"),
        ({"weights": [1] * 7 + [np.nan]}, ValueError, "weights has nan for row 7"),
        ({"weights": [1] * 8, "shuffle": hr.Blocks(2, 4)}, ValueError, "weights cannot be drawn"),
    ],
)
def test_a_bad_option_is_refused_by_name(make, options, error, words):
    with pytest.raises(error, match=words):
        make(8, **options)


def test_a_bad_epoch_and_an_option_that_comes_too_late_are_refused(make):
    loader = make(8, seed=1)
    with pytest.raises(ValueError, match="epoch should be from 0"):
        loader.set_epoch(-1)
    with pytest.raises(ValueError, match="seed attribute should not be set"):
        loader.seed = 2


@each(
    "options",
    {
        "shard": {"shard": (0, 2)},
        "last_batch": {"last_batch": "rollover"},
        "batches_per_epoch": {"batches_per_epoch": 2},
        "bucket": {"bucket": hr.Bucket([1] * 8)},
        "weights": {"weights": [1] * 8},
    },
)
def test_a_sampler_is_refused_beside_an_option_that_chooses_rows(options):
    for name, sampler in (
        ("sampler", RandomSampler(range(8))),
        ("batch_sampler", BatchSampler(SequentialSampler(range(8)), 2, False)),
    ):
        with pytest.raises(ValueError, match=f"^{name} option .* with {next(iter(options))}"):
            hr.DataLoader(Rows(8), **{name: sampler}, **options)
