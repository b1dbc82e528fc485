"""A tree of groups and arrays, which is how both HDF5 and Zarr hold an AnnData."""

import abc
import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from headrace._errors import DataError, Error
from headrace._formats.cells.stored import Stored, type_number
from headrace._io.files import File, Range

T = TypeVar("T")

MAX_CHUNKS = 1 << 26  # of one array, whose places are kept in memory

Node = Any  # a group or an array of h5py or zarr, which anndata's read_elem takes
RowSpans = NDArray[np.int64]  # [n, 2]: a first row and an end. They rise, and none is empty


class UnreadableError(ValueError):
    """A library cannot read an array from that row on."""

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(reason)
        self.position = position


def is_array(node: Node) -> bool:
    return hasattr(node, "shape")


def number_type(name: str, kind: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which an array's numbers are read."""
    if kind.kind == "b":
        return np.dtype(np.uint8)
    if kind.kind not in "iuf" or kind.itemsize > 8:
        raise DataError(f"{name} holds {kind}, which is not a supported number type")
    return np.dtype(kind.name)


def cut_spans(spans: RowSpans, edges: NDArray[np.int64]) -> tuple[NDArray[np.int64], RowSpans]:
    """Cuts the spans at the edges of the chunks. Returns each part's chunk, and the parts."""
    firsts = edges.searchsorted(spans[:, 0], "right") - 1
    counts = edges.searchsorted(spans[:, 1]) - firsts
    numbers = np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    return numbers, spans.repeat(counts, axis=0).clip(
        edges[numbers, None], edges[numbers + 1, None]
    )


class Array(abc.ABC):
    """Numbers in one or two dimensions. It holds no handle, pickles, and suits any thread."""

    dtype: np.dtype[Any]  # from number_type
    shape: tuple[int, ...]
    decoded_rows: int = 1  # reading one row decodes so many: the height of a compressed chunk

    @abc.abstractmethod
    def open(self, spans: RowSpans) -> contextlib.AbstractContextManager[Stored]:
        """For one read of those rows, within `Tree.attempt`."""

    def _stored(self, **source: Any) -> Stored:
        return Stored(type_number(self.dtype), self.shape[0], math.prod(self.shape[1:]), **source)

    def remote_ranges(self, spans: RowSpans) -> list[Range]:
        """The bytes that a read of those rows would fetch. It does no I/O."""
        return []

    @abc.abstractmethod
    def identity(self) -> Any:
        """Plain values that change with the numbers. Raises DataError if they have changed."""


class Tree(abc.ABC):
    """An HDF5 file or a Zarr store. It holds no handle, pickles, and suits any thread."""

    def __init__(self, file: File) -> None:
        self.file = file  # for its name, its partition keys and whether it is local

    @abc.abstractmethod
    def open(self) -> contextlib.AbstractContextManager[Node]:
        """The root group, for reading metadata and annotations within `attempt`."""

    @abc.abstractmethod
    def array(self, root: Node, name: str) -> Array:
        """Locates the chunks of `root[name]`, which is an array of one or two dimensions."""

    def attempt(self, action: Callable[[], T]) -> T:
        """Calls `action`, which reads the tree. Any failure becomes a DataError that names it."""

        def converted() -> T:
            try:
                return action()
            except (Error, OSError, ValueError, MemoryError, Warning):
                raise
            except Exception as error:  # the libraries raise almost any type for damaged data
                raise ValueError(f"{type(error).__name__}: {error}") from error

        return self.file.attempt(converted)
