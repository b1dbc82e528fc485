"""Every use of CPython's private names. Check this file for each new version of Python."""

import atexit
import contextlib
import multiprocessing
import multiprocessing.util
import random
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing import forkserver, resource_tracker
from multiprocessing.reduction import ForkingPickler
from types import FrameType
from typing import Any

# The functions of these modules wait for other threads, and for nothing else.
WAITING_MODULES = ("threading", "queue", "concurrent.futures._base", "concurrent.futures.thread")
GLOBAL_RANDOM = random._inst  # the generator behind the functions of the random module


def thread_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread, by the thread's id."""
    return sys._current_frames()


def clear_exit_handlers() -> None:
    atexit._clear()
    threading._threading_atexits.clear()  # type: ignore[attr-defined]


def join_threads() -> None:
    """Wait for the threads that are not daemons, as the interpreter does when it exits."""
    threading._shutdown()  # type: ignore[attr-defined]


def run_exit_handlers() -> None:
    atexit._run_exitfuncs()
    multiprocessing.util._exit_function()  # type: ignore[attr-defined]


def inherited_settings() -> dict[str, Any]:
    """The dict that multiprocessing copies to each process that this process starts."""
    return multiprocessing.current_process()._config  # type: ignore[attr-defined, no-any-return]


def multiprocessing_reducer(kind: type) -> Callable[[Any], Any] | None:
    """The function that is registered with multiprocessing to pickle this type."""
    return ForkingPickler._extra_reducers.get(kind)  # type: ignore[attr-defined, no-any-return]


def resource_tracker_fd() -> int | None:
    """None if no tracker is running. This does not start one."""
    return resource_tracker._resource_tracker._fd  # type: ignore[attr-defined, no-any-return]


def fork_server_preloads() -> list[str]:
    return forkserver._forkserver._preload_modules  # type: ignore[attr-defined, no-any-return]


def run_forked_process(process: Any, parent_sentinel: int) -> None:
    """After a fork, set up multiprocessing's state for `process` and call its target."""
    process._bootstrap(parent_sentinel=parent_sentinel)


@contextlib.contextmanager
def importing_main() -> Iterator[None]:
    """Make multiprocessing refuse to start a process, as it does while it imports a script."""
    process: Any = multiprocessing.current_process()
    process._inheriting = True
    yield
    del process._inheriting


def count_manager_locks(count: Callable[[int], None]) -> None:
    """Call count(1) whenever a Manager's lock is acquired, and count(-1) when it is released."""
    managers: Any = sys.modules.get("multiprocessing.managers")
    if managers is None:
        return

    def call_and_count(proxy: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        result = managers.BaseProxy._callmethod(proxy, method, *arguments, **keywords)
        if method == "release" or (method == "acquire" and result):
            count(-1 if method == "release" else 1)
        return result

    managers.AcquirerProxy._callmethod = call_and_count
