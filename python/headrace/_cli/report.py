"""Helpers for all commands. A report is a JSON-serialisable dict."""

import argparse
from collections.abc import Iterable, Sequence
from typing import Any

from headrace._io.progress import printable

Report = dict[str, Any]


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def size_of(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def aligned(rows: Iterable[Sequence[object]], *, right: bool = False) -> str:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if right else str.ljust
    return "\n".join("  ".join(map(pad, row, widths)).rstrip() for row in cells)
