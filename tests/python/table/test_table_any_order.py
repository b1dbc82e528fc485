"""Rows in any order from chunked storage, through a temporary file; and copies of remote data."""

import contextlib
import errno
import gc
import os
import pickle
import resource
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_table_types_random import KINDS, QUICK, SEEDS, random_table, value_of
from torch.utils import data

import headrace as hr
from headrace._table import derived, loading, ordering
from headrace._table.storage import Memory
from headrace._table.temporary import chunk_file
from headrace._table.temporary.row_store import RowStore
from processes import Death
from servers import FileServer
from support import assert_same, each, outcomes, run_script, unchanged, wait_until

CHUNK, CHUNKS = 50, 40
ROWS = CHUNK * CHUNKS
ORDER = np.random.default_rng(0).permutation(ROWS).tolist()


@pytest.fixture(autouse=True)
def small_memory(monkeypatch, tmp_path, forking):
    """The table counts as large: memory holds four of its chunks."""
    monkeypatch.setattr(ordering, "window_rows", lambda _: 2 * CHUNK)
    monkeypatch.setattr(loading, "CHUNK_BYTES", 0)
    monkeypatch.setattr(derived, "CHUNK_BYTES", 4000)
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))


def stored_rows():
    kinds = [pa.array([f"{n}-{i % 5}" for i in range(CHUNK)]) for n in range(CHUNKS)]
    small = pa.dictionary(pa.int8(), pa.string())  # too small for the values of all chunks
    return pa.table(
        {
            "id": np.arange(ROWS),
            "tokens": [[i] * (i % 23) for i in range(ROWS)],
            "kind": pa.chunked_array([kind.cast(small) for kind in kinds]),
        }
    )


class Lazy(Memory):
    def resident(self, names):
        return None


class Counted:
    """A table that notes in a file which chunks any process decodes."""

    def __init__(self, folder, mischief=None):
        self.log = folder / "decoded"
        self.resident = hr.from_arrow(stored_rows()).with_fields(tokens=hr.Pad(-1))
        self.table = hr.Table(Noting(stored_rows(), self.log, mischief), self.resident._fields)
        self.table.categories("kind")
        self.log.write_text("")

    def decoded(self):
        return sorted(map(int, self.log.read_text().split()))


class Noting(Lazy):
    def __init__(self, rows, log, mischief):
        super().__init__(rows)
        self.log, self.mischief = log, mischief

    def read(self, number, names):
        if "id" in names:  # otherwise it is a search for categories
            with self.log.open("a") as log:
                log.write(f"{number}\n")
            if self.mischief and number:
                self.mischief(number)
        return super().read(number, names)


@pytest.fixture
def counted(tmp_path):
    return Counted(tmp_path)


def ids(batches):
    return [int(row) for batch in batches for row in batch["id"]]


@each(
    "arrange",
    {
        "map": lambda table: table,
        "concat": lambda table: hr.concat([table[:900], table[900:]]),
    },
)
@pytest.mark.parametrize("storage", [Lazy, Memory])
def test_a_batch_may_have_more_categories_than_its_chunks_indices_can_hold(storage, arrange):
    stored = stored_rows()
    table = hr.Table(storage(stored), {}).map(lambda batch: {"same": batch["kind"]})
    table, kinds = arrange(table.select(["id", "kind", "same"])), stored["kind"].to_pylist()
    batches = list(hr.DataLoader(table, 500, sampler=data.RandomSampler(table)))
    assert sorted(ids(batches)) == list(range(ROWS))
    for name in ("kind", "same"):
        names = table.categories(name)
        found = [names[code] for batch in batches for code in batch[name].tolist()]
        assert found == [kinds[row] for row in ids(batches)]


def file_sizes():
    """Of this process's temporary files for tables, which must have no name."""
    sizes = []
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(path := f"/proc/self/fd/{name}").startswith(os.environ["TMPDIR"]):
                sizes.append(os.stat(path).st_size)
    assert not os.listdir(os.environ["TMPDIR"])
    return sizes


