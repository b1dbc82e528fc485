"""Which rows a mixture gives, to which rank, and in which epoch."""

import collections
import math

import numpy as np
import pyarrow as pa
import pytest
import torch

import headrace as hr
from mixture_support import (
    assert_no_source_repeats_or_skips,
    by_source,
    epoch_of,
    first_rows,
    joined,
    ranks,
    rows_in,
    source,
    sources,
    steps_of,
)

SIZES = {"web": 53, "code": 20, "math": 7}
WEIGHTS = {"web": 0.6, "code": 0.3, "math": 0.1}
TABLES = sources(**SIZES)
ONE = source("one", 3).select("id")


def codes_of(weights, rows):
    names = weights[0][1] if isinstance(weights, list) else weights
    mixture = hr.mix(dict.fromkeys(names, ONE), weights, rows=rows)
    return np.concatenate([batch["source"] for batch in hr.Loader(mixture, 8192, num_workers=0)])


@pytest.mark.parametrize(
    "weights",
    [
        [0.7, 0.3],
        [1, 1e-4, 1e-300, 0],
        [1e308, 1e308, 1e307],
        [5e-324, 1e-323],
        [1.618**-n for n in range(25)],
        [1 / n for n in range(1, 301)],
    ],
    ids=["two", "tiny", "huge", "denormal", "deepest tree", "many"],
)
def test_each_source_has_its_share_of_any_range_within_four_rows(weights):
    codes = codes_of({f"s{n}": weight for n, weight in enumerate(weights)}, 60_000)
    shares = np.array(weights) / max(weights)
    for code, share in enumerate(shares / shares.sum()):
        excess = np.concatenate([[0], np.cumsum((codes == code) - share)])
        assert excess.max() - excess.min() < 3.4


def test_only_the_ratios_of_the_weights_matter():
    whole, fractions = {"a": 1, "b": 2, "c": 3, "d": 3}, {"a": 0.1, "b": 0.2, "c": 0.3, "d": 0.3}
    np.testing.assert_array_equal(codes_of(whole, 5000), codes_of(fractions, 5000))


def test_without_weights_an_epoch_has_every_row_once():
    loaders = ranks(hr.mix(TABLES | sources(empty=0)), 2, 8)
    for _ in range(3):
        rows = joined(epoch_of(loaders))
        assert sorted(rows) == sorted((name, n) for name in SIZES for n in range(SIZES[name]))


def test_a_schedule_changes_the_weights_at_its_rows():
    schedule = [(0, {"a": 1, "b": 0}), (10, {"a": 0, "b": 1}), (25, {"a": 3, "b": 1}), (65, None)]
    codes = codes_of(schedule, 85)
    assert codes[:25].tolist() == [0] * 10 + [1] * 15
    assert (codes[25:65].sum(), codes[65:].sum()) == (10, 10)
    np.testing.assert_array_equal(codes_of(schedule[:3], 65), codes[:65])


def test_a_source_gets_its_share_even_if_each_phase_is_too_short_for_a_row():
    schedule = [(10 * n, {"a": 99, "b": 1}) for n in range(2000)]
    assert 160 < codes_of(schedule, 20_000).sum() < 240


@pytest.mark.parametrize("shuffle", [False, True, hr.Blocks(4, 8)])
def test_each_pass_of_a_source_has_every_row_also_across_epochs(shuffle):
    loaders = ranks(hr.mix(TABLES, WEIGHTS, rows=45), 1, 7, shuffle=shuffle)
    for name, rows in by_source(joined(steps_of(loaders, 50))).items():
        size = SIZES[name]
        passes = [tuple(rows[at : at + size]) for at in range(0, len(rows) - size + 1, size)]
        assert all(sorted(each) == list(range(size)) for each in passes)
        assert len(set(passes)) == (len(passes) if shuffle else 1)


def test_a_sources_order_depends_on_its_name_and_the_seed_and_not_on_the_others():
    rows = joined(steps_of(ranks(hr.mix(TABLES, WEIGHTS), 1, 16), 10))
    assert_no_source_repeats_or_skips(rows, SIZES)
    backwards = dict(reversed(TABLES.items()))
    assert joined(steps_of(ranks(hr.mix(backwards, WEIGHTS), 1, 16), 10)) == rows
    assert first_rows("a", 50, 50) != first_rows("b", 50, 50) != first_rows("b", 50, 50, seed=4)


