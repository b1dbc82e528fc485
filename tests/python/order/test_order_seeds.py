"""With seed=, augmentations belong to the batch, whoever makes it and whenever."""

import itertools
import multiprocessing
import random

import numpy as np
import pytest
import torch
from torch.utils.data import SubsetRandomSampler

import headrace as hr
from processes import Death, hearing
from support import Noisy, Rows, each, seed_generators

LOADERS = {
    "Loader": lambda data, **options: hr.Loader(data, 3, shuffle=True, **options),
    "DataLoader": lambda data, **options: hr.DataLoader(data, 3, shuffle=True, **options),
    "sampler": lambda data, **options: hr.DataLoader(
        data, 3, sampler=SubsetRandomSampler(range(len(data))), **options
    ),
}

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Gaussian(Noisy):
    """Leaves a cached number in each generator, which must not reach the next batch."""

    def __init__(self, length, mischief=None):
        super().__init__(length)
        self.mischief = mischief

    def __getitem__(self, index):
        if self.mischief and index == 5:
            self.mischief()
        return super().__getitem__(index) | {"normal": gaussians()}


def gaussians():
    return random.gauss(0, 1), np.random.normal(), torch.randn((), dtype=torch.float64).item()


def run(make, dataset=None, epochs=2, **options):
    loader = make(dataset or Gaussian(25), collate_fn=list, **{"seed": 9} | options)
    return [batch for _ in range(epochs) for batch in loader]


@each("make", LOADERS)
def test_batches_are_the_same_for_any_number_of_worker_processes(make):
    expected = run(make, num_workers=0)
    assert run(make, num_workers=1) == expected
    assert run(make, num_workers=7, persistent_workers=True) == expected
    assert run(make, num_workers=0, seed=10) != expected
    numbers = [x for batch in expected for row in batch for x in row["noise"] + row["normal"]]
    assert len(set(numbers)) == len(numbers)


def test_both_loaders_give_the_same_augmentations():
    assert run(LOADERS["Loader"], num_workers=0) == run(LOADERS["DataLoader"])


def test_ranks_and_laps_have_augmentations_of_their_own():
    options = {"num_workers": 0, "batches_per_epoch": 7}
    ranks = [run(LOADERS["Loader"], Noisy(12), shard=(r, 2), **options) for r in range(2)]
    noise = [row["noise"] for batches in ranks for batch in batches for row in batch]
    assert len(set(noise)) == len(noise) == 84


@each("make", LOADERS)
def test_batches_are_the_same_after_a_crash(make, tmp_path):
    with hearing() as heard:
        batches = run(make, Gaussian(25, Death(tmp_path)), num_workers=2)
    assert (batches, len(heard)) == (run(make, num_workers=0), 1)


@each("make", LOADERS)
def test_batches_are_the_same_after_a_resume_on_other_workers(make):
    first = make(Gaussian(25), collate_fn=list, seed=9, num_workers=2)
    batches = [*first, *itertools.islice(first, 4)]
    second = make(Gaussian(25), collate_fn=list, seed=9, num_workers=1)
    second.load_state_dict(first.state_dict())
    assert [*batches, *second, *second] == run(make, epochs=3, num_workers=0)


@each("make", LOADERS)
def test_threads_give_the_same_rows(make):
    assert run(make, Rows(25), num_workers=3, threads=True) == run(make, Rows(25), num_workers=0)


@each("make", LOADERS)
def test_the_training_process_keeps_its_generators_down_to_a_cached_gaussian(make, num_workers):
    seed_generators(0)
    expected = [gaussians() for _ in range(6)]
    seed_generators(0)
    drawn = [gaussians()]
    loader = make(Gaussian(12), seed=9, num_workers=num_workers)
    for _ in loader:
        drawn.append(gaussians())
        state = loader.state_dict()
    loader.load_state_dict(state)
    assert [*drawn, gaussians()] == expected


def test_the_generators_are_put_back_when_a_sample_raises():
    loader = hr.Loader(Gaussian(6, lambda: 1 / 0), 6, seed=1, num_workers=0)
    seed_generators(0)
    expected = gaussians()
    seed_generators(0)
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert gaussians() == expected


class Slow(Rows):
    """Row 0 takes until every other has been fetched."""

    def __init__(self, length):
        super().__init__(length)
        self.fetched = multiprocessing.Semaphore(0)

    def __getitem__(self, index):
        if index:
            self.fetched.release()
        return bool(index) or all(self.fetched.acquire(timeout=20) for _ in range(self.length - 1))


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("loader", [hr.Loader, hr.DataLoader])
def test_one_slow_sample_does_not_idle_the_other_workers(loader, threads):
    options = {"num_workers": 2, "prefetch_factor": 4, "threads": threads}
    assert list(loader(Slow(8), None, seed=0, **options)) == [True] * 8
