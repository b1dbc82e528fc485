"""The parts of functions, classes and modules that go into a fingerprint."""

import builtins
import contextlib
import dis
import functools
import importlib
import inspect
import marshal
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from headrace._table.cache.libraries import identity

_OUTER_LOAD = re.compile(r"LOAD_(NAME|.*GLOBALS?|.*DEREF)")
_DYNAMIC = (eval, exec, globals, __import__, importlib.import_module, sys.modules)
_MEMBER_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_HEAP = 1 << 9  # the flag of a class that was made at run time


class Unknown(str):
    """The name of a part that cannot be examined."""


def _steps_of(code: types.CodeType) -> list[dis.Instruction]:
    """The instructions of the code, and of the functions and comprehensions inside it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return steps + [step for each in inner for step in _steps_of(each)]


def _is_plain(value: Any) -> bool:
    """Only such variables of a library count: they are settings, not internal state."""
    items = value if type(value) in (list, set) else [value]
    return all(isinstance(item, int | float | str) for item in items)


def _member(value: Any, steps: list[dis.Instruction], at: int) -> Any:
    """The value that an instruction loads. For `module.name`, it is only that member."""
    if not isinstance(value, types.ModuleType) or steps[at + 1].opname not in _MEMBER_LOADS:
        return value
    member = getattr(value, steps[at + 1].argval, None)
    is_code = isinstance(member, type | types.FunctionType | types.ModuleType)
    counts = is_code or _is_plain(member) or member is os.environ or member is sys.modules
    return (not counts and identity(value.__name__)) or _member(member, steps, at + 1)


def _uses(module: types.ModuleType, steps: list[dis.Instruction], at: int) -> list[Any]:
    """The used members of an imported module. From Python 3.13, a step may name two variables."""
    name, others = steps[at].argval, [(n, s.argval) for n, s in enumerate(steps) if n != at]
    if steps[at].opname != "STORE_FAST" or any(type(x) is tuple and name in x for _, x in others):
        return [module]
    return [_member(module, steps, n) for n, x in others if x == name and "FAST" in steps[n].opname]


def _outside(function: types.FunctionType, cells: dict[str, Any]) -> Iterator[Any]:
    """Yields the globals and closure variables that the function reads, and what it imports."""
    steps, scope = _steps_of(function.__code__), vars(builtins) | function.__globals__
    for at, step in enumerate(steps):
        if _OUTER_LOAD.fullmatch(step.opname):
            yield _member((cells if "DEREF" in step.opname else scope).get(step.argval), steps, at)
        elif step.opname == "IMPORT_NAME":
            level, names = steps[at - 2].argval, steps[at - 1].argval or ()
            with contextlib.suppress(ImportError):
                module = __import__(step.argval, function.__globals__, None, names, level)
                members = [getattr(module, name, None) for name in names]
                yield from members or _uses(module, steps, at + 1)


def _annotations(owner: Any) -> str:
    """Annotations count because some code builds a schema from them, as for a model's tools."""
    try:
        return re.sub(r" at 0x\w+", "", repr(inspect.get_annotations(owner)))
    except NameError:  # from Python 3.14, for a name that only a type checker imports
        return ""


def _function_parts(function: types.FunctionType) -> list[Any]:
    code, name, cells = function.__code__, function.__qualname__, {}
    for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not yet assigned
            cells[variable] = cell.cell_contents
    parts = [function.__name__, code, function.__defaults__, function.__kwdefaults__]
    parts.append(_annotations(function))
    if library := identity(function.__globals__.get("__name__")):  # such as a decorator's wrapper
        return [*parts, vars(function), library, cells]
    dynamic = Unknown(f"the code that {name} looks up or compiles")
    used = [
        dynamic if id(each) in map(id, _DYNAMIC) else each for each in _outside(function, cells)
    ]
    if any(each is os.environ or each is os.getenv for each in used):
        texts = [step.argval for step in _steps_of(code) if step.opname == "LOAD_CONST"] + used
        found = [os.getenv(each) for each in texts if type(each) is str and each.isidentifier()]
        used = [each for each in used if each is not os.environ]
        used.append(found or Unknown(f"the environment variables that {name} reads"))
    return [*parts, vars(function), *used]


def _members(owner: Any) -> list[Any]:
    """Leaves out Python's own attributes, which have paths and line numbers, and grow with use."""
    return [
        (name, member)
        for name, member in sorted(vars(owner).items())
        if callable(member) or hasattr(member, "__get__") or not name.startswith(("__", "_abc_"))
    ]


def _is_exported(value: Any) -> bool:
    module = sys.modules.get(value.__module__)
    path = value.__qualname__.split(".")
    return functools.reduce(lambda each, name: getattr(each, name, None), path, module) is value


def parts_of(value: Any) -> list[Any] | None:
    """Returns None if the value is not a definition. Leaves out file names and line numbers."""
    if isinstance(value, types.FunctionType | type):
        library = identity(value.__module__)
        if library and (_is_exported(value) or not getattr(value, "__flags__", _HEAP) & _HEAP):
            scope = vars(value) if isinstance(value, type) else value.__globals__
            names = scope if isinstance(value, type) else value.__code__.co_names
            plain = {n: scope[n] for n in names if n[0] != "_" and _is_plain(scope.get(n))}
            return [library, value.__module__, value.__qualname__, plain]
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, type):
        return [
            value.__qualname__,
            type(value),
            value.__bases__,
            _annotations(value),
            *_members(value),
        ]
    if isinstance(value, types.ModuleType):
        return [value.__name__, identity(value.__name__) or _members(value)]
    if isinstance(value, types.CodeType):  # marshal's format 2 ignores object identity
        bare = value.replace(co_filename="", co_firstlineno=0, co_linetable=b"", co_consts=())
        return [sys.version_info[:2], marshal.dumps(bare, 2), value.co_consts]
    if isinstance(value, types.BuiltinFunctionType) and value.__module__:
        return [value.__name__, identity(value.__module__) or Unknown(f"compiled {value.__name__}")]
    if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
        owner = value.__objclass__
        is_named = _is_exported(owner) or owner.__module__ != "builtins"
        library = identity(owner.__module__) if is_named else None
        return [value.__qualname__, library or Unknown(f"compiled {owner.__name__}")]
    return None
