"""The functions that the binding calls to send keys to a worker process, and batches back."""

import io
import pickle
import reprlib
from typing import TYPE_CHECKING, Any

from headrace._base import pickler

if TYPE_CHECKING:
    from headrace._core import Packer

dumps, loads = pickler.dumps, pickle.loads


def describe_keys(keys: object) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = shortener.maxtuple = 64
    shortener.maxstring = shortener.maxother = shortener.maxlong = 200
    return shortener.repr(keys)


class _Pieces(list[bytes]):
    def write(self, piece: Any) -> None:
        self.append(piece if type(piece) is bytes else pickle.PickleBuffer(piece).raw().tobytes())


class BatchWriter:
    """Pickles one batch after another, with a number instead of each plain array."""

    def __init__(self, packer: "Packer") -> None:
        self._pieces = _Pieces()
        self._pickler = pickler.Pickler(self._pieces, pickler.PROTOCOL)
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
