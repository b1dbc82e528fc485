"""TileDB-SOMA experiments as a table of cells."""

import abc
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import tiledbsoma
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import DataError
from headrace._formats.cells import (
    annotations,
    column_choice,
    gene_names,
    matrices,
    tall_chunks,
    tiledb,
)
from headrace._formats.cells.stored import Stored, type_number
from headrace._table import choosing, sparse, var
from headrace._table.storage import CHUNK_BYTES, Positions
from headrace._table.table import Table
from headrace._table.values import arrays

JOIN_ID = "soma_joinid"
NAME_COLUMNS = ("feature_id", "var_id", "gene_id", "feature_name")  # the first is var's index

# Several TileDB tiles high. It ignores the selected genes, because whole rows are read anyway.
SPARSE_LOAD_ROWS = 2048
DENSE_TILE_ROWS = 2048  # TileDB-SOMA's default
SAMPLED_RANGES = 4
SAMPLED_ROWS = 16


class _Layer(matrices.Matrix):
    def __init__(
        self, array: Any, location: tiledb.Location, ids: Positions, columns: Positions
    ) -> None:
        self._handle = tiledb.Handle(location, location.commits())
        self._ids = ids
        self._genes = columns
        self._height = array.shape[0]
        stored = array.schema.field("soma_data").type
        values = pa.uint8() if stored == pa.bool_() else stored
        self._dtype = np.dtype(values.to_pandas_dtype())
        self.kind = sparse.type_of(len(columns), values)

    def sources(self) -> list[Any]:
        location = self._handle.location
        return [location.name, self._handle.commits or location.timestamp_ms, self._genes]

    def read(self, rows: Positions) -> pa.Array:
        ids = self._ids[rows]
        location = self._handle.location
        where = f"the cells from {ids[0]} to {ids[-1]} of {location.name}"
        with tiledb.reading(where, location.secrets):
            selection = matrices.Selection(ids, self._genes, len(self._genes))
            capsules = self._read(self._handle.get(), selection)
        return sparse.with_type(sparse.imported(capsules), self.kind)

    @abc.abstractmethod
    def _read(self, array: Any, selection: matrices.Selection) -> tuple[object, ...]: ...


class _SparseLayer(_Layer):
    load_rows = SPARSE_LOAD_ROWS
    _entries_per_row: float | None = None

    def _read(self, array: Any, selection: matrices.Selection) -> tuple[object, ...]:
        """Sorts and selects genes in C, because TileDB is much slower at both."""
        ids = selection.rows[selection.rows < self._height]
        width = array.shape[1]
        first, last = int(self._genes.min()), min(int(self._genes.max()), width - 1)
        # TileDB tests each entry against the ranges, which is worthwhile only if many are excluded.
        genes = slice(first, last) if 2 * (last - first) < width else slice(None)
        is_most = len(ids) and ids[-1] - ids[0] < 2 * len(ids)
        rows = slice(int(ids[0]), int(ids[-1])) if is_most else ids
        tables = array.read((rows, genes)).tables() if len(ids) and first <= last else ()
        pieces = (
            tuple(column.to_numpy(zero_copy_only=False) for column in batch.columns)
            for table in tables
            for batch in table.select(["soma_dim_0", "soma_dim_1", "soma_data"]).to_batches()
        )
        return _core.sparse_from_coo(selection, type_number(self._dtype), pieces)

    def row_bytes(self) -> float:
        """Estimates from a sample, because TileDB's own count may read the whole array."""
        if self._entries_per_row is None and (count := len(self._ids)):
            firsts = (2 * np.arange(SAMPLED_RANGES) + 1) * count // (2 * SAMPLED_RANGES)
            rows = np.unique((firsts[:, None] + np.arange(SAMPLED_ROWS)) % count)
            self._entries_per_row = len(self.read(rows).values) / len(rows)
        return (self._entries_per_row or 0) * sparse.entry_bytes(self.kind)


