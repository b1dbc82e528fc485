"""Tables in the loaders: those in memory, and those whose chunks are loaded as they are needed."""

import os
import pickle
import threading

import numpy as np
import pyarrow as pa
import pytest
import torch
import torch.utils.data

import headrace as hr
from parquet_support import ids
from processes import Death
from support import assert_same, each, outcomes, unchanged, wait_until
from table_support import (
    ALL,
    CHUNK,
    ORDERS,
    ROWS,
    WORKERS,
    OwnError,
    Reads,
    batches_of,
    fail,
    in_memory,
    python_calls,
    same_id,
)

pytestmark = pytest.mark.usefixtures("chunks_count_as_large")


@pytest.fixture(params=["resident", "mapped"])
def table(request):
    return in_memory() if request.param == "resident" else in_memory().map(same_id)


def where(batch):
    return batch | {"where": [(os.getpid(), threading.get_ident())] * len(batch["id"])}


@each("workers", WORKERS)
@pytest.mark.parametrize("kind", [hr.Loader, hr.DataLoader])
def test_all_workers_give_the_same_batches(table, kind, workers):
    ours = kind(table, 64, shuffle=True, seed=1, **workers)
    inline = kind(table, 64, shuffle=True, seed=1, num_workers=0)
    epochs = [list(ours), list(ours)]
    assert_same(epochs, [list(inline), list(inline)])
    assert ALL == sorted(ids(epochs[0])) != ids(epochs[0]) != ids(epochs[1])
    assert type(epochs[0][0]["id"]) is (np.ndarray if kind is hr.Loader else torch.Tensor)


def test_spawned_workers_give_the_same_batches():
    table = in_memory().take(range(300)).map(lambda batch: {"y": batch["id"]})
    loader = hr.Loader(table, 64, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(loader), list(hr.Loader(table, 64)))


@pytest.mark.parametrize("kind", [hr.Loader, hr.DataLoader])
def test_a_transform_runs_in_the_worker_which_is_a_thread_by_default(table, kind):
    def places(**options):
        loader = kind(table.with_transform(where), 100, **options)
        return {tuple(batch["where"][0]) for batch in loader}

    here = (os.getpid(), threading.get_ident())
    assert places(num_workers=0) == {here}
    assert all(pid == here[0] and thread != here[1] for pid, thread in places(num_workers=2))
    for options in ({"threads": False}, {"multiprocessing_context": "fork"}):
        assert all(pid != here[0] for pid, _ in places(num_workers=1, **options))


@pytest.mark.parametrize("kind", [hr.Loader, hr.DataLoader])
def test_no_python_runs_for_a_row(table, kind):
    def calls(batch_size):
        return python_calls(kind(table, batch_size, num_workers=0))

    assert calls(10) <= calls(1) + 2


def test_a_collate_function_gets_the_rows(table, anywhere):
    loader = hr.Loader(table, 300, shuffle=True, seed=2, collate_fn=unchanged, **anywhere)
    rows = [row for batch in loader for row in batch]
    assert [row["id"] for row in rows] == ids(hr.Loader(table, 300, shuffle=True, seed=2))
    assert all(row["tokens"][0] == row["id"] for row in rows)


@pytest.mark.parametrize("kind", [hr.Loader, hr.DataLoader])
def test_without_a_batch_size_rows_come_alone(table, kind, anywhere):
    rows = list(kind(table.take(range(50)), None, **anywhere))
    assert [int(row["id"]) for row in rows] == list(range(50))
    assert rows[1]["tokens"].tolist() == [1] * 8


def test_samplers_choose_the_rows(table, anywhere):
    loader = hr.DataLoader(table, 2, sampler=[799, 3, -1, np.int32(400), 3], **anywhere)
    assert batches_of(loader) == [[799, 3], [799, 400], [3]]
    chosen = [[5, 700], torch.tensor([1]), [ROWS], (2, 2)]
    results = outcomes(hr.DataLoader(table, batch_sampler=chosen, **anywhere))
    assert isinstance(results.pop(2), IndexError)
    assert batches_of(results) == [[5, 700], [1], [2, 2]]


def test_a_distributed_sampler_becomes_a_shard_and_a_subset_is_a_dataset(table):
    sampler = torch.utils.data.DistributedSampler(table, 2, 1, shuffle=False)
    assert ids(hr.DataLoader(table, 50, sampler=sampler)) == ALL[400:]
    assert ids(hr.DataLoader(torch.utils.data.Subset(table, [9, 500]), 2)) == [9, 500]


