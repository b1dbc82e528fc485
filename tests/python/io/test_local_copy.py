"""The chunks of a remote table, kept on the local disk one at a time or many at once."""

import multiprocessing

import numpy as np
import pyarrow as pa

import headrace as hr
from headrace._table.temporary import chunk_file
from headrace._table.temporary.local_copy import with_local_copies
from parquet_support import write
from remote_support import forget_requests
from support import each

GROUP_ROWS, GROUPS = 50, 12
ROWS = range(GROUP_ROWS * GROUPS)


def by_group(values, kind):
    """Each row group has its own dictionary."""
    firsts = ROWS[::GROUP_ROWS]
    return pa.chunked_array([pa.array(values[at : at + GROUP_ROWS], kind) for at in firsts])


WORDS = pa.dictionary(pa.int32(), pa.string())
COLUMNS = {
    "text": [None if row % 7 == 0 else f"t{row}" for row in ROWS],
    "lists": [[{"a": row, "b": row % 2 == 0}] * (row % 3) for row in ROWS],
    "nulls": pa.nulls(len(ROWS)),
    "small dictionaries": by_group([f"k{row // 70}" for row in ROWS], WORDS),
    "large dictionaries": by_group([f"{row:040}" for row in ROWS], WORDS),
    "nested dictionaries": by_group([[f"k{row // 70}"] for row in ROWS], pa.list_(WORDS)),
    "tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(
        np.arange(4 * len(ROWS)).reshape(-1, 2, 2)
    ),
}


def copied(server, column):
    rows = pa.table({"id": ROWS, "x": column})
    write(server.folder / "a.parquet", rows, GROUP_ROWS)
    storage = with_local_copies(hr.read_parquet(f"{server.url}/a.parquet")._storage)

    def check(numbers, names=("id", "x")):
        batch = storage.read_chunks(numbers, list(names))
        wanted = [row for row in ROWS if row // GROUP_ROWS in numbers]
        assert batch.schema == storage.schema_of(names)
        assert batch.to_pylist() == rows.take(wanted).select(names).to_pylist()

    return storage, check


@each("column", COLUMNS)
def test_any_chunks_come_back_however_they_were_kept(server, column):
    storage, check = copied(server, column)
    for numbers in ([1, 4, 5, 9], [7], [0, 1, 2, 7, 11], [3, 4], [6, 8, 10]):
        check(numbers)
    forget_requests(server)
    for numbers in (range(GROUPS), [0, 3, 7, 9], [5]):
        check(list(numbers))
        check(list(numbers), ["x"])
    assert server.requests == []
    alone = sum(len(chunk.serialize()) + chunk.nbytes for chunk in storage.chunks(["id", "x"]))
    assert storage.chunk_files["chunks"].size() < 2 * alone


def test_chunks_that_another_process_kept_are_not_fetched_or_kept_again(server):
    storage, check = copied(server, COLUMNS["small dictionaries"])
    child = multiprocessing.get_context("fork").Process(target=check, args=(list(range(GROUPS)),))
    child.start()
    child.join()
    assert child.exitcode == 0
    file = storage.chunk_files["chunks"]
    size = file.size()
    forget_requests(server)
    file.add(GROUPS, 0, {2: [memoryview(b"other")]})
    check([2, 3, 8])
    assert (server.requests, file.size()) == ([], size)


def test_chunks_are_fetched_again_if_the_disk_has_no_room(server, monkeypatch):
    storage, check = copied(server, COLUMNS["text"])
    check([0, 1])
    monkeypatch.setattr(chunk_file.ChunkFile, "room", lambda _: 0)
    for _ in range(2):
        check([1, 2, 3])
    assert list(storage.chunk_files["chunks"].extents(range(GROUPS))) == [0, 1]
