"""What counts as a change of a dataset, and what does not."""

import array
import collections
import functools
import logging
import mmap
import multiprocessing
import os
import pathlib
import random
import types
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import headrace as hr
from headrace._worker.snapshot import Snapshot
from support import each

OFFSET = 0
rows = None  # a global that only shares its name with an attribute


class Holder:
    scale = 1

    def __init__(self, rows=None):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] * self.scale + OFFSET

    @functools.cached_property
    def total(self):
        return sum(self.rows)


@dataclass(slots=True)
class Slotted:
    label: int


def swap(rows, a=-3, b=-2):
    rows[a], rows[b] = rows[b], rows[a]


def swap_rows(rows):
    rows[[5, 6]] = rows[[6, 5]]


def shuffle_tensor(rows):
    np.random.default_rng(0).shuffle(rows.numpy())


def put(key, value):
    return lambda container: container.__setitem__(key, value)


CHANGES = {
    "short list": (lambda: list(range(1000, 1010)), swap),
    "long list": (lambda: list(range(500_000)), swap),
    "list of pairs": (lambda: [(f"{n}.jpg", n % 7) for n in range(50_000)], swap),
    "list of paths": (lambda: [pathlib.Path(str(n)) for n in range(300)], swap),
    "list of arrays": (lambda: [np.arange(4) for _ in range(9)], lambda rows: swap(rows[7])),
    "list of dicts": (lambda: [{"y": n} for n in range(99)], lambda rows: rows[7].update(y=0)),
    "list of objects": (lambda: [Slotted(0), Slotted(1)], lambda r: setattr(r[1], "label", 2)),
    "appended": (list, lambda rows: rows.append(None)),
    "dict": (lambda: dict.fromkeys(range(20_000), 0), put(12_345, 1)),
    "set": (lambda: {1, 2}, lambda rows: rows.symmetric_difference_update({2, 3})),
    "deque": (lambda: collections.deque(range(9)), lambda rows: rows.rotate()),
    "array": (lambda: np.arange(500_000), swap),
    "large array": (lambda: np.arange(5_000_000), np.random.default_rng(0).shuffle),
    "reversed array": (lambda: np.arange(99)[::-1], swap),
    "strings": (lambda: np.array(["a", "b", "c"]), swap),
    "objects": (lambda: np.array(["a", "b", "c"], dtype=object), swap),
    "array.array": (lambda: array.array("q", range(9)), swap),
    "bytearray": (lambda: bytearray(range(9)), swap),
    "tensor": (lambda: torch.arange(99), shuffle_tensor),
    "large tensor": (lambda: torch.arange(5_000_000), swap_rows),
    "parameter": (lambda: torch.nn.Parameter(torch.ones(3)), lambda rows: rows.data.zero_()),
    "namespace": (lambda: types.SimpleNamespace(size=1), lambda rows: setattr(rows, "size", 2)),
    "partial": (lambda: functools.partial(int, base=2), lambda f: f.keywords.update(base=3)),
    "frame": (lambda: pd.DataFrame({"x": [1, 2]}), lambda frame: frame.loc.__setitem__(0, 5)),
    "frame's columns": (lambda: pd.DataFrame({"x": [1, 2]}), put("y", 0.5)),
}


@each("case", CHANGES)
def test_a_change_in_place_is_seen(case):
    make, change = case
    dataset = Holder(make())
    snapshot = Snapshot(dataset)
    assert snapshot.changes() == {}
    change(dataset.rows)
    changes = snapshot.changes()
    assert changes
    assert all(path.startswith("dataset.rows") for path in changes)


def test_changes_have_their_paths_and_present_values(monkeypatch):
    inner = Subset(Holder([1, 2, 3]), [0, 1])
    dataset = ConcatDataset([Holder([1]), Subset(inner, [0])])
    dataset.gone = 1
    snapshot = Snapshot(dataset)
    inner.indices = [2, 1]
    dataset.epoch = 4
    del dataset.gone
    monkeypatch.setattr(Holder, "scale", 2)
    monkeypatch.setitem(globals(), "OFFSET", 9)
    monkeypatch.setitem(globals(), "rows", 1)
    assert snapshot.changes() == {
        "dataset.epoch": 4,
        "dataset.gone": None,
        "dataset.datasets[1].dataset.indices": [2, 1],
        "dataset.datasets[0].__class__.scale": 2,
        "test_snapshots:OFFSET": 9,
    }