def test_pytorchs_own_loader_forks_even_while_a_chunk_is_being_read():
    parent, go = os.getpid(), threading.Event()
    reads = Reads(3, lambda: os.getpid() != parent or go.wait(60))
    reader = threading.Thread(target=reads.table.__getitem__, args=[3 * CHUNK])
    reader.start()
    try:
        wait_until(lambda: 3 in reads.numbers)
        loader = torch.utils.data.DataLoader(reads.table, 100, num_workers=2, timeout=30)
        assert ids(loader) == ALL
    finally:
        go.set()
        reader.join()


def test_pytorchs_own_loader_gives_the_same_batches_when_it_forks(table):
    theirs = torch.utils.data.DataLoader(table, 100, num_workers=2, timeout=30)
    assert_same(list(theirs), list(hr.DataLoader(table, 100)))


def test_pytorchs_own_loader_can_spawn():
    table = in_memory().map(same_id)
    loader = torch.utils.data.DataLoader(table, 400, num_workers=1, multiprocessing_context="spawn")
    assert_same(list(loader), list(hr.DataLoader(table, 400)))


def fail_at_200(batch):
    return fail() if 200 in batch["id"] else batch


def test_a_transforms_exception_keeps_its_type_and_its_turn(table, anywhere):
    results = outcomes(hr.Loader(table.with_transform(fail_at_200), 100, **anywhere))
    assert type(results.pop(2)) is OwnError
    assert ids(results) == ALL[:200] + ALL[300:]


@pytest.mark.parametrize("transform", [None, unchanged])
@pytest.mark.parametrize("output", ["numpy", "torch", "arrow"])
def test_large_batches_can_be_kept(table, anywhere, output, transform):
    wide = np.repeat(np.arange(ROWS, dtype=np.float32)[:, None], 256, axis=1)
    table = table.with_columns(wide=wide).with_transform(transform)
    with hr.Loader(table, 50, output=output, **anywhere) as loader:
        kept = list(loader)
    del loader
    columns = [b["wide"].flatten() if output == "arrow" else b["wide"].ravel() for b in kept]
    assert np.array_equal(np.concatenate(columns), wide.ravel())


def test_what_a_transform_keeps_for_itself_is_never_overwritten(table):
    kept = []
    table = table.with_columns(wide=np.tile(np.arange(ROWS)[:, None], 256))
    loader = hr.Loader(
        table.with_transform(lambda b: kept.append(b["wide"]) or 0), 50, num_workers=1
    )
    assert list(loader) == [0] * 16
    assert np.concatenate(kept)[:, -1].tolist() == ALL


def test_arrow_output_is_record_batches(table, anywhere):
    table = table.with_fields(tokens=None, label=None)
    batches = list(hr.Loader(table, 300, output="arrow", **anywhere))
    assert {type(batch) for batch in batches} == {pa.RecordBatch}
    assert pa.Table.from_batches(batches).to_pylist() == pa.table(table).to_pylist()


def test_a_bad_row_can_be_skipped(table, anywhere):
    table = table.with_columns(y=[None if row == 70 else row for row in ALL])
    with pytest.raises(hr.DataError, match=r"'y'"):
        list(hr.Loader(table, 100, **anywhere))
    for transform in (None, unchanged):
        loader = hr.Loader(table.with_transform(transform), 100, on_error="skip", **anywhere)
        assert ids(loader) == ALL[:70] + ALL[71:]
        assert loader.stats().skipped == [70]


def test_a_worker_process_that_dies_is_replaced(table, tmp_path):
    death = Death(tmp_path)
    table = table.with_transform(lambda batch: death() or batch)
    with pytest.warns(RuntimeWarning, match="SIGKILL"):
        assert ids(hr.Loader(table, 100, num_workers=1, threads=False)) == ALL


@each("order", ORDERS)
def test_a_state_resumes_with_other_workers(table, order):
    def loader(**workers):
        return hr.DataLoader(table, 30, seed=5, **order, **workers)

    whole = loader()
    expected = batches_of(whole) + batches_of(whole)
    first = loader(num_workers=2)
    batches = iter(first)
    found = [next(batches)["id"].tolist() for _ in range(7)]
    second = loader(num_workers=3)
    second.load_state_dict(pickle.loads(pickle.dumps(first.state_dict())))
    assert found + batches_of(second) + batches_of(second) == expected


