"""A sample that keeps killing workers is named, or left out; and hopeless datasets end."""

import ctypes
import functools
import itertools
import resource
import time

import pytest

import headrace as hr
from processes import (
    FAR,
    FOREVER,
    BatchedRows,
    Death,
    ResumableStream,
    Rows,
    Stream,
    call_alone,
    die,
    hearing,
    holdings,
    loader_of,
    rows_of,
    run_epoch,
)


def decode_badly():
    die("segfault")


def refuse():
    raise ValueError("rotten sample")


def all_but(*left_out):
    return [row for row in range(32) if row not in left_out]


def error_of(batches, kind=hr.WorkerError):
    """The rows that came first, and the error's text."""
    seen = []
    with hearing(), pytest.raises(kind) as caught:
        seen.extend(batches)
    return rows_of(seen), str(caught.value)


def test_the_error_names_the_index_the_signal_and_the_stack():
    dataset = Rows(FAR + 32, decode_badly, at={FAR + 13})
    loader = hr.DataLoader(dataset, 4, sampler=range(FAR, FAR + 32), num_workers=2)
    rows, message = error_of(loader)
    assert rows == list(range(FAR, FAR + 12))
    assert f"index {FAR + 13}" in message
    assert "SIGSEGV" in message
    assert "in decode_badly" in message


def error_of_a_lethal_sample(method):
    return error_of(loader_of(Rows(32, decode_badly, at={13}), multiprocessing_context=method))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_the_error_is_the_same_under_every_start_method(tmp_path, method):
    rows, message = call_alone(tmp_path, error_of_a_lethal_sample, method)
    assert rows == list(range(12))
    for part in ("index 13", "SIGSEGV", "in decode_badly", "3 workers"):
        assert part in message


@pytest.mark.parametrize(
    ("how", "parts"),
    [
        ("SIGKILL", ["SIGKILL", "out of memory"]),
        ("SIGABRT", ["SIGABRT", "in __getitem__"]),
        ("exit", ["exit code 3"]),
        ("sys.exit", ["exit code 4", "in __getitem__"]),
    ],
)
def test_the_error_tells_how_the_workers_died(how, parts):
    _, message = error_of(loader_of(Rows(32, functools.partial(die, how), at={13})))
    for part in ["index 13", *parts]:
        assert part in message


def crash_on_a_native_thread():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.strlen, None)
    time.sleep(FOREVER)


def test_the_error_has_the_python_stack_when_a_librarys_own_thread_crashes():
    _, message = error_of(loader_of(Rows(32, crash_on_a_native_thread, at={13}), retries=0))
    assert "SIGSEGV" in message
    assert "in crash_on_a_native_thread" in message


class Named:
    def __getitem__(self, name):
        if name == "broken.jpg":
            decode_badly()
        return 0


def test_the_error_names_a_key_that_is_not_a_number():
    keys = ["fine.jpg", "broken.jpg"]
    _, message = error_of(hr.DataLoader(Named(), 2, sampler=keys, num_workers=1, retries=0))
    assert "broken.jpg" in message
    assert "fine.jpg" not in message


def collate_badly(samples):
    if 13 in samples:
        decode_badly()
    return samples


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_lethal_collate_fn_is_an_error_that_names_the_batch(on_error):
    _, message = error_of(loader_of(Rows(), collate_fn=collate_badly, on_error=on_error))
    assert "12, 13, 14, 15" in message
    assert "in collate_badly" in message


def test_the_epoch_can_go_on_after_the_error():
    batches = iter(loader_of(Rows(32, decode_badly, at={13})))
    before, _ = error_of(batches)
    assert before + rows_of(batches) == all_but(12, 13, 14, 15)


def test_nothing_is_left_after_the_error():
    before = holdings()
    with loader_of(Rows(32, decode_badly, at={13})) as loader:
        error_of(loader)
    assert holdings() == before


@pytest.mark.parametrize(
    "lethal", [{13}, {0}, {31}, {12, 14}, {12, 13, 14, 15}, {0, 1, 4, 5}], ids=str
)
def test_skipping_leaves_out_exactly_the_lethal_samples_and_lists_them(lethal):
    loader = loader_of(Rows(32, decode_badly, at=lethal), on_error="skip")
    rows, heard = run_epoch(loader)
    assert rows == all_but(*lethal)
    assert loader.stats().skipped == sorted(lethal)
    assert len(heard) == len(lethal)
    assert all("SIGSEGV" in warning and "in decode_badly" in warning for warning in heard)


@pytest.mark.parametrize(
    "options",
    [{"retries": 0}, {"multiprocessing_context": "spawn"}, {"shuffle": True}, {"batch_size": 1}],
    ids=str,
)
def test_skipping_a_lethal_sample_works_with_other_options(options):
    loader = loader_of(Rows(32, decode_badly, at={13}), on_error="skip", **options)
    rows, _ = run_epoch(loader)
    assert sorted(rows) == all_but(13)
    assert loader.stats().skipped == [13]


