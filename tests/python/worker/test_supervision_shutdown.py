"""Orderly shutdown: workers may flush their files, quickly if idle, within a bound if not."""

import atexit
import contextlib
import functools
import gzip
import os
import signal
import subprocess
import threading
import time

import psutil
import pytest

import headrace as hr
from processes import (
    FOREVER,
    Program,
    Rows,
    Tally,
    block_holding_the_gil,
    call_alone,
    holdings,
    is_alive,
    loader_of,
    rows_of,
    sleep_forever,
    wait_until,
)


class LoggedRows(Rows):
    """Each worker notes its rows in a buffered file, which it never closes."""

    log = None

    def __init__(self, folder, opener=open, **options):
        super().__init__(**options)
        self.folder = folder
        self.opener = opener

    def __getitem__(self, index):
        if self.log is None:
            self.log = self.opener(self.folder / f"log-{os.getpid()}", "wt")
        print(index, file=self.log)
        return super().__getitem__(index)

    def logged(self):
        rows = []
        for path in self.folder.glob("log-*"):
            with self.opener(path, "rt") as log:
                rows += map(int, log)
        return sorted(rows)


@pytest.mark.parametrize("opener", [open, gzip.open], ids=["text", "gzip"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_have_flushed_their_files_when_the_epoch_ends(tmp_path, method, opener):
    dataset = LoggedRows(tmp_path, opener)
    list(loader_of(dataset, multiprocessing_context=method))
    assert dataset.logged() == list(range(32))


def test_workers_flush_their_files_when_the_epoch_is_abandoned(tmp_path):
    dataset = LoggedRows(tmp_path)
    next(iter(loader_of(dataset)))
    assert dataset.logged()[:4] == [0, 1, 2, 3]


def test_a_worker_that_is_held_up_in_a_sample_flushes_its_files_too(tmp_path):
    def hold_up():
        (tmp_path / "held").touch()
        sleep_forever()

    dataset = LoggedRows(tmp_path, mischief=hold_up, at={2})
    with loader_of(dataset, num_workers=1) as loader:
        _batches = iter(loader)
        assert wait_until((tmp_path / "held").exists)
    assert dataset.logged() == [0, 1, 2]


kept = []


def exit_without_closing(dataset):
    kept.append(loader_of(dataset, persistent_workers=True))
    list(kept[0])


def test_persistent_workers_flush_their_files_when_the_program_exits(tmp_path):
    dataset = LoggedRows(tmp_path)
    call_alone(tmp_path, exit_without_closing, dataset)
    assert dataset.logged() == list(range(32))


def print_here_and_in_workers():
    print("before the workers")
    atexit.register(print, "at exit")
    list(loader_of(Rows(4, functools.partial(print, "in a worker"))))


def test_output_of_workers_is_not_lost_nor_that_of_the_training_process_doubled(tmp_path):
    with Program(tmp_path, print_here_and_in_workers) as program:
        program.result()
    assert program.output().splitlines() == ["before the workers", *["in a worker"] * 4, "at exit"]


def test_a_workers_own_exit_handlers_run(tmp_path):
    exits = Tally(tmp_path / "exits")
    list(hr.DataLoader(Rows(), num_workers=2, worker_init_fn=lambda _: atexit.register(exits.add)))
    assert exits.count == 2


def test_workers_do_not_flush_what_the_training_process_has_buffered(tmp_path):
    with (tmp_path / "log").open("w") as log:
        log.write("once")
        list(loader_of(Rows()))
    assert (tmp_path / "log").read_text() == "once"


def quickest_shutdown():
    import torch  # noqa: F401  (a large process is slower to end)

    took = []
    for _ in range(10):
        loader = hr.DataLoader(Rows(), 4, num_workers=2, persistent_workers=True)
        list(loader)
        start = time.monotonic()
        loader.close()
        took.append(time.monotonic() - start)
    return min(took)


def test_idle_workers_are_shut_down_within_100_ms(tmp_path):
    assert call_alone(tmp_path, quickest_shutdown) < 0.1


def swallow_every_exception():
    while True:
        with contextlib.suppress(BaseException):
            sleep_forever()


def block_every_signal():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    sleep_forever()


def stop_itself():
    os.kill(os.getpid(), signal.SIGSTOP)


def hang_at_exit():
    atexit.register(sleep_forever)


def leave_a_thread_running():
    threading.Thread(target=sleep_forever).start()


def wait_for_a_child():
    subprocess.run(["sleep", str(FOREVER)], check=False)


OBSTRUCTIONS = [
    sleep_forever,
    block_holding_the_gil,
    swallow_every_exception,
    block_every_signal,
    stop_itself,
    hang_at_exit,
    leave_a_thread_running,
    wait_for_a_child,
]


def test_shutdown_has_one_bound_whatever_each_worker_is_doing(tmp_path):
    begun = Tally(tmp_path / "begun")

    def obstruct(worker):
        begun.add()
        OBSTRUCTIONS[worker]()

    before = holdings()
    others = set(psutil.Process().children(recursive=True))
    loader = hr.DataLoader(Rows(), num_workers=len(OBSTRUCTIONS), worker_init_fn=obstruct)
    batches = iter(loader)
    assert wait_until(lambda: begun.count == len(OBSTRUCTIONS))
    time.sleep(0.2)
    family = set(psutil.Process().children(recursive=True)) - others
    start = time.monotonic()
    loader.close()
    assert time.monotonic() - start < 9
    assert wait_until(lambda: not any(map(is_alive, family)))
    del batches
    assert holdings() == before


def exit_beside_a_thread_that_is_held_up():
    begun = threading.Event()
    kept.append(iter(loader_of(Rows(32, lambda: begun.set() or sleep_forever()), threads=True)))
    return begun.wait()


def test_a_worker_thread_that_is_held_up_does_not_keep_the_program_from_exiting(tmp_path):
    assert call_alone(tmp_path, exit_beside_a_thread_that_is_held_up)


def test_closing_from_another_thread_ends_a_wait_for_a_batch():
    loader = loader_of(Rows(32, sleep_forever))
    batches = iter(loader)
    (closer := threading.Timer(0.3, loader.close)).start()
    with pytest.raises(Exception, match="has been closed"):
        next(batches)
    closer.join()


def test_what_a_worker_started_is_gone_after_the_epoch(tmp_path):
    def start_a_child():
        (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", str(FOREVER)]).pid))

    assert rows_of(loader_of(Rows(32, start_a_child, at={0}))) == list(range(32))
    pid = int((tmp_path / "pid").read_text())
    assert wait_until(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))
