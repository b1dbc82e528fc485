"""Writing AnnData to Zarr stores by hand, with any layout. Importing it needs zarr 3."""

import warnings
import zipfile

import numpy as np
import pytest

from h5ad_support import names

zarr = pytest.importorskip("zarr", "3.1", reason="the oldest NumPy and anndata do not allow zarr 3")


def _encoded(kind, version="0.1.0", **more):
    return {"encoding-type": kind, "encoding-version": version} | more


def put_array(group, name, values, **options):
    """The options are zarr's."""
    with warnings.catch_warnings(action="ignore"):  # of codecs that are not in the specification
        options = {"dtype": values.dtype, "attributes": _encoded("array", "0.2.0")} | options
        array = group.create_array(name, shape=values.shape, **options)
        array[...] = values


def put_names(group, rows, columns):
    frame = _encoded("dataframe", "0.2.0", _index="_index") | {"column-order": []}
    for name, labels in {"obs": names("c", rows), "var": names("g", columns)}.items():
        options = {"dtype": str, "attributes": _encoded("string-array", "0.2.0")}
        labels = np.array(labels, object)  # noqa: PLW2901
        put_array(group.create_group(name, attributes=frame), "_index", labels, **options)


def put_cells(group, matrix, index_type="int32", **options):
    put_names(group, *matrix.shape)
    if isinstance(matrix, np.ndarray):
        put_array(group, "X", matrix, **options)
        return
    attributes = _encoded(f"{matrix.format}_matrix", shape=matrix.shape)
    parts = group.create_group("X", attributes=attributes)
    put_array(parts, "data", matrix.data, **options)
    put_array(parts, "indices", matrix.indices.astype(index_type), **options)
    put_array(parts, "indptr", matrix.indptr)


def write(path, matrix, version=3, **options):
    root = zarr.create_group(path, zarr_format=version, attributes=_encoded("anndata"))
    put_cells(root, matrix, **options)
    return path


def consolidate(path):
    with warnings.catch_warnings(action="ignore"):  # that version 3 does not specify it
        zarr.consolidate_metadata(path)


def zipped(folder, path, method=zipfile.ZIP_STORED, top=""):
    with zipfile.ZipFile(path, "w", method) as archive:
        for each in sorted(folder.rglob("*")):
            archive.write(each, f"{top}{each.relative_to(folder)}")
    return path


def overwrite(path, position, data):
    with path.open("r+b") as file:
        file.seek(position, 0 if position >= 0 else 2)
        file.write(data)
