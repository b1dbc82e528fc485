"""Time reading JSON Lines beside its peers, and print a Markdown table.

A contender opens a file and goes through it once in batches of 256, but for pyarrow, which only
parses it into memory. A figure is the median over the rounds. Run it with nothing else running.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.json

import headrace as hr

BATCH_SIZE = 256
DISTINCT_ROWS = 2000
WORDS = ["the", "of", "a", "model", "training", "batch", "naïve", '"data"', "rows.\n", "is"]
WORDS += ["which", "and", "loader", "tensor", "with", "every", "gradient", "step", "in", "to"] * 6


def prose(draw: random.Random, words: int) -> str:
    return " ".join(draw.choices(WORDS, k=draw.randint(words // 2, 2 * words)))


def chat(draw: random.Random) -> dict[str, Any]:
    roles = ["user", "assistant"] * draw.randint(1, 3)
    return {"messages": [{"role": role, "content": prose(draw, 40)} for role in roles]}


WORKLOADS: dict[str, Callable[[random.Random], dict[str, Any]]] = {
    "text": lambda draw: {"id": draw.getrandbits(40), "text": prose(draw, 400)},
    "short rows": lambda draw: {"text": prose(draw, 8), "label": draw.randrange(10)},
    "tokens": lambda draw: {"input_ids": [draw.randrange(50_000) for _ in range(512)]},
    "embeddings": lambda draw: {"vector": [draw.gauss(0, 0.1) for _ in range(128)]},
    "chat": chat,
}


def by_headrace(path: Path) -> None:
    for _ in hr.Loader(hr.read_jsonl(path), BATCH_SIZE, num_workers=2):
        pass


def by_datasets(path: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory(dir=path.parent) as cache:
        for _ in datasets.Dataset.from_json(str(path), cache_dir=cache).iter(BATCH_SIZE):
            pass


CONTENDERS: dict[str, Callable[[Path], object]] = {
    "headrace, opening only": hr.read_jsonl,
    "headrace": by_headrace,
    "pyarrow.json": pyarrow.json.read_json,
    "datasets": by_datasets,
}


def write(path: Path, name: str, megabytes: int) -> None:
    draw = random.Random(0)
    rows = (WORKLOADS[name](draw) for _ in range(DISTINCT_ROWS))
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    path.write_bytes(text * max(1, megabytes * 10**6 // len(text)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Rows | " + " | ".join(f"{name}, MB/s" for name in CONTENDERS) + " |")
    print("|---|" + "--:|" * len(CONTENDERS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.jsonl")
        for workload in WORKLOADS:
            write(path, workload, arguments.megabytes)
            seconds: dict[str, list[float]] = {name: [] for name in CONTENDERS}
            for _ in range(arguments.rounds):
                for name, run in CONTENDERS.items():
                    start = time.perf_counter()
                    run(path)
                    seconds[name].append(time.perf_counter() - start)
            rates = [path.stat().st_size / 1e6 / statistics.median(s) for s in seconds.values()]
            print(f"| {workload} | " + " | ".join(f"{r:,.0f}" for r in rates) + " |", flush=True)


if __name__ == "__main__":
    main()
