"""Timed loops on a thread that the fork left behind; and slow samples, which look much the same.

Some cases also run with as little of /proc as gVisor has.
"""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import itertools
import logging
import multiprocessing
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import headrace as hr
from processes import Rows, Stream, Tally, call_alone, loader_of, rows_of, run_epoch

TICK = 0.2
SLOW = 4  # longer than it takes to recognise any deadlock
AS_IN_GVISOR = "syscall switches signals"
FORK = {"multiprocessing_context": "fork"}


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "sparse_proc.so"
    source = Path(__file__).with_name("sparse_proc.c")
    subprocess.run(
        ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True
    )
    return library


@pytest.fixture
def hide(shim, monkeypatch):
    """Hides parts of /proc from the programs that the test starts."""

    def hide(parts):
        if parts:
            monkeypatch.setenv("LD_PRELOAD", str(shim))
            monkeypatch.setenv("HIDDEN_IN_PROC", parts)

    return hide


def start(target, *arguments):
    threading.Thread(target=target, args=arguments, daemon=True).start()


# Each of these starts a thread, and returns a function that needs it.


def executor():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()

    def use():
        future = pool.submit(int)
        while True:
            with contextlib.suppress(TimeoutError):
                return future.result(TICK)

    return use


def executor_with_a_distant_deadline():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()

    def use():
        futures, deadline = [pool.submit(int)], time.monotonic() + 3600
        while concurrent.futures.wait(futures, TICK).not_done:
            assert time.monotonic() < deadline

    return use


def executor_polled_with_sleep():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()

    def use():
        future = pool.submit(int)
        while not future.done():
            time.sleep(0.01)

    return use


def executor_without_a_timeout():
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()
    return lambda: pool.submit(int).result()


def executor_behind_a_thread_of_the_workers():
    inner = executor()

    def use():
        with ThreadPoolExecutor(1) as own:
            own.submit(inner).result()

    return use


def event_loop():
    loop = asyncio.new_event_loop()
    start(loop.run_forever)

    def use():
        done = threading.Event()
        loop.call_soon_threadsafe(done.set)
        for _ in range(1_000_000):
            if done.wait(TICK):
                break

    return use


def fsspec_loop():
    from fsspec import asyn

    loop = asyn.get_loop()
    return lambda: asyn.sync(loop, asyncio.sleep, 0)


def server(kind):
    requests, answers = kind(), kind()

    def serve():
        while True:
            answers.put(requests.get())

    def use():
        requests.put(1)
        while True:
            try:
                return answers.get(timeout=TICK)
            except queue.Empty:
                continue

    start(serve)
    return use


def producer():
    return server(queue.Queue)


def producer_with_simple_queues():
    return server(queue.SimpleQueue)


class Service:
    """Its thread answers each request by setting an event and a flag that are always the same."""

    def __init__(self):
        self.wanted, self.ready, self.is_ready = threading.Event(), threading.Event(), False
        self.polls = 0
        start(self.serve)

    def serve(self):
        while self.wanted.wait():
            self.wanted.clear()
            self.is_ready = True
            self.ready.set()

    def ask(self):
        self.ready.clear()
        self.is_ready = False
        self.wanted.set()

    def wait_and_log(self):
        self.ask()
        for attempt in itertools.count():
            if self.ready.wait(TICK):
                break
            self.polls += 1
            logging.getLogger(__name__).debug("attempt %d at %f", attempt, time.time())

    def wait_and_warn(self):
        self.ask()
        rounds, warned_at = 0, time.monotonic()
        while not self.ready.wait(TICK):
            rounds += 1
            if rounds % 100 == 0:
                print("still waiting after", rounds)
            now = time.monotonic()
            if now - warned_at > 30:
                logging.getLogger(__name__).warning("still waiting")
                warned_at = now

    def poll(self):
        self.ask()
        while not self.is_ready:
            time.sleep(0.01)


def event():
    return Service().wait_and_log


def event_with_warnings():
    return Service().wait_and_warn


def flag():
    return Service().poll


def held_lock():
    lock, wanted = threading.Lock(), threading.Event()
    lock.acquire()
    start(lambda: wanted.wait() and lock.release())

    def use():
        wanted.set()
        while not lock.acquire(timeout=TICK):
            pass
        lock.release()

    return use


NEEDS_A_THREAD = [
    executor,
    executor_with_a_distant_deadline,
    executor_polled_with_sleep,
    executor_without_a_timeout,
    executor_behind_a_thread_of_the_workers,
    event_loop,
    fsspec_loop,
    producer,
    producer_with_simple_queues,
    event,
    event_with_warnings,
    flag,
    held_lock,
]


