"""What scenarios use to judge what they see."""

import os
import time
from collections import Counter
from pathlib import Path

import psutil

FOREVER_S = 600
MB = 1 << 20
SHM = Path("/dev/shm")
SCRATCH_VARIABLE = "GAUNTLET_SCRATCH"


class Fail(Exception):
    """The loader did not show the ideal behaviour."""


class Skip(Exception):
    """The scenario cannot run on this machine."""


def require(condition, seen):
    if not condition:
        raise Fail(seen)


def scratch(name):
    """A path in the directory that all processes of one scenario share."""
    return Path(os.environ[SCRATCH_VARIABLE], name)


def wait_until(predicate, seconds):
    deadline = time.monotonic() + seconds
    while not predicate():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def brief(error):
    lines = str(error).strip().splitlines() or [""]
    text = lines[0] if len(lines) == 1 else f"{lines[0]} ... {lines[-1]}"
    return f"{type(error).__name__}: {text[:170]}"


def flatten(batches):
    return [int(row) for batch in batches for row in batch]


def require_epoch(rows, size, ordered=True):
    counts = Counter(rows)
    lost = sum(index not in counts for index in range(size))
    repeated = sum(count - 1 for count in counts.values())
    require(
        sorted(rows) == list(range(size)),
        f"{len(rows)} rows instead of {size}: {lost} lost, {repeated} duplicated",
    )
    require(not ordered or rows == sorted(rows), "rows arrived out of order")
    return f"{size} rows, each once"


def run_epoch(make_loader, dataset, **options):
    options = {"batch_size": 4, "num_workers": 2, **options}
    start = time.monotonic()
    seen = require_epoch(flatten(make_loader(dataset, **options)), len(dataset))
    return f"{seen}, in {time.monotonic() - start:.1f} s"


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def descendants():
    return [p for p in psutil.Process().children(recursive=True) if is_alive(p)]
