"""`headrace inspect` and `headrace cache`, and how they tell a path's format."""

import gzip
import json
import re
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import h5ad_support
import headrace as hr
from image_support import encode, noise
from support import each

ROWS = pa.table({"n": np.arange(6), "text": list("abcdef")})
LINES = "".join(f"{json.dumps(row)}\n" for row in ROWS.to_pylist()).encode()
COLOURS = {"blue": (0, 0, 255), "red": (255, 0, 0)}


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if callable(content):
        content(name)
    else:
        Path(name).write_bytes(content)


def parquet(name):
    pq.write_table(ROWS, name)


def feather(name):
    pa.feather.write_feather(ROWS, name)


def stream(name):
    with pa.ipc.new_stream(name, ROWS.schema) as writer:
        writer.write(ROWS)


def h5ad(name):
    h5ad_support.write(Path(name), h5ad_support.counts(6, 5), {"age": np.arange(6)})


def plain(colour):
    return encode(PIL.Image.new("RGB", (12, 9), colour))


def photos():
    for name, colour in COLOURS.items():
        for number in range(2):
            put(f"photos/{name}/{number}.png", plain(colour))
    return "photos"


def hugging_face(labels=(0, 0, 1, None)):
    images = [{"bytes": plain(colour), "path": None} for colour in 2 * list(COLOURS.values())]
    pq.write_table(pa.table({"image": images, "label": labels}), "train.parquet")
    return "train.parquet"


def batches(report):
    return {column["name"]: column["batch"] for column in report["columns"]}


PICTURE = encode(noise(2, 2))
PIXELTABLE = json.dumps({"n": {"_classname": "IntType"}, "text": {"_classname": "StringType"}})
PLACES = {
    "parquet": ("a.parquet", {"a.parquet": parquet}, "parquet", 6),
    "no suffix": ("a", {"a": parquet}, "parquet", 6),
    "wrong suffix": ("a.json", {"a.json": feather}, "arrow", 6),
    "stream": ("a.bin", {"a.bin": stream}, "arrow", 6),
    "h5ad": ("a.h5", {"a.h5": h5ad}, "h5ad", 6),
    "lines": ("a.txt", {"a.txt": LINES}, "jsonl", 6),
    "compressed lines": ("a.jsonl.gz", {"a.jsonl.gz": gzip.compress(LINES)}, "jsonl", 6),
    "an array": ("a", {"a": json.dumps(ROWS.to_pylist(), indent=1).encode()}, "jsonl", 6),
    "csv": (".", {"a.csv": b"n,text\n1,a\n", "b.tsv": b"n\ttext\n2\tb\n"}, "csv", 2),
    "Hive's names": (".", {"k=1/000000_0": parquet, "LICENSE": b"Mine"}, "parquet", 6),
    "folder of json": (".", {"a.json": LINES}, "jsonl", 6),
    "partitions": (".", {"k=1/a.PARQUET": parquet, "k=2/a.parquet": parquet}, "parquet", 12),
    "strays": (".", {"a.pq": parquet, "1.png": PICTURE, "2.png": PICTURE}, "parquet", 6),
    "a logo": (".", {"a.jsonl": LINES * 9, "logo.png": PICTURE}, "jsonl", 54),
    "descriptions": (
        ".",
        {"a.arrow": stream, "dataset_info.json": b"{}" + b" " * 9999},
        "arrow",
        6,
    ),
    "hidden": (".", {"a.jsonl": LINES, "_b.pq": parquet, ".c/d.pq": parquet}, "jsonl", 6),
    "glob": ("*", {"README": b"Hello", "a.parquet": parquet, "b.parquet": parquet}, "parquet", 12),
    "glob of no suffix": ("**/part-?", {"d/part-0": stream, "d/part-1": stream}, "arrow", 12),
    "images": (".", {"a/1.png": PICTURE, "b/1.png": PICTURE, "all.json": LINES * 99}, "images", 2),
    "pixeltable": (
        ".",
        {".pixeltable.column_types.json": PIXELTABLE.encode(), "part-00000.parquet": parquet},
        "pixeltable",
        6,
    ),
}


