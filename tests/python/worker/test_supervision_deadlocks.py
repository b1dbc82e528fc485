"""Workers that a fork has left without their library's threads; and slow ones, which are fine."""

import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from processes import (
    ResumableStream,
    Rows,
    Stream,
    Tally,
    call_alone,
    die,
    hearing,
    holdings,
    loader_of,
    rows_of,
    run_epoch,
)

EVERY_ROW = list(range(32))
THIS_MODULE = sys.modules[__name__]

# Stands for a native library: once it has been used, it waits for a thread that no fork has.
library = ThreadPoolExecutor(1)

# Set at run time, and so lost on a clean interpreter.
offset = 0
scale = 1
user = None


def use_the_library(*_):
    library.submit(int).result()


@pytest.fixture
def used_library(monkeypatch):
    with ThreadPoolExecutor(1) as fresh:
        monkeypatch.setattr(THIS_MODULE, "library", fresh)
        use_the_library()
        yield


needs_threads = pytest.mark.usefixtures("used_library")


class Pids(Rows):
    """Notes which processes have fetched its last row."""

    def __init__(self, folder, mischief):
        super().__init__(32, mischief)
        self.path = folder / "pids"

    def __getitem__(self, index):
        row = super().__getitem__(index)
        if index == 31:
            self.path.write_text(str(os.getpid()))
        return row

    def ran_here(self):
        return int(self.path.read_text()) == os.getpid()


@needs_threads
def test_a_deadlock_is_recognised_within_two_seconds():
    took = []
    for _ in range(3):  # the quickest, since a busy machine only adds to it
        start = time.monotonic()
        with pytest.raises(hr.WorkerError, match="deadlocked"):
            next(iter(loader_of(Rows(32, use_the_library), num_workers=1, retries=0)))
        took.append(time.monotonic() - start)
    assert min(took) < 2


@needs_threads
def test_deadlocked_workers_give_way_to_clean_interpreters_with_one_warning(tmp_path):
    dataset = Pids(tmp_path, use_the_library)
    before = holdings()
    with loader_of(dataset, num_workers=3) as loader:
        rows, [warning] = run_epoch(loader)
    assert rows == EVERY_ROW
    assert "deadlocked" in warning
    assert "clean interpreters" in warning
    assert not dataset.ran_here()
    assert holdings() == before


@needs_threads
def test_a_dataset_with_a_handle_that_cannot_be_pickled_is_fetched_inline(tmp_path):
    dataset = Pids(tmp_path, use_the_library)
    dataset.connection = sqlite3.connect(":memory:")
    rows, [warning] = run_epoch(hr.DataLoader(dataset, 4, num_workers=2))
    dataset.connection.close()
    assert rows == EVERY_ROW
    assert "pickle" in warning
    assert "training process" in warning
    assert dataset.ran_here()


@needs_threads
@pytest.mark.parametrize("handle", [None, threading.Lock()], ids=["clean", "inline"])
@pytest.mark.parametrize("persistent", [False, True])
def test_the_remedy_is_remembered_for_later_epochs(handle, persistent):
    dataset = Rows(32, use_the_library)
    dataset.handle = handle
    with loader_of(dataset, persistent_workers=persistent) as loader:
        run_epoch(loader)
        restarts = loader.stats().restarts
        assert run_epoch(loader) == (EVERY_ROW, [])
        assert loader.stats().restarts == restarts


class ConfiguredRows(Rows):
    def __getitem__(self, index):
        return super().__getitem__(index) * scale + offset


@needs_threads
def test_a_clean_worker_that_lacks_run_time_state_is_not_trusted(monkeypatch):
    monkeypatch.setattr(THIS_MODULE, "offset", 1000)
    rows, [warning] = run_epoch(loader_of(ConfiguredRows(32, use_the_library)))
    assert rows == [row + 1000 for row in EVERY_ROW]
    assert "differs" in warning


@needs_threads
def test_a_clean_worker_is_not_trusted_for_one_sample_that_the_state_does_not_touch(monkeypatch):
    monkeypatch.setattr(THIS_MODULE, "scale", 10)  # row 0 is 0 at any scale
    rows, _ = run_epoch(loader_of(ConfiguredRows(32, use_the_library), num_workers=1))
    assert rows == [row * 10 for row in EVERY_ROW]


