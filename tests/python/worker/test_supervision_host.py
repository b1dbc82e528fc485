"""The training process: what is left alone in it, and what goes with it when it ends."""

import ctypes
import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest

import headrace as hr
from processes import (
    FOREVER,
    Death,
    Program,
    Rows,
    Tally,
    block_holding_the_gil,
    call_alone,
    die,
    hearing,
    is_alive,
    loader_of,
    rows_of,
    run_epoch,
    sleep_forever,
    wait_until,
)

EVERY_ROW = list(range(32))
PROMPT = 5  # seconds; tests/integration holds it to 1, on a machine that does nothing else


def signals_and_threads():
    status = Path("/proc/thread-self/status").read_text().splitlines()
    return {
        "masks": [line for line in status if line.startswith(("SigBlk", "SigIgn", "SigCgt"))],
        "handlers": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
        "threads": set(os.listdir("/proc/self/task")),
    }


def states_around_a_death(folder, method):
    loader = loader_of(Rows(32, Death(folder), at={13}), multiprocessing_context=method)
    with hearing():
        return [signals_and_threads(), *(signals_and_threads() for _ in loader)]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_no_handler_and_no_thread_is_added_to_the_training_process(tmp_path, method):
    before, *during = call_alone(tmp_path, states_around_a_death, tmp_path, method)
    assert len(during) == 8
    for state in during:
        assert state["masks"] == before["masks"]
        assert state["handlers"] == before["handlers"]
        assert state["threads"] <= before["threads"]


def test_the_programs_other_children_are_not_reaped(tmp_path):
    other = subprocess.Popen(["sh", "-c", "exit 7"])
    assert wait_until(lambda: not is_alive(psutil.Process(other.pid)))
    run_epoch(loader_of(Rows(32, Death(tmp_path), at={13})))
    assert other.wait() == 7


def reap_everything(*_):
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def deaths_without_a_status(folder, handler, method):
    signal.signal(signal.SIGCHLD, handler)
    load = functools.partial(loader_of, multiprocessing_context=method)
    rows, heard = run_epoch(load(Rows(32, Death(folder), at={13})))
    with pytest.raises(hr.WorkerError, match="index 13"):
        list(load(Rows(32, functools.partial(die, "segfault"), at={13})))
    # A child that the kernel reaps is still listed for a moment after waitpid has disowned it.
    living = [repr(child) for child in psutil.Process().children() if is_alive(child)]
    return rows, len(heard), living, signal.getsignal(signal.SIGCHLD)


@pytest.mark.parametrize(
    ("handler", "method"),
    [(signal.SIG_IGN, "fork"), (signal.SIG_IGN, "spawn"), (reap_everything, "fork")],
)
def test_supervision_works_where_the_program_has_taken_over_sigchld(tmp_path, handler, method):
    seen = call_alone(tmp_path, deaths_without_a_status, tmp_path, handler, method)
    assert seen == (EVERY_ROW, 1, [], handler)


def epoch_around_a_fork(end, method):
    loader = loader_of(Rows(), persistent_workers=True, multiprocessing_context=method)
    batches = iter(loader)
    rows = rows_of([next(batches)])
    if (pid := os.fork()) == 0:
        if end == "close":
            loader.close()
        if end == "drop":
            del batches, loader
        if end == "iterate":
            with pytest.raises(Exception, match="belongs to the process that made it"):
                next(batches)
            assert rows_of(loader) == EVERY_ROW
        sys.exit(0)  # by way of the exit handlers
    _, status = os.waitpid(pid, 0)
    return status, rows + rows_of(batches), rows_of(loader), loader.stats().restarts


@pytest.mark.parametrize("method", ["fork", "forkserver"])
@pytest.mark.parametrize("end", ["exit", "close", "drop", "iterate"])
def test_a_fork_of_the_training_process_leaves_its_workers_alone(tmp_path, end, method):
    assert call_alone(tmp_path, epoch_around_a_fork, end, method) == (0, EVERY_ROW, EVERY_ROW, 0)


def park(ready, mischief):
    ready.add()
    mischief()


def train_beside_a_fork(folder, ready):
    dataset = Rows(32, functools.partial(park, ready, sleep_forever))
    _batches = iter(loader_of(dataset, multiprocessing_context="fork"))
    if (pid := os.fork()) != 0:
        (folder / "pid").write_text(str(pid))
        ready.add()
    sleep_forever()


def test_a_fork_of_the_training_process_does_not_keep_its_workers_alive(tmp_path):
    ready = Tally(tmp_path / "ready")
    with Program(tmp_path, train_beside_a_fork, tmp_path, ready) as program:
        assert wait_until(lambda: ready.count == 3)
        assert len(program.family()) == 4
        program.process.kill()
        fork = psutil.Process(int((tmp_path / "pid").read_text()))
        assert wait_until(lambda: program.family() == [fork], PROMPT)


def ignore_signals_and_start_children():
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGIO):
        signal.signal(number, signal.SIG_IGN)
    subprocess.Popen(["sh", "-c", f"sleep {FOREVER} & wait"])
    os.fork()
    block_holding_the_gil()


def train_until_told(ready, method, ending):
    mischief = functools.partial(park, ready, ignore_signals_and_start_children)
    loaders = [loader_of(Rows(32, mischief), multiprocessing_context=method) for _ in range(2)]
    _iterators = [iter(loader) for loader in loaders]
    wait_until(lambda: ready.count == 5)
    if ending == "exception":
        raise ValueError("the loss is not a number")
    if ending == "exec":
        os.execvp("true", ["true"])
    die(ending)


