"""The datasets that the benchmark loads. In each, a different cost decides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset, TensorDataset


@dataclass
class Workload:
    dataset: Any
    options: dict[str, Any]
    our_options: dict[str, Any] = field(default_factory=dict)


class Records(Dataset[dict[str, Any]]):
    def __init__(self, rows: int) -> None:
        generator = np.random.default_rng(0)
        self.tokens = generator.integers(0, 30_000, (rows, 128))
        self.features = generator.random((rows, 32), dtype=np.float32)

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, i: int) -> dict[str, Any]:
        return {"tokens": self.tokens[i], "features": self.features[i], "label": i, "weight": 0.5}


class Repeated(Dataset[tuple[torch.Tensor, int]]):
    def __init__(self, samples: list[torch.Tensor], rows: int) -> None:
        self.samples = samples
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
        return self.samples[i % len(self.samples)], i


class Sums(Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 4_000

    def __getitem__(self, i: int) -> tuple[torch.Tensor, int]:
        return torch.full((256,), float(sum(range(50_000)))), i


def pad(samples: Sequence[tuple[torch.Tensor, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    sequences, labels = zip(*samples, strict=True)
    return pad_sequence(list(sequences), batch_first=True), torch.tensor(labels)


def records() -> Workload:
    """Small dicts: the cost of a batch."""
    return Workload(Records(100_000), {"batch_size": 32})


def frames() -> Workload:
    """Batches of 38 MB: the cost of a byte."""
    return Workload(Repeated(list(torch.rand(128, 3, 224, 224)), 12_800), {"batch_size": 64})


def ragged() -> Workload:
    """The user's own collate_fn, in both loaders."""
    lengths = np.random.default_rng(0).integers(16, 256, 1024)
    samples = [torch.arange(int(length)) for length in lengths]
    return Workload(Repeated(samples, 100_000), {"batch_size": 64, "collate_fn": pad})


def padded() -> Workload:
    """The same, but headrace pads with its own collate."""
    import headrace as hr

    workload = ragged()
    workload.our_options = {"collate_fn": hr.collate((hr.Pad(0), None))}
    return workload


def tensors() -> Workload:
    """A TensorDataset."""
    dataset = TensorDataset(torch.rand(300_000, 32), torch.arange(300_000))
    return Workload(dataset, {"batch_size": 256})


def busy() -> Workload:
    """About half a millisecond of Python for each sample: the dataset's own cost."""
    return Workload(Sums(), {"batch_size": 32})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make for make in (records, frames, ragged, padded, tensors, busy)
}
