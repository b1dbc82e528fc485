"""A progress bar, for a terminal alone: a log gets nothing."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

_PAUSE = 0.1  # seconds between drawings
_WIDTH = 20


def printable(text: str) -> str:
    """Names come from users' files, and so may hold what a terminal would obey."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _columns() -> int | None:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (AttributeError, OSError, ValueError):
        return None


def _line(title: str, done: int, total: int, unit: str, seconds: float) -> str:
    share = done / total if total else 1
    line = f"{title} [{'#' * int(share * _WIDTH):{_WIDTH}}] {int(share * 100)}% of {total:,} {unit}"
    return f"{line}, {seconds / share - seconds:,.0f} s left" if 0 < share < 1 else line


@contextlib.contextmanager
def progress(title: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each count of those that are done."""
    title = printable(title)
    began, drawn, done = time.monotonic(), -_PAUSE, 0

    def draw(end: str) -> None:
        if columns := _columns():
            line = _line(title, done, total, unit, time.monotonic() - began)[1 - columns :]
            with contextlib.suppress(OSError):  # a terminal that has gone must not end the work
                print(f"\r{line}\x1b[K", end=end, file=sys.stderr, flush=True)

    def advance(count: int) -> None:
        nonlocal done, drawn
        done += count
        if (now := time.monotonic() - began) - drawn >= _PAUSE:
            drawn = now
            draw("")

    advance(0)
    try:
        yield advance
    finally:
        draw("\n")
