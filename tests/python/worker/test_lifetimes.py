"""Loaders, iterators and workers: who keeps whom alive, and what other code may do with them."""

import concurrent.futures
import copy
import gc
import inspect
import multiprocessing
import os
import pickle
import threading
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from torch.utils import data

import headrace as hr
from support import (
    LARGE,
    SMALL,
    Filled,
    Noisy,
    Pids,
    Rows,
    Stream,
    as_lists,
    assert_same,
    each,
    seed_generators,
    wait_until,
)

IN_ORDER = [[row] for row in range(12)]

either_style = each("dataset", {"map": Rows(12), "stream": Stream(Rows(12))})
lasting_or_not = pytest.mark.parametrize("persistent_workers", [False, True])


def pids_of(batches):
    return [worker.pid for worker in batches._workers]


def are_gone(pids):
    assert pids
    return not any(map(psutil.pid_exists, pids))


def test_an_iterator_outlives_its_loader(anywhere):
    loader = hr.DataLoader(Rows(12), persistent_workers=anywhere["num_workers"] > 0, **anywhere)
    batches, alive = iter(loader), weakref.ref(loader)
    del loader
    gc.collect()
    assert alive() is None
    assert as_lists(batches) == IN_ORDER


def test_a_finished_iterator_stays_finished(anywhere):
    batches = iter(hr.DataLoader(Rows(12), **anywhere))
    assert as_lists(batches) == IN_ORDER
    assert list(batches) == list(batches) == []


@either_style
@each(
    "workers",
    {
        "inline": {},
        "processes": {"num_workers": 2},
        "persistent": {"num_workers": 2, "persistent_workers": True},
        "persistent thread": {"num_workers": 1, "persistent_workers": True, "threads": True},
    },
)
def test_iterators_of_one_loader_are_independent(dataset, workers):
    loader = hr.DataLoader(dataset, **workers)
    ahead = iter(loader)
    head = [next(ahead) for _ in range(5)]
    pairs = list(zip(loader, loader, strict=True))
    assert [as_lists(pair) for pair in pairs] == [[row, row] for row in IN_ORDER]
    assert as_lists([*head, *ahead]) == IN_ORDER


def test_a_stream_that_is_its_own_iterator_does_not_silently_serve_two():
    class Cursor(data.IterableDataset):
        def __iter__(self):
            self.rows = iter(range(12))
            return self

        def __next__(self):
            return next(self.rows)

    loader = hr.DataLoader(Cursor(), num_workers=1, persistent_workers=True)
    older = iter(loader)
    assert as_lists(loader) == IN_ORDER
    with pytest.raises(hr.DataError, match="its own iterator"):
        list(older)


def test_threads_can_share_an_iterator(anywhere):
    batches = iter(hr.DataLoader(Rows(300), **anywhere))
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        shares = list(threads.map(as_lists, [batches] * 3))
    assert sorted(row for share in shares for (row,) in share) == list(range(300))


def test_an_iterator_outlives_the_thread_that_made_it(anywhere):
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        batches = thread.submit(iter, hr.DataLoader(Rows(12), **anywhere)).result()
    assert as_lists(batches) == IN_ORDER


def test_a_dataset_may_use_a_loader_of_its_own(anywhere):
    class Sums(Rows):
        def __getitem__(self, index):
            return sum(hr.DataLoader(Rows(index + 1), batch_size=None))

    assert as_lists(hr.DataLoader(Sums(4), 2, **anywhere)) == [[0, 1], [3, 6]]


def test_workers_end_with_their_epoch():
    batches = iter(hr.DataLoader(Pids(4), num_workers=2))
    pids = pids_of(batches)
    assert [int(batch) for batch in batches] == pids * 2
    assert are_gone(pids)


def test_workers_end_with_an_abandoned_iterator():
    loader = hr.DataLoader(Rows(99), num_workers=2)
    batches = iter(loader)
    pids, kept = pids_of(batches), next(batches)
    del batches
    assert are_gone(pids)
    assert kept == 0


def test_persistent_workers_stay_until_their_loader_goes():
    loader = hr.DataLoader(Pids(2), num_workers=2, persistent_workers=True)
    pids = [int(batch) for batch in loader]
    assert [int(batch) for batch in loader] == pids
    del loader
    assert are_gone(pids)


