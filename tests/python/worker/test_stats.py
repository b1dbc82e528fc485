"""loader.stats(). A busy machine only makes things take longer, so times are bounded below by what
was slept, and above by the test's own clock."""

import dataclasses
import gc
import json
import os
import signal
import threading
import time
import weakref

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace as hr
from stats_support import Sleepy, collate_slowly, run, stats_after, total
from support import LARGE, Faulty, Filled, Rows, Stream, each, wait_until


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
