"""A small table of many chunks, the ways to load it, and what loading it costs."""

import gc
import sys
import weakref

import numpy as np
import pyarrow as pa

import headrace as hr

CHUNK, ROWS = 20, 800
WINDOW = 8 * CHUNK
ALL = list(range(ROWS))


def in_memory(rows=ROWS):
    columns = {
        "id": np.arange(rows),
        "tokens": pa.array([[i] * (1 + i * 7 % 13) for i in range(rows)], pa.list_(pa.int32())),
        "label": pa.array(["rare" if i % 10 == 0 else "common" for i in range(rows)], pa.string()),
    }
    whole = pa.table(columns)
    table = hr.from_arrow(pa.Table.from_batches(whole.to_batches(CHUNK), whole.schema))
    return table.with_fields(tokens=hr.Pad(-1), label=hr.Codes())


def same_id(batch):
    return {"id": batch["id"]}


class Reads:
    """A function for map that notes its chunks, and calls `mischief` at the one numbered `at`."""

    def __init__(self, at=None, mischief=None):
        self.at, self.mischief = at, mischief
        self.numbers, self.arrays, self.most_alive = [], [], 0
        self.table = in_memory().map(self)
        assert "id" in self.table.schema.names  # which takes a call
        self.numbers.clear()

    def __call__(self, batch):
        ids = np.array(batch["id"])
        self.numbers.append(int(ids[0]) // CHUNK)
        self.arrays.append(weakref.ref(ids))
        self.most_alive = max(self.most_alive, self.alive())
        if self.numbers[-1] == self.at:
            self.mischief()
        return {"id": ids}

    def alive(self):
        return sum(array() is not None for array in self.arrays)


def batches_of(loader):
    return [batch["id"].tolist() for batch in loader]


class OwnError(Exception):
    pass


def fail(*_):
    raise OwnError("it failed")


WORKERS = {
    "none": {"num_workers": 0},
    "threads": {"num_workers": 2},
    "processes": {"num_workers": 2, "threads": False},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


ORDERS = {
    "in turn": {},
    "shuffle": {"shuffle": True},
    "blocks": {"shuffle": hr.Blocks(CHUNK, 50)},
    "drop": {"shuffle": True, "last_batch": "drop"},
    "rollover": {"shuffle": True, "last_batch": "rollover"},
    "fixed length": {"shuffle": True, "batches_per_epoch": 20},
    "bucket": {"shuffle": True, "bucket": hr.Bucket("tokens")},
    "bucket in turn": {"bucket": hr.Bucket("tokens")},
    "budget": {"shuffle": True, "bucket": hr.Bucket("tokens", max_tokens=200)},
    "weights": {"weights": "label"},
}


def python_calls(batches):
    """How many calls and returns Python makes for the second of these batches."""
    events, batches = [], iter(batches)
    next(batches)
    gc.disable()  # or else other objects' finalizers may count
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        next(batches)
    finally:
        sys.setprofile(None)
        gc.enable()
    return len(events)
