"""A worker that dies is replaced, and its batches are made again."""

import functools
import os
import random
import signal
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import psutil
import pytest

import headrace as hr
from processes import (
    FOREVER,
    BatchedRows,
    Death,
    Rows,
    Tally,
    call_alone,
    die,
    holdings,
    is_alive,
    loader_of,
    rows_of,
    run_epoch,
    sleep_forever,
    wait_until,
)

EVERY_ROW = list(range(32))


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("segfault", "SIGSEGV"),
        ("SIGABRT", "SIGABRT"),
        ("SIGBUS", "SIGBUS"),
        ("SIGTERM", "SIGTERM"),
        ("SIGINT", "SIGINT"),
        ("SIGKILL", "out of memory"),
        ("SIGHUP", "Hangup"),
        ("exit", "exit code 3"),
        ("sys.exit", "exit code 4"),
    ],
)
def test_a_death_costs_no_row_and_gives_one_warning_that_names_the_cause(tmp_path, how, cause):
    loader = loader_of(Rows(32, Death(tmp_path, how), at={13}))
    rows, [warning] = run_epoch(loader)
    assert rows == EVERY_ROW
    assert cause in warning
    assert "index 13" in warning
    assert loader.stats().restarts == 1


def test_the_stack_of_a_dead_worker_leaves_out_the_frames_that_it_inherited(tmp_path):
    with pytest.raises(hr.WorkerError, match="in __getitem__") as caught:
        rows_of(loader_of(Rows(32, Death(tmp_path, "segfault"), at={13}), retries=0))
    assert "in rows_of" not in str(caught.value)
    assert "Extension modules" not in str(caught.value)


@pytest.mark.parametrize("index", [0, 3, 28, 31])
def test_a_death_at_either_end_of_the_epoch_costs_no_row(tmp_path, index):
    rows, heard = run_epoch(loader_of(Rows(32, Death(tmp_path), at={index})))
    assert (rows, len(heard)) == (EVERY_ROW, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 1, "prefetch_factor": 1},
        {"num_workers": 12},
        {"shuffle": True},
        {"in_order": False},
        {"persistent_workers": True},
        {"timeout": 30},
    ],
    ids=str,
)
def test_the_drop_in_gives_the_same_rows_with_a_death_as_without(tmp_path, options):
    import torch

    def epoch(mischief):
        torch.manual_seed(0)
        dataset = Rows(32, mischief, at={13})
        with hr.DataLoader(dataset, 4, **{"num_workers": 2, **options}) as loader:
            rows, heard = run_epoch(loader)
        return rows if loader.in_order else sorted(rows), len(heard)

    rows, _ = epoch(None)
    assert epoch(Death(tmp_path, "segfault")) == (rows, 1)


def epoch_with_a_segfault(folder, method):
    dataset = Rows(32, Death(folder, "segfault"), at={13})
    return run_epoch(loader_of(dataset, multiprocessing_context=method))


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_worker_that_was_not_forked_is_replaced_too(tmp_path, method):
    rows, [warning] = call_alone(tmp_path, epoch_with_a_segfault, tmp_path, method)
    assert rows == EVERY_ROW
    assert "SIGSEGV" in warning


def epoch_that_loses_its_fork_server():
    batches = iter(loader_of(Rows(), multiprocessing_context="forkserver"))
    first = rows_of([next(batches)])
    for child in psutil.Process().children():
        if "forkserver" in " ".join(child.cmdline()):
            child.kill()
            wait_until(lambda child=child: not is_alive(child))
    return first + run_epoch(batches)[0]


def test_the_death_of_the_fork_server_costs_no_row(tmp_path):
    assert call_alone(tmp_path, epoch_that_loses_its_fork_server) == EVERY_ROW


def test_a_death_in_worker_init_fn_is_survived(tmp_path):
    loader = hr.DataLoader(Rows(), 4, num_workers=2, worker_init_fn=Death(tmp_path, "segfault"))
    rows, [warning] = run_epoch(loader)
    assert rows == EVERY_ROW
    assert "while starting" in warning


def test_a_replacement_has_its_predecessors_id_and_runs_worker_init_fn(tmp_path):
    def sign_in(worker):
        (tmp_path / f"worker-{worker}-{os.getpid()}").touch()

    dataset = Rows(32, Death(tmp_path), at={13})
    run_epoch(hr.DataLoader(dataset, 4, num_workers=2, worker_init_fn=sign_in))
    assert sorted(path.name.split("-")[1] for path in tmp_path.glob("worker-*")) == ["0", "1", "1"]


