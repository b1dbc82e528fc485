"""Under one seed, a training run sees the same with headrace's DataLoader as with PyTorch's."""

import copy
import itertools
import multiprocessing
import random
import sys
import time

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.map import SequenceWrapper

import headrace as hr
from support import Noisy, Rows, Stream, assert_same, draw, each, seed_generators, unchanged

ROWS = 22


def train(loader_type, dataset, options, steps):
    """All that a training loop sees. It draws random numbers too, as dropout would."""
    dataset, options = copy.deepcopy((dataset, options))
    seed_generators(7)
    loader = loader_type(dataset, **options)
    seen = [draw()]
    for limit in steps:
        batches = iter(loader)
        seen.append(draw())
        seen.append([(batch, draw()) for batch in itertools.islice(batches, limit)])
        seen.append(loader.generator and loader.generator.get_state())
    return [*seen, draw()]


def assert_same_training(dataset, steps=(None, None), **options):
    ours = train(hr.DataLoader, dataset, options, steps)
    options.pop("threads", None)
    assert_same(ours, train(data.DataLoader, dataset, options, steps), "seen")


class NoisyTogether(Noisy):
    def __getitems__(self, indices):
        shared = draw()
        return [(self[index], shared, len(indices)) for index in indices]


class NoisyAndSlow(Noisy):
    def __getitem__(self, index):
        time.sleep(0.01)
        return super().__getitem__(index)


class KeyEcho(Rows):
    def __getitem__(self, key):
        return repr(key), draw()


class Introspective(Rows):
    mark = "unmarked"

    def __getitem__(self, index):
        info = data.get_worker_info()
        worker = info and (info.id, info.num_workers, info.seed, info.dataset is self)
        return index, repr(worker), self.mark, torch.initial_seed(), draw()


class Counting(Rows):
    """Remembers how many samples this copy of it has made."""

    made = 0

    def __getitem__(self, index):
        self.made += 1
        return index, self.made


class Uneven(data.IterableDataset):
    def __init__(self, *lengths):
        self.lengths = lengths

    def __iter__(self):
        info = data.get_worker_info()
        worker = info.id if info else 0
        return ((worker, row, draw()) for row in range(self.lengths[worker]))


class DrawsAtOnce(data.IterableDataset):
    mark = "unmarked"

    def __iter__(self):
        return iter([(self.mark, row, draw()) for row in np.random.permutation(7)])


class OwnIterator(data.IterableDataset):
    def __iter__(self):
        self.left = 7
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left, draw()


class LazySampler(data.Sampler):
    """Draws at each pull, so any other reading ahead than torch's would show."""

    def __iter__(self):
        for _ in range(ROWS):
            yield int(torch.randint(ROWS, ()))
        random.random()


class EagerSampler(data.Sampler):
    """Draws at iter(), which torch calls twice if it has workers."""

    def __iter__(self):
        return iter(np.random.permutation(ROWS).tolist())


class Backwards(data.SequentialSampler):
    def __iter__(self):
        return reversed(range(ROWS))


class RaggedBatches:
    def __iter__(self):
        rows = torch.randperm(ROWS).tolist()
        while rows:
            size = random.randint(1, 5)
            yield rows[:size]
            del rows[:size]


def noisy_collate(samples):
    return data.default_collate(samples), draw()


def mark_dataset(worker):
    data.get_worker_info().dataset.mark = f"worker {worker} drew {draw()}"


def reseed_numpy(worker):
    np.random.seed(worker)


def add_noise(value):
    return value, draw()


def seeded(seed):
    return torch.Generator().manual_seed(seed)


WORKERS = {
    "inline": {},
    "two": {"num_workers": 2},
    "three persistent": {"num_workers": 3, "persistent_workers": True, "prefetch_factor": 1},
}
SAMPLERS = {
    "random": data.RandomSampler(range(ROWS), generator=seeded(1)),
    "with replacement": data.RandomSampler(range(ROWS), replacement=True),
    "oversampling": data.RandomSampler(range(ROWS), num_samples=30),
    "subset": data.SubsetRandomSampler(range(3, ROWS, 2)),
    "weighted": data.WeightedRandomSampler(range(ROWS), 15),
    "distributed": data.DistributedSampler(range(ROWS), num_replicas=2, rank=1),
    "subclass": Backwards(range(ROWS)),
    "lazy": LazySampler(),
    "eager": EagerSampler(),
    "list": [5, 5, 1, 20, 3],
}
ORDERS = {
    "sequential": {"batch_size": 4},
    "shuffled": {"batch_size": 4, "shuffle": True},
    "drop_last": {"batch_size": 4, "shuffle": True, "drop_last": True},
    "generator": {"batch_size": 4, "shuffle": True, "generator": seeded(1)},
    "generator, even": {"batch_size": 11, "shuffle": True, "generator": seeded(1)},
    "one batch": {"batch_size": sys.maxsize, "shuffle": True},
    "no batch": {"batch_size": ROWS + 1, "shuffle": True, "drop_last": True},
    "unbatched": {"batch_size": None, "shuffle": True},
    "unbatched, eager": {"batch_size": None, "sampler": EagerSampler()},
    "stock batches": {"batch_sampler": data.BatchSampler(SAMPLERS["random"], 5, drop_last=True)},
    "ragged batches": {"batch_sampler": RaggedBatches()},
    **{name: {"batch_size": 3, "sampler": sampler} for name, sampler in SAMPLERS.items()},
}
BATCHINGS = {
    "batched": {"batch_size": 3},
    "drop_last": {"batch_size": 3, "drop_last": True},
    "unbatched": {"batch_size": None},
}