def collate_with_offset(samples):
    return [sample + offset for sample in samples]


@needs_threads
def test_a_clean_worker_whose_collate_fn_lacks_run_time_state_is_not_trusted(monkeypatch):
    monkeypatch.setattr(THIS_MODULE, "offset", 1000)
    rows, _ = run_epoch(loader_of(Rows(32, use_the_library), collate_fn=collate_with_offset))
    assert rows == [row + 1000 for row in EVERY_ROW]


@needs_threads
def test_a_clean_worker_is_checked_again_when_the_state_has_changed(monkeypatch):
    loader = loader_of(ConfiguredRows(32, use_the_library))
    assert run_epoch(loader)[0] == EVERY_ROW
    monkeypatch.setattr(THIS_MODULE, "offset", 1000)
    assert run_epoch(loader)[0] == [row + 1000 for row in EVERY_ROW]


def crash_in_a_fork():
    if user not in (None, os.getpid()):
        die("segfault")


def test_workers_that_crash_only_when_forked_give_way_to_clean_interpreters(tmp_path, monkeypatch):
    monkeypatch.setattr(THIS_MODULE, "user", os.getpid())
    dataset = Pids(tmp_path, crash_in_a_fork)
    rows, [warning] = run_epoch(loader_of(dataset))
    assert rows == EVERY_ROW
    assert "SIGSEGV" in warning
    assert not dataset.ran_here()


def test_a_crash_never_leads_to_fetching_inline(monkeypatch):
    monkeypatch.setattr(THIS_MODULE, "user", os.getpid())
    dataset = Rows(32, crash_in_a_fork)
    dataset.handle = threading.Lock()
    with hearing(), pytest.raises(hr.WorkerError, match="SIGSEGV"):
        list(loader_of(dataset))


@needs_threads
def test_a_deadlock_in_collate_fn_is_recovered():
    def collate(samples):
        use_the_library()
        return samples

    rows, heard = run_epoch(loader_of(Rows(), collate_fn=collate))
    assert (rows, len(heard)) == (EVERY_ROW, 1)


@needs_threads
def test_a_deadlock_in_worker_init_fn_is_recovered():
    dataset = Rows()
    dataset.handle = threading.Lock()
    loader = hr.DataLoader(dataset, 4, num_workers=2, worker_init_fn=use_the_library)
    rows, [warning] = run_epoch(loader)
    assert rows == EVERY_ROW
    assert "while starting" in warning


@needs_threads
def test_a_deadlock_late_in_the_epoch_is_recovered_under_skipping_too():
    loader = loader_of(Rows(32, use_the_library, at={21}), on_error="skip")
    rows, heard = run_epoch(loader)
    assert (rows, len(heard)) == (EVERY_ROW, 1)
    assert loader.stats().skipped == []


class OwnIterator(Stream):
    position = 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == len(self.share()):
            raise StopIteration
        self.position += 1
        return self.rows[self.share()[self.position - 1]]


@needs_threads
@pytest.mark.parametrize("kind", [Stream, ResumableStream, OwnIterator])
@pytest.mark.parametrize("handle", [None, threading.Lock()], ids=["clean", "inline"])
def test_a_deadlocked_stream_gives_every_row_once(kind, handle):
    stream = kind(Rows(32, use_the_library))
    stream.handle = handle
    rows, heard = run_epoch(loader_of(stream))
    assert (sorted(rows), len(heard)) == (EVERY_ROW, 1)


@needs_threads
@pytest.mark.parametrize("handle", [None, threading.Lock()], ids=["clean", "inline"])
def test_a_stream_with_a_state_is_resumed_after_a_late_deadlock(handle):
    stream = ResumableStream(Rows(32, use_the_library, at={21}))
    stream.handle = handle
    rows, heard = run_epoch(loader_of(stream))
    assert (sorted(rows), len(heard)) == (EVERY_ROW, 1)


class Lines:
    """Each worker reads the whole of a file that was opened beforehand, and keeps its share."""

    def __init__(self, file):
        self.file = file

    def __iter__(self):
        use_the_library()
        worker = hr.worker_info()
        self.file.seek(0)
        for number, line in enumerate(self.file):
            if number % worker.num_workers == worker.id:
                yield int(line)


