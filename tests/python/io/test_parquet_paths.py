"""Which files a path stands for, and the columns that their folders give."""

import os
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from parquet_support import write
from support import each


def found(path):
    return pa.table(hr.read_parquet(path))["id"].to_pylist()


@pytest.fixture
def tree(tmp_path):
    names = ["a.parquet", "b/c.PARQUET", "b/d/e.pq", "f.parquet", "g/plain"]
    ignored = [".h.parquet", "_temporary/i.parquet", "b/.j/k.parquet"]
    for number, name in reversed(list(enumerate(names + ignored))):
        write(tmp_path / name, {"id": [number]})
    (tmp_path / "README.md").write_text("Not data.")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "LICENSE").write_text("Not data.")
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


@each(
    "case",
    {
        "folder": ("", [0, 1, 2, 3, 4]),
        "folder with a slash": ("b/", [1, 2]),
        "file": ("f.parquet", [3]),
        "file without a suffix": ("g/plain", [4]),
        "hidden file": (".h.parquet", [5]),
        "glob": ("*.parquet", [0, 3]),
        "glob of all": ("*", [0, 1, 2, 3, 4]),
        "glob of folders": ("[bx]", [1, 2]),
        "glob without a suffix": ("g/*", [4]),
        "glob at any depth": ("**/?.p*", [0, 2, 3]),
        "glob that ends at any depth": ("b/**", [1, 2]),
    },
)
def test_a_path_gives_its_files_in_order(tree, case):
    path, expected = case
    assert found(f"{tree}/{path}") == expected


def test_a_list_keeps_its_order_and_takes_any_kind_of_path(tree):
    assert found([tree / "f.parquet", f"{tree}/b", (tree / "a.parquet").as_uri()]) == [3, 1, 2, 0]
    assert found(tree.glob("a.*")) == [0]


def test_a_name_that_exists_is_no_pattern(tmp_path):
    write(tmp_path / "run[1]" / "a é?.parquet", {"id": [7]})
    assert found(tmp_path / "run[1]") == found(tmp_path / "run[1]" / "*.parquet") == [7]


def test_links_are_followed_but_not_in_circles(tree, tmp_path_factory):
    (tree / "b" / "up").symlink_to(tree)
    (tree / "z").symlink_to(write(tmp_path_factory.mktemp("far") / "y.pq", {"id": [9]}).parent)
    assert found(tree) == [0, 1, 2, 3, 4, 9]


def test_a_broken_link_is_not_passed_over(tree):
    (tree / "lost.parquet").symlink_to(tree / "nowhere")
    with pytest.raises(hr.DataError, match=r"lost\.parquet has vanished"):
        hr.read_parquet(tree)


@each(
    "path", {"file": "no.parquet", "glob": "*.no", "folder": "notes", "below a file": "a.parquet/b"}
)
def test_finding_nothing_is_an_error_that_names_the_path(tree, path):
    with pytest.raises(FileNotFoundError) as caught:
        hr.read_parquet(tree / path)
    assert str(tree / path) in str(caught.value)


@each("case", {"list": ([], ValueError), "text": ("", ValueError), "none": (None, TypeError)})
def test_what_is_no_path_is_refused(case):
    with pytest.raises(case[1]):
        hr.read_parquet(case[0])


def test_a_table_pickles_by_absolute_location(tmp_path, monkeypatch):
    write(tmp_path / "a.parquet", {"id": range(20_000)})
    monkeypatch.chdir(tmp_path)
    table = hr.read_parquet("a.parquet")
    assert table[0] == {"id": 0}
    pickled = pickle.dumps(table)
    os.chdir("/")
    assert len(pickled) < 4000
    assert pickle.loads(pickled)[19_999] == {"id": 19_999}


def test_hive_folders_give_columns(tmp_path):
    data = {"id": [0, 1, 2, 3], "year": [-5, 2020, 2021, None], "city": ["a/b c", "7", None, "é"]}
    root = tmp_path / "run=1"
    pq.write_to_dataset(pa.table(data), root, partition_cols=["year", "city"])
    for path in (root, root / "*" / "*" / "*.parquet"):
        assert pa.table(hr.read_parquet(path)).sort_by("id").equals(pa.table(data))
    (batch,) = hr.Loader(hr.read_parquet(root, ["city"]), 4)
    assert batch == {"city": data["city"]}
    assert hr.read_parquet(root).categories("city") == ["7", "a/b c", "é"]


def test_a_key_that_the_files_have_too_is_read_from_them(tmp_path):
    write(tmp_path / "k=1" / "a.parquet", {"k": [1.5]})
    assert hr.read_parquet(tmp_path)[0] == {"k": 1.5}


def test_a_file_without_the_others_keys_has_nulls(tmp_path):
    write(tmp_path / "k=1" / "a.parquet", {"id": [0]})
    write(tmp_path / "stray.parquet", {"id": [1]})
    assert pa.table(hr.read_parquet(tmp_path)).to_pydict() == {"id": [0, 1], "k": [1, None]}


def test_parquet_is_told_by_its_first_bytes_whatever_its_name(tmp_path):
    names = ["000000_0", "a.parquet.gzip", "b.bin", "c.snappy", "part-0.txt"]
    for number, name in enumerate(names):
        write(tmp_path / name, {"id": [number]})
    (tmp_path / "000001_0").touch()
    (tmp_path / "log.txt").write_text("done")
    assert found(tmp_path) == list(range(len(names)))
    (tmp_path / "000002_0").write_bytes((tmp_path / "b.bin").read_bytes()[:-9])
    with pytest.raises(hr.DataError, match="000002_0"):
        hr.read_parquet(tmp_path)


def test_an_open_file_is_not_taken_for_a_list_of_paths(tree):
    with open(tree / "a.parquet", "rb") as file:
        for path in (file, [file]):
            with pytest.raises(TypeError, match="but got a BufferedReader"):
                hr.read_parquet(path)
