"""A sampler's state harms nothing, and lets the batch size and the number of ranks change."""

import copy
import itertools
import json
import random
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, SubsetRandomSampler, WeightedRandomSampler

import headrace as hr
import samplers
from processes import rows_of, run_epoch
from samplers import ROWS
from support import Rows, each, seed_generators


def state_after(loader, batches):
    """And the rows of those batches."""
    rows = rows_of(itertools.islice(loader, batches))
    return json.loads(json.dumps(loader.state_dict())), rows


class Configured(samplers.Sized):
    def __init__(self, shared):
        self.shared, self.rate = shared, 0.1
        self.losses, self.passes = shared["losses"], 0

    def __iter__(self):
        self.passes += 1
        self.shared["reads"] = self.passes
        return iter(random.Random(self.passes).sample(range(ROWS), ROWS))


def test_loading_writes_only_what_the_sampler_itself_had_changed():
    first, second = (Configured({"step": 0, "losses": []}) for _ in range(2))
    loader = hr.DataLoader(Rows(ROWS), 4, sampler=first)
    for step, _ in enumerate(loader):  # the program changes all of these
        first.shared["step"], first.rate = step, 0.2
        first.losses.append(step)
    state, rows = state_after(loader, 2)
    other = hr.DataLoader(Rows(ROWS), 4, sampler=second)
    second.shared.update(step=500, added=True)
    second.extra = 1
    other.load_state_dict(state)
    assert sorted(rows + rows_of(other)) == list(range(ROWS))
    assert second.shared == {"step": 500, "losses": [], "added": True, "reads": 2}
    assert (second.rate, second.extra, second.passes) == (0.1, 1, 2)


class CountsInItsSettings(samplers.Sized):
    def __init__(self, step):
        self.settings = {"passes": 0, "step": step}

    def __iter__(self):
        self.settings["passes"] += 1
        return iter(random.Random(self.settings["passes"]).sample(range(ROWS), ROWS))


@pytest.mark.parametrize("batches", [0, 2])
def test_a_counter_in_a_dict_is_set_again_and_the_entries_beside_it_are_not(batches):
    first, second = (
        hr.DataLoader(Rows(ROWS), 4, sampler=CountsInItsSettings(step)) for step in (1, 2)
    )
    whole = hr.DataLoader(Rows(ROWS), 4, sampler=CountsInItsSettings(0))
    assert rows_of(first) == rows_of(whole)
    state, rows = state_after(first, batches)
    second.load_state_dict(state)
    assert rows + rows_of(second) == rows_of(whole)
    assert second.sampler.settings == {"passes": 2, "step": 2}


class CachesItsLength(samplers.Sized):
    calls = 0

    def __len__(self):
        self.calls += 1
        self.cached = list(range(ROWS))
        return ROWS

    def __iter__(self):
        yield from range(ROWS)


def test_taking_a_state_runs_none_of_the_samplers_code_and_leaves_its_attributes():
    loader = hr.DataLoader(Rows(ROWS), 4, sampler=(sampler := CachesItsLength()))
    loader.state_dict()
    for step, _ in enumerate(loader):
        sampler.step = step
        loader.state_dict()
        assert vars(sampler) == {"step": step}


@each(
    "make",
    {
        "weights": lambda rows: WeightedRandomSampler(torch.ones(rows), 8),
        "indices": lambda rows: SubsetRandomSampler(np.arange(rows)),
        "a list": lambda rows: list(range(rows)),
    },
)
def test_a_stock_sampler_costs_no_copy_of_its_data(make):
    def peak(kind):
        sampler = make(rows := 200_000)
        tracemalloc.start()
        try:
            next(iter(loader := kind(Rows(rows), 4, sampler=sampler)))
            getattr(loader, "state_dict", dict)()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(hr.DataLoader)  # whatever the first use imports
    assert peak(hr.DataLoader) < peak(torch.utils.data.DataLoader) + 400_000


class ShufflesAtItsEnd(samplers.Sized):
    def __init__(self):
        self.rows = list(range(ROWS))

    def __iter__(self):
        yield from self.rows
        random.shuffle(self.rows)


class KeepsItsPosition(samplers.Sized):
    def __init__(self):
        self.seed, self.position = random.SystemRandom().getrandbits(30) + 1, 0

    def __iter__(self):
        while self.position < ROWS:
            self.position += 1
            yield random.Random(self.seed).sample(range(ROWS), ROWS)[self.position - 1]
        self.seed, self.position = self.seed + 1, 0

    def state_dict(self):
        return {"seed": self.seed, "position": self.position}

    def load_state_dict(self, state):
        vars(self).update(state)


KINDS = {
    "in sequence": dict,
    "shuffle": lambda: {"shuffle": True},
    "generator": lambda: {"shuffle": True, "generator": torch.Generator().manual_seed(1)},
    "subset": lambda: {"sampler": SubsetRandomSampler(range(ROWS))},
    "in place": lambda: {"sampler": samplers.InPlace(list(range(ROWS)))},
    "stateful": lambda: {"sampler": samplers.Stateful()},
    "keeps its position": lambda: {"sampler": KeepsItsPosition()},
}