@needs_threads
def test_deadlocked_streams_that_share_an_open_file_give_every_row_once(tmp_path):
    (tmp_path / "lines").write_text("\n".join(map(str, EVERY_ROW)))
    with (tmp_path / "lines").open("rb") as file:
        rows, _ = run_epoch(loader_of(Lines(file)))
    assert sorted(rows) == EVERY_ROW


@needs_threads
def test_inline_streams_keep_the_shares_that_worker_init_fn_gave_them():
    import torch

    class Span(torch.utils.data.IterableDataset):
        rows = range(32)

        def __iter__(self):
            use_the_library()
            torch.rand(1)
            yield from self.rows

    def narrow(worker):
        dataset = torch.utils.data.get_worker_info().dataset
        dataset.rows = dataset.rows[worker::2]

    stream = Span()
    stream.handle = threading.Lock()
    batches = iter(hr.DataLoader(stream, 4, num_workers=2, worker_init_fn=narrow))
    state = torch.get_rng_state()
    assert sorted(run_epoch(batches)[0]) == EVERY_ROW
    assert stream.rows == range(32)
    assert torch.utils.data.get_worker_info() is None
    assert torch.equal(torch.get_rng_state(), state)


def lock_twice():
    lock = threading.Lock()
    with lock, lock:
        pass


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_sample_that_deadlocks_anywhere_is_named_with_its_stack(method):
    loader = loader_of(Rows(32, lock_twice, at={13}), multiprocessing_context=method)
    with pytest.raises(hr.WorkerError, match=r"(?s)deadlocked.*index 13.*in lock_twice"):
        list(loader)


def test_a_sample_that_deadlocks_anywhere_can_be_skipped():
    loader = loader_of(Rows(32, lock_twice, at={13}), on_error="skip")
    rows, _ = run_epoch(loader)
    assert rows == [row for row in EVERY_ROW if row != 13]
    assert loader.stats().skipped == [13]


def epoch_after_a_fork_handler_that_deadlocks():
    os.register_at_fork(after_in_child=lock_twice)
    return run_epoch(loader_of(Rows()))


def test_a_deadlock_in_a_fork_handler_is_recovered(tmp_path):
    rows, heard = call_alone(tmp_path, epoch_after_a_fork_handler_that_deadlocks)
    assert (rows, len(heard)) == (EVERY_ROW, 1)


SLOW = 2.5  # longer than it takes to recognise a deadlock


def wait_for_a_sleeping_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, SLOW).result()


def wait_for_a_timer():
    done = threading.Event()
    threading.Timer(SLOW, done.set).start()
    done.wait()


def wait_with_a_timeout():
    threading.Event().wait(SLOW)


def wait_for_a_command():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(subprocess.run, ["sleep", str(SLOW)], check=True).result()


def wait_for_an_alarm():
    done = threading.Event()
    signal.signal(signal.SIGALRM, lambda *_: done.set())
    signal.setitimer(signal.ITIMER_REAL, SLOW)
    done.wait()


def wait_for_a_signal_from_a_child():
    done = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: done.set())
    with subprocess.Popen(["sh", "-c", f"sleep {SLOW}; kill -USR1 {os.getpid()}"]):
        done.wait()


def wait_for_another_process():
    gate = multiprocessing.get_context("fork").Semaphore(0)
    if os.fork() == 0:
        time.sleep(SLOW)
        gate.release()
        os._exit(0)
    gate.acquire()


SLOW_WAYS = [
    wait_for_a_sleeping_thread,
    wait_for_a_timer,
    wait_with_a_timeout,
    wait_for_a_command,
    wait_for_an_alarm,
    wait_for_a_signal_from_a_child,
    wait_for_another_process,
]


class SlowRows(Rows):
    def __init__(self, folder):
        super().__init__(len(SLOW_WAYS))
        self.starts = {way.__name__: Tally(folder / way.__name__) for way in SLOW_WAYS}

    def __getitem__(self, index):
        way = SLOW_WAYS[index]
        if self.starts[way.__name__].add() == 1:
            way()
        return index


def test_slow_samples_are_not_mistaken_for_stuck_ones(tmp_path):
    dataset = SlowRows(tmp_path)
    with hearing():
        rows = rows_of(loader_of(dataset, batch_size=1, num_workers=len(dataset)))
    assert rows == list(range(len(dataset)))
    assert [name for name, starts in dataset.starts.items() if starts.count != 1] == []