def test_forgetting_the_loaders_iterator_ends_persistent_workers():
    loader = hr.DataLoader(Pids(2), num_workers=2, persistent_workers=True)
    pids = [int(batch) for batch in loader]
    loader._iterator = None
    assert are_gone(pids)
    assert len(list(loader)) == 2


def test_an_iterator_in_a_cycle_with_its_collate_fn_is_collected(anywhere):
    class Trainer:
        def __init__(self):
            self.batches = iter(hr.DataLoader(Rows(99), collate_fn=self.collate, **anywhere))
            next(self.batches)

        def collate(self, rows):
            return rows

    alive = weakref.ref(Trainer())

    def is_collected():
        gc.collect()
        return alive() is None

    wait_until(is_collected, seconds=5)


def test_epochs_leave_no_threads_or_descriptors(anywhere):
    def resources():
        return psutil.Process().num_threads(), psutil.Process().num_fds()

    def load():
        for epoch in range(6):
            loader = hr.DataLoader(Rows(12), **anywhere)
            assert list(loader) if epoch % 2 else next(iter(loader)) == 0

    load()
    gc.collect()
    threads, descriptors = resources()
    load()
    assert resources()[0] <= threads
    assert resources()[1] <= descriptors


def test_worker_processes_need_no_thread_in_the_training_process():
    before = {thread.id for thread in psutil.Process().threads()}
    batches = iter(hr.DataLoader(Rows(12), num_workers=2))
    next(batches)
    assert {thread.id for thread in psutil.Process().threads()} <= before


@lasting_or_not
def test_closing_ends_the_workers_of_every_iterator(persistent_workers):
    with hr.DataLoader(Rows(99), num_workers=2, persistent_workers=persistent_workers) as loader:
        iterators = [iter(loader), iter(loader)]
        pids = [pid for batches in iterators for pid in pids_of(batches)]
    assert are_gone(pids)


def test_an_iterator_of_a_closed_loader_says_so_rather_than_lose_rows(anywhere):
    loader = hr.DataLoader(Rows(99), **anywhere)
    batches = iter(loader)
    loader.close()
    with pytest.raises(hr.Error, match=r"closed|stopped"):
        list(batches)


def test_a_closed_loader_can_be_closed_and_used_again(anywhere):
    loader = hr.DataLoader(Rows(12), persistent_workers=anywhere["num_workers"] > 0, **anywhere)
    for _ in range(2):
        loader.close()
        loader.close()
        assert as_lists(loader) == IN_ORDER


@lasting_or_not
def test_workers_can_be_inspected_and_shut_down_as_torchs(persistent_workers):
    loader = hr.DataLoader(Rows(12), num_workers=2, persistent_workers=persistent_workers)
    batches = iter(loader)
    workers = batches._workers
    next(batches), next(batches)  # a worker that is still starting would be killed
    workers[0].join(0.01)
    assert [(worker.is_alive(), worker.exitcode) for worker in workers] == [(True, None)] * 2

    batches._shutdown_workers()
    batches._shutdown_workers()
    for worker in workers:
        worker.terminate()
        worker.join()
    assert [(worker.is_alive(), worker.exitcode) for worker in workers] == [(False, 0)] * 2
    assert list(batches) == []
    assert as_lists(loader) == IN_ORDER


def pickled(loader):
    return pickle.loads(pickle.dumps(loader))


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
@pytest.mark.parametrize("loader_type", [hr.DataLoader, hr.Loader])
def test_a_copy_of_a_running_loader_has_workers_of_its_own(loader_type, duplicate):
    loader = loader_type(Stream(Pids(2)), num_workers=2, persistent_workers=True)
    pids = as_lists(loader)
    with duplicate(loader) as twin:
        assert type(twin) is loader_type
        assert not any(pid in pids for pid in as_lists(twin))
    assert as_lists(loader) == pids


@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy])
def test_a_copy_of_a_loader_goes_on_with_the_same_order(duplicate):
    loader = hr.DataLoader(Rows(12), 3, shuffle=True, generator=torch.Generator())
    first = as_lists(loader)
    assert as_lists(duplicate(loader)) == as_lists(loader) != first


def test_an_iterator_cannot_be_pickled():
    with pytest.raises(NotImplementedError, match="cannot be pickled"):
        pickle.dumps(iter(hr.DataLoader(Rows(1))))


