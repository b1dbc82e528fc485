"""Sharing a map-style dataset out among ranks, each of which is a loader in this process."""

import itertools

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DistributedSampler

import headrace as hr
from processes import hearing
from support import Faulty, Rows, each

LENGTHS = np.random.default_rng(0).integers(1, 50, 101)

ORDERS = {
    "sequential": {},
    "shuffled": {"shuffle": True},
    "blocks": {"shuffle": hr.Blocks(4, 16)},
    "bucket": {"shuffle": True, "bucket": hr.Bucket(LENGTHS, window=24)},
    "tokens": {"shuffle": True, "bucket": hr.Bucket(LENGTHS, max_tokens=150)},
}


def ranks_of(world, rows=101, batch_size=4, **options):
    options = {"seed": 5, "num_workers": 0} | options
    return [hr.Loader(Rows(rows), batch_size, shard=(r, world), **options) for r in range(world)]


def epoch_of(batches):
    return [batch.tolist() for batch in batches]


def all_rows(epochs):
    return sorted(row for batches in epochs for batch in batches for row in batch)


@each("order", ORDERS)
@pytest.mark.parametrize("world", [1, 2, 5, 8])
def test_ranks_take_equally_many_steps_and_each_row_comes_once(order, world):
    ranks = ranks_of(world, **order)
    for _ in range(2):
        lengths, epochs = {*map(len, ranks)}, list(map(epoch_of, ranks))
        assert [len(batches) for batches in epochs] == [*lengths] * world
        assert all(itertools.chain(*epochs))
        assert all_rows(epochs) == list(range(101))


@each("order", ORDERS)
@pytest.mark.parametrize("world", [2, 4, 60, 150])
def test_rows_are_repeated_with_a_warning_where_equal_steps_need_it(order, world):
    if "bucket" in order and order["bucket"].max_tokens:
        order = order | {"bucket": hr.Bucket(LENGTHS, max_tokens=1)}
    ranks, repeats = ranks_of(world, 101, 1, **order), -101 % world
    with hearing() as heard:
        lengths, epochs = {*map(len, ranks)}, list(map(epoch_of, ranks))
    assert [len(batches) for batches in epochs] == [*lengths] * world
    counts = np.bincount(all_rows(epochs), minlength=101)
    assert sorted(counts) == [1] * (101 - repeats) + [2] * repeats
    assert len(heard) == world
    assert f"{repeats} of the {world} ranks will get a repeated row" in heard[0]


def test_a_resume_before_the_padded_step_repeats_nothing():
    ranks = ranks_of(4, 10, 1, shuffle=True)
    with hearing():
        epochs = [epoch_of(itertools.islice(rank, 2)) for rank in ranks]
    [alone] = ranks_of(1, 10, 4, shuffle=True)
    alone.load_state_dict(ranks[0].state_dict())
    assert all_rows([*epochs, epoch_of(alone)]) == list(range(10))


@each("order", ORDERS)
@pytest.mark.parametrize("worlds", [(2, 3, 1), (4, 1, 3), (1, 5, 5)])
def test_another_number_of_ranks_takes_up_the_remaining_rows(order, worlds):
    state, seen = None, []
    for world, steps in zip(worlds, (2, 1, None), strict=True):
        ranks = ranks_of(world, **order)
        for rank in ranks if state else ():
            rank.load_state_dict(state)
        epochs = [epoch_of(itertools.islice(rank, steps)) for rank in ranks]
        state, seen = ranks[0].state_dict(), seen + epochs
        assert all(rank.state_dict() == state for rank in ranks)
        assert len(set(map(len, epochs))) == 1
    assert (all_rows(seen), state["epoch"]) == (list(range(101)), 1)


