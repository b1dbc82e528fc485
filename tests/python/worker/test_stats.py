"""loader.stats(). A busy machine only makes things take longer, so times are bounded below by what
was slept, and above by the test's own clock."""

import contextlib
import dataclasses
import gc
import http.client
import itertools
import json
import mmap
import os
import signal
import threading
import time
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace as hr
from headrace import _core
from servers import FileServer
from support import LARGE, Faulty, Filled, Rows, Stream, each, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


class Sleepy(Rows):
    def __init__(self, length, usual=0.0, slow=()):
        super().__init__(length)
        self.usual = usual
        self.slow = dict(slow)

    def __getitem__(self, key):
        if seconds := self.slow.get(repr(key), self.usual):
            time.sleep(seconds)
        return 0


class Spinning(Rows):
    def __getitem__(self, index):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return index


class SlowToUnpack:
    def __reduce__(self):
        return time.sleep, (0.02,)


def collate_slowly(samples):
    time.sleep(0.02)
    return samples


def run(loader, step=0.0, batches=None):
    """Takes an epoch, or a part of one, and returns how long that took."""
    start = time.monotonic()
    for _ in itertools.islice(loader, batches):
        if step:
            time.sleep(step)
    return time.monotonic() - start


def stats_after(loader, step=0.0, epochs=1):
    with loader:
        for _ in range(epochs):
            run(loader, step)
        return loader.stats()


def total(stats, chore):
    return sum(getattr(worker, chore) for worker in stats.workers)


def slow_times(stats, key):
    return [sample.seconds for sample in stats.slowest if repr(sample.key) == repr(key)]


def test_a_new_loader_has_seen_nothing():
    stats = hr.Loader(Rows(4)).stats()
    assert isinstance(stats, hr.Stats)
    assert (stats.rows, stats.seconds, stats.waiting_share, stats.slab_bytes) == (0, 0, 0, 0)
    assert (stats.workers, stats.slowest, stats.bottleneck) == ([], [], "unknown")
    assert str(stats).endswith(stats.advice)
    assert stats.advice.startswith("There are too few batches")


@pytest.mark.parametrize("make", [hr.Loader, hr.DataLoader])
def test_figures_add_up_over_epochs_without_the_time_between(make, anywhere):
    dataset = Sleepy(7, 0.001, {"5": 0.03})
    loader = make(dataset, batch_size=4, collate_fn=collate_slowly, **anywhere)
    elapsed = run(loader, 0.005)
    time.sleep(0.05)
    elapsed += run(loader, 0.005)
    loader.close()
    stats = loader.stats()
    assert (stats.rows, stats.batches, total(stats, "batches")) == (14, 4, 4)
    assert 0.1 < stats.seconds <= elapsed
    assert stats.rows_per_second == pytest.approx(14 / stats.seconds)
    assert 0 < stats.waiting <= stats.seconds - 4 * 0.005
    assert stats.starting + stats.sampling + stats.unpacking <= stats.waiting
    assert total(stats, "fetching") > 2 * 0.035
    assert total(stats, "collating") > 4 * 0.0199
    assert len(stats.workers) == max(loader.num_workers, 1)
    for worker in stats.workers:
        whole = worker.starting + worker.fetching + worker.collating + worker.idle
        assert stats.seconds - 1e-6 <= whole <= elapsed
    assert sorted(sample.key for sample in stats.slowest) == list(range(7))
    assert slow_times(stats, 5)[0] > 0.029


def test_spawned_workers_report_too():
    # Its class is one that they can find without importing this module, and torch with it.
    loader = hr.Loader(range(16), 2, num_workers=1, multiprocessing_context="spawn")
    stats = stats_after(loader)
    (worker,) = stats.workers
    assert (stats.rows, worker.batches, stats.bottleneck) == (16, 8, "starting")
    assert 0 < worker.fetching + worker.collating < worker.starting < stats.seconds


def test_a_loader_of_pytorchs_keeps_figures_once_installed():
    loader = torch.utils.data.DataLoader(Sleepy(6, 0.001), batch_size=2)
    hr.install()
    try:
        assert loader.stats().rows == 0
        run(loader)
        run(loader)
        stats = loader.stats()
    finally:
        hr.uninstall()
    assert not hasattr(loader, "stats")
    assert (stats.rows, stats.batches) == (12, 6)
    assert stats.workers[0].fetching > 0.0119


def test_an_abandoned_iterator_does_not_run_the_clock_on(anywhere):
    with hr.Loader(Rows(100), 2, **anywhere) as loader:
        start = time.monotonic()
        abandoned = iter(loader)
        next(abandoned)
        elapsed = time.monotonic() - start
        before = loader.stats()
        time.sleep(0.05)
        assert (loader.stats().rows, loader.stats().seconds) == (2, before.seconds)
        elapsed += run(loader)
        assert before.seconds < loader.stats().seconds <= elapsed
        assert all(worker.idle <= elapsed for worker in loader.stats().workers)


@pytest.mark.parametrize("make", [hr.Loader, hr.DataLoader])
def test_a_stream_that_goes_on_across_epochs_pauses_between_them(make):
    with make(Stream(range(100)), 2, num_workers=1, batches_per_epoch=3) as loader:
        elapsed = run(loader)
        time.sleep(0.1)
        elapsed += run(loader)
        assert loader.stats().rows == 12
        assert loader.stats().seconds <= elapsed


