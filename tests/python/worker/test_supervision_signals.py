"""Signals that reach the whole job, as a scheduler's do."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from processes import Rows, Stream, call_alone, hearing, loader_of, rows_of, run_epoch
from support import run_script

HANDLED = (signal.SIGUSR1, signal.SIGHUP, signal.SIGALRM, signal.SIGINT, signal.SIGRTMIN)
IGNORED = (signal.SIGUSR2, signal.SIGQUIT)
METHODS = ["fork", "spawn", "forkserver"]


def handle_signals(folder):
    for number in HANDLED:
        signal.signal(number, lambda *_: (folder / f"handled by {os.getpid()}").touch())
    for number in IGNORED:
        signal.signal(number, signal.SIG_IGN)


def signal_descendants():
    for process in psutil.Process().children(recursive=True):
        for number in HANDLED + IGNORED:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def epochs_among_signals(folder, method):
    handle_signals(folder)
    is_over = threading.Event()

    def keep_signalling():
        while not is_over.wait(0.003):
            signal_descendants()

    threading.Thread(target=keep_signalling).start()
    loader, rows = loader_of(Stream(Rows(64)), multiprocessing_context=method), []
    try:
        with hearing() as heard:
            for _ in range(2):
                for batch in loader:
                    rows += batch.tolist()
                    signal_descendants()
    finally:
        is_over.set()
    return sorted(rows), heard, loader.stats().restarts


@pytest.mark.parametrize("method", METHODS)
def test_workers_survive_what_the_program_survives_from_their_start(tmp_path, method):
    rows, heard, restarts = call_alone(tmp_path, epochs_among_signals, tmp_path, method)
    assert (rows, heard, restarts) == (sorted([*range(64)] * 2), [], 0)
    assert not list(tmp_path.glob("handled*"))


@pytest.mark.parametrize("method", METHODS)
def test_a_scripts_handlers_run_in_a_worker_only_for_its_own_timers(tmp_path, method):
    source = f"""
        import os, signal, time, headrace as hr
        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, lambda *_: print("handled"))

        def time_out(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, time_out)

        class Rows:
            def __len__(self):
                return 1
            def __getitem__(self, index):
                os.kill(os.getpid(), signal.SIGUSR1)
                os.kill(os.getpid(), signal.SIGALRM)
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.01)
                    time.sleep(30)
                except TimeoutError:
                    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

        if __name__ == "__main__":
            print(*hr.Loader(Rows(), 1, num_workers=1, multiprocessing_context={method!r}))
    """
    assert run_script(tmp_path, source) == "[ True]\n"


class Interrupting(Rows):
    """A row is the exit code of a program that has been sent that signal."""

    def __getitem__(self, index):
        with subprocess.Popen(["sleep", "20"]) as program:
            program.send_signal([signal.SIGHUP, signal.SIGINT][index])
        return program.returncode


def interrupt_subprocesses(folder, method):
    handle_signals(folder)
    return rows_of(loader_of(Interrupting(2), multiprocessing_context=method))


@pytest.mark.parametrize("method", METHODS)
def test_the_programs_that_a_worker_runs_can_be_interrupted(tmp_path, method):
    codes = call_alone(tmp_path, interrupt_subprocesses, tmp_path, method)
    assert codes == [-signal.SIGHUP, -signal.SIGINT]


def report_blocked_signals():
    sys.exit(len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))


def start_a_process_after_an_epoch(folder):
    import multiprocessing

    handle_signals(folder)
    run_epoch(loader_of(Rows(), multiprocessing_context="forkserver"))
    process = multiprocessing.get_context("forkserver").Process(target=report_blocked_signals)
    process.start()
    process.join()
    return process.exitcode, signal.pthread_sigmask(signal.SIG_BLOCK, ())


def test_the_programs_other_processes_have_no_signal_blocked(tmp_path):
    assert call_alone(tmp_path, start_a_process_after_an_epoch, tmp_path) == (0, set())


def epoch_with_a_deadlock(folder):
    handle_signals(folder)

    def deadlock_once():
        if not (folder / "stuck").exists():
            (folder / "stuck").touch()
            threading.Event().wait()

    return run_epoch(loader_of(Rows(8, deadlock_once, at={3}), multiprocessing_context="fork"))


def test_a_deadlock_is_still_proven(tmp_path):
    rows, [warning] = call_alone(tmp_path, epoch_with_a_deadlock, tmp_path)
    assert rows == list(range(8))
    assert "deadlocked" in warning
