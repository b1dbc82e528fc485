"""The program's signal handlers, which must neither run in a worker nor be taken for a sample's."""

import contextlib
import signal
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from headrace import _core

_ALL = tuple(signal.valid_signals())

BLOCKABLE = tuple(number for number in _ALL if number not in (signal.SIGTERM, signal.SIGCHLD))
# A dataset may set a timer to limit the time that a sample takes.
TIMERS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)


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
