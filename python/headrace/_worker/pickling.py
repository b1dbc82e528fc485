"""Pickling between a worker process and the training process: keys out, batches back."""

import contextlib
import io
import pickle
import reprlib
import types
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from headrace._worker import reducers

if TYPE_CHECKING:
    from headrace._core import Packer

_copies: weakref.WeakKeyDictionary[type, bytes | None] = weakref.WeakKeyDictionary()
_found: weakref.WeakValueDictionary[tuple[str, int], type] = weakref.WeakValueDictionary()


def _all_classes() -> Iterator[type]:
    seen, pending = set(), [object]
    while pending:
        for kind in type.__subclasses__(pending.pop()):
            if id(kind) not in seen:
                seen.add(id(kind))
                pending.append(kind)
                yield kind


def _find_class(module: str, name: str, address: int, copy: bytes | None) -> type:
    """Our own class for one that has no importable name, so that `except` and isinstance work.

    A forked worker has it at the same address; otherwise its name must be unique.
    """
    kind = _found.get((name, address))
    if kind is None:
        named = [k for k in _all_classes() if k.__qualname__ == name and k.__module__ == module]
        named = [k for k in named if id(k) == address] or named
        if not named and copy is None:
            raise pickle.UnpicklingError(f"the class {module}.{name} exists only in the worker")
        kind = named[-1] if len(named) == 1 or copy is None else pickle.loads(copy)
        _found[name, address] = kind
    return kind


def _reduce_unimportable(thing: type | types.FunctionType) -> Any:
    import cloudpickle

    if not isinstance(thing, type):
        return pickle.loads, (cloudpickle.dumps(thing),)
    if thing not in _copies:
        _copies[thing] = None
        with contextlib.suppress(Exception):
            _copies[thing] = cloudpickle.dumps(thing)
    return _find_class, (thing.__module__, thing.__qualname__, id(thing), _copies[thing])


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType):
            by_name = value.__module__ == "builtins" or reducers.is_importable(value)
            return NotImplemented if by_name else _reduce_unimportable(value)
        reduced = reducers.reduce_slice(value) or reducers.reduce_torch(value, keep_shared=False)
        if reduced is not None:
            return reduced
        reducer = reducers.multiprocessing_reducer(type(value))
        return reducer(value) if reducer else NotImplemented


def dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file, reducers.PROTOCOL).dump(value)
    return file.getvalue()


loads = pickle.loads


def describe_keys(keys: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = shortener.maxtuple = 64
    shortener.maxstring = shortener.maxother = shortener.maxlong = 200
    return shortener.repr(keys)


class _Pieces(list[bytes]):
    def write(self, piece: Any) -> None:
        self.append(piece if type(piece) is bytes else pickle.PickleBuffer(piece).raw().tobytes())


class BatchWriter:
    """Pickles one batch after another, with a number in place of each plain array."""

    def __init__(self, packer: "Packer") -> None:
        self._pieces = _Pieces()
        self._pickler = _Pickler(self._pieces, reducers.PROTOCOL)
        self._pickler.persistent_id = packer.number  # type: ignore[method-assign]

    def dump(self, batch: object) -> list[bytes]:
        try:
            self._pickler.dump(batch)
            return self._pieces[:]
        finally:
            self._pickler.clear_memo()
            self._pieces.clear()


class _Unpickler(pickle.Unpickler):
    """Has a __dict__, which some versions of Python need for persistent_load."""


def load(pickled: bytes, arrays: list[Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.persistent_load = arrays.__getitem__  # type: ignore[method-assign]
    return unpickler.load()