def epoch_that_needs(make, **options):
    dataset = Rows(8, make())
    dataset.handle = threading.Lock()  # which cannot be pickled
    return run_epoch(loader_of(dataset, num_workers=1, timeout=25, **FORK, **options))


def error_without_retries(make):
    with pytest.raises(hr.WorkerError) as caught:
        epoch_that_needs(make, retries=0)
    return str(caught.value)


@pytest.mark.parametrize(
    ("make", "hidden"),
    [(make, "") for make in NEEDS_A_THREAD]
    + [(make, AS_IN_GVISOR) for make in (executor_without_a_timeout, event_loop, event, flag)],
)
def test_a_wait_for_a_thread_that_the_fork_left_behind_is_recovered(tmp_path, hide, make, hidden):
    hide(hidden)
    rows, [warning] = call_alone(tmp_path, epoch_that_needs, make)
    assert rows == list(range(8))
    assert "deadlocked while fetching index 0" in warning


def test_the_shim_hides_what_the_engine_reads(tmp_path, hide):
    hide(AS_IN_GVISOR)
    assert not call_alone(tmp_path, can_open_with_stdio, b"/proc/self/syscall")
    assert can_open_with_stdio(b"/proc/self/status")


def can_open_with_stdio(path):
    libc = ctypes.CDLL(None)
    libc.fopen64.restype = ctypes.c_void_p
    file = libc.fopen64(path, b"re")
    return bool(file) and libc.fclose(ctypes.c_void_p(file)) == 0


@pytest.mark.parametrize("hidden", ["syscall", "switches", "signals"])
def test_a_deadlock_is_found_whichever_part_of_proc_is_missing(tmp_path, hide, hidden):
    hide(hidden)
    error = call_alone(tmp_path, error_without_retries, executor_without_a_timeout)
    assert "deadlocked while fetching index 0" in error


def test_without_retries_an_endless_loop_is_an_error_with_its_stack(tmp_path):
    error = call_alone(tmp_path, error_without_retries, fsspec_loop)
    assert "deadlocked while fetching index 0" in error
    assert "in sync" in error


def loop_anywhere():
    never = threading.Event()
    while not never.wait(TICK):
        pass


def test_a_sample_that_loops_for_ever_in_any_process_is_named():
    loader = loader_of(Rows(32, loop_anywhere, at={13}), timeout=25, **FORK)
    with pytest.raises(hr.WorkerError, match=r"(?s)deadlocked.*index 13.*in loop_anywhere"):
        list(loader)


def epoch_that_gives_up_waiting(is_stream):
    pool = ThreadPoolExecutor(1)
    pool.submit(int).result()

    def try_the_pool():
        with contextlib.suppress(TimeoutError):
            pool.submit(int).result(SLOW)

    rows = Rows(16, try_the_pool, at={13})
    if is_stream:
        return run_epoch(loader_of(Stream(rows), num_workers=1, **FORK))
    return run_epoch(loader_of(rows, retries=0, **FORK))


@pytest.mark.parametrize("is_stream", [False, True], ids=["no retries", "stream"])
def test_a_suspicion_is_dropped_where_a_restart_could_fail(tmp_path, is_stream):
    assert call_alone(tmp_path, epoch_that_gives_up_waiting, is_stream) == (list(range(16)), [])


