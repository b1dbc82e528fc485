"""A replacement worker sees the dataset that the other workers see, or there is an error."""

import os
import random
import signal
import threading
import types

import numpy as np
import psutil
import pytest

import headrace as hr
from headrace._worker.launcher import Launcher
from processes import Death, hearing, holdings, is_alive, loader_of, rows_of, run_epoch, wait_until

SIZE = 64
ROWS = list(range(SIZE))
SHIFT = 0


class Shuffled:
    """Calls `mischief` at index 40, once the file `armed` exists."""

    def __init__(self, folder, mischief=None):
        self.rows = list(ROWS)
        self.armed = folder / "armed"
        self.mischief = mischief or Death(folder)

    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        if index == 40 and self.armed.exists():
            self.mischief()
        return (self.rows[index] + SHIFT) % SIZE


@pytest.mark.usefixtures("forking")
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("kind", ["Loader", "DataLoader"])
def test_a_change_between_epochs_ends_one_epoch(tmp_path, kind, workers):
    dataset = Shuffled(tmp_path)
    with getattr(hr, kind)(dataset, 4, num_workers=workers, persistent_workers=True) as loader:
        assert rows_of(loader) == ROWS
        dataset.rows.reverse()
        dataset.armed.touch()
        batches = iter(loader)
        with pytest.raises(hr.WorkerError, match=r"SIGKILL.*index 40.*dataset\.rows.*persistent"):
            rows_of(batches)
        assert rows_of(batches) == []
        assert rows_of(loader) == ROWS[::-1]


@pytest.mark.usefixtures("forking")
def test_a_change_in_mid_epoch_ends_it_and_leaves_nothing(tmp_path, monkeypatch):
    dataset, before = Shuffled(tmp_path), holdings()
    dataset.armed.touch()
    with loader_of(dataset) as loader:
        batches = iter(loader)
        next(batches)
        monkeypatch.setitem(globals(), "SHIFT", 1)
        with pytest.raises(hr.WorkerError, match="test_supervision_changes:SHIFT"):
            rows_of(batches)
        assert holdings()["children"] == before["children"]
        assert rows_of(loader) == [*ROWS[1:], 0]


@pytest.mark.usefixtures("forking")
def test_a_change_of_the_collate_function_counts(tmp_path):
    dataset, step = Shuffled(tmp_path), 1
    dataset.armed.touch()
    batches = iter(loader_of(dataset, collate_fn=lambda samples: samples[::step]))
    step = 2
    with pytest.raises(hr.WorkerError, match="collate_fn:step"):
        rows_of(batches)


@pytest.mark.usefixtures("forking")
def test_an_idle_worker_is_not_said_to_be_replaced(tmp_path):
    dataset = Shuffled(tmp_path)
    with hr.DataLoader(dataset, 4, num_workers=2, persistent_workers=True) as loader:
        rows_of(batches := iter(loader))
        worker = psutil.Process(batches._workers[0].pid)
        worker.kill()
        assert wait_until(lambda: not is_alive(worker))
        dataset.rows.reverse()
        with hearing() as heard, pytest.raises(hr.WorkerError, match=r"dataset\.rows"):
            rows_of(loader)
        assert heard == []


@pytest.mark.usefixtures("forking")
def test_a_change_before_the_workers_start_does_no_harm(tmp_path):
    dataset = Shuffled(tmp_path)
    loader = loader_of(dataset)
    rows_of(loader)
    dataset.rows.reverse()
    dataset.armed.touch()
    rows, heard = run_epoch(loader)
    assert (rows, len(heard)) == (ROWS[::-1], 1)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker_that_is_not_forked_gets_the_first_workers_dataset(tmp_path, method):
    dataset = Shuffled(tmp_path)
    dataset.rows = np.array(ROWS)
    with loader_of(dataset, persistent_workers=True, multiprocessing_context=method) as loader:
        assert rows_of(loader) == ROWS
        random.shuffle(dataset.rows)
        dataset.armed.touch()
        rows, heard = run_epoch(loader)
    assert (rows, len(heard)) == (ROWS, 1)


def test_the_pickled_dataset_goes_with_the_workers(tmp_path):
    before = holdings()
    with loader_of(Shuffled(tmp_path), multiprocessing_context="spawn") as loader:
        assert rows_of(batches := iter(loader)) == ROWS
    assert holdings()["descriptors"] == before["descriptors"], batches


class NeedsAThread(Shuffled):
    """Deadlocks at index 40 in a fork, cannot be pickled, and counts its reads."""

    def __init__(self, folder):
        super().__init__(folder, self.wait_in_a_fork)
        self.pid, self.event, self.reads = os.getpid(), threading.Event(), 0

    def wait_in_a_fork(self):
        if os.getpid() != self.pid:
            self.event.wait()

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


@pytest.mark.usefixtures("forking")
def test_the_training_process_as_a_worker_must_match_the_others(tmp_path):
    dataset = NeedsAThread(tmp_path)
    dataset.armed.touch()
    threading.Thread(target=dataset.event.wait, daemon=True).start()
    try:
        with hr.DataLoader(dataset, 4, num_workers=2, persistent_workers=True) as loader:
            assert run_epoch(loader)[0] == ROWS
            assert dataset.reads > 0  # its own changes do not count
            batches = iter(loader)
            os.kill(batches._workers[1].pid, signal.SIGKILL)
            assert run_epoch(batches)[0] == ROWS
            dataset.rows.reverse()
            with pytest.raises(hr.WorkerError, match=r"deadlocked.*dataset\.rows"):
                rows_of(loader)
    finally:
        dataset.event.set()


def test_the_epoch_that_workers_are_told_does_not_count(tmp_path):
    dataset = Shuffled(tmp_path)
    config = types.SimpleNamespace(
        dataset=dataset, collate_fn=None, worker_init_fn=None, datapipe_seed=None
    )
    launcher = Launcher(config, "fork")
    dataset.epoch = 3
    assert launcher.changes() == {"dataset.epoch": 3}
    assert launcher.refusal(clean=False).startswith("dataset.epoch changed")
    launcher.epoch = 3
    assert launcher.refusal(clean=False) is None
