"""The contenders of cells.py, which runs this file once for each timing.

A contender imports its own libraries, since they do not all fit in one environment, and returns an
epoch that has not begun. Only that epoch is timed, and it includes opening the data.
"""

import dataclasses
import importlib
import json
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

BATCH_SIZE = 256
BLOCK = 64
COLUMN = "dataset_id"
SOMA, PLAIN, GZIP = "census.soma", "plain.h5ad", "gzip.h5ad"
CACHE, ZARR = "cache.arrow", "annbatch.zarr"

# These hold links to the atlas, so that an epoch has it several times.
COPIES = 8
LONG_PLAIN, LONG_ZARR = "long-plain", "long-annbatch.zarr"

Batch = tuple[Any, Any]  # the dense matrix, and each cell's dataset
Epoch = Iterator[Batch]


def open_table(path: Path) -> Any:
    import headrace as hr

    if path.name == CACHE:
        return open_table(path.with_name(SOMA)).cache(path)
    return (hr.read_soma if path.name == SOMA else hr.read_anndata)(path, obs=[COLUMN])


def by_headrace(path: Path, seed: int, *, block: int = BLOCK, window: int | None = None) -> Epoch:
    import headrace
    from headrace import Blocks, DataLoader

    # headrace imports these, and their libraries, only when it needs them.
    getattr(headrace, "read_soma" if path.name in (SOMA, CACHE) else "read_anndata")
    if path.suffix == ".zarr":
        importlib.import_module("headrace._formats.cells.zarr_tree")

    def epoch() -> Epoch:
        shuffle = Blocks(block, window) if window else True
        table = open_table(path).select(["X", COLUMN])
        for batch in DataLoader(table, BATCH_SIZE, shuffle=shuffle, seed=seed, num_workers=2):
            yield batch["X"], batch[COLUMN]

    return epoch()


def by_tiledbsoma_ml(path: Path, seed: int, *, window: int, workers: int) -> Epoch:
    """It compiles its kernels in each process, which takes seconds whatever the atlas's size.

    A few cells are read first, to keep that off the clock. Spawned workers have to compile anew.
    """
    import tiledbsoma
    from tiledbsoma_ml import ExperimentDataset, experiment_dataloader

    def epoch(*coords: slice) -> Epoch:
        cells = tiledbsoma.AxisQuery(coords=coords)
        with tiledbsoma.open(str(path)) as experiment:
            dataset = ExperimentDataset(
                experiment.axis_query("RNA", obs_query=cells),
                "raw",
                obs_column_names=[COLUMN],
                batch_size=BATCH_SIZE,
                shuffle_chunk_size=BLOCK,
                io_batch_size=window,
                seed=seed,
            )
        for matrix, obs in experiment_dataloader(dataset, num_workers=workers):
            yield matrix, obs[COLUMN].cat.codes

    if not workers:
        deque(epoch(slice(4096)), maxlen=0)
    return epoch()


def by_scdataset(path: Path, seed: int, *, window: int, workers: int) -> Epoch:
    """Rows stay sparse until they are a batch; its `adata_to_mindex` makes whole windows dense."""
    import anndata
    from scdataset import BlockShuffling, scDataset
    from torch.utils.data import DataLoader

    def epoch() -> Epoch:
        atlas = anndata.read_h5ad(path, backed="r")
        matrix, codes = atlas.X, atlas.obs[COLUMN].cat.codes.to_numpy()

        def fetch(_: Any, sorted_rows: np.ndarray) -> Batch:
            mask = np.zeros(len(codes), bool)  # anndata reads a mask by runs, and a list by rows
            mask[sorted_rows] = True
            return matrix[mask], codes[sorted_rows]

        dataset = scDataset(
            atlas,
            BlockShuffling(block_size=BLOCK),
            BATCH_SIZE,
            fetch_factor=window // BATCH_SIZE,
            fetch_callback=fetch,
            batch_callback=lambda fetched, rows: (fetched[0][rows], fetched[1][rows]),
            seed=seed,
        )
        ahead = dataset.fetch_factor + 1 if workers else None  # as its makers advise
        loader = DataLoader(dataset, None, num_workers=workers, prefetch_factor=ahead)
        # Sparse batches leave the workers, since dense ones cost more to send than to make.
        for rows, datasets in loader:
            yield rows.toarray(), datasets

    return epoch()


