"""CSV as programs, people and spreadsheets save it."""

import codecs
import datetime
import gzip
import io
import math
import zipfile

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
from headrace._formats import text_files
from headrace._formats.csv import headers, parsing
from support import each

CLEAN = 'id,name,price\n007,"Zoë, ""Z""",1.5\n010,"two\nlines",2.25\n011,,3.0\n'
SEMICOLONS = 'id;name;price\n007;"Zoë, ""Z""";1,5\n010;"two\nlines";2,25\n011;;3\n'
TABS = SEMICOLONS.replace(";", "\t").replace("1,5", "1.5").replace("2,25", "2.25")
ROWS = [
    {"id": "007", "name": 'Zoë, "Z"', "price": 1.5},
    {"id": "010", "name": "two\nlines", "price": 2.25},
    {"id": "011", "name": None, "price": 3.0},
]


def ending(text, end):
    """With that after each row, and the line break within a cell as it was."""
    return text.replace("\n", end).replace(f"two{end}", "two\n")


@pytest.fixture(params=[5, text_files.TEXT_BYTES], ids=["rows", "whole"])
def read(request, tmp_path, monkeypatch):
    """Reads a file of those bytes, in chunks of about a row, and in one."""
    monkeypatch.setattr(text_files, "TEXT_BYTES", request.param)

    def read(data, name="data.csv", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return pa.table(hr.read_csv(tmp_path / name, **options))

    return read


@each(
    "data",
    {
        "clean": CLEAN,
        "semicolons": SEMICOLONS,
        "tabs": TABS,
        "bars": TABS.replace("\t", "|"),
        "byte order mark": codecs.BOM_UTF8 + CLEAN.replace("id", '"id"').encode(),
        "Unicode text": ending(TABS, "\r\n").encode("utf-16"),
        "CRLF": ending(CLEAN, "\r\n"),
        "CR": ending(CLEAN, "\r"),
        "CR CR LF": ending(CLEAN, "\r\r\n"),
        "mixed line ends": CLEAN.replace("1.5\n", "1.5\r\n"),
        "no last line end": CLEAN.rstrip(),
        "blank lines": "\n" + CLEAN.replace("1.5\n", "1.5\n\n  \n") + "\n\n",
        "sep line": "\ufeffsep=;\r\n" + SEMICOLONS,
        "title": "Sales\n\n" + SEMICOLONS,
        "padded title": "Sales;;\n;;\n" + SEMICOLONS,
        "comments": "# Exported today\n# by us\n" + CLEAN,
        "empty rows at the end": SEMICOLONS + ";;\n;;\n",
        "empty columns": ending(SEMICOLONS, ";;\n"),
        "empty first column": ";" + ending(SEMICOLONS, "\n;").rstrip(";"),
        "spaces": 'id, name , price\n007, "Zoë, ""Z""", 1.5 \n010, "two\nlines", 2.25\n011, , 3\n',
        "index": ',id,name,price\n0,007,"Zoë, ""Z""",1.5\n1,010,"two\nlines",2.25\n5,011,"",3\n',
        "backslashes": CLEAN.replace('""Z""', r"\"Z\""),
    },
)
def test_a_file_gives_the_rows_of_the_clean_one(read, data):
    assert read(data).to_pylist() == ROWS


def test_a_compressed_file_is_read(read):
    assert read(gzip.compress(TABS.encode()), "data.tsv.gz").to_pylist() == ROWS


DAY, NOON = datetime.date(2024, 1, 2), datetime.datetime(2024, 1, 2, 12)
VALUES = {
    "1 -2": ("int64", [1, -2]),
    f"1 {2**64 - 1}": ("uint64", [1, 2**64 - 1]),
    f"{2**53 + 1} NA": ("int64", [2**53 + 1, None]),
    f"{2**60} 0.5": ("double", [2**60, 0.5]),
    "1 .5 +2.5 1E3 -inf": ("double", [1, 0.5, 2.5, 1000, -math.inf]),
    "NaN 1.5": ("double", [None, 1.5]),
    "#N/A #DIV/0! \u22121": ("int64", [None, None, -1]),
    "1,234.5 7 1,000": ("double", [1234.5, 7, 1000]),
    "1.234 1.234,5 0,25": ("double", [1234, 1234.5, 0.25]),
    "1\u202f234 5": ("int64", [1234, 5]),
    "TRUE null false": ("bool", [True, None, False]),
    "2024-01-02 NaT": ("date32[day]", [DAY, None]),
    "2024-01-02 2024-01-02T12:00": ("timestamp[us]", [NOON.replace(hour=0), NOON]),
    "2024-01-02T14:00:00+02:00": ("timestamp[us, tz=UTC]", [NOON.replace(tzinfo=datetime.UTC)]),
}
TEXTS = [
    *("1 007", "1 +4912345", "1 0x1F", "1 12e345", "1 1e-400", "1.5 12%", "1 true", "NA", "NA DE"),
    *(f"-1 {2**64 - 1}", f"1 {2**64 + 1}", f"0.5 {2**53 + 1}", "1.5 2,5", "1,2,3", "01/02/2024"),
    *("2024-01-02 2024-02-30", "2024-01-02T12:00 2024-01-02T12:00Z"),
]


def column_of(read, cells):
    return read("x;y\n" + "".join(f"{cell};a\n" for cell in cells.split(" ")))["x"]


@pytest.mark.parametrize("cells", VALUES)
def test_a_column_has_the_type_that_holds_all_of_it(read, cells):
    column = column_of(read, cells)
    assert (str(column.type), column.to_pylist()) == VALUES[cells]


@pytest.mark.parametrize("cells", TEXTS)
def test_a_column_stays_text_if_a_value_would_change(read, cells):
    assert column_of(read, cells).to_pylist() == cells.split(" ")


def test_nanoseconds_are_kept(read):
    assert column_of(read, "1970-01-01T00:00:00.000000001")[0].value == 1


@each(
    "case",
    {
        "hash": ("a,b\n#1,2\nx,4\n", {"a": ["#1", "x"], "b": [2, 4]}),
        "apostrophes": ("a,b\n'x',2\n'y',4\n", {"a": ["'x'", "'y'"], "b": [2, 4]}),
        "inches": ('a,b\n5" x,"p\nq"\n7",r\n', {"a": ['5" x', '7"'], "b": ["p\nq", "r"]}),
        "paths": ('a,b\n"C:\\",1\n"x\\""y",2\n', {"a": ["C:\\", 'x\\"y'], "b": [1, 2]}),
        "only words": ("a,b\nx, y \n", {"a": ["x"], "b": [" y "]}),
        "inner mark": ("a,b\n\ufeffx,1\n", {"a": ["\ufeffx"], "b": [1]}),
        "lists": ("a,b\n1,x|y|z\n2,x|y|z\n", {"a": [1, 2], "b": ["x|y|z"] * 2}),
        "one column": ('a\nx, y\nz\n"p, q"\n""\nw\n\n', {"a": ["x, y", "z", "p, q", None, "w"]}),
        "full names": ("full name\nAda King\n", {"full name": ["Ada King"]}),
        "times": ("at\n12:30\n13:45\n", {"at": ["12:30", "13:45"]}),
        "row names": (",a\nx,1\n", {"Unnamed: 0": ["x"], "a": [1]}),
        "numbered columns": (",0,1\n0,5,6\n", {"0": [5], "1": [6]}),
        "thousands": ('a,b\n"1,234",0.5\n', {"a": [1234], "b": [0.5]}),
        "three decimals": ("a,b\n1.234,x\n", {"a": [1.234], "b": ["x"]}),
        "header alone": ("a,b", {"a": [], "b": []}),
    },
)
def test_nothing_is_guessed_that_changes_rows(read, case):
    assert read(case[0]).to_pydict() == case[1]


# A file, its error, the arguments that the error names, and the columns that they give.
SETTLED = {
    "cp1252": (
        "a,b\nx,1\né,2\n".encode("cp1252"),
        "line 3: the byte 0xe9",
        {"encoding": "cp1252"},
        {"a": ["x", "é"], "b": [1, 2]},
    ),
    "no header": ("1,x\n2,y\n", "line 1: '1'", {"names": ["a", "b"]}, {"a": [1, 2], "b": [*"xy"]}),
    "no names": ("1,2\n", "line 1: '1'", {"header": False}, {"column0": [1], "column1": [2]}),
    "years": ("a,2020\nx,1\n", "line 1: '2020'", {"header": True}, {"a": ["x"], "2020": [1]}),
    "units": (
        "a,b\nkg,m\n1,2\n3,4\n",
        "line 2: .* second header",
        {"skip_rows": 2, "names": ["a", "b"]},
        {"a": [1, 3], "b": [2, 4]},
    ),
    "title of one column": (
        "T\na\n1\n2\n",
        "line 2: .* second header",
        {"skip_rows": 1},
        {"a": [1, 2]},
    ),
    "spaces": (
        "a b\nx 1\ny 2\n",
        "2 cells .* ' '",
        {"delimiter": " "},
        {"a": ["x", "y"], "b": [1, 2]},
    ),
    "Hive": (
        "a\x01b\nx\x01y\n",
        "line 1: .* 2 cells",
        {"delimiter": "\x01"},
        {"a": ["x"], "b": ["y"]},
    ),
    "address": (
        "my home\n7 Elm\n",
        "line 1: .* 2 cells",
        {"delimiter": ""},
        {"my home": ["7 Elm"]},
    ),
    "names twice": (
        "a,a\n1,2\n",
        "2 columns named 'a'",
        {"names": ["a", "b"], "header": True},
        {"a": [1], "b": [2]},
    ),
    "title": ("T\na,b\nx,y\n", "line 1: 'T' is one", {"skip_rows": 1}, {"a": ["x"], "b": ["y"]}),
    "details": (
        "By,us,\na,b,c\n1,2,3\n",
        "line 2: .* more cells",
        {"skip_rows": 1},
        {"a": [1], "b": [2], "c": [3]},
    ),
    "commas": ("a\nx, y\nz, w\n", "line 1: 'a' is one", {"delimiter": ""}, {"a": ["x, y", "z, w"]}),
    "total": (
        "a,b\nx,1\nTotal,1\n,\n",
        "line 3: .* totals",
        {"skip_footer": 1},
        {"a": ["x"], "b": [1]},
    ),
    "notes": ("a,b\n1,2\n\nBy\nus", "line 4: .* fewer", {"skip_footer": 2}, {"a": [1], "b": [2]}),
    "short row": (
        'a,b\n"x\ny",2\n\nz\n',
        "line 5: .* fewer cells .* 'z'",
        {"null_padding": True},
        {"a": ["x\ny", "z"], "b": [2, None]},
    ),
    "empty row": (
        "a,b\n1,2\n,\n3,\n",
        "line 3: the row is empty",
        {"empty_rows": "skip"},
        {"a": [1, 3], "b": [2, None]},
    ),
    "blank line": ("a\n1\n\n3\n", "line 3: .* empty", {"empty_rows": "keep"}, {"a": [1, None, 3]}),
    "open quote": (
        'a\tb\n1\tx\n2\t"y\n3\tz\n',
        "line 3: .* never closed",
        {"quote": ""},
        {"a": [1, 2, 3], "b": ["x", '"y', "z"]},
    ),
    "two open quotes": (
        'a,b\n1,"x\n2,"y\n',
        "line 2: .* never closed",
        {"quote": ""},
        {"a": [1, 2], "b": ['"x', '"y']},
    ),
    "comma": ('a\n5\n"1,234"\n', "line 3: '1,234'", {"decimal": "."}, {"a": [5, 1234]}),
    "point": ("a;b\n1.234;x\n", "line 2: '1.234'", {"decimal": ","}, {"a": [1234], "b": ["x"]}),
    "labels": ('a\n"1,2"\n3\n', "line 2: '1,2'", {"types": {"a": str}}, {"a": ["1,2", "3"]}),
    "joined": (
        "a,b\n1,2\na,b\n",
        "line 3: the header is repeated",
        {"header": True},
        {"a": ["1", "a"], "b": ["2", "b"]},
    ),
}


@each("case", SETTLED)
def test_an_error_names_the_line_and_an_argument_that_settles_it(read, case):
    data, message, options, columns = case
    with pytest.raises(hr.DataError, match=rf"data\.csv.* {message}") as caught:
        read(data)
    assert all(f"{name}=" in str(caught.value) for name in options)
    assert read(data, **options).to_pydict() == columns


def workbook():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    return data.getvalue()


@each(
    "case",
    {
        "no bytes": (b"", "is empty|no bytes"),
        "blank": ("\ufeff\r\n\r\n", "is empty"),
        "workbook": (workbook(), "an Excel workbook"),
        "web page": ("<!DOCTYPE html>\n<html>Sign in</html>\n", "a web page"),
        "gzip": (gzip.compress(b"a,b\n"), r"add \.gz"),
        "open header": ('"a,b\n1,2\n', "line 1: .* never closed"),
        "second quote": ('a,b\n1,2\n"" "', "line 3: .* after its closing quote"),
        "short rows": ('a,b,c\nz,z,z\nyy\n""\n,","""', "line 3: .* fewer cells"),
        "title with a comma": ("Sales, north\n\na,b\nx,2\ny,4\n", "line 3: .* skip_rows="),
        "cut UTF-16": (CLEAN.encode("utf-16")[:-1], "not in utf-16, or is damaged"),
        "long row": ("a,b\n1,2\n3,4,5\n6,7,8\n", "line 3: .* more cells"),
        "wide": ("a," * headers.MAX_COLUMNS + "a\n", "line 1: .* limit is 20,000"),
    },
)
def test_what_is_no_table_is_refused(read, case):
    with pytest.raises(hr.DataError, match=case[1]):
        read(case[0])


def test_a_line_of_a_million_cells_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text('"a";' * 1_000_000)
    with pytest.raises(hr.DataError, match="line 1: the row has 1,000,001 cells"):
        hr.read_csv(tmp_path / "a.csv")


def test_an_open_quote_is_refused_at_the_limit_of_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "TEXT_BYTES", 100)
    monkeypatch.setattr(parsing, "MAX_ROW_BYTES", 1000)
    (tmp_path / "a.csv").write_text('a,b\n1,x\n2,"y\n' + "3,z\n" * 1000 + '4,5"\n')
    with pytest.raises(hr.DataError, match="line 3: the row is longer than the limit"):
        hr.read_csv(tmp_path / "a.csv")


