"""JSON files as people save them. test_json_values.py has the types and values."""

import gzip
import json
import os
import pickle

import pyarrow as pa
import pytest

import headrace as hr
from headrace._formats import text_files
from headrace._formats.json import scan as json_scan
from support import each, run_script

ROWS = [{"id": n, "text": f'é😀\u2028 "NaN" \\{n}', "tags": ["x"] * (n % 3)} for n in range(40)]


def text_of(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


TEXT = text_of(ROWS)


@pytest.fixture(params=[7, 300, json_scan.TEXT_BYTES], ids=["lines", "chunks", "whole"])
def read(request, tmp_path, monkeypatch):
    """Reads a file of those bytes, in chunks of a line, of a few, and of all."""
    monkeypatch.setattr(json_scan, "TEXT_BYTES", request.param)

    def read(data, name="data.jsonl", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return hr.read_jsonl(tmp_path / name, **options)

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
    "array": json.dumps(ROWS, ensure_ascii=False),
    "indented array": json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
    "array with a row on each line": "[\n" + ",\n".join(TEXT.split("\n")[:-1]) + "\n]\n",
    "array in utf-16": json.dumps(ROWS, ensure_ascii=False).encode("utf-16"),
    "indented objects": "\n".join(json.dumps(row, indent="\t") for row in ROWS),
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
    opened, real = [], text_files.open_text
    monkeypatch.setattr(text_files, "open_text", lambda *given: opened.append(1) or real(*given))
    assert (rows_of(table), len(opened)) == (ROWS, 1)


@pytest.mark.parametrize("name", ["data.jsonl", "data.jsonl.gz"])
def test_a_shuffle_gives_each_row_once(read, name, anywhere):
    table = read(gzip.compress(TEXT.encode()) if name.endswith("gz") else TEXT, name)
    assert table[5]["id"] == 5  # which leaves a file open
    loader = hr.Loader(pickle.loads(pickle.dumps(table)), 8, shuffle=True, seed=0, **anywhere)
    ids = [n for batch in loader for n in batch["id"].tolist()]
    assert ids != sorted(ids) == list(range(40))


def test_a_chunk_ends_with_the_last_whole_line_of_each_read(tmp_path, monkeypatch):
    """A saved state holds only for the same chunks."""
    monkeypatch.setattr(json_scan, "TEXT_BYTES", 26)
    (tmp_path / "data.jsonl").write_text('{"a": 1}\n' * 7 + '{"a": 1}')
    assert hr.read_jsonl(tmp_path)._storage.starts.tolist() == [0, 2, 5, 7, 8]


def test_an_array_on_one_line_is_cut_into_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(json_scan, "TEXT_BYTES", 100)
    (tmp_path / "data.json").write_text(json.dumps([{"a": 1}] * 35))
    assert hr.read_jsonl(tmp_path)._storage.starts.tolist() == [0, 10, 20, 30, 35]


def test_a_file_of_one_object_is_one_row(read):
    assert rows_of(read(json.dumps({"data": ROWS}, indent=2))) == [{"data": ROWS}]


def test_columns_are_chosen_and_the_other_keys_only_checked(read):
    text = '{"a": 1, "\\u0000": {}, "b": "x"}\n{"b": "y", "c": [1, "2"]}\n'
    table = read(text, columns=["b", "a"])
    assert (table.schema.names, rows_of(table)) == (
        ["b", "a"],
        [{"b": "x", "a": 1}, {"b": "y", "a": None}],
    )
    with pytest.raises(hr.DataError, match="line 3: expected a value"):
        read(text + '{"c": [1,]}', columns="b")


def test_a_folder_gives_a_column_to_the_files_that_lack_it(tmp_path):
    for folder, row in {"lang=de": {"x": 1}, "lang=en": {"x": 2, "lang": "en-GB"}}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "data.jsonl").write_text(text_of([row]))
    assert rows_of(hr.read_jsonl(tmp_path)) == [{"x": 1, "lang": "de"}, {"x": 2, "lang": "en-GB"}]
    assert rows_of(hr.read_jsonl(tmp_path, ["lang"])) == [{"lang": "de"}, {"lang": "en-GB"}]


def test_a_line_may_be_longer_than_a_chunk(tmp_path):
    rows = [{"text": "a"}, {"text": "b" * (json_scan.TEXT_BYTES + 9)}, {"text": "c"}]
    (tmp_path / "data.jsonl").write_text(text_of(rows))
    assert rows_of(hr.read_jsonl(tmp_path / "data.jsonl")) == rows


@each(
    "data",
    {
        "nothing": b"",
        "array": b" [ ]\n",
        "blank": b"\n \r\n",
        "a mark": b"\xef\xbb\xbf",
        "wide": b"\xff\xfe",
    },
)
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
    assert [row["x"] for row in rows_of(hr.read_jsonl(tmp_path))] == [1, 0.5, None, 2, "3"]


BAD = {
    "cut short": (b'{"id": 1', r"cut short.*\(line 25, column 1,"),
    "cut before a value": (b'{"id": ', "cut short"),
    "cut within text": (b'{"text": "ab', "cut short within a string"),
    "python": (b"{'id': 1}", r"double quotes \(column 2,"),
    "python's words": (b'{"id": None}', r"expected a value \(column 8, at 'None"),
    "comma": (b'{"id": 1},', r"must be a JSON object \(column 10,"),
    "last comma": (b'{"id": 1,}', "double quotes"),
    "null": (b"null", "must be a JSON object"),
    "array": (b"[1]", "must be a JSON object"),
    "latin-1": ('{"text": "é"}'.encode("latin-1"), r"not UTF-8 \(column 11,"),
    "tab": ('{"é": "\t"}'.encode(), r"control character.*\(column 8,"),
    "escape": (b'{"path": "C:\\data"}', "invalid escape"),
    "leading zero": (b'{"id": 007}', "expected ',' or '}'"),
    "nul in a column's name": (b'{"a\\u0000": 1}', "cannot name a column"),
    "deep": (b'{"a": ' + b"[" * 200 + b"]" * 200 + b"}", "nested over 200 deep"),
    "long integer": (b'{"a": ' + b"9" * 4301 + b"}", "over 4300 digits"),
}


@each("case", BAD)
def test_a_bad_line_is_named(read, case):
    line, cause = case
    data = text_of(ROWS[:21]).encode() + b'\n{"x": NaN}\n' + line + b"\n" + TEXT.encode()
    with pytest.raises(hr.DataError, match=rf"data\.jsonl, line 24: .*{cause}"):
        read(data.replace(b"\n", b"\r\n"))


BAD_FILES = {
    "array of texts": ('["a", "b"]', "line 1: rows must be JSON objects"),
    "a null among rows": ('[{"a": 1},\nnull]', "line 2: .* must be a JSON object"),
    "an array on each line": ('[{"a": 1}]\n[{"a": 2}]\n', "line 2: .* more follows"),
    "open array": ('[{"a": 1},\r{"a": 2}', "line 2: the file is cut short"),
    "open object": ('{"a": 1}\n{"a": 2', "line 2: the file is cut short"),
    "no comma": ('[{"a": 1}\n{"a": 2}]', "line 2: expected ',' or ']'"),
    "last comma": ('[{"a": 1},]', "line 1: expected the array's next row"),
    "no keys": ("{}\n{}", "no keys"),
    "a web page": ("<html>", "line 1: expected a JSON object, or an array"),
}


@each("case", BAD_FILES)
def test_a_file_that_holds_no_rows_as_they_should_be_is_refused(read, case):
    text, cause = case
    with pytest.raises(hr.DataError, match=cause):
        read(text)


def test_top_level_keys_that_are_data_are_refused_unless_some_are_chosen(tmp_path):
    (tmp_path / "data.jsonl").write_text(text_of({"id": n, f"w{n}": 1} for n in range(6000)))
    with pytest.raises(hr.DataError, match=r"line 3163: .* 3163 different keys.* columns="):
        hr.read_jsonl(tmp_path)
    assert pa.table(hr.read_jsonl(tmp_path, ["id"]))["id"].to_pylist() == list(range(6000))


def test_a_wide_table_is_read_up_to_the_limit(tmp_path):
    rows = [{f"c{n}": n + row for n in range(5000)} for row in range(3)]
    (tmp_path / "data.jsonl").write_text(text_of(rows))
    assert rows_of(hr.read_jsonl(tmp_path)) == rows
    (tmp_path / "data.jsonl").write_text(text_of([dict.fromkeys(range(65537), 1)]))
    with pytest.raises(hr.DataError, match=r"over 65536 columns.* columns="):
        hr.read_jsonl(tmp_path)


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


def test_memory_is_bounded(tmp_path):
    (tmp_path / "data.json").write_text(json.dumps([{"text": "x" * 1000}] * 60_000))
    (tmp_path / "small.json").write_text('{"text": "x"}')
    source = """
        import pathlib
        import headrace as hr
        from headrace._formats.json import scan as json_scan
        from headrace._table import ordering

        json_scan.TEXT_BYTES, ordering.WINDOW_BYTES = 1 << 16, 1 << 21
        for name in "small.json", "data.json":
            table = hr.read_jsonl(pathlib.Path(__file__).with_name(name))
            rows = sum(len(b["text"]) for b in hr.Loader(table, 500, shuffle=True, num_workers=1))
            status = pathlib.Path("/proc/self/status").read_text()
            print(rows, status.split("VmHWM:")[1].split()[0])
    """
    _, before_kb, rows, after_kb = map(int, run_script(tmp_path, source).split())
    assert rows == 60_000
    assert after_kb - before_kb < 30_000


def test_a_row_without_end_is_refused_at_the_limit(tmp_path):
    block = gzip.compress(b"x" * (8 << 20))
    (tmp_path / "data.jsonl.gz").write_bytes(gzip.compress(b'{}\n{"text": "') + block * 1000)
    with pytest.raises(hr.DataError, match="line 2: a row is over the limit of 128 MiB"):
        hr.read_jsonl(tmp_path)
