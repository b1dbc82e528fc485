"""Keeping the program's signal handlers out of workers, and recognising their exceptions."""

import contextlib
import functools
import inspect
import itertools
import signal
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from headrace import _core

_ALL = tuple(signal.valid_signals())

BLOCKABLE = tuple(number for number in _ALL if number not in (signal.SIGTERM, signal.SIGCHLD))
# A dataset may set a timer to limit the time that a sample takes.
_TIMERS = {
    signal.ITIMER_REAL: signal.SIGALRM,
    signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
    signal.ITIMER_PROF: signal.SIGPROF,
}

_is_worker = False
_timer_handlers: dict[int, Any] = {}  # the program's, in a worker that has set no timer yet


class Survived(NamedTuple):
    """Bit masks of the signals that the program survives. Its workers must survive them too."""

    caught: int
    ignored: int

    def numbers(self) -> list[int]:
        return [number for number in _ALL if (self.caught | self.ignored) & _bit(number)]


def _bit(number: int) -> int:
    return 1 << (number - 1)


def survived() -> Survived:
    caught, ignored = _core.survived_signals()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # Python's own
        caught &= ~_bit(signal.SIGINT)
    return Survived(caught, ignored)


@contextlib.contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """Block these signals in this thread, and in the processes that it starts meanwhile."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _with_handler(start_timer: Callable[..., Any], signal_of: Callable[..., Any]) -> Any:
    @functools.wraps(start_timer)
    def start(*arguments: Any) -> Any:
        number = signal_of(*arguments)
        is_dropped = number in _timer_handlers and not callable(signal.getsignal(number))
        if is_dropped and threading.current_thread() is threading.main_thread():
            signal.signal(number, _timer_handlers.pop(number))
        return start_timer(*arguments)

    return start


def drop_handlers(signals: Survived) -> None:
    """Clear Python's table of handlers in a worker. The engine has reset only the kernel's.

    A dataset that sets a timer needs the program's handler, so setting a timer restores it.
    """
    global _is_worker  # noqa: PLW0603
    if not _is_worker:
        signal.alarm = _with_handler(signal.alarm, lambda *_: signal.SIGALRM)
        signal.setitimer = _with_handler(signal.setitimer, lambda which, *_: _TIMERS.get(which))
    _is_worker = True
    signal.set_wakeup_fd(-1)
    numbers = signals.numbers()
    for number in _ALL:
        handler = signal.getsignal(number)
        if callable(handler) and number in _TIMERS.values():
            _timer_handlers[number] = handler
        if callable(handler) or number in numbers:
            signal.signal(number, signal.SIG_IGN if number in numbers else signal.SIG_DFL)
    _core.survive_signals(signals)


def _code_of(handler: Any) -> types.CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


def _was_called_for_a_signal(frame: types.FrameType, caller: types.FrameType) -> bool:
    """A handler may uninstall itself, but its arguments are a signal and the frame it interrupted.

    A timer's signal does not count, because there the dataset installed and removed the handler.
    """
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    arguments = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
    return any(
        second is caller and type(first) is int and first not in _TIMERS.values()
        for first, second in itertools.pairwise(arguments)
    )


def is_from_handler(error: BaseException | None) -> bool:
    """Whether one of the program's signal handlers raised this error or its context."""
    if _is_worker or threading.current_thread() is not threading.main_thread():
        return False
    installed = [_code_of(handler) for handler in map(signal.getsignal, _ALL) if callable(handler)]
    seen = {id(sys.exception())}  # the loop may be running in an except block
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        # Not by f_back, which crashes Python 3.11.0 for a frame that Cython has made.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(frame.f_code in installed for frame in frames) or any(
            map(_was_called_for_a_signal, frames[1:], frames)
        ):
            return True
        error = error.__context__
    return False
