"""How a worker cuts a stream into batches: it fills a window, and rearranges that."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace._order.options import Blocks, OrderOptions

BUCKET_BATCHES = 256
BUCKET_ROWS = 8192  # under a budget of tokens
NOISE_ONE = 1 << 16
KEEP, DROP, ROLL_OVER = range(3)


class Cutting(NamedTuple):
    """As the fetch loop reads it."""

    window: int = 1
    batch_size: int = 1  # 0 with max_tokens
    shuffle: int = 0
    last_batch: int = KEEP
    max_tokens: int = 0
    noise: int = 0


class Window(NamedTuple):
    cutting: Cutting = Cutting()
    length_of: Callable[[Any], int] | None = None


def _measure(key: str, sample: Any) -> int:
    item = sample[key]
    is_number = isinstance(item, numbers.Integral) or getattr(item, "ndim", None) == 0
    return int(item) if is_number else len(item)


def _check(order_options: OrderOptions) -> None:
    if order_options.weights is not None:
        raise ValueError("weights option needs a dataset with __len__ and __getitem__")
    if order_options.shuffle is True and not order_options.bucket:
        raise ValueError(
            "shuffle=True needs a dataset with __len__ and __getitem__; "
            "shuffle=headrace.Blocks(1, n) shuffles each n items of a stream"
        )
    if order_options.bucket and not order_options.bucket.measures_samples:
        raise TypeError(
            "bucket's by should be a function or a key for an iterable dataset, "
            f"but got a {type(order_options.bucket.by).__name__}"
        )


def of_stream(order_options: OrderOptions) -> Window:
    _check(order_options)
    bucket, max_tokens = order_options.bucket, order_options.max_tokens or 0
    step = 1 if max_tokens else min(order_options.batch_size or 1, 2**48)
    rows = order_options.shuffle.window if isinstance(order_options.shuffle, Blocks) else 0
    if bucket:
        rows = max(rows, bucket.window or 0) or (
            BUCKET_ROWS if max_tokens else BUCKET_BATCHES * step
        )
    cutting = Cutting(
        window=int(max(step, -(-rows // step) * step)),
        batch_size=0 if max_tokens else int(step),
        shuffle=int(bool(order_options.shuffle)),
        last_batch={"drop": DROP, "rollover": ROLL_OVER}.get(order_options.last_batch or "", KEEP),
        max_tokens=int(max_tokens),
        noise=int(bucket.noise * NOISE_ONE) if bucket and order_options.shuffle else 0,
    )
    if bucket is None:
        return Window(cutting)
    by: Any = bucket.by
    return Window(cutting, functools.partial(_measure, by) if isinstance(by, str) else by)
