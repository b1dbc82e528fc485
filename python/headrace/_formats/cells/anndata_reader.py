"""AnnData as a table of cells: h5ad files, Zarr stores, and objects in memory."""

import functools
import os
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import anndata
import pandas as pd

from headrace._formats.cells import anndata_join, anndata_tree, column_choice, gene_names
from headrace._formats.cells.anndata_object import ObjectSource
from headrace._formats.cells.anndata_source import OBS_NAME, Part, scan
from headrace._formats.cells.column_choice import Choice
from headrace._formats.cells.hdf5 import Hdf5Tree
from headrace._formats.cells.matrices import as_table
from headrace._formats.cells.tree import Tree
from headrace._formats.dataset import with_shared_categories
from headrace._io import finder
from headrace._io.files import File, map_files
from headrace._table import var
from headrace._table.storage import Storage
from headrace._table.table import Table


def _tree_of(file: File) -> Tree:
    if not finder.is_zarr(file):
        return Hdf5Tree(file)
    from headrace._formats.cells.zarr_tree import ZarrTree  # zarr is optional

    return ZarrTree(file)


def _scan_files(files: Sequence[File], layer: str | None, choice: Choice) -> Iterator[Part]:
    def scan_tree(tree: Tree) -> list[Part]:
        with tree.open() as root:
            sources = anndata_tree.sources_in(tree, root)
            same = [tree.file] * len(sources)  # those of a remote collection are read together
            return list(map_files(same, lambda number: scan(sources[number], layer, choice)))

    def scan_file(number: int) -> list[Part]:
        tree = _tree_of(files[number])
        return tree.attempt(functools.partial(scan_tree, tree))

    return (part for parts in map_files(files, scan_file) for part in parts)


def _collect(parts: Iterable[Part]) -> list[Part]:
    """Parts with the same genes get one var frame, because an atlas has thousands of files."""
    found = []
    frames: dict[int, pd.DataFrame] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        for part in parts:
            earlier = frames.setdefault(hash(tuple(part.var.index)), part.var)
            is_same = earlier is part.var or var.are_same(earlier, part.var)
            found.append(part._replace(var=earlier) if is_same else part)
    return found


def _open_for_categories(layer: str | None, choice: Choice, files: Sequence[File]) -> Storage:
    return anndata_join.join(_collect(_scan_files(files, layer, choice)), choice.obs, "union")[0]


def _checked(source: Any, layer: str | None, genes: Any) -> gene_names.Genes:
    """Checks a reader's arguments, and returns its genes."""
    has_keys = hasattr(source, "keys") and not isinstance(source, pd.Series)  # as a zarr.Group has
    if has_keys or not isinstance(source, anndata.AnnData | os.PathLike | Iterable):
        raise TypeError(
            "cells are read from a path, a URL, an AnnData or a list of those, "
            f"but got a {type(source).__name__}"
        )
    if not isinstance(layer, str | None):
        raise TypeError(f"layer should be one name, but got {layer!r:.60}; layers= takes more")
    chosen = gene_names.checked(genes)
    if isinstance(chosen, str) and chosen not in ("union", "intersection"):
        raise ValueError(
            f"genes should be a mask, a list, 'union' or 'intersection', not {genes!r}"
        )
    return chosen


def _read(
    source: Any,
    kind: finder.Format,
    layer: str | None,
    choice: Choice,
    genes: Any,
    split: str | None,
    filesystem: Any,
    storage_options: Mapping[str, Any] | None,
) -> Table:
    def find(path: finder.Paths) -> finder.Dataset:
        return finder.Dataset(path, kind, split, storage_options, filesystem)

    def scan_items(items: Sequence[Any]) -> Iterator[Part]:
        for number, item in enumerate(items):
            if isinstance(item, anndata.AnnData):
                name = f"AnnData {number} of the list" if items[1:] else "the AnnData"
                yield scan(ObjectSource(name, item), layer, choice)
            else:
                yield from _scan_files(find([item]).files, layer, choice)

    genes = _checked(source, layer, genes)
    source = list(source) if isinstance(source, Iterator) else source
    items = [source] if isinstance(source, anndata.AnnData) else source
    is_many = isinstance(items, Iterable) and not isinstance(items, str | bytes | os.PathLike)
    if is_many and any(isinstance(each, anndata.AnnData) for each in items):
        if split is not None:
            raise ValueError("split= is for files; to split an AnnData, use table.split")
        parts = _collect(scan_items(list(items)))
        storage, frame = anndata_join.join(parts, choice.obs, genes)
    else:
        dataset = find(source)
        parts = _collect(_scan_files(dataset.files, layer, choice))
        storage, frame = anndata_join.join(parts, choice.obs, genes)
        make = functools.partial(_open_for_categories, layer, choice)
        storage = with_shared_categories(storage, dataset, make)
    sources = {part.file.name if part.file else str(uuid.uuid4()): part.name for part in parts}
    origin = gene_names.origin(sources, parts[0].var, genes) if parts[0].matrices else None
    return as_table(storage, frame, origin)


def read_anndata(
    path_or_adata: Any,
    layer: str | None = "X",
    obs: Iterable[str] = (),
    genes: Any = None,
    *,
    obsm: Iterable[str] = (),
    layers: Iterable[str] = (),
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """A table of cells: "X", the chosen layers, obsm and obs columns, and "obs_name".

    Args:
        path_or_adata: An h5ad file, a Zarr store, a folder, glob or URL of those, or an AnnData;
            or a list of any of them. The table shares the matrices of an AnnData in memory.
        layer: The matrix for the column "X": "X", "raw/X", the name of a layer, or None.
        obs: The columns to give. Those of text or categories come as codes.
        genes: Their names, in order; a mask; or of the files' genes, the "union" or "intersection".
            A file has zeros for those that it lacks. By default the files must have the same.
        obsm: The keys to give, each as a column.
        layers: More matrices to give, each as a column with the genes of "X".
        split: Which to read, such as "train", where the files have several; "all" joins them.
        filesystem: One of pyarrow's or fsspec's, which has the path.
        storage_options: Settings for the store that a URL names, such as its credentials.
    """
    choice = column_choice.checked(obs, layers, obsm, OBS_NAME)
    return _read(
        path_or_adata, finder.ANNDATA, layer, choice, genes, split, filesystem, storage_options
    )


def read_h5ad(
    path: finder.Paths,
    layer: str | None = "X",
    obs: Iterable[str] = (),
    genes: Any = None,
    *,
    obsm: Iterable[str] = (),
    layers: Iterable[str] = (),
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Table:
    """As ``read_anndata``, but in a folder it looks only for h5ad files."""
    choice = column_choice.checked(obs, layers, obsm, OBS_NAME)
    return _read(path, finder.H5AD, layer, choice, genes, split, filesystem, storage_options)
