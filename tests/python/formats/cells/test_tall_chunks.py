"""Compressed chunks with many rows are inflated about once, whatever the order."""

import functools
import gc
import os
import pickle

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, write_by_hand
from headrace import _core
from headrace._formats.cells import tall_chunks
from headrace._table.temporary.chunk_file import ChunkFile
from servers import FileServer
from support import each

VALUES = counts(8000, 100, density=0.5)
STORAGES = {
    "dense": (np.asarray, (1500, 40)),
    "csr": (csr_matrix, (25_000,)),
}


@pytest.fixture(scope="module", params=STORAGES)
def folder(request, tmp_path_factory):
    folder, (layout, chunks) = tmp_path_factory.mktemp("tall"), STORAGES[request.param]
    for number, part in enumerate(np.split(VALUES, [5000])):
        write_by_hand(folder / f"{number}.h5ad", layout(part), chunks=chunks, compression=1)
    return folder


@pytest.fixture
def reads(monkeypatch):
    """The rows of each read from a file."""
    found = []

    def counted(read, selection, *arguments):
        found.append(selection.rows)
        return read(selection, *arguments)

    for name in ("sparse_from_csr", "sparse_from_dense"):
        monkeypatch.setattr(_core, name, functools.partial(counted, getattr(_core, name)))
    return found


def epoch(table, **options):
    order = {"shuffle": hr.Blocks(64, 512), "seed": 0, "num_workers": 2}
    ids = []
    for batch in hr.Loader(table.with_columns(id=np.arange(8000)), 256, **order | options):
        np.testing.assert_array_equal(batch["X"], VALUES[batch["id"]])
        ids += batch["id"].tolist()
    return ids


def test_a_shuffle_inflates_them_once_and_keeps_its_order(folder, reads, tmp_path):
    table = hr.read_h5ad(folder)
    order = epoch(table)
    assert 8000 <= sum(map(len, reads)) < 8600
    assert len(reads) <= 8
    reads.clear()
    assert epoch(table) == order
    assert not reads
    assert epoch(hr.read_h5ad(write_by_hand(tmp_path / "plain.h5ad", VALUES))) == order


def test_processes_share_what_they_inflate_and_the_file_goes_with_the_table(folder, reads):
    gc.collect()
    descriptors = set(os.listdir("/proc/self/fd"))
    table = hr.read_h5ad(folder)
    order = epoch(table, threads=False, multiprocessing_context="fork")
    assert epoch(table) == order
    assert sum(map(len, reads)) < 600
    assert_holds(pickle.loads(pickle.dumps(table)), VALUES)
    del table
    gc.collect()
    assert set(os.listdir("/proc/self/fd")) <= descriptors


def test_a_huge_row_of_chunks_is_inflated_in_parts(tmp_path, reads, monkeypatch):
    monkeypatch.setattr(tall_chunks, "MAX_BYTES", 1 << 20)
    epoch(hr.read_h5ad(write_by_hand(tmp_path / "a.h5ad", VALUES, chunks=(8000, 9), compression=1)))
    assert list(map(len, reads)) == [2000] * 4


@each("room", {"none": 0, "too little": 1 << 20})
def test_without_room_on_the_disk_the_rows_are_the_same(folder, monkeypatch, room):
    monkeypatch.setattr(ChunkFile, "room", lambda file: max(room - file.size(), 0))
    table = hr.read_h5ad(folder)
    with pytest.warns(RuntimeWarning, match="X is stored in compressed chunks .* TMPDIR") as said:
        assert len(set(epoch(table, shuffle=hr.Blocks(64, 2048), num_workers=0))) == 8000
    assert len(said) == 1


def test_remote_ones_are_fetched_about_once(folder):
    with FileServer(folder) as server:
        table = hr.read_h5ad([f"{server.url}/{number}.h5ad" for number in range(2)])
        server.requests.clear()
        assert epoch(table) == epoch(table)
    spans = [each.range.removeprefix("bytes=").split("-") for each in server.requests]
    size = sum(path.stat().st_size for path in folder.iterdir())
    assert sum(int(last) - int(first) for first, last in spans) < 1.5 * size
