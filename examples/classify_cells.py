"""Train a cell-type classifier on an h5ad file, and name the type of each held-out cell.

The cells are 700 of the 68,000 blood cells that 10x Genomics published (Zheng et al., 2017), with
their labels, as they ship with scanpy.
"""

import importlib.util
from pathlib import Path

import torch
from torch import nn

import headrace as hr

PBMC = Path(importlib.util.find_spec("scanpy").origin).parent / "datasets/10x_pbmc68k_reduced.h5ad"
LABEL = "bulk_labels"
EPOCHS = 20


def train(cells: hr.Table) -> nn.Module:
    model = nn.Linear(len(cells.var), len(cells.categories(LABEL)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = hr.DataLoader(cells, batch_size=64, shuffle=True, seed=0, num_workers=2)
    for _ in range(EPOCHS):
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["X"]), batch[LABEL])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model


@torch.no_grad()
def predict(model: nn.Module, cells: hr.Table) -> dict[str, tuple[str, str]]:
    """Each cell's predicted type and its label, by the cell's id."""
    types = cells.categories(LABEL)
    results = {}
    for batch in hr.DataLoader(cells, batch_size=256):
        guesses = model(batch["X"]).argmax(dim=1)
        for cell, guess, label in zip(batch["obs_name"], guesses, batch[LABEL], strict=True):
            results[cell] = types[guess], types[label]
    return results


def main() -> None:
    torch.manual_seed(0)
    # This file's raw/X is normalised already. For counts, add
    # .with_fields(X=hr.Dense(normalize=10_000, log1p=True)).
    cells = hr.read_h5ad(PBMC, layer="raw/X", obs=[LABEL])
    training, held_out = cells.split([0.8, 0.2], seed=0)
    results = predict(train(training), held_out)

    print(f"{'cell':18}{'predicted':30}label")
    for cell, (guess, label) in list(results.items())[:10]:
        print(f"{cell:18}{guess:30}{label}")
    right = sum(guess == label for guess, label in results.values())
    print(f"\nAccuracy on {len(results)} held-out cells: {right / len(results):.1%}")


if __name__ == "__main__":
    main()
