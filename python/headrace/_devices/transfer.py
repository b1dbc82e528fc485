"""A thread that pins batches or copies them to a device, one batch ahead of the training loop.

The thread only peeks at the next batch. The loop's own thread still takes each batch from the
iterator, so states, samplers, errors, supervision and signals are as they are without the thread.
"""

import atexit
import contextlib
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from headrace._base.finalizers import Finalizer, WeakSet
from headrace._order.base import Batches

# The thread looks for the next batch less and less often: each delay is a part of the time so far.
FIRST_DELAY = 0.001
DELAY_SHARE = 0.2
MAX_LOOKING_SECONDS = 30.0

ALIVE_CHECK_SECONDS = 0.1
MAX_JOIN_SECONDS = 5.0  # the user's own `to` or `pin_memory` may be stuck

_NO_BATCH: Any = object()
_STOP_LOOKING, _END = "stop looking", "end"


class Transfer(Protocol):
    """What is done to each batch."""

    def prepare_thread(self, has_workers: bool) -> None: ...
    def copy(self, batch: Any) -> Any: ...
    def hand_over(self, copied: Any) -> Any:
        """Makes the batch from the result of `copy`, on the thread that takes it."""


class _Job:
    """Copies a batch. Without one, it first looks for the iterator's next batch."""

    def __init__(self, batch: Any = _NO_BATCH) -> None:
        self.batch = batch
        self.looks = batch is _NO_BATCH
        self.copied: Any = None
        self.error: BaseException | None = None
        self.copying_since: int | None = None
        self.is_done = False
        self.finished: queue.SimpleQueue[None] = queue.SimpleQueue()  # no lock for a fork to keep

    def run(self, transfer: Transfer, prepare: Callable[[], None]) -> None:
        try:
            if self.batch is not _NO_BATCH:
                prepare()
                self.copying_since = time.monotonic_ns()
                self.copied = transfer.copy(self.batch)
        except StopIteration as error:  # which would end the epoch silently
            self.error = RuntimeError("copying a batch raised StopIteration")
            self.error.__cause__ = error
        except BaseException as error:
            self.error = error
        self.is_done = True
        self.finished.put(None)


class _Thread(threading.Thread):
    """A daemon, because an interpreter waits for other threads before it runs exit handlers."""

    def __init__(self, transfer: Transfer, peek: Callable[[], Any], has_workers: bool) -> None:
        super().__init__(name="headrace-transfer", daemon=True)
        self.messages: queue.SimpleQueue[_Job | str] = queue.SimpleQueue()
        self._transfer = transfer
        self._peek: Any = peek
        self._has_workers = has_workers
        self._is_prepared = False

    def _prepare(self) -> None:
        if not self._is_prepared:
            self._transfer.prepare_thread(self._has_workers)
            self._is_prepared = True

    def _look(self, job: _Job) -> _Job | str | None:
        """Until the next batch is ready, or a message comes. Returns that message."""
        start = time.monotonic()
        while self.messages.empty() and (spent := time.monotonic() - start) < MAX_LOOKING_SECONDS:
            if (batch := self._peek()) is not None:
                job.batch = batch
                break
            with contextlib.suppress(queue.Empty):
                return self.messages.get(timeout=max(FIRST_DELAY, DELAY_SHARE * spent))
        return None

    def _do(self, job: _Job) -> _Job | str | None:
        message = None
        if job.batch is _NO_BATCH:
            with contextlib.suppress(BaseException):  # the loop's own thread will meet it too
                message = self._look(job)
        job.run(self._transfer, self._prepare)
        return message

    def run(self) -> None:
        message: _Job | str | None = None
        while message != _END:
            message = self._do(message) if isinstance(message, _Job) else self.messages.get()
        self._peek = None

    def end(self) -> None:
        self.messages.put(_END)
        if self is not threading.current_thread():  # the garbage collector may run on any thread
            self.join(MAX_JOIN_SECONDS)