def grandchildren_are_up(program):
    return sum(process.name() == "sleep" for process in program.family()) == 4


@pytest.mark.parametrize(
    ("method", "ending"),
    [
        ("fork", "segfault"),
        ("fork", "exit"),
        ("fork", "exec"),
        ("fork", "exception"),
        ("fork", "SIGHUP"),
        ("spawn", "SIGKILL"),
        ("forkserver", "SIGKILL"),
    ],
)
def test_workers_and_their_children_go_however_the_training_process_ends(tmp_path, method, ending):
    ready = Tally(tmp_path / "ready")
    with Program(tmp_path, train_until_told, ready, method, ending) as program:
        assert wait_until(lambda: ready.count == 4 and grandchildren_are_up(program))
        ready.add()
        program.process.wait(30)
        assert wait_until(lambda: not program.family(), PROMPT)


def train_forever(ready, options):
    list(loader_of(Rows(32, functools.partial(park, ready, sleep_forever)), **options))


def test_killing_a_program_that_uses_the_fork_server_leaves_no_file_of_ours(tmp_path):
    ready = Tally(tmp_path / "ready")
    options = {"multiprocessing_context": "forkserver"}
    with Program(tmp_path, train_forever, ready, options) as program:
        assert wait_until(lambda: ready.count == 2)
        program.family()
        program.process.kill()
        assert wait_until(lambda: not program.family(), PROMPT)
    # The server's socket is multiprocessing's own, and only an exit handler removes it.
    assert set(program.temp.rglob("*")) == {
        *program.temp.glob("pymp-*"),
        *(path for path in program.temp.glob("pymp-*/*") if path.is_socket()),
    }


class SlowToUnpickle(Rows):
    def __setstate__(self, state):
        state["mischief"]()


def start_slowly(ready, options):
    list(loader_of(SlowToUnpickle(32, functools.partial(park, ready, sleep_forever)), **options))


def test_workers_that_are_still_starting_go_with_the_training_process(tmp_path):
    ready = Tally(tmp_path / "ready")
    with Program(tmp_path, start_slowly, ready, {"multiprocessing_context": "spawn"}) as program:
        assert wait_until(lambda: ready.count == 2)
        assert len(program.family()) == 3
        program.process.kill()
        assert wait_until(lambda: not program.family(), PROMPT)


@pytest.mark.parametrize(
    ("train", "options"),
    [
        (train_forever, {"persistent_workers": True}),
        (train_forever, {"threads": True}),
        (train_forever, {"multiprocessing_context": "spawn"}),
        (train_forever, {"multiprocessing_context": "forkserver"}),
        (start_slowly, {"multiprocessing_context": "spawn"}),
    ],
    ids=["persistent", "threads", "spawn", "forkserver", "starting"],
)
def test_ctrl_c_gives_one_traceback_and_leaves_nothing(tmp_path, train, options):
    ready = Tally(tmp_path / "ready")
    with Program(tmp_path, train, ready, options) as program:
        assert wait_until(lambda: ready.count == 2)
        time.sleep(0.1)
        program.family()
        os.killpg(program.process.pid, signal.SIGINT)
        assert wait_until(lambda: not program.family(), PROMPT)
    assert program.output().count("Traceback") == 1
    assert program.output().endswith("KeyboardInterrupt\n")


class PreemptedError(Exception):
    pass


def test_a_handler_that_raises_inside_next_costs_no_row(tmp_path):
    def preempt(*_):
        raise PreemptedError

    gate = tmp_path / "gate"
    batches = iter(loader_of(Rows(32, lambda: wait_until(gate.exists))))
    before = signal.signal(signal.SIGUSR1, preempt)
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGUSR1))
    try:
        timer.start()
        with pytest.raises(PreemptedError):
            next(batches)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, before)
    gate.touch()
    assert rows_of(batches) == EVERY_ROW


def epoch_in_a_daemon(folder, method):
    def train():
        dataset = Rows(32, Death(folder), at={13})
        theirs.send(run_epoch(loader_of(dataset, multiprocessing_context=method))[0])

    ours, theirs = multiprocessing.Pipe()
    daemon = multiprocessing.get_context("fork").Process(target=train, daemon=True)
    daemon.start()
    theirs.close()
    rows = ours.recv()
    daemon.join()
    return rows


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_are_started_and_replaced_in_a_daemonic_process(tmp_path, method):
    assert call_alone(tmp_path, epoch_in_a_daemon, tmp_path, method) == EVERY_ROW


def chatter():
    for descriptor in (1, 2):
        ctypes.CDLL(None).write(descriptor, b"a native library's warning" * 400, 10_000)


def epoch_without_standard_streams(method):
    os.closerange(0, 3)
    batches = iter(loader_of(Rows(32, chatter), multiprocessing_context=method, timeout=20))
    assert {os.readlink(f"/proc/self/fd/{number}") for number in range(3)} == {os.devnull}
    return run_epoch(batches)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_output_does_no_harm_in_a_daemon_that_has_closed_its_standard_streams(tmp_path, method):
    assert call_alone(tmp_path, epoch_without_standard_streams, method) == (EVERY_ROW, [])


def test_workers_leave_the_training_processs_temporary_files_alone():
    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file:
        list(loader_of(Rows(32, gc.collect)))
        assert os.path.exists(folder)
        assert os.path.exists(file.name)


class NestedRows(Rows):
    def __getitem__(self, index):
        return rows_of(loader_of(Rows(index + 1), num_workers=1))[-1]


def test_a_worker_may_have_workers_of_its_own():
    assert rows_of(loader_of(NestedRows(8))) == list(range(8))