def weighted():
    weights = torch.arange(ROWS, dtype=torch.float64)
    return data.WeightedRandomSampler(weights, ROWS, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("options", [{}, {"collate_fn": unchanged}], ids=["batches", "rows"])
def test_a_random_sampler_decodes_each_chunk_once_for_all_workers_and_epochs(
    counted, anywhere, options
):
    options = options | anywhere | {"threads": anywhere.get("threads", False)}
    ours = hr.DataLoader(counted.table, 100, sampler=weighted(), **options)
    theirs = hr.DataLoader(counted.resident, 100, sampler=weighted(), **options)
    assert_same([list(ours), list(ours)], [list(theirs), list(theirs)])
    assert counted.decoded() == sorted(set(counted.decoded()))
    assert len(file_sizes()) == 1


def test_spawned_workers_share_the_file(counted):
    options = {"sampler": weighted(), "num_workers": 1, "multiprocessing_context": "spawn"}
    wanted = list(weighted())
    assert ids(hr.DataLoader(counted.table, 500, **options)) == wanted
    assert ids(hr.DataLoader(counted.table, 500, sampler=weighted())) == wanted
    assert counted.decoded() == sorted(set(counted.decoded()))


def test_the_parts_of_a_random_split_decode_each_chunk_once_each(counted):
    train, test = data.random_split(counted.table, [0.8, 0.2])
    assert sorted(ids(hr.DataLoader(train, 64, shuffle=True, num_workers=2))) == sorted(
        train.indices
    )
    assert counted.decoded() == list(range(CHUNKS))
    loader = hr.DataLoader(test, 64)
    assert ids(loader) == ids(loader) == test.indices
    assert len(counted.decoded()) <= 2 * CHUNKS
    smaller, larger = sorted(file_sizes())
    assert smaller < larger / 3


def test_a_concatenation_of_splits_makes_one_copy(counted):
    parts = data.random_split(counted.table, [0.5, 0.5])
    loader = hr.Loader(data.ConcatDataset(parts), 64, shuffle=True, num_workers=2)
    assert sorted(ids(loader)) == list(range(ROWS))
    assert counted.decoded() == list(range(CHUNKS))
    assert len(file_sizes()) == 1


class Wrapper(data.Dataset):
    def __init__(self, table):
        self.table = table

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        return {"id": self.table[index]["id"]}


SOME = ORDER[:400]
UNANNOUNCED = {
    "a list": lambda t: hr.DataLoader(t, 4, sampler=SOME, num_workers=2),
    "large batches": lambda t: hr.DataLoader(t, 100, sampler=SOME),
    "table[i]": lambda t: ({"id": [t[i]["id"]]} for i in SOME),
    "a wrapper": lambda t: hr.DataLoader(Wrapper(t), 8, sampler=SOME, num_workers=2),
    "pytorch": lambda t: data.DataLoader(t, 8, sampler=SOME, num_workers=2, timeout=60),
}


@each("batches_of", UNANNOUNCED)
def test_an_order_that_turns_out_to_be_scattered_soon_stops_decoding_again(counted, batches_of):
    assert ids(batches_of(counted.table)) == SOME
    assert len(counted.decoded()) <= 2 * CHUNKS
    before = len(counted.decoded())
    assert ids(batches_of(counted.table)) == SOME
    assert len(counted.decoded()) - before <= CHUNKS // 2


IN_ORDER = {
    "sequential": lambda t: hr.DataLoader(t, 16, sampler=range(ROWS), num_workers=2),
    "backwards": lambda t: hr.DataLoader(t, 16, sampler=range(ROWS)[::-1]),
    "one rank's": lambda t: hr.DataLoader(t, 16, sampler=range(3, ROWS, 8)),
    "a subset": lambda t: hr.DataLoader(data.Subset(t, list(range(0, ROWS, 3))), 16),
    "our shuffle": lambda t: hr.Loader(t, 16, shuffle=True, num_workers=2, threads=False),
    "a few rows": lambda t: ({"id": [t[i]["id"]]} for i in (1900, 7, 800)),
}


@each("batches_of", IN_ORDER)
def test_an_order_that_suits_the_chunks_writes_nothing(counted, batches_of):
    assert len(ids(batches_of(counted.table))) == len(ids(batches_of(counted.table))) > 0
    assert not any(file_sizes())


def test_one_batch_decodes_only_its_own_chunks(counted):
    batch = next(iter(hr.DataLoader(counted.table, 4, sampler=weighted())))
    assert counted.decoded() == sorted({int(row) // CHUNK for row in batch["id"]})


def test_odd_keys_work_among_plain_ones(counted, anywhere):
    chosen = [ORDER[:300], [-1, 3], torch.tensor([1, 1]), [ROWS], ORDER[300:305]]
    results = outcomes(hr.DataLoader(counted.table, batch_sampler=chosen, **anywhere))
    assert isinstance(results.pop(3), IndexError)
    assert ids(results) == [*ORDER[:300], ROWS - 1, 3, 1, 1, *ORDER[300:305]]


TAKES = {
    "loader": lambda t: ids(hr.Loader(t, 64, num_workers=2)),
    "processes": lambda t: ids(hr.Loader(t, 64, num_workers=2, threads=False)),
    "stream": lambda t: pa.table(t)["id"].to_pylist(),
    "below other steps": lambda t: ids(hr.Loader(t[0:].with_columns(z=ORDER).map(unchanged), 64)),
}


@each("rows_of", TAKES)
def test_an_unsorted_take_decodes_each_chunk_once(counted, rows_of):
    assert rows_of(counted.table.take(ORDER)) == ORDER
    assert counted.decoded() == list(range(CHUNKS))


def add_noise(batch):
    return {
        "noise": np.random.default_rng().random(len(batch)),
        "twice": 2 * batch["id"].to_numpy(),
    }


def sampled(table, **options):
    return hr.DataLoader(table, 200, sampler=data.SubsetRandomSampler(ORDER), **options)


THROUGH_A_MAP = {
    "a sampler": lambda t: sampled(t.map(add_noise), num_workers=2),
    "processes": lambda t: sampled(t.map(add_noise), num_workers=2, threads=False),
    "a take": lambda t: hr.Loader(t.map(add_noise).take(ORDER), 200),
    "a subset": lambda t: hr.Loader(data.Subset(t.map(add_noise), ORDER), 200, shuffle=True),
    "later steps": lambda t: sampled(t.map(add_noise).with_columns(z=ORDER)[0:].map(unchanged)),
    "a concatenation": lambda t: sampled(
        hr.concat([t[:700].map(add_noise), t[700:].map(add_noise)])
    ),
}


@each("loader_of", THROUGH_A_MAP)
def test_a_map_runs_again_in_each_epoch_but_its_chunks_are_decoded_once(counted, loader_of):
    loader, noise = loader_of(counted.table.select(["id", "tokens"])), np.zeros((2, ROWS))
    for epoch in noise:
        for batch in loader:
            assert (batch["twice"] == 2 * batch["id"]).all()
            epoch[np.asarray(batch["id"])] = batch["noise"]
    assert noise.all()
    assert (noise[0] != noise[1]).all()
    assert len(counted.decoded()) <= CHUNKS + 4  # each map looks at a first chunk


@each("rows", {"all": range(80), "a few": [70, 3], "with replacement": [5, 6, 5, 60] * 20})
def test_a_map_runs_again_in_each_epoch_though_memory_holds_its_chunks(counted, rows):
    table = counted.table[:80].select(["id"]).map(add_noise)
    loader = hr.DataLoader(table, 2, sampler=rows)
    noise = [float(value) for _ in range(12) for batch in loader for value in batch["noise"]]
    assert len(set(noise)) == len(noise)
    assert len(counted.decoded()) <= 2 * 12 + 1


def test_a_map_over_rows_in_memory_needs_no_file(counted):
    loader = sampled(counted.resident.select(["id"]).map(add_noise))
    assert sorted(ids(loader)) == list(range(ROWS))
    assert not any(file_sizes())


def test_a_fork_waits_for_a_worker_thread_that_is_decoding(tmp_path):
    begun, ended = threading.Event(), threading.Event()

    def decode_slowly(number):
        if number == 1:
            begun.set()
            time.sleep(0.3)
            ended.set()

    with hr.Loader(Counted(tmp_path, decode_slowly).table, 100, num_workers=1) as loader:
        batches = iter(loader)
        assert begun.wait(30)
        if not (child := os.fork()):
            os._exit(not ended.is_set())
        assert os.waitpid(child, 0)[1] == 0
        assert ids(batches) == list(range(ROWS))


def test_taken_dictionaries_keep_their_type_and_their_order(tmp_path):
    sizes = pa.DictionaryArray.from_arrays(
        pa.array(np.arange(ROWS) % 2 + 1, "int8"), ["unused", "small", "large"], ordered=True
    )
    rows = pa.table({"size": sizes, "text": pa.array(map(str, range(ROWS)), pa.string_view())})
    lazy = hr.Table(Lazy(pa.Table.from_batches(rows.to_batches(CHUNK))))
    back = pa.table(lazy.take(ORDER))
    assert any(file_sizes())
    assert back.schema == rows.schema
    assert back.to_pylist() == [rows.slice(row, 1).to_pylist()[0] for row in ORDER]
    assert all(part.dictionary == sizes.dictionary for part in back["size"].chunks)


@settings(QUICK, max_examples=200)
@given(st.lists(KINDS, min_size=1, max_size=2), SEEDS)
def test_every_type_comes_back_from_the_file(kinds, seed):
    rows, positions = random_table(kinds, np.random.default_rng(seed))
    storage = Lazy(rows)
    try:
        store = RowStore(storage, (storage, None), rows.schema.names)
    except TypeError:
        assert "dictionary" in str(rows.schema)
        return
    back = store.read_rows(positions)
    back.validate(full=True)
    assert back.schema == rows.schema
    for ours, theirs in zip(back.columns, rows.columns, strict=True):
        assert [value_of(each) for each in ours] == [value_of(theirs[i]) for i in positions]


def test_rows_larger_than_the_buffers_come_back():
    rng = np.random.default_rng(0)
    values = [rng.bytes(size) for size in (0, 3_000_000, 5, 700_000, *[40_000] * 20)]
    storage = Lazy(pa.table({"bytes": values}))
    positions = np.array([3, 1, 0, *range(len(values))])
    back = RowStore(storage, (storage, None), ["bytes"]).read_rows(positions)
    assert back["bytes"].to_pylist() == [values[row] for row in positions]


@contextlib.contextmanager
def disk_of(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def room(monkeypatch):
    """Sets the free space that the disk reports, less what the file has taken."""

    def set_room(size):
        monkeypatch.setattr(chunk_file.ChunkFile, "room", lambda file: size - file.size())

    return set_room


def test_a_disk_without_room_is_reported_at_the_start_with_the_ways_out(counted):
    for loader in (
        hr.DataLoader(counted.table, 64, sampler=weighted(), num_workers=2),
        hr.Loader(counted.table.take(ORDER), 64),
    ):
        words = r"needs 0.\d MB, and .* has 0.0 MB free.*TMPDIR.*table.cache.*shuffle=True"
        with pytest.raises(OSError, match=words) as caught, disk_of(20_000):
            iter(loader)
        assert caught.value.errno == errno.ENOSPC
    assert counted.decoded() == []


def test_without_room_an_unannounced_order_goes_on_with_a_warning(counted, room):
    room(20_000)
    table = counted.table.select(["id", "tokens"])
    with pytest.warns(RuntimeWarning, match="very slow.*TMPDIR") as caught:
        assert ids(hr.DataLoader(table, 100, sampler=SOME)) == SOME
    assert len(caught) == 1
    assert not any(file_sizes())


def test_ranks_that_would_fill_the_disk_together_are_warned(counted, room, monkeypatch):
    room(1_000_000)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    with pytest.warns(RuntimeWarning, match="8 ranks makes its own copy"):
        assert ids(hr.DataLoader(counted.table, 100, sampler=weighted())) == list(weighted())


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_disk_that_fills_fails_the_batch_and_loses_no_row(counted, room, on_error):
    loader = hr.DataLoader(counted.table, 4, sampler=weighted(), on_error=on_error)
    batches = iter(loader)
    seen = [next(batches)]
    room(0)
    with pytest.raises(OSError, match=r"has filled up.*TMPDIR"):
        next(batches)
    room(1 << 40)
    loader.load_state_dict(loader.state_dict())
    assert ids([*seen, *loader]) == list(weighted())
    assert loader.stats().skipped == []


def test_a_folder_in_memory_is_passed_over(counted, monkeypatch):
    monkeypatch.setattr(chunk_file, "SECOND_FOLDER", on_disk := os.environ["TMPDIR"])
    with monkeypatch.context() as patch:
        patch.setenv("TMPDIR", "/dev/shm")
        assert ids(hr.DataLoader(counted.table, 500, sampler=weighted())) == list(weighted())
        patch.setattr(chunk_file, "SECOND_FOLDER", f"{on_disk}/absent")
        with pytest.raises(OSError, match=r"/dev/shm is in memory and .*absent cannot be used"):
            iter(hr.DataLoader(counted.table[1:], 500, sampler=data.RandomSampler(ORDER[1:])))
    assert any(file_sizes())


def test_the_space_is_given_back_by_close_and_with_the_table(tmp_path):
    table = Counted(tmp_path).table
    with hr.DataLoader(table, 500, sampler=weighted(), num_workers=2) as loader:
        assert ids(loader) == list(weighted())
        assert any(file_sizes())
        assert ids(hr.Loader(pickle.loads(pickle.dumps(table)), 500)) == list(range(ROWS))
    assert not any(file_sizes())
    gc.disable()
    try:
        assert len(ids(loader)) == ROWS
        assert any(file_sizes())
        del loader, table
        assert file_sizes() == []
    finally:
        gc.enable()


def test_closing_does_not_wait_for_the_rest_of_the_copy(tmp_path):
    begun = threading.Event()
    counted = Counted(tmp_path, lambda _: begun.set() or time.sleep(0.1))
    threads = len(os.listdir("/proc/self/task"))
    loader = hr.DataLoader(counted.table, 1000, sampler=weighted(), num_workers=1)
    batches = iter(loader)
    assert begun.wait(30)
    loader.close()
    wait_until(lambda: len(os.listdir("/proc/self/task")) <= threads)
    assert len(counted.decoded()) < CHUNKS // 2
    del batches


@pytest.mark.filterwarnings("ignore:DataLoader worker")
def test_a_worker_that_dies_while_it_copies_a_chunk_is_replaced(tmp_path):
    death = Death(tmp_path)
    counted = Counted(tmp_path, lambda number: number == 30 and death())
    loader = hr.DataLoader(counted.table, 100, sampler=weighted(), num_workers=2, threads=False)
    assert ids(loader) == list(weighted())
    assert loader.stats().restarts == 1


def test_a_changed_file_fails_the_rows_that_were_not_yet_copied(tmp_path):
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({"id": np.arange(ROWS)}), path, CHUNK)
    table = hr.read_parquet(path)
    chosen = [list(range(ROWS // 2))[::-49], [3, 600], [3, ROWS - 1]]
    batches = iter(hr.DataLoader(table, batch_sampler=chosen))
    assert ids([next(batches)]) == chosen[0]
    pq.write_table(pa.table({"id": -np.arange(ROWS + 1)}), path, CHUNK)
    assert ids([next(batches)]) == [3, 600]
    with pytest.raises(hr.DataError, match="has changed"):
        next(batches)


MEMORY = """
    import numpy as np, pyarrow as pa, pyarrow.parquet as pq
    import headrace as hr

    def peak():
        return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) >> 10

    def wide(first):
        values = pa.array(np.repeat(np.arange(first, first + 1000), 256))
        return pa.table({"x": pa.FixedSizeListArray.from_arrays(values, 256)})

    for count in (20_000, 100_000):  # 40 MB, and 200 MB
        with pq.ParquetWriter(path := f"{folder}/{count}.parquet", wide(0).schema) as writer:
            for first in range(0, count, 1000):
                writer.write_table(wide(first))
        order = np.random.default_rng(0).permutation(count)
        table = hr.read_parquet(path).take(order)
        with hr.Loader(table, 500, num_workers=2) as loader:
            assert (np.concatenate([batch["x"][:, -1].copy() for batch in loader]) == order).all()
        print(peak())
"""


def test_memory_does_not_grow_with_the_table(tmp_path):
    smaller, larger = map(
        int, run_script(tmp_path, f"\n    folder = {str(tmp_path)!r}{MEMORY}").split()
    )
    assert larger - smaller < 60


@pytest.fixture
def remote(tmp_path):
    (tmp_path / "bucket").mkdir()
    pq.write_table(stored_rows(), tmp_path / "bucket/rows.parquet", CHUNK)
    with FileServer(tmp_path) as server:
        table = hr.read_parquet("s3://bucket/rows.parquet", storage_options=server.s3_options)
        yield server, table.with_fields(tokens=hr.Pad(-1))


REMOTE = {
    "shuffle": lambda t: hr.Loader(t, 100, shuffle=True, seed=0, num_workers=2),
    "split": lambda t: hr.Loader(hr.concat(t.split([0.5, 0.5])), 100, num_workers=0),
    "in order": lambda t: hr.DataLoader(t, 100, sampler=range(ROWS)),
    "sampler": lambda t: hr.DataLoader(t, 100, sampler=weighted(), num_workers=2),
}


@each("loader_of", REMOTE)
def test_the_second_epoch_of_remote_data_makes_no_request(remote, loader_of, tmp_path):
    server, table = remote
    local = hr.read_parquet(tmp_path / "bucket/rows.parquet").with_fields(tokens=hr.Pad(-1))
    ours, theirs = loader_of(table), loader_of(local)
    assert_same(list(ours), list(theirs))
    server.requests.clear()
    assert_same(list(ours), list(theirs))
    assert server.requests == []


def test_a_map_over_remote_data_runs_in_each_epoch(remote):
    server, table = remote
    mapped = table.select(["id"]).map(lambda batch: {"noise": np.random.random(len(batch))})
    loader = hr.Loader(mapped, ROWS)
    (first,) = loader
    server.requests.clear()
    (second,) = loader
    assert server.requests == []
    assert (first["noise"] != second["noise"]).all()


def test_remote_data_that_needs_over_half_of_the_free_disk_is_not_kept(remote, room):
    server, table = remote
    room(20_000)
    loader = hr.Loader(table.select(["id"]), 500)
    assert ids(loader) == list(range(ROWS))
    server.requests.clear()
    assert ids(loader) == list(range(ROWS))
    assert server.requests
    assert not any(file_sizes())
