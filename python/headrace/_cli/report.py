"""What the commands have in common. A report is a dict that is fit for JSON."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

Report = dict[str, Any]


class CommandError(Exception):
    """Its message is all that the user needs."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def import_from(folder: str) -> None:
    """As Python would for a script there. The first entry is the command's own folder."""
    if not sys.flags.safe_path:
        sys.path[0] = os.path.realpath(folder)


def size_of(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def aligned(rows: Iterable[Sequence[object]], *, right: bool = False) -> str:
    """Names come from users' files, and so may hold what a terminal would obey."""
    cells = [[c if (c := str(cell)).isprintable() else repr(c) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    pad = str.rjust if right else str.ljust
    return "\n".join("  ".join(map(pad, row, widths)).rstrip() for row in cells)