@each("order", {name: ORDERS[name] for name in ("in turn", "shuffle", "blocks", "budget")})
def test_ranks_share_the_rows_out_and_resume_as_more_ranks(table, order):
    def loader(*shard):
        return hr.Loader(table, 30, seed=5, shard=shard, num_workers=1, **order)

    seen, steps = [], set()
    for old in (loader(0, 2), loader(1, 2)):
        batches = iter(old)
        seen += ids(next(batches) for _ in range(4))
    for rank in range(3):
        new = loader(rank, 3)
        new.load_state_dict(old.state_dict())
        rest = list(new)
        seen += ids(rest)
        steps.add(len(rest))
    assert (sorted(seen), len(steps)) == (ALL, 1)


def test_the_last_batch_and_the_epochs_length_follow_their_options(table):
    def epochs(name):
        loader = hr.Loader(table, 30, seed=1, **ORDERS[name])
        return [ids(loader) for _ in range(3)]

    assert [len(set(epoch)) for epoch in epochs("drop")] == [780] * 3
    for name in ("rollover", "fixed length"):
        rows = [row for epoch in epochs(name) for row in epoch]
        assert sorted(rows[:ROWS]) == sorted(rows[ROWS : 2 * ROWS]) == ALL


def test_a_budget_by_column_counts_the_padding_that_its_field_adds(table):
    table = table.with_fields(tokens=hr.Pad(-1, multiple_of=4, max_length=10))
    batches = list(hr.Loader(table, shuffle=True, seed=1, bucket=hr.Bucket("tokens", 96)))
    assert sorted(ids(batches)) == ALL
    assert max(batch["tokens"].size for batch in batches) == 96
    assert len(batches) < 1.2 * ROWS * 8.4 / 96


def test_weights_by_column_balance_the_classes_of_the_rows_that_are_left(table):
    table = table.filter([row % 20 != 0 for row in ALL])
    loader = hr.Loader(table, 190, seed=1, weights="label")
    rows = np.array([ids(loader) for _ in range(4)])
    assert 0.46 < np.mean(rows % 10 == 0) < 0.54


@pytest.mark.parametrize("kind", [pa.float16(), pa.float64(), pa.decimal128(3, 1)], ids=str)
def test_a_column_of_fractions_holds_the_weights(table, kind):
    weights = np.arange(ROWS) % 4 / 2
    table = table.with_columns(w=pa.array(weights).cast(kind))
    by_name, by_array = (hr.Loader(table, 100, seed=1, weights=w) for w in ("w", weights))
    assert ids(by_name) == ids(by_array)


def test_integers_are_classes_and_so_are_floats_with_codes(table):
    labels = np.arange(ROWS) % 10 == 0
    table = table.with_columns(i=labels * 5, f=labels * 1.0).with_fields(f=hr.Codes())
    drawn = [ids(hr.Loader(table, 100, seed=1, weights=name)) for name in ("label", "i", "f")]
    assert drawn[0] == drawn[1] == drawn[2]


@pytest.mark.parametrize("weight", [None, np.nan, -0.5, np.inf])
def test_a_bad_weight_is_named_with_its_row_unless_that_is_left_out(table, weight):
    table = table.with_columns(w=[weight if row == 70 else 1.0 for row in ALL])
    with pytest.raises(hr.DataError, match=f"'w' has {weight or 'a null'} in row 60,"):
        hr.Loader(table.take(ALL[10:]), weights="w")
    assert len(ids(hr.Loader(table.take(ALL[71:]), 100, weights="w"))) == ROWS - 71


@each(
    "order",
    {
        "no column": {"weights": "no"},
        "no classes": {"weights": "tokens"},
        "no bucket column": {"bucket": hr.Bucket("no")},
        "no lengths": {"bucket": hr.Bucket("x")},
    },
)
def test_a_column_that_cannot_order_the_rows_is_refused_by_name(table, order):
    with pytest.raises(ValueError, match=r"column '(no|tokens|x)'"):
        hr.Loader(table.with_columns(x=np.ones(ROWS, bool)), 4, **order)


@each("order", {name: order for name, order in ORDERS.items() if name != "fixed length"})
def test_no_rows_give_no_batches(table, order):
    assert list(hr.Loader(table.take([]), 4, **order)) == []


def test_one_row_is_enough_for_many_workers(table):
    assert ids(hr.Loader(table.take([7]), 4, shuffle=True, num_workers=5)) == [7]