@pytest.mark.parametrize(("path", "files", "kind", "rows"), PLACES.values(), ids=PLACES)
def test_the_format_is_told(command, path, files, kind, rows):
    for name, content in files.items():
        put(name, content)
    report = command.json("inspect", path)
    assert (report["format"], report["rows"]) == (kind, rows)
    assert not any(column["error"] for column in report["columns"])


def test_a_folder_of_two_formats_needs_a_choice(command):
    parquet("a.parquet")
    feather("a.arrow")
    assert command.error("inspect", ".").endswith("; choose with --format")
    assert command.json("inspect", ".", "--format", "arrow")["format"] == "arrow"


def test_inspect_shows_rows_chunks_and_shapes(command):
    pq.write_table(ROWS.append_column("s", [[{"v": [1.5]}] * 6]), "a.parquet", row_group_size=2)
    lines = [line.split() for line in command.text("inspect", ".", "--batch-size=4").splitlines()]
    assert [line[:2] for line in lines[:3]] == [
        ["format", "parquet"],
        ["rows", "6,"],
        ["chunks", "3,"],
    ]
    assert " ".join(lines[5]) == "n int64 int64 [4]"
    assert " ".join(lines[6]) == "text string list of 4, such as str"
    assert " ".join(lines[7]).endswith("{v: list of 4, such as float64 [1]}")


def test_inspect_needs_a_split_as_python_does(command):
    parquet("train.parquet")
    pq.write_table(ROWS[:2], "test.parquet")
    assert re.search("several splits.*--split=", command.error("inspect", "."))
    assert command.json("inspect", ".", "--split", "test")["rows"] == 2


def test_inspect_shows_the_bytes_that_python_gives_for_undecoded_images(command):
    image = batches(command.json("inspect", hugging_face(range(4))))["image"]
    assert image["members"]["bytes"] == {"list": 4, "first": {"type": "bytes"}}


def test_the_options_reach_the_reader(command):
    h5ad("a.h5ad")
    assert batches(command.json("inspect", "a.h5ad", "--obs", "age", "--columns", "age,X")) == {
        "age": {"dtype": "int64", "shape": [6]},
        "X": {"dtype": "float32", "shape": [6, 5]},
    }


def test_a_column_that_cannot_be_batched_hides_no_other(command):
    pq.write_table(pa.table({"gaps": [1, None], "n": [1, 2]}), "a.parquet")
    gaps, whole = command.json("inspect", "a.parquet")["columns"]
    assert "null" in gaps["error"]
    assert whole["batch"]["shape"] == [2]


def test_damage_in_the_first_rows_is_an_error(command):
    parquet("a.parquet")
    with open("a.parquet", "r+b") as file:
        file.write(b"PAR1" + b"\xff" * 40)
    assert "cannot read /" in command.error("inspect", "a.parquet")


def test_an_empty_table_has_columns_but_no_batch(command):
    pq.write_table(ROWS[:0], "a.parquet")
    assert batches(command.json("inspect", "a.parquet")) == {"n": None, "text": None}
    assert "no batch" in command.error("bench", "a.parquet")


def test_control_characters_do_not_reach_the_terminal(command):
    name = "a\x1b[2J\n\x9b\u202eb"
    pq.write_table(pa.table({name: [{name: 1}]}), name)
    for text in (command.text("inspect", name), command.text("cache", name, f"{name}.arrow")):
        assert r"a\x1b[2J\n\x9b\u202eb" in text
        assert text.replace("\n", "").isprintable()
    assert list(batches(command.json("inspect", name))) == [name]
    assert r"\x1b" in command.error("inspect", f"{name}.absent")


def cached_photos():
    hr.read_images(photos()).cache("photos.cache")
    return "photos.cache"


