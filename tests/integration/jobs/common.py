"""The data of the jobs, their reports, and the batches that the tests expect of them."""

import contextlib
import gc
import os
import pickle
import random
import traceback
import warnings
from pathlib import Path

import numpy as np
import psutil

import headrace as hr

ROWS = 45
BATCH = 4
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
EVERY_ROW = list(range(ROWS))
LENGTHS = np.random.default_rng(0).integers(1, 40, ROWS)

ORDERS = {
    "seed": {"seed": 7, "shuffle": True},
    "blocks": {"seed": 7, "shuffle": hr.Blocks(3, 6)},
    "bucket": {"seed": 7, "shuffle": True, "bucket": hr.Bucket(LENGTHS, window=16)},
    "tokens": {"seed": 7, "shuffle": True, "bucket": hr.Bucket(LENGTHS, max_tokens=100)},
}
# Their epochs differ in length.
UNEVEN = {
    "tokens": {"seed": 1, "shuffle": True, "bucket": hr.Bucket(LENGTHS, max_tokens=60, window=6)},
    "rollover": {"seed": 7, "shuffle": True, "last_batch": "rollover"},
}
STREAM_ORDER = {"seed": 7, "shuffle": hr.Blocks(1, 8)}


def sample(row):
    """Only the engine's workers have headrace's worker info, so an epoch proves that it ran."""
    info = hr.worker_info()
    return {"row": row, "noise": random.getrandbits(40), "epoch": info.epoch if info else -1}


class Rows:
    def __init__(self, length=ROWS, bad=()):
        self.length = length
        self.bad = bad

    def __len__(self):
        return self.length

    def __getitem__(self, row):
        if row in self.bad:
            raise ValueError(f"row {row} is bad")
        return sample(row)


def loader_of(dataset=None, **options):
    dataset = Rows() if dataset is None else dataset
    return hr.DataLoader(dataset, **{"batch_size": BATCH, "num_workers": 2, **options})


def _noted(batch):
    return batch | {"noise": batch["source"], "epoch": 0 * batch["source"]}


def mixture(rows=48):
    """Its batches have the columns of `Rows`, and the first source has the rows below 100."""
    parts = {"a": np.arange(31), "b": np.arange(100, 113)}
    tables = {name: hr.from_arrow({"row": values}) for name, values in parts.items()}
    return hr.mix(tables, {"a": 0.7, "b": 0.3}, rows=rows).with_transform(_noted)


def plain(batch):
    return {name: batch[name].tolist() for name in ("row", "noise", "epoch")}


def read(batches):
    return [plain(batch) for batch in batches]


def expected(epochs, dataset=None, **options):
    """The batches of so many epochs, with no framework in the way."""
    with loader_of(dataset, **options) as loader:
        return [batch for _ in range(epochs) for batch in read(loader)]


def column(name, *runs):
    return [value for batches in runs for batch in batches for value in batch[name]]


def rows_of(*runs):
    return column("row", *runs)


def ran_on_engine(*runs):
    return min(column("epoch", *runs)) >= 0


@contextlib.contextmanager
def hearing():
    """Gives a list that holds, afterwards, the text of each warning."""
    heard = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        yield heard
    heard += [str(each.message) for each in caught]


def workers_left():
    gc.collect()
    return len(psutil.Process().children())


def rank():
    return int(os.environ.get("RANK", "0"))


def folder():
    return Path(os.environ["JOB_FOLDER"])


def report(name, scenario, *arguments, **options):
    """Leaves the scenario's result, or its traceback, for the tests."""
    try:
        outcome = scenario(*arguments, **options), None
    except Exception:
        outcome = None, traceback.format_exc()
    (folder() / f"{name}.{rank()}.report").write_bytes(pickle.dumps(outcome))
