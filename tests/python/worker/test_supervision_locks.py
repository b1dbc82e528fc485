"""Workers that end while they hold a lock of multiprocessing, which the kernel does not release."""

import functools
import multiprocessing
import os
import signal
import threading
import time

import pytest

import headrace as hr
from processes import (
    PATIENCE,
    Death,
    Rows,
    block_holding_the_gil,
    call_alone,
    loader_of,
    rows_of,
    run_epoch,
    sleep_forever,
    wait_until,
)

EVERY_ROW = list(range(32))
SPAWN = multiprocessing.get_context("spawn")  # whose locks serve forked workers too

KINDS = {
    "Lock": SPAWN.Lock,
    "RLock": SPAWN.RLock,
    "Semaphore": SPAWN.Semaphore,
    "BoundedSemaphore": lambda: SPAWN.BoundedSemaphore(2),
    "Condition": SPAWN.Condition,
    "Value": lambda: SPAWN.Value("i"),
    "Queue": lambda: SPAWN.Queue()._wlock,
}


class Guarded(Rows):
    """Takes the lock for each sample, and does its mischief meanwhile."""

    def __init__(self, lock, mischief=None, *, by_calls=False):
        super().__init__(32, mischief, at={13})
        self.lock = lock
        self.by_calls = by_calls

    def __getitem__(self, index):
        if not self.by_calls:
            with self.lock:
                return super().__getitem__(index)
        self.lock.acquire()
        row = super().__getitem__(index)
        self.lock.release()
        return row


def alone(test):
    """Runs the test in a program of its own, so that no hang or resource tracker outlasts it."""
    name = f"body_of_{test.__name__}"
    globals()[name] = test
    outer = functools.wraps(test)(
        lambda **arguments: call_alone(arguments["tmp_path"], functools.partial(test, **arguments))
    )
    test.__qualname__ = name
    return outer


def load(dataset, method="fork", **options):
    return loader_of(dataset, multiprocessing_context=method, timeout=PATIENCE, **options)


def count_permits(lock):
    """In another thread, since a recursive lock lets its owner in again."""
    found = []

    def count():
        while len(found) < 3 and lock.acquire(False):
            found.append(lock)
            if "Semaphore" not in type(lock).__name__:
                break
        for _ in found:
            lock.release()

    (thread := threading.Thread(target=count)).start()
    thread.join()
    return len(found)


def expect_lost_lock(batches, cause="SIGKILL"):
    with pytest.raises(
        hr.WorkerError, match=rf"{cause}.*index 13\. It held a multiprocessing lock"
    ):
        list(batches)


@pytest.mark.parametrize("by_calls", [False, True], ids=["with", "acquire"])
@pytest.mark.parametrize("kind", KINDS)
@alone
def test_a_death_with_a_lock_is_an_error_and_frees_the_lock(tmp_path, kind, by_calls):
    lock = KINDS[kind]()
    permits = count_permits(lock)
    loader = load(Guarded(lock, Death(tmp_path), by_calls=by_calls))
    expect_lost_lock(loader)
    assert count_permits(lock) == permits
    assert run_epoch(loader) == (EVERY_ROW, [])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize("workers", [1, 3])
@alone
def test_that_holds_for_each_start_method_and_for_persistent_workers(tmp_path, method, workers):
    dataset = Guarded(SPAWN.Lock(), Death(tmp_path))
    with load(dataset, method, num_workers=workers, persistent_workers=True) as loader:
        expect_lost_lock(loader)
        assert run_epoch(loader) == (EVERY_ROW, [])


global_lock = None


def die_with_the_global_lock(death):
    with global_lock:
        death()


@alone
def test_a_training_loop_that_waits_for_the_lock_gets_it_and_then_the_error(tmp_path):
    global global_lock
    global_lock, death = SPAWN.Lock(), Death(tmp_path)
    mischief = functools.partial(die_with_the_global_lock, death)
    batches = iter(load(Rows(32, mischief, at={13}), prefetch_factor=4))
    assert wait_until(lambda: death.calls.count)
    with global_lock:
        pass
    expect_lost_lock(batches)


@alone
def test_a_death_in_a_wait_for_an_event_does_not_block_whoever_sets_it(tmp_path):
    event = SPAWN.Event()

    def wait_and_die():
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        event.wait()

    expect_lost_lock(load(Rows(32, wait_and_die, at={13})), "Alarm clock")
    event.set()


@alone
def test_a_permit_that_a_dead_worker_took_in_an_earlier_batch_is_an_error(tmp_path):
    permit = SPAWN.Semaphore()
    loader = hr.DataLoader(
        Rows(32, Death(tmp_path), at={13}),
        num_workers=1,
        worker_init_fn=lambda _: permit.acquire(),
        multiprocessing_context="fork",
    )
    with pytest.raises(hr.WorkerError, match=r"index 13\. It may have held a multiprocessing lock"):
        run_epoch(loader)


