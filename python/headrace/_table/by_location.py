"""Pickles Arrow data so that memory-mapped buffers are stored as a path and an offset."""

import functools
import pickle
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import pyarrow as pa

from headrace._table.mappings import MappedFile, Mappings, Span

T = TypeVar("T")


class Call:
    """Is unpickled as the result of `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


class Packed:
    """A pickled value. Its files are opened on first use, so a checkpoint loads without them."""

    def __init__(self, value: Any) -> None:
        found: list[pickle.PickleBuffer] = []
        self._pickle = pickle.dumps(value, 5, buffer_callback=found.append)
        mappings = Mappings()
        known: dict[tuple[int, int], Span | pa.Buffer] = {}  # slices share their buffers
        self._buffers = []
        for buffer in map(pa.py_buffer, found):
            extent = buffer.address, buffer.size
            self._buffers.append(known.setdefault(extent, mappings.find(*extent) or buffer))

    def unpack(self) -> Any:
        whole = functools.cache(MappedFile.map)
        buffers = (
            whole(each.file).slice(each.offset, each.size) if isinstance(each, Span) else each
            for each in self._buffers
        )
        return pickle.loads(self._pickle, buffers=buffers)


class ByLocation(Generic[T]):
    """An attribute of a storage that holds Arrow data. `Storage` pickles it as a `Packed`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, storage: Any, value: T) -> None:
        vars(storage)[self._name] = value

    def __get__(self, storage: Any, owner: type | None = None) -> T:
        """Unpacks the value on first use. If two threads race, both do it, which is harmless."""
        value: Any = self if storage is None else vars(storage)[self._name]
        if isinstance(value, Packed):
            value = vars(storage)[self._name] = value.unpack()
        return value  # type: ignore[no-any-return]