@pytest.mark.parametrize("options", [{}, {"last_batch": "drop"}, {"last_batch": "rollover"}])
def test_the_global_batches_depend_only_on_their_size(options):
    mixture = hr.mix(TABLES, WEIGHTS, rows=102)
    expected = steps_of(ranks(mixture, 1, 12, **options), 30)
    for world in (2, 3, 6):
        assert steps_of(ranks(mixture, world, 12 // world, **options), 30) == expected
    assert_no_source_repeats_or_skips(joined(expected), SIZES)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({}, [[8, 8, 4]] * 3),
        ({"last_batch": "drop"}, [[8, 8]] * 3),
        ({"last_batch": "rollover"}, [[8, 8], [8, 8, 8], [8, 8]]),
        ({"batches_per_epoch": 4}, [[8] * 4] * 3),
    ],
)
def test_len_and_set_epoch_agree_with_running_the_epochs(options, sizes):
    mixture = hr.mix(TABLES, WEIGHTS, rows=20)
    running = ranks(mixture, 2, 4, **options)
    for epoch, expected in enumerate(sizes):
        jumping = ranks(mixture, 2, 4, **options)
        for loader in jumping:
            loader.set_epoch(epoch)
        assert len(running[1]) == len(jumping[0]) == len(expected)
        batches = epoch_of(running)
        assert list(map(len, batches)) == expected
        assert epoch_of(jumping) == batches


def test_the_step_before_the_last_leaves_a_row_for_each_rank():
    batches = epoch_of(ranks(hr.mix(TABLES, WEIGHTS, rows=17), 4, 2))
    assert list(map(len, batches)) == [8, 5, 4]
    assert_no_source_repeats_or_skips(joined(batches), SIZES)


@pytest.mark.parametrize(("rows", "batch_size", "length"), [(9, 1, 12), (8, 1, 8), (1, 5, 4)])
def test_a_last_step_that_cannot_be_divided_takes_the_next_rows(rows, batch_size, length):
    running, jumping = (ranks(hr.mix(TABLES, WEIGHTS, rows=rows), 4, batch_size) for _ in range(2))
    epochs = [joined(epoch_of(running)) for _ in range(4)]
    assert list(map(len, epochs)) == [length] * 4
    assert_no_source_repeats_or_skips(joined(epochs), SIZES)
    for loader in jumping:
        loader.set_epoch(3)
    assert joined(epoch_of(jumping)) == epochs[3]


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_the_epoch_after_a_break_continues_with_the_next_row(sets_epoch):
    loaders, rows = ranks(hr.mix(TABLES, WEIGHTS), 2, 4, num_workers=2), []
    for epoch in range(4):
        for loader in loaders if sets_epoch else ():
            loader.set_epoch(epoch)
        rows += joined(epoch_of(loaders, 3))
    assert_no_source_repeats_or_skips(rows, SIZES)


def test_a_mixture_of_2_to_the_60_rows_starts_anywhere():
    mixture = hr.mix(TABLES, WEIGHTS, rows=2**60)
    (loader,) = ranks(mixture, 1, 1024)
    assert (len(mixture), len(loader)) == (2**60, 2**50)
    loader.set_epoch(2)
    assert abs(loader.stats().sources["math"].rows - 2**61 // 10) < 2**10  # 0.1 is not exact
    assert abs(len(by_source(epoch_of([loader], 1)[0])["math"]) - 102.4) < 2
    with pytest.raises(ValueError, match="epoch 3 is out of reach"):
        loader.set_epoch(3)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 2},
        {"num_workers": 2, "persistent_workers": True},
        {"num_workers": 1, "multiprocessing_context": "fork"},
        {"num_workers": 1, "collate_fn": torch.utils.data.default_collate, "threads": False},
        {"num_workers": 2, "in_order": False},
    ],
    ids=["threads", "persistent", "processes", "collate_fn", "unordered"],
)
def test_both_loaders_give_the_same_batches_with_any_workers(options):
    mixture = hr.mix(TABLES, WEIGHTS)
    (plain,) = ranks(mixture, 1, 16)
    loader = hr.DataLoader(mixture, 16, shuffle=True, seed=3, **options)
    order = list if options.get("in_order", True) else sorted
    for _ in range(2):
        assert order(map(rows_in, loader)) == order(map(rows_in, plain))


def test_rows_come_singly_without_a_batch_size():
    mixture = hr.mix(TABLES, WEIGHTS, rows=9)
    rows = [(row["name"], row["id"]) for row in hr.Loader(mixture, None, num_workers=0)]
    assert rows == rows_in(next(iter(hr.Loader(mixture, 9, num_workers=0))))