@pytest.mark.parametrize("by_name", [False, True])
@alone
def test_a_permit_taken_without_waiting_is_used_up_and_the_worker_is_replaced(tmp_path, by_name):
    permit = SPAWN.Semaphore()

    def die_once():
        if permit.acquire(block=False) if by_name else permit.acquire(False):
            os.kill(os.getpid(), signal.SIGKILL)

    rows, [warning] = run_epoch(
        loader_of(Rows(32, die_once, at={13}), multiprocessing_context="fork")
    )
    assert (rows, permit.get_value()) == (EVERY_ROW, 0)
    assert "index 13" in warning


@alone
def test_a_death_with_a_managers_lock_is_an_error(tmp_path):
    with SPAWN.Manager() as manager, pytest.raises(hr.WorkerError, match=r"index 13.*Manager"):
        list(load(Guarded(manager.Lock(), Death(tmp_path))))


def lock_twice():
    lock = threading.Lock()
    with lock, lock:
        pass


@alone
def test_a_deadlock_with_a_lock_is_an_error_and_frees_the_lock(tmp_path):
    lock = SPAWN.Lock()
    expect_lost_lock(load(Guarded(lock, lock_twice)), "deadlocked")
    assert count_permits(lock) == 1


def leave_at_row_13(folder, lock, mischief):
    def begin():
        (folder / "begun").touch()
        mischief()

    batches = iter(load(Guarded(lock, begin, by_calls=True), prefetch_factor=4))
    assert wait_until((folder / "begun").exists)
    del batches


@pytest.mark.parametrize("mischief", [sleep_forever, block_holding_the_gil])
@alone
def test_a_worker_that_a_shutdown_cuts_short_frees_its_lock(tmp_path, mischief):
    lock = SPAWN.Lock()
    leave_at_row_13(tmp_path, lock, mischief)
    assert count_permits(lock) == 1
    assert run_epoch(load(Guarded(lock))) == (EVERY_ROW, [])


@alone
def test_a_shutdown_lets_the_holder_of_a_lock_finish(tmp_path):
    leave_at_row_13(tmp_path, SPAWN.Lock(), lambda: time.sleep(0.8) or (tmp_path / "done").touch())
    assert (tmp_path / "done").exists()


@alone
def test_a_lock_that_a_worker_chose_to_keep_stays_locked(tmp_path):
    leader = SPAWN.Lock()
    assert run_epoch(load(Rows(32, lambda: leader.acquire(False)))) == (EVERY_ROW, [])
    assert count_permits(leader) == 0


@alone
def test_a_death_outside_every_lock_is_recovered(tmp_path):
    lock, held, reports, death = SPAWN.RLock(), SPAWN.Lock(), SPAWN.Queue(100), Death(tmp_path)
    ready = SPAWN.Event()
    held.acquire()
    ready.set()

    def use_them_all(*_):
        with lock, lock, SPAWN.Lock():
            assert ready.wait()
            assert not held.acquire(False)
        reports.put(None)
        reports.get()
        assert wait_until(lambda: not reports._wlock._semlock._count())
        with multiprocessing.get_context("fork").Lock():  # the worker's own
            death()

    rows, [warning] = run_epoch(load(Rows(32, use_them_all, at={13})))
    assert rows == EVERY_ROW
    assert "replaced" in warning
    assert count_permits(held) == 0


@alone
def test_a_death_in_a_wait_for_a_lock_that_a_live_process_holds_is_recovered(tmp_path):
    lock = SPAWN.Lock()
    lock.acquire()
    pids = tmp_path / "pids"

    def take():
        with pids.open("a") as file:
            print(os.getpid(), file=file)
        with lock:
            pass

    batches = iter(load(Rows(32, take, at={1})))
    assert wait_until(lambda: pids.exists() and pids.read_text())
    time.sleep(0.3)
    os.kill(int(pids.read_text()), signal.SIGKILL)
    threading.Timer(2, lock.release).start()
    rows, [warning] = run_epoch(batches)
    assert rows == EVERY_ROW
    assert "replaced" in warning


@alone
def test_only_a_dataset_that_uses_locks_costs_a_thread_and_only_for_its_epoch(tmp_path):
    def count_threads():
        return len(os.listdir("/proc/self/task"))

    lock = SPAWN.Lock()
    rows_of(load(Rows()))
    before = count_threads()
    assert max(count_threads() for _ in load(Rows())) <= before
    assert rows_of(load(Guarded(lock))) == EVERY_ROW
    assert wait_until(lambda: count_threads() <= before)
