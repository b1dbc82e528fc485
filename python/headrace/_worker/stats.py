"""A loader's statistics, and how they are printed. The engine collects them and gives advice."""

import reprlib
import textwrap
from dataclasses import dataclass, field
from typing import Any

MAX_WORKERS_SHOWN = 8
MAX_SOURCES_SHOWN = 12
MAX_KEYS_SHOWN = 3
WIDTH = 88


@dataclass(frozen=True)
class WorkerStats:
    """The time spent by one worker and its replacements, in seconds."""

    batches: int
    starting: float
    fetching: float  # samples, or a table's chunks
    collating: float  # with a table's gathering and transform, and with pickling
    idle: float


@dataclass(frozen=True)
class SourceStats:
    """How far a mixture's source has come: on all ranks together, and also before a resume."""

    rows: int
    passes: float  # those rows divided by its length


@dataclass(frozen=True)
class SlowSample:
    key: Any  # for a stream, the item's number in its worker
    seconds: float
    worker: int


@dataclass(frozen=True, repr=False)
class Stats:
    """Where a loader's time has gone since it was made. Times are in seconds; print it."""

    __module__ = "headrace"

    rows: int
    batches: int
    seconds: float  # of the training loop, within epochs
    rows_per_second: float
    waiting: float  # in iter() and next(); the next four are parts of it
    starting: float  # for workers to start and end
    sampling: float
    unpacking: float
    copying: float  # for batches to be pinned, or copied to the device
    workers: list[WorkerStats]  # with num_workers=0, one entry for the training process
    cpus: int  # this rank's share of the machine's
    worker_cpus: int  # in the workers' affinity masks together
    on_cpu: float  # the part of all fetching and collating that ran on a CPU; an estimate
    queued: float  # the part that waited for a CPU; also an estimate
    storage: float  # the part that waited for reads; also an estimate
    private_bytes: int  # inherited memory that forked workers have copied, all together
    slab_bytes: int
    peak_slab_bytes: int
    restarts: int  # workers that died or deadlocked
    skipped: list[Any]  # keys left out under on_error="skip"; for a stream, item numbers
    slowest: list[SlowSample]
    outliers: int  # samples that took at least 17 ms, and about 16 times the median
    outlier_seconds: float
    bottleneck: str
    advice: str
    sources: dict[str, SourceStats] = field(default_factory=dict)  # of a mixture

    @property
    def waiting_share(self) -> float:
        """The share of its time for which the training loop waited, from 0 to 1."""
        return self.waiting / self.seconds if self.seconds else 0.0

    def __repr__(self) -> str:
        copying = f", copying {_time(self.copying)}" if self.copying else ""
        facts = {
            "rows": f"{self.rows:,} in {self.batches:,} batches and {_time(self.seconds)}: "
            f"{self.rows_per_second:,.0f} a second",
            "waiting": f"{self.waiting_share:.0%} of the loop's time: {_time(self.waiting)} "
            f"(starting {_time(self.starting)}, sampling {_time(self.sampling)}, "
            f"unpacking {_time(self.unpacking)}{copying})",
            "storage": _time(self.storage) if self.storage > self.seconds / 20 else "",
            "private": f"{_size(self.private_bytes)} in workers" if self.private_bytes else "",
            "slabs": f"{_size(self.slab_bytes)}, at most {_size(self.peak_slab_bytes)}",
            "restarts": f"{self.restarts:,}",
            "skipped": f"{len(self.skipped):,}",
            "slowest": ", ".join(
                f"{reprlib.repr(each.key)} ({_time(each.seconds)})"
                for each in self.slowest[:MAX_KEYS_SHOWN]
            ),
        }
        lines = [f"{name:<10}{fact}" for name, fact in facts.items() if fact]
        tables = *_source_table(self.sources), *_table(self.workers)
        return "\n".join([*lines, *tables, *textwrap.wrap(self.advice, WIDTH)])


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MiB" if size >= 2**20 else f"{size / 2**10:.0f} KiB"


def _source_table(sources: dict[str, SourceStats]) -> list[str]:
    """If there are too many, it shows those that have had the most passes."""
    most = set(sorted(sources, key=lambda name: -sources[name].passes)[:MAX_SOURCES_SHOWN])
    width = max([9, *map(len, most)]) + 1
    rows = [
        f"{name:<{width}}{each.rows:>22,}{each.passes:>11,.3f}"
        for name, each in sources.items()
        if name in most
    ]
    if len(sources) > len(most):
        rows.append(f"and {len(sources) - len(most):,} more, with fewer passes")
    return [f"{'source':<{width}}{'rows':>22}{'passes':>11}", *rows] if rows else []


def _table(workers: list[WorkerStats]) -> list[str]:
    def line(name: str, cells: list[str]) -> str:
        return f"{name:<10}" + "".join(f"{cell:>11}" for cell in cells)

    def mean(name: str, group: list[WorkerStats]) -> str:
        batches, *times = (sum(getattr(each, c) for each in group) / len(group) for c in columns)
        return line(name, [f"{batches:,.0f}", *map(_time, times)])

    columns = ["batches", "starting", "fetching", "collating", "idle"]
    if len(workers) > MAX_WORKERS_SHOWN:
        return [line("worker", columns), mean(f"mean of {len(workers)}", workers)]
    rows = [mean(str(number), [worker]) for number, worker in enumerate(workers)]
    return [line("worker", columns), *rows] if rows else []
