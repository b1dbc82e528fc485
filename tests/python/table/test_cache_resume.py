"""A cache that was interrupted goes on from where it stopped, and ends as the same file."""

import itertools
import multiprocessing
import os
import signal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace._io import temporary_files
from headrace._table.cache import state
from headrace._table.map import mapped
from processes import PATIENCE, Tally
from support import each

CALL, ROWS = 64, 1000
FORK = multiprocessing.get_context("fork")


class Function:
    """It calls `stop` at row `at`. Only `scale` is part of its state."""

    def __init__(self, at=None, stop=None, scale=2):
        self.at, self.stop, self.scale, self.firsts = at, stop, scale, []

    def __getstate__(self):
        return {"scale": self.scale}

    def __call__(self, batch):
        numbers = batch["n"].to_numpy()
        self.firsts.append(int(numbers[0]))
        if self.at in numbers:
            self.stop()
        return {"m": self.scale * numbers, "nan": np.full(len(batch), np.nan)}


def fail():
    raise ConnectionError


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.fixture(autouse=True)
def small_calls(monkeypatch):
    monkeypatch.setattr(mapped, "MAX_CALL_ROWS", CALL)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "a.parquet"
    rows = range(ROWS)
    columns = {
        "n": rows,
        "text": [None if n % 5 == 0 else "é" * (n % 7) for n in rows],
        "flag": [n % 3 == 0 for n in rows],
        "kind": pa.array(f"k{n // 300}" for n in rows).dictionary_encode(),
        "nested": [[{"a": n, "b": None if n % 2 else "x"}] * (n % 3) for n in rows],
    }
    pq.write_table(pa.table(columns), path, row_group_size=700)
    return hr.read_parquet(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "caches" / "cache.arrow"


def in_child(action):
    (child := FORK.Process(target=action)).start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode


def interrupt(table, path):
    with pytest.raises(ConnectionError):
        table.cache(path)


def check_finished(path, table):
    """`table` has not been cached yet."""
    table.cache(whole := path.parent.parent / "whole.arrow")
    assert path.read_bytes() == whole.read_bytes()
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("parallel", [None, "threads"])
@each("stop", {"an exception": fail, "Ctrl-C": lambda: signal.default_int_handler(0, None)})
def test_it_goes_on_after_each_interruption(source, path, stop, parallel):
    for at, least in (200, 0), (200, 128), (600, 128), (999, 512):
        function = Function(at, stop)
        with pytest.raises((ConnectionError, KeyboardInterrupt)):
            source.map(function, parallel=parallel).cache(path)
        assert min(function.firsts) == least
        assert len(os.listdir(path.parent)) == 1
    source.map(function := Function()).cache(path)
    assert function.firsts == [892, 956]
    check_finished(path, source.map(Function()))


@pytest.mark.parametrize("machine", ["this", "another"])
def test_it_goes_on_after_a_kill(source, path, monkeypatch, machine):
    def write(at):
        if machine == "another":
            monkeypatch.setattr(temporary_files, "_machine", lambda: f"another{at}")
        source.map(Function(at, kill)).cache(path)

    for at in 200, 400, 600:
        assert in_child(lambda at=at: write(at)) == -signal.SIGKILL
        (draft,) = path.parent.glob("*.draft")
        os.utime(draft, (draft.stat().st_mtime - 5 * temporary_files.TOUCH_SECONDS,) * 2)
    source.map(function := Function()).cache(path)
    assert function.firsts[0] == 512
    check_finished(path, source.map(Function()))


def test_of_several_ranks_one_goes_on(source, path, tmp_path):
    interrupt(source.map(Function(600, fail)), path)
    calls = Tally(tmp_path / "calls")
    ranks = [
        FORK.Process(target=source.map(Function(999, calls.add)).cache, args=[path])
        for _ in range(4)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(PATIENCE)
        rank.kill()
    assert ([rank.exitcode for rank in ranks], calls.count) == ([0] * 4, 1)
    check_finished(path, source.map(Function()))


def _zeroed(data, at):
    return data[:at] + bytes(300) + data[at + 300 :]


def _flipped(data, at):
    return data[:at] + bytes(byte ^ 1 for byte in data[at : at + 9]) + data[at + 9 :]


@each("damage", {"cut": lambda data, at: data[:at], "zeroed": _zeroed, "flipped": _flipped})
def test_a_damaged_draft_is_kept_up_to_the_damage(source, path, damage):
    interrupt(source.map(Function(999, fail)), path)
    (draft,) = path.parent.iterdir()
    data, starts = draft.read_bytes(), []
    for at in [0, *range(20, 3000, 330), *range(3000, len(data), len(data) // 9)]:
        path.unlink(missing_ok=True)
        draft.write_bytes(damage(data, at))
        source.map(function := Function()).cache(path)
        check_finished(path, source.map(Function()))
        starts.append(function.firsts[0])
    assert starts[0] == 0
    assert starts[-1] >= 700


@each(
    "change",
    {
        "function": lambda source: (source.map(Function(scale=3)), None),
        "rows": lambda source: (source[::-1].map(Function()), None),
        "key": lambda source: (source.map(Function()), "v2"),
    },
)
def test_the_rows_of_another_definition_are_never_kept(source, path, change):
    interrupt(source.map(Function(600, fail)), path)
    (draft,) = path.parent.iterdir()
    table, key = change(source)
    with draft.open("rb") as old:
        assert pa.table(table.cache(path, key=key))["m"].equals(pa.table(table)["m"])
        assert os.fstat(old.fileno()).st_nlink == 0


def test_without_a_fingerprint_nothing_is_kept(source, path):
    table = source.map(Function(600, fail)).map(lambda rows: {"e": eval("rows['n']")})
    with pytest.warns(RuntimeWarning, match="rewritten each time"):
        interrupt(table, path)
    assert os.listdir(path.parent) == []


def counting():
    counter = itertools.count()
    return lambda batch: {"x": [next(counter) for _ in range(len(batch))]}


def marking_repeats():
    seen = set()
    return lambda batch: {
        "x": [n % 700 in seen or bool(seen.add(n % 700)) for n in batch["n"].to_pylist()]
    }


def numbering_words():
    words = {}
    return lambda batch: {"x": [words.setdefault(k, len(words)) for k in batch["kind"].to_pylist()]}


def numbering_rare_words():
    """The calls just before the interruption neither read nor change its state."""
    words = {}
    return lambda batch: {
        "x": [words.setdefault(n, len(words)) if n % 400 == 99 else -1 for n in batch["n"].tolist()]
    }


def drawing_from_a_seeded_generator():
    np.random.seed(0)
    return lambda batch: {"x": np.random.random(len(batch))}


STATEFUL = [
    counting,
    marking_repeats,
    numbering_words,
    numbering_rare_words,
    drawing_from_a_seeded_generator,
]


@pytest.mark.parametrize("checks", ["after each call", "seldom"])
@pytest.mark.parametrize("method", ["map", "flat_map"])
@pytest.mark.parametrize("new_function", STATEFUL)
def test_a_function_that_depends_on_its_earlier_calls_starts_again(
    source, path, monkeypatch, new_function, method, checks
):
    def table(function):
        return getattr(source.map(function), method)(new_function())

    if checks == "seldom":
        monkeypatch.setattr(state, "FREE_SECONDS", -100)
    interrupt(table(Function(600, fail)), path)
    assert in_child(lambda: table(Function(800, kill)).cache(path)) == -signal.SIGKILL
    table(Function()).cache(path)
    check_finished(path, table(Function()))


def test_a_function_that_loads_its_model_in_the_first_call_goes_on(source, path):
    def table(function):
        model = {}
        return source.map(function).map(lambda b: {"x": [model.setdefault("w", 3)] * len(b)})

    interrupt(table(Function(600, fail)), path)
    table(function := Function()).cache(path)
    assert set(function.firsts) == {0, 512, 576, 640, 700, 764, 828, 892, 956}
    check_finished(path, table(Function()))


def test_parallel_says_that_a_functions_state_does_not_affect_its_results(source, path):
    def logged(function):
        calls = []
        return source.map(function).map(
            lambda batch: calls.append(0) or {"x": batch["n"]}, parallel="threads"
        )

    interrupt(logged(Function(600, fail)), path)
    logged(function := Function()).cache(path)
    assert min(set(function.firsts) - {0}) == 512


def repeated(function):
    return lambda batch: {"n": np.repeat(function(batch)["m"], batch["n"].to_numpy() % 3)}


@each("stop", {"an exception": fail, "a kill": kill})
def test_a_flat_map_goes_on_and_so_does_a_map_after_it(source, path, stop):
    def table(first, second):
        return source.flat_map(repeated(first)).map(second)

    assert in_child(lambda: table(Function(600, stop), Function()).cache(path))
    interrupt(table(first := Function(), Function(1802, fail)), path)
    assert first.firsts[0] == 512
    table(first := Function(), second := Function()).cache(path)
    assert first.firsts == []
    assert second.firsts[0] > 1400
    check_finished(path, table(Function(), Function()))


def test_rows_from_two_runs_of_a_random_flat_map_are_never_mixed(source, path):
    def table(function):
        return source.flat_map(lambda b: {"n": b["n"], "run": [os.getpid()] * len(b)}).map(function)

    assert in_child(lambda: table(Function(600, kill)).cache(path)) == -signal.SIGKILL
    (results,) = path.parent.glob("*flat_map*")
    results.unlink()
    assert pa.table(table(Function()).cache(path))["run"].unique().tolist() == [os.getpid()]


def test_a_random_function_goes_on(source, path):
    def noisy(function):
        return source.map(function).map(lambda b: {"x": [os.urandom(4) for _ in range(len(b))]})

    interrupt(noisy(Function(600, fail)), path)
    noisy(function := Function()).cache(path)
    assert function.firsts[0] == 512


def test_passes_that_came_before_the_writing_are_not_repeated(source, path):
    def coded(batch):
        return {"c": batch["m"].cast("string").dictionary_encode()}

    def table(function):
        return source.map(function).map(coded).filter(pc.field("m") > 100)

    first = Function(600, lambda: first.firsts.count(576) == 3 and fail())
    interrupt(table(first), path)
    table(function := Function()).cache(path)
    assert min(function.firsts) == 512
    check_finished(path, table(Function()))
