"""In a worker process: proving that a loop of timed waits will never end.

The loop is traced line by line. If each line reads just what it read in the round before, then
every round will be the same. Lines that only count, time or log the rounds may differ, if no other
line reads what they write. If anything is uncertain, tracing stops and the loop counts as slow.
"""

import itertools
import sys
import threading
import types
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from headrace._worker.deadlock import line_state
from headrace._worker.deadlock.bookkeeping import bookkeeping_writes, only_prints
from headrace._worker.deadlock.line_state import Line, UnknownStateError
from headrace._worker.deadlock.reachable import reachable
from headrace._worker.stacks import is_waiting_code, module_of, stack_of

MAX_LINES = 100_000

# Methods that may wake another thread, which we do not trace. Before Python 3.13, tracing could
# even undo what that thread writes to a variable that it shares with the loop.
_WAKING = {"notify", "notify_all", "put", "put_nowait", "release", "set", "set_result", "start"}
_METHODS = (
    types.FunctionType,
    types.MethodType,
    types.BuiltinMethodType,
    types.MethodDescriptorType,
)


def _may_wake(value: Any) -> bool:
    return type(value) in _METHODS and value.__name__ in _WAKING


@dataclass(eq=False, repr=False)
class LoopTracer:
    lost_threads: list[threading.Thread]
    report: Callable[[], None]  # is called after each round that equals the round before
    is_alone: bool  # the process has no other thread
    untraced_module: str  # the module of the signal handler

    def __post_init__(self) -> None:
        # For each frame until it returns, the instructions at which its lines have begun.
        self._visited: dict[FrameType, set[int]] = {}
        self._round_start: tuple[FrameType, int] | None = None
        self._printing: FrameType | None = None
        self._states: dict[tuple[CodeType, int], object] = {}
        self._names_read: dict[tuple[CodeType, int], set[str]] = {}  # by the lines that matter
        self._varying: set[str] = set()  # names that the other lines write
        self._lines = 0
        self._waits_for_a_thread = False
        self._tested_objects: set[int] = set()
        self._tested_globals: set[str] = set()

    def start(self, innermost: FrameType) -> None:
        for frame in itertools.filterfalse(is_waiting_code, stack_of(innermost)):
            self._visited[frame] = set()
            frame.f_trace = self._trace
        if self._visited:
            sys.settrace(self._on_call)

    def _stop(self) -> None:
        sys.settrace(None)
        for frame in self._visited:
            frame.f_trace = None
        self._visited.clear()
        self._round_start = self._printing = None

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> Any:
        if is_waiting_code(frame) or module_of(frame) == "contextlib":
            return None
        for caller in stack_of(frame):
            if caller is self._printing or module_of(caller) == self.untraced_module:
                return None
        self._visited[frame] = set()
        return self._trace

    def _trace(self, frame: FrameType, event: str, _argument: object) -> Any:
        try:
            if event == "line":
                self._on_line(frame)
            elif event == "return":
                frame.f_trace = None
                del self._visited[frame]
        except Exception:
            self._stop()
        if not self._visited:
            self._stop()
        return frame.f_trace

    def _on_line(self, frame: FrameType) -> None:
        self._lines += 1
        self._printing = None
        if self._lines > MAX_LINES:
            raise UnknownStateError
        try:
            self._compare_with_last_round(frame)
        except UnknownStateError:
            if (writes := bookkeeping_writes(frame)) is None:
                raise
            self._names_read.pop((frame.f_code, frame.f_lineno), None)
            self._varying |= writes
        if self._round_start == (frame, frame.f_lasti):
            if not all(map(self._varying.isdisjoint, self._names_read.values())):
                raise UnknownStateError
            self.report()
        elif self._round_start is None and frame.f_lasti in self._visited[frame]:
            self._round_start = (frame, frame.f_lasti)
            if not (self._waits_for_a_thread or self._tests_what_a_lost_thread_sets()):
                raise UnknownStateError  # it only sleeps, and so is meant to hang
        self._visited[frame].add(frame.f_lasti)

    def _compare_with_last_round(self, frame: FrameType) -> None:
        key = (frame.f_code, frame.f_lineno)
        line = line_state.parse_line(*key)
        reads = [line_state.look_up(frame, names) for names in line.reads]
        if line.iterates and [id(values[-1]) for values in reads] == [id(itertools.count)]:
            self._varying |= line.writes
            return
        if only_prints(line, reads):
            self._printing = frame
            return
        wakes = not self.is_alone and any(_may_wake(values[-1]) for values in reads)
        if line.is_opaque or line.iterates or wakes:
            raise UnknownStateError
        named = list(zip(itertools.chain(*line.reads), itertools.chain(*reads), strict=True))
        # As in `event.wait(1); rounds += 1`. A count matters once another line reads it.
        only_adds = line.steps.count("BINARY_OP") == 1 and "BINARY_SUBSCR" not in line.steps
        is_count = only_adds and len(line.writes) == 1 and not line.decides
        counts = {name for name, value in named if is_count and type(value) is int} & line.writes
        self._varying |= counts
        names = self._names_read[key] = {name for name, _ in named} - counts
        state = [line_state.state_of(value) for name, value in named if name not in counts]
        if self._states.setdefault(key, state) != state or names & self._varying:
            raise UnknownStateError
        for (variable, *_), values in zip(line.reads, reads, strict=True):
            self._note_what_is_awaited(frame, line, variable, values)

    def _note_what_is_awaited(
        self, frame: FrameType, line: Line, variable: str, values: list[Any]
    ) -> None:
        owners = [getattr(v, "__self__", v) if type(v) in _METHODS else v for v in values]
        self._waits_for_a_thread |= any(map(line_state.is_for_waiting, owners))
        if not line.decides:
            return
        self._tested_objects.update(id(each) for each in owners if not callable(each))
        if variable not in frame.f_locals and type(values[0]) in line_state.SCALARS:
            self._tested_globals.add(variable)

    def _tests_what_a_lost_thread_sets(self) -> bool:
        return any(
            not self._tested_globals.isdisjoint(thing.__code__.co_names)
            if type(thing) is types.FunctionType
            else id(thing) in self._tested_objects
            for thing, _ in reachable(self.lost_threads)
        )
