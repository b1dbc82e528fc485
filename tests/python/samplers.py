"""Samplers of the kinds that people write. Each case makes a DataLoader's options afresh."""

import itertools
import random
from pathlib import PurePosixPath

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

ROWS = 22
SIZE = 4

SHUFFLES = {
    "random": lambda rows: random.sample(list(rows), len(rows)),
    "numpy": lambda rows: np.random.permutation(rows).tolist(),
    "torch": lambda rows: [rows[i] for i in torch.randperm(len(rows))],
}


def generator():
    return torch.Generator().manual_seed(5)


def cut(rows):
    return [rows[i : i + SIZE] for i in range(0, len(rows), SIZE)]


class Sized(Sampler):
    def __len__(self):
        return ROWS


class Eager(Sized):
    def __init__(self, shuffle):
        self.shuffle = shuffle

    def __iter__(self):
        return iter(self.shuffle(range(ROWS)))


class Lazy(Eager):
    def __iter__(self):
        yield from self.shuffle(range(ROWS))


class AtEveryPull(Eager):
    def __iter__(self):
        left = list(range(ROWS))
        while left:
            left = self.shuffle(left)
            yield left.pop()


class AfterTheFirstBatch(Eager):
    def __iter__(self):
        yield from range(SIZE)
        yield from self.shuffle(range(SIZE, ROWS))


class OwnGenerator(Sized):
    """Draws at every pull but the first few."""

    def __init__(self, rng):
        self.rng = rng

    def __iter__(self):
        yield from range(SIZE)
        for _ in range(SIZE, ROWS):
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


class FromItsLastOrder(Sized):
    def __init__(self):
        self.rows = torch.arange(ROWS)

    def __iter__(self):
        self.rows = self.rows[torch.randperm(ROWS)]
        yield from self.rows


class KeepsItsOrder(Sized):
    def __iter__(self):
        self.order = torch.randperm(len(self)).tolist()
        return iter(self.order)


class ShufflesBatches:
    def __init__(self):
        self.batches = cut(list(range(ROWS)))

    def __iter__(self):
        for batch in self.batches:
            random.shuffle(batch)
        random.shuffle(self.batches)
        yield from self.batches

    def __len__(self):
        return len(self.batches)


class ByClass(Sized):
    def __init__(self):
        self.classes = {label: np.arange(label, ROWS, 2) for label in (0, 1)}

    def __iter__(self):
        for rows in self.classes.values():
            np.random.shuffle(rows)
        return itertools.chain.from_iterable(zip(*self.classes.values(), strict=True))


class RemakesBatchesAtTheEnd:
    """Their number varies."""

    def __init__(self):
        self.batches = cut(list(range(ROWS)))

    def __iter__(self):
        yield from self.batches
        self.batches = cut(random.sample(range(ROWS), ROWS - SIZE * (len(self.batches) % 2 == 0)))

    def __len__(self):
        return len(self.batches)


class GuessesItsLength:
    def __init__(self, guess):
        self.guess = guess

    def __iter__(self):
        return iter(cut(torch.randperm(ROWS)))

    def __len__(self):
        return self.guess


class DrawsToCount:
    def __init__(self):
        self.rng = random.Random(1)

    def __iter__(self):
        yield from cut(self.rng.sample(SHUFFLES["torch"](range(ROWS)), ROWS))

    def __len__(self):
        return sum(1 for _ in self)


class ItsOwnIterator:
    def __iter__(self):
        self.left = cut(torch.randperm(ROWS).tolist())
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return self.left.pop()

    def __len__(self):
        return len(cut(range(ROWS)))


class Unsized:
    def __iter__(self):
        yield from torch.randperm(ROWS).tolist()


class Stateful(Sized):
    """As torchdata's, but its seed can be reached only through its state."""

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


class ShufflesInSetEpoch(Sized):
    def __init__(self):
        self.rows = list(range(ROWS))
        self.set_epoch(0)

    def set_epoch(self, epoch):
        self.epoch = epoch
        self.rng = np.random.default_rng(epoch)
        self.rng.shuffle(self.rows)

    def __iter__(self):
        for row in self.rows:
            yield (row + int(self.rng.integers(3))) % ROWS


