"""Train scVI with a batch covariate, and write its latent space in the order of the cells.

    python train_scvi.py atlas.zarr dataset_id assay

The first argument is anything that hr.read_anndata reads, and X must hold counts. Each combination
of the obs columns after it is one of scVI's batches. The result is obsm["X_scVI"] of latent.h5ad.

Without arguments it reads the blood cells that ship with scanpy (10x Genomics; Zheng et al., 2017).
They are of one donor, so their phase of the cell cycle stands in for a covariate.
"""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import anndata
import lightning
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import scvi
import torch

import headrace as hr

PBMC = Path(importlib.util.find_spec("scanpy").origin).parent / "datasets/10x_pbmc68k_reduced.h5ad"
EPOCHS = 30


def as_scvi_batch(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    codes = batch["batch"][:, None]
    return {"X": batch["X"], "batch": codes, "labels": torch.zeros_like(codes)}


class CellDataModule(lightning.LightningDataModule):
    """Gives scvi-tools a table that has counts in "X", and the covariate's codes in "batch"."""

    def __init__(self, cells: hr.Table, batch_size: int = 128, num_workers: int = 2) -> None:
        super().__init__()
        self.cells = cells.select(["X", "batch"]).with_transform(as_scvi_batch)
        self.options = {"batch_size": batch_size, "num_workers": num_workers}
        self.n_obs = self.n_train = len(cells)
        genes, n_batch = cells.var.index.to_numpy(), len(cells.categories("batch"))
        self.registry = {
            "model_name": "SCVI",
            "setup_args": {"size_factor_key": None},
            "field_registries": {
                "X": {
                    "state_registry": {"column_names": genes},
                    "summary_stats": {"n_vars": len(genes), "n_cells": len(cells)},
                },
                "batch": {"summary_stats": {"n_batch": n_batch}},
                "labels": {"summary_stats": {"n_labels": 1}},
                "extra_categorical_covs": {"state_registry": {}, "summary_stats": {}},
            },
        }

    def train_dataloader(self) -> hr.DataLoader:
        is_last_alone = self.n_obs % self.options["batch_size"] == 1  # BatchNorm needs two cells
        return hr.DataLoader(self.cells, shuffle=True, drop_last=is_last_alone, **self.options)

    def inference_dataloader(self) -> hr.DataLoader:
        """Every cell once, in the table's order."""
        return hr.DataLoader(self.cells, **self.options)


def with_covariate(cells: hr.Table, columns: list[str]) -> hr.Table:
    """Adds "batch", with a code for each combination that occurs. The matrix is not read."""
    texts = [column.cast(pa.string()) for column in pa.table(cells.select(columns)).columns]
    joined = pc.binary_join_element_wise(*texts, " / ", null_handling="replace")
    return cells.with_columns(batch=joined).with_fields(batch=hr.Codes())


def sample_cells() -> anndata.AnnData:
    """The file has only normalised logarithms, from which this recovers the counts."""
    cells = anndata.read_h5ad(PBMC).raw.to_adata()
    counts = np.expm1(cells.X.toarray()) * cells.obs[["n_counts"]].to_numpy() / 1e4
    cells.X = scipy.sparse.csr_matrix(counts.round())
    return cells


def main(source: Any, *columns: str, epochs: int = EPOCHS) -> scvi.model.SCVI:
    torch.manual_seed(0)
    cells = with_covariate(hr.read_anndata(source, obs=columns), list(columns))
    data = CellDataModule(cells)
    model = scvi.model.SCVI(registry=data.registry, gene_likelihood="nb")
    model.train(max_epochs=epochs, datamodule=data, enable_progress_bar=False)
    first, *_, last = model.history["elbo_train"]["elbo_train"]
    print(f"{model.module.n_batch} batches; the loss fell from {first:.0f} to {last:.0f}")

    latent = model.get_latent_representation(dataloader=data.inference_dataloader())
    obs = pa.table(cells.select(["obs_name", *columns])).to_pandas().set_index("obs_name")
    anndata.AnnData(obs=obs, obsm={"X_scVI": latent}).write_h5ad("latent.h5ad")
    return model


if __name__ == "__main__":
    if len(sys.argv) == 2:
        sys.exit("name at least one obs column after the path")
    main(*sys.argv[1:] or [sample_cells(), "phase"])
