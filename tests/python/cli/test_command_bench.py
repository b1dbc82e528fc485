"""`headrace bench`: what it accepts, what it compares, and what it concludes."""

import itertools
import os
import signal
import sys
import time

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler, get_worker_info

import headrace as hr
from headrace._cli import comparison, pytorch, trials
from headrace._cli.bench import recommend
from image_support import encode, noise
from support import Faulty, Rows, Stream, assert_same, each

QUICKLY = ["--seconds", "0.001", "--rounds", "1"]
TABLE = hr.from_arrow(pa.table({"n": np.arange(12), "ids": [[1] * n for n in range(12)]}))


@pytest.fixture
def naming(monkeypatch):
    """Gives the arguments that name a function of ours."""

    def arguments(make, workers="0,1"):
        monkeypatch.setattr(sys.modules[__name__], "subject", make, raising=False)
        return ["bench", f"{__name__}:subject", "--workers", workers, *QUICKLY]

    return arguments


def numbers():
    yield from range(200)


def doubled(samples):
    return [2 * each for each in samples]


DATA = {
    "dataset": lambda: Rows(200),
    "instance": Rows(200),
    "stream": lambda: Stream(range(200)),
    "generator": numbers,
    "table": lambda: TABLE,
    "torch's loader": lambda: DataLoader(Rows(9), 2, True, num_workers=2, timeout=9),
    "our DataLoader": lambda: hr.DataLoader(Stream(range(9)), 2, hr.Blocks(1, 4)),
    "our Loader": lambda: hr.Loader(TABLE, bucket=hr.Bucket("ids", max_tokens=16), timeout=9),
}


@each("make", DATA)
def test_both_loaders_are_timed_and_leave_no_worker(command, naming, make):
    before = psutil.Process().children()
    report = command.json(*naming(make))
    assert [result["workers"] for result in report["results"]] == [0, 1]
    for result in report["results"]:
        assert result["torch_error"] is None
        assert min(*result["headrace"].values(), *result["torch"].values()) > 0
    assert psutil.Process().children() == before


def test_a_path_is_timed_with_its_images_cropped(command):
    images = [encode(noise(9 + number, 9)) for number in range(8)]
    pq.write_table(pa.table({"image": images}), os.path.abspath("a:b"))
    head, row, _, use, note, *_ = command.text(
        "bench", "a:b", "--workers=1", "--image-size=4", *QUICKLY
    ).splitlines()
    assert len(head) == len(row)
    assert use.startswith("Use num_workers=1, persistent_workers=True: ")
    assert use.endswith(" times PyTorch's best.")
    assert note.startswith("Both loaders read the table with headrace's")


LOADERS = {
    "batch size": lambda: DataLoader(Rows(7), 3, drop_last=True),
    "sampler": lambda: DataLoader(Rows(7), 2, sampler=WeightedRandomSampler([0, 0, 1], 5)),
    "batch sampler": lambda: DataLoader(Rows(7), batch_sampler=[[4], [6, 1]], collate_fn=doubled),
    "unbatched": lambda: DataLoader(Rows(7), None, sampler=[3, 1]),
    "stream": lambda: DataLoader(Stream(range(7)), 3, drop_last=True, collate_fn=doubled),
    "our order": lambda: hr.DataLoader(Rows(7), 3, True, seed=1, shard=(1, 2)),
    "table": lambda: hr.DataLoader(TABLE.with_fields(ids=hr.Pad(0)), 5, True, seed=1),
    "rows of a table": lambda: DataLoader(TABLE, 5, collate_fn=len),
    "Loader": lambda: hr.Loader(Rows(7), 3, shuffle=True, seed=1, num_workers=0, output="torch"),
}


@each("make", LOADERS)
def test_both_loaders_make_the_batches_of_the_users_own(make):
    expected = list(make())
    assert_same(list(pytorch.as_data_loader(make())), expected)
    with pytorch.torch_loader(make(), 9) as loader:
        assert type(loader) is DataLoader
        assert_same(list(loader), expected)


class Noting(Rows):
    """Writes down who is asked for its one sample."""

    def __getitem__(self, index):
        with open("log", "a") as log:
            print(os.getpid(), file=log)
        return index


