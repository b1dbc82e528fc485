"""The bottleneck that loader.stats() names, and its advice."""

import contextlib
import http.client
import mmap
import os
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import _core
from servers import FileServer
from stats_support import Sleepy, SlowToUnpack, Spinning, collate_slowly, stats_after, total
from support import Rows


def advice_of(stats):
    """Its kind. A failing comparison then shows the table."""
    print(stats)
    return stats.bottleneck


def test_a_loop_that_hardly_waits_is_told_so():
    loader = hr.Loader(Rows(1000), num_workers=0)
    for _ in loader:
        time.sleep(0.02)
        if loader.stats().batches >= 8 and loader.stats().waiting_share < 0.05:
            break
    assert advice_of(loader.stats()) == "none"
    assert "not the bottleneck" in loader.stats().advice


@pytest.mark.parametrize("workers", [0, 2])
def test_workers_that_sleep_could_be_more(workers):
    stats = stats_after(
        hr.Loader(
            Sleepy(8, 0.05), num_workers=workers, threads=True, persistent_workers=bool(workers)
        )
    )
    assert advice_of(stats) == "workers"
    assert stats.on_cpu < total(stats, "fetching") / 4


@contextlib.contextmanager
def one_cpu():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cpus)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


with_two_cpus = pytest.mark.skipif(_core.usable_cpus() < 2, reason="needs two CPUs")


def test_workers_that_spin_use_up_the_cpus():
    cpus = _core.usable_cpus()
    stats = stats_after(hr.Loader(Spinning(32 * cpus), 4, num_workers=cpus + 1))
    assert (advice_of(stats), stats.worker_cpus) == ("cpus", len(os.sched_getaffinity(0)))
    assert stats.on_cpu > 32 * cpus * 0.004
    assert stats.storage < stats.on_cpu / 2


@with_two_cpus
@pytest.mark.parametrize("threads", [False, True])
def test_workers_that_a_library_confines_to_one_cpu_are_named(threads):
    class Confining(Spinning):
        def __getitem__(self, index):
            os.sched_setaffinity(0, {cpu})
            return super().__getitem__(index)

    cpu = max(os.sched_getaffinity(0))
    stats = stats_after(hr.Loader(Confining(48), 4, num_workers=2, threads=threads))
    assert (advice_of(stats), stats.worker_cpus) == ("affinity", 1)
    assert "sched_setaffinity in each worker" in stats.advice


@with_two_cpus
@pytest.mark.parametrize("workers", [None, 2])
def test_workers_that_inherit_one_cpu_from_the_training_thread_are_named(workers):
    with one_cpu():
        stats = stats_after(hr.Loader(Spinning(48), 4, num_workers=workers))
        assert len(os.sched_getaffinity(0)) == 1
    assert (advice_of(stats), stats.cpus) == ("affinity", 1)
    assert "the training thread's CPU affinity" in stats.advice


@with_two_cpus
def test_a_cpu_for_each_worker_is_no_confinement():
    cpus = sorted(os.sched_getaffinity(0))
    pin = lambda worker: os.sched_setaffinity(0, {cpus[worker]})  # noqa: E731
    stats = stats_after(hr.DataLoader(Spinning(48), 4, num_workers=2, worker_init_fn=pin))
    assert stats.worker_cpus == 2
    assert advice_of(stats) != "affinity"


@with_two_cpus
def test_one_cpu_is_enough_for_workers_that_sleep():
    with one_cpu():
        stats = stats_after(hr.Loader(Sleepy(8, 0.05), num_workers=2, threads=True))
    assert advice_of(stats) == "workers"


class Lengths:
    def __init__(self, items, scratch=0):
        self.items = items
        self.scratch = scratch

    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.011)  # a worker measures every 20 ms
        if self.scratch:
            with mmap.mmap(-1, self.scratch, mmap.MAP_PRIVATE) as pages:
                pages.write(bytes(self.scratch))
        share = len(self.items) // len(self)
        return sum(map(len, self.items[index * share : (index + 1) * share]))


def test_workers_that_copy_a_list_of_objects_are_named(forking):
    items = [bytes(400) + b"." for _ in range(400_000)]  # 170 MiB
    stats = stats_after(hr.Loader(Lengths(items), num_workers=2))
    assert 100 << 20 < stats.private_bytes < 250 << 20
    assert "list or dict of Python objects" in stats.advice
    assert "hr.from_arrow" in stats.advice
    assert stats_after(hr.Loader(Lengths(items), num_workers=2, threads=True)).private_bytes == 0


@pytest.mark.parametrize("scratch", [0, 8 << 20])
def test_arrays_and_scratch_memory_are_not_copies(scratch, forking):
    items = np.ones((4000, 30_000), np.uint8)
    stats = stats_after(hr.Loader(Lengths(items, scratch), num_workers=2))
    assert stats.private_bytes < 60 << 20
    assert "private" not in stats.advice


class Files(Rows):
    """Reads a file, which takes as long as it would on a slow file system."""

    def __init__(self, path, latency):
        super().__init__(16)
        self.path = path
        self.latency = latency
        path.write_bytes(bytes(4096))

    def __getitem__(self, index):
        end = time.thread_time() + 0.005
        while not self.latency and time.thread_time() < end:
            pass
        time.sleep(self.latency)
        return len(self.path.read_bytes())


