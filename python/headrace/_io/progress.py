"""A progress bar for terminals and notebooks. A log or a pipe gets nothing."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator


def printable(text: str) -> str:
    """Escapes control characters. Names come from users' files, and a terminal would obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _is_interactive() -> bool:
    """tqdm's own test, `disable=None`, hides the bar in a notebook that lacks ipywidgets."""
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel.")
    with contextlib.suppress(AttributeError, ValueError):  # stderr may be None, or closed
        return is_notebook or sys.stderr.isatty()
    return False


@contextlib.contextmanager
def progress(title: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], object]]:
    """Yields a function that advances the bar by a count."""
    if not _is_interactive():
        yield lambda _: None
        return
    with warnings.catch_warnings(action="ignore"):  # that a notebook lacks ipywidgets
        from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):  # type: ignore[misc]
        """Creates no monitor thread and no multiprocessing lock, which forks would inherit."""

        monitor_interval = 0

    Bar.set_lock(TqdmDefaultWriteLock.th_lock)  # the program's own bars take this lock too
    # tqdm draws nothing on a terminal that reports a size of zero.
    has_no_size = sys.stderr.isatty() and not os.get_terminal_size(sys.stderr.fileno()).lines
    size = {"ncols": 79, "nrows": 24} if has_no_size else {}
    with Bar(desc=printable(title), total=total, unit=f" {unit}", miniters=1, **size) as bar:
        yield bar.update
