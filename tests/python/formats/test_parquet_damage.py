"""Parquet files that are damaged, or that change or vanish while they are in use."""

import os
import pickle
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._formats.parquet import reader as parquet
from parquet_support import ids, numbered, read_chunks, write, write_parts
from support import each


def overwrite(path, offset, data):
    """As a failing disk would: the size and the time stay."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def spoil_column(path, leaf):
    overwrite(path, pq.read_metadata(path).row_group(0).column(leaf).data_page_offset, b"\xff" * 30)


@each(
    "spoil",
    {
        "cut short": lambda data: data[:-20],
        "text": lambda data: b"version https://git-lfs\n",
        "footer": lambda data: data[:-300] + b"\xff" * 292 + data[-8:],
    },
)
def test_a_file_with_no_sound_footer_is_named_at_once(tmp_path, spoil):
    path = write_parts(tmp_path, 3, 10, 5)[1]
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(hr.DataError, match=r"cannot read .*part-001\.parquet"):
        hr.read_parquet(tmp_path)


@each(
    "case",
    {
        "removed": (os.remove, "has vanished"),
        "truncated": (lambda path: os.truncate(path, 100), "has changed"),
        "rewritten": (lambda path: write(path, numbered(0, 100)), "has changed"),
        "damaged": (lambda path: spoil_column(path, 1), "cannot read"),
    },
)
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("is_joined", [False, True])
def test_a_file_that_goes_bad_is_named_after_the_rows_before(
    tmp_path, case, workers, is_joined, monkeypatch
):
    """A joined load has all of these files, so there the file goes bad before the epoch."""
    path, seen = write_parts(tmp_path, 4, 100, 10)[3], []
    if not is_joined:
        monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)
    with hr.Loader(hr.read_parquet(tmp_path), 10, num_workers=workers) as loader:
        if is_joined:
            case[0](path)
        batches = iter(loader)
        seen += ids([next(batches)])
        if not is_joined:
            case[0](path)
        with pytest.raises(hr.DataError, match=case[1]) as caught:
            seen.extend(row for batch in batches for row in batch["id"])
    assert str(path) in str(caught.value)
    assert seen == list(range(300))


def test_a_footer_that_is_damaged_after_opening_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": [1]})
    table, size = hr.read_parquet(path), pq.read_metadata(path).serialized_size
    overwrite(path, path.stat().st_size - 8 - size, b"\xff" * size)
    with pytest.raises(hr.DataError, match=r"cannot read .*a\.parquet"):
        table[0]


def test_a_pickled_table_notices_that_its_file_was_replaced(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": [1]})
    pickled = pickle.dumps(hr.read_parquet(path))
    os.utime(write(path, {"id": [2]}), (1, 1))
    with pytest.raises(hr.DataError, match=r"a\.parquet has changed"):
        pickle.loads(pickled)[0]


def test_damage_to_a_column_that_is_not_selected_does_no_harm(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": [0, 1], "text": ["a", "b"]})
    spoil_column(path, 1)
    assert ids(hr.Loader(hr.read_parquet(path).select(["id"]))) == [0, 1]


def test_checksums_are_verified_where_a_file_has_them(tmp_path):
    options = {"write_page_checksum": True, "compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"id": range(1000)}, **options)
    overwrite(path, 4000, b"\x55")
    with pytest.raises(hr.DataError, match=r"a\.parquet.*CRC"):
        hr.read_parquet(path)[0]


def test_a_giant_row_group_is_read_on_once_its_file_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_BYTES", 1 << 10)
    path = write(tmp_path / "a.parquet", numbered(0, 1000))
    table = hr.read_parquet(path)
    assert table[0]["id"] == 0
    path.rename(tmp_path / "away")
    with pytest.raises(hr.DataError, match=r"a\.parquet has vanished"):
        table[500]
    (tmp_path / "away").rename(path)
    assert table[500]["id"] == 500


def test_no_damage_to_a_footer_aborts_the_process(tmp_path):
    path = write(
        tmp_path / "a.parquet", {"lists": [[1], None], "text": ["a", None]}, store_schema=False
    )
    sound, refused = path.read_bytes(), 0
    for offset in range(len(sound) - 8 - pq.read_metadata(path).serialized_size, len(sound)):
        overwrite(path, 0, sound[:offset] + bytes([sound[offset] ^ 2]))
        try:
            list(read_chunks(hr.read_parquet(path)))
        except hr.DataError as error:
            refused += str(path) in str(error) or pytest.fail(str(error))
    assert refused > 20


def test_random_damage_gives_rows_or_a_data_error(tmp_path):
    words = pa.array(["a", "bc", None] * 10)
    data = {"id": range(30), "word": words.dictionary_encode(), "lists": [[1, 2], [], None] * 10}
    path = write(tmp_path / "a.parquet", data | {"text": words}, group=20, compression="none")
    sound, generator, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(150):
        spoiled = bytearray(sound)
        spoiled[generator.randrange(len(sound))] = generator.randrange(256)
        path.write_bytes(spoiled)
        try:
            pa.Table.from_batches(read_chunks(hr.read_parquet(path)))
        except hr.DataError as error:
            refused += str(path) in str(error) or pytest.fail(str(error))
    assert refused > 15
