"""Pickling Arrow data so that what is mapped from a file goes by its location."""

import functools
import pickle
from typing import Any, Generic, TypeVar

import pyarrow as pa

from headrace._table.mappings import MappedFile, Mappings, Span

T = TypeVar("T")


class Packed:
    """A pickled value. Its files are opened on first use, so a checkpoint loads without them."""

    def __init__(self, value: Any) -> None:
        found: list[pickle.PickleBuffer] = []
        self._pickle = pickle.dumps(value, 5, buffer_callback=found.append)
        mappings = Mappings()
        known: dict[tuple[int, int], Span | pa.Buffer] = {}  # slices share their buffers
        self._buffers = []
        for buffer in map(pa.py_buffer, found):
            place = buffer.address, buffer.size
            self._buffers.append(known.setdefault(place, mappings.find(*place) or buffer))

    def unpack(self) -> Any:
        whole = functools.cache(MappedFile.map)
        buffers = (
            whole(each.file).slice(each.offset, each.size) if isinstance(each, Span) else each
            for each in self._buffers
        )
        return pickle.loads(self._pickle, buffers=buffers)


class ByLocation(Generic[T]):
    """An attribute of a storage that holds Arrow data, which Storage pickles as Packed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, storage: Any, value: T) -> None:
        vars(storage)[self._name] = value

    def __get__(self, storage: Any, owner: type | None = None) -> T:
        """Threads that race to unpack it merely do the work twice."""
        value: Any = self if storage is None else vars(storage)[self._name]
        if isinstance(value, Packed):
            value = vars(storage)[self._name] = value.unpack()
        return value  # type: ignore[no-any-return]


def state_of(storage: Any) -> dict[str, Any]:
    """Its attributes, with those that are ByLocation packed."""
    return {
        name: Packed(value)
        if isinstance(getattr(type(storage), name, None), ByLocation)
        and not isinstance(value, Packed)
        else value
        for name, value in vars(storage).items()
    }