def test_a_death_in_collate_fn_is_survived(tmp_path):
    death = Death(tmp_path, "segfault")

    def collate(samples):
        if 13 in samples:
            death()
        return samples

    rows, [warning] = run_epoch(loader_of(Rows(), collate_fn=collate))
    assert rows == EVERY_ROW
    assert "13" in warning


class DiesWhenPickled:
    def __init__(self, death, row):
        self.death = death
        self.row = row

    def __reduce__(self):
        if self.row == 13:
            self.death()
        return int, (self.row,)


def test_a_death_halfway_through_writing_a_batch_is_survived(tmp_path):
    death = Death(tmp_path)
    loader = loader_of(Rows(), collate_fn=lambda rows: [DiesWhenPickled(death, i) for i in rows])
    rows, heard = run_epoch(loader)
    assert (rows, len(heard)) == (EVERY_ROW, 1)


def test_a_death_in_getitems_is_survived(tmp_path):
    rows, [warning] = run_epoch(loader_of(BatchedRows(32, Death(tmp_path, "segfault"), at={13})))
    assert rows == EVERY_ROW
    assert "13" in warning


def kill(workers):
    for worker in workers:
        worker.kill()
        worker.join()


def test_a_persistent_worker_that_dies_between_epochs_is_replaced():
    with hr.DataLoader(Rows(), 4, num_workers=2, persistent_workers=True) as loader:
        batches = iter(loader)
        assert rows_of(batches) == EVERY_ROW
        kill(batches._workers[:1])
        rows, [warning] = run_epoch(loader)
        assert rows == EVERY_ROW
        assert "SIGKILL" in warning
        assert run_epoch(loader) == (EVERY_ROW, [])


def test_all_workers_may_die_at_once():
    batches = iter(hr.DataLoader(Rows(128), 4, num_workers=3))
    first = next(batches)
    kill(batches._workers)
    rows, heard = run_epoch(batches)
    assert rows_of([first]) + rows == list(range(128))
    assert len(heard) == 3


def test_two_live_iterators_both_survive_a_death(tmp_path):
    with loader_of(Rows(32, Death(tmp_path), at={13}), persistent_workers=True) as loader:
        pairs = zip(loader, loader, strict=True)
        rows, heard = run_epoch(np.stack(pair).T.ravel() for pair in pairs)
    assert rows[::2] == rows[1::2] == EVERY_ROW
    assert len(heard) == 1


class LeakyRows(Rows):
    """Runs out of memory at the tenth sample of each process."""

    fetched = 0

    def __getitem__(self, index):
        self.fetched += 1
        if self.fetched == 10:
            die("SIGKILL")
        return index


def test_workers_that_keep_dying_on_different_samples_finish_the_epoch_and_leak_nothing():
    before = holdings()
    with loader_of(LeakyRows(200)) as loader:
        rows, _ = run_epoch(loader)
    assert rows == list(range(200))
    assert loader.stats().restarts >= 20
    assert holdings() == before


@pytest.mark.parametrize("how", ["SIGKILL", "segfault"])
def test_a_batch_is_tried_again_as_often_as_retries_says(tmp_path, how):
    rows, _ = run_epoch(loader_of(Rows(32, Death(tmp_path, how, times=5), at={13}), retries=5))
    assert rows == EVERY_ROW


def test_without_retries_the_first_death_is_an_error(tmp_path):
    death = Death(tmp_path, "segfault")
    with pytest.raises(hr.WorkerError, match=r"SIGSEGV.*index 13"):
        rows_of(loader_of(Rows(32, death, at={13}), retries=0))
    assert death.calls.count == 1


def test_a_death_is_noticed_though_a_child_of_the_worker_holds_its_descriptors(tmp_path):
    death = Death(tmp_path)

    def fork_and_die():
        if death.calls.count == 0 and os.fork() == 0:
            sleep_forever()
        death()

    rows, heard = run_epoch(loader_of(Rows(32, fork_and_die, at={13})))
    assert (rows, len(heard)) == (EVERY_ROW, 1)


