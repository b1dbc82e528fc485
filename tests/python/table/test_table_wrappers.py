"""Tables behind PyTorch's Subset, random_split and ConcatDataset are batched as one table."""

import os
import pickle

import anndata
import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils import data
from torch.utils.data import ConcatDataset, Subset

import headrace as hr
from parquet_support import ids
from support import assert_same, each, outcomes, unchanged
from table_support import python_calls


def same_id(batch):
    return {"id": batch["id"]}


def make(first, end, *, lazy=False):
    rows = range(first, end)
    columns = {"id": rows, "ids": [[i] * (1 + i % 4) for i in rows]}
    whole = pa.table(columns | {"y": [f"class {i // 20}" for i in rows]})
    table = hr.from_arrow(pa.Table.from_batches(whole.to_batches(7)))
    return (table.map(same_id) if lazy else table).with_fields(ids=hr.Pad(-1), y=hr.Codes())


def split(dataset):
    return data.random_split(dataset, [0.7, 0.3], torch.Generator().manual_seed(0))


WRAPPERS = {
    "concat": lambda a, b: a + b,
    "split": lambda a, b: split(a + b)[0],
    "concat of splits": lambda a, b: ConcatDataset([*split(a), split(b)[1]]),
    "ranges": lambda a, b: Subset(Subset(a + b, range(59, -1, -2)), range(3, 25)),
    "from the end": lambda a, b: Subset(a + b, range(-9, 9)),
    "arrays": lambda a, b: Subset(Subset(a + b, torch.arange(20, 50)), np.int8([9, -1, 4, 4, 0])),
    "empty part": lambda a, b: ConcatDataset([Subset(a, []), b, Subset(a, (3, 1))]),
}


class Pair:
    """Two tables, and two lists that have their ids."""

    def __init__(self, wrap, *, lazy):
        self.tables = wrap(*(Subset(make(*r, lazy=lazy), range(30)) for r in [(0, 30), (30, 60)]))
        self.lists = wrap(*(Subset(list(range(*r)), range(30)) for r in [(0, 30), (30, 60)]))


@each("wrap", WRAPPERS)
@pytest.mark.parametrize("lazy", [False, True], ids=["resident", "lazy"])
@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "seed": 3}], ids=str)
def test_the_order_is_that_of_any_dataset_and_the_batches_are_a_tables(wrap, lazy, options):
    pair, whole = Pair(wrap, lazy=lazy), make(0, 60)
    torch.manual_seed(0)
    kind = hr.DataLoader if "seed" in options else data.DataLoader
    order = [batch.tolist() for batch in kind(pair.lists, 8, **options)]
    wanted = list(hr.DataLoader(whole, batch_sampler=order))
    for workers in ({}, {"num_workers": 2}):
        torch.manual_seed(0)
        assert_same(list(hr.DataLoader(pair.tables, 8, **options, **workers)), wanted)


@pytest.mark.parametrize("lazy", [False, True], ids=["resident", "lazy"])
def test_every_loader_pads_and_codes_the_rows_of_all_parts_together(lazy, anywhere):
    dataset, whole = ConcatDataset([make(0, 30, lazy=lazy), make(30, 60)]), make(0, 60)
    assert_same(list(hr.Loader(dataset, 25, **anywhere)), list(hr.Loader(whole, 25)))
    hr.install()
    try:
        installed = list(data.DataLoader(dataset, 25, num_workers=anywhere["num_workers"]))
    finally:
        hr.uninstall()
    assert_same(installed, list(hr.DataLoader(whole, 25)))


def test_the_users_dataset_stays_the_loaders_and_is_not_changed():
    dataset = split(ConcatDataset([make(0, 30), make(30, 60)]))[0]
    before = pickle.dumps(dataset)
    loader = hr.DataLoader(dataset, 8, shuffle=True, num_workers=2)
    assert len(ids(loader)) == len(dataset)
    assert loader.dataset is dataset
    assert pickle.dumps(dataset) == before


