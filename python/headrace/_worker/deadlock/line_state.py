"""Finding everything that a line of Python will read, without running the program's code.

Anything that is not known to be plain data in this process raises UnknownStateError: a clock, a
file, shared memory, an iterator, native code.
"""

import collections
import contextlib
import dis
import enum
import functools
import inspect
import threading
import time
import types
import typing
from queue import SimpleQueue
from types import CodeType, FrameType
from typing import Any, NamedTuple

from headrace._base.cpython import WAITING_MODULES

MAX_ITEMS = 64
MAX_DEPTH = 8

SCALARS = (bool, int, float, str, bytes, types.NoneType)
_CONTAINERS = (list, tuple, set, frozenset, collections.deque, dict)
_LOCKS = (type(threading.Lock()), type(threading.RLock()), SimpleQueue)
_PLAIN_TYPES = (*SCALARS, *_CONTAINERS, *_LOCKS)
_PURE_FUNCTIONS = (len, isinstance, min, max, abs, bool, any, all, time.sleep)
_STATELESS_BASES = (object, typing.Generic, types.SimpleNamespace)
_VARIABLE_OPCODES = {*dis.haslocal, *dis.hasfree, dis.opmap["LOAD_GLOBAL"], dis.opmap["LOAD_NAME"]}
_MISSING = object()

# Of a type's flags, a class statement sets only Py_TPFLAGS_HEAPTYPE among these.
_HEAP_TYPE = 1 << 9
_NATIVE_TYPE = 1 << 7 | 1 << 8  # DISALLOW_INSTANTIATION, IMMUTABLETYPE


class UnknownStateError(Exception):
    """The line may read something that changes unseen."""


class Line(NamedTuple):
    reads: list[list[str]]  # each a variable, and then attributes
    writes: set[str]
    steps: list[str]  # the names of its instructions
    decides: bool
    iterates: bool
    is_opaque: bool  # it reads what has no name, such as an attribute of a call's result


@functools.cache
def parse_line(code: CodeType, number: int) -> Line:
    reads: list[list[str]] = []
    writes: set[str] = set()
    names: list[str] = []
    is_opaque = follows_name = False
    for each in dis.get_instructions(code):
        name = each.opname
        if (
            not each.positions
            or each.positions.lineno != number
            or name in ("COPY", "EXTENDED_ARG")
        ):
            continue
        names.append(name)
        is_attribute = name in ("LOAD_ATTR", "LOAD_METHOD")
        is_variable = each.opcode in _VARIABLE_OPCODES and "LOAD" in name
        if is_attribute and follows_name:
            reads[-1].append(each.argval)
        elif is_variable:  # from Python 3.13 on, one instruction may have two
            reads += [[v] for v in (each.argval if type(each.argval) is tuple else [each.argval])]
        elif name.startswith("STORE_") and isinstance(each.argval, str):
            writes.add(each.argval)
        is_opaque |= is_attribute and not follows_name
        follows_name = is_variable or is_attribute
    decides = any("_IF_" in name or name in ("COMPARE_OP", "RETURN_VALUE") for name in names)
    is_opaque |= any(name.startswith(("SEND", "IMPORT_", "LOAD_SUPER", "MATCH_")) for name in names)
    return Line(reads, writes, names, decides, "FOR_ITER" in names, is_opaque)


def look_up(frame: FrameType, names: list[str]) -> list[Any]:
    """The variable's value, and then each attribute's."""
    scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
    values = [next((scope[names[0]] for scope in scopes if names[0] in scope), _MISSING)]
    for name in names[1:]:
        owner = values[-1]
        value: Any = inspect.getattr_static(owner, name, _MISSING)
        if value is _MISSING or hasattr(type(owner), "__get__"):
            raise UnknownStateError
        is_slot = type(value) is types.MemberDescriptorType and not issubclass(type(owner), type)
        values.append(value.__get__(owner) if is_slot else value)
    return values


def is_for_waiting(value: object) -> bool:
    """Whether it is a lock, an event, a queue, a future or the like."""
    return any(kind in _LOCKS or kind.__module__ in WAITING_MODULES for kind in type(value).__mro__)


def _is_written_in_python(kind: type) -> bool:
    return all(
        base.__flags__ & (_HEAP_TYPE | _NATIVE_TYPE) == _HEAP_TYPE
        and "__new__" not in vars(base)
        and not any(type(each) is types.WrapperDescriptorType for each in vars(base).values())
        for base in kind.__mro__
        if base not in _STATELESS_BASES
    )


def _parts_of(value: Any) -> list[Any] | None:
    """The parts of a value whose own code the tracer does not follow, or None."""
    kind = type(value)
    if kind in _CONTAINERS and len(value) <= MAX_ITEMS:
        return [*value, *value.values()] if kind is dict else [*value]
    if kind in _LOCKS:
        return [value.qsize() if kind is SimpleQueue else repr(value)]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is types.BuiltinMethodType and type(value.__self__) in _PLAIN_TYPES:
        return [value.__name__, value.__self__]
    if kind is types.MethodDescriptorType and value.__objclass__ in _PLAIN_TYPES:
        return [value.__name__]
    if kind in (staticmethod, classmethod, property):
        return [value.fget if kind is property else value.__func__]
    return [*vars(value).values()] if is_for_waiting(value) else None


def state_of(value: Any, depth: int = 0) -> object:
    """A value to compare. Any difference that it leaves out can only be seen by a traced line."""
    kind = type(value)
    if kind in SCALARS or value is _MISSING:
        return value
    if kind in (types.FunctionType, types.ModuleType) or issubclass(kind, enum.Enum):
        return id(value)
    if any(value is each for each in _PURE_FUNCTIONS):
        return id(value)
    if depth < MAX_DEPTH and (parts := _parts_of(value)) is not None:
        return [state_of(part, depth + 1) for part in parts]
    made_by = value if issubclass(kind, type) else kind
    is_plain = issubclass(made_by, BaseException | contextlib.suppress)
    if depth < MAX_DEPTH and (is_plain or _is_written_in_python(made_by)):
        return made_by
    raise UnknownStateError
