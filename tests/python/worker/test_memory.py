"""Shared memory is bounded and reused, and a loader that waits uses no CPU."""

import collections
import contextlib
import gc
import itertools
import mmap
import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils import data

import headrace as hr
from support import Filled, Rows, Stream, each, wait_until

WIDTH, BATCH_SIZE = 65536, 4
BATCH_BYTES = BATCH_SIZE * WIDTH * 4 + mmap.PAGESIZE  # with a page for what describes the batch


def shared_memory():
    """The bytes of each of headrace's files, by inode, in this process and its children."""
    mapped, allocated = {}, {}
    for process in (psutil.Process(), *psutil.Process().children()):
        for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
            if "memfd:headrace" in line:
                addresses, _, _, _, inode, *_ = line.split()
                start, end = (int(address, 16) for address in addresses.split("-"))
                mapped[int(inode)] = end - start
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if "memfd:headrace" in str(link.readlink()):
                    status = link.stat()
                    allocated[status.st_ino] = status.st_blocks * 512
    return mapped | allocated  # a file that has been emptied may still be mapped


class Slabs:
    """The shared memory that has been made since this object was."""

    def __init__(self):
        gc.collect()
        self.older = shared_memory()

    def sizes(self):
        now = shared_memory()
        return {inode: size for inode, size in now.items() if inode not in self.older}

    def size(self):
        return sum(self.sizes().values())


@pytest.fixture
def slabs():
    return Slabs()


def frames(batches, **options):
    return hr.DataLoader(Filled(batches * BATCH_SIZE, WIDTH), BATCH_SIZE, num_workers=2, **options)


@pytest.mark.parametrize(("prefetch_factor", "held"), [(1, 1), (2, 1), (2, 5), (4, 1)])
@each("collate_fn", {"default": None, "custom": torch.stack})
def test_shared_memory_is_bounded_by_batches_in_flight_and_held(
    collate_fn, prefetch_factor, held, slabs
):
    holding, most = collections.deque(maxlen=held), 0
    for batch in frames(24, prefetch_factor=prefetch_factor, collate_fn=collate_fn):
        holding.append(batch)
        most = max(most, slabs.size())
    assert held * batch.nbytes <= most <= (2 * prefetch_factor + held + 2) * BATCH_BYTES


@pytest.mark.parametrize(("persistent_workers", "epochs"), [(True, 100), (False, 20)])
def test_every_epoch_reuses_the_same_memory(persistent_workers, epochs, slabs):
    loader = frames(8, persistent_workers=persistent_workers)
    ever = {}
    for _ in range(epochs):
        assert sum(1 for _ in loader) == 8
        ever |= slabs.sizes()
    assert 0 < sum(ever.values()) <= (4 + 1 + 2) * BATCH_BYTES


@pytest.mark.parametrize("persistent_workers", [False, True])
def test_abandoned_epochs_leave_no_memory_behind(persistent_workers, slabs):
    loader = frames(8, persistent_workers=persistent_workers)
    for steps in [0, 1, 3, 7] * 4 + [8]:
        assert sum(1 for _ in itertools.islice(loader, steps)) == steps
    assert 0 < slabs.size() <= (4 + 1 + 2) * BATCH_BYTES, slabs.sizes()


def test_memory_that_kept_batches_took_is_given_back_with_them(slabs):
    loader = frames(30, persistent_workers=True)
    kept = list(loader)
    assert slabs.size() >= sum(batch.nbytes for batch in kept)
    del kept
    assert sum(1 for _ in loader) == 30
    assert slabs.size() <= (4 + 1 + 2) * BATCH_BYTES


def large(count, rows=1 << 20, **options):
    return hr.Loader([np.ones(rows, np.uint8)] * count * 4, 4, num_workers=2, **options)


@pytest.mark.parametrize("steps", [None, 2])
@pytest.mark.parametrize("persistent_workers", [False, True])
def test_idle_loaders_share_one_budget(persistent_workers, steps, slabs):
    loaders = [large(8, persistent_workers=persistent_workers) for _ in range(6)]
    for loader in loaders:
        assert all(batch.min() == 1 for batch in itertools.islice(loader, steps))

    def is_within_budget():
        assert len(list(hr.Loader(range(1), num_workers=0))) == 1  # collects late batches
        return slabs.size() <= 65 << 20

    wait_until(is_within_budget)


@pytest.mark.parametrize("validation_rows", [1 << 22, 1 << 18])
def test_training_and_validation_both_reuse_their_memory(validation_rows, slabs):
    loaders, ever = [large(6, 1 << 22), large(6, validation_rows)], []
    for loader in loaders * 3:
        assert sum(1 for _ in loader) == 6
        ever.append(slabs.sizes())
    later = ever[2] | ever[3] | ever[4] | ever[5]
    assert sum(later.values()) <= 1.25 * sum(ever[1].values()) + 2 * (17 << 20)


