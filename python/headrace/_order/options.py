"""The options that choose a loader's rows, and their checking."""

import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from headrace import _core
from headrace._base import options
from headrace._order.ranks import Shard
from headrace._order.row_values import Lengths, Weights

LastBatch = Literal["keep", "drop", "rollover"]


@dataclass(frozen=True)
class Blocks:
    """A value for ``shuffle=`` that keeps reads close together.

    Blocks of ``size`` consecutive rows are shuffled first. Then each ``window`` rows of the result
    are shuffled. For a stream, only the second step applies.
    """

    __module__ = "headrace"

    size: int
    window: int

    def __post_init__(self) -> None:
        options.whole_number("size", self.size, 1, _core.MAX_ROWS)
        options.whole_number("window", self.window, 1, _core.MAX_ROWS)


@dataclass(frozen=True, eq=False)
class Bucket:
    """A value for ``bucket=`` that puts samples of similar length in the same batch.

    Args:
        by: The length of each row, as an array. For a stream, a function that returns a sample's
            length, or the key of the value to measure. Lengths may be floats, such as seconds.
        max_tokens: Replaces ``batch_size``: the limit on a batch's size times its longest length.
            A sample that is longer than this gets a batch of its own.
        window: How many rows are sorted together.
        noise: In a random order, lengths within this fraction of each other may be swapped.
    """

    __module__ = "headrace"

    by: ArrayLike | str | Callable[[Any], float] | Lengths
    max_tokens: float | None = None
    window: int | None = None
    noise: float = 0.1

    def __post_init__(self) -> None:
        if isinstance(self.max_tokens, float | np.floating):
            if not 0 < self.max_tokens < math.inf:
                raise ValueError(f"max_tokens should be above 0 and finite, not {self.max_tokens}")
        elif self.max_tokens is not None:
            options.whole_number("max_tokens", self.max_tokens, 1)
        if self.window is not None:
            options.whole_number("window", self.window, 1, _core.MAX_ROWS)
        if not (isinstance(self.noise, numbers.Real) and 0 <= float(self.noise) <= 1):
            raise ValueError(f"noise should be from 0 to 1, but got noise={self.noise!r}")

    @property
    def measures_samples(self) -> bool:
        return isinstance(self.by, str) or callable(self.by)


def _check_shard(shard: Any) -> None:
    if isinstance(shard, bool | None):
        return
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise TypeError(f"shard should be True or (rank, world_size), but got shard={shard!r}")
    world_size = options.whole_number("shard's world_size", shard[1], 1, _core.MAX_WORLD_SIZE)
    options.whole_number("shard's rank", shard[0], 0, world_size - 1)


@dataclass(frozen=True, eq=False)
class OrderOptions:
    """The options as the user gave them."""

    batch_size: int | None
    shuffle: bool | Blocks = False
    seed: int | None = None
    shard: Shard | None = None
    last_batch: LastBatch | None = None
    batches_per_epoch: int | None = None
    bucket: Bucket | None = None
    weights: ArrayLike | Weights | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.shuffle, Blocks):
            options.one_of("shuffle", self.shuffle, (False, True))
        if self.seed is not None:
            options.whole_number("seed", self.seed, 0, 2**64 - 1)
        _check_shard(self.shard)
        options.one_of("last_batch", self.last_batch, (None, "keep", "drop", "rollover"))
        if self.batches_per_epoch is not None:
            options.whole_number("batches_per_epoch", self.batches_per_epoch, 1, _core.MAX_ROWS)
        if not isinstance(self.bucket, Bucket | None):
            raise TypeError(f"bucket should be a headrace.Bucket, but got bucket={self.bucket!r}")
        if self.bucket and not self.is_batched:
            raise ValueError("bucket option needs a batch_size, or max_tokens")
        if self.max_tokens and self.last_batch in ("drop", "rollover"):
            raise ValueError(
                "with max_tokens no batch is short, so drop_last and last_batch do not apply"
            )

    @property
    def max_tokens(self) -> float | None:
        return self.bucket.max_tokens if self.bucket else None

    @property
    def is_batched(self) -> bool:
        return self.batch_size is not None or self.max_tokens is not None

    @property
    def is_random(self) -> bool:
        return bool(self.shuffle) or self.weights is not None

    @property
    def has_uneven_batches(self) -> bool:
        """Whether a batch other than an epoch's last may be short."""
        keeps_last = self.last_batch in (None, "keep") and (self.batch_size or 1) > 1
        return bool(self.max_tokens or (self.batches_per_epoch and keeps_last))

    def row_choosers(self) -> list[str]:
        """The options in use that choose rows in a way that PyTorch's options cannot."""
        in_use = {
            "shuffle": isinstance(self.shuffle, Blocks),
            "shard": bool(self.shard),
            "last_batch": self.last_batch == "rollover",
            "batches_per_epoch": self.batches_per_epoch is not None,
            "bucket": self.bucket is not None,
            "weights": self.weights is not None,
        }
        return [name for name, is_used in in_use.items() if is_used]

    @property
    def imply_our_order(self) -> bool:
        return self.seed is not None or bool(self.row_choosers())