@each("options", KINDS)
def test_the_batch_size_may_change_at_each_resume(options, num_workers):
    loader = hr.DataLoader(Rows(ROWS), 4, num_workers=num_workers, **options())
    list(loader)
    rows = []
    for seed, (size, length) in enumerate([(3, 7), (5, 6)]):
        state, delivered = state_after(loader, 2)
        rows += delivered
        seed_generators(seed)
        loader = hr.DataLoader(Rows(ROWS), size, num_workers=num_workers, **options())
        loader.load_state_dict(state)
        assert len(loader) == length
    rest = list(loader)
    assert [len(batch) for batch in rest] == [5, 3]
    assert sorted(rows + rows_of(rest)) == list(range(ROWS))
    assert len(loader) == len(list(loader)) == 5


@each("kind", {"at its end": ShufflesAtItsEnd, "in set_epoch": samplers.ShufflesInSetEpoch})
def test_a_list_that_is_shuffled_out_of_the_loaders_sight_is_refused(kind):
    first, second = (hr.DataLoader(Rows(ROWS), 4, sampler=kind()) for _ in range(2))
    for epoch in range(3):
        list(first)
        first.set_epoch(epoch)
    with pytest.raises(hr.DataError, match=r"With state_dict\(\) and load_state_dict"):
        second.load_state_dict(state_after(first, 2)[0])


def test_a_batch_sampler_of_ones_own_keeps_its_batch_size():
    class Own(torch.utils.data.BatchSampler):
        pass

    first, second = (hr.DataLoader(Rows(9), batch_sampler=Own(range(9), n, False)) for n in (2, 3))
    with pytest.raises(hr.DataError, match="its batch_size is 2"):
        second.load_state_dict(state_after(first, 1)[0])


def job(ranks, size, state=None, rows=50, **options):
    samplers = [DistributedSampler(range(rows), ranks, rank, **options) for rank in range(ranks)]
    loaders = [hr.DataLoader(Rows(rows), size, sampler=each) for each in samplers]
    for loader in loaders:
        loader.load_state_dict(copy.deepcopy(state)) if state else loader.set_epoch(3)
    return loaders


def test_a_distributed_sampler_keeps_its_global_batches_on_another_number_of_ranks():
    def steps(loaders, count=None):
        return [
            sorted(rows_of(step)) for step in itertools.islice(zip(*loaders, strict=True), count)
        ]

    whole = steps(job(2, 6, rows=48))
    given = steps(loaders := job(2, 6, rows=48), 1)
    given += steps(loaders := job(3, 4, loaders[0].state_dict(), rows=48), 2)
    assert given + steps(job(4, 3, loaders[1].state_dict(), rows=48)) == whole


@pytest.mark.parametrize("drop_last", [False, True])
def test_rows_that_do_not_divide_are_padded_or_dropped_as_the_sampler_does(drop_last):
    states = [state_after(loader, 2) for loader in job(2, 4, drop_last=drop_last)]
    loaders = job(3, 5, states[0][0], drop_last=drop_last)
    assert [len(loader) for loader in loaders] == [5] * 3
    rows = [*states[0][1], *states[1][1], *(row for each in loaders for row in rows_of(each))]
    assert (len(rows), len(set(rows))) == ((49, 49) if drop_last else (52, 50))


def test_the_state_of_a_distributed_sampler_with_another_seed_is_refused_on_any_rank():
    state, _ = state_after(job(2, 4)[0], 2)
    with pytest.raises(hr.DataError, match="does not give the batches that were delivered"):
        hr.DataLoader(
            Rows(50), sampler=DistributedSampler(range(50), 3, 1, seed=1)
        ).load_state_dict(state)


@pytest.mark.parametrize(
    ("shuffle", "sets_epoch", "warnings"), [(True, False, 1), (True, True, 0), (False, False, 0)]
)
def test_a_shuffling_distributed_sampler_whose_epoch_stays_gets_one_warning(
    shuffle, sets_epoch, warnings
):
    loader = hr.DataLoader(Rows(9), sampler=DistributedSampler(range(9), 2, 0, shuffle))
    heard = run_epoch(itertools.islice(loader, 1))[1]  # a peek is no epoch
    for epoch in range(3):
        loader.sampler.set_epoch(epoch * sets_epoch)
        heard += run_epoch(loader)[1]
    assert ["sampler.set_epoch" in each for each in heard] == [True] * warnings


def test_after_a_failed_last_batch_the_state_moves_on_only_with_the_end_of_the_epoch():
    loader = hr.DataLoader(Rows(4), 2, collate_fn=lambda rows: rows if rows[0] == 0 else 1 / 0)
    next(batches := iter(loader))
    with pytest.raises(ZeroDivisionError):
        next(batches)
    states = [loader.state_dict(), list(batches) or loader.state_dict()]
    for state, rows in zip(states, ([2, 3], [0, 1, 2, 3]), strict=True):
        (other := hr.DataLoader(Rows(4), 2)).load_state_dict(state)
        assert rows_of(other) == rows


class Curriculum(samplers.Sized):
    shift = 0

    def set_epoch(self, epoch):
        self.shift = 3 * epoch

    def __iter__(self):
        return ((row + self.shift) % ROWS for row in range(ROWS))


def test_a_sampler_that_does_not_keep_its_epoch_is_told_it_again():
    first, second = (hr.DataLoader(Rows(ROWS), 4, sampler=Curriculum()) for _ in range(2))
    first.set_epoch(2)
    state, rows = state_after(first, 2)
    second.load_state_dict(state)
    second.set_epoch(2)
    assert rows + rows_of(second) == [*range(6, ROWS), *range(6)]
