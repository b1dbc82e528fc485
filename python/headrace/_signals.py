"""The program's signal handlers, which must neither run in a worker nor be taken for a sample's."""

import contextlib
import functools
import inspect
import itertools
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from headrace import _core

_ALL = tuple(signal.valid_signals())

BLOCKABLE = tuple(number for number in _ALL if number not in (signal.SIGTERM, signal.SIGCHLD))
# A dataset may set a timer to limit the time that a sample takes.
TIMERS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)

_is_worker = False


class Survived(NamedTuple):
    """Masks of the signals that the program survives, and so its workers too."""

    caught: int
    ignored: int

    def numbers(self) -> list[int]:
        return [number for number in _ALL if (self.caught | self.ignored) & _mask([number])]


def _mask(numbers: Iterable[int]) -> int:
    return sum(1 << (number - 1) for number in numbers)


def survived() -> Survived:
    caught, ignored = _core.survived_signals()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # Python's own
        caught &= ~_mask([signal.SIGINT])
    return Survived(caught, ignored)


@contextlib.contextmanager
def blocked(numbers: Iterable[int]) -> Iterator[None]:
    """In this thread, and in the processes that it starts meanwhile."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def drop_handlers(signals: Survived, kept: tuple[int, ...]) -> None:
    """In a worker. The engine has reset the signals, but Python keeps a table of its own."""
    global _is_worker  # noqa: PLW0603
    _is_worker = True
    signal.set_wakeup_fd(-1)
    numbers = signals.numbers()
    for number in _ALL:
        if number in kept:
            continue
        if number in numbers:
            signal.signal(number, signal.SIG_IGN)
        elif callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    _core.survive_signals((signals.caught & ~_mask(kept), signals.ignored & ~_mask(kept)))


def _code_of(handler: Any) -> types.CodeType | None:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not inspect.isroutine(handler):
        handler = type(handler).__call__
    return getattr(handler, "__code__", None)


def _was_called_for_a_signal(frame: types.FrameType) -> bool:
    """A handler may uninstall itself, but its arguments are a signal and the frame it interrupted.

    If that is a timer's signal, then it is the dataset that has installed and removed the handler.
    """
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    arguments = [*map(values.get, names), *(extra if type(extra) is tuple else ())]
    return frame.f_back is not None and any(
        second is frame.f_back and type(first) is int and first not in TIMERS
        for first, second in itertools.pairwise(arguments)
    )


def is_from_handler(error: BaseException | None) -> bool:
    """Whether one of the program's signal handlers has raised it, or an error that led to it."""
    if _is_worker or threading.current_thread() is not threading.main_thread():
        return False
    installed = [_code_of(handler) for handler in map(signal.getsignal, _ALL) if callable(handler)]
    seen = {id(sys.exception())}  # the loop may be running in an except block
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_code in installed or _was_called_for_a_signal(frame):
                return True
        error = error.__context__
    return False