def test_a_dataset_that_waits_for_its_files_is_named(anywhere, tmp_path):
    stats = stats_after(hr.Loader(Files(tmp_path / "file", 0.03), **anywhere))
    assert advice_of(stats) == "storage"
    assert 16 * 0.02 < stats.storage <= total(stats, "fetching") + total(stats, "collating")
    assert "faster local disk" in stats.advice


def test_a_dataset_that_computes_on_its_files_does_not_wait_for_storage(anywhere, tmp_path):
    stats = stats_after(hr.Loader(Files(tmp_path / "file", 0), **anywhere))
    assert advice_of(stats) != "storage"


def test_a_dataset_that_waits_for_a_server_is_told_to_add_workers(tmp_path):
    class Remote(Rows):
        def __getitem__(self, index):
            with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as to:
                to.request("GET", "/file")
                return len(to.getresponse().read())

    (tmp_path / "file").write_bytes(bytes(4096))
    with FileServer(tmp_path, latency=0.05) as server:
        url = server.url
        stats = stats_after(hr.Loader(Remote(8), num_workers=0))
    assert "storage" in stats.advice
    assert "add workers" in stats.advice


def test_a_remote_tables_loads_are_storage_and_a_local_ones_are_not(tmp_path):
    values = np.random.default_rng(0).random(40_000)
    for part in range(10):
        pq.write_table(pa.table({"x": values}), tmp_path / f"{part}.parquet")
    with FileServer(tmp_path) as server:
        table = hr.read_parquet([f"{server.url}/{part}.parquet" for part in range(10)])
        server.latency = 0.8
        stats = stats_after(hr.Loader(table, 20_000, num_workers=2))
    assert advice_of(stats) == "storage"
    stats = stats_after(hr.Loader(hr.read_parquet(tmp_path), 100, num_workers=2))
    assert advice_of(stats) != "storage"


class SlowToCopy:
    def __init__(self, _samples):
        pass

    def to(self, _device):
        time.sleep(0.02)
        return self


def test_a_slow_copy_to_the_device_is_named(anywhere):
    stats = stats_after(hr.DataLoader(Rows(16), collate_fn=SlowToCopy, device="meta", **anywhere))
    assert advice_of(stats) == "copying"
    assert 0.2 < stats.copying <= stats.waiting <= stats.seconds
    assert "copying" in str(stats).splitlines()[1]


def test_slow_unpacking_ahead_is_not_taken_for_a_slow_copy():
    options = {"num_workers": 1, "collate_fn": lambda _: SlowToUnpack(), "device": "meta"}
    assert advice_of(stats_after(hr.DataLoader(Rows(16), **options))) == "unpacking"


def test_threads_that_take_turns_at_a_lock_are_told_so():
    class Locked(Spinning):
        def __getitems__(self, indices):
            with lock:
                return [self[index] for index in indices]

    lock = threading.Lock()
    stats = stats_after(hr.Loader(Locked(48), 6, num_workers=3, threads=True))
    assert advice_of(stats) == ("lock" if stats.cpus > 1 else "cpus")
    assert stats.slowest == []  # samples that are fetched together have no times of their own


def test_slow_collation_is_named():
    stats = stats_after(hr.Loader(Rows(8), num_workers=0, collate_fn=collate_slowly))
    assert advice_of(stats) == "collating"


def test_a_few_slow_samples_are_named():
    dataset = Sleepy(40, 0.0002, {"3": 0.25, "17": 0.25})
    stats = stats_after(hr.Loader(dataset, 4, num_workers=0))
    assert advice_of(stats) == "slow samples"
    assert {sample.key for sample in stats.slowest[:2]} == {3, 17}
    assert stats.outliers >= 2
    assert stats.outlier_seconds > 0.49


def test_slow_unpacking_is_named():
    loader = hr.Loader(Rows(20), num_workers=1, collate_fn=lambda _: SlowToUnpack())
    stats = stats_after(loader)
    assert advice_of(stats) == "unpacking"
    assert stats.unpacking >= 20 * 0.02


def test_a_slow_sampler_is_named():
    sampler = (time.sleep(0.03) or index for index in range(8))
    stats = stats_after(hr.DataLoader(Rows(8), sampler=sampler, num_workers=1, threads=True))
    assert advice_of(stats) == "sampler"
    assert stats.sampling >= 8 * 0.03


def test_workers_that_idle_while_the_loop_waits_need_more_to_do():
    dataset = Sleepy(32, slow={repr(index): 0.06 for index in range(0, 32, 4)})
    stats = stats_after(hr.DataLoader(dataset, num_workers=4))
    assert advice_of(stats) == "prefetch"
    assert stats.workers[1].idle > stats.workers[0].idle + 0.2


def test_short_epochs_call_for_persistent_workers():
    loader = hr.DataLoader(Rows(4), num_workers=1, worker_init_fn=lambda _: time.sleep(0.15))
    stats = stats_after(loader, epochs=2)
    assert advice_of(stats) == "starting"
    assert "persistent_workers" in stats.advice
    assert stats.workers[0].starting >= 0.3
