"""Time single-cell atlases beside the loaders made for them, and print Markdown tables.

Every contender makes one epoch of shuffled dense float32 batches of 256 with the dataset column, in
a process of its own, from files in the page cache. The time includes opening them, but no imports.
The stores whose names begin with "long" have the atlas 8 times, so that opening them and getting
memory are a small part of the time; `--only long` runs just those. A round times each contender in
turn, and a figure is the median over the rounds. Run it with nothing else running; it needs 10 GB
of memory and 6 GB of disk.
"""

import argparse
import contextlib
import dataclasses
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import chart
import psutil
from cell_loaders import CACHE, COPIES, GZIP, LONG_PLAIN, LONG_ZARR, PLAIN, SOMA, ZARR, Figures

HERE = Path(__file__).parent
SAMPLING_SECONDS = 0.1


@dataclasses.dataclass(eq=False)
class Contender:
    loader: str
    store: str
    settings: dict[str, int]

    @property
    def copies(self) -> int:
        return COPIES if self.store in (LONG_PLAIN, LONG_ZARR) else 1

    def __str__(self) -> str:
        settings = (f"{name}={value}" for name, value in self.settings.items())
        return " ".join([self.loader, self.store, *settings])


# Blocks of 64 cells, unless stated, are shuffled within a window. headrace's cache and SciPy are
# shuffled fully, as is annbatch's store when it is written. A peer's first window is the one its
# makers advise, and headrace without one has its default settings. tiledbsoma-ml with 2 workers is
# slower, mixes less and needs 13 GB.
CONTENDERS = [
    Contender("headrace", SOMA, {"window": 65_536}),
    Contender("tiledbsoma-ml", SOMA, {"window": 65_536, "workers": 0}),
    Contender("headrace", GZIP, {"window": 65_536}),
    Contender("headrace", GZIP, {"window": 20_480}),
    Contender("scDataset", GZIP, {"window": 16_384, "workers": 0}),
    Contender("scDataset", GZIP, {"window": 16_384, "workers": 2}),
    Contender("headrace", PLAIN, {"window": 65_536}),
    Contender("headrace", PLAIN, {"window": 20_480}),
    Contender("headrace", PLAIN, {"block": 16, "window": 8_192}),
    Contender("scDataset", PLAIN, {"window": 16_384, "workers": 0}),
    Contender("scDataset", PLAIN, {"window": 16_384, "workers": 2}),
    Contender("headrace", CACHE, {}),
    Contender("SciPy", PLAIN, {"threads": 1}),
    Contender("SciPy", PLAIN, {"threads": 2}),
    Contender("headrace", LONG_PLAIN, {}),
    Contender("headrace", LONG_PLAIN, {"window": 20_480}),
    Contender("headrace", LONG_ZARR, {}),
    Contender("headrace", LONG_ZARR, {"block": 512, "window": 2_048}),
    Contender("annbatch", LONG_ZARR, {"block": 32, "window": 8_192}),
    Contender("annbatch", LONG_ZARR, {"block": 512, "window": 2_048}),
]

# headrace's store, and the peer with its store.
PAIRS = [
    (SOMA, "tiledbsoma-ml", SOMA),
    (GZIP, "scDataset", GZIP),
    (PLAIN, "scDataset", PLAIN),
    (CACHE, "tiledbsoma-ml", SOMA),
    (CACHE, "annbatch", LONG_ZARR),
    (CACHE, "SciPy", PLAIN),
]

# headrace has its default settings in these. The peer is the fastest other contender of its name.
DEFAULT_PAIRS = [(LONG_ZARR, "annbatch"), (LONG_PLAIN, "headrace")]

# What each store is made from, unless atlas.py writes it.
SOURCES = {CACHE: SOMA, LONG_PLAIN: PLAIN, LONG_ZARR: PLAIN}


def resident_bytes(root: psutil.Process) -> int:
    """Of a process and its descendants, with mapped files, such as libraries, counted once.

    Proportional sizes would be exact, but reading them slows a large process down.
    """
    with contextlib.suppress(psutil.NoSuchProcess):
        sizes = [each.memory_info() for each in (root, *root.children(recursive=True))]
        return sum(each.rss - each.shared for each in sizes) + max(each.shared for each in sizes)
    return 0


def warm(path: Path) -> None:
    for file in filter(Path.is_file, [path, *path.rglob("*")]):
        with file.open("rb", buffering=0) as stream:
            while stream.read(1 << 20):
                pass


