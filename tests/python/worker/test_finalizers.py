"""Freeing a loader, an iterator or a table loses no signal, and skips no clean-up."""

import _thread
import gc
import operator
import signal

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch

import headrace as hr
from headrace._base.finalizers import Finalizer, WeakSet
from headrace._table import loading, ordering
from servers import FileServer
from support import run_script


class PreemptedError(Exception):
    pass


class Thing:
    pass


def preempt(*_):
    raise PreemptedError


@pytest.fixture(autouse=True)
def handler():
    gc.collect(0)
    gc.disable()  # other tests' garbage has other libraries' finalizers
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
    gc.enable()


def free_after_a_signal(held):
    """No bytecode runs between the signal and the freeing, as when C code waits for a worker."""
    list(map(operator.call, [_thread.interrupt_main, held.clear]))
    for _ in range(100):
        pass


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("finalizers"), pa.table({"id": np.arange(400)})
    pq.write_table(rows, folder / "rows.parquet", row_group_size=20)
    with pa.output_stream(folder / "rows.csv.gz") as file:
        pyarrow.csv.write_csv(rows, file)
    with FileServer(folder) as server:
        yield server


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(range(40))


def local(server):
    return hr.read_parquet(server.folder / "rows.parquet")


# Each gives a dataset, and options for its loader.
KINDS = {
    "dataset": lambda _: (range(40), {"shuffle": True}),
    "our order": lambda _: (range(40), {"shuffle": True, "seed": 0}),
    "sampler": lambda _: (range(40), {"sampler": range(40)}),
    "stream": lambda _: (Stream(), {"num_workers": 1}),
    "device": lambda _: (range(40), {"device": "meta"}),
    "table": lambda server: (local(server), {"shuffle": True}),
    "copied table": lambda server: (local(server), {"sampler": range(399, 0, -7)}),
    "mapped table": lambda server: (local(server).map(lambda batch: {"y": np.array(batch[0])}), {}),
    "compressed text": lambda server: (hr.read_csv(server.folder / "rows.csv.gz"), {}),
    "remote table": lambda server: (hr.read_parquet(f"{server.url}/rows.parquet"), {}),
    "mixture": lambda server: (hr.mix(dict.fromkeys("ab", local(server)), {"a": 1, "b": 1}), {}),
}


def begun(dataset, options):
    loader = hr.DataLoader(dataset, 4, **options)
    batches = iter(loader)
    return [loader, batches, next(batches)]


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_is_raised_when_a_loader_is_freed(kind, anywhere, server, monkeypatch):
    monkeypatch.setattr(ordering, "WINDOW_BYTES", 0)
    monkeypatch.setattr(loading, "CHUNK_BYTES", 0)
    dataset, options = KINDS[kind](server)
    held = begun(dataset, anywhere | options)
    del dataset
    with pytest.raises(KeyboardInterrupt):
        free_after_a_signal(held)


@pytest.mark.parametrize(
    ("handle", "error"),
    [(signal.default_int_handler, KeyboardInterrupt), (preempt, PreemptedError)],
)
@pytest.mark.parametrize("in_finalizer", [False, True])
def test_a_handlers_error_comes_after_every_finalizer(handle, error, in_finalizer):
    signal.signal(signal.SIGINT, handle)
    held, calls = [Thing()], []
    for number in range(3):
        Finalizer(held[0], lambda number=number: calls.append(number))
        if in_finalizer:
            Finalizer(held[0], lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(error):
        free_after_a_signal(held)
    assert sorted(calls) == [0, 1, 2]


CTRL_C_DURING_A_FORK = """
    import ctypes, signal
    import headrace as hr
    from headrace._io import forks

    signal.signal(signal.SIGINT, signal.default_int_handler)
    ctypes.CDLL(None).__register_atfork(None, ctypes.pythonapi.PyErr_SetInterrupt, None, None)
    try:
        list(hr.Loader(range(8), num_workers=1, multiprocessing_context="fork"))
    except KeyboardInterrupt:
        with forks.decoding.block():  # which waits while a fork is under way
            print("interrupted")
"""


def test_ctrl_c_during_a_fork_is_raised(tmp_path):
    assert run_script(tmp_path, CTRL_C_DURING_A_FORK) == "interrupted\n"


def test_a_finalizer_runs_once():
    owner, calls = Thing(), []
    finalizer = Finalizer(owner, lambda: calls.append(1))
    finalizer()
    finalizer()
    del owner
    assert calls == [1]


def test_a_weak_set_forgets_what_is_freed():
    members, kept, held = WeakSet(), Thing(), [Thing()]
    for member in (kept, kept, *held):
        members.add(member)
    del member
    with pytest.raises(KeyboardInterrupt):
        free_after_a_signal(held)
    assert list(members) == [kept]
