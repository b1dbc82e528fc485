"""DataFrames that are given straight to a loader, which frameworks then rebuild."""

import lightning
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from accelerate import Accelerator
from lightning.fabric.utilities.data import _replace_dunder_methods
from lightning.pytorch.utilities.data import _update_dataloader
from torch.utils import data

import headrace as hr

COLUMNS = {"x": np.arange(12), "w": np.arange(12) / 2}

each_frame = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])


def rows(loader):
    return [batch["x"].tolist() for batch in loader]


def loader_of(dataset):
    return hr.DataLoader(dataset, 3, weights="w", seed=1)


def test_a_polars_frame_is_a_table_unless_pytorch_can_load_it_too():
    frame = pl.DataFrame(COLUMNS)
    assert rows(loader_of(frame)) == rows(loader_of(hr.from_arrow(COLUMNS)))
    assert rows(hr.Loader(frame, 12)) == [list(range(12))]
    for options in ({"batch_size": 5, "collate_fn": pl.concat}, {"batch_size": None}):
        ours, theirs = (kind(frame, **options) for kind in (hr.DataLoader, data.DataLoader))
        assert all(a.equals(b) for a, b in zip(ours, theirs, strict=True))


@each_frame
def test_accelerate_rebuilds_the_loader_of_a_frame(make):
    prepared = Accelerator(cpu=True).prepare(loader_of(make(COLUMNS)))
    assert rows(prepared) == rows(loader_of(hr.from_arrow(COLUMNS)))


def test_a_transform_stays_seeded_under_accelerate():
    def loader():
        table = hr.from_arrow(COLUMNS).with_transform(lambda _: {"x": torch.rand(2)})
        return hr.DataLoader(table, 3, seed=1, num_workers=2)

    assert rows(Accelerator(cpu=True).prepare(loader())) == rows(loader())


@each_frame
@pytest.mark.parametrize("is_in_hook", [False, True])
def test_lightning_rebuilds_the_loader_of_a_frame_for_a_rank(make, is_in_hook):
    loader = loader_of(make(COLUMNS))
    if is_in_hook:
        with _replace_dunder_methods(data.DataLoader, "dataset"):
            loader = loader_of(make(COLUMNS))
    sampler = lightning.fabric.utilities.distributed.DistributedSamplerWrapper(
        loader.sampler, num_replicas=2, rank=1
    )
    expected = hr.DataLoader(hr.from_arrow(COLUMNS), 3, weights="w", seed=1, shard=(1, 2))
    assert rows(_update_dataloader(loader, sampler)) == rows(expected)


@each_frame
def test_a_flat_map_may_return_a_frame(make):
    table = hr.from_arrow(COLUMNS).flat_map(lambda _: make({"x": [1, 2], "text": ["a", "b" * 20]}))
    assert list(table) == [{"x": 1, "text": "a"}, {"x": 2, "text": "b" * 20}]
