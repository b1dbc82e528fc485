"""Time your own data beside PyTorch's loader, and recommend settings.

The data is a path, or module:function or file.py:function for a function without arguments that
gives a dataset, a table or a DataLoader. The loaders take turns, and each figure is a median.

examples:
  headrace bench photos/ --image-size 224
  headrace bench train:make_dataset --batch-size 256 --workers 0,4,8
"""

import argparse
import functools
import importlib
import operator
import os
import re
import sys
from collections.abc import Callable
from typing import Any

import headrace
from headrace import _core
from headrace._cli import sources
from headrace._cli.comparison import BATCH_SIZE, Comparison
from headrace._cli.failures import CommandError
from headrace._cli.report import Report, aligned, positive
from headrace._io.progress import printable, progress

NEAR_BEST = 0.95  # of the best rate; fewer workers leave CPUs to the training
# The engine's other advice only guesses the number of workers, which this command measures.
_BOTTLENECKS = ("unpacking", "sampler", "slow samples", "collating", "lock")


def _counts(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0,2,4")
    counts = sorted(set(map(int, text.split(","))))
    if counts[-1] > _core.MAX_WORKERS:
        raise argparse.ArgumentTypeError(f"there may be at most {_core.MAX_WORKERS} workers")
    return counts


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a file, folder, glob or URL; or module:function")
    add("--batch-size", type=positive, metavar="N", help=f"default: {BATCH_SIZE}, or the loader's")
    add("--workers", type=_counts, metavar="A,B", help="default: 0, 1, 2, 4, ... up to the CPUs")
    add("--seconds", type=_seconds, default=1.5, metavar="S", help="of each trial (default: 1.5)")
    add("--rounds", type=positive, default=3, metavar="N", help="of trials (default: 3)")
    add("--image-size", type=positive, default=224, metavar="N", help="of crops (default: 224)")
    sources.add_options(parser)


def _find(module: str, name: str) -> Any:
    folder, stem = os.curdir, module
    if module.endswith(".py"):
        if not os.path.isfile(module):
            raise CommandError(f"there is no {module}")
        folder, stem = os.path.split(module.removesuffix(".py"))
    sys.path.insert(0, os.path.realpath(folder))
    sys.argv = [module]  # it may parse them
    imported = importlib.import_module(stem)
    try:
        return operator.attrgetter(name)(imported)
    except AttributeError:
        raise CommandError(f"{imported.__file__ or module} has no {name}") from None


def _open(options: argparse.Namespace) -> "headrace.Table":
    _, table = sources.open_table(options.data, options)
    crops = headrace.Image(
        options.image_size, crop=headrace.RandomCrop(), flip=True, dtype="float32"
    )
    return table.with_fields(**dict.fromkeys(sources.image_columns(table), crops))


def _maker(options: argparse.Namespace) -> Callable[[], Any]:
    named = re.fullmatch(r"(\w[\w.]*|.+\.py):([\w.]+)", options.data)
    if not named or os.path.exists(options.data):
        return functools.partial(_open, options)
    found = _find(*named.groups())
    return found if callable(found) else lambda: found


def _usual_counts() -> list[int]:
    cpus = _core.usable_cpus()
    return sorted({0, cpus, *(2**n for n in range(cpus.bit_length()))})


def recommend(results: list[Report]) -> Report:
    """Recommends the fewest workers that are about as fast as the best."""
    ours = {each["workers"]: each["headrace"]["rows_per_second"] for each in results}
    theirs = [each["torch"]["rows_per_second"] for each in results if each["torch"]]
    workers = min(n for n, rate in ours.items() if rate >= NEAR_BEST * max(ours.values()))
    return {
        "recommended": {"num_workers": workers} | ({"persistent_workers": True} if workers else {}),
        "rows_per_second": ours[workers],
        "against_torch": ours[workers] / max(theirs) if theirs else None,
    }


def _notes(comparison: Comparison, workers: int, is_compared: bool) -> list[str]:
    notes = []
    if comparison.is_table and is_compared:
        notes.append("Both loaders read the table with headrace's readers and decoders.")
    if comparison.is_stream and workers > 1:
        notes.append("Unless each worker picks its share of the stream, rows come more than once.")
    if comparison.stats[workers].bottleneck in _BOTTLENECKS:
        notes.append(comparison.stats[workers].advice)
    return notes


def make_report(options: argparse.Namespace) -> Report:
    comparison = Comparison(_maker(options), options.batch_size, options.seconds)
    counts = options.workers or _usual_counts()
    # Trials without workers run last. Otherwise later forks would inherit what the dataset opens.
    schedule = sorted(counts * options.rounds, key=lambda workers: workers == 0)
    with progress("timing", len(schedule), "trials") as advance:
        for workers in schedule:
            comparison.run(workers)
            advance(1)
    results = [comparison.result(workers) for workers in counts]
    report: Report = {"results": results, **recommend(results)}
    workers, ratio = report["recommended"]["num_workers"], report["against_torch"]
    return report | {"notes": _notes(comparison, workers, ratio is not None)}


def _cells(figures: Report | None) -> list[str]:
    if figures is None:
        return ["-", "-"]
    return [
        f"{figures['rows_per_second']:,.0f}",
        f"{1000 * figures['first_batch_seconds']:,.0f} ms",
    ]


def as_text(report: Report) -> str:
    head = ["workers", "headrace, rows/s", "first batch", "PyTorch, rows/s", "first batch"]
    results, ratio = report["results"], report["against_torch"]
    rows = [[r["workers"], *_cells(r["headrace"]), *_cells(r["torch"])] for r in results]
    settings = ", ".join(f"{name}={value}" for name, value in report["recommended"].items())
    beside = f", {ratio:.2f} times PyTorch's best" if ratio else ""
    lines = [
        f"PyTorch's loader failed with num_workers={r['workers']}: {r['torch_error']}"
        for r in results
        if r["torch_error"]
    ]
    lines += [f"Use {settings}: {report['rows_per_second']:,.0f} rows a second{beside}."]
    lines += report["notes"]
    return "\n".join([aligned([head, *rows], right=True), "", *map(printable, lines)])
