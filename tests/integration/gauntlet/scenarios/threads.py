"""Threads in the parent, which a fork leaves behind.

No start method is named here: the loader may choose, or change its mind.
"""

import ctypes
import multiprocessing
import os
import shutil
import subprocess
import threading
import time

import numpy as np

from gauntlet.checks import Skip, require, run_epoch, scratch
from gauntlet.datasets import Rows, read_soma_frame, write_soma_frame
from gauntlet.registry import scenario

MODULE_LOCK = threading.Lock()


class GlobalLockRows(Rows):
    @property
    def lock(self):
        return MODULE_LOCK

    def visit(self, index):
        with self.lock:
            pass


class MemberLockRows(Rows):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()

    def visit(self, index):
        with self.lock:
            pass


def hold_on_thread(lock, seconds):
    held = threading.Event()

    def hold():
        with lock:
            held.set()
            time.sleep(seconds)

    threading.Thread(target=hold, daemon=True).start()
    held.wait()


@scenario("held_member_lock", MemberLockRows)
@scenario("held_global_lock", GlobalLockRows)
def held_lock(make_loader, dataset_class):
    """The epoch completes though a thread held the dataset's lock as it began."""
    dataset = dataset_class()
    hold_on_thread(dataset.lock, 2)
    return run_epoch(make_loader, dataset)


class SomaRows(Rows):
    def __init__(self):
        super().__init__(16)
        self.uri = write_soma_frame(self.size)

    def __getitem__(self, index):
        return read_soma_frame(self.uri, [index])[0]


class PolarsRows(Rows):
    def __init__(self):
        import polars as pl

        super().__init__(16)
        self.frame = pl.DataFrame({"key": np.arange(16_000) % self.size})

    def __getitem__(self, index):
        import polars as pl

        groups = self.frame.lazy().group_by("key").len()
        return groups.filter(pl.col("key") == index).collect()["key"][0]


class OpenMPRows(Rows):
    """Runs a two-thread GNU OpenMP region, as compiled `omp parallel` code does."""

    def __init__(self):
        super().__init__(16)
        if not shutil.which("gcc"):
            raise Skip("gcc is needed to locate GNU libgomp")
        query = ["gcc", "-print-file-name=libgomp.so.1"]
        self.library = subprocess.check_output(query, text=True).strip()
        if not os.path.exists(self.library):
            raise Skip("libgomp is not installed")
        if hasattr(ctypes.CDLL(self.library), "kmp_get_blocktime"):
            raise Skip("libgomp is an alias of the LLVM runtime")

    def visit(self, index):
        ctypes.CDLL(self.library).GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)


@scenario("used_gnu_openmp", OpenMPRows)
@scenario("used_polars", PolarsRows, needs=("polars",))
@scenario("used_tiledbsoma", SomaRows, needs=("tiledbsoma", "pyarrow"), limit=20)
def used_in_parent(make_loader, dataset_class):
    """The epoch completes though the parent has started the library's thread pool."""
    dataset = dataset_class()
    require(dataset[3] == 3, "wrong row in the parent")
    return run_epoch(make_loader, dataset)


class WaitingRows(Rows):
    def __init__(self, gate):
        super().__init__()
        self.gate = gate

    def visit(self, index):
        if index == 9:
            with scratch("attempts").open("a") as attempts:
                attempts.write("x")
            with self.gate:
                pass
            helper = threading.Thread(target=time.sleep, args=(3,))
            helper.start()
            helper.join()


@scenario("slow_is_not_stuck")
def slow_is_not_stuck(make_loader):
    """A sample that waits for another process, then for its own thread, runs once."""
    gate = multiprocessing.get_context("spawn").Lock()
    hold_on_thread(gate, 3)
    seen = run_epoch(make_loader, WaitingRows(gate))
    attempts = len(scratch("attempts").read_text())
    require(attempts == 1, f"the slow sample was started {attempts} times")
    return seen
