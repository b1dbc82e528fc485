"""Time hr.Ranks beside a NumPy transform on sparse batches, and print a Markdown table.

Every contender makes shuffled epochs of padded int64 tokens and a mask, in batches of 256, from the
memory-mapped cache of the generated atlas. A round times each in turn, and a figure is the median
over the rounds. Run it with nothing else running.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import chart
import numpy as np
from numpy.typing import NDArray

import headrace as hr

BATCH_SIZE = 256
MAX_LENGTH = 2048
WORKERS: dict[str, dict[str, Any]] = {
    "no workers": {"num_workers": 0},
    "2 threads": {"num_workers": 2},
    "2 processes": {"num_workers": 2, "threads": False, "persistent_workers": True},
}
OURS, STABLE, UNSTABLE = "hr.Ranks", "NumPy, the same tokens", "NumPy, ties in any order"


def rank_in_numpy(
    tokens: NDArray[np.int64], medians: NDArray[np.float64], kind: Any, batch: dict[str, Any]
) -> dict[str, Any]:
    """Only the sort is done row by row. NumPy's default sort is Geneformer's, and is vectorised."""
    matrix = batch["X"]
    scores, own_tokens = -matrix.data / medians[matrix.indices], tokens[matrix.indices]
    lengths = np.minimum(np.diff(matrix.indptr), MAX_LENGTH)
    padded = np.zeros((len(lengths), lengths.max()), np.int64)
    starts = matrix.indptr.tolist()
    for row, start, end in zip(padded, starts, starts[1:], strict=False):
        order = scores[start:end].argsort(kind=kind)[:MAX_LENGTH]
        row[: len(order)] = own_tokens[start:end][order]
    return {"X": padded, "attention_mask": np.arange(padded.shape[1]) < lengths[:, None]}


def make_tables(cells: hr.Table) -> dict[str, hr.Table]:
    random, genes = np.random.default_rng(0), len(cells.var)
    tokens, medians = random.permutation(genes) + 2, random.lognormal(0.5, 0.5, genes)
    sparse = cells.with_fields(X=hr.Sparse())
    transform = functools.partial(rank_in_numpy, tokens, medians)
    tables = {
        OURS: cells.with_fields(X=hr.Ranks(tokens, scale=medians, max_length=MAX_LENGTH)),
        STABLE: sparse.with_transform(functools.partial(transform, "stable")),
        UNSTABLE: sparse.with_transform(functools.partial(transform, None)),
    }
    ours, theirs = (next(iter(hr.Loader(tables[name], BATCH_SIZE))) for name in (OURS, STABLE))
    if not all(np.array_equal(ours[name], theirs[name]) for name in theirs):
        sys.exit("the tokens differ")
    return tables


def cells_per_second(loader: hr.Loader, seconds: float) -> float:
    """Whole epochs, for at least that long."""
    count, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < seconds:
        count += sum(len(batch["X"]) for batch in loader)
    return count / spent


def measure(cells: hr.Table, rounds: int, seconds: float) -> dict[tuple[str, str], float]:
    loaders = {
        (name, workers): hr.Loader(table, BATCH_SIZE, shuffle=True, seed=0, **options)
        for name, table in make_tables(cells).items()
        for workers, options in WORKERS.items()
    }
    timings = [
        {key: cells_per_second(loader, seconds) for key, loader in loaders.items()}
        for _ in range(1 + rounds)
    ]
    return {key: statistics.median(each[key] for each in timings[1:]) for key in loaders}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="keeps the atlas, and reuses one that is there")
    parser.add_argument("--cells", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3, help="after one to warm up")
    parser.add_argument("--seconds", type=float, default=0.5, help="at least, for each timing")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        atlas = (arguments.folder or Path(temporary)) / "plain.h5ad"
        if not atlas.exists():
            script = Path(__file__).with_name("atlas.py")
            options = [f"--cells={arguments.cells}", "--stores", atlas.name]
            subprocess.run([sys.executable, script, atlas.parent, *options], check=True)
        cells = hr.read_h5ad(atlas).select("X")[: arguments.cells].cache(f"{temporary}/cells.arrow")
        rates = measure(cells, arguments.rounds, arguments.seconds)

    best = {name: max(rates[name, each] for each in WORKERS) for name in (OURS, STABLE, UNSTABLE)}
    print(f"| Cells/s | {' | '.join(WORKERS)} | hr.Ranks, best against best |")
    print(f"|---|{'--:|' * (len(WORKERS) + 1)}")
    for name, rate in best.items():
        figures = " | ".join(f"{rates[name, workers]:,.0f}" for workers in WORKERS)
        print(f"| {name} | {figures} | {best[OURS] / rate:.1f}x |")
    chart.record("rank tokens", best[OURS] / best[STABLE])


if __name__ == "__main__":
    main()