def test_the_budget_never_takes_a_batch_that_is_held():
    loaders = [
        hr.Loader([np.full(1 << 21, number, np.uint8)] * 24, 4, num_workers=2, threads=number > 2)
        for number in range(6)
    ]
    held = [collections.deque(loader, maxlen=2) for loader in loaders]
    for number, batches in enumerate(held):
        assert all(batch.min() == batch.max() == number for batch in batches)


@pytest.mark.parametrize("huge", [2, 39])
def test_memory_that_one_huge_batch_took_is_given_back(huge, slabs):
    samples = [np.ones(40 << 20 if number == huge else 1 << 16, np.uint8) for number in range(40)]
    loader = hr.Loader(samples, 1, num_workers=2, persistent_workers=True)
    for number, size in enumerate(batch.size for batch in loader):
        assert size == samples[number].size
        assert not (number == 30 and huge < 30 and slabs.size() > 2 << 20)
    assert 0 < slabs.size() <= 2 << 20


@pytest.mark.parametrize("workers", [0, 2])
def test_a_huge_batch_among_tiny_ones_is_given_back_by_threads(workers):
    samples = [np.ones(40 << 20 if number == 2 else 8, np.uint8) for number in range(40)]
    loader = hr.Loader(samples, 1, num_workers=workers, threads=True)
    assert [batch.size for batch in loader] == [sample.size for sample in samples]
    assert loader.stats().slab_bytes <= 2 << 20


def test_the_default_workers_are_divided_among_the_ranks(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4096")
    loader = hr.Loader(range(10))
    assert len(list(loader)) == 10
    assert len(loader.stats().workers) == 1


def test_kept_labels_hold_no_shared_memory(slabs):
    dataset = data.StackDataset(Filled(120, WIDTH), Rows(120))
    loader = hr.DataLoader(dataset, BATCH_SIZE, num_workers=2)
    labels = [label for _, label in loader]
    loader.close()
    assert slabs.size() == 0
    assert torch.cat(labels).tolist() == list(range(120))


def test_shared_memory_goes_with_the_loader_and_its_last_batch(slabs):
    batch = next(iter(frames(8, persistent_workers=True)))
    assert batch.nbytes <= slabs.size() <= BATCH_BYTES
    del batch
    assert slabs.size() == 0


@each(
    "collate_fn",
    {"default": None, "calling the default": lambda rows: (data.default_collate(rows),)},
)
def test_nothing_is_put_in_dev_shm(collate_fn):
    def watching(worker):
        torch.UntypedStorage._new_shared = None  # how torch would get there

    loader = frames(2, collate_fn=collate_fn, worker_init_fn=watching)
    assert [batch[0].is_shared() for batch in loader] == [False, False]


@each("dataset", {"map": Filled(400, 8), "stream": Stream(Filled(400, 8))})
@each("workers", {"inline": {}, "process": {"num_workers": 1}})
def test_batches_leave_no_objects_behind(dataset, workers):
    loader = hr.DataLoader(dataset, **workers)

    def blocks_after_an_epoch():
        assert sum(1 for _ in loader) == 400
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after_an_epoch()
    assert blocks_after_an_epoch() - before < 200


def test_a_worker_keeps_no_objects_from_its_batches():
    class Census(Rows):
        def __getitem__(self, index):
            return {"blocks": sys.getallocatedblocks(), "parts": (torch.ones(2), "text", 1.5)}

    blocks = [int(batch["blocks"]) for batch in hr.DataLoader(Census(900), num_workers=1)]
    assert min(blocks[-200:]) - min(blocks[200:400]) < 200


def thread_ids(pid):
    return {(pid, thread) for thread in os.listdir(f"/proc/{pid}/task")}


def activity(threads):
    """How often the threads have been run, and for how many clock ticks."""
    switches = ticks = 0
    for pid, thread in threads:
        folder = Path(f"/proc/{pid}/task/{thread}")
        lines = (folder / "status").read_text().splitlines()
        switches += sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)
        ticks += sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:13]))
    return switches, ticks


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("steps", [1, 99], ids=["within an epoch", "between epochs"])
def test_an_idle_loader_uses_no_cpu(steps, threads):
    older = thread_ids(os.getpid())
    batches = iter(hr.DataLoader(Rows(20), num_workers=2, persistent_workers=True, threads=threads))
    assert list(itertools.islice(batches, steps))
    pids = [os.getpid(), *(worker.pid for worker in batches._workers)]
    workers = set().union(*map(thread_ids, pids)) - older
    assert len(workers) >= 2

    def never_wakes():
        before = activity(workers)
        time.sleep(0.6)
        return activity(workers) == before

    wait_until(never_wakes, seconds=10)