def test_a_forked_child_can_use_a_loader_that_is_running(anywhere):
    loader = hr.DataLoader(Rows(12), persistent_workers=anywhere["num_workers"] > 0, **anywhere)
    batches = iter(loader)
    first = next(batches)

    def run_an_epoch():
        assert as_lists(loader) == IN_ORDER
        loader.close()

    child = multiprocessing.get_context("fork").Process(target=run_an_epoch)
    child.start()
    child.join()
    assert child.exitcode == 0
    assert as_lists([first, *batches]) == IN_ORDER


def test_the_types_are_those_that_frameworks_look_for():
    loader = hr.DataLoader[int](Rows(4), 2, shuffle=True)
    assert isinstance(loader, data.DataLoader)
    assert isinstance(iter(loader), data.dataloader._BaseDataLoaderIter)
    assert type(loader.sampler) is data.RandomSampler
    assert type(loader.batch_sampler) is data.BatchSampler
    assert loader.collate_fn is data.default_collate


def test_a_loader_can_be_rebuilt_from_its_signature_and_attributes():
    loader = hr.DataLoader(Rows(12), num_workers=2, retries=5, on_error="skip", threads=True)
    names = inspect.signature(hr.DataLoader).parameters.keys() - {"shuffle", "batch_sampler"}
    rebuilt = hr.DataLoader(**{name: getattr(loader, name) for name in names})
    assert (rebuilt.retries, rebuilt.on_error, rebuilt.threads) == (5, "skip", True)
    assert as_lists(rebuilt) == IN_ORDER


def test_attributes_that_are_set_afterwards_count_from_the_next_epoch():
    loader = hr.DataLoader(Pids(1))
    assert as_lists(loader) == [[os.getpid()]]
    loader.num_workers = 1
    loader.worker_init_fn = lambda _: setattr(threading.current_thread(), "name", "initialised")
    loader.collate_fn = lambda pids: (pids == [os.getppid()], threading.current_thread().name)
    assert list(loader) == [(False, "initialised")]


def test_a_subclass_can_keep_one_iterator_over_a_repeating_sampler(num_workers):
    """As the loaders of timm and YOLO do."""

    class Repeating:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    def epochs(base):
        class Endless(base):
            def __init__(self, *arguments, **options):
                super().__init__(*arguments, **options)
                self._DataLoader__initialized = False
                self.batch_sampler = Repeating(self.batch_sampler)
                self.iterator = super().__iter__()

            def __iter__(self):
                return (next(self.iterator) for _ in range(len(self.batch_sampler.sampler)))

        seed_generators(7)
        loader = Endless(Noisy(9), 4, shuffle=True, num_workers=num_workers)
        return [list(loader), list(loader)]

    assert_same(epochs(hr.DataLoader), epochs(data.DataLoader))


def test_a_subclass_can_bring_its_own_collation_and_arguments(num_workers):
    class Scaling(hr.DataLoader):
        def __init__(self, dataset, factor, **options):
            self.factor = factor
            super().__init__(dataset, collate_fn=self.collate, **options)

        def collate(self, rows):
            return torch.tensor(rows) * self.factor

    assert as_lists(Scaling(Rows(3), 10, batch_size=2, num_workers=num_workers)) == [[0, 10], [20]]


def test_the_profiler_sees_each_batch():
    with torch.autograd.profiler.profile() as profile:
        assert as_lists(hr.DataLoader(Rows(12))) == IN_ORDER
    names = [event.name for event in profile.function_events]
    assert sum(name.startswith("enumerate(DataLoader)") for name in names) >= 12


def _share(tensor):
    tensor.share_memory_()


def _send(tensor):
    pickle.loads(ForkingPickler.dumps(tensor))


@pytest.mark.parametrize("move", [_share, _send])
@pytest.mark.parametrize("width", [SMALL, LARGE])
@pytest.mark.parametrize("is_table", [False, True])
def test_a_numpy_view_outlives_the_sharing_of_its_batch(anywhere, is_table, width, move):
    dataset = Filled(64, width)
    if is_table:
        values = np.repeat(np.arange(64, dtype=np.float32), width)
        dataset = hr.from_arrow(pa.table({"x": pa.FixedSizeListArray.from_arrays(values, width)}))
    views = []
    for batch in hr.DataLoader(dataset, 2, **anywhere):
        tensor = batch["x"] if is_table else batch
        views.append(tensor[0].numpy())
        move(tensor)
    assert [set(view.tolist()) for view in views] == [{row} for row in range(0, 64, 2)]
