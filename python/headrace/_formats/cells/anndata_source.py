"""One AnnData, wherever it is, and what is read of it before it is joined with others."""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from headrace._errors import DataError
from headrace._formats.cells import annotations
from headrace._formats.cells.array_matrices import ArrayMatrix
from headrace._formats.cells.column_choice import Choice
from headrace._io.files import File
from headrace._table.storage import Positions
from headrace._table.values.arrays import combined
from headrace._table.var import MATRIX

OBS_NAME = "obs_name"
RAW = "raw/X"


class Source(abc.ABC):
    """A path names an element as in a file: "X", "raw/X", "layers/NAME" or "obsm/NAME"."""

    name: str
    file: File | None = None
    rows: Positions | None = None  # for a view: the row of each of its cells in the matrices
    is_shuffled = False  # when it was written

    @abc.abstractmethod
    def has(self, path: str) -> bool: ...

    @abc.abstractmethod
    def keys(self, group: str) -> list[str]:
        """Those of "layers" or "obsm", as far as they can be listed."""

    @abc.abstractmethod
    def obs(self, wanted: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
        """A frame with at least the wanted columns that exist, and the names of all columns."""

    @abc.abstractmethod
    def var(self, *, is_raw: bool) -> pd.DataFrame: ...

    @abc.abstractmethod
    def matrix(self, path: str) -> ArrayMatrix: ...

    @abc.abstractmethod
    def obsm(self, key: str) -> Any:
        """An ArrayMatrix if it is a matrix of numbers. Otherwise a DataFrame or an array."""


class Part(NamedTuple):
    name: str
    file: File | None
    rows: Positions | None
    obs: dict[str, pa.Array]  # the chosen columns that it has, and OBS_NAME
    obs_columns: list[str]  # all that it has
    var: pd.DataFrame
    layer_genes: pd.DataFrame | None  # if they are not those of `var`, which is raw's
    matrices: dict[str, ArrayMatrix]  # X and the layers, by column
    obsm: dict[str, Any]
    is_shuffled: bool

    @property
    def length(self) -> int:
        return len(self.obs[OBS_NAME])


def _check_rows(source: Source, path: str, rows: int, cells: int) -> None:
    if source.rows is None and rows != cells:
        raise DataError(f"{source.name} has {cells} cells, and its {path} has {rows} rows")


def _matrix(source: Source, name: str, cells: int, genes: int) -> ArrayMatrix:
    path = name if name in (MATRIX, RAW) or name.startswith("layers/") else f"layers/{name}"
    if not source.has(path):
        paths = [MATRIX, RAW, *(f"layers/{key}" for key in source.keys("layers"))]
        found = list(filter(source.has, paths))
        others = f"; it has {found}" if found else ", nor any other; layer=None reads none"
        raise DataError(f"{source.name} has no matrix {name!r}{others}")
    matrix = source.matrix(path)
    if (source.rows is None and matrix.shape[0] != cells) or matrix.width != genes or not genes:
        raise DataError(
            f"{source.name} has {cells} cells and {genes} genes, "
            f"and the shape of {path} is {matrix.shape}"
        )
    return matrix


def _obsm(source: Source, key: str, cells: int) -> Any:
    if not source.has(f"obsm/{key}"):
        raise DataError(f"{source.name} has no obsm {key!r}; it has {source.keys('obsm')}")
    found = source.obsm(key)
    _check_rows(source, f"obsm/{key}", (*found.shape, 0)[0], cells)
    return found


def scan(source: Source, layer: str | None, choice: Choice) -> Part:
    """Reads the annotations, and locates the matrices."""
    frame, present = source.obs(choice.obs)
    obs = {name: annotations.from_series(frame[name]) for name in choice.obs if name in present}
    obs[OBS_NAME] = combined(pa.array(frame.index.astype(str), pa.large_string()))
    is_raw = layer == RAW and source.has(RAW)
    genes = source.var(is_raw=is_raw)
    layer_genes = source.var(is_raw=False) if is_raw and choice.layers else None
    width = len(genes if layer_genes is None else layer_genes)
    matrices = {} if layer is None else {MATRIX: _matrix(source, layer, len(frame), len(genes))}
    for name, key in choice.layers.items():
        matrices[name] = _matrix(source, f"layers/{key}", len(frame), width)
    obsm = {name: _obsm(source, key, len(frame)) for name, key in choice.obsm.items()}
    return Part(
        source.name,
        source.file,
        source.rows,
        obs,
        present,
        genes,
        layer_genes,
        matrices,
        obsm,
        source.is_shuffled,
    )
