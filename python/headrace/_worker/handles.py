"""Worker processes as `iterator._workers` shows them, for code that was written for PyTorch."""

import os
import signal
import time

from headrace import _core


class WorkerHandle:
    """The part of multiprocessing.Process that such code uses."""

    def __init__(self, pool: _core.Pool, pid: int) -> None:
        self._pool = pool
        self.pid = pid

    @property
    def exitcode(self) -> int | None:
        """A worker that has since been replaced counts as killed."""
        return self._pool.children().get(self.pid, -signal.SIGKILL)

    def is_alive(self) -> bool:
        return self.exitcode is None

    def join(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - start < timeout):
            time.sleep(0.002)

    def terminate(self) -> None:
        if self.is_alive():
            os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        if self.is_alive():
            os.kill(self.pid, signal.SIGKILL)
