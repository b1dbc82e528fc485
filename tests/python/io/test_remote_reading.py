"""What is requested from a remote store, and when."""

import gzip
import json
import pickle
import random
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._formats import text_files
from headrace._formats.arrow import reader as arrow
from headrace._formats.json import scan as json_scan
from headrace._formats.parquet import reader as parquet
from headrace._io import finder, pieces, prefetch, remote_file, tasks
from parquet_support import ids, numbered, write, write_parts
from remote_support import bytes_of, either_scheme, forget_requests, read, spans_of
from support import each, wait_until


def size_of(server):
    return sum(path.stat().st_size for path in (server.folder / "bucket").iterdir())


@either_scheme
@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_is_as_from_local_files_with_one_request_for_each(server, scheme, workers):
    write_parts(server.folder / "bucket", 3, 1000, 50)
    table, options = read(server, scheme, "*"), {"shuffle": True, "seed": 1, "num_workers": workers}
    forget_requests(server)
    local = hr.read_parquet(server.folder / "bucket")
    for ours, theirs in zip(*(hr.Loader(t, 64, **options) for t in (table, local)), strict=True):
        np.testing.assert_array_equal(ours["x"], theirs["x"])
    methods = sorted(request.method for request in server.requests)
    assert methods == ["GET"] * 3 + ["HEAD"] * (3 if scheme == "s3" else 0)


@pytest.mark.parametrize("how", ["opening", "loading", "converting"])
def test_requests_are_made_together_even_without_workers(server, how):
    write_parts(server.folder / "bucket", 8, 10, 10)
    table, barrier = read(server, "http", "*"), threading.Barrier(8, timeout=30)

    def hold(request):
        barrier.wait()

    server.fault = hold
    if how == "opening":
        assert len(read(server, "http", "*")) == 80
    elif how == "loading":
        assert ids(hr.Loader(table, 10, num_workers=0)) == list(range(80))
    else:
        assert ids(table._storage.chunks(["id"])) == list(range(80))
    assert not barrier.broken


def test_s3_has_more_requests_in_flight_than_pyarrow_allows_by_default(server):
    write_parts(server.folder / "bucket", 40, 1, 1)
    table, barrier = read(server, "s3", "*"), threading.Barrier(40, timeout=30)

    def hold(request):
        if request.range:
            barrier.wait()

    server.fault = hold
    assert ids(hr.Loader(table, 10, num_workers=0)) == list(range(40))
    assert not barrier.broken


def test_reads_that_wait_for_a_check_do_not_hold_up_other_requests(server, monkeypatch):
    write_parts(server.folder / "bucket", 1, 12 * 400, 400, width=128)
    table, all_came = read(server, "s3", "*", columns=["id"]), threading.Event()
    forget_requests(server)
    monkeypatch.setattr(tasks, "MAX_THREADS", 2)

    def hold_checks(request):
        if len(spans_of(server)) >= 12:
            all_came.set()
        return None if request.range or all_came.wait(30) else 403

    server.fault = hold_checks
    assert len(table.filter(pc.field("id") >= 400)) == 11 * 400
    assert len(spans_of(server)) == 12


def test_no_more_than_the_budget_is_fetched_ahead(server, monkeypatch):
    monkeypatch.setattr(prefetch, "BUDGET_BYTES", 100_000)
    monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)  # a load is one chunk
    write_parts(server.folder / "bucket", 30, 100, 100, width=64)
    table = read(server, "http", "*")
    forget_requests(server)
    batches = iter(hr.Loader(table, 100, num_workers=0))
    seen = ids([next(batches)])
    wait_until(lambda: len(server.requests) >= 3)
    assert bytes_of(server) < 200_000
    assert seen + ids(batches) == list(range(3000))
    assert bytes_of(server) < size_of(server)


def test_a_chunk_that_is_late_does_not_take_the_worker_from_earlier_batches(server):
    write_parts(server.folder / "bucket", 2, 100, 100)
    table, has_come = read(server, "http", "*"), threading.Event()
    server.fault = lambda request: None if "000" in request.path or has_come.wait(60) else 404
    batches = iter(hr.Loader(table, 1, num_workers=1))
    seen = ids(next(batches) for _ in range(100))
    has_come.set()
    assert seen + ids(batches) == list(range(200))


def test_columns_and_ranks_fetch_only_their_own_bytes(server):
    write_parts(server.folder / "bucket", 1, 4000, 500, width=128)
    table, narrow = read(server, "http", "*"), read(server, "http", "*", columns=["id"])
    forget_requests(server)
    assert ids(hr.Loader(narrow, 500)) == list(range(4000))
    assert bytes_of(server) < 0.05 * size_of(server)
    forget_requests(server)
    assert len(ids(hr.Loader(table, 500, shard=(1, 4), shuffle=True, seed=0))) == 1000
    assert bytes_of(server) < 0.3 * size_of(server)


def test_footers_beyond_the_limit_are_fetched_in_parts(server, monkeypatch):
    monkeypatch.setattr(parquet, "FOOTER_BYTES", 0)
    write_parts(server.folder / "bucket", 2, 300, 10)
    table = pickle.loads(pickle.dumps(read(server, "http", "*")))
    forget_requests(server)
    assert sorted(ids(hr.Loader(table, 50, shuffle=True))) == list(range(600))
    assert len(server.requests) == 2


