"""Remote stores that fail, for a while or for good, and files there that change."""

import itertools
import os
import pickle
import threading
import traceback

import pytest

import headrace as hr
from headrace._io import arrow_client, remote
from parquet_support import ids, numbered, write, write_parts
from remote_support import either_scheme, fetch_threads, read
from support import wait_until


@pytest.fixture
def paths(server):
    return write_parts(server.folder / "bucket", 2, 100, 10)


@either_scheme
@pytest.mark.parametrize("fault", [429, 503, "drop", "cut"])
def test_throttling_and_lost_connections_are_survived(server, paths, scheme, fault):
    count = itertools.count()
    server.fault = lambda request: fault if next(count) % 3 == 0 else None
    assert ids(hr.Loader(read(server, scheme, "*"), 50, num_workers=2)) == list(range(200))


@either_scheme
def test_an_epoch_outlasts_the_retries_of_the_library(server, paths, scheme):
    table, count = read(server, scheme, paths[0].name), itertools.count()
    server.fault = lambda request: 503 if next(count) < (7 if scheme == "s3" else 3) else None
    assert ids(hr.Loader(table, 50)) == list(range(100))


@either_scheme
def test_a_server_that_stays_away_is_an_error_that_names_the_file(
    server, paths, scheme, monkeypatch
):
    monkeypatch.setattr(remote, "READ_SECONDS", 0.2)
    table = read(server, scheme, "*")
    server.fault = lambda request: 503
    with pytest.raises(hr.DataError, match=r"cannot read .*part-000.*(503|UNAVAILABLE)"):
        next(iter(hr.Loader(table, 50, num_workers=2)))


@either_scheme
def test_a_denied_request_is_not_retried(server, paths, scheme, monkeypatch):
    monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)  # a load is one chunk
    table = read(server, scheme, paths[0].name)
    server.fault = lambda request: 403
    server.requests.clear()
    with pytest.raises(hr.DataError, match=r"cannot read .*part-000.*(403|ACCESS_DENIED)"):
        list(hr.Loader(table, 10, num_workers=0))  # each chunk that is needed is tried once
    with pytest.raises(hr.DataError, match=r"cannot read .*part-000.*(403|ACCESS_DENIED)"):
        read(server, scheme, paths[0].name)
    assert len(server.requests) < 12


def test_a_bucket_that_refuses_everything_gives_advice(server):
    server.fault = lambda request: 403
    with pytest.raises(hr.DataError, match=r"s3://bucket/a: .*ACCESS_DENIED.*anonymous"):
        read(server, "s3", "a")


def test_what_a_web_server_cannot_do_is_a_clear_error(server, paths):
    with pytest.raises(FileNotFoundError, match=f"there is no {server.url}/bucket/no.parquet"):
        hr.read_parquet(f"{server.url}/bucket/no.parquet")
    for path in ("bucket/*.parquet", "bucket/"):
        with pytest.raises(hr.DataError, match="pass a list of the files' URLs"):
            hr.read_parquet(f"{server.url}/{path}")
    with pytest.raises(TypeError, match="not 'key'"):
        hr.read_parquet(f"{server.url}/a.parquet", storage_options={"key": "a"})
    (server.folder / "bucket/empty").touch()
    with pytest.raises(hr.DataError, match="it has no bytes"):
        read(server, "http", "empty")
    server.fault = lambda request: "whole"
    with pytest.raises(hr.DataError, match=r"part-000\.parquet: .*does not support range requests"):
        read(server, "http", "*")


@either_scheme
@pytest.mark.parametrize("change", ["shorter", "as long", "removed"])
def test_a_file_that_changes_is_named_and_gives_no_row(server, scheme, change):
    options = {"compression": "none", "use_dictionary": False}
    path = write(server.folder / "bucket/a.parquet", numbered(0, 100), **options)
    table, before = read(server, scheme, "a.parquet"), path.stat()
    tables = [table, pickle.loads(pickle.dumps(table))]
    write(path, numbered(100, 200 if change == "as long" else 101), **options)
    os.utime(path, ns=(0, before.st_mtime_ns + 1))
    assert (path.stat().st_size == before.st_size) == (change == "as long")
    if change == "removed":
        path.unlink()
    for each in tables:
        with pytest.raises(
            hr.DataError,
            match=r"a\.parquet has " + ("vanished" if change == "removed" else "changed"),
        ):
            next(iter(hr.Loader(each)))


@pytest.mark.parametrize("end", ["close", "drop"])
@pytest.mark.parametrize("workers", [0, 2])
def test_the_end_of_a_loader_ends_its_retries_and_its_waits(server, paths, end, workers):
    table, threads = read(server, "http", "*"), set(threading.enumerate())
    server.fault = lambda request: 503 if "001" in request.path else None
    loader = hr.Loader(table, 50, num_workers=workers)
    batches = iter(loader)
    assert ids([next(batches)]) == list(range(50))
    wait_until(fetch_threads)
    if end == "close":
        loader.close()
    else:
        del batches
    wait_until(lambda: not fetch_threads(), 20)  # the retries would last a minute
    assert not [each for each in set(threading.enumerate()) - threads if "headrace" in each.name]
    server.fault = lambda request: None
    assert ids(hr.Loader(table, 50)) == list(range(200))


def test_headers_users_and_signatures_are_sent_but_not_stored_or_shown(server, paths):
    url = f"{server.url}/bucket/{paths[0].name}?v=1&sig=hunter1".replace("://", "://me:hunter2@")
    table = hr.read_parquet(url, storage_options={"headers": {"X-Token": "hunter3"}})
    pickled = pickle.dumps(table)
    assert b"hunter" not in pickled
    assert pickle.loads(pickled)[5]["id"] == 5
    assert server.requests[-1].path.endswith("?v=1&sig=hunter1")
    assert server.last_headers["X-Token"] == "hunter3"
    assert server.last_headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    server.fault = lambda request: 401
    # Closing stops the workers. Python 3.11.0 cannot format tracebacks on two threads at once.
    with pytest.raises(hr.DataError, match="401") as caught, hr.Loader(table) as loader:
        list(loader)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_child_that_is_forked_during_an_endless_request_raises(server, paths, monkeypatch):
    monkeypatch.setattr(arrow_client._requests, "seconds", 0.01)
    table = read(server, "s3", paths[0].name)
    with arrow_client._guarded():
        if not (child := os.fork()):
            try:
                table[0]
            except hr.DataError as error:
                os._exit(7 * ("was forked during a request" in str(error)))
            finally:
                os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
