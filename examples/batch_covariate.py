"""Make one batch covariate of several obs columns, and condition an autoencoder on it.

    python batch_covariate.py atlas.h5ad dataset_id assay donor_id

Without arguments it reads the blood cells that ship with scanpy (10x Genomics; Zheng et al., 2017).
They are of one donor, so two other columns stand in.
"""

import importlib.util
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import nn

import headrace as hr

EPOCHS = 5
LATENT = 10


def with_covariate(cells: hr.Table, columns: list[str]) -> hr.Table:
    """Adds "covariate", with a code for each combination that occurs. The matrix is not read."""
    obs = pa.table(cells.select(columns))
    texts = [column.cast(pa.string()) for column in obs.columns]
    joined = pc.binary_join_element_wise(*texts, " / ", null_handling="replace")
    return cells.with_columns(covariate=joined).with_fields(covariate=hr.Codes())


class Autoencoder(nn.Module):
    """The decoder is told the covariate, so that the latent code need not carry it."""

    def __init__(self, genes: int, covariates: int) -> None:
        super().__init__()
        self.encode = nn.Linear(genes, LATENT)
        self.embed = nn.Embedding(covariates, LATENT)
        self.decode = nn.Linear(2 * LATENT, genes)

    def forward(self, values: torch.Tensor, covariate: torch.Tensor) -> torch.Tensor:
        return self.decode(torch.cat([self.encode(values), self.embed(covariate)], dim=1))


def main(path: str | Path, *columns: str) -> None:
    torch.manual_seed(0)
    cells = with_covariate(hr.read_h5ad(path, obs=columns), list(columns))
    names = cells.categories("covariate")
    print(f"{len(names)} combinations of {', '.join(columns)}; code 0 is '{names[0]}'")

    model = Autoencoder(len(cells.var), len(names))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    loader = hr.DataLoader(cells, batch_size=64, shuffle=True, seed=0, num_workers=2)
    for epoch in range(EPOCHS):
        total = 0.0
        for batch in loader:
            loss = nn.functional.mse_loss(model(batch["X"], batch["covariate"]), batch["X"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(*sys.argv[1:])
    else:
        scanpy = Path(importlib.util.find_spec("scanpy").origin).parent
        main(scanpy / "datasets/10x_pbmc68k_reduced.h5ad", "phase", "louvain")
