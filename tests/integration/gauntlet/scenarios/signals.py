"""Signals to the parent."""

import ctypes
import functools
import itertools
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import torch

from gauntlet.checks import FOREVER_S, MB, SHM, descendants, require, run_epoch, scratch, wait_until
from gauntlet.datasets import Rows, announce_worker
from gauntlet.observers import PROMPT_S, await_verdict
from gauntlet.registry import scenario


def block_holding_gil():
    """Relock a C mutex without releasing the GIL; no signal handler ends this."""
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


class ParkedRows(Rows):
    """Brings each worker into a named state."""

    def __init__(self, state):
        super().__init__(100_000)
        self.state = state

    def __getitem__(self, index):
        if self.state == "grandchild":
            helper = subprocess.Popen(["sleep", str(FOREVER_S)])
            announce_worker()
            helper.wait()
        announce_worker()
        if self.state == "full":
            return bytes(4 * MB)
        if self.state == "sleep":
            time.sleep(FOREVER_S)
        if self.state == "gil":
            block_holding_gil()
        if self.state == "busy":
            time.sleep(0.01)
        return torch.zeros(1024)


def park(make_loader, state, method):
    """The parent and everything it started are gone within 1 s of the signal."""
    for _ in make_loader(ParkedRows(state), num_workers=2, multiprocessing_context=method):
        if state != "busy":
            time.sleep(FOREVER_S)
    return "the epoch ended"


def signal_parent(number, subject):
    subject.wait_for_workers()
    subject.process.send_signal(number)
    return subject.require_prompt_exit()


def register_parent_deaths():
    signals = {"term": signal.SIGTERM, "kill": signal.SIGKILL}
    states = ["idle", "full", "sleep", "gil", "grandchild"]
    for name, method, state in itertools.product(signals, ["fork", "spawn"], states):
        observer = functools.partial(signal_parent, signals[name])
        scenario(f"{name}_{method}_{state}", state, method, observer=observer, limit=25)(park)


register_parent_deaths()


def press_ctrl_c(subject):
    subject.wait_for_workers()
    os.killpg(subject.process.pid, signal.SIGINT)
    seen = subject.require_prompt_exit()
    tracebacks = subject.output().count("Traceback (most recent call last)")
    seen += f", {tracebacks} traceback(s)"
    require(tracebacks == 1 and "KeyboardInterrupt" in subject.output(), seen)
    return seen


@scenario("ctrl_c_gil", "gil", observer=press_ctrl_c, limit=20)
@scenario("ctrl_c", "busy", observer=press_ctrl_c, limit=20)
def ctrl_c(make_loader, state):
    """Ctrl-C ends every process within 1 s, with one traceback."""
    return park(make_loader, state, None)


class PacedRows(Rows):
    def visit(self, index):
        announce_worker()
        for _ in range(30):  # one long sleep would simply expire during the stop
            time.sleep(0.002)


def stop_and_continue(subject):
    subject.wait_for_workers()
    require(not subject.has_exited(), "the epoch ended before it could be stopped")
    os.killpg(subject.process.pid, signal.SIGSTOP)
    time.sleep(4)
    os.killpg(subject.process.pid, signal.SIGCONT)
    return await_verdict(subject)


@scenario("stop_cont_timeout", 3, observer=stop_and_continue, limit=20)
@scenario("stop_cont", 0, observer=stop_and_continue, limit=20)
def stop_cont(make_loader, timeout):
    """The epoch survives a 4 s stop of the group, which does not count as a timeout."""
    return run_epoch(make_loader, PacedRows(), timeout=timeout)


def kill_and_look_for_litter(subject):
    subject.wait_for_workers()
    before = set(json.loads((subject.directory / "files-before").read_text()))
    # The descriptor keeps a private mount readable after its last process has died.
    root = Path(psutil.PROCFS_PATH, str(subject.process.pid), "root")
    shm = os.open(root / SHM.relative_to(os.sep), os.O_RDONLY)
    try:
        os.killpg(subject.process.pid, signal.SIGKILL)
        wait_until(lambda: not descendants(), PROMPT_S)
        in_shm = sorted(set(os.listdir(shm)) - before)
    finally:
        os.close(shm)
    in_temp = sorted(set(os.listdir(subject.directory / "temp")) - before)
    seen = f"{len(in_shm)} left in shm, {len(in_temp)} in the temp dir"
    require(
        not in_shm and not in_temp, f"{seen}, e.g. {in_shm[:1] + in_shm[1:][-1:] + in_temp[:1]}"
    )
    return seen


@scenario("litter_spawn", "spawn", observer=kill_and_look_for_litter, limit=20)
@scenario("litter_fork", "fork", observer=kill_and_look_for_litter, limit=20)
def litter(make_loader, method):
    """SIGKILL of the group leaves no file in shared memory or the temp dir."""
    before = os.listdir(SHM) + os.listdir(tempfile.gettempdir())
    scratch("files-before").write_text(json.dumps(before))
    return park(make_loader, "idle", method)