_threads: WeakSet[_Thread] = WeakSet()


@atexit.register
def _end_threads() -> None:
    """A thread that is in torch when the interpreter is torn down aborts the process."""
    for thread in _threads:
        thread.end()


class TransferredBatches:
    """An epoch's batches after a transfer. The thread starts with the first batch, after any fork.

    Args:
        config: The workers' config.
        count_wait: Takes the nanoseconds that the loop has waited for unpacking and for copying.
    """

    def __init__(
        self,
        batches: Batches,
        transfer: Transfer,
        config: Any,
        count_wait: Callable[[int, int], None],
    ) -> None:
        self._batches = batches
        self._transfer = transfer
        self._count_wait = count_wait
        self._has_workers = config.num_workers > 0
        # A seeded transform sets the global generators, so only the loop's thread may run it.
        self._peeks_here = config.defers_transform
        # Only the finalizer keeps the thread, because freeing one runs Python code.
        self._thread: Callable[[], _Thread | None] = lambda: None
        self._end_thread: Callable[[], Any] = lambda: None
        self._ahead: _Job | None = None
        self._taken: _Job | None = None  # its batch has left the iterator, but is not delivered yet

    def _submit(self, job: _Job) -> _Job:
        thread = self._thread()
        if not (thread and thread.is_alive()):
            self._end_thread()
            thread = _Thread(self._transfer, self._batches.peek, self._has_workers)
            thread.start()
            self._thread, self._end_thread = weakref.ref(thread), Finalizer(self, thread.end)
            _threads.add(thread)
        thread.messages.put(job)
        return job

    def _wait_for(self, job: _Job) -> None:
        if job.is_done:
            return
        start = time.monotonic_ns()
        while not job.is_done:
            if not ((thread := self._thread()) and thread.is_alive()):  # after a fork, or `stop`
                self._submit(job)
                continue
            thread.messages.put(_STOP_LOOKING)
            with contextlib.suppress(queue.Empty):
                job.finished.get(timeout=ALIVE_CHECK_SECONDS)
        end = time.monotonic_ns()
        copying = end - max(start, job.copying_since or end)
        self._count_wait(end - start - copying if job.looks else 0, copying)

    def _take(self) -> _Job:
        """The job for the next batch. That stays in the iterator until it has been copied, so a
        state that is saved after Ctrl-C does not count it."""
        if ahead := self._ahead:
            self._wait_for(ahead)
        try:
            is_copied = ahead and ahead.batch is not _NO_BATCH
            if not is_copied and (batch := self._batches.peek(True)) is not None:
                self._ahead = ahead = self._submit(_Job(batch))
                self._wait_for(ahead)
            batch = next(self._batches)
        except StopIteration:
            self.stop()
            raise
        self._ahead = None
        return ahead if ahead and ahead.batch is batch else self._submit(_Job(batch))

    def _look_ahead(self) -> None:
        if not self._peeks_here:
            self._ahead = self._submit(_Job())
        elif (batch := self._batches.peek()) is not None:
            self._ahead = self._submit(_Job(batch))

    def __next__(self) -> Any:
        job = self._taken or self._take()
        try:
            self._wait_for(job)
            # Without workers, making a batch early would change the order of the random draws.
            if self._has_workers and not self._ahead:
                self._look_ahead()
        except BaseException:  # Ctrl-C must not lose the batch
            self._taken = job
            raise
        self._taken = None
        if job.error is None:
            return self._transfer.hand_over(job.copied)
        try:
            raise job.error
        finally:
            job.error = None  # its traceback refers to the job, and would keep the workers running

    def peek(self, waits: bool = False, /) -> None:
        return None

    def stop(self) -> None:
        """End the thread, and free the batch that it has copied."""
        self._end_thread()
        self._thread, self._ahead, self._taken = lambda: None, None, None

    def close(self) -> None:
        self.stop()
        self._batches.close()