@dataclasses.dataclass
class Bench:
    folder: Path
    annbatch_python: str

    def command(self, job: str, store: str) -> list[str | Path]:
        is_annbatchs = store == LONG_ZARR and job != "headrace"
        python = self.annbatch_python if is_annbatchs else sys.executable
        return [python, HERE / "cell_loaders.py", job, self.folder / store]

    def prepare(self, stores: set[str], cells: int) -> None:
        written = {SOURCES.get(store, store) for store in stores}
        generate = [sys.executable, HERE / "atlas.py", self.folder, f"--cells={cells}"]
        subprocess.run([*generate, "--stores", *written], check=True)
        for store in stores & SOURCES.keys():
            subprocess.run(self.command("convert", store), check=True)
        os.sync()

    def time(self, contender: Contender, seed: int) -> Figures:
        warm(
            self.folder / {LONG_PLAIN: PLAIN, LONG_ZARR: ZARR}.get(contender.store, contender.store)
        )
        settings = json.dumps(contender.settings | {"seed": seed})
        command = [*self.command(contender.loader, contender.store), settings]
        with psutil.Popen(command, stdout=subprocess.PIPE) as process:
            peak = 0
            while process.poll() is None:
                peak = max(peak, resident_bytes(process))
                time.sleep(SAMPLING_SECONDS)
            if process.returncode:
                sys.exit(f"{contender} ended with status {process.returncode}")
            figures = Figures(**json.load(process.stdout))
        return dataclasses.replace(figures, peak_bytes=max(figures.peak_bytes, peak))

    def measure(self, contenders: list[Contender], rounds: int) -> dict[Contender, Figures]:
        timings = [{each: self.time(each, seed) for each in contenders} for seed in range(rounds)]
        if len({t[each].cells / each.copies for t in timings for each in contenders}) > 1:
            sys.exit("the epochs differ in their number of cells")
        return {each: median_of([timing[each] for timing in timings]) for each in contenders}


def median_of(rounds: list[Figures]) -> Figures:
    return Figures(*map(statistics.median, zip(*map(dataclasses.astuple, rounds), strict=True)))


def print_figures(results: dict[Contender, Figures]) -> None:
    print(
        "| Contender | Cells/s | Epoch, s | First batch, s | Peak memory, GB | "
        "Datasets in a batch |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for contender, each in results.items():
        print(
            f"| {contender} | {each.rate:,.0f} | {each.cells / each.rate:.1f} "
            f"| {each.first_seconds:.2f} | {each.peak_bytes / 1e9:.2f} | {each.mixing:.1f} |"
        )


def print_ratios(results: dict[Contender, Figures]) -> None:
    def fastest(found: Iterable[Contender]) -> Contender | None:
        return max(found, key=lambda each: results[each].rate, default=None)

    def named(loader: str, store: str) -> list[Contender]:
        return [each for each in results if (each.loader, each.store) == (loader, store)]

    def compare(contender: Contender | None, peer: Contender | None) -> None:
        if contender and peer:
            ours, theirs = results[contender], results[peer]
            chart.record(f"{contender.store}, {peer.loader}", ours.rate / theirs.rate)
            print(
                f"| {contender} | {peer} | {ours.rate / theirs.rate:.2f}x "
                f"| {ours.first_seconds / theirs.first_seconds:.2f}x "
                f"| {ours.peak_bytes / theirs.peak_bytes:.2f}x "
                f"| {ours.mixing:.1f} to {theirs.mixing:.1f} |"
            )

    print("\n| From | Fastest peer | Speed | First batch | Peak memory | Datasets in a batch |")
    print("|---|---|--:|--:|--:|--:|")
    for store, *rival in PAIRS:
        if peer := fastest(named(*rival)):
            found = named("headrace", store)
            mixed = [each for each in found if results[each].mixing >= results[peer].mixing]
            compare(fastest(mixed or found), peer)
    for store, loader in DEFAULT_PAIRS:
        default = fastest(each for each in named("headrace", store) if not each.settings)
        compare(default, fastest(each for each in named(loader, store) if each is not default))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--annbatch-python", help="of requirements/annbatch.txt; else left out")
    parser.add_argument("--folder", type=Path, help="keeps the atlas, and reuses one that is there")
    parser.add_argument("--only", default="", help="a pattern of contenders, such as 'gzip|SciPy'")
    parser.add_argument("--cells", type=int, default=100_000, help="in a new atlas")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    contenders = [each for each in CONTENDERS if re.search(arguments.only, str(each))]
    if not arguments.annbatch_python:
        contenders = [each for each in contenders if each.store != LONG_ZARR]
    if not contenders:
        parser.error(f"no contender matches {arguments.only!r}")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(arguments.folder or Path(temporary), arguments.annbatch_python)
        bench.prepare({each.store for each in contenders}, arguments.cells)
        results = bench.measure(contenders, arguments.rounds)
    print_figures(results)
    print_ratios(results)


if __name__ == "__main__":
    main()
