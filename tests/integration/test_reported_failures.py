"""Five failures that were reported against other loaders, with the libraries that caused them.

TileDB is used only in programs of their own: its threads would spoil this process for forking.
"""

import gc
import os
import signal
import time
import traceback

import pytest
from torch.utils.data import IterableDataset, get_worker_info

import headrace as hr
from processes import (
    Death,
    Program,
    Rows,
    Tally,
    call_alone,
    die,
    hearing,
    holdings,
    rows_of,
    run_epoch,
    sleep_forever,
    wait_until,
)

CELLS = 16


def my_share(rows):
    worker = get_worker_info()
    return rows[worker.id :: worker.num_workers] if worker else rows


def write_soma(folder):
    import pyarrow as pa
    import tiledbsoma

    uri = str(folder / "obs")
    ids = pa.array(range(CELLS), pa.int64())
    table = pa.table({"soma_joinid": ids, "value": ids})
    with tiledbsoma.DataFrame.create(uri, schema=table.schema, domain=[(0, CELLS)]) as frame:
        frame.write(table)
    return uri


class SomaSource:
    def __init__(self, uri, *, keeps_it_open=False):
        self.uri = uri
        self.frame = self.open() if keeps_it_open else None

    def open(self):
        import tiledbsoma

        return tiledbsoma.DataFrame.open(self.uri)

    def read(self, ids):
        return (self.frame or self.open()).read(coords=[ids]).concat()["value"].to_pylist()


class SomaStream(SomaSource, IterableDataset):
    def __iter__(self):
        return iter(self.read(my_share(list(range(CELLS)))))


class SomaRows(SomaSource):
    def __len__(self):
        return CELLS

    def __getitem__(self, index):
        return self.read([index])[0]


def epochs_after_a_read_here(folder, kind, keeps_it_open):
    dataset = kind(write_soma(folder), keeps_it_open=keeps_it_open)
    assert rows_of(hr.DataLoader(dataset, 4)) == list(range(CELLS))
    loader = hr.DataLoader(dataset, 4, num_workers=2)
    return run_epoch(loader), run_epoch(loader)


@pytest.mark.parametrize("keeps_it_open", [False, True], ids=["reopened", "kept_open"])
@pytest.mark.parametrize("kind", [SomaStream, SomaRows])
def test_forking_after_a_tiledbsoma_read_neither_hangs_nor_crashes(tmp_path, kind, keeps_it_open):
    first, second = call_alone(tmp_path, epochs_after_a_read_here, tmp_path, kind, keeps_it_open)
    assert sorted(first[0]) == list(range(CELLS))
    assert len(first[1]) == 1
    assert second == (first[0], [])


class ParquetStream(IterableDataset):
    def __init__(self, path, mischief):
        self.path = path
        self.mischief = mischief

    def __iter__(self):
        import pyarrow.parquet as pq

        rows = pq.read_table(self.path)["id"].to_pylist()
        if not my_share(rows):
            self.mischief()
        return iter(my_share(rows))


def three_rows_on_four_workers(folder, mischief):
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / "rows.parquet"
    pq.write_table(pa.table({"id": [0, 1, 2]}), path, row_group_size=1)
    assert len(pq.read_table(path)) == 3
    return hr.DataLoader(ParquetStream(path, mischief), 13, num_workers=4)


def epochs_over_parquet(folder):
    loader = three_rows_on_four_workers(folder, Death(folder, "segfault"))
    return [run_epoch(loader) for _ in range(10)]


def test_a_segfault_with_more_workers_than_parquet_rows_costs_no_row(tmp_path):
    epochs = call_alone(tmp_path, epochs_over_parquet, tmp_path)
    assert [rows for rows, _ in epochs] == [[0, 1, 2]] * 10
    assert "SIGSEGV" in epochs[0][1][0]


def read_an_empty_share():
    die("segfault")


