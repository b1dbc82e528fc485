"""Zarr stores that are damaged, change or disappear. Each error names the file."""

import contextlib
import json
import os
import shutil
import struct
import types
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_matrix

import headrace as hr
from h5ad_support import counts, matrix_of
from headrace._formats.cells.zarr_layout import Sharding
from support import each
from zarr_support import overwrite, write, zarr, zipped

google_crc32c = pytest.importorskip("google_crc32c")
VALUES = counts(60, 9)
BYTES, BIG_ENDIAN = zarr.codecs.BytesCodec(), zarr.codecs.BytesCodec(endian="big")
LAYOUTS = {
    "zstd": {},
    "blosc": {"compressors": zarr.codecs.BloscCodec()},
    "gzip": {"compressors": zarr.codecs.GzipCodec()},
    "plain": {"compressors": None},
    "by zarr": {"serializer": BIG_ENDIAN},
    "shards": {"chunks": (25,), "shards": (50,)},
}
CHUNK = "X/data/c/1"


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, matrix = tmp_path_factory.mktemp("stores"), csr_matrix(VALUES)
    return {n: write(folder / n, matrix, **{"chunks": (50,)} | o) for n, o in LAYOUTS.items()}


@pytest.fixture
def copy(originals, tmp_path):
    return lambda layout: shutil.copytree(originals[layout], tmp_path / "a.zarr")


def assert_refused(path, message):
    with pytest.raises(hr.DataError, match=message):
        matrix_of(hr.read_anndata(path))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_or_empty_chunk(copy, layout):
    store = copy(layout)
    for size in ((store / CHUNK).stat().st_size - 3, 5, 0):
        os.truncate(store / CHUNK, size)
        assert_refused(store, f"a.zarr.*{CHUNK}")


@pytest.mark.parametrize(
    "name", ["X/indptr/c/0", "obs/_index/c/0", "X/data/zarr.json", "zarr.json"]
)
def test_a_file_that_zarr_reads(copy, name):
    os.truncate((store := copy("zstd")) / name, 20)
    assert_refused(store, f"a.zarr/{name}")


def test_one_of_the_documents_that_version_2_reads_together(tmp_path):
    os.truncate(write(tmp_path / "a.zarr", VALUES, version=2) / "X/.zarray", 20)
    assert_refused(tmp_path / "a.zarr", r"a\.zarr/X/\.zarray is damaged")


def with_checksum(*numbers):
    index = struct.pack("<4Q", *numbers)
    return index + struct.pack("<I", google_crc32c.value(index))


@each(
    "case",
    {
        "a wrong bit": (b"\1" * 36, "fails its CRC-32C"),
        "beyond the end": (with_checksum(0, 10, 5, 1 << 20), "points outside"),
        "a sum that overflows": (with_checksum(0, 10, 2**64 - 5, 10), "points outside"),
        "half absent": (with_checksum(0, 10, 0, 2**64 - 1), "points outside"),
        "no bytes": (with_checksum(0, 10, 10, 0), "points outside"),
    },
)
def test_a_damaged_shard_index(copy, case):
    overwrite((store := copy("shards")) / CHUNK, -36, case[0])
    assert_refused(store, f"a.zarr/{CHUNK} is damaged: its shard index {case[1]}")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.tuples(*[st.integers(0, 70) | st.integers(2**64 - 2, 2**64 - 1)] * 4), st.booleans())
def test_any_shard_index_is_refused_or_points_at_chunks(numbers, is_first):
    parts = [bytes(60), with_checksum(*numbers)]
    data = pa.py_buffer(b"".join(reversed(parts) if is_first else parts))
    shard = types.SimpleNamespace(name="s", size=data.size, read=lambda a, b: data[a:b])
    pairs, first = [numbers[:2], numbers[2:]], 36 * is_first
    expected = [[0, 0] if pair == (2**64 - 1,) * 2 else list(pair) for pair in pairs]
    is_sound = [p == (2**64 - 1,) * 2 or first <= p[0] < sum(p) <= first + 60 for p in pairs]
    with contextlib.nullcontext() if all(is_sound) else pytest.raises(hr.DataError):
        assert Sharding((2,), is_first, True).read_index(shard).tolist() == expected


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_finds_damage_that_the_codec_cannot(originals, tmp_path, method):
    path = zipped(originals["blosc"], tmp_path / "a.zip", method)
    with zipfile.ZipFile(path) as archive:
        info = archive.getinfo(CHUNK)
    overwrite(path, info.header_offset + 30 + len(CHUNK) + info.compress_size // 2, b"\x7f")
    assert_refused(path, f"a.zip.*{CHUNK}")
    overwrite(path, info.header_offset, b"??")
    assert_refused(path, f"a.zip/{CHUNK} is damaged: it has no header")
    os.truncate(path, path.stat().st_size - 30)
    assert_refused(path, "a.zip: it is not a whole zip archive")


@pytest.mark.parametrize("layout", ["zstd", "by zarr", "shards"])
def test_a_chunk_that_changes_or_goes_is_not_a_missing_chunk(copy, layout):
    table = hr.read_anndata(store := copy(layout))
    os.utime(store / CHUNK, (1, 1))
    with pytest.raises(hr.DataError, match=f"{CHUNK}.* has changed"):
        matrix_of(table)
    (store / CHUNK).unlink()
    with pytest.raises(hr.DataError, match=f"{CHUNK}.* has vanished"):
        matrix_of(table)
    shutil.rmtree(store)
    with pytest.raises(hr.DataError, match=r"a.zarr has vanished"):
        matrix_of(table)


@each("options", {"by C": {}, "by zarr": {"serializer": BIG_ENDIAN}})
def test_a_chunk_that_appears_is_a_change_and_another_file_is_none(tmp_path, options):
    table = hr.read_anndata(store := write(tmp_path / "a.zarr", VALUES * 0, **options))
    (store / "notes.txt").touch()
    assert not matrix_of(table).any()
    zarr.open_array(store / "X")[...] = VALUES
    with pytest.raises(hr.DataError, match="has changed"):
        matrix_of(table)


def test_a_broken_link_or_a_folder_is_not_a_missing_chunk(copy):
    (chunk := (store := copy("zstd")) / CHUNK).unlink()
    chunk.symlink_to("not fetched yet")
    assert_refused(store, f"{CHUNK} has vanished: it is a broken link")
    chunk.unlink()
    chunk.mkdir()
    assert_refused(store, f"{CHUNK} should be a file")


def test_sizes_are_limited_before_memory_is_taken(copy):
    path = (store := copy("zstd")) / "X/data/zarr.json"
    metadata = json.loads(path.read_text())
    for length, message in {1 << 60: "over 67,108,864 chunks", 1 << 28: "4,194,304 files"}.items():
        path.write_text(json.dumps(metadata | {"shape": [length]}))
        assert_refused(store, f"X/data: it has .*{message}")
