"""The loaders and tables whose states and caches are kept in stored/, a folder for each release.

What is stored depends on each name and value here. Add cases, but never change one, and import
nothing from the other tests.
"""

import functools
import itertools
import random

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

import headrace as hr

ROWS = 47
SIZE = 4
EPOCHS = 3
PARQUET = "rows.parquet"

DATASET = [{"id": row} for row in range(ROWS)]
LENGTHS = np.array([1 + row * 5 % 13 for row in range(ROWS)])


def seed_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def train(loader, epoch, seed=None):
    """Yields each batch's rows. It seeds the global generators first, and draws at each step."""
    seed_generators(epoch if seed is None else seed)
    if isinstance(sampler := getattr(loader, "sampler", None), DistributedSampler):
        sampler.set_epoch(epoch)
    for batch in loader:
        random.random(), np.random.random(), torch.rand(())
        yield np.asarray(batch["id"]).tolist()


def generator():
    return torch.Generator().manual_seed(11)


class Sized(Sampler):
    def __len__(self):
        return ROWS


class EagerNumpy(Sized):
    def __iter__(self):
        return iter(np.random.permutation(ROWS).tolist())


class LazyRandom(Sized):
    def __iter__(self):
        yield from random.sample(range(ROWS), ROWS)


class LazyTorch(Sized):
    def __iter__(self):
        yield from torch.randperm(ROWS).tolist()


class OwnGenerator(Sized):
    """Draws at every pull."""

    def __init__(self, rng):
        self.rng = rng

    def __iter__(self):
        for _ in range(ROWS):
            yield int(self.rng.random() * ROWS)


class CountsEpochs(Sized):
    def __init__(self):
        self.passes = 0

    def __iter__(self):
        self.passes += 1
        return iter(random.Random(self.passes).sample(range(ROWS), ROWS))


class CountsEpochsAtTheEnd(Sized):
    epoch = 0
    generator = None

    def __iter__(self):
        self.generator = self.generator or generator()
        yield from torch.randperm(ROWS, generator=self.generator).roll(self.epoch).tolist()
        self.epoch += 1


class InPlace(Sized):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        np.random.shuffle(self.rows)
        return iter(self.rows)


class InPlaceWithItsGenerator(Sized):
    def __init__(self):
        self.rows = list(range(ROWS))
        self.rng = random.Random(3)

    def __iter__(self):
        self.rng.shuffle(self.rows)
        return iter(self.rows)


class FromItsLastOrder(Sized):
    def __init__(self):
        self.rows = torch.arange(ROWS)

    def __iter__(self):
        self.rows = self.rows[torch.randperm(ROWS)]
        yield from self.rows


class Stateful(Sized):
    """Its seed can be reached only through its state."""

    def __init__(self):
        self.hidden = type("Box", (), {"seed": 0})()
        self.yielded = 0
        self.to_skip = None

    def __iter__(self):
        self.hidden.seed += 1
        self.yielded, self.to_skip = self.to_skip or 0, None
        for row in random.Random(self.hidden.seed).sample(range(ROWS), ROWS)[self.yielded :]:
            self.yielded += 1
            yield row

    def state_dict(self):
        return {"seed": self.hidden.seed, "yielded": self.yielded}

    def load_state_dict(self, state):
        self.hidden.seed, self.to_skip = state["seed"], state["yielded"]


