"""Zarr stores on S3, on a web server and in fsspec's file systems."""

import pickle
import shutil
import signal
import threading
import zipfile

import fsspec
import numpy as np
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, matrix_of
from remote_support import bytes_of, either_scheme, fetch_threads, forget_requests, spans_of
from support import wait_until
from zarr_support import consolidate, put_array, put_cells, write, zarr, zipped

VALUES = counts(60, 9)
BY_ZARR = {"serializer": zarr.codecs.BytesCodec(endian="big")}


def read(server, scheme, name, **choices):
    if scheme == "s3":
        return hr.read_anndata(f"s3://bucket/{name}", storage_options=server.s3_options, **choices)
    return hr.read_anndata(f"{server.url}/bucket/{name}", **choices)


@pytest.fixture
def bucket(server):
    return server.folder / "bucket"


@either_scheme
def test_a_store_with_an_absent_chunk_and_odd_names(server, bucket, scheme):
    values = VALUES.copy()
    values[20:40] = 0
    path = write(bucket / "cells", values, version=2, chunks=(20, 9))
    put_array(zarr.open_group(path).create_group("layers"), "a b#?%", values * 2)
    assert_holds(pickle.loads(pickle.dumps(read(server, scheme, "cells/"))), values)
    consolidate(path)
    assert_holds(read(server, scheme, "cells", layer="layers/a b#?%"), values * 2)


@either_scheme
def test_a_collection_needs_no_listing(server, bucket, scheme):
    root = zarr.create_group(bucket / "a.zarr")
    put_cells(root.create_group("dataset_0"), VALUES[:25], **BY_ZARR)
    put_cells(root.create_group("dataset_1"), VALUES[25:], chunks=(10, 4), shards=(20, 8))
    assert_holds(read(server, scheme, "a.zarr"), VALUES)


def test_finding_stores_does_not_list_their_chunks(server, bucket):
    write(bucket / "all/a", VALUES)
    zipped(write(bucket / "all/b.zarr", VALUES * 2), bucket / "all/c.zarr.zip")
    assert_holds(read(server, "s3", "all"), np.vstack([VALUES, VALUES * 2, VALUES * 2]))
    recursive = [r.path for r in server.requests if "list-type" in r.path and "delim" not in r.path]
    assert all("X" in path for path in recursive)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("shards", [None, (100,)])
def test_a_zip(server, bucket, tmp_path, method, shards):
    path = write(tmp_path / "a.zarr", csr_matrix(VALUES), chunks=(50,), shards=shards)
    zipped(path, bucket / "a.zip", method, "a.zarr/")
    assert_holds(read(server, "http", "a.zip"), VALUES)


def test_a_file_system_of_fsspecs(tmp_path):
    path = write(tmp_path / "a.zarr", csr_matrix(VALUES), chunks=(20,), shards=(100,))
    filesystem = fsspec.filesystem("dir", path=str(tmp_path), target_protocol="file")
    assert_holds(hr.read_anndata(path.name, filesystem=filesystem), VALUES)


@pytest.mark.parametrize(
    "options",
    [{"shards": (640, 500)}, {"shards": (640, 500)} | BY_ZARR, {"compressors": None}],
    ids=["by C", "by zarr", "plain"],
)
def test_only_the_wanted_parts_are_fetched_and_an_epoch_fetches_each_once(server, bucket, options):
    values = np.random.default_rng(0).random((640, 500), np.float32)
    height = 64 if "shards" in options else 640
    path = write(bucket / "a.zarr", values, chunks=(height, 500), **options)
    size, table = (path / "X/c/0/0").stat().st_size, read(server, "http", "a.zarr")
    forget_requests(server)
    np.testing.assert_array_equal(matrix_of(table.take([70, 71])), values[70:72])
    assert 0 < bytes_of(server) < size / 8
    forget_requests(server)
    batches = hr.Loader(table, 64, shuffle=True, num_workers=2)
    assert sorted(x for batch in batches for x in batch["X"][:, 0]) == sorted(values[:, 0])
    assert size * 0.99 < bytes_of(server) < size * 1.01
    assert len(spans_of(server)) <= 2


@either_scheme
def test_only_an_absent_chunk_has_the_fill_value(server, bucket, scheme):
    path = write(bucket / "a.zarr", VALUES, chunks=(30, 9))
    table = read(server, scheme, "a.zarr")
    server.fault = lambda request: 403 if request.path.endswith("X/c/1/0") else None
    for attempt in (lambda: table, lambda: read(server, scheme, "a.zarr")):
        with pytest.raises(hr.DataError, match=r"cannot read .*a.zarr/X/c/1/0"):
            matrix_of(attempt())
    server.fault = lambda request: None
    zarr.open_array(path / "X")[30:] = 1
    with pytest.raises(hr.DataError, match=r"a.zarr/X/c/1/0 has changed"):
        matrix_of(table.take([40]))
    shutil.rmtree(path)
    with pytest.raises(hr.DataError, match=r"a.zarr/X/c/0/0 has vanished"):
        matrix_of(table.take([0]))
    with pytest.raises(FileNotFoundError, match=r"there is no .*a.zarr"):
        read(server, scheme, "a.zarr")


def test_a_server_may_deny_the_files_that_it_lacks(server, bucket):
    consolidate(write(bucket / "a.zarr", VALUES, version=2))
    server.fault = lambda request: None if (server.folder / request.path[1:]).is_file() else 403
    assert_holds(read(server, "http", "a.zarr"), VALUES)
    with pytest.raises(hr.DataError, match="403"):
        read(server, "http", "b.zarr")


def test_failed_requests_are_repeated(server, bucket):
    write(bucket / "a.zarr", VALUES)
    faults = {"obs/_index/c/0": iter([None, 503]), "X/c/0/0": iter([500, None, "cut"])}
    server.fault = lambda r: next(faults.get(r.path.partition(".zarr/")[2], iter(())), None)
    assert_holds(read(server, "http", "a.zarr"), VALUES)
    assert [list(left) for left in faults.values()] == [[], []]


def test_ctrl_c_stops_the_requests_of_zarrs_loop(server, bucket):
    write(bucket / "a.zarr", VALUES)
    signals = iter([signal.SIGINT])

    def fault(request):
        if not request.path.endswith("obs/_index/c/0"):
            return None
        for each in signals:
            signal.pthread_kill(threading.main_thread().ident, each)
        return 503

    server.fault = fault
    with pytest.raises(KeyboardInterrupt):
        read(server, "http", "a.zarr")
    wait_until(lambda: not fetch_threads(), 2)
