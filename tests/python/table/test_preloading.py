"""What an epoch prepares for the next one, and that this changes no batch."""

import io
import itertools
import os
import time
import types

import numpy as np
import PIL.Image
import pyarrow as pa
import pytest

import headrace as hr
from headrace._worker import arrow_memory
from parquet_support import ids, numbered, watch_reads, write, write_parts
from support import each, wait_until

ROWS = 400
WINDOWS = {"shuffle": hr.Blocks(1, 100), "seed": 0}


@pytest.fixture
def table(tmp_path):
    write_parts(tmp_path, 4, ROWS // 4, 10)
    return hr.read_parquet(tmp_path)


def slowly(batches):
    """The steps are long enough for the loader to work on the next epoch."""
    for batch in batches:
        yield batch
        time.sleep(0.002)


def made_by_workers(loader):
    return sum(worker.batches for worker in loader.stats().workers)


def run_until_prepared(loader):
    """An epoch. Its last batch is taken once the loader's one worker has made a further one."""
    wanted, batches = made_by_workers(loader) + len(loader) + 1, iter(loader)
    found = list(slowly(itertools.islice(batches, len(loader) - 1)))
    wait_until(lambda: batches._batches.peek() is not None and made_by_workers(loader) >= wanted)
    return found + list(batches)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_table_of_one_window_is_read_once(table, workers, shuffle, monkeypatch):
    reads = watch_reads(monkeypatch)
    with hr.Loader(table, 50, shuffle=shuffle, num_workers=workers) as loader:
        assert [sorted(ids(loader)) for _ in range(3)] == [list(range(ROWS))] * 3
        assert sorted(reads) == list(range(40))


@pytest.mark.parametrize("is_mixture", [False, True])
def test_the_first_batch_of_the_next_epoch_is_ready(table, is_mixture):
    dataset = hr.mix({"a": table, "b": table}, rows=ROWS) if is_mixture else table
    plain = hr.Loader(dataset, 50, num_workers=0, **WINDOWS)
    with hr.Loader(dataset, 50, num_workers=1, **WINDOWS) as loader:
        assert ids(run_until_prepared(loader)) == ids(plain)
        assert loader.state_dict() == plain.state_dict()
        batches = iter(loader)
        assert batches._batches.peek() is not None
        assert ids(batches) == ids(plain)


def resume_within_an_epoch(loader):
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    list(slowly(batches))
    loader.load_state_dict(state)


def interleave(loader):
    return [ids(pair) for pair in slowly(zip(loader, loader, strict=False))]


@each(
    "between",
    {
        "nothing": lambda loader: None,
        "another epoch": lambda loader: loader.set_epoch(7),
        "the same epoch": lambda loader: loader.set_epoch(0),
        "a state": resume_within_an_epoch,
        "a break": lambda loader: ids(slowly(itertools.islice(loader, len(loader) - 1))),
        "two iterators": interleave,
    },
)
@each(
    "options",
    {
        "windows": {},
        "a rank": {"shard": (1, 2)},
        "rollover": {"last_batch": "rollover", "persistent_workers": True},
        "weights": {"weights": np.arange(ROWS) + 1.0, "batches_per_epoch": 5},
    },
)
def test_batches_and_states_are_those_of_a_loader_without_workers(table, between, options):
    def history(workers):
        with hr.Loader(table, 35, num_workers=workers, **WINDOWS, **options) as loader:
            return [(ids(slowly(loader)), between(loader), loader.state_dict()) for _ in range(2)]

    assert history(2) == history(0)


def test_random_crops_that_were_made_early_are_the_same():
    noise = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    PIL.Image.fromarray(noise).save(file := io.BytesIO(), "PNG")
    table = hr.from_arrow({"image": [file.getvalue()] * 12})
    table = table.with_fields(image=hr.Image(8, crop=hr.RandomCrop()))
    early, plain = (hr.Loader(table, 2, seed=0, num_workers=workers) for workers in (1, 0))
    for epoch in (0, 1, 5):
        for loader in (early, plain):
            loader.set_epoch(epoch)
        batches = slowly(early) if epoch else run_until_prepared(early)
        for ours, theirs in zip(batches, plain, strict=True):
            np.testing.assert_array_equal(ours["image"], theirs["image"])


@pytest.mark.parametrize("seed", [None, 0])
def test_a_transform_runs_only_for_batches_that_are_delivered(table, seed):
    calls = []
    table = table.with_transform(lambda batch: calls.append(1) or batch)
    with hr.Loader(table, 50, shuffle=True, seed=seed, num_workers=2) as loader:
        assert [len(ids(slowly(loader))) for _ in range(2)] == [ROWS] * 2
    assert len(calls) == 2 * len(loader)


def test_a_map_runs_once_for_each_row_of_each_epoch(table):
    counts = []
    table = table.map(lambda batch: counts.append(len(batch)) or {"y": batch["id"]})
    with hr.Loader(table, 50, shuffle=True, num_workers=2) as loader:
        counts.clear()
        for _ in range(2):
            ids(slowly(loader))
    assert sum(counts) == 2 * ROWS


def test_a_file_that_changes_between_epochs_is_an_error(table, tmp_path):
    with hr.Loader(table, 50, num_workers=1) as loader:
        run_until_prepared(loader)
        os.utime(write(tmp_path / "part-000.parquet", numbered(500, 600), 10), (1, 1))
        with pytest.raises(hr.DataError, match=r"part-000\.parquet has changed"):
            next(iter(loader))


def test_images_that_change_between_epochs_are_all_new(tmp_path):
    def paint(shade):
        for number in range(12):
            PIL.Image.new("L", (4, 4), shade).save(tmp_path / f"{number}.png")

    paint(0)
    with hr.Loader(hr.read_images(tmp_path).with_fields(image=hr.Image(4)), 2) as loader:
        assert not any(batch["image"].any() for batch in slowly(loader))
        paint(255)
        assert all(batch["image"].all() for batch in loader)


def test_close_frees_what_was_kept(table):
    loader, before = hr.Loader(table, 50, num_workers=2), pa.total_allocated_bytes()
    ids(slowly(loader))
    assert pa.total_allocated_bytes() > before
    loader.close()
    assert pa.total_allocated_bytes() <= before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_both_get_the_next_epoch(table):
    plain = hr.Loader(table, 50, num_workers=0, **WINDOWS)
    expected = [ids(plain) for _ in range(2)][1]
    with hr.Loader(table, 50, num_workers=1, **WINDOWS) as loader:
        run_until_prepared(loader)
        if (pid := os.fork()) == 0:
            try:
                os._exit(ids(loader) != expected)
            finally:
                os._exit(2)
        assert ids(loader) == expected
        assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize("is_mixture", [False, True])
def test_short_epochs_continue_in_the_chunks_of_their_window(table, is_mixture, monkeypatch):
    monkeypatch.setattr("headrace._table.ordering.WINDOW_BYTES", 0)  # a window has 8 chunks
    dataset = hr.mix({"a": table}) if is_mixture else table
    reads = watch_reads(monkeypatch)
    loader = hr.Loader(dataset, 5, shuffle=True, seed=0, batches_per_epoch=2, num_workers=0)
    assert sorted(row for _ in range(40) for row in ids(loader)) == list(range(ROWS))
    assert sorted(reads) == list(range(40))


def test_pyarrow_is_told_to_return_the_memory_of_freed_chunks(table, monkeypatch):
    held = []  # at each release
    pool = types.SimpleNamespace(release_unused=lambda: held.append(pa.total_allocated_bytes()))
    monkeypatch.setattr(arrow_memory, "SECONDS_BETWEEN_RELEASES", 1e6)
    monkeypatch.setattr(pa, "default_memory_pool", lambda: pool)
    loader = hr.Loader(table, 50, num_workers=2)
    assert ids(loader) == ids(loader)
    assert len(held) == 1  # not after an epoch that follows at once
    loader.close()
    assert held[1] < held[0]

    del loader
    held.clear()
    loader = hr.Loader(table, 50, num_workers=2)
    for _ in loader:
        break
    assert len(held) == 1
    del loader
    assert held[1] < held[0]
