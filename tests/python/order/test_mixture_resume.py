"""Saving a mixture's state, and resuming with other ranks, weights and sources."""

import copy
import json
import pickle
import random

import pytest

import headrace as hr
from mixture_support import (
    assert_no_source_repeats_or_skips,
    by_source,
    epoch_of,
    joined,
    ranks,
    rows_in,
    sources,
    state_of,
    steps_of,
)

SIZES = {"web": 53, "code": 20, "math": 7, 'é "\\\n😀': 11, "version": 300}
TABLES = sources(**SIZES)
WEIGHTS = dict(zip(SIZES, [5, 3, 1, 0.5, 2], strict=True))
LATER = dict(zip(SIZES, [1, 0, 4, 2, 2], strict=True))


def some(*names):
    return {name: TABLES[name] for name in names}


def state_after(mixture, steps, state=None):
    loaders = ranks(mixture, 2, 6, state)
    return joined(steps_of(loaders, steps)), state_of(loaders)


@pytest.mark.parametrize("options", [{}, {"last_batch": "rollover"}, {"batches_per_epoch": 5}])
def test_a_run_that_resumes_at_each_step_on_other_ranks_has_the_same_global_batches(options):
    def make():
        return hr.mix(TABLES, [(0, WEIGHTS), (48, LATER), (101, None)], rows=66)

    expected, state = steps_of(ranks(make(), 1, 12, **options), 16), None
    for step, batch in enumerate(expected):
        world = (2, 3, 1, 6, 4)[step % 5]
        loaders = ranks(make(), world, 12 // world, state, num_workers=step % 2, **options)
        assert steps_of(loaders, 1) == [batch]
        state = state_of(loaders)


@pytest.mark.parametrize("seed", range(4))
def test_no_source_repeats_or_skips_a_row_whatever_a_resume_changes(seed):
    rng, rows, state = random.Random(seed), [], None
    for _ in range(25):
        names = rng.sample(list(SIZES), rng.randint(1, len(SIZES)))
        starts = [0, *sorted(rng.sample(range(1, 600), rng.randint(0, 3)))]
        schedule = [(at, {name: rng.random() ** 3 for name in names}) for at in starts]
        mixture = hr.mix(some(*names), schedule, rows=rng.randint(30, 90))
        last_batch = rng.choice(["keep", "drop", "rollover"])
        loaders = ranks(mixture, rng.randint(1, 3), rng.randint(1, 6), state, last_batch=last_batch)
        rows += joined(steps_of(loaders, rng.randint(1, 8)))
        state = state_of(loaders)
    assert_no_source_repeats_or_skips(rows, SIZES)
    assert {name: given for name, _, given in state["sources"] if given} == {
        name: len(given) for name, given in by_source(rows).items()
    }


def test_a_resume_on_more_ranks_than_the_epoch_has_rows_left_repeats_none():
    before, state = state_after(mixture := hr.mix(TABLES, WEIGHTS, rows=26), 2)
    batches = steps_of(ranks(mixture, 5, 2, state), 3)
    assert list(map(len, batches)) == [5, 10, 10]
    assert_no_source_repeats_or_skips(before + joined(batches), SIZES)


def test_a_source_that_has_given_no_row_may_change():
    before, state = state_after(hr.mix(some("web") | sources(code=0), {"web": 1, "code": 0}), 2)
    after, _ = state_after(hr.mix(some("web", "code")), 5, state)
    assert "code" in by_source(after)
    assert_no_source_repeats_or_skips(before + after, SIZES)


def test_new_weights_apply_from_the_saved_position_and_survive_later_resumes():
    _, state = state_after(hr.mix(some("web", "code"), {"web": 1, "code": 0}), 3)
    changed = hr.mix(some("code", "web"), {"web": 1, "code": 3}, rows=1000)
    rows, _ = state_after(changed, 10, state)
    assert len(by_source(rows)["code"]) == 90
    first, later = state_after(changed, 3, state)
    assert first + state_after(changed, 7, later)[0] == rows


def test_a_schedule_counts_from_the_start_of_the_run_after_a_resume():
    _, state = state_after(hr.mix(some("web")), 2)
    schedule = [
        (0, {"web": 1, "code": 1}),
        (10, {"web": 0, "code": 1}),
        (30, {"web": 1, "code": 0}),
    ]
    rows, _ = state_after(hr.mix(some("web", "code"), schedule), 1, state)
    assert [name for name, _ in rows] == ["code"] * 6 + ["web"] * 6


@pytest.mark.parametrize(("rows", "left"), [(60, 2), (36, 0), (20, 0)])
def test_a_new_length_counts_from_the_start_of_the_epoch(rows, left):
    before, state = state_after(hr.mix(TABLES, WEIGHTS, rows=48), 7)
    loaders = ranks(hr.mix(TABLES, WEIGHTS, rows=rows), 2, 6, state)
    assert len(loaders[0]) == 3 + left
    rest, following = epoch_of(loaders), epoch_of(loaders)
    assert (len(rest), len(joined(following))) == (left, rows)
    assert_no_source_repeats_or_skips(before + joined(rest + following), SIZES)


def test_set_epoch_keeps_a_loaded_position_and_counts_later_epochs_from_it():
    _, state = state_after(hr.mix(some("web")), 2)
    mixture = hr.mix(TABLES, WEIGHTS, rows=48)
    running = ranks(mixture, 1, 8, state)
    epochs = [epoch_of(running) for _ in range(4)]
    for epoch in (0, 2, 3):  # epoch 1 would continue from the position, as after a break
        (jumping,) = ranks(mixture, 1, 8, state)
        jumping.set_epoch(epoch)
        assert epoch_of([jumping]) == epochs[epoch]


def test_a_state_restores_a_seed_that_was_drawn_and_a_copy_of_a_loader_continues():
    first, second = (hr.DataLoader(hr.mix(TABLES), 50, shuffle=True) for _ in range(2))
    next(batches := iter(first))
    second.load_state_dict(first.state_dict())
    copies = [pickle.loads(pickle.dumps(second)), copy.deepcopy(second), second]
    expected = list(map(rows_in, batches))
    assert all(list(map(rows_in, each)) == expected for each in copies)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        (TABLES | sources(code=21), {}, "source 'code' had 20 rows, and now has 21"),
        (TABLES, {"seed": 4}, "its seed is 3, and this loader's is 4"),
        (TABLES, {"shuffle": False}, "its setting of shuffle is 1"),
        (TABLES, {"shuffle": hr.Blocks(2, 8)}, "its size of shuffled blocks is 0"),
    ],
)
def test_a_state_of_another_order_is_refused_and_changes_nothing(tables, options, message):
    _, state = state_after(hr.mix(TABLES), 2)
    _, state = state_after(hr.mix(some("web")), 2, state)  # which must remember the others
    (loader,) = ranks(hr.mix(tables), 1, 4, **options)
    before = loader.state_dict()
    with pytest.raises(hr.DataError, match=message):
        loader.load_state_dict(state)
    assert loader.state_dict() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"position": 25}, "checksum does not match"),
        ({"sources": [["web", 53, 24.0]]}, "cannot be read"),
        ({"sources": []}, "cannot be read"),
        ({"sources": [["\ud800", 53, 24]]}, "cannot be read"),
        ({"version": 2, "added": 1}, "has version 2, and needs a headrace newer"),
        ({"kind": "order"}, "this loader has a mixture"),
    ],
)
def test_a_damaged_or_later_state_is_refused(change, message):
    _, state = state_after(mixture := hr.mix(TABLES), 2)
    with pytest.raises(hr.DataError, match=message):
        ranks(mixture, 1, 4, state | change)


def test_the_state_of_a_thousand_sources_is_small():
    mixture = hr.mix({f"source {n}": TABLES["math"] for n in range(1000)})
    assert len(json.dumps(state_after(mixture, 2)[1])) < 25_000