def test_workers_persist_and_never_inherit_what_the_dataset_did_inline(command, naming):
    command.json(*naming(Noting(1)), "--rounds=2")
    with open("log") as log:
        *workers, last = (pid for pid, _ in itertools.groupby(map(int, log)))
    assert (len(workers), last) == (4, os.getpid())


def test_the_first_wait_counts_only_if_it_has_paid_for_later_batches(monkeypatch):
    def trial(loader, **options):
        monkeypatch.setattr(trials.time, "perf_counter", iter([0, 6, 7, 8, 9]).__next__)
        try:
            return trials.time_loader(loader, 2, **options)
        finally:
            monkeypatch.undo()

    assert trial("ab") == (1, 6)
    assert trial("ab", reads_ahead=True) == (3 / 8, 6)
    assert trial(iter("ab")) == (2 / 7, 6)


@pytest.mark.parametrize(
    ("ours", "theirs", "workers", "ratio"),
    [
        ([10, 96, 100], [10, 48, 20], 1, 2),
        ([10, 90, 100], [10, 200, None], 2, 0.5),
        ([100, 50, 60], [None] * 3, 0, None),
    ],
)
def test_the_fewest_workers_that_are_about_as_quick_are_recommended(ours, theirs, workers, ratio):
    results = [
        {"workers": n, "headrace": {"rows_per_second": a}, "torch": b and {"rows_per_second": b}}
        for n, (a, b) in enumerate(zip(ours, theirs, strict=True))
    ]
    verdict = recommend(results)
    assert verdict["recommended"]["num_workers"] == workers
    assert (verdict["rows_per_second"], verdict["against_torch"]) == (ours[workers], ratio)


def test_a_stream_for_several_workers_comes_with_a_caution(command, naming):
    assert "picks its share" in command.json(*naming(numbers, "2"))["notes"][0]


class Hostile(Rows):
    """To PyTorch's workers alone."""

    def __init__(self, harm):
        super().__init__(200)
        self.harm = harm

    def __getitem__(self, index):
        if get_worker_info() and hr.worker_info() is None:
            self.harm()
        return index


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (lambda: 1 / 0, "ZeroDivisionError at "),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "DataLoader worker (pid"),
        (lambda: time.sleep(100), "timed out after 1 seconds"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_a_failure_of_torchs_loader_is_a_finding(command, naming, monkeypatch, harm, complaint):
    monkeypatch.setattr(comparison, "TIMEOUT_SECONDS", 1 if "timed" in complaint else 60)
    monkeypatch.setattr(comparison, "TIMEOUT_FACTOR", 0)
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.2)
    before = psutil.Process().children()
    inline, one, two = command.json(*naming(Hostile(harm), "0,1,2"))["results"]
    assert complaint in one["torch_error"]
    assert inline["torch"]
    assert (one["torch"], two["torch"], two["torch_error"]) == (None, None, None)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.parametrize("kind", [ValueError, FileNotFoundError])
def test_the_datasets_exception_is_one_line_with_its_place(command, naming, workers, kind):
    line = command.error(*naming(Faulty(1, {0}, kind), workers))
    place, _, message = line.partition(": ")
    assert place.startswith(f"{kind.__name__} at {sys.modules['support'].__file__}:")
    assert message == "sample 0 is bad"


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: None, "but got a NoneType"),
        (lambda: Stream([]), "gives no batch"),
        (lambda: sys.exit(0), "called exit(0)"),
        (lambda needed: Rows(1), "missing 1 required positional argument"),
        (iter(range(3)), "cannot be read a second time"),
    ],
)
def test_what_cannot_be_timed_is_explained(command, naming, make, complaint):
    assert complaint in command.error(*naming(make, "0"), "--rounds=2")


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("absent:data", "No module named 'absent'"),
        ("absent.py:data", "there is no absent.py"),
        ("support:data", "support.py has no data"),
    ],
)
def test_a_name_that_leads_nowhere_is_explained(command, name, complaint):
    assert command.error("bench", name).endswith(complaint)


def test_a_loader_keeps_its_own_batch_size(command, naming):
    assert "has its own" in command.error(*naming(DataLoader([1])), "--batch-size=2")