@each("order", ORDERS)
@pytest.mark.parametrize("shapes", [((2, 6), (4, 3), (1, 12)), ((3, 5), (3, 2), (3, 5))])
def test_a_resume_may_change_the_batch_size(order, shapes):
    state, seen, done = None, [], 0
    for (world, batch_size), steps in zip(shapes, (2, 1, None), strict=True):
        ranks = ranks_of(world, 101, batch_size, **order)
        for rank in ranks if state else ():
            rank.load_state_dict(state)
        length = len(ranks[0])
        epochs = [epoch_of(itertools.islice(rank, steps)) for rank in ranks]
        state, seen, done = ranks[0].state_dict(), seen + epochs, done + len(epochs[0])
    assert (all_rows(seen), length) == (list(range(101)), done)
    assert (state["epoch"], state["version"]) == (1, 1)


@pytest.mark.parametrize("last_batch", ["keep", "drop"])
def test_a_table_in_chunks_resumes_with_another_batch_size(last_batch, tmp_path):
    pq.write_table(pa.table({"id": range(203)}), tmp_path / "a.parquet", row_group_size=10)
    table, state, seen = hr.read_parquet(tmp_path / "a.parquet"), None, []
    for world, batch_size, steps in (3, 7, 3), (2, 4, 2), (1, 3, None):
        for rank in range(world):
            options = {"seed": 5, "shard": (rank, world), "last_batch": last_batch}
            with hr.Loader(table, batch_size, shuffle=True, **options) as loader:
                if state:
                    loader.load_state_dict(state)
                seen += [batch["id"].tolist() for batch in itertools.islice(loader, steps)]
        state = loader.state_dict()
    rows = all_rows([seen])
    assert len(rows) == len(set(rows)) == (202 if last_batch == "drop" else 203)


@pytest.mark.parametrize("steps", [2, None])
def test_set_epoch_carries_on_after_a_resume_with_another_batch_size(steps):
    [before], [after] = (ranks_of(1, 101, size, batches_per_epoch=5) for size in (4, 3))
    seen = epoch_of(before) + epoch_of(itertools.islice(before, 2))
    after.load_state_dict(before.state_dict())
    for epoch in (1, 2, 3):
        after.set_epoch(epoch)
        seen += epoch_of(itertools.islice(after, steps))
    rows = list(itertools.chain(*seen))
    assert rows == list(range(len(rows)))


@pytest.mark.parametrize("last_batch", ["keep", "drop", "rollover"])
def test_an_epoch_that_ends_in_a_break_is_followed_by_the_next(last_batch):
    loader, expected = (ranks_of(2, shuffle=True, last_batch=last_batch)[0] for _ in range(2))
    for _ in range(3):
        next(iter(loader))
        assert epoch_of(itertools.islice(loader, 2)) == epoch_of(expected)[:2]


@pytest.mark.parametrize("was_peek", [True, False])
def test_the_only_batch_after_a_resume_is_neither_repeated_nor_lost(was_peek):
    loader, expected = (ranks_of(2, shuffle=True)[0] for _ in range(2))
    first, second = epoch_of(expected), epoch_of(expected)
    epoch_of(itertools.islice(loader, len(loader) - 1))
    loader.load_state_dict(loader.state_dict())
    assert epoch_of(itertools.islice(loader, 1)) == first[-1:]
    with pytest.raises(ValueError, match=r"set_epoch\(1\) to go on .* set_epoch\(0\) to get"):
        iter(loader)
    loader.set_epoch(0 if was_peek else 1)
    if was_peek:
        assert epoch_of(loader) == first[-1:]
    assert epoch_of(loader) == second


def test_a_peek_on_one_rank_does_no_harm_even_after_a_resume():
    ranks = ranks_of(2, shuffle=True)
    epochs = [epoch_of(itertools.islice(rank, 3)) for rank in ranks]
    for rank in ranks:
        rank.load_state_dict(rank.state_dict())
    next(iter(ranks[0]))
    assert all_rows([*epochs, *map(epoch_of, ranks)]) == list(range(101))
    next(iter(ranks[1]))
    assert all_rows(map(epoch_of, ranks)) == list(range(101))