def test_pytorchs_distributed_sampler_acts_as_shard():
    mixture = hr.mix(TABLES, WEIGHTS)
    sampler = torch.utils.data.DistributedSampler(mixture, 2, 1, seed=3)
    loader = hr.DataLoader(mixture, 4, sampler=sampler)
    assert list(map(rows_in, loader)) == list(map(rows_in, ranks(mixture, 2, 4)[1]))


def test_stats_has_the_rows_and_passes_of_each_source_on_all_ranks():
    loaders = ranks(hr.mix(TABLES, WEIGHTS), 2, 5, num_workers=2)
    counts = collections.Counter(name for name, _ in joined(steps_of(loaders, 11)))
    stats = loaders[1].stats()
    assert {name: each.rows for name, each in stats.sources.items()} == counts
    assert stats.sources["math"].passes == 11 / 7
    assert ["math", "11", "1.571"] in [line.split() for line in repr(stats).splitlines()]


def test_weights_on_a_concatenation_miss_rows_that_a_mixture_gives():
    """The web has 1.25 passes, and draws with replacement miss exp(-1.25) of it."""
    parts = sources(web=4480, code=3520)
    weights = np.repeat([0.7 / 4480, 0.3 / 3520], [4480, 3520])
    (drawn,) = hr.Loader(hr.concat(parts.values()), 8000, weights=weights, seed=0, num_workers=0)
    (mixed,) = hr.Loader(hr.mix(parts, {"web": 0.7, "code": 0.3}), 8000, num_workers=0)
    unseen = [1 - len(set(by_source(rows_in(each))["web"])) / 4480 for each in (drawn, mixed)]
    assert unseen == [pytest.approx(0.29, abs=0.02), 0]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([ONE, ONE], [1, 1]), TypeError, "needs a dict of tables"),
        (({},), ValueError, "the number of sources is 0"),
        (({1: ONE},), TypeError, "name should be a string"),
        (({"x" * 1025: ONE},), ValueError, "at most 1024 bytes"),
        (({"a": [1, 2]},), TypeError, "source 'a' should be a table"),
        (({"a": pa.table({"x": [1]})},), TypeError, "but got a pyarrow.lib.Table"),
        (({"a": hr.mix(TABLES)},), TypeError, "source 'a' should be a table"),
        ((TABLES, [0.5, 0.3, 0.2]), TypeError, "should be a dict by the sources' names"),
        ((TABLES, []), TypeError, "should be a dict by the sources' names"),
        ((TABLES, [(0, [1, 2, 3])]), TypeError, "should be a dict by the sources' names"),
        ((TABLES, WEIGHTS | {"books": 1}), ValueError, "weights has 'books'"),
        ((TABLES, {"web": 1, "code": 1}), ValueError, "lacks the source 'math'"),
        ((TABLES, WEIGHTS | {"code": "1"}), TypeError, "weight of 'code' should be a number"),
        ((TABLES, WEIGHTS | {"code": -1}), ValueError, "weight of source 'code' is -1"),
        ((TABLES, WEIGHTS | {"code": math.nan}), ValueError, "weight of source 'code' is nan"),
        ((TABLES, WEIGHTS | {"code": math.inf}), ValueError, "weight of source 'code' is inf"),
        ((TABLES, dict.fromkeys(SIZES, 0)), ValueError, "none can be drawn"),
        ((sources(a=0),), ValueError, "none can be drawn"),
        ((sources(a=0, b=1), {"a": 1, "b": 1}), ValueError, "source 'a' has no rows"),
        ((TABLES, [(5, WEIGHTS)]), ValueError, "must start at row 0"),
        ((TABLES, [(0, None), (9, None), (9, None)]), ValueError, "entry 2 starts at row 9"),
        ((TABLES, [(0, None), (1.5, None)]), TypeError, "row should be an integer"),
        ((TABLES, [(0, None), (9, WEIGHTS | {"web": -1})]), ValueError, "weights from row 9: "),
    ],
)
def test_bad_sources_and_weights_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        hr.mix(*arguments)


@pytest.mark.parametrize("rows", [0, -1, 2**60 + 1, 1e6])
def test_a_bad_length_is_refused(rows):
    with pytest.raises((TypeError, ValueError), match="rows should be"):
        hr.mix(TABLES, rows=rows)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.ones(80)},
        {"bucket": hr.Bucket("id")},
        {"sampler": range(80)},
        {"batch_sampler": [[0]]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_that_choose_rows_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.*mixture|mixture.*sampler"):
        hr.DataLoader(hr.mix(TABLES), **options)


def test_pytorchs_own_loader_is_refused():
    with pytest.raises(TypeError, match="no rows by index"):
        next(iter(torch.utils.data.DataLoader(hr.mix(TABLES))))
