"""Time the first batch and a resume of a very large mixture, and print Markdown tables.

The sources are sparse token files, so they take no room on the disk. Each figure is the median over
the rounds, and each round of the first table is a new process. Run it with nothing else running.
"""

import argparse
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
from headrace import mix, read_tokens  # so that their imports are not timed

LENGTH, BATCH_SIZE, EOS = 2048, 32, 50256
OPTIONS: dict[str, Any] = {"shuffle": True, "seed": 0, "num_workers": 2}
COLUMNS = ["Opening the files, s", "First batch, s", "Peak memory, MB", "Of it for imports, MB"]


def peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def loader_of(documents: dict[str, hr.Table], shard: tuple[int, int]) -> hr.Loader:
    sources = {name: table.pack(LENGTH) for name, table in documents.items()}
    weights = {name: 1 / rank for rank, name in enumerate(sources, start=1)}
    return hr.Loader(mix(sources, weights), BATCH_SIZE, shard=shard, **OPTIONS)


def open_files(folder: Path) -> dict[str, hr.Table]:
    paths = sorted(folder.glob("*.bin"))
    return {path.stem: read_tokens(path, dtype="uint16", eos=EOS) for path in paths}


def start(folder: Path, state: str | None) -> list[float]:
    """The first batch includes packing, mixing, making the loader and loading the state."""
    imported, began = peak_megabytes(), time.perf_counter()
    documents = open_files(folder)
    opened = time.perf_counter()
    loader = loader_of(documents, (5, 512 if state else 1024))
    if state:
        loader.load_state_dict(json.loads(state))
    batch = next(iter(loader))
    ended = time.perf_counter()
    if batch["input_ids"].shape != (BATCH_SIZE, LENGTH):
        raise RuntimeError(f"the first batch has the shape {batch['input_ids'].shape}")
    return [opened - began, ended - opened, peak_megabytes(), imported]


def late_state(folder: Path) -> str:
    """From the second epoch, on twice as many ranks as the resume has."""
    loader = loader_of(open_files(folder), (0, 1024))
    loader.set_epoch(1)
    for _ in zip(range(10), loader, strict=False):
        pass
    return json.dumps(loader.state_dict())


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_starts(folder: Path, sources: int, tokens: int, rounds: int) -> None:
    for number in range(sources):
        with (folder / f"{number:05}.bin").open("wb") as file:
            file.truncate(2 * (tokens // sources))
    state = in_new_process(late_state, folder)
    print(f"| {sources:,} sources, {tokens:.0e} tokens | {' | '.join(COLUMNS)} |")
    print("|---|" + "--:|" * len(COLUMNS))
    for name, saved in {"Start": None, f"Resume from {len(state):,} bytes": state}.items():
        runs = [in_new_process(start, folder, saved) for _ in range(rounds)]
        opening, first, peak, imports = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {opening:.2f} | {first:.2f} | {peak:.0f} | {imports:.0f} |", flush=True)


def tokens_per_second(dataset: Any, seconds: float) -> float:
    loader = hr.Loader(dataset, BATCH_SIZE, persistent_workers=True, **OPTIONS)
    tokens, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        tokens += sum(batch["input_ids"].size for batch in loader)
    return tokens / (time.perf_counter() - began)


def time_rates(folder: Path, rounds: int) -> None:
    rng, parts = np.random.default_rng(0), {}
    for name in ("web", "code", "math"):
        tokens = rng.integers(0, EOS, 20_000_000, np.uint16)
        tokens[rng.integers(0, len(tokens), len(tokens) // 1000)] = EOS
        np.save(path := folder / f"{name}.npy", tokens)
        parts[name] = read_tokens(path, eos=EOS).pack(LENGTH)
    datasets = {"hr.concat": hr.concat(parts.values()), "hr.mix": mix(parts)}
    runs = [[tokens_per_second(each, 0.5) for each in datasets.values()] for _ in range(rounds)]
    print("\n| Three packed corpora | Million tokens/s |\n|---|--:|")
    for name, rates in zip(datasets, zip(*runs, strict=True), strict=True):
        print(f"| `{name}` | {statistics.median(rates) / 1e6:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sources", type=int, default=1000)
    parser.add_argument("--tokens", type=float, default=1e12)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_starts(Path(folder), arguments.sources, int(arguments.tokens), arguments.rounds)
        time_rates(Path(folder), arguments.rounds)


if __name__ == "__main__":
    main()
