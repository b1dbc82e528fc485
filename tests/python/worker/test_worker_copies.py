"""Each worker process has a copy of the dataset, with its own generators and its own epoch."""

import gc
import os
import random
import time

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import Subset, get_worker_info

import headrace as hr
from processes import Death, hearing, rows_of, run_epoch
from support import Rows, Stream, each

GENERATORS = {
    "numpy": (np.random.default_rng, lambda generator: generator.random()),
    "RandomState": (np.random.RandomState, lambda generator: generator.rand()),
    "random": (random.Random, lambda generator: generator.random()),
    "torch": (
        lambda seed: torch.Generator().manual_seed(seed),
        lambda generator: torch.rand((), generator=generator).item(),
    ),
}


class Drawing(Rows):
    def __init__(self, generator=None, draw=GENERATORS["numpy"][1], slow=None):
        super().__init__(12)
        self.generator, self.draw, self.slow = generator, draw, slow

    def __getitem__(self, index):
        time.sleep(0.1 if index == self.slow else 0)
        return self.draw(self.generator)


class Lazy(Drawing):
    def __getitem__(self, index):
        self.generator = self.generator or np.random.default_rng(get_worker_info().seed)
        return super().__getitem__(index)


def give_generator(worker):
    get_worker_info().dataset.generator = np.random.default_rng(worker)


@pytest.mark.filterwarnings("ignore:Every worker has a copy")
@each(
    "options",
    {
        "worker_init_fn": lambda slow: {
            "dataset": Drawing(slow=slow),
            "worker_init_fn": give_generator,
        },
        "made on first use": lambda slow: {"dataset": Lazy(slow=slow)},
        "copied": lambda slow: {"dataset": Drawing(np.random.default_rng(0), slow=slow)},
    },
)
def test_a_seed_repeats_a_run_whichever_worker_is_slow(options):
    runs = [list(hr.DataLoader(**options(slow), num_workers=2, seed=0)) for slow in (0, 1)]
    assert runs[0] == runs[1]


def warnings_of(loader):
    with hearing() as heard:
        list(loader)
        list(loader)
    return heard


@each("kind", GENERATORS)
def test_a_generator_that_every_worker_has_a_copy_of_gets_one_warning(kind):
    dataset = Subset(Drawing(kind[0](0), kind[1]), range(12))
    [warning] = warnings_of(hr.DataLoader(dataset, 2, num_workers=2))
    assert "random generator dataset.dataset.generator" in warning


class SeedsEachSample(Drawing):
    def __getitem__(self, index):
        self.generator.seed(index)
        return super().__getitem__(index)


@each(
    "options",
    {
        "one worker": {"dataset": Drawing(random.Random()), "num_workers": 1},
        "replaced": {"dataset": Drawing(np.random.default_rng()), "worker_init_fn": give_generator},
        "reseeded": {
            "dataset": Drawing(random.Random()),
            "worker_init_fn": lambda worker: get_worker_info().dataset.generator.seed(worker + 1),
        },
        "unused": {"dataset": Drawing(random.Random(), lambda _: 0)},
        "global": {"dataset": Drawing(np.random.mtrand._rand)},
        "for each sample": {"dataset": SeedsEachSample(random.Random())},
    },
)
def test_a_generator_that_is_used_rightly_gets_none(options, forking):
    assert warnings_of(hr.DataLoader(**{"num_workers": 2, **options})) == []


class Staged(Rows):
    epoch = 0

    def __init__(self, mischief=None):
        super().__init__(4)
        self.mischief = mischief

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        if self.mischief and (self.epoch, index) == (2, 1):
            self.mischief()
        return self.epoch, os.getpid()


@each("make", {"Loader": hr.Loader, "DataLoader": hr.DataLoader})
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_set_epoch_reaches_persistent_workers_and_they_stay(make, method):
    options = {"num_workers": 1, "multiprocessing_context": method, "persistent_workers": True}
    with make(Staged(), None, collate_fn=tuple, **options) as loader:
        seen = list(loader)
        for epoch in (5, 0):
            loader.set_epoch(epoch)
            seen += loader
    assert [epoch for epoch, _ in seen] == [0] * 4 + [5] * 4 + [0] * 4
    assert len({pid for _, pid in seen}) == 1


def test_a_replacement_is_in_the_same_epoch(tmp_path):
    dataset = Staged(Death(tmp_path))
    with hr.DataLoader(dataset, None, num_workers=2, persistent_workers=True) as loader, hearing():
        for epoch in range(3):
            loader.set_epoch(epoch)
            assert [told for told, _ in loader] == [epoch] * 4
        assert loader.stats().restarts == 1


class Reshuffled(Rows):
    def __init__(self):
        super().__init__(32)
        self.rows = list(range(32))

    def set_epoch(self, epoch):
        random.SystemRandom().shuffle(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


def test_a_set_epoch_that_each_copy_would_do_differently_starts_new_workers():
    with hr.DataLoader(Reshuffled(), 2, num_workers=2, persistent_workers=True) as loader:
        for epoch in range(3):
            loader.set_epoch(epoch)
            assert run_epoch(loader) == (loader.dataset.rows, [])


class FailingSampler:
    def __iter__(self):
        yield from range(4)
        raise KeyError("no more")


@each(
    "options",
    {
        "plain": {},
        "ours": {"seed": 0},
        "a sampler that fails later": {"sampler": FailingSampler()},
        "a stream": {"dataset": Stream(Rows(8))},
    },
)
@pytest.mark.parametrize("keeps_handles", [False, True])
def test_a_dropped_persistent_loader_ends_its_workers_without_the_collector(options, keeps_handles):
    gc.collect()
    gc.disable()
    try:
        loader = hr.DataLoader(
            **{"dataset": Rows(8), **options}, num_workers=2, persistent_workers=True
        )
        batches = iter(loader)
        assert rows_of([next(batches)]) == [0]
        handles = batches._workers
        pids = [worker.pid for worker in handles]
        handles = handles if keeps_handles else []
        del loader, batches
        assert not any(map(psutil.pid_exists, pids))
        assert not any(worker.is_alive() for worker in handles)
    finally:
        gc.enable()
