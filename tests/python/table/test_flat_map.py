"""`flat_map`, and `filter` with a function: steps that change the number of rows."""

import os
import pickle
import threading

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import _core
from headrace._table.map import mapped, stored_copy
from support import each

ROWS = 500
DATA = pa.table(
    {
        "n": range(ROWS),
        "text": ["ab" * (n % 5) for n in range(ROWS)],
        "kind": [f"k{9 - n // 100}" for n in range(ROWS)],
    }
)
PIECES = [{"n": n, "piece": "ab"} for n in range(ROWS) for _ in range(n % 5)]


@pytest.fixture(autouse=True)
def small_calls(monkeypatch):
    monkeypatch.setattr(mapped, "MAX_CALL_ROWS", 64)


@pytest.fixture(params=["memory", "parquet"])
def table(request, tmp_path):
    pq.write_table(DATA, tmp_path / "a.parquet", row_group_size=150)
    return hr.from_arrow(DATA) if request.param == "memory" else hr.read_parquet(tmp_path)


def pieces(batch):
    rows = [
        (row["n"], row["text"][at : at + 2])
        for row in batch.to_pylist()
        for at in range(0, len(row["text"]), 2)
    ]
    return {"n": [n for n, _ in rows], "piece": [piece for _, piece in rows]}


def is_even(batch):
    return batch["n"].to_numpy() % 2 == 0


class Recorded:
    """What it has seen is not part of its fingerprint."""

    def __init__(self, function):
        self.function, self.seen = function, []

    def __getstate__(self):
        return {"function": self.function}

    def __call__(self, batch):
        self.seen += batch["n"].to_pylist()
        return self.function(batch)


def rows_of(table):
    return pa.table(table).to_pylist()


@pytest.mark.parametrize("memory", [0, 3000, 1 << 20])
def test_flat_map_sees_each_row_once_and_gives_an_ordinary_table(table, monkeypatch, memory):
    monkeypatch.setattr(stored_copy, "MEMORY_BYTES", memory)
    flat = table.flat_map(function := Recorded(pieces))
    assert function.seen == []
    assert rows_of(flat) == PIECES
    assert flat[-1] == PIECES[-1]
    assert rows_of(hr.concat([flat[:3], flat.take([9, 7])])) == [*PIECES[:3], PIECES[9], PIECES[7]]
    loaded = np.concatenate([batch["n"] for batch in hr.Loader(flat, 64, shuffle=True)])
    assert sorted(loaded) == [row["n"] for row in PIECES] != list(loaded)
    assert rows_of(pickle.loads(pickle.dumps(flat))) == PIECES
    assert function.seen == list(range(ROWS))


@pytest.mark.parametrize("parallel", ["threads", "processes"])
def test_a_parallel_flat_map_keeps_the_order(parallel):
    flat = hr.from_arrow(DATA).flat_map(
        lambda b: b.filter(b["n"].to_numpy() % 3 > 0), parallel=parallel
    )
    assert rows_of(flat) == [row for row in DATA.to_pylist() if row["n"] % 3]


@each(
    "nothing",
    {"no columns": {}, "empty lists": {"x": []}, "another type": {"x": np.array([], "U1")}},
)
def test_the_types_come_from_all_results_that_have_rows(table, nothing):
    def function(batch):
        first = batch["n"][0].as_py()
        return (
            nothing if first < 200 else {"x": [None if first < 300 else 1 if first < 400 else 0.5]}
        )

    flat = table.flat_map(function)
    assert flat.schema == pa.schema({"x": pa.float64()})
    assert pa.table(flat)["x"].unique().to_pylist() == [None, 1, 0.5]


def test_a_result_without_rows_has_columns(table, tmp_path):
    for flat in table.flat_map(lambda batch: batch[:0]), table[:0].flat_map(lambda batch: batch):
        cached = flat.cache(tmp_path / "cache.arrow")
        assert (len(cached), cached.schema.names) == (0, DATA.schema.names)
        assert list(hr.Loader(flat, 4)) == []


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b: {"a": [1], "b": [1, 2]}, r"rows from 0, returned .* lengths: {'a': 1, 'b': 2}"),
        (lambda b: [1], "flat_map's function.* should return a dict of columns"),
        (lambda b: {}, "returned no columns"),
        (lambda b: {f"c{b['n'][0]}": [1]}, r"rows from 64 has the columns \['c64'\]"),
        (
            lambda b: {"a": [b["n"][0].as_py() or "x"]},
            "'a' is int64 in .* rows from 64, and string",
        ),
    ],
)
def test_a_bad_result_of_flat_map_names_the_rows(table, function, message):
    with pytest.raises((hr.DataError, TypeError), match=message):
        len(table.flat_map(function))


def test_subsets_keep_their_fields_and_the_codes_of_the_whole_table(table, tmp_path):
    encoded = table.map(lambda batch: {"same": batch["kind"].dictionary_encode()})
    whole = encoded.with_fields(kind=hr.Codes())
    part = whole[250:].flat_map(lambda batch: batch.take([0, 0]))
    for flat in part, part.cache(tmp_path / "cache.arrow"):
        assert flat[0] == whole[250]
        assert flat.categories("kind") == whole.categories("kind")
        assert flat.categories("same") == whole.categories("same")


def test_splits_of_a_folder_share_the_codes_of_a_new_column(tmp_path):
    for split, rows in ("train", DATA[:300]), ("test", DATA[300:]):
        pq.write_table(rows, tmp_path / f"{split}-00000-of-00001.parquet")
    test = hr.read_parquet(tmp_path, split="test").flat_map(lambda batch: {"new": batch["kind"]})
    assert test.with_fields(new=hr.Codes()).categories("new") == ["k5", "k6", "k7", "k8", "k9"]


