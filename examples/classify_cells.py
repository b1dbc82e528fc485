"""Train a small Geneformer-style model to tell cell types, and name the type of each held-out cell.

    python classify_cells.py atlas.zarr cell_type

The first argument is anything that hr.read_anndata reads. Without arguments it reads 700 of the
68,000 blood cells that 10x Genomics published (Zheng et al., 2017), with their labels, as they ship
with scanpy.
"""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch
from transformers import BertConfig, BertForSequenceClassification

import headrace as hr

PBMC = Path(importlib.util.find_spec("scanpy").origin).parent / "datasets/10x_pbmc68k_reduced.h5ad"
PAD, CLS, FIRST_GENE = 0, 1, 2
MAX_LENGTH = 96
MEDIAN_CELLS = 10_000
EPOCHS = 12


def find_medians(cells: hr.Table) -> np.ndarray:
    """Each gene's median where it is not zero, in a sample of cells, or NaN if it always is."""
    sample = np.linspace(0, len(cells) - 1, min(len(cells), MEDIAN_CELLS), dtype=int)
    normalised = cells.take(sample).with_fields(X=hr.Sparse(normalize=1e4))
    matrix = scipy.sparse.vstack([batch["X"] for batch in hr.Loader(normalised, 1024)]).tocsc()
    matrix.eliminate_zeros()
    by_gene = np.split(matrix.data, matrix.indptr[1:-1])
    return np.array([np.median(values) if len(values) else np.nan for values in by_gene])


def train(cells: hr.Table, label: str, epochs: int) -> BertForSequenceClassification:
    config = BertConfig(
        vocab_size=FIRST_GENE + len(cells.var),
        max_position_embeddings=MAX_LENGTH,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        attention_probs_dropout_prob=0,
        num_labels=len(cells.categories(label)),
    )
    model = BertForSequenceClassification(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    loader = hr.DataLoader(cells, batch_size=32, shuffle=True, seed=0, num_workers=2)
    for _ in range(epochs):
        for batch in loader:
            loss = model(batch["X"], batch["attention_mask"], labels=batch[label]).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model.eval()


@torch.no_grad()
def predict(model: torch.nn.Module, cells: hr.Table, label: str) -> list[tuple[str, str, str]]:
    """Each cell's id, its predicted type and its label."""
    types = cells.categories(label)
    results = []
    for batch in hr.DataLoader(cells, batch_size=256):
        guesses = model(batch["X"], batch["attention_mask"]).logits.argmax(dim=1)
        for cell, guess, code in zip(batch["obs_name"], guesses, batch[label], strict=True):
            results.append((cell, types[guess], types[code]))
    return results


def main(source: Any, label: str, layer: str = "X", epochs: int = EPOCHS) -> None:
    torch.manual_seed(0)
    cells = hr.read_anndata(source, layer, obs=[label])
    training, held_out = cells.split([0.8, 0.2], seed=0)
    medians = find_medians(training)
    tokens = np.where(np.isnan(medians), -1, FIRST_GENE + np.arange(len(medians)))
    ranks = hr.Ranks(tokens, scale=medians, max_length=MAX_LENGTH, pad=PAD, cls=CLS)
    model = train(training.with_fields(X=ranks), label, epochs)
    results = predict(model, held_out.with_fields(X=ranks), label)

    print(f"{'cell':18}{'predicted':30}label")
    for cell, guess, known in results[:10]:
        print(f"{cell:18}{guess:30}{known}")
    right = sum(guess == known for _, guess, known in results)
    print(f"\nAccuracy on {len(results)} held-out cells: {right / len(results):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:] or [PBMC, "bulk_labels", "raw/X"])
