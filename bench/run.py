"""Time headrace.DataLoader beside PyTorch's, and print a Markdown table.

A round times one shuffled epoch, the start and end of workers included, with each contender in
turn. A figure is the median over the rounds. Run it with nothing else running.
"""

import argparse
import statistics
import time
import warnings
from typing import Any, NamedTuple

import chart
import torch
from workloads import WORKLOADS, Workload

import headrace

PAGE = 4096


class Timing(NamedTuple):
    rows_per_second: float
    first_batch_ms: float


def touch(column: torch.Tensor) -> None:
    """Read from each page of a large tensor, so that a lazy mapping does not pass for a batch."""
    if column.nbytes > 1 << 20:
        column.view(-1)[:: PAGE // column.element_size()].sum()


def time_epoch(loader: Any) -> Timing:
    rows, first = 0, None
    start = time.perf_counter()
    for batch in loader:
        columns = list(batch.values() if isinstance(batch, dict) else batch)
        rows += len(columns[0])
        for column in columns:
            touch(column)
        first = first or time.perf_counter()
    end = time.perf_counter()
    if first is None or rows != len(loader.dataset):
        raise RuntimeError(f"{rows} rows came, of {len(loader.dataset)}")
    return Timing(rows / (end - start), 1000 * (first - start))


def median(timings: list[Timing]) -> Timing:
    return Timing(*map(statistics.median, zip(*timings, strict=True)))


def compare(workload: Workload, workers: int, rounds: int) -> tuple[Timing, Timing]:
    options = {**workload.options, "shuffle": True, "num_workers": workers}
    theirs, ours = [], []
    for _ in range(rounds):
        theirs.append(time_epoch(torch.utils.data.DataLoader(workload.dataset, **options)))
        ours.append(
            time_epoch(headrace.DataLoader(workload.dataset, **options | workload.our_options))
        )
    return median(theirs), median(ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 0])
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)

    print("| Workload | Workers | PyTorch, rows/s | headrace, rows/s | Ratio | First batch, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in arguments.names or WORKLOADS:
        workload = WORKLOADS[name]()
        for workers in arguments.workers:
            theirs, ours = compare(workload, workers, arguments.rounds)
            if workers == 2:
                chart.record(name, ours.rows_per_second / theirs.rows_per_second)
            print(
                f"| {name} | {workers} | {theirs.rows_per_second:,.0f} "
                f"| {ours.rows_per_second:,.0f} "
                f"| {ours.rows_per_second / theirs.rows_per_second:.2f}x "
                f"| {theirs.first_batch_ms:.1f} → {ours.first_batch_ms:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