@either_scheme
def test_a_giant_row_group_is_fetched_once_and_in_parts(server, scheme, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 1 << 16)
    monkeypatch.setattr(remote_file, "AHEAD_BYTES", 1 << 19)
    options = {"use_dictionary": False, "data_page_size": 1 << 14}
    write(server.folder / "bucket/a.parquet", numbered(0, 10_000, 64), **options)
    table = read(server, scheme, "a.parquet")
    forget_requests(server)
    assert ids(hr.Loader(table, 500, num_workers=2)) == list(range(10_000))
    assert bytes_of(server) <= size_of(server)
    assert max(end - start for _, start, end in spans_of(server)) < 1 << 19


WORDS = pa.array(["a", "b", None] * 200)
MIXED = numbered(0, 600, 512).append_column("word", WORDS.dictionary_encode())


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@each(
    "data",
    {
        "plain": MIXED,
        "views": MIXED.append_column(
            "view", pa.array(["long enough to be apart"] * 600, "string_view")
        ),
    },
)
@pytest.mark.parametrize("compression", [None, "zstd"])
def test_arrow_files_are_read(server, new, data, compression, monkeypatch):
    monkeypatch.setattr(arrow, "CHUNK_BYTES", 500_000)
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(server.folder / "bucket/a.arrow", data.schema, options=options) as writer:
        writer.write_table(data, 100)
    table = read(server, "http", "*", hr.read_arrow)
    assert pa.table(table).equals(data)
    assert sorted(ids(hr.Loader(table.select(["id", "x"]), 64, shuffle=True))) == list(range(600))


def test_an_arrow_file_gives_a_column_without_the_others(server):
    with pa.ipc.new_file(server.folder / "bucket/a.arrow", MIXED.schema) as writer:
        writer.write_table(MIXED, 100)
    table = read(server, "http", "*", hr.read_arrow, columns=["id"])
    assert bytes_of(server) < 0.5 * size_of(server)
    forget_requests(server)
    assert ids(hr.Loader(table, 64)) == list(range(600))
    assert bytes_of(server) < 0.05 * size_of(server)


@pytest.mark.parametrize("name", ["jsonl", "jsonl.gz", "csv", "csv.gz"])
def test_a_text_file_takes_one_request_to_open_and_one_for_an_epoch(server, name, monkeypatch):
    monkeypatch.setattr(json_scan, "TEXT_BYTES", 300)
    monkeypatch.setattr(text_files, "TEXT_BYTES", 300)
    for part in range(3):
        rows = range(100 * part, 100 * part + 100)
        lines = (
            [json.dumps({"id": n}) for n in rows] if "jsonl" in name else ["id", *map(str, rows)]
        )
        text = "\n".join(lines).encode()
        path = server.folder / f"bucket/{part}.{name}"
        path.write_bytes(gzip.compress(text) if "gz" in name else text)
    table = read(server, "s3", "*", hr.read_jsonl if "jsonl" in name else hr.read_csv)
    assert len(spans_of(server)) == 3
    assert ids(hr.Loader(table, 16, num_workers=2)) == list(range(300))
    assert len(spans_of(server)) == 6


def test_any_reads_of_a_remote_file_give_its_bytes(server, monkeypatch):
    for module in (pieces, remote_file):
        monkeypatch.setattr(module, "PIECE_BYTES", 300)
        monkeypatch.setattr(module, "GAP_BYTES", 20)
    monkeypatch.setattr(remote_file, "AHEAD_BYTES", 1000)
    monkeypatch.setattr(remote_file, "LEAST_BYTES", 64)
    generator = random.Random(0)
    (server.folder / "a").write_bytes(data := generator.randbytes(3000))
    (file,) = finder.Dataset(f"{server.url}/a", finder.ANY, None, None).files
    monkeypatch.setattr(type(file), "fetch", lambda _, start, end: pa.py_buffer(data[start:end]))
    for _ in range(40):
        starts = generator.sample(range(3100), generator.randrange(5))
        with file.open([(at, at + generator.randrange(900)) for at in starts]) as opened:
            for _ in range(10):
                if generator.random() < 0.4:
                    opened.seek(generator.randrange(3001))
                at, size = opened.tell(), generator.choice([0, 1, 50, 700])
                assert opened.read(size) == data[at : at + size]


def test_two_iterators_share_a_table_and_one_may_be_abandoned(server):
    write_parts(server.folder / "bucket", 4, 100, 10)
    table = read(server, "http", "*")
    first, second = (iter(hr.Loader(table, 10, num_workers=2)) for _ in range(2))
    seen = ids([next(first)])
    next(second)
    del second
    assert seen + ids(first) == list(range(400))


def test_a_urls_partitions_are_unquoted_as_those_of_a_path_are(server):
    folder = server.folder / "bucket/k=a%20b"
    folder.mkdir(parents=True)
    pq.write_table(pa.table({"x": [1]}), folder / "a.parquet")
    assert hr.read_parquet([f"{server.url}/bucket/k%3Da%2520b/a.parquet"])[0]["k"] == "a b"
