"""Iterators that outlive what made them."""

import gc
import itertools
import threading
import time

from gauntlet.checks import flatten, require, require_epoch, scratch
from gauntlet.datasets import Rows, announce_worker
from gauntlet.registry import scenario


@scenario("loader_collected")
def loader_collected(make_loader):
    """An iterator outlives its loader."""
    for persistent in (False, True):
        batches = iter(
            make_loader(Rows(), batch_size=4, num_workers=2, persistent_workers=persistent)
        )
        gc.collect()
        time.sleep(0.3)
        seen = require_epoch(flatten(batches), 64)
    return seen


class AnnouncedRows(Rows):
    def visit(self, index):
        announce_worker()


@scenario("creator_thread_exits")
def creator_thread_exits(make_loader):
    """An iterator, and its workers, outlive the thread that created it."""
    made = []

    def create():
        batches = iter(make_loader(AnnouncedRows(), batch_size=4, num_workers=2))
        made.append(itertools.chain([next(batches)], batches))

    creator = threading.Thread(target=create)
    creator.start()
    creator.join()
    require(made, "the iterator could not be created on a thread")
    time.sleep(0.5)
    seen = require_epoch(flatten(made[0]), 64)
    workers = len(list(scratch("").glob("worker-*")))
    require(workers <= 2, f"workers were replaced: {workers} seen")
    return seen


@scenario("two_iterators")
def two_iterators(make_loader):
    """Two live iterators on one persistent loader each yield a full epoch."""
    loader = make_loader(Rows(), batch_size=4, num_workers=2, persistent_workers=True)
    pairs = list(itertools.zip_longest(iter(loader), iter(loader), fillvalue=[]))
    for batches in zip(*pairs, strict=True):
        require_epoch(flatten(batches), 64)
    require(pairs, "no batches")
    return "two full epochs"
