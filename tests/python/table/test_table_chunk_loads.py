"""Tables that are not resident: when their chunks are loaded and freed, and loads that fail."""

import contextlib
import dataclasses
import gc
import threading
import time

import psutil
import pyarrow as pa
import pytest

import headrace as hr
from parquet_support import ids
from processes import holdings
from support import each, outcomes, run_script, wait_until
from table_support import (
    ALL,
    CHUNK,
    ORDERS,
    ROWS,
    WINDOW,
    WORKERS,
    OwnError,
    Reads,
    batches_of,
    fail,
    same_id,
)

pytestmark = pytest.mark.usefixtures("chunks_count_as_large")


@each("order", {n: order for n, order in ORDERS.items() if n not in ("rollover", "fixed length")})
@pytest.mark.parametrize("num_workers", [0, 3])
def test_each_chunk_is_read_once_an_epoch_and_few_are_alive(order, num_workers):
    reads = Reads()
    loader = hr.Loader(reads.table, 10, seed=3, num_workers=num_workers, **order)
    for _ in range(2):
        reads.numbers.clear()
        needed = {row // CHUNK for row in ids(loader)}
        assert sorted(reads.numbers) == sorted(needed)
    assert reads.most_alive <= 3 * WINDOW // CHUNK


@each("way", {"collated": {"collate_fn": len}, "rows alone": {"batch_size": None}})
def test_each_chunk_is_read_once_when_python_takes_the_rows(way):
    reads = Reads()
    list(hr.Loader(reads.table, **{"batch_size": 10, **way}, shuffle=True, num_workers=0))
    assert sorted(reads.numbers) == list(range(ROWS // CHUNK))
    assert reads.most_alive <= 3 * WINDOW // CHUNK


def test_a_shuffle_mixes_the_chunks_of_a_window():
    batches = batches_of(hr.Loader(Reads().table, WINDOW // 2, shuffle=True, seed=1))
    assert {len({row // CHUNK for row in batch}) for batch in batches} == {WINDOW // CHUNK}


def test_a_rank_reads_its_share_and_a_resume_what_is_left():
    reads = Reads()
    loader = hr.Loader(reads.table, 10, shuffle=True, seed=1, shard=(1, 2), num_workers=2)
    batches = iter(loader)
    for _ in range(30):
        next(batches)
    state = loader.state_dict()
    rest = ids(batches)
    assert len(reads.numbers) <= 1.2 * ROWS / CHUNK / 2
    reads.numbers.clear()
    loader.load_state_dict(state)
    assert ids(loader) == rest
    assert sorted(reads.numbers) == sorted({row // CHUNK for row in rest})


def test_the_next_window_is_loaded_while_the_consumer_is_idle():
    reads = Reads()
    batches = iter(hr.Loader(reads.table, 5, shuffle=True, seed=1, num_workers=2))
    taken = []
    for _ in range(WINDOW // 5 // 2):
        taken += ids([next(batches)])
        time.sleep(0.03)  # a load is planned early only when a batch is taken and a worker is idle
    assert len({row // CHUNK for row in taken}) == WINDOW // CHUNK
    wait_until(lambda: len(reads.numbers) > WINDOW // CHUNK)
    assert len(reads.numbers) <= 3 * WINDOW // CHUNK


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


class FussyError(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")


@each(
    "make_error",
    {
        "plain": lambda: KeyError("key"),
        "of the system": lambda: FileNotFoundError(2, "gone", "name"),
        "frozen": lambda: FrozenError(3),
        "fussy": lambda: FussyError(code=3),
    },
)
def test_a_failing_map_raises_in_turn_with_its_type(anywhere, make_error):
    def mischief():
        raise make_error()

    results = outcomes(hr.Loader(Reads(5, mischief).table, 10, **anywhere))
    assert ids(results[:10] + results[12:]) == ALL[:100] + ALL[120:]
    for error in results[10:12]:
        assert type(error) is type(make_error())
        report = "".join([str(error), *getattr(error, "__notes__", ())])
        assert all(words in report for words in (str(make_error()), "mischief", "rows from 100"))


def test_a_chunk_that_failed_is_tried_again_in_the_next_epoch():
    reads = Reads(5, fail)
    loader = hr.Loader(reads.table, 100, num_workers=2, persistent_workers=True)
    with pytest.raises(OwnError, match="rows from 100"):
        list(loader)
    reads.at = None
    assert ids(loader) == ALL


@each("workers", WORKERS)
def test_two_iterators_run_at_once(workers):
    def loader():
        return hr.Loader(Reads().table, 30, shuffle=True, seed=1, **workers)

    shared, alone = loader(), loader()
    first, second = zip(*zip(shared, shared, strict=True), strict=True)
    assert [ids(first), ids(second)] == [ids(alone), ids(alone)]


@each("workers", {name: WORKERS[name] for name in ("none", "threads", "persistent")})
def test_abandoned_and_failed_epochs_leave_nothing(workers):
    def take(loader, count):
        batches = iter(loader)  # which an exception's frames lead to
        with contextlib.suppress(OwnError):
            for _ in range(count):
                next(batches)

    def run():
        reads = Reads(30, fail)
        loader = hr.Loader(reads.table.map(same_id), 10, shuffle=True, seed=1, **workers)
        for count in (0, 1, 7, 80, 80):
            take(loader, count)
        return reads

    run()
    before = holdings(), psutil.Process().num_threads(), pa.total_allocated_bytes()
    alive = run().arrays
    assert holdings() == before[0]
    assert not any(array() is not None for array in alive)
    assert pa.total_allocated_bytes() <= before[2]
    wait_until(lambda: psutil.Process().num_threads() <= before[1])


def test_close_ends_an_open_iterator():
    reads = Reads()
    loader = hr.Loader(reads.table, 10, shuffle=True, num_workers=2)
    batches = iter(loader)
    next(batches)
    loader.close()
    with pytest.raises(hr.Error, match="closed"):
        list(batches)
    del batches
    gc.collect()
    assert reads.alive() == 0


def test_a_timeout_names_the_load_and_the_epoch_can_go_on():
    go = threading.Event()
    reads = Reads(1, lambda: go.wait(60))
    batches = iter(hr.Loader(reads.table.take(ALL[CHUNK:]), 10, num_workers=2, timeout=0.2))
    try:
        wait_until(lambda: 1 in reads.numbers)
        with pytest.raises(hr.WorkerError, match=r"(?s)timed out.*chunk 0.*go\.wait"):
            next(batches)
    finally:
        go.set()
    results = []
    while len(results) < (ROWS - CHUNK) // 10:
        with contextlib.suppress(hr.WorkerError):  # the limit is short for a busy machine
            results.append(next(batches))
    assert ids(results) == ALL[CHUNK:]


SLOW_LOAD = """
    import os, signal, threading, time
    import pyarrow as pa
    import headrace as hr

    signal.signal(signal.SIGINT, signal.default_int_handler)
    began = threading.Event()

    def slow(batch):
        if batch["id"][0].as_py():
            began.set()
            while True:  # one long sleep would miss a signal that came just before it
                time.sleep(0.01)
        return {"y": batch["id"]}

    def interrupt():
        began.wait()
        os.kill(os.getpid(), signal.SIGINT)

    table = hr.from_arrow(pa.table({"id": pa.chunked_array([[0], [1], [2]])})).map(slow)
    for workers in (0, 2):
        began.clear()
        try:
            threading.Thread(target=interrupt).start()
            batches = iter(hr.Loader(table, num_workers=workers))
            list(batches)
        except KeyboardInterrupt:
            print("interrupted")
"""


def test_ctrl_c_and_exit_do_not_wait_for_a_slow_load(tmp_path):
    assert run_script(tmp_path, SLOW_LOAD).split() == ["interrupted"] * 2
