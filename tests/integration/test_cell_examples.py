"""The single-cell examples, on real cells, with the real scvi-tools and transformers."""

import re
import runpy
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier

import headrace as hr

EXAMPLES = Path(__file__).parents[2] / "examples"

# scanpy's file is of an old vintage, of which anndata warns.
pytestmark = pytest.mark.filterwarnings("ignore:::anndata")


def example(name, run_name=None):
    return runpy.run_path(str(EXAMPLES / name), run_name=run_name)


@pytest.fixture(autouse=True)
def _in_a_folder_and_on_one_thread(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["example.py"])
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def train_scvi():
    return example("train_scvi.py")


@pytest.fixture(scope="module")
def adata(train_scvi):
    return train_scvi["sample_cells"]()


def test_the_classifier_is_right_about_most_held_out_cells_and_names_them(adata, capsys):
    example("classify_cells.py", "__main__")
    _, *rows, _, summary = capsys.readouterr().out.splitlines()
    accuracy = re.fullmatch(r"Accuracy on 140 held-out cells: (\S+)%", summary)[1]
    assert float(accuracy) > 55  # the commonest type is 34% of the cells
    assert len(rows) == 10
    for cell, _, label in (re.split(r"\s{2,}", row) for row in rows):
        assert adata.obs["bulk_labels"][cell] == label


def test_scvi_learns_the_types_of_the_cells(adata, capsys):
    example("train_scvi.py", "__main__")
    losses = re.search(r"3 batches; the loss fell from (\d+) to (\d+)", capsys.readouterr().out)
    assert int(losses[2]) < 0.8 * int(losses[1])
    latent = anndata.read_h5ad("latent.h5ad").obsm["X_scVI"]
    scores = cross_val_score(KNeighborsClassifier(), latent, adata.obs["bulk_labels"].to_numpy())
    assert scores.mean() > 0.6


@pytest.mark.parametrize("store", ["memory", "dense", "cells.h5ad", "cells.zarr"])
def test_the_latent_space_has_the_order_of_the_cells_of_any_store(train_scvi, adata, store):
    adata = anndata.AnnData(adata.X, adata.obs, adata.var)[:257].copy()  # a last batch of one
    counts = torch.from_numpy(adata.X.toarray()).float()
    if store == "dense":
        adata.X = counts.numpy()
    if "." in store:
        (adata.write_h5ad if "h5ad" in store else adata.write_zarr)(store)
    model = train_scvi["main"](store if "." in store else adata, "phase", "louvain", epochs=2)

    assert model.module.n_batch == len(adata.obs[["phase", "louvain"]].drop_duplicates())
    written = anndata.read_h5ad("latent.h5ad")
    assert written.obs_names.tolist() == adata.obs_names.tolist()
    expected = model.module.inference(counts, None)["qz"].loc.detach().cpu()
    np.testing.assert_allclose(written.obsm["X_scVI"], expected, atol=1e-4)


def test_a_model_can_be_saved_and_loaded(train_scvi, adata):
    model = train_scvi["main"](adata, "phase", epochs=2)
    model.save("model")
    loaded = type(model).load("model", adata=False)
    cells = train_scvi["with_covariate"](hr.read_anndata(adata, obs=["phase"]), ["phase"])
    loader = train_scvi["CellDataModule"](cells).inference_dataloader()
    latent = loaded.get_latent_representation(dataloader=loader)
    np.testing.assert_allclose(latent, anndata.read_h5ad("latent.h5ad").obsm["X_scVI"], atol=1e-5)


def test_a_covariate_keeps_its_codes_in_a_subset_and_takes_numbers_and_gaps(train_scvi):
    obs = pd.DataFrame(
        {"donor": pd.Categorical(["b", "a", None, "b", "a"]), "lane": [1, 2, 1, 1, 1]},
        index=list("vwxyz"),
    )
    cells = hr.read_anndata(anndata.AnnData(np.ones((5, 3), np.float32), obs), obs=list(obs))
    cells = train_scvi["with_covariate"](cells, ["donor", "lane"])
    (batch,) = hr.DataLoader(train_scvi["CellDataModule"](cells.take([0, 1, 2, 3])).cells, 4)
    names = cells.categories("batch")
    assert [names[code] for (code,) in batch["batch"]] == ["b / 1", "a / 2", " / 1", "b / 1"]
