"""The command finds Zarr stores."""

import shutil
import warnings

import pytest

import headrace as hr
from h5ad_support import assert_holds, cells, counts, save

pytest.importorskip("zarr", "3.1", reason="the oldest NumPy and anndata do not allow zarr 3")

VALUES = counts(6, 5)
DATA = cells(VALUES, {"age": range(6)}, layers={"twice": VALUES * 2}, obsm={"pca": VALUES[:, :2]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    with warnings.catch_warnings(action="ignore"):
        DATA.write_zarr(folder / "mixed/a.zarr")
    save(folder / "mixed/b.h5ad", DATA)
    shutil.copytree(folder / "mixed/a.zarr", folder / "plain/deep/store")
    shutil.make_archive(str(folder / "archive"), "zip", folder / "mixed/a.zarr")
    return folder


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("mixed/a.zarr/", 6),
        ("mixed", 12),
        ("mixed/*", 12),
        ("plain/deep/store", 6),
        ("plain", 6),
        ("archive.zip", 6),
    ],
)
def test_a_store_is_told_by_its_name_or_its_files(command, folder, path, rows):
    report = command.json("inspect", f"{folder}/{path}")
    assert (report["format"], report["rows"]) == ("anndata", rows)


def test_a_cache_gets_layers_and_obsm(command, folder):
    options = "--obs", "age", "--layers", "twice", "--obsm", "pca"
    command.json("cache", str(folder / "mixed/a.zarr"), "cells.arrow", *options)
    table = hr.read_arrow("cells.arrow")
    assert table.schema.names == ["X", "twice", "pca", "age", "obs_name"]
    assert_holds(table, VALUES * 2, "twice")