@each(
    "write",
    {
        "folder": photos,
        "cache": cached_photos,
        "hugging face": hugging_face,
        "named labels": lambda: hugging_face(["猫", "a\nb", None, ""]),
        "other labels": lambda: hugging_face([{"x": 1}] * 4),
    },
)
def test_a_preview_has_each_image_of_the_batch(command, write):
    report = command.json("inspect", write(), "--preview", "out.png")
    assert report["preview"] == "out.png"
    with PIL.Image.open("out.png") as sheet:
        areas = {colour: area for area, colour in sheet.getcolors(1000)}
    assert [areas[colour] for colour in COLOURS.values()] == [2 * 160 * 160] * 2


@pytest.mark.parametrize(
    ("recipe", "copies"),
    [
        (
            "hr.Image(8, augment=[hr.augment.RandomSolarize(0, p=1)], dtype='bfloat16', std=1 / 4)",
            1,
        ),
        ("Views([Image(9, augment=RandomSolarize(0, 1), crop=RandomCrop())] * 3)", 3),
    ],
)
def test_a_preview_shows_the_results_of_a_recipe(command, recipe, copies):
    command.json("inspect", photos(), "--preview", "out.png", "--recipe", recipe)
    with PIL.Image.open("out.png") as sheet:
        areas = {colour: area for area, colour in sheet.getcolors(1000)}
    inverted = [tuple(255 - level for level in colour) for colour in COLOURS.values()]
    assert [areas[colour] for colour in inverted] == [copies * 2 * 160 * 160] * 2


@pytest.mark.parametrize(
    ("recipe", "complaint"),
    [
        ("open('made', 'w')", "open is not one of Image"),
        ("hr.Image(size)", "write the value of size"),
        ("hr.Image(8, flip=2)", "flip should be"),
        ("hr.Image(", "--recipe: "),
        ("hr.RandomCrop()", "should be an hr.Image"),
    ],
)
def test_a_bad_recipe_is_explained_and_not_run(command, recipe, complaint):
    assert complaint in command.error("inspect", photos(), "--preview", "a.png", "--recipe", recipe)
    assert not Path("made").exists()


def test_a_preview_says_what_it_needs(command, monkeypatch):
    path = photos()
    assert "cannot write out.txt" in command.error("inspect", path, "--preview", "out.txt")
    assert "cannot write no/a.png" in command.error("inspect", path, "--preview", "no/a.png")
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert "needs Pillow" in command.error("inspect", path, "--preview", "out.png")


@pytest.mark.parametrize("name", ["out.arrow", "out", "out.parquet"])
def test_a_cache_of_any_name_is_written_once_and_read_again(command, name):
    parquet("a.parquet")
    first = command.json("cache", "a.parquet", name)
    assert first == {"path": name, "rows": 6, "bytes": Path(name).stat().st_size, "written": True}
    assert "is up to date: 6 rows" in command.text("cache", "a.parquet", name)
    assert pa.table(hr.read_arrow(name)).equals(ROWS)
    assert command.json("inspect", name)["format"] == "arrow"
    assert command.json("cache", "a.parquet", name, "--columns", "n")["written"]


def test_a_cache_does_not_replace_its_source(command):
    parquet("a.parquet")
    assert "a.parquet" in command.error("cache", "a.parquet", "a.parquet")
    assert pq.read_table("a.parquet").equals(ROWS)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([""], "the path is empty"),
        (["absent"], "there is no /"),
        (["a.parquet/b"], "there is no /"),
        (["*.csv"], "there are no files"),
        (["empty"], "cannot tell the format"),
        (["notes"], "cannot tell the format"),
        (["1.png"], "images are read by the folder"),
        (["cut.parquet"], "cannot read /"),
        (["a.parquet", "--format", "arrow"], "cannot read /"),
        (["a.parquet", "--columns", "m"], "'m'"),
        (["a.parquet", "--obs-filter", "x"], "--obs-filter does not apply to parquet"),
        (["a.parquet", "--preview", "out.png"], "no images"),
    ],
)
def test_bad_data_is_explained_in_one_line(command, arguments, complaint):
    Path("empty").mkdir()
    files = {"a.parquet": parquet, "cut.parquet": b"PAR1", "notes": b"Hello", "1.png": PICTURE}
    for name, content in files.items():
        put(name, content)
    line = command.error("inspect", *arguments)
    assert complaint in line
    assert "Error" not in line