def test_the_last_row_counts_as_much_as_the_first(tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n" + "1,2\n" * 50_000 + '0.5,"x,\ny"\n')
    table = hr.read_csv(tmp_path / "a.csv")
    assert (table[0], table[50_000]) == ({"a": 1.0, "b": "2"}, {"a": 0.5, "b": "x,\ny"})


def test_given_types_are_checked_against_every_row(read):
    data, types = "a,b\n007,1\n\n8,?\n", {"a": "int8", "b": np.float32}
    with pytest.raises(hr.DataError, match=r"line 4: '\?' in column 'b' is not float"):
        read(data, types=types)
    table = read(data, types=types, null_values="?")
    assert table.to_pydict() == {"a": [7, 8], "b": [1, None]}
    assert table.schema.types == [pa.int8(), pa.float32()]
    with pytest.raises(hr.DataError, match="'1,5' in column 'a'"):
        read('a\n"1,5"\n', types={"a": float}, decimal=".")
    with pytest.raises(hr.DataError, match="types names 'c'"):
        read(data, types={"c": int})


def test_only_the_chosen_columns_need_to_be_clear(read):
    table = read(',a,a,b,c\n4,1,2,"1,2",x\n', columns=["c", "Unnamed: 0"])
    assert table.to_pylist() == [{"c": "x", "Unnamed: 0": 4}]


@pytest.mark.parametrize(
    "options",
    [
        {"header": 0},
        {"delimiter": "::"},
        {"delimiter": '"'},
        {"quote": None},
        {"decimal": ";"},
        {"skip_rows": -1},
        {"empty_rows": True},
        {"encoding": "ansi-ish"},
        {"names": [1, 2]},
        {"types": {"a": "number"}},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_before_any_file_is_sought(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        hr.read_csv("missing.csv", **options)


def test_a_comma_in_a_name_does_not_choose_the_delimiter(read):
    text = "city, state\tpop\nAustin, TX\t1\nReno, NV\t2\n"
    assert read(text, "data.tsv").to_pylist()[0] == {"city, state": "Austin, TX", "pop": 1}
    with pytest.raises(hr.DataError, match="delimiter="):
        read("Artikel;Preis, EUR\nBrot;1,5\n")


def test_groups_of_three_digits_are_not_proof_of_thousands(read):
    with pytest.raises(hr.DataError, match="more than one way"):
        read('id,codes\n1,"401,250"\n2,"272,401,584"\n')


@pytest.mark.parametrize("names", ["pred,true,n", "0,1,2", "id,2019,2020"])
def test_a_header_may_have_names_that_look_like_values(read, names):
    assert read(f"{names}\n5,6,7\n8,9,10\n").schema.names == names.split(",")


def test_a_row_of_numbers_between_spaces_is_no_header(read):
    with pytest.raises(hr.DataError, match="looks like a value"):
        read("59 2 32.1\n48 1 21.6\n")
