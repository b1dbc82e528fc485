"""Our own exceptions and warnings. A dataset's exceptions keep their type."""

import inspect
import threading
import warnings


class Error(Exception):
    """The base of the errors that headrace raises."""

    __module__ = "headrace"


class WorkerError(Error, RuntimeError):
    """A worker was lost, could not be started, or did not respond in time."""

    __module__ = "headrace"


class DataError(Error, ValueError):
    """The data cannot be loaded as it is."""

    __module__ = "headrace"


class ResumeError(WorkerError, DataError):
    """A stream did not give the same items again, after a lost worker or a loaded state."""


def warn(message: str) -> None:
    """Give a RuntimeWarning that points at the nearest caller outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def end_thread_at_exit() -> None:
    """In a daemon thread, raise SystemExit if only daemon threads are still running."""
    is_running = any(thread.is_alive() for thread in threading.enumerate() if not thread.daemon)
    if threading.current_thread().daemon and not is_running:
        raise SystemExit
