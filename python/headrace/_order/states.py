"""The envelope of a saved state: its kind, version and checksum. See docs/order.md."""

import json
import reprlib
import zlib
from collections.abc import Mapping
from typing import Any

from headrace import _core
from headrace._errors import DataError

State = dict[str, Any]

VERSION = 2  # of sampler and stream states
IN_C = ("order", "mixture")  # the kinds of state that are the same on every rank

_KINDS = {
    "order": "a map-style dataset in headrace's order",
    "mixture": "a mixture",
    "sampler": "a map-style dataset in a sampler's order",
    "stream": "an iterable dataset",
}
_SAME_ORDER = "; give it the same seed=, shard= and sampler as the loader that saved the state"
# The checksum leaves these members out. The texts are large and have their own checksums, and a
# dataset's own states need not be JSON-serialisable.
_UNCHECKED = {"sampler": ("texts",), "stream": ("datasets", "openings")}


def damaged(reason: str) -> DataError:
    return DataError(f"the state is damaged: {reason}")


def mismatch(reason: str) -> DataError:
    return DataError(f"the state is from another order: {reason}")


def to_json(state: State) -> str:
    try:
        return json.dumps(state, sort_keys=True)
    except (TypeError, ValueError, RecursionError) as error:
        raise damaged(str(error)) from None


def _checksum(state: State) -> int:
    left_out = ("check", *_UNCHECKED[state["kind"]])
    return zlib.crc32(to_json({k: v for k, v in state.items() if k not in left_out}).encode())


def wrap(kind: str, members: State) -> State:
    state = {"kind": kind, "version": VERSION, **members}
    return state | {"check": _checksum(state)}


def unwrap(kind: str, given: Any) -> State:
    """Check the envelope, and return a shallow copy of the state."""
    if not isinstance(given, Mapping):
        raise damaged(f"it is a {type(given).__name__}, and should be a dict")
    state = dict(given)
    found, version = state.get("kind"), state.get("version")
    if not isinstance(found, str) or found not in _KINDS:
        raise DataError(
            f"the state is damaged, or is not from a headrace loader: its kind is {found!r:.40}, "
            f"and its keys are {reprlib.repr(list(state))}; pass the dict that state_dict() gave"
        )
    if found != kind:
        advice = _SAME_ORDER if {found, kind} == {"order", "sampler"} else ""
        raise mismatch(f"it is that of {_KINDS[found]}, and this loader has {_KINDS[kind]}{advice}")
    if kind in IN_C:  # the C library writes and checks the rest of this envelope
        return state
    if isinstance(version, int) and version > VERSION:
        raise DataError(
            f"the state has version {version}, and needs a headrace newer than {_core.version}"
        )
    if state.get("check") != _checksum(state):
        raise damaged("its checksum does not match")
    return state


def window_of(state: State) -> int | None:
    """The window of an order state. Without a shuffle, that is the window of its buckets."""
    window = state.get("window_rows") or state.get("bucket_rows")
    match state.get("batching"):
        case [*_, [_, _, bucket_rows]]:
            window = window or bucket_rows
    return window if type(window) is int and 0 < window <= _core.MAX_ROWS else None


def compare(saved: State, ours: State) -> None:
    """Raise DataError if `saved` differs in any member of `ours`. The message shows the key."""
    for name, value in ours.items():
        if saved.get(name) != value:
            raise mismatch(f"its {name} is {saved.get(name)!r}, and this loader's is {value!r}")