def test_what_a_dead_worker_had_started_goes_with_it(tmp_path):
    death = Death(tmp_path)

    def start_a_child_and_die():
        if death.calls.count == 0:
            (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", str(FOREVER)]).pid))
        death()

    run_epoch(loader_of(Rows(32, start_a_child_and_die, at={13})))
    pid = int((tmp_path / "pid").read_text())
    assert wait_until(lambda: not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid)))


def test_a_worker_that_exits_is_replaced_though_a_thread_of_its_own_would_keep_it(tmp_path):
    death = Death(tmp_path, "sys.exit")

    def start_a_thread_and_exit():
        if death.calls.count == 0:
            threading.Thread(target=sleep_forever).start()
        death()

    rows, heard = run_epoch(loader_of(Rows(32, start_a_thread_and_exit, at={13}), timeout=15))
    assert (rows, len(heard)) == (EVERY_ROW, 1)


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, GeneratorExit])
def test_an_exception_that_ends_a_worker_is_told_and_costs_no_row(tmp_path, kind):
    calls = Tally(tmp_path / "calls")

    def raise_once():
        if calls.add() == 1:
            raise kind

    rows, heard = run_epoch(loader_of(Rows(32, raise_once, at={13})))
    assert (rows, len(heard)) == (EVERY_ROW, 1)


def test_an_exit_in_a_worker_thread_reaches_the_training_loop():
    with pytest.raises(SystemExit):
        list(loader_of(Rows(32, sys.exit, at={13}), threads=True))


def test_a_warning_that_is_turned_into_an_error_costs_no_row(tmp_path):
    batches = iter(loader_of(Rows(32, Death(tmp_path), at={13})))
    seen = []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="SIGKILL"):
            seen.extend(batches)
    assert rows_of([*seen, *batches]) == EVERY_ROW


def epoch_with_a_forgiving_handler(folder):
    signal.signal(signal.SIGTERM, lambda *_: (folder / "handled").touch())
    return run_epoch(loader_of(Rows(32, Death(folder, "SIGTERM"), at={13})))


def test_a_worker_does_not_run_the_training_processs_handlers(tmp_path):
    rows, [warning] = call_alone(tmp_path, epoch_with_a_forgiving_handler, tmp_path)
    assert rows == EVERY_ROW
    assert "SIGTERM" in warning
    assert not (tmp_path / "handled").exists()


class RandomRows(Rows):
    def __getitem__(self, index):
        import torch

        super().__getitem__(index)
        return np.array([random.random(), np.random.random(), torch.rand((), dtype=float).item()])


def test_a_replacement_does_not_replay_random_numbers(tmp_path):
    dataset = RandomRows(64, Death(tmp_path), at={13})
    with pytest.warns(RuntimeWarning):
        draws = np.concatenate(list(hr.DataLoader(dataset, 4, num_workers=2)))
    assert len(np.unique(draws)) == draws.size == 64 * 3


def test_in_our_order_a_death_changes_no_random_number(tmp_path):
    import torch  # noqa: F401  (its generator is seeded only once it has been imported)

    def draws(mischief):
        dataset = RandomRows(32, mischief, at={13})
        return np.concatenate(list(loader_of(dataset, seed=1, shuffle=True)))

    with pytest.warns(RuntimeWarning):
        assert np.array_equal(draws(Death(tmp_path)), draws(None))


class Pictures(Rows):
    def __getitem__(self, index):
        return np.full(100_000, super().__getitem__(index))


def test_batches_that_are_held_outlive_the_worker_that_made_them(tmp_path):
    with pytest.warns(RuntimeWarning):
        held = list(loader_of(Pictures(32, Death(tmp_path), at={21})))
    assert (np.concatenate(held) == np.arange(32)[:, None]).all()


def test_workers_that_are_killed_at_random_moments_cost_no_byte():
    chance = random.Random(0)
    dataset = Pictures(400, functools.partial(time.sleep, 0.0005))
    batches = iter(hr.DataLoader(dataset, 4, num_workers=3, retries=100))

    def checked():
        for batch in batches:
            assert (batch == batch[:, :1]).all()
            if chance.random() < 0.2 and (workers := batches._workers):
                chance.choice(workers).kill()
            yield batch[:, 0]

    rows, heard = run_epoch(checked())
    assert rows == list(range(400))
    assert heard
