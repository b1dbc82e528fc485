"""Runs requests on background threads, so that whoever waits for one can stop waiting.

The libraries that make the requests cannot be interrupted. A thread lives only while it has work.
"""

import atexit
import collections
import contextlib
import contextvars
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Generic, TypeVar

from headrace._errors import Error

T = TypeVar("T")

MAX_THREADS = 64  # for tasks that nobody waits for yet; each S3 connection takes 3 descriptors
MAX_PAUSED = 192  # more threads, whose tasks wait for the request of another
POLL_SECONDS = 0.05  # how soon a wait notices that it was cancelled
EXIT_SECONDS = 1.5  # how long the interpreter's exit waits for requests that are under way


class CancelledError(Error):
    """Nobody needs the result any more."""

    def __init__(self) -> None:
        super().__init__("the read was cancelled, because its loader was closed")


_is_cancelled: contextvars.ContextVar[Callable[[], bool]] = contextvars.ContextVar("is_cancelled")
_in_task = contextvars.ContextVar("in_task", default=False)


@contextlib.contextmanager
def cancelled_when(is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """Within this block, waits raise CancelledError once the function returns True."""
    token = _is_cancelled.set(is_cancelled)
    try:
        yield
    finally:
        _is_cancelled.reset(token)


def cancellation() -> Callable[[], bool]:
    """The function of the innermost `cancelled_when`."""
    return _is_cancelled.get(bool)


def check_cancelled() -> None:
    is_left_behind = _threads.is_exiting and threading.current_thread().daemon
    if is_left_behind or cancellation()():
        raise CancelledError


def sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, POLL_SECONDS))
        check_cancelled()


class Task(Generic[T]):
    """A call that runs once. Any thread may wait for it or cancel it.

    It is also cancelled once `is_unwanted` returns True.
    """

    def __init__(self, action: Callable[[], T], is_unwanted: Callable[[], bool] = bool) -> None:
        self._action = action
        self._is_unwanted = is_unwanted
        self._pid = os.getpid()
        self._claim = threading.Lock()  # taken by the thread that runs it
        self._done = threading.Event()
        self._is_cancelled = False
        self._value: T
        self.error: BaseException | None = None

    @property
    def is_done(self) -> bool:
        return self._done.is_set()

    def queue(self) -> "Task[T]":
        """Starts it when a thread is free."""
        _threads.queue(self)
        return self

    def start(self) -> "Task[T]":
        """Starts it at once, on a thread of its own."""
        if not self._claim.locked() and not _threads.start(self.run):
            self.run()
        return self

    def run(self) -> None:
        if self._claim.acquire(blocking=False):
            contextvars.Context().run(self._run)

    def _run(self) -> None:
        _in_task.set(True)
        try:
            with cancelled_when(lambda: self._is_cancelled or self._is_unwanted()):
                check_cancelled()
                self._value = self._action()
        except BaseException as error:
            self.error = error
        self._done.set()

    def cancel(self) -> None:
        """A request that is under way ends by itself, and none follows it."""
        self._is_cancelled = True

    def result(self) -> T:
        if self._pid != os.getpid():  # its thread stayed in the parent
            return call(self._action)
        if not self.is_done:
            check_cancelled()
            self.start()
        while not self._done.wait(POLL_SECONDS):
            check_cancelled()
        if self.error is not None:
            raise self.error
        return self._value


def call(action: Callable[[], T]) -> T:
    """Like `action()`, but Ctrl-C and a cancellation do not wait for it."""
    if _in_task.get():
        return action()
    task = Task(action)
    try:
        return task.result()
    finally:
        task.cancel()


def in_order(actions: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
    """Runs several actions at a time, and yields their results."""
    running: collections.deque[Task[T]] = collections.deque()
    try:
        for action in actions:
            running.append(Task(action).start())
            if len(running) == MAX_THREADS:
                yield running[0].result()
                running.popleft()
        while running:
            yield running[0].result()
            running.popleft()
    finally:
        for task in running:
            task.cancel()


class _Threads:
    """The threads of this process, and the tasks that wait for one."""

    def __init__(self) -> None:
        self.is_exiting = False
        self.forget()

    def forget(self) -> None:
        self._lock = threading.RLock()  # a finaliser may queue a task
        self._waiting: collections.deque[Task[Any]] = collections.deque()
        self._serving = 0  # threads that take tasks from `_waiting`
        self._paused = 0
        self._own = threading.local()
        self._running: set[threading.Thread] = set()

    def start(self, action: Callable[[], None]) -> bool:
        """Returns False if no thread can be started."""

        def run() -> None:
            self._running.add(thread)
            try:
                action()
            finally:
                self._running.discard(thread)

        if self.is_exiting:
            return False
        thread = threading.Thread(target=run, name="headrace-fetch", daemon=True)
        try:
            thread.start()
        except RuntimeError:
            return False
        return True

    def queue(self, task: Task[Any]) -> None:
        self._waiting.append(task)
        if self._serving < MAX_THREADS:
            self.start(self._serve)

    def _serve(self) -> None:
        with self._lock:
            if self._serving >= MAX_THREADS:
                return
            self._serving += 1
        self._own.is_serving = True
        while True:
            with self._lock:
                self._serving -= 1  # first, so that `queue` starts a thread if this one ends
                if not self._waiting or self._serving >= MAX_THREADS:
                    return
                self._serving += 1
                task = self._waiting.popleft()
            task.run()
            del task

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            change = int(hasattr(self._own, "is_serving") and self._paused < MAX_PAUSED)
            self._paused += change
            self._serving -= change
        try:
            if change and self._waiting:
                self.start(self._serve)
            yield
        finally:
            with self._lock:
                self._paused -= change
                self._serving += change

    def stop(self) -> bool:
        """Cancels every task. Returns whether all threads have ended in time."""
        self.is_exiting = True
        end = time.monotonic() + EXIT_SECONDS
        for thread in list(self._running):
            thread.join(max(end - time.monotonic(), 0))
        return not self._running


_threads = _Threads()
os.register_at_fork(after_in_child=_threads.forget)


def paused() -> contextlib.AbstractContextManager[None]:
    """For a task that waits without a request of its own. A queued task may run meanwhile."""
    return _threads.paused()


def stop_at_exit(if_stuck: Callable[[], None]) -> None:
    """Ends the threads before the exit handlers that have been registered so far."""
    atexit.register(lambda: None if _threads.stop() else if_stuck())
