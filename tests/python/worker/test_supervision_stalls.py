"""What cannot be mended is reported: the stall warning, and the timeout."""

import functools
import os
import signal
import threading
import time
import warnings

import pytest

import headrace as hr
import headrace._worker.group
from processes import (
    FAR,
    Program,
    Rows,
    Stream,
    Tally,
    block_holding_the_gil,
    loader_of,
    rows_of,
    run_epoch,
    sleep_forever,
    wait_until,
)


@pytest.fixture(params=["processes", "threads"])
def kind(request):
    return {"threads": request.param == "threads"}


@pytest.fixture
def gate(tmp_path):
    """A file that samples wait for. It appears at the latest when the test ends."""
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


def wait_at(gate):
    wait_until(gate.exists)


def held_up_at(gate, *positions, **options):
    dataset = Rows(FAR + 32, functools.partial(wait_at, gate), at={FAR + at for at in positions})
    return hr.DataLoader(dataset, 4, sampler=range(FAR, FAR + 32), num_workers=2, **options)


def test_the_stall_warning_comes_after_a_minute():
    assert headrace._worker.group.STALL_SECONDS == 60


def test_a_stall_gives_one_warning_with_each_busy_workers_index_and_stack(monkeypatch, gate, kind):
    monkeypatch.setattr(headrace._worker.group, "STALL_SECONDS", 1)
    heard = []

    def open_the_gate(message, *_):
        heard.append(str(message))
        gate.touch()

    with warnings.catch_warnings():
        warnings.simplefilter("always", RuntimeWarning)
        warnings.showwarning = open_the_gate
        rows = rows_of(held_up_at(gate, 1, 6, **kind))
    assert rows == list(range(FAR, FAR + 32))
    [warning] = heard
    assert f"index {FAR + 1}" in warning
    assert f"index {FAR + 6}" in warning
    assert warning.count("in wait_at") == 2


def test_a_slow_batch_whose_samples_keep_coming_is_no_stall(monkeypatch, kind):
    monkeypatch.setattr(headrace._worker.group, "STALL_SECONDS", 1)
    dataset = Rows(32, functools.partial(time.sleep, 0.05))
    assert run_epoch(loader_of(dataset, batch_size=32, **kind)) == (list(range(32)), [])


def test_a_slow_training_step_is_neither_a_stall_nor_a_timeout(monkeypatch):
    monkeypatch.setattr(headrace._worker.group, "STALL_SECONDS", 1)
    batches = iter(loader_of(Rows(), timeout=1))
    next(batches)
    time.sleep(1.5)
    assert run_epoch(batches) == (list(range(4, 32)), [])


def test_the_timeout_gives_each_busy_workers_index_and_stack(gate, kind):
    batches = iter(held_up_at(gate, 1, 6, timeout=1, **kind))
    start = time.monotonic()
    with pytest.raises(hr.WorkerError, match="timed out after 1 second") as caught:
        next(batches)
    assert 0.9 < time.monotonic() - start < 10
    gate.touch()
    assert f"index {FAR + 1}" in str(caught.value)
    assert f"index {FAR + 6}" in str(caught.value)
    assert str(caught.value).count("in wait_at") == 2


def test_a_timeout_costs_no_row(gate, kind):
    batches = iter(held_up_at(gate, 1, timeout=1, **kind))
    with pytest.raises(hr.WorkerError, match="timed out"):
        next(batches)
    gate.touch()
    assert rows_of(batches) == list(range(FAR, FAR + 32))


def spin():
    while True:
        pass


@pytest.mark.parametrize("mischief", [spin, block_holding_the_gil])
def test_the_timeout_has_the_stack_of_a_worker_that_never_lets_go(mischief):
    loader = loader_of(Rows(32, mischief, at={1}), timeout=1)
    with pytest.raises(hr.WorkerError, match=rf"(?s)index 1\b.*in {mischief.__name__}"):
        list(loader)


def test_the_timeout_names_the_item_of_a_stream():
    loader = loader_of(Stream(Rows(32, sleep_forever, at={9})), num_workers=1, timeout=1)
    with pytest.raises(hr.WorkerError, match=r"(?s)item 9\b.*in sleep_forever"):
        list(loader)


def test_the_timeout_has_the_stack_of_a_worker_init_fn():
    loader = hr.DataLoader(
        Rows(), num_workers=1, timeout=1, worker_init_fn=lambda _: sleep_forever()
    )
    with pytest.raises(hr.WorkerError, match=r"(?s)while starting.*in sleep_forever"):
        list(loader)


def test_the_timeout_names_a_worker_that_was_stopped_between_batches():
    with hr.DataLoader(Rows(), 4, num_workers=1, persistent_workers=True, timeout=1) as loader:
        batches = iter(loader)
        list(batches)
        [worker] = batches._workers
        os.kill(worker.pid, signal.SIGSTOP)
        with pytest.raises(hr.WorkerError, match=rf"pid {worker.pid}\b"):
            list(loader)
        os.kill(worker.pid, signal.SIGCONT)


def test_the_timeout_fires_while_signals_keep_arriving():
    stop = threading.Event()
    main = threading.get_ident()

    def pester():
        while not stop.wait(0.0002):
            signal.pthread_kill(main, signal.SIGUSR1)

    batches = iter(loader_of(Rows(32, functools.partial(time.sleep, 10), at={1}), timeout=1))
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    (thread := threading.Thread(target=pester)).start()
    try:
        with pytest.raises(hr.WorkerError, match="timed out"):
            next(batches)
    finally:
        stop.set()
        thread.join()
        signal.signal(signal.SIGUSR1, before)


def paced_epoch(begun):
    def pace():
        begun.add()
        for _ in range(10):  # one long sleep would run out during the stop
            time.sleep(0.002)

    headrace._worker.group.STALL_SECONDS = 2
    return run_epoch(loader_of(Rows(64, pace), timeout=2))


def test_time_for_which_the_whole_job_was_stopped_does_not_count(tmp_path):
    begun = Tally(tmp_path / "begun")
    with Program(tmp_path, paced_epoch, begun) as program:
        assert wait_until(lambda: begun.count)
        job = program.family()
        for process in job:
            os.kill(process.pid, signal.SIGSTOP)
        time.sleep(3)
        assert begun.count < 64
        for process in job:
            os.kill(process.pid, signal.SIGCONT)
        assert program.result() == (list(range(64)), [])
