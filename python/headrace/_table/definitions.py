"""What functions, classes and modules are made of, for a fingerprint.

The user's own are followed to all that they use. Those of an installed library are known by their
names and its version.
"""

import contextlib
import dis
import functools
import itertools
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

_METHODS = (classmethod, property, functools.partialmethod)
_COMPILED = (types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType)
_MEMBER_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")


def _is_installed(file: str) -> bool:
    if {"site-packages", "dist-packages"} & set(file.split(os.sep)):
        return True
    return file.startswith(sysconfig.get_path("stdlib") + os.sep)


def release_of(module: str | None) -> str | None:
    """The library's name and version; None if the module is the user's own."""
    name = str(module).partition(".")[0]
    package = getattr(sys.modules.get(name), "__dict__", {})
    file = package.get("__file__") or next(iter(package.get("__path__", ())), None)
    is_library = _is_installed(file) if file else name in sys.stdlib_module_names
    if name == "__main__" or not (is_library or name == "headrace"):
        return None
    return f"{name} {package.get('__version__', '')}"


def _steps_of(code: types.CodeType) -> list[dis.Instruction]:
    """With those of the functions and comprehensions within it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return [*steps, *itertools.chain.from_iterable(map(_steps_of, inner))]


def _outside(steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The globals that they read, and the modules that they import."""
    for at, step in enumerate(steps):
        name = step.argval
        if step.opname in _GLOBAL_LOADS and name in scope:
            yield name, scope[name]
        elif step.opname in _GLOBAL_LOADS and name in ("eval", "exec", "globals"):
            raise ValueError(f"it calls {name}")
        elif step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            with contextlib.suppress(ImportError):
                yield name, __import__(name, scope, None, members or (), level)


def _narrowed(name: str, value: Any, steps: list[dis.Instruction], *within: Any) -> Any:
    """Of a user's module, only the members that they name; unless they hand it on whole."""
    if not isinstance(value, types.ModuleType) or release_of(value.__name__) or value in within:
        return value
    for step, following in itertools.pairwise(steps):
        is_load = step.opname.startswith("LOAD_") and step.argval == name
        if is_load and following.opname not in _MEMBER_LOADS:
            return value
    used = {step.argval for step in steps if step.opname in _MEMBER_LOADS} & vars(value).keys()
    members = [(n, _narrowed(n, vars(value)[n], steps, *within, value)) for n in sorted(used)]
    return members or value


def _function_parts(function: types.FunctionType) -> list[Any]:
    code, module = function.__code__, function.__globals__.get("__name__")
    release = release_of(module)
    if release and "<locals>" not in code.co_qualname:
        return [release, module, code]
    if release_of(function.__module__) and _is_exported(function):  # a library's, decorated
        return [release_of(function.__module__), function.__module__, function.__qualname__]
    steps = _steps_of(code)
    used = [] if release else list(_outside(steps, function.__globals__))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it is not yet assigned
            used.append((name, cell.cell_contents))
    return [
        *(release, code, function.__defaults__, function.__kwdefaults__, vars(function)),
        *((name, _narrowed(name, value, steps)) for name, value in used),
    ]


def _is_exported(function: types.FunctionType) -> bool:
    found: Any = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _members(owner: Any) -> list[Any]:
    """Without Python's own bookkeeping, which has paths and line numbers, and grows with use."""
    return [
        (name, member)
        for name, member in sorted(vars(owner).items())
        if callable(member) or isinstance(member, _METHODS) or not name.startswith(("__", "_abc_"))
    ]


def parts_of(value: Any) -> list[Any] | None:
    """None if it is no definition. Names of files and numbers of lines are left out."""
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.CodeType):
        return [
            *(sys.version_info[:2], value.co_code, value.co_exceptiontable, value.co_flags),
            *(value.co_consts, value.co_names, value.co_varnames, value.co_freevars),
            *(value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
        ]
    if isinstance(value, type):
        if release := release_of(value.__module__):
            return [release, value.__module__, value.__qualname__]
        return [value.__qualname__, value.__bases__, *_members(value)]
    if isinstance(value, types.ModuleType):
        release = release_of(value.__name__)
        return [release, value.__name__, *(() if release else _members(value))]
    if isinstance(value, _COMPILED):
        return [value.__qualname__]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    return None
