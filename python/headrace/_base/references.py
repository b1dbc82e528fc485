"""Listing what an object refers to by name, without running any of its code."""

import argparse
import collections
import contextlib
import dis
import functools
import os
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

# The objects of these packages change all the time, but hold none of a dataset's data.
_OPAQUE_PACKAGES = sys.stdlib_module_names | {
    *("headrace", "accelerate", "lightning", "lightning_fabric", "pytorch_lightning"),
    *("fsspec", "botocore", "urllib3", "requests", "loguru", "tqdm", "wandb"),
}
_TRANSPARENT_CLASSES = (
    *(types.SimpleNamespace, argparse.Namespace, functools.partial, types.MethodType),
    *(collections.UserDict, collections.UserList, collections.ChainMap),
    *(staticmethod, classmethod, property, functools.cached_property),
)
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
_LIBRARY_FOLDERS = ("<frozen", os.path.dirname(dis.__file__) + "/", _PACKAGE_FOLDER + "/")
_NATIVE_ATTRIBUTES = ("blocks", "axes", "values")  # of the classes that hold a DataFrame's columns
_UNCALLED_METHODS = ("__init__", "__post_init__", "__del__", "__repr__", "__str__")
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)


class Reference(NamedTuple):
    path: str
    value: Any
    is_lazy: bool = False  # it is created on first use, so its appearance is not a change


def _mro(kind: type) -> tuple[type, ...]:
    return type.__dict__["__mro__"].__get__(kind)  # type: ignore[no-any-return]


def _namespace(kind: type) -> dict[str, Any]:
    return dict(type.__dict__["__dict__"].__get__(kind))


def _module_of(kind: type) -> str:
    try:
        name = type.__dict__["__module__"].__get__(kind)
    except AttributeError:
        return ""
    return name if type(name) is str else ""


def is_library_file(path: str) -> bool:
    is_installed = "/site-packages/" in path or "/dist-packages/" in path
    return is_installed or path.startswith(_LIBRARY_FOLDERS)


def is_users_module(module: object) -> bool:
    """Whether the module is part of the program, and not of Python or of an installed package."""
    if not issubclass(type(module), types.ModuleType):
        return False
    names: dict[str, Any] = vars(types.ModuleType)["__dict__"].__get__(module)
    file = names.get("__file__")
    if type(file) is not str:
        return names.get("__name__") == "__main__"
    return os.path.isabs(file) and not is_library_file(file)


def _is_users_class(kind: type) -> bool:
    name = _module_of(kind)
    return name not in sys.modules or is_users_module(sys.modules[name])


class _Layout(NamedTuple):
    """Where the instances of one class keep their attributes."""

    dictionary: Any  # the descriptor of __dict__, or None
    members: dict[str, Any]
    lazy: set[str]
    is_users: bool


def _find_layout(kind: type) -> _Layout | None:
    module, is_users = _module_of(kind), _is_users_class(kind)
    is_opaque = not is_users and module.partition(".")[0] in _OPAQUE_PACKAGES
    if is_opaque and not any(base in _TRANSPARENT_CLASSES for base in _mro(kind)):
        return None
    native = _NATIVE_ATTRIBUTES if module.startswith("pandas.core.internals") else ()
    dictionary, members, lazy = None, {}, set()
    for base in _mro(kind)[:-1]:
        for name, entry in _namespace(base).items():
            if type(entry) is functools.cached_property:
                lazy.add(name)
            elif name == "__dict__" and type(entry) in _DESCRIPTORS:
                dictionary = entry
            elif name != "__weakref__" and type(entry) in _DESCRIPTORS[: 1 + (name in native)]:
                members[name] = entry
    return _Layout(dictionary, members, lazy, is_users)


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def names_in(code: types.CodeType) -> tuple[str, ...]:
    """The names of the globals and attributes in this code and the functions nested in it."""
    return tuple(dict.fromkeys(name for each in codes_in(code) for name in each.co_names))


@functools.lru_cache(maxsize=1024)
def globals_in(code: types.CodeType) -> tuple[str, ...]:
    steps = (step for each in codes_in(code) for step in dis.get_instructions(each))
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname == "LOAD_GLOBAL"))


def _of_globals(
    names: dict[str, Any], read: tuple[str, ...], used: tuple[str, ...], depth: int = 0
) -> Iterator[Reference]:
    for name in read:
        if name not in names:
            continue
        value = names[name]
        yield Reference(f"{names.get('__name__')}:{name}", value)
        if depth < 2 and type(value) is types.ModuleType and is_users_module(value):
            yield from _of_globals(vars(value), used, used, depth + 1)


def _of_function(path: str, function: types.FunctionType) -> Iterator[Reference]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is empty
            yield Reference(f"{path}:{name}", cell.cell_contents)
    if not is_library_file(code.co_filename):
        yield from _of_globals(function.__globals__, globals_in(code), names_in(code))
        if function.__defaults__:
            yield Reference(f"{path}.__defaults__", function.__defaults__)


def _of_class(path: str, kind: type) -> Iterator[Reference]:
    if not _is_users_class(kind):
        return
    for name, value in _namespace(kind).items():
        is_method = type(value) is types.FunctionType
        if name not in _UNCALLED_METHODS and (is_method or not name.startswith(("__", "_abc_"))):
            yield Reference(f"{path}.{name}", value)
    for number, base in enumerate(_mro(kind)[1:], 1):
        if _is_users_class(base):
            yield Reference(f"{path}.__mro__[{number}]", base)


class Reader:
    """Lists references. Use one for each walk: it assumes that classes do not change."""

    def __init__(self) -> None:
        self._layouts: dict[int, _Layout | None] = {}

    def references(self, path: str, value: Any) -> Iterator[Reference]:
        """An instance's attributes, a class's, or the variables that a function reads."""
        kind = type(value)
        if kind is types.FunctionType:
            return _of_function(path, value)
        if issubclass(kind, type):
            return _of_class(path, value)
        if id(kind) not in self._layouts:
            self._layouts[id(kind)] = _find_layout(kind)
        layout = self._layouts[id(kind)]
        return _of_instance(path, value, layout) if layout else iter(())


def _of_instance(path: str, value: Any, layout: _Layout) -> Iterator[Reference]:
    if layout.is_users:
        yield Reference(f"{path}.__class__", type(value))
    attributes: dict[Any, Any] = {}
    with contextlib.suppress(AttributeError, TypeError):  # it has none
        attributes = dict.copy(layout.dictionary.__get__(value))
    for name, member in layout.members.items():
        with contextlib.suppress(AttributeError, TypeError):  # unset, or another class's
            attributes[name] = member.__get__(value)
    for name, attribute in attributes.items():
        if type(name) is str:
            is_lazy = name in layout.lazy or (not layout.is_users and name.startswith("_"))
            yield Reference(f"{path}.{name}", attribute, is_lazy)
