"""What the saved states of all batch orders have in common. docs/order.md describes the format."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from headrace import _core
from headrace._errors import DataError
from headrace._order.base import State

VERSION = 2  # of the kinds that are written here; the C library writes that of an order

_KINDS = {
    "order": "a map-style dataset in headrace's order",
    "sampler": "a map-style dataset in a sampler's order",
    "stream": "an iterable dataset",
}


def damaged(reason: str) -> DataError:
    return DataError(f"the state is damaged: {reason}")


def to_text(state: State) -> str:
    try:
        return json.dumps(state, sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise damaged(str(error)) from None


def of_kind(kind: str, state: Any) -> State:
    """A copy of the state, if it is of this kind."""
    if not isinstance(state, Mapping):
        raise damaged(f"it is a {type(state).__name__}, and should be a dict")
    found = state.get("kind")
    if not isinstance(found, str) or found not in _KINDS:
        raise damaged(f"its kind is {found!r:.40}; it is not from a headrace loader")
    if found != kind:
        raise DataError(
            f"the state is from another order: it is that of {_KINDS[found]}, "
            f"and this loader has {_KINDS[kind]}"
        )
    return dict(state)


def seal(kind: str, members: State) -> State:
    state = {"kind": kind, "version": VERSION, **members}
    return state | {"check": zlib.crc32(to_text(state).encode())}


def unseal(state: State) -> None:
    """Check what `seal` made."""
    version = state.get("version")
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"the state has version {version}, and needs a headrace newer than {_core.version}"
        )
    members = {name: value for name, value in state.items() if name != "check"}
    if state.get("check") != zlib.crc32(to_text(members).encode()):
        raise damaged("its checksum does not match")


def compare(saved: State, ours: State) -> None:
    """Refuse a state that differs in any of these members, which are named as users know them."""
    for name, value in ours.items():
        if saved.get(name) != value:
            raise DataError(
                f"the state is from another order: its {name} is {saved.get(name)!r}, "
                f"and this loader's is {value!r}"
            )