def test_a_skipped_sample_keeps_the_step_and_a_wholly_skipped_batch_raises():
    options = {"shard": (0, 2), "on_error": "skip", "num_workers": 0}
    assert epoch_of(hr.Loader(Faulty(8, {1}), 2, **options)) == [[0], [2, 3]]
    with pytest.raises(hr.Error, match="fall out of step"):
        list(hr.Loader(Faulty(8, {0, 1}), 2, **options))


@pytest.mark.parametrize("loader", [hr.Loader, hr.DataLoader])
def test_true_reads_the_environment_when_the_epoch_begins(loader, monkeypatch):
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    ours = loader(Rows(101), 4, shuffle=True, seed=5, shard=True, num_workers=0)
    assert len(ours) == 26
    ours.set_epoch(3)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    (expected := ranks_of(3, shuffle=True)[1]).set_epoch(3)
    assert (len(ours), epoch_of(ours)) == (9, epoch_of(expected))


@pytest.mark.parametrize(("rank", "world"), [("2", "2"), ("-1", "2"), ("", "2"), ("0", "x")])
def test_an_environment_that_makes_no_sense_is_refused(rank, world, monkeypatch):
    monkeypatch.setenv("RANK", rank)
    monkeypatch.setenv("WORLD_SIZE", world)
    with pytest.raises(ValueError, match=f"RANK='{rank}' and WORLD_SIZE='{world}'"):
        hr.Loader(Rows(8), shard=True)


def beside(rank=1, world=3, shuffle=True, **options):
    sampler = DistributedSampler(Rows(101), world, rank, shuffle)
    return hr.DataLoader(Rows(101), 4, sampler=sampler, **{"seed": 5} | options)


@pytest.mark.parametrize("shard", [None, (1, 3)])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_distributed_sampler_beside_our_order_shards_it_once(shuffle, shard):
    loader, expected = beside(shuffle=shuffle, shard=shard), ranks_of(3, shuffle=shuffle)[1]
    assert len(loader) == len(expected)
    assert epoch_of(loader) == epoch_of(expected)


def test_the_epoch_of_a_distributed_sampler_is_followed():
    loader, expected = beside(), ranks_of(3, shuffle=True)[1]
    for epoch in (0, 1, 4, 2, 0):
        loader.sampler.set_epoch(epoch)
        expected.set_epoch(epoch)
        assert epoch_of(loader) == epoch_of(expected)


def test_the_loader_tells_a_distributed_sampler_its_epoch():
    loader = beside()
    loader.set_epoch(4)
    assert loader.sampler.epoch == 4
    loader.sampler.set_epoch(0)
    assert epoch_of(loader) == epoch_of(beside())


def test_a_distributed_sampler_that_is_never_told_the_epoch_still_gets_new_ones():
    loader, expected = beside(), ranks_of(3, shuffle=True)[1]
    assert [epoch_of(loader) for _ in range(3)] == [epoch_of(expected) for _ in range(3)]


@pytest.mark.parametrize("is_before", [True, False])
def test_telling_a_distributed_sampler_the_epoch_keeps_a_loaded_position(is_before):
    (loader := beside()).sampler.set_epoch(4)
    iterator = iter(loader)
    next(iterator)
    state, rest, loader = loader.state_dict(), epoch_of(iterator), beside()
    steps = [lambda: loader.sampler.set_epoch(4), lambda: loader.load_state_dict(state)]
    for step in steps if is_before else steps[::-1]:
        step()
    assert epoch_of(loader) == rest


def test_without_our_order_a_distributed_sampler_is_pytorchs():
    loader = beside(seed=None)
    theirs = torch.utils.data.DataLoader(Rows(101), 4, sampler=loader.sampler)
    assert epoch_of(loader) == epoch_of(theirs)


def test_a_shard_that_contradicts_a_distributed_sampler_is_refused():
    sampler = DistributedSampler(Rows(9), 3, 1)
    assert len(hr.DataLoader(Rows(9), sampler=sampler, shard=(1, 3))) == 3
    with pytest.raises(ValueError, match=r"shard=\(0, 2\) contradicts"):
        hr.DataLoader(Rows(9), sampler=sampler, shard=(0, 2))
