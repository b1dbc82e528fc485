"""Workers that die, and samples that fail."""

import ctypes
import os
import signal
import threading
import time
import traceback

import numpy as np
import torch

from gauntlet.checks import Fail, brief, flatten, require, require_epoch, run_epoch, scratch
from gauntlet.datasets import Rows
from gauntlet.registry import scenario

ERROR_S = 10.0  # how soon a permanent fault must become an exception

# Too large to be mistaken for a PID, a line number or a batch number.
BAD_INDEX = 87_654_321
AROUND_BAD_INDEX = range(BAD_INDEX - 21, BAD_INDEX + 19)


def full_text(error):
    return "".join(traceback.format_exception(error))


def segfault():
    ctypes.string_at(0)


def first_time(name):
    """True for exactly one caller among all processes of the scenario."""
    try:
        scratch(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die(how):
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        os._exit(0)
    segfault()


class DiesOnceRows(Rows):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def visit(self, index):
        if index == 29 and first_time("died"):
            die(self.how)


@scenario("worker_exits_once", "exit")
@scenario("worker_segfaults_once", "segfault")
@scenario("worker_killed_once", "kill")
def worker_dies_once(make_loader, how):
    """The epoch completes with every index exactly once."""
    seen = run_epoch(make_loader, DiesOnceRows(how))
    require(scratch("died").exists(), "the fault never fired")
    return seen


class DiesOnceStream(torch.utils.data.IterableDataset):
    """Its order differs on every pass, so replaying and skipping cannot resume it."""

    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        shard = np.random.default_rng().permutation(range(worker.id, 64, worker.num_workers))
        for position, row in enumerate(shard):
            time.sleep(0.01)
            if position == 20 and first_time("died"):
                die("kill")
            yield int(row)


@scenario("stream_worker_killed")
def stream_worker_killed(make_loader):
    """A stream that cannot be resumed gives an error or a full epoch, never wrong rows."""
    try:
        rows = flatten(make_loader(DiesOnceStream(), batch_size=4, num_workers=2))
    except Exception as error:
        require(scratch("died").exists(), brief(error))
        return brief(error)
    return require_epoch(rows, 64, ordered=False)


class RecordError(Exception):
    def __init__(self, source, reason):
        super().__init__(f"{source}: {reason}")


class FaultyRows(Rows):
    def __init__(self, fault):
        super().__init__(BAD_INDEX + 100)
        self.fault = fault

    def __getitem__(self, index):
        class LocalError(Exception):
            pass

        if index != BAD_INDEX:
            return index
        if self.fault == "item":
            return threading.Lock()
        if self.fault == "segfault":
            segfault()
        message = "rotten sample"
        raise {
            "builtin": ValueError(message),
            "custom": RecordError("shard", message),
            "holds_lock": ValueError(message, threading.Lock()),
            "local_class": LocalError(message),
        }[self.fault]


def provoke(make_loader, fault):
    """The exception that an epoch over a permanently faulty sample ends with."""
    loader = make_loader(
        FaultyRows(fault), sampler=AROUND_BAD_INDEX, batch_size=4, num_workers=2, collate_fn=list
    )
    start = time.monotonic()
    try:
        rows = sum(len(batch) for batch in loader)
    except Exception as error:
        took = time.monotonic() - start
        require(took <= ERROR_S, f"{brief(error)}, but only after {took:.1f} s")
        return error
    raise Fail(f"no error; {rows} of {len(AROUND_BAD_INDEX)} rows")


def require_index(error):
    require(str(BAD_INDEX) in full_text(error), f"index not named: {brief(error)}")
    return f"index named: {brief(error)}"


@scenario("always_segfaults")
def always_segfaults(make_loader):
    """An error arrives within seconds and names the dataset index."""
    return require_index(provoke(make_loader, "segfault"))


@scenario("exception_custom", "custom", RecordError)
@scenario("exception_builtin", "builtin", ValueError)
def exception(make_loader, fault, expected):
    """The exception keeps its type and message, and names the dataset index."""
    error = provoke(make_loader, fault)
    require(isinstance(error, expected), f"type lost: {brief(error)}")
    require("rotten sample" in str(error), f"message lost: {brief(error)}")
    return require_index(error)


@scenario("unpicklable_exception_class", "local_class")
@scenario("unpicklable_exception", "holds_lock")
def unpicklable_exception(make_loader, fault):
    """An error arrives and carries the original message."""
    error = provoke(make_loader, fault)
    require("rotten sample" in full_text(error), f"message lost: {brief(error)}")
    return brief(error)


@scenario("unpicklable_item")
def unpicklable_item(make_loader):
    """An error arrives and says that pickling failed."""
    error = provoke(make_loader, "item")
    require("pickl" in full_text(error).lower(), f"cause not named: {brief(error)}")
    return brief(error)