def open_collection(path: Path) -> Any:
    import annbatch
    import zarr

    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    return annbatch.DatasetCollection(path)


def by_annbatch(path: Path, seed: int, *, block: int, window: int) -> Epoch:
    """Its makers advise against workers, since it has threads of its own."""
    import annbatch
    import anndata
    import zarrs  # noqa: F401 (zarr would import it once the clock had started)

    def load(group: Any) -> anndata.AnnData:
        obs = anndata.io.read_elem(group["obs"])[[COLUMN]]
        return anndata.AnnData(anndata.io.sparse_dataset(group["X"]), obs)

    def epoch() -> Epoch:
        loader = annbatch.Loader(
            batch_size=BATCH_SIZE,
            chunk_size=block,
            preload_nchunks=window // block,
            shuffle=True,
            rng=np.random.default_rng(seed),
        )
        for batch in loader.use_collection(open_collection(path), load_adata=load):
            yield batch["X"].toarray(), batch["obs"][COLUMN].cat.codes

    return epoch()


def by_scipy(path: Path, seed: int, *, threads: int) -> Epoch:
    """The matrix is in memory before the clock starts. SciPy's kernels release the GIL."""
    import anndata

    atlas = anndata.read_h5ad(path)
    matrix, codes = atlas.X, atlas.obs[COLUMN].cat.codes.to_numpy()

    def gather(rows: np.ndarray) -> Batch:
        return matrix[rows].toarray(), codes[rows]

    def epoch() -> Epoch:
        order = np.random.default_rng(seed).permutation(len(codes))
        batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
        if threads == 1:
            yield from map(gather, batches)
            return
        with ThreadPoolExecutor(threads) as pool:
            ahead: deque[Future[Batch]] = deque()
            for rows in batches:
                ahead.append(pool.submit(gather, rows))
                if len(ahead) > threads:
                    yield ahead.popleft().result()
            yield from (each.result() for each in ahead)

    return epoch()


LOADERS: dict[str, Callable[..., Epoch]] = {
    "headrace": by_headrace,
    "tiledbsoma-ml": by_tiledbsoma_ml,
    "scDataset": by_scdataset,
    "annbatch": by_annbatch,
    "SciPy": by_scipy,
}


@dataclasses.dataclass
class Figures:
    cells: int
    rate: float
    first_seconds: float
    peak_bytes: float
    mixing: float  # the mean number of datasets in a batch


def time_epoch(epoch: Epoch) -> Figures:
    start, first_seconds, columns = time.perf_counter(), 0.0, []
    for matrix, datasets in epoch:
        first_seconds = first_seconds or time.perf_counter() - start
        if np.asarray(matrix).dtype != np.float32 or len(matrix) != len(datasets):
            sys.exit("a batch is not a dense float32 matrix with a dataset for each row")
        columns.append(np.asarray(datasets).copy())
    seconds, cells = time.perf_counter() - start, sum(map(len, columns))
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    mixing = np.mean([len(np.unique(each)) for each in columns if len(each) == BATCH_SIZE])
    return Figures(cells, cells / seconds, first_seconds, peak, float(mixing))


def link_copies(path: Path, original: Path, name: str) -> None:
    path.mkdir(exist_ok=True)
    for link in (path / name.format(number) for number in range(COPIES)):
        link.unlink(missing_ok=True)
        link.symlink_to(original.resolve())


def convert(path: Path) -> None:
    """Makes a store from the atlas, unless it is there. annbatch shuffles its copy."""
    if path.name == CACHE:
        open_table(path)
    elif path.name == LONG_PLAIN:
        link_copies(path, path.with_name(PLAIN), "{}.h5ad")
    else:
        if (collection := open_collection(short := path.with_name(ZARR))).is_empty:
            collection.add_adatas([path.with_name(PLAIN)], rng=np.random.default_rng(0))
        link_copies(path, short / "dataset_0", "dataset_{}")
        shutil.copy(short / "zarr.json", path)


def main(job: str, path: str, settings: str = "{}") -> None:
    if job == "convert":
        convert(Path(path))
    else:
        figures = time_epoch(LOADERS[job](Path(path), **json.loads(settings)))
        print(json.dumps(dataclasses.asdict(figures)))


if __name__ == "__main__":
    main(*sys.argv[1:])
