"""JSON Lines as people save them."""

import gzip
import json
import math
import os
import pickle

import pyarrow as pa
import pytest

import headrace as hr
from headrace._table import json_lines
from support import each

ROWS = [{"id": n, "text": f'é😀\u2028 "NaN" \\{n}', "tags": ["x"] * (n % 3)} for n in range(40)]


def text_of(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


TEXT = text_of(ROWS)


@pytest.fixture(params=[7, 300, json_lines.TEXT_BYTES], ids=["lines", "chunks", "whole"])
def read(request, tmp_path, monkeypatch):
    """Reads a file of those bytes, in chunks of a line, of a few, and of all."""
    monkeypatch.setattr(json_lines, "TEXT_BYTES", request.param)

    def read(data, name="data.jsonl"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return hr.read_jsonl(tmp_path / name)

    return read


def rows_of(table):
    return pa.table(table).to_pylist()


SAVED = {
    "plain": TEXT,
    "escaped": "".join(json.dumps(row) + "\n" for row in ROWS),
    "no final newline": TEXT.rstrip(),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n \n" + TEXT.replace("\n", " \n\t\n\n  "),
    "joined with marks": text_of(ROWS[:9]).encode("utf-8-sig")
    + text_of(ROWS[9:]).encode("utf-8-sig"),
    "joined without a newline": text_of(ROWS[:9]).rstrip() + text_of(ROWS[9:]),
    **{name: TEXT.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}


@each("data", SAVED)
def test_the_rows_are_the_same_however_the_text_was_saved(read, data):
    table = read(data)
    assert (len(table), rows_of(table)) == (len(ROWS), ROWS)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [
        ("gz", "gzip"),
        ("GZ", "gzip"),
        ("bz2", "bz2"),
        ("zst", "zstd"),
        ("lz4", "lz4"),
        ("br", "brotli"),
    ],
)
def test_compressed_files_are_read_in_any_order(read, suffix, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(TEXT.encode())
    table = read(sink.getvalue(), f"data.jsonl.{suffix}")
    assert rows_of(table) == ROWS
    assert [table[n]["id"] for n in (39, 3, 20, 19)] == [39, 3, 20, 19]


def test_a_compressed_file_is_gone_through_once_in_order(read, monkeypatch):
    table = read(gzip.compress(TEXT.encode("utf-16")), "data.jsonl.gz")
    opened, real = [], json_lines._open
    monkeypatch.setattr(json_lines, "_open", lambda *given: opened.append(1) or real(*given))
    assert (rows_of(table), len(opened)) == (ROWS, 1)


@pytest.mark.parametrize("name", ["data.jsonl", "data.jsonl.gz"])
def test_a_shuffle_gives_each_row_once(read, name, anywhere):
    table = read(gzip.compress(TEXT.encode()) if name.endswith("gz") else TEXT, name)
    assert table[5]["id"] == 5  # which leaves a file open
    loader = hr.Loader(pickle.loads(pickle.dumps(table)), 8, shuffle=True, seed=0, **anywhere)
    ids = [n for batch in loader for n in batch["id"].tolist()]
    assert ids != sorted(ids) == list(range(40))


TYPES = {
    "nulls first": ([None, None, "a"], pa.string()),
    "only nulls": ([None, None], pa.null()),
    "ints then floats": ([1, 2, 2.5, 3], pa.float64()),
    "large ints": ([2**63 - 1, -(2**63)], pa.int64()),
    "empty lists first": ([[], None, [None], [1]], pa.list_(pa.int64())),
    "nested": ([[[]], [[1]], [[0.5], None]], pa.list_(pa.list_(pa.float64()))),
    "dates": (["2024-01-02", "2024-01-02 03:04:05", "2024-01-02T03:04:05Z"], pa.string()),
    "nested dates": ([[{"at": "2024-01-02"}]], pa.list_(pa.struct({"at": pa.string()}))),
    "digits": (["007", "1e3"], pa.string()),
    "infinities": ([1, math.inf, -math.inf], pa.float64()),
    "too large": ([1, None, 2**64], pa.float64()),
    "large beside floats": ([2**60, 0.5], pa.float64()),
    "empty objects": ([{}, None], pa.struct([])),
    "bools": ([None, True], pa.bool_()),
}


@each("case", TYPES)
@each("beside", {"alone": 0, "beside a nan": math.nan})
def test_a_column_gets_the_type_that_holds_all_of_its_values(read, case, beside):
    values, kind = case
    column = pa.table(read(text_of({"c": value, "x": beside} for value in values)))["c"]
    assert (column.type, column.to_pylist()) == (kind, values)


def test_nan_is_a_number_except_within_text(read):
    row = {"NaN": 'NaN \\" Infinity\\', "x": math.nan, "deep": [{"y": [0.5, math.nan, -math.inf]}]}
    assert text_of(rows_of(read(text_of([row] * 3)))) == text_of([row] * 3)


def test_keys_may_come_late_or_be_missing(read):
    table = read('{"a": 1}\n{}\n{"s": {"x": 1}, "a": 2}\n{"s": {"y": "z"}}\n')
    assert pa.table(table).to_pydict() == {
        "a": [1, None, 2, None],
        "s": [None, None, {"x": 1, "y": None}, {"x": None, "y": "z"}],
    }
    assert rows_of(table.select("a")) == [{"a": 1}, {"a": None}, {"a": 2}, {"a": None}]


def test_of_a_key_that_is_there_twice_the_last_counts(read):
    assert rows_of(read('{"a": 1, "a": 2}')) == [{"a": 2}]


def test_a_line_may_be_longer_than_a_chunk(tmp_path):
    rows = [{"text": "a"}, {"text": "b" * (json_lines.TEXT_BYTES + 9)}, {"text": "c"}]
    (tmp_path / "data.jsonl").write_text(text_of(rows))
    assert rows_of(hr.read_jsonl(tmp_path / "data.jsonl")) == rows


@each("data", {"nothing": b"", "blank": b"\n \r\n", "a mark": b"\xef\xbb\xbf", "wide": b"\xff\xfe"})
def test_an_empty_file_has_no_rows(read, data):
    table = read(data)
    assert (len(table), list(hr.Loader(table, 2))) == (0, [])


def test_the_files_of_a_folder_share_one_schema(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"x": 1}')
    (tmp_path / "b.jsonl.gz").touch()
    (tmp_path / "c.json.gz").write_bytes(
        gzip.compress(b'{"x": 0.5}\n') + gzip.compress(b'{"y": 1}')
    )
    (tmp_path / "README.md").write_text("# Data")
    columns = pa.table(hr.read_jsonl(tmp_path)).to_pydict()
    assert columns == {"x": [1, 0.5, None], "y": [None, None, 1]}
    (tmp_path / "d.ndjson").write_text('{"x": 2}\n{"x": "3"}')
    with pytest.raises(hr.DataError, match=r"d\.ndjson, line 2: 'x' has a string"):
        hr.read_jsonl(tmp_path)


BAD = {
    "cut short": (b'{"id": 1', "cut short"),
    "cut within text": (b'{"text": "ab', "Unterminated string"),
    "python": (b"{'id': 1}", "double quotes at column 2"),
    "comma": (b'{"id": 1},', "column 10 begins no JSON object"),
    "null": (b"null", "no JSON object"),
    "array": (b"[1]", "no JSON object"),
    "latin-1": ('{"text": "é"}'.encode("latin-1"), "byte 11 is not UTF-8"),
    "half a character": (b'{"text": "\\ud83d"}', "surrogate"),
    "true for a float": (b'{"x": true}', "'x' has a boolean"),
    "other type": (b'{"id": "1"}', "'id' has a string, where earlier values have a number"),
    "other element": (b'{"tags": [true]}', "'tags' has a boolean, where .* a string"),
}


@each("case", BAD)
def test_a_bad_line_is_named(read, case):
    line, cause = case
    data = text_of(ROWS[:21]).encode() + b'\n{"x": NaN}\n' + line + b"\n" + TEXT.encode()
    with pytest.raises(hr.DataError, match=rf"data\.jsonl, line 24: .*{cause}"):
        read(data.replace(b"\n", b"\r\n"))


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_told_apart(read, indent):
    with pytest.raises(hr.DataError, match=r"data\.jsonl begins with a JSON array"):
        read(json.dumps(ROWS, indent=indent).encode("utf-8-sig"))


def test_objects_over_several_lines_are_refused(read):
    with pytest.raises(hr.DataError, match=r"line 2: .* several lines"):
        read("\n" + json.dumps(ROWS[0], indent=2))


def test_a_truncated_archive_is_an_error(read):
    with pytest.raises(hr.DataError, match=r"cannot read .*data\.jsonl\.gz"):
        read(gzip.compress(TEXT.encode())[:-30], "data.jsonl.gz")


def test_a_file_that_changes_or_vanishes_is_named(read, tmp_path):
    table = read(TEXT)
    (tmp_path / "data.jsonl").write_text(TEXT * 2)
    with pytest.raises(hr.DataError, match=r"data\.jsonl has changed"):
        table[0]
    os.remove(tmp_path / "data.jsonl")
    with pytest.raises(hr.DataError, match=r"data\.jsonl has vanished"):
        table[0]


def test_memory_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "TEXT_BYTES", 1 << 16)
    (tmp_path / "data.jsonl").write_text(text_of([{"text": "x" * 1000}]) * 20_000)
    before = pa.total_allocated_bytes()
    loader = hr.Loader(hr.read_jsonl(tmp_path / "data.jsonl"), 500, shuffle=True, num_workers=1)
    held = [pa.total_allocated_bytes() - before for _ in loader]
    assert len(held) == 40
    assert max(held) < 8 << 20
