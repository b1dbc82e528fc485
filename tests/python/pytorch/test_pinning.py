"""pin_memory, on machines with an accelerator and without."""

import collections
import gc
import itertools
import threading
import warnings

import pytest
import torch
from torch.utils import data

import headrace as hr
from support import (
    LARGE,
    SMALL,
    Faulty,
    Filled,
    Noisy,
    Rows,
    Stream,
    as_lists,
    assert_same,
    each,
    outcomes,
    seed_generators,
    wait_until,
)

without_accelerator = pytest.mark.skipif(torch.accelerator.is_available(), reason="has one")
with_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

Pair = collections.namedtuple("Pair", "left right")


class OwnBatch:
    def __init__(self, rows):
        self.rows = torch.tensor(rows)
        self.times_pinned = 0

    def pin_memory(self):
        if self.rows[0] < 0:
            raise LookupError("on purpose")
        self.rows = self.rows.pin_memory()
        self.times_pinned += 1
        return self


@without_accelerator
@pytest.mark.parametrize("device", ["", "cuda"])
def test_without_an_accelerator_the_warnings_and_batches_are_torchs(device, num_workers):
    with warnings.catch_warnings(action="ignore"):
        if iter(data.DataLoader([0], pin_memory=True, pin_memory_device=device))._pin_memory:
            pytest.skip("this torch does not go on without a device that is named, but fails")

    def epoch(loader_type):
        options = {"pin_memory": True, "pin_memory_device": device, "num_workers": num_workers}
        with warnings.catch_warnings(record=True, action="always") as caught:
            batches = list(loader_type(Filled(4, LARGE), 2, **options))
        assert not any(batch.is_pinned() for batch in batches)
        return batches, [str(each.message) for each in caught if "pin_memory" in str(each.message)]

    assert_same(epoch(hr.DataLoader), epoch(data.DataLoader))


@with_cuda
def test_every_tensor_of_a_batch_is_pinned(anywhere):
    samples = [
        {"pair": Pair(torch.rand(LARGE), row), "more": (torch.rand(SMALL), "text")}
        for row in range(9)
    ]
    batches = list(hr.DataLoader(samples, 2, pin_memory=True, **anywhere))
    assert_same(batches, list(data.DataLoader(samples, 2, pin_memory=True)))
    assert all(part.is_pinned() for batch in batches for part in (*batch["pair"], batch["more"][0]))


@with_cuda
@each("dataset", {"map": Noisy(22), "stream": Stream(Noisy(22))})
def test_pinning_changes_no_random_number(dataset, num_workers):
    def epochs(loader_type):
        seed_generators(7)
        options = {"shuffle": isinstance(dataset, Noisy), "num_workers": num_workers}
        loader = loader_type(dataset, 4, pin_memory=True, **options)
        return [(batch, torch.rand(())) for _ in range(2) for batch in loader]

    assert_same(epochs(hr.DataLoader), epochs(data.DataLoader))


@with_cuda
@pytest.mark.parametrize("pin_memory", [True, False])
def test_copies_that_do_not_block_get_their_bytes_behind_a_busy_device(pin_memory, anywhere):
    loader = hr.DataLoader(Filled(200, 4 * LARGE), 4, pin_memory=pin_memory, **anywhere)
    copies = []
    for batch in loader:
        torch.cuda._sleep(10_000_000)
        copies.append(batch.cuda(non_blocking=True))
    rows = torch.cat(copies).cpu()
    assert rows.amin(1).tolist() == rows.amax(1).tolist() == list(range(200))


@with_cuda
def test_a_users_batch_is_pinned_once_by_its_own_method(anywhere):
    batches = list(hr.DataLoader(Rows(40), 2, collate_fn=OwnBatch, pin_memory=True, **anywhere))
    assert {(batch.rows.is_pinned(), batch.times_pinned) for batch in batches} == {(True, 1)}
    assert torch.cat([batch.rows for batch in batches]).tolist() == list(range(40))


@with_cuda
def test_an_exception_comes_in_its_turn_among_pinned_batches(anywhere):
    loader = hr.DataLoader(Faulty(5, {1, 4}), pin_memory=True, **anywhere)
    assert as_lists(outcomes(loader)) == [[0], ValueError, [2], [3], ValueError]


@with_cuda
def test_an_exception_while_pinning_comes_in_its_turn(anywhere):
    loader = hr.DataLoader([0, 1, -1, 3], collate_fn=OwnBatch, pin_memory=True, **anywhere)
    assert list(map(type, outcomes(loader))) == [OwnBatch, OwnBatch, LookupError, OwnBatch]


@with_cuda
def test_out_of_order_each_batch_is_pinned_and_comes_once():
    batches = list(hr.DataLoader(Rows(200), num_workers=3, in_order=False, pin_memory=True))
    assert all(batch.is_pinned() for batch in batches)
    assert sorted(map(int, batches)) == list(range(200))


@with_cuda
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_pinning_leaves_no_thread_after_whole_and_abandoned_epochs(persistent_workers):
    before = set(threading.enumerate())
    options = {"num_workers": 2, "persistent_workers": persistent_workers}
    with hr.DataLoader(Rows(30), pin_memory=True, **options) as loader:
        for steps in (20, 30, 31, 20):
            assert list(map(int, itertools.islice(loader, steps))) == list(range(30))[:steps]
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)


@with_cuda
def test_tensors_on_the_device_are_collated_there_without_workers():
    rows = torch.rand(6, SMALL, device="cuda")
    for dataset in (rows, data.TensorDataset(rows)):
        assert_same(list(hr.DataLoader(dataset, 4)), list(data.DataLoader(dataset, 4)))
