"""Weights, buckets, splits and filters work in pieces: with little memory, and interruptibly."""

import contextlib
import itertools
import signal
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import _core
from headrace._order import row_values
from headrace._table import ordering
from support import each


def values_of(rows):
    """The first fraction comes late, and the longest length keeps growing."""
    return np.where(np.arange(rows) < rows // 3, np.arange(rows) % 7, np.arange(rows) ** 2 / 997)


def table_of(rows):
    ids = np.arange(rows)
    return pa.table({"id": ids, "x": values_of(rows), "class": ids**2 % 11})


def thirds(rows):
    return np.arange(rows) % 3 > 0


def shuffled(table):
    return table.take(np.random.default_rng(0).permutation(len(table)))


# From a table and its column x: the most bytes for each row, a table, and a loader's options.
CASES = {
    "classes": (9, lambda t, x: (t, {"weights": "class"})),
    "float column": (9, lambda t, x: (t, {"weights": "x"})),
    "weights array": (9, lambda t, x: (t, {"weights": x})),
    "bucket column": (5, lambda t, x: (t, {"bucket": hr.Bucket("x", window=90)})),
    "bucket array": (5, lambda t, x: (t, {"bucket": hr.Bucket(x, 300.5, 1000)})),
    "split": (6, lambda t, x: (t.split([0.1, 0, 0.7, 0.2], seed=5)[2], {})),
    "mask": (5, lambda t, x: (t.filter(x > 2), {})),
    "expression": (5, lambda t, x: (t.filter(pc.field("x") > 2), {})),
}
SMALL_CASES = {name: case for name, (_, case) in CASES.items()} | {
    "weights list": lambda t, x: (t, {"weights": x.tolist()}),
    "Arrow lengths": lambda t, x: (t, {"bucket": hr.Bucket(pa.chunked_array([x[:9], x[9:]]))}),
    "list mask": lambda t, x: (t.filter(thirds(len(t)).tolist()), {"weights": "class"}),
    "Arrow mask": lambda t, x: (t.filter(pa.array(thirds(len(t)))), {"bucket": hr.Bucket("x")}),
    "unsorted": lambda t, x: (shuffled(t).filter(pc.field("x") > 2), {"weights": "x"}),
}


def loader_for(table, options):
    return hr.Loader(table, 8, shuffle=True, seed=1, num_workers=0, **options)


def use_pieces(monkeypatch, rows):
    monkeypatch.setattr(row_values, "PIECE_ROWS", rows)
    monkeypatch.setattr(ordering, "PIECE_ROWS", rows)


@pytest.mark.parametrize("is_chunked", [False, True])
@each("case", SMALL_CASES)
def test_the_size_of_the_pieces_changes_no_order(case, is_chunked, tmp_path, monkeypatch):
    pq.write_table(table_of(500), tmp_path / "a.parquet", row_group_size=110)

    def epoch():
        table = hr.read_parquet(tmp_path) if is_chunked else hr.from_arrow(table_of(500))
        loader = loader_for(*case(table, values_of(500)))
        return [batch["id"].tolist() for batch in loader], loader.state_dict()

    whole = epoch()
    use_pieces(monkeypatch, 13)
    assert epoch() == whole


@each("case", CASES)
def test_only_one_array_of_all_rows_is_made(case, monkeypatch):
    rows, (most, make) = 400_000, case
    table, values = hr.from_arrow(table_of(rows)), values_of(rows)
    use_pieces(monkeypatch, 4096)
    next(iter(loader_for(*make(table[:100], values[:100]))))  # which imports modules
    tracemalloc.start()
    try:
        next(iter(loader_for(*make(table, values))))
        assert rows < tracemalloc.get_traced_memory()[1] < (most + 1) * rows
    finally:
        tracemalloc.stop()


def test_a_split_into_many_parts_follows_one_permutation(monkeypatch):
    use_pieces(monkeypatch, 100)
    parts = hr.from_arrow(table_of(900)).split([3] * 300, seed=2)
    expected = np.frombuffer(_core.permutation(900, 2, 0, 900), np.int64).reshape(300, 3)
    assert [[row["id"] for row in part] for part in parts[::37]] == np.sort(expected)[::37].tolist()


def test_an_error_names_the_row_in_any_piece(monkeypatch):
    use_pieces(monkeypatch, 10)
    values = [1.0] * 47 + [-1.0, 1.0]
    table = hr.from_arrow(pa.table({"x": values}))
    for given in ("x", values):
        for options in ({"weights": given}, {"bucket": hr.Bucket(given)}):
            with pytest.raises((ValueError, hr.DataError), match=r"row 47\b"):
                loader_for(table, options)


@contextlib.contextmanager
def signals(handler):
    """Sends a signal after each tick of CPU time."""
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("max_tokens", [None, 1 << 20])
def test_a_handler_may_save_or_interrupt_during_a_sort(max_tokens, is_chunked, tmp_path):
    rows = 1_000_000
    data = pa.table({"id": np.arange(rows)})
    pq.write_table(data, tmp_path / "a.parquet", row_group_size=rows // 4)
    table = hr.read_parquet(tmp_path) if is_chunked else hr.from_arrow(data)
    bucket = hr.Bucket(np.arange(rows) % 100, max_tokens, window=rows)
    loader, untouched = (
        hr.Loader(table, 20_000, shuffle=True, seed=1, num_workers=0, bucket=bucket) for _ in "ab"
    )
    states = []

    def interrupt(*_):
        if len(states) < 3:
            states.append(loader.state_dict())
            if len(states) == 3:
                raise KeyboardInterrupt

    # A sort that heard no signal would run the handler only once, at its end.
    with pytest.raises(KeyboardInterrupt), signals(interrupt):
        next(iter(loader))
    assert not any(state.get("epoch") or state.get("batches") for state in states)
    loader.load_state_dict(states[-1])
    assert np.array_equal(next(iter(loader))["id"], next(iter(untouched))["id"])


def test_an_iterator_that_is_interrupted_in_a_sort_loses_no_batch():
    rows = 2_000_000
    bucket = hr.Bucket(np.arange(rows) % 100, window=rows)
    batches, expected = (
        iter(hr.Loader(range(rows), 8, shuffle=True, seed=1, num_workers=0, bucket=bucket))
        for _ in "ab"
    )
    ticks = itertools.count()

    def interrupt(*_):
        if next(ticks) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), signals(interrupt):
        next(batches)
    assert next(batches).tolist() == next(expected).tolist()
