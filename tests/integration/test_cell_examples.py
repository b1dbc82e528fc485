"""The single-cell examples, on real cells, against what anndata reads."""

import re
import runpy
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import headrace as hr

EXAMPLES = Path(__file__).parents[2] / "examples"

# scanpy's file is of an old vintage, of which anndata warns.
pytestmark = pytest.mark.filterwarnings("ignore:::anndata")


def example(name, run_name=None):
    return runpy.run_path(str(EXAMPLES / name), run_name=run_name)


@pytest.fixture(scope="module")
def obs():
    return anndata.read_h5ad(example("classify_cells.py")["PBMC"]).obs


def test_the_classifier_is_right_about_most_held_out_cells_and_names_them(obs, capsys):
    example("classify_cells.py", "__main__")
    _, *rows, _, summary = capsys.readouterr().out.splitlines()
    accuracy = re.fullmatch(r"Accuracy on 140 held-out cells: (\S+)%", summary)[1]
    assert float(accuracy) > 75  # the commonest type is 34% of the cells
    assert len(rows) == 10
    for cell, _, label in (re.split(r"\s{2,}", row) for row in rows):
        assert obs["bulk_labels"][cell] == label


def test_the_autoencoder_learns_with_a_covariate_of_two_columns(obs, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["batch_covariate.py"])
    example("batch_covariate.py", "__main__")
    output = capsys.readouterr().out
    assert output.startswith(f"{len(obs[['phase', 'louvain']].drop_duplicates())} combinations")
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < 0.9 * first


def test_a_covariate_keeps_its_codes_in_a_subset_and_takes_numbers_and_gaps(tmp_path):
    obs = pd.DataFrame(
        {"donor": pd.Categorical(["b", "a", None, "b", "a"]), "lane": [1, 2, 1, 1, 1]},
        index=list("vwxyz"),
    )
    anndata.AnnData(np.ones((5, 3), np.float32), obs).write_h5ad(tmp_path / "cells.h5ad")
    cells = hr.read_h5ad(tmp_path / "cells.h5ad", obs=["donor", "lane"])
    cells = example("batch_covariate.py")["with_covariate"](cells, ["donor", "lane"])
    (batch,) = hr.Loader(cells.take([0, 1, 2, 3]), 4)
    names = cells.categories("covariate")
    assert [names[code] for code in batch["covariate"]] == ["b / 1", "a / 2", " / 1", "b / 1"]
