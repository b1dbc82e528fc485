"""Generate an atlas of single cells, as a SOMA experiment and as plain and compressed h5ad.

Each cell is a sample of molecules from its type's profile, in which a few genes take most of the
counts. Cells are sorted by dataset, as in the CELLxGENE Census. 100,000 cells need 4 GB of memory
and 3 GB of disk.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
import tiledbsoma as soma
from cell_loaders import GZIP, PLAIN, SOMA

CELLS = 100_000
GENES = 20_000
DATASETS = 100
CELL_TYPES = 30
MOLECULES = 4_200  # in the median cell, which makes about 2,000 nonzeros a cell
PROFILE_MOLECULES = 2**20

# The options with which the Census's builder creates its raw counts.
TILE = 2048
ZSTD = {"_type": "ZstdFilter", "level": 9}
CENSUS_X = {
    "capacity": 2**16,
    "dims": {
        "soma_dim_0": {"tile": TILE, "filters": [ZSTD]},
        "soma_dim_1": {"tile": TILE, "filters": ["ByteShuffleFilter", ZSTD]},
    },
    "attrs": {"soma_data": {"filters": ["ByteShuffleFilter", ZSTD]}},
    "cell_order": "row-major",
    "tile_order": "row-major",
    "allows_duplicates": True,
}
CENSUS_FRAME = {"capacity": 2**16, "allows_duplicates": True}
FRAGMENT_ROWS = 4 * TILE  # whole tiles, so that fragments do not overlap, as after consolidation


def make_obs(cells: int, random: np.random.Generator) -> pd.DataFrame:
    """Datasets differ in size, and in their mixture of cell types."""
    shares = random.lognormal(0, 1, DATASETS)
    sizes = random.multinomial(cells, shares / shares.sum())
    mixtures = random.dirichlet(np.full(CELL_TYPES, 0.2), DATASETS)
    types = [random.choice(CELL_TYPES, n, p=p) for n, p in zip(sizes, mixtures, strict=True)]

    def named(prefix: str, codes: np.ndarray, count: int) -> pd.Categorical:
        return pd.Categorical.from_codes(codes, [f"{prefix}-{i:03}" for i in range(count)])

    return pd.DataFrame(
        {
            "dataset_id": named("dataset", np.repeat(np.arange(DATASETS), sizes), DATASETS),
            "cell_type": named("type", np.concatenate(types), CELL_TYPES),
        },
        index=[f"cell-{i}" for i in range(cells)],
    )


def make_counts(types: np.ndarray, random: np.random.Generator) -> scipy.sparse.csr_matrix:
    levels = random.lognormal(0, 2, GENES) * random.lognormal(0, 0.7, (CELL_TYPES, GENES))
    profiles = [random.choice(GENES, PROFILE_MOLECULES, p=each / each.sum()) for each in levels]
    depths = random.lognormal(np.log(MOLECULES), 0.5, len(types)).astype(int)
    # No cell has more nonzeros than molecules, and the pages beyond the last are never touched.
    indices, data = np.empty(depths.sum(), np.int32), np.empty(depths.sum(), np.float32)
    indptr = [0]
    for kind, depth in zip(types, depths, strict=True):
        counts = np.bincount(profiles[kind][random.integers(PROFILE_MOLECULES, size=depth)])
        genes = np.flatnonzero(counts > 0)
        indptr.append(indptr[-1] + len(genes))
        indices[indptr[-2] : indptr[-1]] = genes
        data[indptr[-2] : indptr[-1]] = counts[genes]
    used = slice(indptr[-1])
    return scipy.sparse.csr_matrix((data[used], indices[used], indptr), (len(types), GENES))


def creating(options: dict[str, Any]) -> dict[str, Any]:
    return {"tiledb": {"create": options}}


def add_frame(parent: Any, name: str, frame: pd.DataFrame) -> None:
    rows = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    rows = rows.add_column(0, "soma_joinid", pa.array(np.arange(len(frame))))
    empty = parent.add_new_dataframe(
        name,
        schema=rows.schema,
        domain=[(0, len(frame) - 1)],
        platform_config=creating(CENSUS_FRAME),
    )
    # Categories are lost if they are written through the handle that created the frame.
    with soma.DataFrame.open(empty.uri, "w") as opened:
        opened.write(rows)


def in_tile_order(part: scipy.sparse.coo_matrix, first_row: int) -> pa.Table:
    """TileDB would sort the values itself, and take six times as long over the write."""
    tiles = part.row // TILE * GENES + part.col // TILE
    order = np.argsort(tiles, kind="stable")
    return pa.table(
        {
            "soma_dim_0": part.row[order].astype(np.int64) + first_row,
            "soma_dim_1": part.col[order].astype(np.int64),
            "soma_data": part.data[order],
        }
    )


def write_soma(atlas: anndata.AnnData, path: Path) -> None:
    with soma.Experiment.create(str(path)) as experiment:
        add_frame(experiment, "obs", atlas.obs)
        rna = experiment.add_new_collection("ms").add_new_collection("RNA", soma.Measurement)
        add_frame(rna, "var", atlas.var.reset_index(names="feature_id"))
        matrix = rna.add_new_collection("X").add_new_sparse_ndarray(
            "raw", type=pa.float32(), shape=atlas.shape, platform_config=creating(CENSUS_X)
        )
        for first in range(0, atlas.n_obs, FRAGMENT_ROWS):
            values = in_tile_order(atlas.X[first : first + FRAGMENT_ROWS].tocoo(), first)
            matrix.write(values, platform_config=soma.TileDBWriteOptions(sort_coords=False))


def generate(cells: int) -> anndata.AnnData:
    random = np.random.default_rng(0)
    obs = make_obs(cells, random)
    var = pd.DataFrame(index=[f"gene-{i}" for i in range(GENES)])
    return anndata.AnnData(make_counts(obs["cell_type"].cat.codes.to_numpy(), random), obs, var)


WRITERS: dict[str, Callable[[anndata.AnnData, Path], None]] = {
    PLAIN: anndata.AnnData.write_h5ad,
    GZIP: functools.partial(anndata.AnnData.write_h5ad, compression="gzip"),
    SOMA: write_soma,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--stores", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--cells", type=int, default=CELLS, help="unless the folder has an atlas")
    arguments = parser.parse_args()
    folder = arguments.folder
    missing = [name for name in {PLAIN, *arguments.stores} if not (folder / name).exists()]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        is_new = PLAIN in missing
        atlas = generate(arguments.cells) if is_new else anndata.read_h5ad(folder / PLAIN)
        for name in missing:
            WRITERS[name](atlas, folder / name)


if __name__ == "__main__":
    main()