@each("workers", WORKERS)
@each("order", ORDERS)
@pytest.mark.filterwarnings("ignore:The DistributedSampler shuffles")
def test_every_order_is_torchs(order, workers):
    assert_same_training(Noisy(ROWS), **order, **workers)


@each("order", ORDERS)
@pytest.mark.filterwarnings("ignore:The DistributedSampler shuffles")
def test_threads_give_torchs_rows(order):
    assert_same_training(Rows(ROWS), **order, num_workers=2, threads=True)


@each("workers", WORKERS)
@each(
    "dataset",
    {
        "getitems": NoisyTogether(ROWS),
        "subset of getitems": data.Subset(NoisyTogether(ROWS), range(2, 19)),
        "subset of subset": data.Subset(data.Subset(Noisy(ROWS), range(2, 19)), [9, 1, 4, 7, 7]),
        "concatenation": Noisy(5) + Noisy(9),
        "stack": data.StackDataset(a=Noisy(9), b=NoisyTogether(9)),
        "list": [(row, str(row)) for row in range(9)],
        "map pipe": SequenceWrapper(range(ROWS)).map(add_noise),
        "stateful": Counting(ROWS),
    },
)
def test_every_kind_of_map_style_dataset_gives_torchs_batches(dataset, workers):
    assert_same_training(dataset, batch_size=4, shuffle=True, **workers)


@each("workers", WORKERS)
@each("batching", BATCHINGS)
@each("stream", {"even": Stream(Noisy(ROWS)), "uneven": Uneven(4, 13, 0)})
def test_workers_take_turns_at_a_stream_as_in_torch(stream, batching, workers):
    assert_same_training(stream, **batching, **workers)


@each("workers", WORKERS)
@each(
    "stream",
    {
        "draws in __iter__": DrawsAtOnce(),
        "its own iterator": OwnIterator(),
        "chain": Uneven(2, 5, 1) + Stream([(9, 9, (0.0, 0.0, 0.0))] * 4),
        "sharded pipe": IterableWrapper(range(ROWS)).shuffle().sharding_filter().map(add_noise),
        "unsharded pipe": IterableWrapper(range(9)).shuffle(),
    },
)
@pytest.mark.filterwarnings("ignore:Each of the . workers yields the same items")
def test_every_kind_of_stream_gives_torchs_batches(stream, workers):
    assert_same_training(stream, batch_size=3, **workers)


@each("batching", BATCHINGS)
def test_a_thread_gives_torchs_rows_of_a_stream(batching):
    assert_same_training(Stream(Rows(ROWS)), **batching, num_workers=1, threads=True)


@pytest.mark.parametrize("shuffle", [False, True])
def test_shuffle_and_generator_reach_a_pipes_shuffler(shuffle, num_workers):
    pipe = IterableWrapper(range(ROWS)).shuffle().sharding_filter()
    assert_same_training(pipe, shuffle=shuffle, generator=seeded(3), num_workers=num_workers)


@each("dataset", {"map": Rows(0), "stream": Stream([])})
def test_an_empty_dataset_has_empty_epochs(dataset, num_workers):
    assert_same_training(dataset, batch_size=2, num_workers=num_workers)


@each(
    "keys",
    {
        "objects": {"sampler": ["a", (1, 2), None, 2.5, slice(3), {"k": 1}], "batch_size": 2},
        "integers": {"sampler": [-1, 2**63, True, 1, np.int64(2), 3], "batch_size": 2},
        "numpy": {"sampler": np.arange(6), "batch_size": 2},
        "tensors": {"sampler": torch.arange(6), "batch_size": 2},
        "odd batches": {"batch_sampler": [(1, 2), range(3), np.int32([4, 5]), torch.arange(2)]},
        "lists as keys": {"sampler": data.BatchSampler(range(7), 3, False), "batch_size": None},
        "empty batch": {"batch_sampler": [[1], [], [2]], "collate_fn": unchanged},
    },
)
def test_keys_reach_the_dataset_as_the_sampler_made_them(keys, num_workers):
    assert_same_training(KeyEcho(ROWS), **keys, num_workers=num_workers)


