"""A progress bar for terminals and notebooks. A log or a pipe gets nothing."""

import contextlib
import sys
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
    from tqdm.auto import tqdm
    from tqdm.std import TqdmDefaultWriteLock

    class Bar(tqdm):  # type: ignore[misc]
        """Creates no monitor thread and no multiprocessing lock, which forks would inherit."""

        monitor_interval = 0

    Bar.set_lock(TqdmDefaultWriteLock.th_lock)  # the program's own bars take this lock too
    with Bar(desc=printable(title), total=total, unit=f" {unit}", miniters=1) as bar:
        yield bar.update
