"""Small chunks are read together, with the same rows and errors as when each is read alone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._formats.file_chunks import FileChunks
from parquet_support import ids, write, write_parts
from servers import FileServer
from support import each


def varied(first, end):
    rows = range(first, end)
    return pa.table(
        {
            "id": rows,
            "text": [None if row % 7 == 0 else f"t{row % 11}" for row in rows],
            "kind": pa.array([f"k{row // 40}" for row in rows]).dictionary_encode(),
            "lists": [[row] * (row % 4) for row in rows],
            "pair": [{"a": row / 2, "b": row % 2 == 0} for row in rows],
        }
    )


@pytest.fixture
def single_reads(monkeypatch):
    numbers, read = [], FileChunks.read
    monkeypatch.setattr(FileChunks, "read", lambda *given: numbers.append(given[1]) or read(*given))
    return numbers


def assert_joined_as_alone(table, numbers, names, single_reads):
    storage = table._storage
    expected = [row for n in numbers for row in storage.read(n, names).to_pylist()]
    single_reads.clear()
    batch = storage.read_chunks(numbers, names)
    assert (batch.schema, batch.to_pylist()) == (storage.schema_of(names), expected)
    assert single_reads == []


@each(
    "options",
    {
        "default": {},
        "plain": {"compression": "none", "use_dictionary": False},
        "second version": {"data_page_version": "2.0", "compression": "zstd"},
        "indexed": {"write_page_index": True, "write_page_checksum": True},
    },
)
@pytest.mark.parametrize("names", [["id", "text", "kind", "lists", "pair"], ["pair", "text"]])
def test_row_groups_of_many_files_are_decoded_as_one(tmp_path, options, names, single_reads):
    for n, (first, end) in enumerate([(0, 50), (50, 250), (250, 300)]):
        write(tmp_path / f"{n}.parquet", varied(first, end), 10, **options)
    numbers = [n for n in range(30) if n % 3]
    assert_joined_as_alone(hr.read_parquet(tmp_path), numbers, names, single_reads)


def test_files_that_differ_keep_their_own_types_and_partitions(tmp_path, single_reads):
    write(tmp_path / "k=1/a.parquet", {"id": pa.array(range(4), pa.int32()), "x": [1.5] * 4}, 2)
    write(tmp_path / "k=1/b.parquet", {"x": [2.5] * 4, "id": range(4, 8)}, 2)
    write(tmp_path / "k=2/c.parquet", {"x": [3.5] * 4, "id": range(8, 12)}, 2)
    write(tmp_path / "k=2/d.parquet", {"id": range(12, 16)}, 2)
    for names in (["id", "x", "k"], ["x"]):
        assert_joined_as_alone(hr.read_parquet(tmp_path), list(range(8)), names, single_reads)


@each(
    "case",
    {
        "json": (hr.read_jsonl, ".jsonl", '{{"id": {0}, "t": "a"}}\n{{"id": {1}}}'),
        "json array": (hr.read_jsonl, ".json", '[{{"id": {0}, "t": "a"}}, {{"id": {1}}}]'),
        "csv": (hr.read_csv, ".csv", 'id,t,x\n{0},"a\nb",NaN\n{1},c,1.5'),
    },
)
def test_small_text_files_are_parsed_as_one(tmp_path, case, single_reads):
    read, suffix, text = case
    for n in range(5):
        (tmp_path / f"{n}{suffix}").write_text(text.format(2 * n, 2 * n + 1) + "\n" * (n % 2))
    table = read(tmp_path)
    assert_joined_as_alone(table, [0, 1, 2, 4], table.schema.names, single_reads)


@each(
    "derive",
    {
        "whole": lambda table: table,
        "split": lambda table: table.split([0.7, 0.3], seed=0)[0],
        "slice": lambda table: table[13:555],
        "columns": lambda table: table.with_columns(y=np.arange(600)).select(["id", "y"]),
        "twice": lambda table: hr.concat([table, table.select(["id"])]).select(["id"]),
    },
)
def test_derived_tables_give_the_batches_of_single_loads(
    tmp_path, derive, single_reads, monkeypatch
):
    def batches():
        table = derive(hr.read_parquet(tmp_path))
        loader = hr.Loader(table, 32, shuffle=hr.Blocks(1, 300), seed=0, num_workers=2)
        return [{name: each.tolist() for name, each in batch.items()} for batch in loader]

    write_parts(tmp_path, 3, 200, 5)
    joined = batches()
    assert len(single_reads) < 20
    monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)
    assert batches() == joined
    assert len(single_reads) > 100


def test_rows_in_any_order_span_several_loads(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace._table.storage.MAX_JOINED_CHUNKS", 4)
    write_parts(tmp_path, 3, 100, 7)
    wanted = np.random.default_rng(0).integers(300, size=90)
    batch = hr.read_parquet(tmp_path)._storage.read_rows(wanted, ["id"])
    assert batch["id"].to_pylist() == wanted.tolist()


@pytest.mark.parametrize("workers", [0, 2])
def test_only_the_batches_of_a_damaged_row_group_fail(tmp_path, workers):
    path = write_parts(tmp_path, 2, 100, 10)[1]
    data, at = path.read_bytes(), pq.read_metadata(path).row_group(3).column(0).data_page_offset
    path.write_bytes(data[:at] + b"\xff" * 30 + data[at + 30 :])
    batches = iter(hr.Loader(hr.read_parquet(tmp_path), 10, num_workers=workers))
    assert ids(next(batches) for _ in range(13)) == list(range(130))
    with pytest.raises(hr.DataError, match=r"part-001\.parquet: row group 3"):
        next(batches)
    assert ids(batches) == list(range(140, 200))


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_whole_column_is_read_in_joined_chunks(tmp_path, is_remote, single_reads):
    write(tmp_path / "a.parquet", varied(0, 3000), 10)
    with FileServer(tmp_path) as server:
        table = hr.read_parquet(f"{server.url if is_remote else tmp_path}/a.parquet")
        single_reads.clear()
        assert table.categories("kind") == [f"k{number}" for number in range(75)]
        chosen = table.filter(pc.field("id") >= 2990)
        assert single_reads == []
        assert pa.table(chosen)["id"].to_pylist() == list(range(2990, 3000))


def test_dictionaries_that_are_too_large_together_still_give_categories(tmp_path):
    kind, names = pa.dictionary(pa.int8(), pa.string()), [f"k{number}" for number in range(300)]
    parts = [pa.array(names[first : first + 100], kind) for first in (0, 100, 200)]
    write(tmp_path / "a.parquet", {"kind": pa.chunked_array(parts)}, 100)
    assert hr.read_parquet(tmp_path).categories("kind") == names