@pytest.mark.parametrize("batch_size", [4, None])
@each("dataset", {"map": Noisy(9), "stream": Stream(Noisy(9))})
def test_a_collate_fn_gets_the_same_samples_and_draws(dataset, batch_size, num_workers):
    collate_fn = noisy_collate if batch_size else add_noise
    assert_same_training(
        dataset, batch_size=batch_size, collate_fn=collate_fn, num_workers=num_workers
    )


@each("workers", WORKERS)
@pytest.mark.parametrize("worker_init_fn", [mark_dataset, reseed_numpy])
@each("dataset", {"map": Introspective(9), "stream": DrawsAtOnce()})
@pytest.mark.filterwarnings("ignore:Each of the . workers yields the same")
def test_workers_are_seeded_informed_and_initialised_as_in_torch(dataset, worker_init_fn, workers):
    assert_same_training(dataset, batch_size=2, worker_init_fn=worker_init_fn, **workers)


@pytest.mark.parametrize("num_workers", [1, 2])
@pytest.mark.parametrize("prefetch_factor", [1, 3, 20])
def test_a_sampler_is_read_as_far_ahead_as_in_torch(prefetch_factor, num_workers):
    options = {"prefetch_factor": prefetch_factor, "num_workers": num_workers}
    assert_same_training(Noisy(ROWS), batch_size=2, sampler=LazySampler(), **options)


@each("workers", WORKERS)
@each(
    "case",
    {
        "shuffled": (Noisy(ROWS), {"shuffle": True}),
        "generator": (Noisy(ROWS), {"shuffle": True, "generator": seeded(1)}),
        "lazy": (Noisy(ROWS), {"sampler": LazySampler()}),
        "stream": (Stream(Noisy(ROWS)), {}),
        "its own iterator": (OwnIterator(), {}),
    },
)
@pytest.mark.filterwarnings("ignore:Each of the . workers yields the same")
def test_epochs_that_follow_abandoned_ones_are_torchs(case, workers):
    dataset, order = case
    assert_same_training(dataset, (0, 2, ROWS // 2, None), batch_size=2, **order, **workers)


@each("dataset", {"map": NoisyAndSlow(12), "stream": Stream(NoisyAndSlow(12))})
def test_persistent_workers_draw_for_the_batches_that_an_abandoned_epoch_had_ordered(dataset):
    assert_same_training(dataset, (1, None), batch_size=2, num_workers=2, persistent_workers=True)


@each("dataset", {"map": Rows(ROWS), "stream": Stream(Rows(ROWS))})
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_out_of_order_the_batches_are_torchs_in_some_order(dataset, persistent_workers):
    def epochs(loader_type):
        seed_generators(7)
        options = {"in_order": False, "persistent_workers": persistent_workers}
        loader = loader_type(dataset, 3, isinstance(dataset, Rows), num_workers=2, **options)
        return [sorted(batch.tolist() for batch in loader) for _ in range(2)], draw()

    assert epochs(hr.DataLoader) == epochs(data.DataLoader)


@pytest.mark.parametrize("threads", [False, True])
def test_out_of_order_a_slow_batch_holds_up_no_other(threads):
    released = multiprocessing.Event()

    class SlowAtFirst(Rows):
        def __getitem__(self, index):
            assert index or released.wait(60)
            return index

    batches = iter(hr.DataLoader(SlowAtFirst(12), num_workers=2, in_order=False, threads=threads))
    early = [int(next(batches)) for _ in range(8)]
    released.set()
    assert 0 not in early
    assert sorted(early + [int(batch) for batch in batches]) == list(range(12))


@pytest.mark.parametrize(
    ("method", "dataset"),
    [
        ("spawn", Introspective(9)),
        ("forkserver", IterableWrapper(range(9)).shuffle().sharding_filter().map(add_noise)),
    ],
    ids=["spawn", "forkserver"],
)
def test_workers_that_start_afresh_give_what_torchs_forked_ones_do(method, dataset):
    options = {"num_workers": 2, "persistent_workers": True, "worker_init_fn": mark_dataset}
    ours = train(hr.DataLoader, dataset, {**options, "multiprocessing_context": method}, [None] * 2)
    assert_same(ours, train(data.DataLoader, dataset, options, [None] * 2), "seen")


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_long_epoch_has_torchs_order(shuffle):
    dataset = data.TensorDataset(torch.arange(70_001))
    assert_same_training(dataset, [None], batch_size=9_999, shuffle=shuffle)


@each("order", {name: ORDERS[name] for name in ("sequential", "drop_last", "unbatched", "list")})
def test_lengths_are_torchs(order):
    ours, theirs = hr.DataLoader(Rows(ROWS), **order), data.DataLoader(Rows(ROWS), **order)
    assert len(ours) == len(iter(ours)) == len(theirs)


def test_a_stream_that_outruns_its_length_is_warned_of(num_workers):
    class Modest(Stream):
        def __len__(self):
            return 2

    loader = hr.DataLoader(Modest(Rows(3)), num_workers=num_workers)
    assert len(loader) == 2
    with pytest.warns(UserWarning, match="was reported to be 2"):
        assert sum(1 for _ in loader) == 3
