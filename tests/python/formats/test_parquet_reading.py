"""How much of Parquet files a loader reads, when, and in how much memory."""

import itertools
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from headrace._formats.parquet import reader as parquet
from headrace._table import ordering
from parquet_support import counting_bytes, ids, numbered, watch_reads, write, write_parts
from support import each, wait_until

GROUP, ROWS = 200, 20_000


pytestmark = pytest.mark.usefixtures("chunks_count_as_large")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A hundred row groups."""
    folder = tmp_path_factory.mktemp("parts")
    write_parts(folder, 5, ROWS // 5, GROUP, width=64)
    ids(hr.Loader(hr.read_parquet(folder), ROWS))  # so that imports are not counted as reading
    return folder


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


@pytest.mark.parametrize("workers", [0, 3])
def test_an_epoch_reads_each_row_group_once(folder, workers, monkeypatch):
    table, reads = hr.read_parquet(folder), watch_reads(monkeypatch)
    assert ids(hr.Loader(table, 64, num_workers=workers)) == list(range(ROWS))
    shuffled = ids(hr.Loader(table, 64, shuffle=True, seed=1, num_workers=workers))
    assert sorted(shuffled) == list(range(ROWS))
    assert len({row // GROUP for row in shuffled[:64]}) > 4
    assert sorted(reads) == sorted(2 * list(range(100)))


def test_rows_keep_their_values_in_the_drop_in(folder):
    table = hr.read_parquet(folder)
    expected = pa.table(table)["x"].combine_chunks().flatten().to_numpy().reshape(ROWS, 64)
    for batch in hr.DataLoader(table, 500, shuffle=True, num_workers=2):
        np.testing.assert_array_equal(batch["x"], expected[batch["id"]])


@each(
    "choose",
    {
        "columns": lambda folder: hr.read_parquet(folder, ["id"]),
        "select": lambda folder: hr.read_parquet(folder).select(["id"]),
    },
)
def test_only_the_chosen_columns_are_read(folder, choose):
    with counting_bytes() as count:
        assert len(ids(hr.Loader(choose(folder), 500, shuffle=True))) == ROWS
    assert count[0] < 0.15 * size_of(folder)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("ranks", [3, 7])
def test_each_rank_reads_about_its_share(tmp_path, shuffle, ranks):
    write_parts(tmp_path, 2, ROWS // 2, GROUP, width=256)
    table, seen = hr.read_parquet(tmp_path), []
    for rank in range(ranks):
        with counting_bytes() as count:
            seen += ids(hr.Loader(table, 100, shuffle=shuffle, seed=2, shard=(rank, ranks)))
        assert count[0] <= 1.2 * size_of(tmp_path) / ranks
    assert sorted(seen) == list(range(ROWS))


def test_a_resume_reads_only_what_is_still_needed(folder, monkeypatch):
    table = hr.read_parquet(folder)
    with hr.Loader(table, 100, shuffle=True, seed=3) as loader:
        batches = iter(loader)
        ids(itertools.islice(batches, 150))
        state, rest = loader.state_dict(), ids(batches)
    reads, resumed = watch_reads(monkeypatch), hr.Loader(table, 100, shuffle=True, seed=3)
    resumed.load_state_dict(state)
    assert ids(resumed) == rest
    assert sorted(reads) == sorted({row // GROUP for row in rest})


def test_the_next_window_is_read_before_it_is_needed_and_no_more(folder, monkeypatch):
    window, reads = ordering.WINDOW_CHUNKS, watch_reads(monkeypatch)
    with hr.Loader(hr.read_parquet(folder), 50, shuffle=True, seed=4, num_workers=2) as loader:
        batches = iter(loader)
        seen = []
        for _ in range(window * GROUP // 50 // 2):
            seen += ids([next(batches)])
            time.sleep(
                0.03
            )  # a load is planned early only when a batch is taken and a worker is idle
        assert len({row // GROUP for row in seen}) == window
        wait_until(lambda: len(reads) > window)
    assert len(reads) <= 2 * window


def peak_memory(table):
    before, peak = pa.total_allocated_bytes(), 0
    for _ in hr.Loader(table, 100, shuffle=True, seed=5, num_workers=2):
        peak = max(peak, pa.total_allocated_bytes() - before)
    return peak


def test_memory_is_that_of_a_few_windows_and_nothing_stays_open(folder):
    descriptors = len(os.listdir("/proc/self/fd"))
    table = hr.read_parquet(folder)
    assert 0 < peak_memory(table) < 4 * ordering.WINDOW_CHUNKS * size_of(folder) / 100
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_read_parses_only_the_footer_of_its_row_group(folder, monkeypatch):
    table, footers, real = hr.read_parquet(folder, ["id"]), [], parquet._reader
    monkeypatch.setattr(parquet, "_reader", lambda *given: footers.append(given[1]) or real(*given))
    assert sorted(ids(hr.Loader(table, 500, shuffle=True, num_workers=3))) == list(range(ROWS))
    assert [footer.num_row_groups for footer in footers] == [1] * 100


def test_there_may_be_more_workers_than_rows(tmp_path):
    table = hr.read_parquet(write(tmp_path / "a.parquet", numbered(0, 2), group=1))
    assert sorted(ids(hr.Loader(table, 1, shuffle=True, num_workers=8))) == [0, 1]


@each(
    "column",
    {
        "constant numbers": lambda: pa.array(np.zeros(5000)),
        "lists of zeros": lambda: pa.array([[0] * 50] * 5000),
        "repeated text": lambda: pa.array(["a" * 500, "b" * 300] * 2500),
        "distinct text": lambda: pa.array([f"{n:0100}" for n in range(5000)]),
        "categories": lambda: pa.array(["a" * 500, "b" * 300] * 2500).dictionary_encode(),
    },
)
def test_the_size_of_a_row_is_estimated_as_decoded(tmp_path, column):
    storage = hr.read_parquet(write(tmp_path / "a.parquet", {"v": column()}))._storage
    assert 0.5 < storage.row_bytes(["v"]) * 5000 / column().nbytes < 2


@pytest.fixture
def giant(tmp_path, monkeypatch):
    """A row group that is about eighty chunks long."""
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 1 << 16)
    options = {"use_dictionary": False, "data_page_size": 1 << 14}
    return write(tmp_path / "giant.parquet", numbered(0, ROWS, 64), **options)


@pytest.mark.parametrize(("workers", "batch_size"), [(0, 2), (4, 100)])
def test_a_giant_row_group_is_read_once(giant, workers, batch_size):
    table = hr.read_parquet(giant)
    for _ in range(2):
        with counting_bytes() as count:
            seen = ids(hr.Loader(table, batch_size, shuffle=True, num_workers=workers))
        assert sorted(seen) == list(range(ROWS))
        assert count[0] < 1.1 * giant.stat().st_size


def test_a_giant_row_group_is_never_in_memory_whole(giant):
    assert peak_memory(hr.read_parquet(giant)) < 0.5 * giant.stat().st_size


def test_ranks_and_two_loaders_at_once_share_a_giant_row_group(giant):
    table = hr.read_parquet(giant)
    with counting_bytes() as count:
        pairs = list(zip(*(hr.Loader(table, 100, shard=(n, 2)) for n in range(2)), strict=True))
    assert ids(pair[n] for n in range(2) for pair in pairs) == list(range(ROWS))
    assert count[0] < 1.7 * giant.stat().st_size


def test_threads_may_ask_for_pieces_in_any_order(giant):
    table = hr.read_parquet(giant, ["id", "x"])
    storage = table._storage
    numbers = random.Random(6).choices(range(storage.n_chunks), k=40)
    with ThreadPoolExecutor(6) as pool:
        batches = pool.map(lambda number: storage.read(number, ["id", "x"]), numbers)
        for number, batch in zip(numbers, batches, strict=True):
            assert batch["id"].to_pylist() == list(range(*storage.starts[number : number + 2]))


def test_pieces_are_right_for_columns_that_come_back_chunked(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 1 << 12)
    words = pa.chunked_array(
        pa.array([f"{part}-{n % 90}" for n in range(700)]).dictionary_encode() for part in "abcd"
    )
    data = pa.table({"word": words, "text": ["repeated " * 10] * 2800})
    write(tmp_path / "k=1" / "a.parquet", data, group=2000, dictionary_pagesize_limit=200)
    table = hr.read_parquet(tmp_path)
    assert table._storage.blocks.tolist() == [0, 2000]
    assert max(batch["text"].nbytes for batch in pa.table(table).to_batches()) < 1 << 13
    assert pa.table(table).to_pydict() == data.to_pydict() | {"k": [1] * 2800}