def test_a_functions_variables_are_watched():
    size = 1
    snapshot = Snapshot(range(3), collate_fn=lambda samples: samples[:size])
    size = 2
    assert snapshot.changes() == {"collate_fn:size": 2}


def test_a_new_object_at_the_old_address_is_a_change():
    dataset = Holder(pa.table({"x": [1, 2, 3]}))
    snapshot = Snapshot(dataset)
    for _ in range(4):
        dataset.rows = dataset.rows.take([1, 2, 0])
        assert list(snapshot.changes()) == ["dataset.rows"]


def test_equal_data_is_no_change():
    dataset = Holder([1000, "a name", 0.5, np.arange(3), np.float32(2), {"key": (b"x",)}])
    snapshot = Snapshot(dataset)
    dataset.rows = [int("1000"), "a " + str("name"), 1 / 2, np.arange(3), np.float32(2)]  # noqa: UP018
    dataset.rows.append({"key": (b"x",)})
    assert snapshot.changes() == {}


def test_what_only_caches_is_no_change(tmp_path):
    dataset = Holder([1, 2])
    dataset.root, dataset.logger = tmp_path / "images", logging.getLogger("a dataset")
    dataset.frame = pd.DataFrame({"x": [1, 2], "y": ["a", "b"]})
    dataset.table = hr.from_arrow(pa.table({"x": [1, 2]}))
    dataset.generators = random.Random(0), np.random.default_rng(0), torch.Generator()
    dataset.cache = {0: "first"}
    snapshot = Snapshot(dataset)
    str(dataset.root), hash(dataset.root), dataset.logger.debug("hello"), dataset.total
    dataset.frame["x"], dataset.frame.iloc[1], dataset.frame.loc[0, "y"], len(dataset.frame)
    dataset.table[0], dataset.generators[0].random(), dataset.generators[1].random()
    dataset.cache[1] = "second"
    assert snapshot.changes() == {}
    dataset.cache[0] = "another"
    assert list(snapshot.changes()) == ["dataset.cache"]


def test_shared_memory_is_no_change(tmp_path):
    file = np.memmap(tmp_path / "rows", np.int64, "w+", shape=9)
    arrays = [
        torch.zeros(9).share_memory_(),
        file,
        torch.from_numpy(file),
        np.frombuffer(mmap.mmap(-1, 9), np.uint8),
        np.frombuffer(multiprocessing.RawArray("d", 9)),
        multiprocessing.Array("i", 9),
    ]
    snapshot = Snapshot(Holder(arrays))
    for shared in arrays:
        shared[3] += 1
    assert snapshot.changes() == {}


def test_a_file_that_is_copied_on_write_is_watched_and_may_shrink(tmp_path):
    np.arange(100_000).tofile(path := tmp_path / "rows")
    dataset = Holder(np.memmap(path, np.int64, "c"))
    snapshot = Snapshot(dataset)
    assert snapshot.changes() == {}
    dataset.rows += 1
    assert list(snapshot.changes()) == ["dataset.rows"]
    os.truncate(path, 0)
    assert list(snapshot.changes()) == ["dataset.rows"]


def test_none_of_the_users_code_runs():
    def fail(*_):
        raise AssertionError

    names = "__getattribute__ __iter__ __len__ __getitem__ __eq__ __hash__ __repr__ __bool__"
    methods = dict.fromkeys([*names.split(), "__buffer__", "__index__"], fail)
    methods |= {"__class__": property(fail), "__torch_function__": classmethod(fail)}
    bases = (object, list, dict, set, tuple, str, int, collections.deque)
    rows = [type("Hostile", (base,), methods)() for base in bases]
    rows.append(torch.ones(2).as_subclass(type("Hostile", (torch.Tensor,), methods)))
    dataset = Holder(rows)
    vars(dataset).update({f"row{number}": row for number, row in enumerate(rows)})
    assert len(Snapshot(dataset).changes()) == 0


@pytest.mark.timeout(30)
def test_cycles_and_huge_graphs_are_bounded():
    wide = [0] * 100_000
    for _ in range(30):
        wide = [wide] * 1000
    cycle = []
    cycle.append(cycle)
    dataset = chain = Holder([wide, cycle, np.broadcast_to(0, 2**40), torch.ones(3, device="meta")])
    for _ in range(20_000):
        chain.next = chain = Holder()
    assert Snapshot(dataset).changes() == {}
