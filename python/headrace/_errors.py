"""Our own exceptions and warnings. A dataset's exceptions keep their type."""

import sys
import threading
import warnings
from types import FrameType


class Error(Exception):
    """The base of the errors that headrace raises."""

    __module__ = "headrace"


class WorkerError(Error, RuntimeError):
    """A worker was lost, could not be started, or did not answer in time."""

    __module__ = "headrace"


class DataError(Error, ValueError):
    """The data cannot be loaded as it is."""

    __module__ = "headrace"


class ResumeError(WorkerError, DataError):
    """A stream did not give the same items again, after a lost worker or a loaded state."""


def warn(message: str) -> None:
    """Warn, in the name of the nearest caller that is not ours."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__package__")).split(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def end_thread_at_exit() -> None:
    """In a daemon thread, raise SystemExit if the program has finished but for such threads."""
    is_running = any(thread.is_alive() for thread in threading.enumerate() if not thread.daemon)
    if threading.current_thread().daemon and not is_running:
        raise SystemExit
