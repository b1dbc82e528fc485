"""An AnnData in an HDF5 file or a Zarr store, in the layout of any version of anndata."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

import anndata
import numpy as np
import pandas as pd

from headrace._errors import DataError
from headrace._formats.cells.anndata_source import RAW, Source
from headrace._formats.cells.array_matrices import ArrayMatrix, CsrMatrix, DenseMatrix
from headrace._formats.cells.csc import CscMatrix
from headrace._formats.cells.tree import Array, Node, Tree, is_array

_SPARSE: dict[str, type[CsrMatrix]] = {"csr": CsrMatrix, "csc": CscMatrix}
_DATASET = re.compile(r"dataset_(\d+)")  # a group in a collection of annbatch's


def _children(group: Node) -> list[str]:
    with contextlib.suppress(OSError, NotImplementedError, DataError):  # a server may not list
        return sorted(group)
    return []


def _encoding(node: Node) -> str:
    encoding = node.attrs.get("h5sparse_format", node.attrs.get("encoding-type"))
    return encoding.decode() if isinstance(encoding, bytes) else str(encoding)


def _texts(values: Any) -> Any:
    is_bytes = values.dtype.kind == "S" or (len(values) and isinstance(values[0], bytes))
    return np.char.decode(values.astype(bytes), "utf-8") if is_bytes else values


def _native(frame: pd.DataFrame) -> pd.DataFrame:
    swapped = {  # Arrow takes only this machine's byte order
        column: kind.newbyteorder()
        for column, kind in frame.dtypes.items()
        if isinstance(kind, np.dtype) and not kind.isnative
    }
    return frame.astype(swapped) if swapped else frame


class TreeSource(Source):
    """The AnnData in the group `within` of an open tree, or at its root."""

    def __init__(self, tree: Tree, root: Node, within: str = "") -> None:
        self._tree, self._root = tree, root
        self._prefix = within and f"{within}/"
        self._nodes: dict[str, Node] = {}
        self.file = tree.file
        self.is_shuffled = _encoding(root) == "annbatch-preshuffled"
        self.name = f"{tree.file.name}/{within}" if within else tree.file.name

    def _node(self, path: str) -> Node:
        """None if there is none. Each look may be a request to a server."""
        if path not in self._nodes:
            self._nodes[path] = self._root.get(self._prefix + path)
        return self._nodes[path]

    def _stored_path(self, path: str) -> str:
        """Before anndata 0.7, the elements of raw were called "raw.X" and "raw.var"."""
        is_old = path.startswith("raw/") and self._node(path) is None
        return path.replace("/", ".") if is_old else path

    def _old_obsm(self) -> Sequence[str]:
        """Before anndata 0.7, obsm was one array of records."""
        node = self._node("obsm")
        return (node.dtype.names or ()) if is_array(node) else ()

    def has(self, path: str) -> bool:
        group, _, key = path.partition("/")
        if group == "obsm" and self._old_obsm():
            return key in self._old_obsm()
        node = self._node(self._stored_path(path)) if path == group or key else None
        return node is not None and _encoding(node) != "null"

    def keys(self, group: str) -> list[str]:
        if (node := self._node(group)) is None:
            return []
        return list(node.dtype.names or ()) if is_array(node) else _children(node)

    def _old_frame(self, node: Node) -> pd.DataFrame:
        """Before anndata 0.7, a frame was one array of records, with its categories in uns."""
        records = node[:]
        flat = [column for column in records.dtype.names if records[column].ndim == 1]
        frame = pd.DataFrame({column: _texts(records[column]) for column in flat})
        for column, codes in frame.items():
            found = self._node(f"uns/{column}_categories") if codes.dtype.kind == "i" else None
            if found is not None and (codes < found.size).all():
                frame[column] = pd.Categorical.from_codes(codes, _texts(np.ravel(found[()])))
        return frame.set_index(flat[0])

    def _frame(self, path: str) -> pd.DataFrame:
        if (node := self._node(path)) is None:
            raise ValueError(f"it has no {self._prefix}{path}")
        return _native(self._old_frame(node) if is_array(node) else anndata.io.read_elem(node))

    def obs(self, wanted: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        """An atlas's other columns may take gigabytes."""
        group = self._node("obs")
        if group is None or is_array(group) or group.attrs.get("encoding-version") != "0.2.0":
            frame = self._frame("obs")
            return frame, list(frame)
        present = list(group.attrs["column-order"])
        index = anndata.io.read_elem(group[group.attrs["_index"]])
        columns = {name: anndata.io.read_elem(group[name]) for name in wanted if name in present}
        return pd.DataFrame(columns, index), present

    def var(self, *, is_raw: bool) -> pd.DataFrame:
        frame = self._frame(self._stored_path("raw/var") if is_raw else "var")
        return frame.set_axis(frame.index.astype(str))

    def _array(self, path: str, ndim: int) -> Array:
        node = self._node(path)
        if not is_array(node) or node.ndim != ndim:
            raise DataError(f"{path} should be a {ndim}-dimensional array")
        return self._tree.array(self._root, self._prefix + path)

    def matrix(self, path: str) -> ArrayMatrix:
        path = self._stored_path(RAW) if path == RAW else path
        node, name = self._node(path), self._prefix + path
        try:
            if is_array(node):
                return DenseMatrix(self._tree, name, self._array(path, 2))
            if (kind := _SPARSE.get(_encoding(node).removesuffix("_matrix"))) is None:
                raise DataError(f"its encoding is {_encoding(node)!r}, and not that of a matrix")
            rows, columns = map(int, node.attrs.get("shape", node.attrs.get("h5sparse_shape")))
            parts = (self._array(f"{path}/{part}", 1) for part in ("indices", "data"))
            return kind(self._tree, name, (rows, columns), node["indptr"][...], *parts)
        except DataError as error:
            raise DataError(f"{self._tree.file.name}, {name}, {error}") from None

    def obsm(self, key: str) -> Any:
        if self._old_obsm():
            return self._node("obsm")[:][key]
        node = self._node(path := f"obsm/{key}")
        if is_array(node) and (node.ndim != 2 or node.dtype.kind not in "iuf"):
            return np.asarray(anndata.io.read_elem(node))
        return self._frame(path) if _encoding(node) == "dataframe" else self.matrix(path)


def sources_in(tree: Tree, root: Node) -> list[TreeSource]:
    """The AnnData at the root, or those of a collection in the order of their numbers."""
    if (source := TreeSource(tree, root)).has("obs"):
        return [source]
    numbered = filter(None, map(_DATASET.fullmatch, _children(root)))
    groups = [each[0] for each in sorted(numbered, key=lambda each: int(each[1]))]
    in_turn = (f"dataset_{number}" for number in itertools.count())
    if not (groups := groups or list(itertools.takewhile(root.__contains__, in_turn))):
        raise DataError(f"{tree.file.name} has no obs, so it is not an h5ad file or an AnnData")
    return [TreeSource(tree, root, group) for group in groups]
