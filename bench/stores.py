"""Time Parquet from an object store beside pyarrow's scanner, and print Markdown tables.

The store is a small S3 server on loopback, in a process of its own, which delays each answer.
headrace makes shuffled batches of 256 with 2 workers. pyarrow only decodes, in the files' order,
and the better of two settings counts. Opening the dataset is included for both. A round times each
in turn, and a figure is the median over the rounds. Run it with nothing else running.
"""

import argparse
import contextlib
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import chart
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import torch
from tables import by_headrace, make_rows, measure

import headrace as hr

SERVER = Path(__file__).parents[1] / "tests/python/servers.py"
LAYOUTS = {"large": (8, 25_000), "small": (64, 2_000)}  # the files, and the rows of a row group
LATENCY = 0.05  # seconds
OPTIONS = {"region": "us-east-1", "access_key": "dummy", "secret_key": "dummy"}

PEAK_MEMORY = """
import ast, pathlib, sys
import headrace as hr
table = hr.read_parquet(sys.argv[1], storage_options=ast.literal_eval(sys.argv[2]))
for _ in hr.Loader(table, 256, shuffle=True, num_workers=2):
    pass
print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""


@contextlib.contextmanager
def serving(folder: Path, latency: float) -> Iterator[dict[str, str]]:
    """Yields the options of an S3 client."""
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    command = [sys.executable, SERVER, folder, str(latency)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        yield OPTIONS | {"endpoint_override": run.stdout.readline().strip()}


def by_reading(path: str, options: dict[str, str]) -> Iterable[Any]:
    return by_headrace(hr.read_parquet(f"s3://{path}", storage_options=options))


def by_scanner(path: str, store: pa.fs.FileSystem, threads: int, files: int) -> Iterable[Any]:
    pa.set_io_thread_count(threads)
    return pa.dataset.dataset(path, filesystem=store).to_batches(fragment_readahead=files)


def compare(name: str, options: dict[str, str], rounds: int) -> None:
    path, store = f"bucket/{name}", pa.fs.S3FileSystem(**options)
    contenders = {
        "ours": functools.partial(by_reading, path, options),
        "default": functools.partial(by_scanner, path, store, 8, 4),
        "tuned": functools.partial(by_scanner, path, store, 32, 16),
    }
    rates = measure(contenders, rounds)
    ours, default, tuned = rates.values()
    ratio = ours / max(default, tuned)
    chart.record(f"S3, {name} row groups", ratio)
    files, group_rows = LAYOUTS[name]
    cells = " | ".join(f"{each:,.0f}" for each in (files, group_rows, ours, default, tuned))
    print(f"| {cells} | {ratio:.2f}x |", flush=True)


def write_files(rows: pa.Table, bucket: Path) -> None:
    for name, (files, group_rows) in LAYOUTS.items():
        (bucket / name).mkdir(parents=True)
        for number in range(files):
            part = rows.slice(number * len(rows) // files, len(rows) // files)
            pq.write_table(part, bucket / name / f"{number}.parquet", group_rows)
    (bucket / "larger").mkdir()
    for path in (bucket / "large").iterdir():
        for copy in range(10):
            (bucket / "larger" / f"{copy}-{path.name}").hardlink_to(path)
    os.sync()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--latency", type=float, default=LATENCY, help="of each request, in seconds"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(Path(folder), arguments.latency) as options,
    ):
        write_files(make_rows(arguments.rows), Path(folder) / "bucket")
        print("| Files | Rows of a group | headrace, rows/s | Scanner | With 32 threads | Ratio |")
        print("|--:|--:|--:|--:|--:|--:|")
        for name in LAYOUTS:
            compare(name, options, arguments.rounds)
        print("\n| Rows on S3 | Peak memory, MB |\n|--:|--:|", flush=True)
        for times, name in ((1, "large"), (10, "larger")):
            command = [sys.executable, "-c", PEAK_MEMORY, f"s3://bucket/{name}", str(options)]
            peak = int(subprocess.check_output(command)) / 1024
            print(f"| {times * arguments.rows:,} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