@each(
    "mask",
    {
        "NumPy": is_even,
        "a list": lambda batch: is_even(batch).tolist(),
        "Arrow with nulls": lambda batch: pc.if_else(is_even(batch), True, None),
    },
)
def test_a_filter_sees_each_row_once(table, mask):
    kept = table.with_fields(kind=hr.Codes()).filter(function := Recorded(mask))
    assert rows_of(kept) == DATA.to_pylist()[::2]
    assert kept[-1]["kind"] == 0
    assert function.seen == list(range(ROWS))
    assert len(table[:0].filter(mask)) == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda batch: len(batch["text"]) > 5,
            "should return a bool for each of its rows, not True",
        ),
        (lambda batch: batch["n"], "should return a bool for each"),
        (lambda batch: [True], "filter's function, for the .* rows from 0, returned 1 values"),
    ],
)
def test_a_bad_result_of_a_filter_names_the_rows(table, function, message):
    with pytest.raises((hr.DataError, TypeError), match=message):
        len(table.filter(function))


def test_a_none_in_a_filters_list_drops_the_row(table):
    kept = table.filter(lambda batch: [n < 3 or None for n in batch["n"].to_pylist()])
    assert rows_of(kept) == DATA.to_pylist()[:3]


def test_a_parallel_filter_lets_the_maps_before_it_run_in_parallel(monkeypatch):
    monkeypatch.setattr(_core, "usable_cpus", lambda: 2)
    both = threading.Barrier(2)

    def double(batch):
        if threading.current_thread() is not threading.main_thread():
            both.wait(30)
        return {"n": pc.multiply(batch["n"], 2)}

    doubled = hr.from_arrow(DATA[:128]).map(double, parallel="threads")
    threads = set()

    def is_small(batch):
        threads.add(threading.get_ident())
        return pc.less(batch["n"], 200)

    assert len(doubled.filter(is_small, parallel="threads")) == 100
    assert len(threads) == 2
    with pytest.raises(ValueError, match="only for a filter that is a function"):
        doubled.filter(pc.field("n") > 1, parallel="threads")


@each(
    "frame",
    {
        "pandas": pd.DataFrame,
        "pandas with an index": lambda columns: pd.DataFrame(columns).set_index("n"),
    },
)
def test_a_function_may_return_a_data_frame(frame):
    table = hr.from_arrow(DATA)
    assert rows_of(table.flat_map(lambda batch: frame(pieces(batch)))) == PIECES
    doubled = table.map(lambda b: frame({"n": b["n"].to_numpy(), "m": 2 * b["n"].to_numpy()}))
    assert pa.table(doubled)["m"].to_pylist() == list(range(0, 2 * ROWS, 2))


def resident_file_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[2]) * os.sysconf("SC_PAGESIZE")


@pytest.mark.parametrize("is_cached", [False, True])
def test_large_results_do_not_add_up_in_resident_memory(tmp_path, is_cached):
    before = resident_file_bytes()
    rows = hr.from_arrow({"n": np.arange(64 * 24)})
    wide = rows.flat_map(lambda _: {"x": np.ones((64, 1 << 14))})
    if is_cached:  # a slice keeps the table that it was made from
        wide = wide[1:].cache(tmp_path / "cache.arrow")
    else:
        chunks = pa.RecordBatchReader.from_stream(wide)
        assert sum(pc.sum(chunk["x"].values).as_py() for chunk in chunks) == 24 << 20
    assert resident_file_bytes() - before < 140 << 20


def test_a_draft_of_results_may_be_touched_while_they_are_packed(tmp_path):
    def touch_drafts(batch):
        for draft in tmp_path.glob(".*.draft"):
            os.utime(draft, (2e9, 2e9))
        return {"labels": batch["labels"]}

    documents = hr.from_arrow(DATA).flat_map(lambda b: {"input_ids": b["n"].to_numpy()[:, None]})
    rows = documents.pack(ROWS).map(touch_drafts).cache(tmp_path / "cache.arrow")
    assert rows[0]["input_ids"].tolist() == list(range(ROWS))


def test_a_filter_can_drop_duplicates(table, tmp_path):
    def unique():
        seen = set()
        return table.filter(
            lambda b: [t not in seen and not seen.add(t) for t in b["text"].tolist()]
        )

    for _ in range(2):
        assert rows_of(unique().cache(tmp_path / "cache.arrow")) == DATA.to_pylist()[:5]


def test_a_cache_that_is_up_to_date_calls_no_function(table, tmp_path):
    def cached(rows):
        functions = map(Recorded, [is_even, pieces, lambda batch: {"m": batch["n"]}, is_even])
        keep, cut, add, again = functions
        steps = table.filter(keep).flat_map(cut).map(add).filter(again).split([0.5, 0.5])[0]
        result = rows_of(steps[:rows].cache(tmp_path / "caches" / "cache.arrow"))
        assert os.listdir(tmp_path / "caches") == ["cache.arrow"]
        return result, len(keep.seen), len(cut.seen), len(add.seen + again.seen)

    rows, *calls = cached(200)
    assert calls[:2] == [ROWS, ROWS // 2]
    assert cached(200) == (rows, 0, 0, 0)
    assert cached(100)[0] == rows[:100]


def test_a_flat_map_that_was_used_before_cache_is_not_run_again(table, tmp_path):
    flat = table.flat_map(lambda batch: {"x": [os.urandom(4)] * (os.urandom(1)[0] + 1)})
    assert rows_of(flat) == rows_of(flat.cache(tmp_path / "cache.arrow"))
