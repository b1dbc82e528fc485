"""Generated CSV files against other libraries, in folders, and in loaders."""

import concurrent.futures
import csv
import gzip
import io
import pickle
import random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import headrace as hr
from headrace._formats import text_files
from support import run_script


def random_text(rng):
    parts = ["a", "é", " ", ",", ";", "\t", "|", '"', '""', "'", "\\", "#", "\n", "\r\n", "\r"]
    return "".join(rng.choices(parts, k=rng.randrange(6))) + "x" + rng.choice(parts)


@pytest.mark.parametrize("seed", range(25))
def test_what_pythons_writer_writes_comes_back(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(text_files, "TEXT_BYTES", rng.choice([1, 40, 200]))
    makers = [random_text, lambda rng: rng.randrange(-(2**63), 2**63), lambda rng: rng.random()]
    kinds = [random_text, *rng.choices(makers, k=rng.randrange(4))]
    rows = [
        [None if n and rng.random() < 0.2 else make(rng) for n, make in enumerate(kinds)]
        for _ in range(rng.randrange(1, 12))
    ]
    names = [f"c{n}" for n in range(len(kinds))]
    delimiter = rng.choice(",;\t|") if len(kinds) > 1 else ","
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]) if len(kinds) > 1 else csv.QUOTE_ALL
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting).writerows(
        [names, *rows]
    )
    path = tmp_path / rng.choice(["a.csv", "a.csv.gz"])
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    assert [list(row.values()) for row in pa.table(hr.read_csv(path)).to_pylist()] == rows


@pytest.mark.parametrize("seed", range(3))
def test_a_frame_has_the_values_that_pandas_and_duckdb_read(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "TEXT_BYTES", 1000)
    rng, path = np.random.default_rng(seed), tmp_path / "a.csv"
    frame = pd.DataFrame(
        {
            "n": rng.integers(-(2**62), 2**62, 60),
            "x": np.where(rng.random(60) < 0.2, np.nan, 10 ** rng.uniform(-200, 200, 60)),
            "ok": rng.random(60) < 0.5,
            "at": pd.to_datetime(rng.integers(0, 2**50, 60), unit="us"),
            "text": rng.choice(["a, b", 'say "c"', "d\ne"], 60),
        }
    )
    frame.to_csv(path)
    rows = pa.table(hr.read_csv(path)).to_pylist()
    again = pd.read_csv(path, index_col=0, parse_dates=["at"], float_precision="round_trip")
    assert rows == pa.Table.from_pandas(again, preserve_index=False).to_pylist()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
        theirs = connection.read_csv(str(path)).to_arrow_table()
    assert rows == theirs.select(list(frame)).to_pylist()


def test_files_of_a_folder_share_their_types_and_not_their_dialects(tmp_path):
    texts = {"1": "id,x\n7,1\n", "2": "x\tid\tnote\n0.5\t007\tb\n", "3": "id,x\n", "4": "\n"}
    for day, text in texts.items():
        (tmp_path / f"day={day}").mkdir()
        (tmp_path / f"day={day}" / "data.csv").write_text(text)
    table = hr.read_csv(tmp_path)
    assert pa.table(table).to_pylist() == [
        {"id": "7", "x": 1.0, "note": None, "day": 1},
        {"id": "007", "x": 0.5, "note": "b", "day": 2},
    ]
    assert pa.table(hr.read_csv(tmp_path, ["day"])).to_pydict() == {"day": [1, 2]}


def test_splits_are_kept_apart(tmp_path):
    (tmp_path / "train.csv").write_text("x\n1\n")
    (tmp_path / "test.tsv").write_text("x\n2\n")
    assert hr.read_csv(tmp_path, split="test")[0] == {"x": 2}
    with pytest.raises(hr.DataError, match="split="):
        hr.read_csv(tmp_path)


def test_a_wide_file_is_read(tmp_path):
    values = np.random.default_rng(0).integers(0, 100, (3, 2000))
    pd.DataFrame(values).add_prefix("g").to_csv(tmp_path / "a.csv", index=False)
    assert list(hr.read_csv(tmp_path / "a.csv")[2].values()) == values[2].tolist()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "TEXT_BYTES", 20_000)
    lines = "".join(f'{n},"row\n{n}"\n' for n in range(10_000))
    (tmp_path / "a.csv").write_text("n,text\n" + lines)
    return tmp_path / "a.csv"


def test_a_table_pickles_by_location(path):
    stored = pickle.dumps(hr.read_csv(path))
    assert len(stored) < 5000
    assert pickle.loads(stored)[9999] == {"n": 9999, "text": "row\n9999"}


def test_a_loader_shuffles_every_row_once(path):
    batches = list(hr.Loader(hr.read_csv(path), 500, shuffle=True, seed=0, num_workers=2))
    numbers = [n for batch in batches for n in batch["n"].tolist()]
    assert numbers != sorted(numbers) == list(range(10_000))
    assert [text for batch in batches for text in batch["text"]] == [f"row\n{n}" for n in numbers]


def test_threads_read_at_once(path):
    tables = [hr.read_csv(path)] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        sums = pool.map(lambda table: sum(pa.table(table)["n"].to_pylist()), tables)
    assert list(sums) == [sum(range(10_000))] * 4


def test_forked_workers_read_after_their_parent(path):
    table = hr.read_csv(path)
    loader = torch.utils.data.DataLoader(
        table, 2, sampler=[9999, 0, 5000], num_workers=2, multiprocessing_context="fork"
    )
    assert [batch["n"].tolist() for batch in loader] == [[9999, 0], [5000]]


def test_a_file_that_changes_is_an_error(path):
    table = hr.read_csv(path)
    path.write_text("n,text\n")
    with pytest.raises(hr.DataError, match="has changed"):
        table[9999]


def test_a_cache_depends_on_the_arguments(path, tmp_path):
    assert hr.read_csv(path).cache(tmp_path / "c.arrow")[1]["n"] == 1
    assert hr.read_csv(path, types={"n": str}).cache(tmp_path / "c.arrow")[1]["n"] == "1"


def test_a_new_process_reads_and_is_left_with_no_thread_or_file(path, tmp_path):
    (tmp_path / "table.pickle").write_bytes(pickle.dumps(hr.read_csv(path)))
    source = f"""
import os, pickle
import pyarrow as pa, pyarrow.compute
pa.array([1])
os.chdir({str(tmp_path)!r})
def used():
    return [sorted(os.listdir(each)) for each in ("/proc/self/task", "/proc/self/fd", ".")]
before = used()
with open("table.pickle", "rb") as file:
    table = pickle.load(file)
assert table[9999]["n"] == 9999
assert used() == before, (used(), before)
"""
    run_script(tmp_path, source)
