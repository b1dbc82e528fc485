"""Descriptions of an epoch's order, which the engine carries out."""

from collections.abc import Iterator
from typing import Any, NewType

import numpy as np
from numpy.typing import NDArray

Plan = NewType("Plan", tuple[Any, ...])


def of_keys(epoch: int, keys: Iterator[Any], *, batched: bool) -> Plan:
    """Whatever a sampler yields: batches of keys, or single ones."""
    return Plan(("keys", epoch, keys, batched))


def of_runs(
    epoch: int, runs: Iterator[NDArray[np.int64]], batch_size: int, *, drop_last: bool
) -> Plan:
    """Rows in contiguous arrays of any length, to be cut into batches."""
    return Plan(("runs", epoch, runs, batch_size, drop_last))


def of_stream(epoch: int, seed: int) -> Plan:
    """Each worker's own pass over an iterable dataset."""
    return Plan(("stream", epoch, seed))


def of_order(
    epoch: int, seed: int, rows: int, batch_size: int, *, shuffle: bool, drop_last: bool
) -> Plan:
    """Our order, which depends on the seed and the epoch alone."""
    return Plan(("order", epoch, seed, rows, batch_size, shuffle, drop_last))
