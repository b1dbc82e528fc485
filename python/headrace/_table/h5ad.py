"""h5ad files as a table of cells."""

import functools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa

from headrace._errors import DataError
from headrace._table import cells, h5ad_matrices, hdf5, var
from headrace._table import genes as gene_names
from headrace._table.derived import Joined, as_type
from headrace._table.files import File, Paths, find_files
from headrace._table.table import Table

OBS_NAME = "obs_name"


class _Contents(NamedTuple):
    matrix: h5ad_matrices.FileMatrix
    obs: pa.RecordBatch
    var: pd.DataFrame


def _texts(values: Any) -> Any:
    is_bytes = values.dtype.kind == "S" or (len(values) and isinstance(values[0], bytes))
    return np.char.decode(values.astype(bytes), "utf-8") if is_bytes else values


def _read_old_frame(root: h5py.File, name: str) -> pd.DataFrame:
    """Before anndata 0.7 it was one array of records, with its categories in uns."""
    records = root[name][:]
    flat = [column for column in records.dtype.names if records[column].ndim == 1]
    frame = pd.DataFrame({column: _texts(records[column]) for column in flat})
    for column, codes in frame.items():
        found = root.get(f"uns/{column}_categories")
        if found is not None and codes.dtype.kind == "i" and codes.max() < found.size:
            frame[column] = pd.Categorical.from_codes(codes, _texts(np.ravel(found[()])))
    return frame.set_index(flat[0])


def _read_frame(root: h5py.File, name: str, wanted: Sequence[str] | None = None) -> pd.DataFrame:
    """With at least those columns, if it has them. An atlas's others may take gigabytes."""
    group = root[name]
    if isinstance(group, h5py.Dataset):
        return _read_old_frame(root, name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        is_current = group.attrs.get("encoding-version") == "0.2.0"
        if wanted is None or not is_current or not {*wanted} <= {*group.attrs["column-order"]}:
            return anndata.io.read_elem(group)
        index = anndata.io.read_elem(group[group.attrs["_index"]])
        return pd.DataFrame({each: anndata.io.read_elem(group[each]) for each in wanted}, index)


def _matrices_in(root: h5py.File) -> dict[str, tuple[str, str]]:
    """For each layer, the names of its matrix and of its var."""
    places = {"X": ("X", "var"), "raw/X": ("raw/X", "raw/var")}
    if "raw.X" in root:
        places["raw/X"] = ("raw.X", "raw.var")
    places |= {f"layers/{name}": (f"layers/{name}", "var") for name in root.get("layers", ())}
    return {
        layer: names
        for layer, names in places.items()
        if names[0] in root and root[names[0]].attrs.get("encoding-type") != "null"
    }


def _as_arrow(place: str, frame: pd.DataFrame, names: Sequence[str]) -> pa.RecordBatch:
    cells.check_obs_names(place, names, list(frame))
    columns = {name: cells.as_obs_column(pa.array(frame[name])) for name in names}
    return pa.record_batch(
        columns | {OBS_NAME: pa.array(frame.index.astype(str), pa.large_string())}
    )


def _survey(file: File, layer: str, names: Sequence[str], opened: hdf5.Opened) -> _Contents:
    root = opened.root()
    if "obs" not in root:
        raise DataError(f"{file.name} has no obs, so it is not an h5ad file")
    if layer not in (matrices := _matrices_in(root)):
        others = f"but {list(matrices)}" if matrices else "nor any other"
        raise DataError(f"{file.name} has no matrix {layer!r}, {others}")
    matrix = h5ad_matrices.find(file, root, matrices[layer][0])
    obs, genes = _read_frame(root, "obs", names), _read_frame(root, matrices[layer][1])
    if matrix.shape != (len(obs), len(genes)) or not len(genes):
        raise DataError(
            f"{file.name} has {len(obs)} cells and {len(genes)} genes, "
            f"and the shape of {layer} is {matrix.shape}"
        )
    return _Contents(
        matrix, _as_arrow(file.name, obs, names), genes.set_axis(genes.index.astype(str))
    )


def _common_schema(files: Sequence[File], contents: Sequence[_Contents]) -> pa.Schema:
    schema = contents[0].obs.schema
    for file, each in zip(files, contents, strict=True):
        try:
            schema = pa.unify_schemas([schema, each.obs.schema], promote_options="permissive")
        except pa.ArrowException as error:
            raise DataError(f"the obs of {file.name} is unlike the others': {error}") from None
    return schema


def read_h5ad(
    path: Paths,
    layer: str = "X",
    obs: Iterable[str] = (),
    genes: Iterable[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of the cells in h5ad files: "X", the obs columns, and "obs_name".

    Args:
        path: A file, folder, glob or URL, or a list of them.
        layer: "X", "raw/X", or "layers/" and a name.
        obs: The columns to give. Those of text or categories come as codes.
        genes: Their names, in order; or of the files' genes, the "union" or "intersection". A file
            has zeros for those that it lacks. By default the files must have the same.
        storage_options: For ``s3://``, the arguments of ``pyarrow.fs.S3FileSystem``.
    """
    names = cells.obs_names(obs, OBS_NAME)
    files = find_files(path, ".h5ad", storage_options)
    contents = [hdf5.read_file(f, functools.partial(_survey, f, layer, names)) for f in files]
    frame, columns = gene_names.match([f.name for f in files], [c.var for c in contents], genes)
    dtype = np.result_type(*{each.matrix.dtype for each in contents})
    schema, parts = _common_schema(files, contents), []
    for (matrix, annotations, _), chosen in zip(contents, columns, strict=True):
        matrix.choose(chosen, dtype)
        alike = list(map(as_type, annotations.columns, schema.types))
        parts.append(cells.Cells(matrix, pa.record_batch(alike, schema=schema)))
    return Table(parts[0] if len(parts) == 1 else Joined(parts), _var=var.pack(frame))
