"""Timing a loader, with no training step."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from headrace._cli.failures import CommandError


class Trial(NamedTuple):
    batches_per_second: float
    first_batch_seconds: float


def _arrivals(loader: Iterable[Any]) -> Iterator[float]:
    """The time of each batch, epoch after epoch until one is empty."""
    began, is_empty = time.perf_counter(), False
    while not is_empty:
        is_empty = True
        for _ in loader:
            is_empty = False
            yield time.perf_counter() - began


def time_loader(loader: Iterable[Any], seconds: float, *, reads_ahead: bool = False) -> Trial:
    """Times the loader for `seconds` after its first batch, which includes starting the workers.

    The first batch counts only if the loader `reads_ahead`, because that wait also loads later
    batches.
    """
    arrivals = _arrivals(loader)
    if (first := next(arrivals, None)) is None:
        raise CommandError("the data gives no batch, or cannot be read a second time")
    count, last = 0, first
    for last in arrivals:
        count += 1
        if last - first >= seconds:
            return Trial((count + 1) / last if reads_ahead else count / (last - first), first)
    return Trial((count + 1) / last, first)  # it ran out, and may have been ready all along
