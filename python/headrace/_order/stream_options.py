"""How a worker divides a stream into batches. It reads a window of items, and reorders them."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace._order.options import Blocks, OrderOptions

BUCKET_BATCHES = 256
BUCKET_ROWS = 8192  # with max_tokens
NOISE_ONE = 1 << 16
KEEP, DROP, ROLL_OVER = range(3)


class BatchSizes(NamedTuple):
    """The C fetch loop reads these in this order, and saved states hold them by name."""

    window: int = 1
    batch_size: int = 1  # 0 with max_tokens
    shuffle: int = 0
    last_batch: int = KEEP
    max_tokens: float = 0
    noise: int = 0


class Batching(NamedTuple):
    sizes: BatchSizes = BatchSizes()
    length_of: Callable[[Any], float] | None = None


def _measure(key: str, sample: Any) -> float:
    item = sample[key]
    is_number = isinstance(item, numbers.Real) or getattr(item, "ndim", None) == 0
    return float(item) if is_number else len(item)


def _truncated(length_of: Callable[[Any], float], sample: Any) -> int:
    return int(length_of(sample))


def batching_for(options: OrderOptions, *, keeps_fractions: bool = True) -> Batching:
    """`keeps_fractions` is for the lengths under a bucket's key. See docs/order.md."""
    if options.weights is not None:
        raise ValueError("weights option needs a dataset with __len__ and __getitem__")
    if options.shuffle is True and not options.bucket:
        raise ValueError(
            "shuffle=True needs a dataset with __len__ and __getitem__; "
            "shuffle=headrace.Blocks(1, n) shuffles each n items of a stream"
        )
    if options.bucket and not options.bucket.measures_samples:
        raise TypeError(
            "bucket's by should be a function or a key for an iterable dataset, "
            f"but got a {type(options.bucket.by).__name__}"
        )
    bucket, max_tokens = options.bucket, options.max_tokens or 0
    step = 1 if max_tokens else min(options.batch_size or 1, 2**48)
    rows = options.shuffle.window if isinstance(options.shuffle, Blocks) else 0
    if bucket:
        default = BUCKET_ROWS if max_tokens else BUCKET_BATCHES * step
        rows = max(rows, bucket.window or 0) or default
    sizes = BatchSizes(
        window=int(max(step, -(-rows // step) * step)),
        batch_size=0 if max_tokens else int(step),
        shuffle=int(bool(options.shuffle)),
        last_batch={"drop": DROP, "rollover": ROLL_OVER}.get(options.last_batch or "", KEEP),
        max_tokens=int(max_tokens) if max_tokens == int(max_tokens) else float(max_tokens),
        noise=int(bucket.noise * NOISE_ONE) if bucket and options.shuffle else 0,
    )
    if bucket is None:
        return Batching(sizes)
    by: Any = bucket.by
    if not isinstance(by, str):
        return Batching(sizes, by)
    measure = functools.partial(_measure, by)
    return Batching(sizes, measure if keeps_fractions else functools.partial(_truncated, measure))
