"""Train one classifier with PyTorch's loader and with headrace's, and compare.

The data is scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak).
"""

import multiprocessing
import os
import signal
import sys
import time
import warnings
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn

import headrace

EPOCHS = 20


class Digits(torch.utils.data.Dataset[tuple[Any, int]]):
    def __init__(self) -> None:
        images, labels = load_digits(return_X_y=True)
        self.images = (images / 16).astype("float32")
        self.labels = labels.tolist()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.images[index], self.labels[index]


class TreacherousDigits(Digits):
    """Kills the first worker that comes to one of its rows, as running out of memory would."""

    def __init__(self) -> None:
        super().__init__()
        self.victims = multiprocessing.Semaphore(1)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        if index == 1000 and self.victims.acquire(block=False):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


def train(title: str, loader_class: Any, dataset: Digits) -> list[float]:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    loader = loader_class(dataset, batch_size=32, shuffle=True, num_workers=2)
    losses = []
    training = 0.0
    start = time.perf_counter()
    for _ in range(EPOCHS):
        for images, labels in loader:
            began = time.perf_counter()
            loss = nn.functional.cross_entropy(model(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            training += time.perf_counter() - began
    seconds = time.perf_counter() - start
    print(
        f"{title:28} loss {losses[0]:.4f} -> {losses[-1]:.6f}"
        f"{EPOCHS * len(dataset) / seconds:10,.0f} rows/s"
        f"{seconds - training:7.2f} s spent waiting for batches"
    )
    return losses


def main() -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "This DataLoader will create")
    warnings.showwarning = lambda message, *_: print(f"  warning: {message}")
    print(f"{EPOCHS} epochs over {len(Digits()):,} digits, in batches of 32, with 2 workers\n")
    theirs = train("torch.utils.data.DataLoader", torch.utils.data.DataLoader, Digits())
    ours = train("headrace.DataLoader", headrace.DataLoader, Digits())
    print("\nAgain, and a worker is killed in the middle of the first epoch:")
    bereaved = train("headrace.DataLoader", headrace.DataLoader, TreacherousDigits())
    if not theirs == ours == bereaved:
        sys.exit("\nThe losses differ.")
    print(f"\nAll {len(theirs):,} losses are identical in the three runs.")


if __name__ == "__main__":
    main()
