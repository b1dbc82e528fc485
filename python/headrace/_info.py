"""What a dataset can learn of the worker that runs it."""

import threading
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerInfo:
    """The worker that is running the caller."""

    id: int
    num_workers: int
    rank: int
    world_size: int
    seed: int
    epoch: int


class _OfThread(threading.local):
    info: WorkerInfo | None = None


_of_thread = _OfThread()
_of_process: WorkerInfo | None = None


def worker_info() -> WorkerInfo | None:
    """The worker process or thread that is running the caller, or None outside of one."""
    return _of_thread.info or _of_process


def set_worker_info(info: WorkerInfo | None, *, whole_process: bool = False) -> WorkerInfo | None:
    """Set this thread's, and return what it was."""
    global _of_process  # noqa: PLW0603
    if whole_process:
        _of_process = info
    before, _of_thread.info = _of_thread.info, info
    return before
