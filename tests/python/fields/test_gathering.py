"""A TensorDataset, or a Subset of one, is gathered in C, and gives torch's batches all the same."""

import cProfile

import numpy as np
import pytest
import torch
from torch.utils import data

import headrace as hr
from support import LARGE, SMALL, TORCH_DTYPES, assert_same, each, random_tensor


class Doubling(data.TensorDataset):
    def __getitem__(self, index):
        return tuple(2 * part for part in super().__getitem__(index))


def table(width=SMALL):
    return data.TensorDataset(random_tensor(torch.float32, (12, width), 0), torch.arange(12))


TABLES = {
    "plain": table(),
    "large rows": table(LARGE),
    "every dtype": data.TensorDataset(*(random_tensor(d, (12, 3), 0) for d in TORCH_DTYPES)),
    "every stride": data.TensorDataset(
        torch.rand(5, 4, 12).permute(2, 0, 1),
        torch.rand(24, 6)[::2, 1::2],
        torch.rand(3).expand(12, 3),
        torch.rand(12, 0),
        torch.rand(12, 2, dtype=torch.complex64).conj(),
    ),
    "subclass": Doubling(torch.arange(12)),
    "subset": data.Subset(table(), [11, 0, 3, 3, 7, 2]),
    "subset from the end": data.Subset(table(), [-1, 2, -12, 5]),
    "subset by array": data.Subset(table(), np.uint8([9, 1, 4, 2])),
    "subset by tensor": data.Subset(table(), torch.tensor([9, 1, 4, 2])),
    "subset by pairs": data.Subset(table(), torch.tensor([[9, 1], [4, 2], [0, 0]])),
    "subset by single rows": data.Subset(table(), torch.tensor([[9], [4], [0]])),
    "subset by masks": data.Subset(table(), torch.eye(12, dtype=torch.bool)),
    "subset of subset": data.Subset(data.Subset(table(), range(2, 12, 2)), (4, 0, 1, 3)),
    "split": data.random_split(table(), [0.75, 0.25], torch.Generator().manual_seed(0))[0],
}


@each("dataset", TABLES)
def test_a_tensor_dataset_gives_torchs_batches(dataset, anywhere):
    def epoch(loader_type, **options):
        generator = torch.Generator().manual_seed(0)
        return list(loader_type(dataset, 5, shuffle=True, generator=generator, **options))

    assert_same(epoch(hr.DataLoader, **anywhere), epoch(data.DataLoader))


@pytest.mark.parametrize("row", [12, -13, 2**40])
def test_a_row_outside_of_a_tensor_dataset_is_an_index_error(row, anywhere):
    with pytest.raises(IndexError, match="out of bounds"):
        list(hr.DataLoader(table(), batch_sampler=[[0, row]], **anywhere))


def test_a_tensor_dataset_is_read_as_it_is_now():
    dataset = data.TensorDataset(torch.zeros(3))
    batches = iter(hr.DataLoader(dataset))
    assert next(batches)[0] == 0
    dataset.tensors[0].add_(1)
    assert next(batches)[0] == 1
    dataset.tensors = (torch.full((3,), 2),)
    assert next(batches)[0] == 2


@each("dataset", {name: TABLES[name] for name in ("plain", "subset", "split", "subset of subset")})
def test_a_tensor_dataset_is_gathered_without_a_call_for_each_row(dataset):
    profile = cProfile.Profile()
    assert profile.runcall(list, hr.DataLoader(dataset, 2))
    calls = {getattr(entry.code, "co_qualname", None) for entry in profile.getstats()}
    assert not calls & {"TensorDataset.__getitem__", "Subset.__getitem__", "Subset.__getitems__"}