class Keyed(Sized):
    """With no seed, its order comes from the system, and cannot be repeated."""

    def __init__(self, make_key, is_seeded=True):
        self.make_key = make_key
        self.is_seeded = is_seeded

    def __iter__(self):
        rng = random if self.is_seeded else random.Random()
        return map(self.make_key, rng.sample(range(ROWS), ROWS))


KEYS = {
    "int": int,
    "str": str,
    "bytes": lambda row: bytes([row]),
    "tuple": lambda row: ("shard", row),
    "int32": np.int32,
    "tensor": torch.tensor,
    "path": lambda row: PurePosixPath(str(row)),
    "slice": slice,
}


def _rows(make):
    return lambda: {"sampler": make(), "batch_size": SIZE}


def _batches(make):
    return lambda: {"batch_sampler": make()}


def _stock(make):
    return {
        "": _rows(lambda: make(None)),
        " with a generator": _rows(lambda: make(generator())),
    }


def _shared_generator():
    shared = generator()
    return {"sampler": RandomSampler(range(ROWS), True, 20, shared), "generator": shared}


_RANDOM = {
    "random": _stock(lambda g: RandomSampler(range(ROWS), generator=g)),
    "replacement": _stock(lambda g: RandomSampler(range(ROWS), True, 21, g)),
    "laps": _stock(lambda g: RandomSampler(range(9), False, ROWS, g)),
    "subset": _stock(lambda g: SubsetRandomSampler(list(range(2, ROWS)), g)),
    "weighted": _stock(lambda g: WeightedRandomSampler(range(1, ROWS + 1), ROWS, generator=g)),
}

STOCK = {
    "sequential": lambda: {"batch_size": SIZE},
    "shuffle": lambda: {"batch_size": SIZE, "shuffle": True, "drop_last": True},
    "shuffle with a generator": lambda: {
        "batch_size": 11,
        "shuffle": True,
        "generator": generator(),
    },
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "shared generator": lambda: _shared_generator() | {"batch_size": SIZE},
    **{name + how: make for name, ways in _RANDOM.items() for how, make in ways.items()},
    "distributed": _rows(lambda: DistributedSampler(range(2 * ROWS), 2, 1)),
    "batch_sampler": _batches(lambda: BatchSampler(RandomSampler(range(ROWS)), SIZE, True)),
    "list": _rows(lambda: list(range(ROWS))[::-1]),
    "list of lists": _batches(lambda: cut(list(range(ROWS))[::-1])),
}

WRITTEN = {
    **{f"eager {name}": _rows(lambda s=s: Eager(s)) for name, s in SHUFFLES.items()},
    **{f"lazy {name}": _rows(lambda s=s: Lazy(s)) for name, s in SHUFFLES.items()},
    "eager, unbatched": lambda: {"sampler": Eager(SHUFFLES["torch"]), "batch_size": None},
    "own random": _rows(lambda: OwnGenerator(random.Random(1))),
    "own numpy": _rows(lambda: OwnGenerator(np.random.default_rng(1))),
    "own RandomState": _rows(lambda: OwnGenerator(np.random.RandomState(1))),
    "own unseeded": _rows(lambda: OwnGenerator(np.random.default_rng())),
    "counts epochs": _rows(CountsEpochs),
    "counts epochs, unbatched": lambda: {"sampler": CountsEpochs(), "batch_size": None},
    "counts epochs at the end": _rows(CountsEpochsAtTheEnd),
    "list in place": _rows(lambda: InPlace(list(range(ROWS)))),
    "array in place": _rows(lambda: InPlace(np.arange(ROWS))),
    "strings in place": _rows(lambda: InPlace(list(map(str, range(ROWS))))),
    "pairs in place": _rows(lambda: InPlace([("shard", row) for row in range(ROWS)])),
    "from its last order": _rows(FromItsLastOrder),
    "keeps its order": _rows(KeepsItsOrder),
    "shuffles batches": _batches(ShufflesBatches),
    "by class": _rows(ByClass),
    "length too low": _batches(lambda: GuessesItsLength(3)),
    "draws to count": _batches(DrawsToCount),
    "its own iterator": _batches(ItsOwnIterator),
    "unsized": _rows(Unsized),
    "stateful": _rows(Stateful),
    "chained": _rows(Chained),
    "string keys": _rows(lambda: Keyed(str)),
}
