"""Time your own data beside PyTorch's loader, and recommend settings.

The data is a path, or module:function or file.py:function for a function without arguments that
gives a dataset, a table or a DataLoader. The loaders take turns, and each figure is a median.

examples:
  headrace bench photos/ --image-size 224
  headrace bench train:make_dataset --batch-size 256 --workers 0,4,8
"""

import argparse
import importlib
import itertools
import math
import operator
import os
import re
import statistics
import traceback
from collections.abc import Sequence
from typing import Any

import headrace
from headrace import _options
from headrace._cli import sources
from headrace._cli.report import CommandError, Report, aligned, import_from, positive
from headrace._cli.trials import Contest, Trial, time_loader
from headrace._table.progress import progress

AS_GOOD = 0.95  # of the best rate; fewer workers leave CPUs to the training
SLOW_START = 0.1  # of the loop's time


def _counts(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(,\d+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0,2,4")
    return sorted(set(map(int, text.split(","))))


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", help="a file, folder, glob or URL; or module:function")
    add("--batch-size", type=positive, default=64, metavar="N", help="default: 64, or the loader's")
    add("--workers", type=_counts, metavar="A,B", help="default: 0, 1, 2, 4, ... up to the CPUs")
    add("--seconds", type=_seconds, default=1.5, metavar="S", help="of each trial (default: 1.5)")
    add("--rounds", type=positive, default=3, metavar="N", help="of trials (default: 3)")
    add("--image-size", type=positive, default=224, metavar="N", help="of crops (default: 224)")
    sources.add_options(parser)


def _call(module: str, function: str) -> Any:
    folder, name = os.path.split(module.removesuffix(".py"))
    import_from(folder or os.curdir)
    imported = importlib.import_module(name)
    try:
        found = operator.attrgetter(function)(imported)
    except AttributeError:
        raise CommandError(f"{module} has no {function}") from None
    return found() if callable(found) else found


def _data(options: argparse.Namespace) -> Any:
    named = re.fullmatch(r"([\w.]+|.+\.py):([\w.]+)", options.data)
    if named and not os.path.exists(options.data):
        return _call(*named.groups())
    _, table = sources.open_table(options.data, options)
    crops = headrace.Image(
        options.image_size, crop=headrace.RandomCrop(), flip=True, dtype="float32"
    )
    return table.with_fields(**dict.fromkeys(sources.image_columns(table), crops))


def _usual_counts() -> list[int]:
    cpus = _options.usable_cpus()
    return sorted({0, cpus, *(2**n for n in range(int(math.log2(cpus)) + 1))})


class _Runs:
    """The trials with one number of workers."""

    def __init__(self, contest: Contest, workers: int) -> None:
        self.workers = workers
        self._contest = contest
        self._loader = contest.ours(workers)
        self._ours: list[Trial] = []
        self._theirs: list[Trial] = []
        self._their_error: str | None = None

    def add(self, seconds: float) -> None:
        with self._loader as loader:
            self._ours.append(time_loader(loader, seconds))
        try:
            if self._contest.has_torch and not self._their_error:
                self._theirs.append(time_loader(self._contest.theirs(self.workers), seconds))
        except Exception as error:  # which is a finding too
            self._their_error = traceback.format_exception_only(error)[0].strip().splitlines()[-1]

    @property
    def stats(self) -> headrace.Stats:
        return self._loader.stats()  # type: ignore[no-any-return]

    def _medians(self, trials: Sequence[Trial]) -> Report:
        rate, first = map(statistics.median, zip(*trials, strict=True))
        stats = self.stats
        return {"rows_per_second": rate * stats.rows / stats.batches, "first_batch_seconds": first}

    def report(self) -> Report:
        theirs = self._medians(self._theirs) if self._theirs and not self._their_error else None
        return {
            "workers": self.workers,
            "headrace": self._medians(self._ours),
            "torch": theirs,
            "torch_error": self._their_error,
        }


def make_report(options: argparse.Namespace) -> Report:
    contest = Contest.of(_data(options), options.batch_size)
    runs = [_Runs(contest, workers) for workers in options.workers or _usual_counts()]
    with progress("timing", options.rounds * len(runs), "trials") as advance:
        for _, each in itertools.product(range(options.rounds), runs):
            each.add(options.seconds)
            advance(1)
    results = [each.report() for each in runs]
    rates = [each["headrace"]["rows_per_second"] for each in results]
    at = next(at for at, rate in enumerate(rates) if rate >= AS_GOOD * max(rates))
    settings: Report = {"num_workers": runs[at].workers}
    stats = runs[at].stats
    if runs[at].workers and stats.starting > SLOW_START * stats.seconds:
        settings["persistent_workers"] = True
    best = max((each["torch"]["rows_per_second"] for each in results if each["torch"]), default=0)
    return {
        "results": results,
        "recommended": settings,
        "rows_per_second": rates[at],
        "against_torch": rates[at] / best if best else None,
        "advice": stats.advice,
    }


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
    return "\n".join(
        [
            aligned([head, *rows], right=True),
            "",
            *(
                f"PyTorch's loader failed with {r['workers']} workers: {r['torch_error']}"
                for r in results
                if r["torch_error"]
            ),
            f"Use {settings}: {report['rows_per_second']:,.0f} rows a second{beside}.",
            f"If training is quicker than that: {report['advice']}",
        ]
    )
