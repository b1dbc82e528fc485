"""Reading the stacks of a worker process's threads."""

import itertools
from collections.abc import Iterator
from types import FrameType

# Their functions wait for other threads, and for nothing else.
WAITING_MODULES = ("threading", "queue", "concurrent.futures._base", "concurrent.futures.thread")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def stack_of(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first, and without the frames that a fork inherited."""
    while frame and module_of(frame) != "headrace._worker.main":
        yield frame
        frame = frame.f_back


def is_waiting_code(frame: FrameType) -> bool:
    return module_of(frame) in WAITING_MODULES


def waiting_frames(frame: FrameType) -> list[FrameType]:
    """The innermost frames, as far as they are those of a wait for another thread."""
    return list(itertools.takewhile(is_waiting_code, stack_of(frame)))