def test_no_python_runs_for_a_row():
    def calls(batch_size):
        dataset = ConcatDataset([*split(make(0, 60)), make(0, 60)])
        return python_calls(hr.DataLoader(dataset, batch_size, shuffle=True))

    assert calls(40) <= calls(1) + 2


def with_size_and_pid(batch):
    return {"size": len(batch["id"]), "pid": os.getpid(), "noise": torch.rand(())}


def test_a_transform_gets_the_whole_batch_in_processes_that_are_seeded_as_pytorchs():
    table = make(0, 30).with_transform(with_size_and_pid)

    def run():
        torch.manual_seed(0)
        return list(hr.DataLoader(ConcatDataset([table, table]), 25, num_workers=2))

    first, second = run(), run()
    assert [batch["size"] for batch in first] == [25, 25, 10]
    assert os.getpid() not in {batch["pid"] for batch in first}
    assert [batch["noise"] for batch in first] == [batch["noise"] for batch in second]


def negated(batch):
    return batch | {"id": -batch["id"]}


def test_tables_with_different_transforms_keep_them_and_share_categories(anywhere):
    one, two = make(0, 30).select(["id", "y"]), make(30, 60).select(["id", "y"])
    dataset = ConcatDataset([one.with_transform(unchanged), two.with_transform(negated)])
    (batch,) = hr.DataLoader(dataset, 60, **anywhere)
    assert batch["id"].tolist() == [*range(30), *range(-30, -60, -1)]
    assert batch["y"].tolist() == [row // 20 for row in range(60)]
    assert dataset.datasets[1].categories("y") == ["class 1", "class 2"]


def cells(genes, **options):
    whole = anndata.AnnData(np.float32([[1, 2]]), var={"var_names": ["a", "b"]})
    whole.obsm["pca"] = np.zeros((1, 3))
    return hr.read_anndata(whole, genes=list(genes), **options)


def packed(**options):
    return hr.from_arrow({"input_ids": [[1, 2, 3]]}).pack(4, **options)


@pytest.mark.parametrize(
    ("make_parts", "reason"),
    [
        (lambda: [cells("ab"), cells("ba")], "table 1 has other genes"),
        (lambda: [packed(), packed(shift=True)], "table 1 is packed with shift=True"),
        (lambda: [packed(flatten=True), packed()], "table 0 was packed with flatten=True"),
    ],
    ids=["genes", "shift", "flatten"],
)
def test_columns_that_mean_different_things_are_not_joined(make_parts, reason):
    with pytest.raises(hr.DataError, match=f"in the ConcatDataset, {reason}"):
        list(hr.DataLoader(Subset(ConcatDataset(make_parts()), [0, 1]), 2))


def test_genes_may_differ_if_no_column_of_the_batch_follows_their_order():
    ranks = [cells(genes).with_fields(X=hr.Ranks({"a": 5, "b": 6})) for genes in ("ab", "ba")]
    (batch,) = hr.DataLoader(ConcatDataset(ranks), 2)
    assert batch["X"].tolist() == [[6, 5], [6, 5]]
    embedded = [cells(genes, layer=None, obsm="pca") for genes in ("ab", "ba")]
    (batch,) = hr.DataLoader(ConcatDataset(embedded), 2)
    assert batch["pca"].shape == (2, 3)


def test_concat_says_what_it_got_in_place_of_a_list_of_tables():
    with pytest.raises(TypeError, match="but got one table"):
        hr.concat(packed())
    with pytest.raises(TypeError, match="item 1 has the type ConcatDataset"):
        hr.concat([packed(), ConcatDataset([packed()])])


def test_the_orders_options_may_name_columns():
    dataset = Subset(ConcatDataset([make(0, 30, lazy=True), make(30, 60)]), range(15, 60))
    weights = [1 / 5] * 5 + [1 / 20] * 40
    by_name, by_array = (hr.DataLoader(dataset, 9, seed=0, weights=each) for each in ("y", weights))
    assert ids(by_name) == ids(by_array)
    for batch in hr.Loader(dataset, bucket=hr.Bucket("ids", max_tokens=12)):
        assert batch["ids"].size <= 12


class Doubling(Subset):
    def __getitems__(self, indices):
        return [{"id": 2 * row["id"]} for row in super().__getitems__(indices)]


class Shortened(ConcatDataset):
    def __len__(self):
        return 3


class Named(Subset):
    name = "it overrides nothing"


def test_a_subclass_runs_its_own_methods_and_other_datasets_stay_ordinary():
    table = make(0, 30).select(["id"])
    assert ids(hr.DataLoader(Subset(Doubling(table, [5, 1]), [1, 0]), 2)) == [2, 10]
    assert ids(hr.DataLoader(Shortened([table, table]), 2)) == [0, 1, 2]
    assert ids(hr.DataLoader(ConcatDataset([table[:2], [{"id": 7}]]), 3)) == [0, 1, 7]
    wide = Named(ConcatDataset([make(0, 1), make(3, 4)]), [1, 0])
    assert next(iter(hr.DataLoader(wide, 2)))["ids"].shape == (2, 4)


def test_an_index_that_is_out_of_range_fails_only_its_batch(anywhere):
    results = outcomes(hr.DataLoader(Subset(make(0, 30), [1, 2, 30, 4, 5]), 2, **anywhere))
    assert isinstance(results.pop(1), IndexError)
    assert ids(results) == [1, 2, 5]


@pytest.mark.parametrize("lazy", [False, True], ids=["resident", "lazy"])
def test_without_workers_changes_take_effect_at_the_next_batch(lazy):
    subset = Subset(make(0, 30, lazy=lazy), list(range(8)))
    batches = iter(hr.DataLoader(subset, 2))
    seen = [next(batches)]
    subset.indices = list(range(10, 18))
    seen.append(next(batches))
    subset.indices[4] = 29
    seen.append(next(batches))
    subset.dataset = ConcatDataset([make(30, 40), make(40, 60)])
    assert ids([*seen, *batches]) == [0, 1, 12, 13, 29, 15, 46, 47]


def test_with_workers_changes_take_effect_at_the_next_epoch():
    subset = Subset(make(0, 30, lazy=True), [1, 2, 3])
    loader = hr.DataLoader(subset, 2, num_workers=2)
    assert ids(loader) == [1, 2, 3]
    subset.indices.reverse()
    assert ids(loader) == [3, 2, 1]
    subset.indices = [9]
    assert ids(loader) == [9]


def reverse_indices(_worker):
    data.get_worker_info().dataset.indices.reverse()


class Rotating(Subset):
    def set_epoch(self, epoch):
        self.indices = [epoch, epoch + 1]


def test_a_worker_sees_what_its_hooks_do_to_its_subset():
    subset = Subset(make(0, 30), [1, 2, 3])
    assert ids(hr.DataLoader(subset, 2, num_workers=1, worker_init_fn=reverse_indices)) == [3, 2, 1]
    loader = hr.DataLoader(Rotating(make(0, 30), [0, 1]), 2, num_workers=1, persistent_workers=True)
    for epoch in (0, 5):
        loader.set_epoch(epoch)
        assert ids(loader) == [epoch, epoch + 1]


@pytest.mark.parametrize("seed", [None, 1])
def test_a_state_is_that_of_any_dataset_of_the_same_length(seed):
    pair = Pair(WRAPPERS["split"], lazy=True)
    plain = hr.DataLoader(pair.lists, 8, shuffle=True, seed=seed)
    batches = iter(plain)
    next(batches)
    loader = hr.DataLoader(pair.tables, 8, shuffle=True, seed=seed, num_workers=2)
    loader.load_state_dict(plain.state_dict())
    assert ids(loader) == torch.cat(list(batches)).tolist()
