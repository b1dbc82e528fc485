"""In a worker process: explaining a wait that the system cannot tell from a slow sample.

The supervisor asks with a signal, and decides what to do about the answer.
"""

import contextlib
import functools
import queue
import signal
import sys
import threading
from collections.abc import Iterable
from types import FrameType

from headrace import _core
from headrace._base import cpython
from headrace._worker.deadlock.loops import LoopTracer
from headrace._worker.deadlock.reachable import reachable
from headrace._worker.stacks import module_of, stack_of, waiting_frames

# It is ignored by default, and no terminal sends it to a worker.
SIGNAL = signal.SIGWINCH

# The engine's HR_WAIT_ bits.
FOR_LOST_THREAD = 1
ENDLESS = 2

_lost_threads: list[threading.Thread] = []


def note_lost(threads: Iterable[threading.Thread]) -> None:
    """Record the parent's threads, which do not exist in this forked worker."""
    _lost_threads[:] = [each for each in threads if each is not threading.current_thread()]


def _awaited(frame: FrameType) -> set[int]:
    """The ids of the futures, queues, events and conditions on which a thread waits."""
    owners = (each.f_locals.get("self") for each in waiting_frames(frame))
    return {id(owner) for owner in owners if owner is not None}


def _given_to_lost_threads() -> set[int]:
    """The ids of those threads' queues and their contents. A shared event proves nothing."""
    return {
        id(thing)
        for thing, is_queued in reachable(_lost_threads)
        if is_queued or issubclass(type(thing), queue.Queue)
    }


def _is_untimed(frame: FrameType) -> bool:
    """Whether the thread waits until another wakes it."""
    return bool(waiting_frames(frame)) and frame.f_locals.get("timeout") in (None, -1)


def _is_passive(frame: FrameType) -> bool:
    """Whether the thread merely waits for another's work."""
    return _is_untimed(frame) or any(
        module_of(each).startswith("concurrent.") or each.f_code.co_name == "join"
        for each in waiting_frames(frame)
    )


def _waits_for_lost_thread(main: FrameType, others: list[FrameType]) -> bool:
    """Whether the main thread waits for one, directly or not, and no live thread can wake it."""
    if not _lost_threads or not waiting_frames(main):
        return False
    given = _given_to_lost_threads()
    stuck = [each for each in (main, *others) if _awaited(each) & given]
    active = [each for each in (main, *others) if each not in stuck and not _is_passive(each)]
    if main not in stuck:
        return bool(stuck) and not active
    roots = [value for top in active for each in stack_of(top) for value in each.f_locals.values()]
    return _awaited(main).isdisjoint(id(thing) for thing, _ in reachable(roots))


def explain(_number: int, frame: FrameType | None) -> None:
    """The signal's handler. The sample's code must not notice it, whatever goes wrong here."""
    if frame is None or any(module_of(each) == __name__ for each in stack_of(frame)):
        return
    with contextlib.suppress(Exception):
        frames = cpython.thread_frames()
        del frames[threading.get_ident()]
        others = list(frames.values())
        if _waits_for_lost_thread(frame, others):
            _core.report_wait(FOR_LOST_THREAD)
        if sys.gettrace() is None and all(map(_is_untimed, others)):
            report = functools.partial(_core.report_wait, ENDLESS)
            tracer = LoopTracer(_lost_threads, report, not others, untraced_module=__name__)
            tracer.start(frame)
