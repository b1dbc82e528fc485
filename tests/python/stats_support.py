"""Datasets that take their time, and running a loader for its statistics."""

import itertools
import time

from support import Rows


class Sleepy(Rows):
    def __init__(self, length, usual=0.0, slow=()):
        super().__init__(length)
        self.usual = usual
        self.slow = dict(slow)

    def __getitem__(self, key):
        if seconds := self.slow.get(repr(key), self.usual):
            time.sleep(seconds)
        return 0


class Spinning(Rows):
    def __getitem__(self, index):
        end = time.thread_time() + 0.005
        while time.thread_time() < end:
            pass
        return index


class SlowToUnpack:
    def __reduce__(self):
        return time.sleep, (0.02,)


def collate_slowly(samples):
    time.sleep(0.02)
    return samples


def run(loader, step=0.0, batches=None):
    """Takes an epoch, or a part of one, and returns how long that took."""
    start = time.monotonic()
    for _ in itertools.islice(loader, batches):
        if step:
            time.sleep(step)
    return time.monotonic() - start


def stats_after(loader, step=0.0, epochs=1):
    with loader:
        for _ in range(epochs):
            run(loader, step)
        return loader.stats()


def total(stats, phase):
    return sum(getattr(worker, phase) for worker in stats.workers)
