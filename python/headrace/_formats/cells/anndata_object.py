"""An AnnData object: in memory or backed, and perhaps a view. Nothing here changes it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from headrace._errors import DataError
from headrace._formats.cells.anndata_source import RAW, Source
from headrace._formats.cells.anndata_tree import TreeSource
from headrace._formats.cells.array_matrices import ArrayMatrix, DenseMatrix, InMemory, of_scipy
from headrace._formats.cells.hdf5 import Hdf5Tree
from headrace._io import finder
from headrace._table.derived import Extended, Selected, Taken
from headrace._table.storage import CHUNK_BYTES, Memory, Positions, Storage
from headrace._table.var import MATRIX

_NOT_IN_MEMORY = "pass the path of its file or store instead, or call to_memory() first"


def _positions(index: Any, count: int) -> Positions | None:
    """None stands for all, in order."""
    everything = np.arange(count)
    chosen: Positions = everything[index if isinstance(index, slice) else np.ravel(index)]
    return None if np.array_equal(chosen, everything) else chosen


def _backing_tree(name: str, data: anndata.AnnData) -> Hdf5Tree:
    path = os.fspath(data.filename)
    if data.file.is_open and (opened := data.file["/"].file).driver == "sec2":
        if opened.mode == "r+":
            opened.flush()
        now = os.stat(path) if os.path.exists(path) else None
        if not (now and os.path.samestat(now, os.fstat(opened.id.get_vfd_handle()))):
            raise DataError(f"{name} is backed by a file that is no longer at {path}")
    return Hdf5Tree(finder.Dataset(path, finder.ANY, None, None).files[0])


class ObjectSource(Source):
    """A view is read from the object that it refers to, because its own matrices are copies."""

    def __init__(self, name: str, data: anndata.AnnData) -> None:
        self.name, self._data, self._base = name, data, data
        self._genes: Positions | None = None
        if not isinstance(data.obs, pd.DataFrame) or not isinstance(data.var, pd.DataFrame):
            raise TypeError(f"{name} is lazy; {_NOT_IN_MEMORY}")
        if data.is_view:
            self._base = data._adata_ref
            self.rows = _positions(data._oidx, self._base.n_obs)
            self._genes = _positions(data._vidx, self._base.n_vars)
        if self._genes is not None and len(np.unique(self._genes)) < len(self._genes):
            raise DataError(f"{name} is a view that repeats a gene; pass a copy of it")
        self._tree = _backing_tree(name, data) if data.isbacked else None

    def _in_file(self, tree: Hdf5Tree, method: Any, path: str) -> Any:
        def call() -> Any:
            with tree.open() as root:
                return method(TreeSource(tree, root), path)

        return tree.attempt(call)

    def _value(self, path: str) -> Any:
        if path == MATRIX:
            return self._base.X
        if path == RAW:
            return self._base.raw.X
        group, _, key = path.partition("/")
        return getattr(self._base, group).get(key)

    def has(self, path: str) -> bool:
        if path == RAW and self._base.raw is None:
            return False
        if self._tree and path in (MATRIX, RAW):
            return bool(self._in_file(self._tree, TreeSource.has, path))
        return self._value(path) is not None

    def keys(self, group: str) -> list[str]:
        return [key for key in getattr(self._base, group) if key is not None]

    def obs(self, wanted: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        frame = self._data.obs
        if twice := [name for name in frame.columns[frame.columns.duplicated()] if name in wanted]:
            raise DataError(f"{self.name} has several obs columns named {twice[0]!r}")
        return frame, list(frame)

    def var(self, *, is_raw: bool) -> pd.DataFrame:
        frame = pd.DataFrame(self._base.raw.var if is_raw else self._data.var, copy=True)
        for name, column in frame.select_dtypes([object, "category"]).items():
            kind = pd.api.types.infer_dtype(column.dropna().astype(object))
            if kind.startswith(("mixed", "interval")):
                frame[name] = column.astype(object).map(str, na_action="ignore")  # for Arrow
        return frame.set_axis(frame.index.astype(str))

    def _in_memory(self, path: str) -> ArrayMatrix:
        value = self._value(path)
        if not (isinstance(value, np.ndarray) or scipy.sparse.issparse(value)):
            kind = f"{type(value).__module__.partition('.')[0]}'s {type(value).__name__}"
            raise TypeError(f"the {path} of {self.name} is {kind}; {_NOT_IN_MEMORY}")
        try:
            if np.ma.is_masked(value):
                raise DataError("it has masked values; fill them first")
            if isinstance(value, np.ndarray):
                return DenseMatrix(None, path, InMemory("it", np.asarray(value)))
            return of_scipy(path, value.tocsr())
        except DataError as error:
            raise DataError(f"cannot read {path} of {self.name}: {error}") from None

    def matrix(self, path: str) -> ArrayMatrix:
        matrix: ArrayMatrix
        if self._tree and path in (MATRIX, RAW):
            matrix = self._in_file(self._tree, TreeSource.matrix, path)
        else:
            matrix = self._in_memory(path)
        if matrix.shape[0] != self._base.n_obs:
            raise DataError(f"{self.name} has another number of cells than its {path} has rows")
        matrix.select(None if path == RAW else self._genes)
        return matrix

    def obsm(self, key: str) -> Any:
        value = self._value(path := f"obsm/{key}")
        if isinstance(value, pd.DataFrame):
            return value if self.rows is None else value.iloc[self.rows]
        if isinstance(value, np.ndarray) and (
            value.ndim != 2 or value.dtype.kind not in "iuf" or np.ma.is_masked(value)
        ):
            return value if self.rows is None else value[self.rows]
        return self._in_memory(path)


class _Resident(Memory):
    """Like cells in a file, it reads any rows. So it is shuffled by blocks when joined to those."""

    def __init__(self, columns: Mapping[str, pa.Array]) -> None:
        super().__init__(table := pa.table(columns))
        self.load_rows = max(1, int(CHUNK_BYTES * len(table) / max(table.nbytes, 1)))
        self.starts = np.append(np.arange(0, len(table), self.load_rows), len(table))
        self.blocks = self.starts[:-1]

    def read(self, number: int, names: Sequence[str]) -> pa.RecordBatch:
        first, end = self.starts[number : number + 2]
        return self.table.select(names)[first:end].to_batches()[0]


def resident_cells(
    shared: Mapping[str, pa.Array],
    rows: Positions | None,
    own: dict[str, pa.Array],
    names: list[str],
) -> Storage:
    """Cells in memory. `own` has one row for each, and `rows` says which rows of `shared` do."""
    if rows is None or not shared:
        columns = own | dict(shared)
        return _Resident({name: columns[name] for name in names})
    return Selected(Extended(Taken(_Resident(shared), rows), own), names)
