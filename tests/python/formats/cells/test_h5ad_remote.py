"""Remote h5ad files: h5py lists their chunks once, and the fetch queue brings the bytes."""

import os
import pickle
import threading

import numpy as np
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, matrix_of, write_by_hand
from servers import FileServer
from support import each

VALUES = np.random.default_rng(0).integers(0, 4, (2048, 300)).astype("float32")
VALUES *= np.random.default_rng(1).random(VALUES.shape, "float32")


@pytest.fixture
def server(tmp_path):
    (tmp_path / "bucket").mkdir()
    with FileServer(tmp_path) as served:
        yield served


def read(server, matrix, **options):
    write_by_hand(server.folder / "bucket/a.h5ad", matrix, **options)
    table = hr.read_h5ad(f"{server.url}/bucket/a.h5ad")
    server.requests.clear()
    return table


def fetched_share(server):
    spans = [each.range.removeprefix("bytes=").split("-") for each in server.requests]
    size = (server.folder / "bucket/a.h5ad").stat().st_size
    return sum(int(last) + 1 - int(first) for first, last in spans) / size


STORAGES = {
    "contiguous": (csr_matrix, {}),
    "chunks": (csr_matrix, {"chunks": (5000,)}),
    "gzip": (csr_matrix, {"chunks": (5000,), "compression": 1, "shuffle": True}),
    "lzf": (csr_matrix, {"chunks": (5000,), "compression": "lzf", "fletcher32": True}),
    "dense": (np.asarray, {}),
    "dense tiles": (np.asarray, {"chunks": (32, 128), "compression": 1}),
    "big-endian tiles": (np.asarray, {"chunks": (32, 128), "dtype": ">f4"}),
}


@each("storage", STORAGES)
def test_an_epoch_fetches_the_matrix_once_in_a_few_requests(server, storage):
    layout, options = storage
    table = read(server, layout(VALUES), **options).with_columns(id=np.arange(len(VALUES)))
    for batch in hr.Loader(table, 512, shuffle=True, seed=0, num_workers=2):
        np.testing.assert_array_equal(batch["X"], VALUES[batch["id"]])
    assert 0.9 < fetched_share(server) < 1.05
    assert len(server.requests) <= 4
    server.requests.clear()
    some = pickle.loads(pickle.dumps(table)).take([2047, 900, 901])
    np.testing.assert_array_equal(matrix_of(some), VALUES[[2047, 900, 901]])
    assert fetched_share(server) < 0.1


@pytest.mark.parametrize("has_loader", [True, False])
def test_the_parts_of_a_load_are_fetched_at_the_same_time(server, has_loader):
    some = read(server, csr_matrix(VALUES)).take([500, 1000, 1500])
    together = threading.Barrier(6, timeout=20)  # the indices and the values of each row
    server.fault = lambda request: None if together.wait() >= 0 else 500
    rows = matrix_of(some) if has_loader else [row["X"] for row in some.__getitems__(range(3))]
    np.testing.assert_array_equal(rows, VALUES[[500, 1000, 1500]])
    assert len(server.requests) == 6


def test_so_are_the_nodes_of_a_chunk_index(server):
    write_by_hand(server.folder / "a.h5ad", VALUES, chunks=(8, 300))  # in five leaves
    together, met = threading.Barrier(5, timeout=20), []

    def hold_leaves(request):
        first, last = map(int, (request.range or "0-0").removeprefix("bytes=").split("-"))
        if last + 1 - first == 2616:
            met.append(together.wait())

    server.fault = hold_leaves
    assert_holds(hr.read_h5ad(f"{server.url}/a.h5ad"), VALUES)
    assert sorted(met) == list(range(5))


@each(
    "storage",
    {
        "csc": (csc_matrix(counts()), {"compression": "gzip"}),
        "bools": (counts() > 0, {}),
        "bools in lzf": (counts() > 0, {"compression": "lzf"}),
        "a user block": (counts(), {"file_options": {"userblock_size": 512}}),
    },
)
def test_any_other_storage_is_read_too(server, storage):
    assert_holds(read(server, storage[0], **storage[1]), storage[0])


def test_a_failed_request_is_repeated_and_a_changed_file_is_noticed(server):
    write_by_hand(path := server.folder / "bucket/a.h5ad", csr_matrix(counts()), compression=1)
    table = hr.read_anndata("s3://bucket/", storage_options=server.s3_options)
    faults = iter([503, "cut"])
    server.fault = lambda request: next(faults, None)
    assert_holds(table, counts())
    os.utime(path, (0, 1000))
    with pytest.raises(hr.DataError, match=r"s3://bucket/a.h5ad has changed"):
        matrix_of(table)
