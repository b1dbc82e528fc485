"""Joins several AnnData into the storage of one table."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from headrace._formats.cells import annotations, gene_names, obsm, tall_chunks
from headrace._formats.cells.anndata_object import resident_cells
from headrace._formats.cells.anndata_source import OBS_NAME, Part
from headrace._formats.cells.array_matrices import ArrayMatrix
from headrace._formats.cells.matrices import Cells, Matrix, WithZeros
from headrace._table import sparse
from headrace._table.joined import Joined
from headrace._table.storage import Storage
from headrace._table.values.arrays import columns_of

Matrices = Mapping[str, Sequence[ArrayMatrix]]  # for each column, the matrix of each part

_ADVICE = "leave it out of obs="


def _partition_keys(part: Part) -> dict[str, pa.Array]:
    if (file := part.file) is None:
        return {}
    scalars = {
        key: pa.scalar(value).cast(file.key_type(key)) for key, value in file.partitions.items()
    }
    return {key: pa.repeat(value, part.length) for key, value in scalars.items()}


def _annotations(parts: Sequence[Part], names: Sequence[str]) -> list[pa.RecordBatch]:
    """Each part's columns in memory: the obsm that is no matrix, obs, and the partition keys."""
    files, lengths = [part.name for part in parts], [part.length for part in parts]
    present = dict.fromkeys(name for part in parts for name in part.obs_columns)
    annotations.check_names("each of the files" if parts[1:] else files[0], names, list(present))
    keys = list(map(_partition_keys, parts))
    columns = [own | part.obs for own, part in zip(keys, parts, strict=True)]
    in_memory = [
        name for name, first in parts[0].obsm.items() if not isinstance(first, ArrayMatrix)
    ]
    for name in in_memory:
        values = obsm.as_columns(name, files, [part.obsm[name] for part in parts])
        for own, column in zip(columns, values, strict=True):
            own[name] = column
    order = dict.fromkeys([*in_memory, *names, OBS_NAME, *(key for own in keys for key in own)])
    return annotations.join(files, lengths, columns, list(order), _ADVICE)


def _choose_genes(parts: Sequence[Part], genes: gene_names.Genes) -> pd.DataFrame:
    frame, positions = gene_names.match([p.name for p in parts], [p.var for p in parts], genes)
    for part, chosen in zip(parts, positions, strict=True):
        for number, matrix in enumerate(part.matrices.values()):
            if number and part.layer_genes is not None:
                matrix.select(gene_names.in_layers(part.name, part.var, chosen, part.layer_genes))
            else:
                matrix.select(chosen)
    return frame


def _matrices(parts: Sequence[Part]) -> Matrices:
    found = {name: [part.matrices[name] for part in parts] for name in parts[0].matrices}
    for name, first in parts[0].obsm.items():
        values = [part.obsm[name] for part in parts]
        obsm.check_alike(name, [part.name for part in parts], values)
        if isinstance(first, ArrayMatrix):
            found[name] = values
    for matrices in found.values():
        dtype = np.result_type(*{each.dtype for each in matrices})
        for each in matrices:
            each.choose(dtype)
    return found


def _as_column(matrices: Sequence[ArrayMatrix], *, is_obsm: bool) -> Sequence[Matrix]:
    column = tall_chunks.inflated_once(matrices)
    is_dense = is_obsm and all(each.is_dense for each in matrices)
    return list(map(WithZeros, column)) if is_dense else column


def _shared(matrices: Sequence[ArrayMatrix], *, is_obsm: bool) -> list[pa.Array] | None:
    """The matrices of one column without a copy, unless they would have to be converted."""
    found = [each.shared() for each in matrices]
    kinds = {None if each is None else each.type for each in found}
    if len(kinds) > 1 or None in kinds:
        return None
    return list(map(sparse.as_matrix, found)) if matrices[0].is_dense and not is_obsm else found


def _in_memory(parts: Sequence[Part], matrices: Matrices, lazy: Sequence[Cells]) -> list[Storage]:
    """The same cells, as tables that a loader shuffles fully."""
    in_place = {n: _shared(each, is_obsm=n in parts[0].obsm) for n, each in matrices.items()}
    shared = {name: found for name, found in in_place.items() if found}
    storages = []
    for number, (part, cells) in enumerate(zip(parts, lazy, strict=True)):
        copied = [name for name in cells.schema.names if name not in shared]
        own = columns_of(cells.read_all(copied))
        theirs = {name: each[number] for name, each in shared.items()}
        storages.append(resident_cells(theirs, part.rows, own, cells.schema.names))
    return storages


def join(
    parts: Sequence[Part], obs: Sequence[str], genes: gene_names.Genes
) -> tuple[Storage, pd.DataFrame]:
    """Returns the cells, and their var."""
    frame, matrices = _choose_genes(parts, genes), _matrices(parts)
    columns = {n: _as_column(each, is_obsm=n in parts[0].obsm) for n, each in matrices.items()}
    cells = [
        Cells(
            {name: each[number] for name, each in columns.items()},
            own,
            part.rows,
            is_shuffled=part.is_shuffled,
        )
        for number, (part, own) in enumerate(zip(parts, _annotations(parts, obs), strict=True))
    ]
    has_files = any(each.tree for column in matrices.values() for each in column)
    storages: Sequence[Storage] = cells if has_files else _in_memory(parts, matrices, cells)
    return storages[0] if len(storages) == 1 else Joined(storages), frame