class Chained(Sized):
    def __init__(self):
        halves = range(ROWS // 2), range(ROWS // 2, ROWS)
        self.halves = [SubsetRandomSampler(half, generator()) for half in halves]

    def __iter__(self):
        return itertools.chain.from_iterable(self.halves)


class Stream(IterableDataset):
    def rows(self):
        return DATASET

    def __iter__(self):
        yield from hr.shard_iterable(self.rows())


class StatefulStream(Stream):
    position = start = 0

    def rows(self):
        self.position, self.start = self.start, 0
        while self.position < ROWS:
            self.position += 1
            yield DATASET[self.position - 1]

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


def length_of(sample):
    return int(LENGTHS[sample["id"]])


SEEDED = {"shuffle": True, "seed": 5}

ORDERS = {
    "sequential": {"seed": 5},
    "shuffle": SEEDED,
    "large seed": {"shuffle": True, "seed": 2**64 - 3},
    "drawn seed": {"shuffle": True, "last_batch": "rollover"},
    "drop_last": SEEDED | {"drop_last": True},
    "shard": SEEDED | {"shard": (1, 3)},
    "rollover": SEEDED | {"last_batch": "rollover"},
    "shard and rollover": SEEDED | {"shard": (0, 2), "last_batch": "rollover"},
    "blocks": SEEDED | {"shuffle": hr.Blocks(3, 12)},
    "bucket": SEEDED | {"bucket": hr.Bucket(LENGTHS, window=24)},
    "max_tokens": SEEDED | {"bucket": hr.Bucket(LENGTHS, max_tokens=40), "batch_size": 1},
    "weights": {"weights": LENGTHS, "seed": 5},
    "batches_per_epoch": SEEDED | {"batches_per_epoch": 7},
}

TABLES = {
    "shuffle": SEEDED,
    "shard": SEEDED | {"shard": (1, 2), "num_workers": 2},
    "bucket": SEEDED | {"bucket": hr.Bucket("tokens")},
}

SHARES = {"parquet": 0.5, "large": 0.3, "small ö": 0.2}

MIXTURES = {
    "by size": (None, {"seed": 5}),
    "shuffle": (SHARES, SEEDED),
    "schedule": ([(0, SHARES), (30, None), (80, SHARES | {"large": 0})], SEEDED),
    "shard and rollover": (SHARES, SEEDED | {"shard": (1, 3), "last_batch": "rollover"}),
    "blocks": (SHARES, SEEDED | {"shuffle": hr.Blocks(3, 12), "batches_per_epoch": 7}),
}

SAMPLERS = {
    "sequential": dict,
    "shuffle": lambda: {"shuffle": True},
    "shuffle with a generator": lambda: {"shuffle": True, "generator": generator()},
    "unbatched": lambda: {"shuffle": True, "batch_size": None},
    "replacement": lambda: {"sampler": RandomSampler(DATASET, True, 30)},
    "weighted": lambda: {"sampler": WeightedRandomSampler(LENGTHS, ROWS)},
    "weighted with a generator": lambda: {
        "sampler": WeightedRandomSampler(LENGTHS, ROWS, generator=generator())
    },
    "subset": lambda: {"sampler": SubsetRandomSampler(list(range(3, ROWS)))},
    "distributed": lambda: {"sampler": DistributedSampler(DATASET, 2, 1)},
    "batch_sampler": lambda: {
        "batch_sampler": BatchSampler(RandomSampler(DATASET), SIZE, True),
        "batch_size": 1,
    },
    "subset and seed": lambda: {"sampler": SubsetRandomSampler(range(ROWS)), "seed": 5},
    "lazy random and seed": lambda: {"sampler": LazyRandom(), "seed": 5},
    "eager numpy": lambda: {"sampler": EagerNumpy()},
    "lazy random": lambda: {"sampler": LazyRandom()},
    "lazy torch": lambda: {"sampler": LazyTorch()},
    "own numpy": lambda: {"sampler": OwnGenerator(np.random.default_rng(2))},
    "own random": lambda: {"sampler": OwnGenerator(random.Random(2))},
    "counts epochs": lambda: {"sampler": CountsEpochs()},
    "counts epochs at the end": lambda: {"sampler": CountsEpochsAtTheEnd()},
    "list in place": lambda: {"sampler": InPlace(list(range(ROWS)))},
    "array in place": lambda: {"sampler": InPlace(np.arange(ROWS))},
    "in place with its generator": lambda: {"sampler": InPlaceWithItsGenerator()},
    "from its last order": lambda: {"sampler": FromItsLastOrder()},
    "stateful": lambda: {"sampler": Stateful()},
    "chained": lambda: {"sampler": Chained()},
}

STREAMS = {
    "plain": {},
    "blocks": {"shuffle": hr.Blocks(1, 10), "seed": 5},
    "bucket": {"bucket": hr.Bucket(length_of, window=12), "seed": 5},
    "rollover": {"last_batch": "rollover", "seed": 5},
    "batches_per_epoch": {"batches_per_epoch": 7, "shuffle": hr.Blocks(1, 10), "seed": 5},
    "shard": {"batches_per_epoch": 4, "shard": (1, 2), "seed": 5},
}


def _of_rows(options, folder):
    return hr.DataLoader(DATASET, **{"batch_size": SIZE} | options)


def _without_torch(folder):
    return hr.Loader(DATASET, SIZE, num_workers=0, **SEEDED)


def _of_parquet(options, folder):
    return hr.DataLoader(hr.read_parquet(folder / PARQUET), SIZE, **options)


def _of_mixture(weights, options, folder):
    rows = {"id": np.arange(ROWS, ROWS + 300)}
    tables = {
        "parquet": hr.read_parquet(folder / PARQUET).select("id"),
        "large": hr.from_arrow(rows),
        "small ö": hr.from_arrow(rows)[:5],
    }
    return hr.DataLoader(hr.mix(tables, weights, rows=ROWS), SIZE, **options)


def _of_sampler(make, workers, folder):
    return hr.DataLoader(DATASET, **{"batch_size": SIZE} | make(), **workers)


def _of_stream(kind, options, workers, folder):
    return hr.DataLoader(kind(), SIZE, num_workers=workers, **options)


def _loaders():
    for name, options in ORDERS.items():
        yield f"order: {name}", _of_rows, options
    yield "order: Loader", _without_torch
    for name, options in TABLES.items():
        yield f"parquet: {name}", _of_parquet, options
    for name, (weights, options) in MIXTURES.items():
        yield f"mixture: {name}", _of_mixture, weights, options
    yield "order: seconds", _of_rows, SEEDED | {"bucket": hr.Bucket(LENGTHS / 7, max_tokens=5.5)}
    threads = {"num_workers": 2, "threads": True}  # they read ahead as processes do
    for name, make in SAMPLERS.items():
        yield f"sampler: {name}", _of_sampler, make, {}
        yield f"sampler: {name}, read ahead", _of_sampler, make, threads
    persistent = {"num_workers": 2, "persistent_workers": True}
    yield "sampler: shuffle, processes", _of_sampler, SAMPLERS["shuffle"], {"num_workers": 2}
    yield "sampler: shuffle, persistent", _of_sampler, SAMPLERS["shuffle"], persistent
    for kind, name, workers in itertools.product((Stream, StatefulStream), STREAMS, (0, 2)):
        how = "its own state" if kind is StatefulStream else "no state"
        yield f"stream: {name}, {how}, {workers} workers", _of_stream, kind, STREAMS[name], workers


# Each makes a loader, given the release's folder.
LOADERS = {name: functools.partial(*call) for name, *call in _loaders()}

KINDS = ["owl", "ant", "elk"]
PLAIN = pa.table(
    {
        "id": pa.array(range(ROWS), pa.int64()),
        "score": pa.array([row / 4 if row % 9 else None for row in range(ROWS)], pa.float32()),
        "is_even": [row % 2 == 0 for row in range(ROWS)],
        "text": [f"rów {row}" for row in range(ROWS)],
    }
)
LISTS = pa.table(
    {
        "id": PLAIN["id"],
        "tokens": pa.array([list(range(length)) for length in LENGTHS], pa.list_(pa.int32())),
        "point": pa.array([[row, -row] for row in range(ROWS)], pa.list_(pa.float32(), 2)),
    }
)
CATEGORIES = pa.table(
    {
        "kind": pa.DictionaryArray.from_arrays([row % 3 for row in range(ROWS)], KINDS),
        "word": [KINDS[row % 3] for row in range(ROWS)],
    }
)
SUBSET = [0, 3, 5, 8]  # of the rows of CATEGORIES; it has no ant

COUNTS = (np.arange(54).reshape(9, 6) * 7 % 5 // 3 * np.arange(1, 7)).astype(np.float32)
GENES = [f"gene{column}" for column in range(6)]
CELLS = [f"cell{row}" for row in range(9)]


def _cells(scratch):
    import anndata
    import pandas as pd
    import scipy.sparse

    obs = pd.DataFrame({"kind": pd.Categorical(KINDS * 3, KINDS)}, CELLS)
    var = pd.DataFrame({"length": range(6)}, GENES)
    anndata.AnnData(scipy.sparse.csr_matrix(COUNTS), obs, var).write_h5ad(scratch / "cells.h5ad")
    return hr.read_h5ad(scratch / "cells.h5ad", obs=["kind"])


# Each makes the table that was cached, given a folder to write in.
CACHES = {
    "plain": lambda _: hr.from_arrow(PLAIN),
    "lists": lambda _: hr.from_arrow(LISTS),
    "categories": lambda _: hr.from_arrow(CATEGORIES),
    "subset": lambda _: hr.from_arrow(CATEGORIES).with_fields(word=hr.Codes()).take(SUBSET),
    "cells": _cells,
}
