"""Finding and replacing the tensors in a nested batch."""

import contextlib
import copy
import dataclasses
import operator
import types
from collections.abc import Callable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any

import numpy as np
import torch

_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})


def has_method(value: Any, name: str) -> bool:
    return callable(getattr(type(value), name, None))


def _is_movable(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):  # arrays with units have a `to` of their own
        return False
    return has_method(value, "to") or has_method(value, "pin_memory")


def _members(value: Any) -> tuple[list[Any] | None, list[Any]]:
    """A container's keys, if it has any, and its members. Other values have no members."""
    if isinstance(value, Mapping):
        return list(value), list(value.values())
    if isinstance(value, tuple | MutableSequence) and not isinstance(value, bytearray):
        return None, list(value)
    names: list[str] = []
    if dataclasses.is_dataclass(type(value)):
        names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    elif isinstance(value, types.SimpleNamespace):
        names = list(vars(value))
    return names, [getattr(value, name) for name in names]


def _rebuilt(value: Any, keys: list[Any] | None, members: list[Any]) -> Any:
    """A container like `value`, with other members. A shallow copy keeps its other attributes."""
    kind = type(value)
    if isinstance(value, tuple):
        return kind(*members) if hasattr(value, "_fields") else kind(members)
    if kind is list:
        return members
    items: Any = enumerate(members) if keys is None else zip(keys, members, strict=True)
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        plain = dict(items)
        with contextlib.suppress(TypeError):
            return kind(plain)
        return plain
    duplicate = copy.copy(value)
    has_items = isinstance(value, MutableMapping | MutableSequence)
    if has_items and not isinstance(value, dict | list) and hasattr(value, "__dict__"):
        # Unless its class defines a copy, the two would share the dict or list with the members.
        inner = {name: each for name, each in vars(duplicate).items() if type(each) in (dict, list)}
        vars(duplicate).update({name: each.copy() for name, each in inner.items()})
    for key, member in items:
        if has_items:
            duplicate[key] = member
        else:
            object.__setattr__(duplicate, key, member)  # it may be frozen
    return duplicate


def movables_in(value: Any) -> Iterator[Any]:
    """The tensors, and the objects that have a `to` or `pin_memory` method."""
    if _is_movable(value):
        yield value
        return
    for member in _members(value)[1]:
        if type(member) is torch.Tensor:
            yield member
        elif type(member) not in _ATOMS:
            yield from movables_in(member)


def replace_movables(value: Any, replace: Callable[[Any], Any]) -> Any:
    """The value with each of those replaced. Its containers are copied, and never changed."""
    if type(value) is torch.Tensor or _is_movable(value):
        return replace(value)
    keys, members = _members(value)
    new = [each if type(each) in _ATOMS else replace_movables(each, replace) for each in members]
    return value if all(map(operator.is_, members, new)) else _rebuilt(value, keys, new)
