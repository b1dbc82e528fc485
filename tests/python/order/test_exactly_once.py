"""Seeded random jobs, with kills and resumes: each row comes once, or there is an error."""

import collections
import contextlib
import itertools
import json
import random

import pytest
from torch.utils.data import DistributedSampler, IterableDataset, SubsetRandomSampler

import headrace as hr
import samplers
from processes import CountsItsSource, hearing
from support import Rows, seed_generators

EPOCHS = 2
ROWS = 60  # which every number of ranks here divides
CASES = 60


class Stream(IterableDataset):
    def __init__(self, shuffle):
        self.shuffle = shuffle

    def source(self):
        return hr.shard_iterable(range(ROWS))

    def __iter__(self):
        """With a shuffle, it holds rows that the source has already given."""
        rng = {"global": random, "seeded": random.Random(1)}.get(self.shuffle, random.Random())
        held = []
        for row in self.source():
            held.append(row)
            if len(held) > 6 or not self.shuffle:
                yield held.pop(rng.randrange(len(held)))
        yield from held


class StatefulStream(CountsItsSource, Stream):
    pass


class Job:
    """One choice of data and options. `may_raise` unless every kill and resume can be exact."""

    def __init__(self, rng):
        self.rng = rng
        self.kind = rng.choice(["ours", "sampler", "distributed", "stream", "stream"])
        self.ranks = 1 if self.kind == "sampler" else rng.choice([1, 2, 3])
        self.options = {"batch_size": rng.choice([1, 2, 5])}
        self.choose_workers()
        self.may_raise = self.may_repeat = False
        getattr(self, f"choose_{self.kind}")()

    def choose_workers(self):
        workers = self.rng.choice([0, 0, 1, 2])
        persists = workers > 0 and self.rng.random() < 0.4
        self.options |= {"num_workers": workers, "persistent_workers": persists}

    def choose_ours(self):
        rng = self.rng
        self.options |= {"seed": rng.randrange(9), "shuffle": rng.choice([True, hr.Blocks(4, 8)])}
        if rng.random() < 0.4:
            self.options["bucket"] = hr.Bucket([row % 7 for row in range(ROWS)], window=20)
        self.parts = lambda rank: {"dataset": Rows(ROWS), "shard": (rank, self.ranks)}

    def choose_sampler(self):
        make = self.rng.choice(
            [
                lambda: {"shuffle": True},
                lambda: {"sampler": SubsetRandomSampler(range(ROWS))},
                lambda: {"sampler": samplers.InPlace(list(range(ROWS)))},
                lambda: {"sampler": SubsetRandomSampler(range(ROWS)), "seed": 1},
            ]
        )
        self.parts = lambda rank: {"dataset": Rows(ROWS), **make()}

    def choose_distributed(self):
        self.parts = lambda rank: {
            "dataset": Rows(ROWS),
            "sampler": DistributedSampler(range(ROWS), self.ranks, rank),
        }

    def choose_stream(self):
        rng = self.rng
        kind = rng.choice([Stream, StatefulStream, StatefulStream])
        shuffle = rng.choice([None, "seeded", "global", "unseeded"])
        is_ours = self.ranks > 1 or rng.random() < 0.5
        if is_ours:
            self.options |= {"seed": 3, "shuffle": rng.choice([False, hr.Blocks(1, 10)])}
        self.may_raise = shuffle == "unseeded" or (kind is Stream and self.options["num_workers"])
        self.parts = lambda rank: {
            "dataset": kind(shuffle),
            "shard": (rank, self.ranks) if is_ours else None,
        }

    def start(self, states=None):
        """As a new run of the program, which may have other ranks, workers and batches."""
        rng = self.rng
        seed_generators(rng.randrange(1000))
        if states and self.kind != "stream":
            self.choose_workers()
            self.options["batch_size"] = rng.choice([1, 2, 5])
            if self.kind != "sampler":
                before, self.ranks = self.ranks, rng.choice([1, 2, 3])
                self.may_repeat |= before != self.ranks
            states = states[:1] * self.ranks
        self.loaders = [hr.DataLoader(**self.parts(r), **self.options) for r in range(self.ranks)]
        for loader, state in zip(self.loaders, states or (), strict=False):
            loader.load_state_dict(json.loads(state))

    def stop(self):
        states = [json.dumps(loader.state_dict()) for loader in self.loaders]
        for loader in self.loaders:
            loader.close()
        return states

    def run_epoch(self, epoch):
        rng, rows = self.rng, []
        while True:
            for loader in self.loaders:
                loader.set_epoch(epoch)
            iterators = [iter(loader) for loader in self.loaders]
            for step in itertools.zip_longest(*iterators):
                rows += [row for batch in step if batch is not None for row in batch.tolist()]
                workers = rng.choice(iterators)._workers
                if workers and rng.random() < 0.06:
                    rng.choice(workers).kill()
                # A resume after the last batch belongs to the next epoch.
                if len(rows) < ROWS - 15 and rng.random() < 0.12:
                    break
            else:
                return rows
            self.start(self.stop())


def check(case):
    """Whether the job came to its end."""
    job = Job(random.Random(case))
    about = case, job.kind, job.options
    job.start()
    with hearing(), contextlib.ExitStack() as stack:
        stack.callback(lambda: [loader.close() for loader in job.loaders])
        for epoch in range(EPOCHS):
            try:
                counts = collections.Counter(job.run_epoch(epoch))
            except hr.Error as error:
                # Kills may also come often enough to use up a batch's retries.
                if not (job.may_raise or "is given up" in str(error)):
                    raise AssertionError(about) from error
                return False
            assert sorted(counts) == list(range(ROWS)), about
            # Where the remaining rows do not divide, the last step is padded.
            assert counts.total() - ROWS < (job.ranks if job.may_repeat else 1), about
            job.may_repeat = False
            if job.rng.random() < 0.3:
                job.start(job.stop())
    return True


@pytest.mark.parametrize("first", range(0, CASES, 20))
def test_each_row_comes_once_or_there_is_an_error(first):
    assert sum(map(check, range(first, first + 20))) >= 10
