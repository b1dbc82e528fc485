"""Checking a loader's arguments, so that a bad one raises at once and the error names it."""

import math
import numbers
import operator
from typing import Any

from headrace import _core

RETRIES = 2


class _Unusable(ValueError, AssertionError):
    """For arguments that PyTorch's loader accepts, but that fail an assertion in its iterator."""


def whole_number(name: str, value: Any, least: int, most: int = 2**31 - 2) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} should be an integer, but got {name}={value!r}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} should be from {least} to {most}, but got {name}={value!r}")
    return number


def one_of(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        raise ValueError(f"{name} should be one of {list(choices)}, but got {name}={value!r}")


def callable_or_none(name: str, value: Any) -> None:
    if value is not None and not callable(value):
        raise TypeError(f"{name} should be callable or None, but got {name}={value!r}")


def number_of_seconds(name: str, value: Any) -> None:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} should be a number of seconds, but got {name}={value!r}")
    if math.isnan(value) or float(value) < 0:
        raise ValueError(f"{name} option should be non-negative, but got {name}={value!r}")


def check_workers(loader: Any, *, is_stream: bool) -> None:
    """Check the attributes that both loaders have."""
    workers = whole_number("num_workers", loader.num_workers, 0, _core.MAX_WORKERS)
    if workers and loader.prefetch_factor == 0:
        raise _Unusable("prefetch_factor must be greater than 0, but got prefetch_factor=0")
    if workers:
        whole_number("prefetch_factor", loader.prefetch_factor, 1, _core.MAX_IN_FLIGHT // workers)
    number_of_seconds("timeout", loader.timeout)
    if loader.timeout and not workers:
        raise _Unusable(
            "timeout option needs num_workers > 0: without workers, it requires timeout == 0"
        )
    whole_number("retries", loader.retries, 0)
    one_of("on_error", loader.on_error, ("raise", "skip"))
    one_of("threads", loader.threads, (None, False, True))
    if loader.collate_fn is not None and not callable(loader.collate_fn):
        raise TypeError(
            f"collate_fn should be callable or None, but got collate_fn={loader.collate_fn!r}; "
            "to collate with fields such as hr.Pad, pass hr.collate(fields)"
        )
    if loader.threads and loader.multiprocessing_context is not None:
        raise ValueError("threads option is mutually exclusive with multiprocessing_context")
    if loader.threads and is_stream and workers > 1:
        raise ValueError(
            "threads option allows an iterable dataset only one worker: torch's worker info is "
            "one global, so each thread would yield every row"
        )