class SlowRows:
    """Each sample is slow in its own way, and many use objects that the parent's threads use."""

    def __init__(self, folder):
        self.ways = sorted(name for name in vars(SlowRows) if name.startswith("by_"))
        self.starts = [Tally(folder / name) for name in self.ways]
        self.file = folder / "file"
        self.shared = multiprocessing.get_context("fork").RawValue("i", 0)
        self.stop, self.lock, self.answers = threading.Event(), threading.Lock(), queue.Queue()
        self.lock.acquire()
        self.delays = [TICK] * int(SLOW / TICK)
        start(self.refresh)

    def refresh(self):
        while not self.stop.wait(0.05):
            pass

    def finish(self):
        self.file.touch()
        self.shared.value = 1

    def __len__(self):
        return len(self.ways)

    def __getitem__(self, index):
        self.starts[index].add()
        getattr(self, self.ways[index])()
        return index

    def by_sleeping(self):
        time.sleep(SLOW)

    def by_polling_a_file(self):
        while not self.file.exists():
            time.sleep(TICK)

    def by_polling_a_file_on_an_event(self):
        while not os.path.exists(self.file):
            self.stop.wait(TICK)

    def by_retrying_to_open(self):
        name = str(self.file)
        while not self.stop.wait(TICK):
            with contextlib.suppress(FileNotFoundError), open(name):
                return

    def by_polling_shared_memory(self):
        while not self.shared.value:
            self.stop.wait(TICK)

    def by_one_long_wait(self):
        self.stop.wait(SLOW)

    def by_a_timed_lock(self):
        self.lock.acquire(timeout=SLOW)

    def by_a_deadline(self):
        deadline = time.monotonic() + SLOW
        while time.monotonic() < deadline:
            self.stop.wait(TICK)

    clock = staticmethod(time.monotonic)

    def has_passed(self, deadline):
        return self.clock() > deadline

    def by_a_deadline_in_a_helper(self):
        deadline = time.monotonic() + SLOW
        while not self.has_passed(deadline):
            self.stop.wait(TICK)

    def by_counting(self):
        tries = 0
        while not self.stop.wait(TICK):
            tries += 1
            if tries > SLOW / TICK:
                break

    def by_a_flag_that_the_clock_sets(self):
        deadline, is_over = time.monotonic() + SLOW, False
        while not is_over:
            self.stop.wait(TICK)
            now = time.monotonic()
            if now > deadline:
                print("over")
                is_over = True

    def by_a_flag_that_a_count_sets(self):
        self.tries, self.is_over = 0, False
        while not self.is_over:
            self.stop.wait(TICK)
            self.tries += 1
            self.is_over = self.tries > SLOW / TICK

    def by_a_deadline_that_raises(self):
        deadline = time.monotonic() + SLOW
        with contextlib.suppress(TimeoutError):
            while not self.stop.wait(TICK):
                if time.monotonic() > deadline:
                    print("giving up")
                    raise TimeoutError

    def by_a_deadline_that_breaks(self):
        deadline, rounds = time.monotonic() + SLOW, 0
        while not self.stop.wait(TICK):
            if time.monotonic() > deadline:
                break
            rounds += 1

    def by_equal_delays(self):
        for delay in self.delays:
            self.stop.wait(delay)

    def pause(self, delay):
        self.stop.wait(delay)

    def by_equal_delays_without_a_loop(self):
        list(map(self.pause, self.delays))

    def by_draining_a_queue(self):
        tokens = queue.Queue()
        tokens.queue.extend(self.delays)
        while not tokens.empty():
            self.stop.wait(tokens.get())

    def by_a_producer_of_its_own(self):
        threading.Timer(SLOW, self.answers.put, [1]).start()
        while True:
            with contextlib.suppress(queue.Empty):
                return self.answers.get(timeout=TICK)

    def by_asking_a_thread_of_its_own(self):
        requests, found = queue.SimpleQueue(), threading.Event()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(
                lambda: any(self.file.exists() for _ in iter(requests.get, 0)) and found.set()
            )
            while not found.wait(TICK):
                requests.put(1)

    def by_an_alarm(self):
        done = threading.Event()
        signal.signal(signal.SIGALRM, lambda *_: done.set())
        signal.alarm(SLOW)
        while not done.wait(TICK):
            pass

    def by_threads_that_take_turns(self):
        deadline = time.monotonic() + SLOW
        with ThreadPoolExecutor(1) as pool:
            while time.monotonic() < deadline:
                pool.submit(time.sleep, 0.002).result()

    def by_a_subprocess(self):
        subprocess.run(["sleep", str(SLOW)], check=True)

    def by_a_socket(self):
        ours, theirs = socket.socketpair()
        with ours, theirs, contextlib.suppress(TimeoutError):
            ours.settimeout(SLOW)
            ours.recv(1)

    def by_computing(self):
        deadline = time.monotonic() + SLOW
        while time.monotonic() < deadline:
            pass


def slow_epoch(folder):
    dataset = SlowRows(folder)
    loader = loader_of(dataset, batch_size=1, num_workers=len(dataset), prefetch_factor=1, **FORK)
    batches = iter(loader)
    threading.Timer(SLOW, dataset.finish).start()
    rows, heard = run_epoch(batches)
    again = [way for way, s in zip(dataset.ways, dataset.starts, strict=True) if s.count != 1]
    return rows == list(range(len(dataset))), heard, again


@pytest.mark.parametrize("hidden", ["", AS_IN_GVISOR])
def test_slow_samples_are_not_mistaken_for_stuck_ones(tmp_path, hide, hidden):
    hide(hidden)
    assert call_alone(tmp_path, slow_epoch, tmp_path) == (True, [], [])


class Traced:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        time.sleep(1.5 if index == 0 else 0)
        return index and sys.gettrace() is not None


def test_tracing_ends_with_the_slow_sample():
    assert rows_of(loader_of(Traced(), batch_size=1, num_workers=1, **FORK)) == [0, 0]