class _DenseLayer(_Layer, matrices.Chunked):
    is_dense = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._columns = int(self._genes.max()) + 1
        self.load_rows = max(1, CHUNK_BYTES // (self._columns * self._dtype.itemsize))
        self.name, self.shape = self._handle.location.name, (len(self._ids), self._columns)
        self.decoded_rows = max(1, len(self._ids) // max(len(self.chunk_starts()), 1))

    def chunk_starts(self) -> Positions:
        return np.flatnonzero(np.diff(self._ids // DENSE_TILE_ROWS, prepend=-1))

    def inflated_bytes(self) -> int:
        return int(len(self._ids) * self._columns * self._dtype.itemsize)

    def _read(self, array: Any, selection: matrices.Selection) -> tuple[object, ...]:
        """A query reads whole tiles, so one query serves all rows that are near each other."""
        rows, start, band = selection.rows, 0, np.empty(0)
        most = max(self.load_rows, len(rows))

        def read(first: int, count: int) -> NDArray[Any]:
            nonlocal start, band
            if not start <= first <= start + len(band) - count:
                reach = min(first + min(most, DENSE_TILE_ROWS), self._height)
                last = max(int(rows[np.searchsorted(rows, reach) - 1]), first + count - 1)
                found = array.read((slice(first, last), slice(0, self._columns - 1)))
                start, band = first, np.ascontiguousarray(found.to_numpy(), self._dtype)
            return band[first - start : first - start + count]

        stored = Stored(type_number(self._dtype), self._height, self._columns, read)
        return _core.sparse_from_dense(selection, stored)

    def row_bytes(self) -> float:
        return len(self._genes) * sparse.entry_bytes(self.kind)


def _layer_of(
    array: Any, experiment: tiledb.Location, ids: Positions, columns: Positions
) -> matrices.Matrix:
    own = dataclasses.replace(experiment, uri=array.uri, timestamp_ms=array.tiledb_timestamp_ms)
    if array.is_sparse:
        return _SparseLayer(array, own, ids, columns)
    return tall_chunks.inflated_once([_DenseLayer(array, own, ids, columns)])[0]


def _obsm_columns(where: str, array: Any) -> Positions:
    """Before TileDB-SOMA 1.15, the shape of a sparse array was only how large it could become."""
    if array.ndim != 2:
        raise DataError(f"{where} has {array.ndim} dimensions, and obsm= takes those with two")
    is_exact = not array.is_sparse or array.tiledbsoma_has_upgraded_shape
    return np.arange(array.shape[1] if is_exact else array.non_empty_domain()[1][1] + 1)


def _member(where: str, what: str, collection: Any, name: str | None) -> Any:
    names = sorted(collection)
    if not names and what != "obsm":
        raise DataError(f"{where} has no {what}, and so no matrix")
    if name is None and len(names) > 1:
        raise DataError(f"{where} has the {what}s {names}; choose one with {what}=")
    if name is not None and name not in names:
        raise DataError(f"{where} has no {what} {name!r}; it has {names}")
    return collection[name or names[0]]


def _ids_in(table: pa.Table) -> Positions:
    return np.asarray(table[JOIN_ID].to_numpy(), np.int64)


def _by_id(table: pa.Table) -> pa.Table:
    ids = _ids_in(table)
    return table if np.all(ids[1:] > ids[:-1]) else table.take(np.argsort(ids))


def _with_ids(table: pa.Table, ids: Positions) -> pa.Table:
    kept = np.isin(_ids_in(table), ids)
    return table.filter(kept) if kept.any() else table[:0]  # slicing keeps the categories


def _as_ids(values: Any) -> Positions:
    is_loose = isinstance(values, set | frozenset | Iterator)
    ids = choosing.as_numpy(list(values) if is_loose else values)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise TypeError(f"obs_ids should be a sequence of integers, but got {values!r:.60}")
    return np.unique(ids.astype(np.int64))


def _read_obs(
    where: str, obs: Any, names: Sequence[str], condition: str | None, ids: Positions | None
) -> pa.Table:
    if ids is None:
        return obs.read(value_filter=condition, column_names=names).concat()
    coords = []
    if obs.index_column_names[0] == JOIN_ID:
        least, most = obs.domain[0]
        within = ids[(ids >= least) & (ids <= most)]
        coords = [within if len(within) else np.array([least])]  # to some versions, empty means all
    found = obs.read(coords, value_filter=condition, column_names=names).concat()
    present = obs.read(coords, column_names=[JOIN_ID]).concat() if condition else found
    if len(missing := np.setdiff1d(ids, _ids_in(present), assume_unique=True)):
        raise DataError(f"{where} lacks {len(missing):,} of obs_ids; the first is {missing[0]}")
    return _with_ids(found, ids)


def _choose_cells(
    where: str, obs: Any, query: Any, names: list[str], condition: str | None, ids: Positions | None
) -> pa.RecordBatch:
    annotations.check_names(where, names, obs.schema.names)
    if query is None:
        found = _read_obs(where, obs, [*names, JOIN_ID], condition, ids)
    else:
        found = query.obs(column_names=[*names, JOIN_ID]).concat()
        if condition or ids is not None:
            kept = _ids_in(_read_obs(where, obs, [JOIN_ID], condition, ids))
            found = _with_ids(found, kept)
    found = _by_id(found)
    columns = {name: annotations.coded(found[name]) for name in names}
    return pa.record_batch(columns | {JOIN_ID: arrays.combined(found[JOIN_ID])})


def _in_order(where: str, frame: pd.DataFrame, wanted: pd.Index) -> pd.DataFrame:
    """Looks up the genes in the var column that contains most of them."""
    columns = [JOIN_ID] if wanted.dtype.kind in "iu" else [*NAME_COLUMNS, *frame]
    best = max((c for c in columns if c in frame), key=lambda c: wanted.isin(frame[c]).sum())
    present = pd.Index(frame[best].to_numpy())
    found = gene_names.positions(where, present, wanted)
    gene_names.check_found(where, wanted, [found], present)
    return frame.iloc[found]


def _choose_genes(
    where: str, all_genes: Any, query: Any, genes: gene_names.Genes
) -> tuple[pd.DataFrame, str | None]:
    """Also returns their origin, if they have no names."""
    condition = genes if isinstance(genes, str) else None
    frame = _by_id(all_genes.read(value_filter=condition).concat()).to_pandas(ignore_metadata=True)
    if query is not None:
        frame = frame[np.isin(frame[JOIN_ID], query.var_joinids())]
    name = next((name for name in NAME_COLUMNS if name in frame), JOIN_ID)
    frame = gene_names.named(frame.set_axis(frame[name].to_numpy()))
    origin = gene_names.origin({all_genes.uri: where}, frame, genes)
    if isinstance(genes, gene_names.Mask):
        frame = frame.iloc[genes.positions_in(where, frame.index)]
    elif not isinstance(genes, str | None):
        frame = _in_order(where, frame, genes)
    if len(frame) == 0:
        raise DataError(f"none of the genes of {where} is chosen")
    return frame, origin


def _locate(source: Any, options: Mapping[str, Any] | None) -> tiledb.Location:
    if isinstance(source, str | os.PathLike):
        location = tiledb.Location.of_path(os.fsdecode(source), options or {})
        if "://" not in location.name and not os.path.exists(location.name):
            raise FileNotFoundError(f"there is no {location.name}")
        return location
    if not hasattr(source, "soma_type"):
        raise TypeError(
            f"read_soma needs a URI, an experiment or a query, but got a {type(source).__name__}"
        )
    if options:
        raise ValueError("storage_options are for a URI; an open experiment has its own context")
    return tiledb.Location.of_handle(source)


def read_soma(
    uri_or_experiment_or_query: Any,
    measurement: str = "RNA",
    layer: str | None = None,
    obs: Iterable[str] = (),
    obs_filter: str | None = None,
    obs_ids: Any = None,
    genes: Any = None,
    *,
    obsm: Iterable[str] = (),
    layers: Iterable[str] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of cells, by rising id: "X", the chosen layers, obsm and obs, and "soma_joinid".

    Args:
        uri_or_experiment_or_query: A path or URL, an open ``Experiment``, or its ``axis_query``.
            The table does not see later writes, and does not need either to stay open.
        measurement: Its name, unless a query has chosen one.
        layer: Of X. With None there must be just one.
        obs: The columns to give. Those of text or categories come as codes.
        obs_filter: A value filter, such as ``"tissue == 'lung'"``.
        obs_ids: The only ``soma_joinid``s to take.
        genes: Their names or ids, in order; a mask; or a value filter for var.
        obsm: The keys to give, each as a column.
        layers: More layers of X to give, each as a column with the genes of "X".
        storage_options: As for ``read_parquet``; a key with a dot is a setting of TileDB's.
    """
    source, choice = uri_or_experiment_or_query, column_choice.checked(obs, layers, obsm, JOIN_ID)
    ids = None if obs_ids is None else _as_ids(obs_ids)
    if not isinstance(obs_filter, str | None):
        raise TypeError(f"obs_filter should be a value filter, but got {obs_filter!r:.60}")
    genes = gene_names.checked(genes)
    query = source if hasattr(source, "var_joinids") else None  # not every version exports its type
    location = _locate(source if query is None else query.experiment, storage_options)
    where = location.name
    with tiledb.reading(where, location.secrets), location.open() as experiment:
        if not isinstance(experiment, tiledbsoma.Experiment):
            raise DataError(f"{where} is a {experiment.soma_type}, and has no matrix of cells")
        name = measurement if query is None else query.measurement_name
        chosen = _member(where, "measurement", experiment.get("ms", {}), name)
        keys = {var.MATRIX: layer} | choice.layers
        stored = {n: _member(where, "layer", chosen.get("X", {}), key) for n, key in keys.items()}
        cells = _choose_cells(where, experiment["obs"], query, choice.obs, obs_filter, ids)
        frame, origin = _choose_genes(where, chosen["var"], query, genes)
        rows, columns = _ids_in(cells), np.ascontiguousarray(frame[JOIN_ID], np.int64)
        found = {n: _layer_of(array, location, rows, columns) for n, array in stored.items()}
        for name, key in choice.obsm.items():
            array = _member(where, "obsm", chosen.get("obsm", {}), key)
            own = _obsm_columns(f"obsm {key!r} of {where}", array)
            found[name] = matrices.WithZeros(_layer_of(array, location, rows, own))
    return matrices.as_table(matrices.Cells(found, cells), frame, origin)
