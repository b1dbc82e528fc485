"""A CSC matrix in a file is transposed once, through temporary files."""

import gc
import os
import pickle
import threading
import time
import tracemalloc

import numpy as np
import pytest
from scipy.sparse import csc_matrix, csr_matrix

import headrace as hr
from h5ad_support import assert_holds, counts, names, write_by_hand
from headrace import _core
from headrace._formats.cells import csc, tall_chunks
from headrace._table.temporary.chunk_file import ChunkFile
from support import each

VALUES = counts(3000, 200, density=0.5)
VALUES[:, 50:60] = VALUES[1000:1400] = 0
ENTRIES = np.count_nonzero(VALUES)


@pytest.fixture(autouse=True)
def small_groups(monkeypatch):
    monkeypatch.setattr(csc, "GROUP_ENTRIES", 5000)
    monkeypatch.setattr(tall_chunks, "MIN_BYTES", 0)


@pytest.fixture
def path(tmp_path):
    return write_by_hand(tmp_path / "a.h5ad", csc_matrix(VALUES))


@pytest.fixture
def columns(monkeypatch):
    """The columns that have been read from a file."""
    found, read = [], _core.sparse_from_csr

    def counted(selection, *arguments):
        found.extend(selection.rows)
        return read(selection, *arguments)

    monkeypatch.setattr(_core, "sparse_from_csr", counted)
    return found


def epoch(table, **options):
    order = {"shuffle": hr.Blocks(64, 256), "seed": 0, "num_workers": 2}
    for batch in hr.Loader(table.with_columns(id=np.arange(3000)), 100, **order | options):
        np.testing.assert_array_equal(batch["X"], VALUES[batch["id"]])


def test_it_is_read_once_and_never_held_whole(path, columns):
    epoch(hr.read_h5ad(path))  # it imports modules
    columns.clear()
    table = hr.read_h5ad(path)
    tracemalloc.start()
    try:
        np.testing.assert_array_equal(table[5]["X"], VALUES[5])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * ENTRIES / 2
    epoch(table)
    assert columns == list(range(200))


def test_only_the_chosen_genes_are_read(path, columns):
    assert_holds(hr.read_h5ad(path, genes=["g199", "g55", "g3"]), VALUES[:, [199, 55, 3]])
    assert columns == [3, 55, 199]
    assert_holds(hr.read_h5ad(path, genes=["g55"]), VALUES[:, [55]])


def test_files_of_any_layout_and_genes_are_joined(path, tmp_path):
    narrow = VALUES[:700, :90].astype("int16")
    others = [csc_matrix(narrow), csr_matrix(narrow), csc_matrix((0, 9)), csc_matrix((70_000, 9))]
    paths = [write_by_hand(tmp_path / f"{n}.h5ad", each) for n, each in enumerate(others)]
    table = hr.read_h5ad([paths[0], path, *paths[1:]], genes=names("g", 100)[::-1])
    wide = np.pad(narrow, [(0, 0), (0, 10)])
    expected = np.concatenate([wide, VALUES[:, :100], wide, np.zeros((50, 100))])[:, ::-1]
    assert_holds(table[: len(expected)], expected)
    assert not table[-1]["X"].any()


def test_processes_share_the_file_and_it_goes_with_the_table(path, columns):
    gc.collect()
    descriptors = set(os.listdir("/proc/self/fd"))
    table = hr.read_h5ad(path)
    epoch(table, threads=False, multiprocessing_context="fork")
    epoch(table)
    assert not columns
    assert_holds(pickle.loads(pickle.dumps(table)), VALUES)
    del table
    gc.collect()
    assert set(os.listdir("/proc/self/fd")) <= descriptors


@each("room", {"none": 0, "too little for the first pass": 7.5 * ENTRIES})
def test_without_room_on_the_disk_it_is_kept_in_memory(path, monkeypatch, room):
    monkeypatch.setattr(ChunkFile, "room", lambda file: max(int(room) - file.size(), 0))
    table = hr.read_h5ad(path)
    with pytest.warns(RuntimeWarning, match="X is stored by column .* in memory. Set TMP") as said:
        epoch(table, num_workers=0)
    assert len(said) == 1


def test_damage_names_the_file_and_the_column(tmp_path):
    matrix = csc_matrix(VALUES)
    matrix.indices[matrix.indptr[150]] = 3000
    with pytest.raises(hr.DataError, match=r"bad.h5ad: column 150: its index 3000 .* 3000 rows"):
        epoch(hr.read_h5ad(write_by_hand(tmp_path / "bad.h5ad", matrix)))


def test_closing_the_loader_ends_the_transposition(path, monkeypatch):
    reads, has_begun, read = [], threading.Event(), _core.sparse_from_csr

    def until_closed(*arguments):
        reads.append(None)
        has_begun.set()
        deadline = time.monotonic() + 5
        while len(reads) == 1 and not _core.is_stopping() and time.monotonic() < deadline:
            time.sleep(0.001)
        reads[-1] = _core.is_stopping()
        return read(*arguments)

    monkeypatch.setattr(_core, "sparse_from_csr", until_closed)
    table = hr.read_h5ad(path)
    with hr.Loader(table, 100, num_workers=2) as loader:
        batches = iter(loader)
        assert has_begun.wait(5)
    del batches
    assert reads == [True]
    epoch(table)