def test_two_iterators_at_once_share_one_clock():
    loader = hr.Loader(Rows(4), num_workers=0)
    start = time.monotonic()  # zip makes the iterators, which starts the loader's clock
    run(zip(loader, loader, strict=True), 0.01)
    elapsed = time.monotonic() - start
    assert loader.stats().rows == 8
    assert 0.04 <= loader.stats().seconds <= elapsed


def test_a_streams_slowest_items_are_numbered_within_their_worker():
    samples = Sleepy(8, slow={"4": 0.05, "5": 0.05})
    stats = stats_after(hr.DataLoader(Stream(samples), 3, num_workers=2), epochs=2)
    assert stats.rows == 16
    slow = [(each.key, each.worker) for each in stats.slowest if each.seconds > 0.049]
    assert slow.count((2, 0)) == slow.count((2, 1)) == 1
    assert all(each.key < 4 for each in stats.slowest)


@each("key", {"text": "b", "tuple": ("b", 1), "dict": {"b": [1]}, "tensor": torch.tensor(3)})
def test_a_samplers_slow_key_is_listed_once_whatever_its_kind(key, num_workers):
    dataset = Sleepy(0, slow={repr(key): 0.01})
    loader = hr.DataLoader(dataset, batch_sampler=[["a", key], [key, "c"]], num_workers=num_workers)
    (seconds,) = slow_times(stats_after(loader), key)
    assert seconds > 0.0099


def test_a_slow_key_that_refers_to_its_loader_does_not_keep_it():
    class Key:
        pass

    key = Key()
    key.loader = hr.DataLoader(Sleepy(0, 0.001), sampler=[key])
    assert stats_after(key.loader).slowest[0].key is key
    reference = weakref.ref(key)
    del key
    gc.collect()
    assert reference() is None


def test_the_list_of_the_slowest_is_bounded_and_sorted():
    dataset = Sleepy(40, 0.0002, {"39": 0.1})
    stats = stats_after(hr.Loader(dataset, 20, num_workers=0))
    times = [sample.seconds for sample in stats.slowest]
    assert (len(times), times) == (8, sorted(times, reverse=True))
    assert slow_times(stats, 39)[0] > 0.099


def test_a_tables_loads_are_fetching_and_its_gathering_is_collating(tmp_path):
    def read_slowly(batch):
        time.sleep(0.01)
        return {"y": batch["x"]}

    data = pa.table({"x": range(64)})
    pq.write_table(data, tmp_path / "x.parquet", row_group_size=16)
    stats = stats_after(
        hr.Loader(hr.read_parquet(tmp_path / "x.parquet").map(read_slowly), 8, num_workers=2)
    )
    assert (stats.rows, total(stats, "batches"), stats.slowest) == (64, 8, [])
    assert total(stats, "fetching") > 0.039
    stats = stats_after(hr.Loader(hr.from_arrow(data).with_transform(collate_slowly), 32))
    assert total(stats, "collating") > 0.039
    assert total(stats, "fetching") == 0


def test_slabs_count_until_the_loader_and_its_batches_let_them_go(anywhere):
    loader = hr.DataLoader(Filled(40, LARGE), 2, **anywhere)
    held = list(loader)
    loader.close()
    size = sum(batch.nbytes for batch in held)
    assert size <= loader.stats().slab_bytes <= 2 * size
    del held
    wait_until(lambda: loader.stats().slab_bytes == 0)
    assert loader.stats().peak_slab_bytes >= size


def test_figures_outlast_a_dead_worker_and_leave_out_skipped_rows():
    loader = hr.DataLoader(Faulty(20, {3}), 2, num_workers=1, on_error="skip")
    batches = iter(loader)
    next(batches)
    os.kill(batches._workers[0].pid, signal.SIGKILL)
    with pytest.warns(RuntimeWarning, match="SIGKILL"):
        list(batches)
    stats = loader.stats()
    assert (stats.restarts, stats.skipped, stats.rows) == (1, [3], 19)
    assert [worker.batches for worker in stats.workers] == [10]


def test_another_thread_sees_a_wait_that_has_not_ended():
    class Gated(Rows):
        def __getitem__(self, index):
            return gate.wait()

    gate = threading.Event()
    loader = hr.Loader(Gated(2), num_workers=1, threads=True)
    loop = threading.Thread(target=run, args=(loader,))
    loop.start()
    try:
        wait_until(lambda: loader.stats().waiting > 0.05)
        assert loader.stats().rows == 0
    finally:
        gate.set()
        loop.join()
    assert loader.stats().rows == 2


@pytest.mark.parametrize("workers", [2, 9])
def test_it_prints_as_a_short_table_and_is_fit_for_json(workers):
    stats = stats_after(
        hr.Loader(Sleepy(1200, slow={"7": 0.002}), 100, num_workers=workers, threads=True)
    )
    lines = str(stats).splitlines()
    assert repr(stats) == str(stats)
    assert lines[0].startswith("rows      1,200 in 12 batches")
    assert lines[6].split() == ["worker", "batches", "starting", "fetching", "collating", "idle"]
    assert lines[7].startswith("0 " if workers == 2 else "mean of 9")
    assert " ".join(lines).endswith(stats.advice)
    figures = dataclasses.asdict(stats)
    assert json.loads(json.dumps(figures, allow_nan=False)) == figures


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