def test_skipping_a_lethal_sample_works_without_batching():
    dataset = Rows(32, functools.partial(die, "SIGKILL"), at={13})
    loader = hr.DataLoader(dataset, None, num_workers=2, on_error="skip")
    rows, _ = run_epoch([row] for row in loader)
    assert rows == all_but(13)
    assert loader.stats().skipped == [13]


def test_the_error_names_the_lethal_sample_among_those_given_to_getitems():
    _, message = error_of(loader_of(BatchedRows(32, decode_badly, at={13})))
    assert "index 13" in message


@pytest.mark.parametrize("retries", [0, 2])
def test_skipping_finds_the_lethal_sample_among_those_given_to_getitems(retries):
    loader = loader_of(BatchedRows(32, decode_badly, at={13}), on_error="skip", retries=retries)
    rows, _ = run_epoch(loader)
    assert rows == all_but(13)
    assert loader.stats().skipped == [13]


def test_skipping_keeps_a_sample_that_killed_only_one_worker(tmp_path):
    loader = loader_of(Rows(32, Death(tmp_path, "segfault"), at={13}), on_error="skip")
    rows, _ = run_epoch(loader)
    assert rows == all_but()
    assert loader.stats().skipped == []


class UnluckyRows(Rows):
    """Has a lethal sample, and then one of the same batch at which a worker happens to die."""

    def __init__(self, death):
        super().__init__(32, decode_badly, at={14})
        self.death = death

    def __getitem__(self, index):
        if index == 13:
            self.death()
        return super().__getitem__(index)


def test_skipping_a_lethal_sample_is_not_upset_by_a_chance_death_in_its_batch(tmp_path):
    loader = loader_of(UnluckyRows(Death(tmp_path, times=2)), on_error="skip")
    rows, _ = run_epoch(loader)
    assert rows == all_but(14)
    assert loader.stats().skipped == [14]


def test_skipping_works_in_each_epoch_of_persistent_workers():
    dataset = Rows(32, decode_badly, at={13})
    with loader_of(dataset, on_error="skip", persistent_workers=True) as loader:
        assert [run_epoch(loader)[0] for _ in range(3)] == [all_but(13)] * 3
        assert set(loader.stats().skipped) == {13}


def test_a_dataset_whose_every_sample_is_lethal_ends_in_an_error():
    loader = loader_of(Rows(10**6, decode_badly))
    rows, message = error_of(loader)
    assert rows == []
    assert "index 0" in message
    assert loader.stats().restarts < 30


@pytest.mark.parametrize(("size", "batch_size"), [(3, 4), (10**6, 4), (10**6, 1000)])
def test_skipping_gives_up_where_every_sample_is_lethal(size, batch_size):
    dataset = Rows(size, decode_badly)
    loader = loader_of(dataset, batch_size=batch_size, num_workers=1, on_error="skip", retries=0)
    rows, message = error_of(loader, hr.Error)
    assert rows == []
    assert "index" in message
    assert loader.stats().restarts < 100


@pytest.mark.parametrize("size", [3, 10**9])
@pytest.mark.parametrize("num_workers", [0, 2])
def test_skipping_gives_up_where_every_sample_raises(size, num_workers):
    loader = loader_of(Rows(size, refuse), on_error="skip", num_workers=num_workers)
    rows, message = error_of(loader, hr.DataError)
    assert rows == []
    assert "rotten sample" in message


class EndlessFailure:
    def __iter__(self):
        return map(lambda _: refuse(), itertools.count())  # noqa: C417  (a generator would end)


@pytest.mark.parametrize(
    "stream", [EndlessFailure(), Stream(Rows(32, refuse))], ids=["endless", "generator"]
)
def test_skipping_gives_up_on_a_stream_that_only_raises(stream):
    rows, message = error_of(loader_of(stream, on_error="skip"), ValueError)
    assert rows == []
    assert "rotten sample" in message


@pytest.mark.parametrize("kind", [Stream, ResumableStream])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_stream_that_always_dies_ends_in_an_error(kind, on_error):
    loader = loader_of(kind(Rows(32, decode_badly)), on_error=on_error)
    rows, message = error_of(loader)
    assert rows == []
    assert "in decode_badly" in message
    assert loader.stats().restarts < 30


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_lethal_worker_init_fn_ends_the_epoch_with_one_error(tmp_path, on_error):
    death = Death(tmp_path, "SIGKILL", times=10**6)
    loader = hr.DataLoader(Rows(10**6), num_workers=2, worker_init_fn=death, on_error=on_error)
    batches = iter(loader)
    _, message = error_of(batches)
    assert "while starting" in message
    assert list(batches) == []
    assert death.calls.count < 30


class DiesWhenUnpickled(Rows):
    def __setstate__(self, state):
        decode_badly()


def test_a_dataset_that_kills_whoever_unpickles_it_ends_in_an_error():
    _, message = error_of(loader_of(DiesWhenUnpickled(), multiprocessing_context="spawn"))
    assert "while starting" in message
    assert "in __setstate__" in message
