"""Weights and bucket lengths, in the form that the C library borrows.

They are made a piece at a time. So no other array of all rows is needed, and Ctrl-C is heard.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core

PIECE_ROWS = 1 << 17
MAX_LENGTH = 2**31 - 1  # of a row, for buckets

Pieces = Iterable[NDArray[Any]]


def spans(rows: int, step: int = 0) -> Iterator[slice]:
    step = step or PIECE_ROWS
    return (slice(first, min(first + step, rows)) for first in range(0, rows, step))


def is_sliced_first(values: Any) -> bool:
    """Whether converting all of it for NumPy may take long, or copy it."""
    is_arrow = hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__")
    return isinstance(values, list | tuple | range) or (is_arrow and hasattr(values, "slice"))


def _check_shape(name: str, shape: tuple[int, ...], rows: int) -> None:
    if shape != (rows,):
        raise ValueError(
            f"{name} should have a value for each of {rows} rows, but has the shape {shape}"
        )


def _as_numbers(name: str, values: Any) -> NDArray[Any]:
    try:
        array = np.asarray(values.numpy(force=True) if hasattr(values, "detach") else values)
    except ValueError as error:
        raise TypeError(f"{name} should be an array of numbers: {error}") from None
    if array.size and not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise TypeError(f"{name} should be an array of float64, but has {array.dtype}")
    return array


def _pieces_of(name: str, values: Any, rows: int) -> Iterator[NDArray[Any]]:
    if isinstance(values, str) or callable(values):
        raise TypeError(
            f"{name} should be an array with a value for each row, but got {values!r}; only a "
            "table takes a column's name, and only an iterable dataset's bucket a key or a function"
        )
    if not is_sliced_first(values) or len(values) == 0:
        values = _as_numbers(name, values)
        _check_shape(name, values.shape, rows)
    for span in spans(len(values)):
        piece = _as_numbers(name, values[span])
        _check_shape(name, (len(values), *piece.shape[1:]), rows)
        yield piece


def _placed(pieces: Pieces) -> Iterator[tuple[int, NDArray[np.float64]]]:
    first = 0
    for piece in pieces:
        if len(piece):
            yield first, np.ascontiguousarray(piece, np.float64)
        first += len(piece)


@dataclass(frozen=True, eq=False)
class Weights:
    cumulative: NDArray[np.float64]

    @classmethod
    def from_pieces(cls, pieces: Pieces, out: NDArray[np.float64]) -> "Weights":
        """Each piece is written to `out` only after it has been yielded."""
        total = 0.0
        for first, piece in _placed(pieces):
            for at in np.flatnonzero(~(np.isfinite(piece) & (piece >= 0)))[:1]:
                raise ValueError(
                    f"weights has {piece[at]:g} for row {first + at}; "
                    "each must be finite, and 0 or more"
                )
            sums = out[first : first + len(piece)]
            sums[:] = piece
            with np.errstate(over="ignore"):  # the order refuses a sum that is not finite
                sums[0] += total  # the rounding of each sum is part of the stored format
                total = np.cumsum(sums, out=sums)[-1]
        return cls(out)

    @classmethod
    def of(cls, values: Any, rows: int) -> "Weights":
        if not isinstance(values, cls):
            return cls.from_pieces(_pieces_of("weights", values, rows), np.empty(rows))
        _check_shape("weights", values.cumulative.shape, rows)
        return values


@dataclass(frozen=True, eq=False)
class Lengths:
    whole: NDArray[np.int32]  # in a unit that the other two members decide
    longest: float
    has_fraction: bool

    @classmethod
    def from_pieces(cls, pieces: Pieces, rows: int) -> "Lengths":
        whole, unit = np.empty(rows, np.int32), (0.0, False)
        for first, piece in _placed(pieces):
            for at in np.flatnonzero(~((piece >= 0) & (piece <= MAX_LENGTH)))[:1]:
                raise ValueError(
                    f"the bucket length of row {first + at} is {piece[at]:.15g}, "
                    f"and must be from 0 to {MAX_LENGTH}"
                )
            unit = _core.Schedule.add_lengths(piece.data, whole.data, first, unit)
        return cls(whole, *unit)

    @classmethod
    def of(cls, values: Any, rows: int) -> "Lengths":
        if not isinstance(values, cls):
            return cls.from_pieces(_pieces_of("bucket's by", values, rows), rows)
        _check_shape("bucket's by", values.whole.shape, rows)
        return values