def error_over_parquet(folder):
    with hearing(), pytest.raises(hr.WorkerError) as caught:
        list(three_rows_on_four_workers(folder, read_an_empty_share))
    return str(caught.value)


def test_a_lasting_segfault_with_more_workers_than_parquet_rows_says_where(tmp_path):
    message = call_alone(tmp_path, error_over_parquet, tmp_path)
    for part in ("SIGSEGV", "of its stream", "in read_an_empty_share", "in __iter__"):
        assert part in message


class SomaLookup(SomaSource):
    def __getitem__(self, ids):
        return self.read(ids)


class OffsetBlindLookup:
    """Reads the array's buffer from its start, as the native code in the report did."""

    def __getitem__(self, ids):
        return memoryview(ids.buffers()[1]).cast("q")[: len(ids)].tolist()


def rows_by_arrow_slices(folder, method, through_soma):
    import pyarrow as pa

    ids = pa.array(range(CELLS), pa.int64())
    loader = hr.DataLoader(
        SomaLookup(write_soma(folder)) if through_soma else OffsetBlindLookup(),
        batch_size=None,
        sampler=[ids[start : start + 4] for start in range(0, CELLS, 4)],
        num_workers=2,
        multiprocessing_context=method,
    )
    return run_epoch(loader)[0]


@pytest.mark.parametrize("through_soma", [False, True], ids=["blind_to_offsets", "tiledbsoma"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_slices_of_one_arrow_array_select_their_own_rows(tmp_path, method, through_soma):
    rows = call_alone(tmp_path, rows_by_arrow_slices, tmp_path, method, through_soma)
    assert rows == list(range(CELLS))


class ParkedRows(Rows):
    def __init__(self, parked):
        super().__init__()
        self.parked = parked

    def __getitem__(self, index):
        self.parked.add()
        sleep_forever()


def train(parked):
    list(hr.DataLoader(ParkedRows(parked), num_workers=2))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_workers_do_not_outlive_a_training_process_that_is_killed(tmp_path, number):
    parked = Tally(tmp_path / "parked")
    with Program(tmp_path, train, parked) as program:
        assert wait_until(lambda: parked.count == 2)
        assert len(program.family()) == 3
        program.process.send_signal(number)
        assert wait_until(lambda: not program.family(), 1)


class TerminatedError(Exception):
    pass


def train_with_a_handler_that_raises(folder, parked):
    def terminate(*_):
        (folder / f"handled-{os.getpid()}").touch()
        raise TerminatedError

    signal.signal(signal.SIGTERM, terminate)
    batches = iter(hr.DataLoader(ParkedRows(parked), num_workers=2))
    with hearing(), pytest.raises(TerminatedError) as caught:
        next(batches)
    return [frame.name for frame in traceback.extract_tb(caught.tb)]


def test_a_sigterm_handler_that_raises_fires_inside_next_and_not_in_workers(tmp_path):
    parked = Tally(tmp_path / "parked")
    with Program(tmp_path, train_with_a_handler_that_raises, tmp_path, parked) as program:
        assert wait_until(lambda: parked.count == 2)
        for process in program.family():
            if process.pid != program.process.pid:
                process.terminate()
        assert wait_until(lambda: parked.count == 4), "the workers were not replaced"
        program.family()
        program.process.terminate()
        assert "__next__" in program.result()
        assert wait_until(lambda: not program.family(), 1)
    assert [path.name for path in tmp_path.glob("handled-*")] == [f"handled-{program.process.pid}"]


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"threads": True}], ids=str)
@pytest.mark.parametrize("loader", [hr.DataLoader, hr.Loader])
def test_an_iterator_outlives_its_loader_and_then_leaves_nothing(loader, options):
    before = holdings()
    batches = iter(loader(Rows(64), 4, num_workers=2, **options))
    gc.collect()
    time.sleep(0.2)
    assert run_epoch(batches) == (list(range(64)), [])
    del batches
    assert holdings() == before
