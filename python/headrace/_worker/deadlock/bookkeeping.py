"""Recognising the lines of a loop that only count, time or log its rounds."""

import builtins
import dis
import logging
import time
import types
from types import FrameType
from typing import Any

from headrace._worker.deadlock.line_state import SCALARS, Line, look_up, parse_line

_HARMLESS = (time.time, time.monotonic, time.perf_counter, min, max, abs, round, int, print)
_STATEMENT_ENDS = ("STORE_", "POP_TOP", "POP_JUMP_")
_NOT_FOLLOWED = ("RETURN_", "RAISE_", "RERAISE", "YIELD_", "STORE_SUBSCR", "DELETE_")


def _is_output(values: list[Any]) -> bool:
    return any(
        value is builtins.print or value is logging or issubclass(type(value), logging.Logger)
        for value in values
    )


def only_prints(line: Line, reads: list[list[Any]]) -> bool:
    others = [values[-1] for values in reads if not _is_output(values)]
    calls_more = any(type(value) in (types.FunctionType, types.MethodType) for value in others)
    return len(others) < len(reads) and not (line.decides or line.writes or calls_more)


def _is_simple(frame: FrameType, number: int) -> bool:
    """Whether the line is a whole statement or test, about nothing but numbers and the time."""
    line = parse_line(frame.f_code, number)
    reads = [look_up(frame, names) for names in line.reads]
    if only_prints(line, reads):
        return True
    steps = [each for each in line.steps if not each.startswith(("JUMP_", "NOP", "NOT_TAKEN"))]
    is_whole = not steps or steps[-1].startswith(_STATEMENT_ENDS)
    others = [
        value
        for *_, value in reads
        if type(value) not in SCALARS and not any(value is each for each in _HARMLESS)
    ]
    # The owner of an attribute is read for the sake of writing to it.
    is_plain = len(others) <= steps.count("STORE_ATTR") and not any(map(callable, others))
    return is_whole and is_plain and not (line.is_opaque or line.iterates)


def _successors(each: dis.Instruction, following: int) -> list[int]:
    if each.opcode not in dis.hasjrel:
        return [following]
    is_conditional = "_IF_" in each.opname
    return [each.argval, following] if is_conditional else [each.argval]


def bookkeeping_writes(frame: FrameType) -> set[str] | None:
    """The names that the frame's next line, and those that it guards, may write.

    None unless that is all they do: whichever way they branch, the loop goes on at the same line.
    """
    instructions = list(dis.get_instructions(frame.f_code))
    indices = {each.offset: index for index, each in enumerate(instructions)}
    start = frame.f_lineno
    if not _is_simple(frame, start):
        return None
    is_test = parse_line(frame.f_code, start).decides
    writes: set[str] = set()
    ends: set[int] = set()
    waiting, seen = [frame.f_lasti], set()
    while waiting:
        if (offset := waiting.pop()) in seen:
            continue
        seen.add(offset)
        each = instructions[indices[offset]]
        number = each.positions and each.positions.lineno
        is_passed = each.opname.startswith(("JUMP_", "NOP", "NOT_TAKEN", "EXTENDED_ARG"))
        if number and number != start and not is_passed:
            # What a test guards lies below it, and has no test of its own.
            is_guarded = is_test and number > start and not parse_line(frame.f_code, number).decides
            if not (is_guarded and _is_simple(frame, number)):
                ends.add(number)
                continue
        if each.opname.startswith(_NOT_FOLLOWED):
            return None
        if each.opname.startswith("STORE_"):
            writes.update(each.argval if type(each.argval) is tuple else [each.argval])
        successors = _successors(each, instructions[indices[offset] + 1].offset)
        if frame.f_lasti in successors:
            return None
        waiting += successors
    return writes if len(ends) == 1 else None
