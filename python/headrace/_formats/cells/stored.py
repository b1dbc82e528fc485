"""A stored array as the C library takes it."""

from typing import Any, NamedTuple

import numpy as np

from headrace import _core

SHUFFLED, DEFLATED, GZIP, ZSTD, BLOSC = 1, 2, 4, 8, 16  # enum hr_chunk_filters
MAX_CHUNK_BYTES = 1 << 30  # HR_MAX_CHUNK_BYTES

_FEATURES = {DEFLATED: "inflate", GZIP: "inflate", ZSTD: "zstd", BLOSC: "blosc"}


class Stored(NamedTuple):
    """The Python form of hr_stored_array."""

    type: int
    rows: int
    columns: int
    read: Any = None  # gives an array of `count` rows from `first`
    fd: int = -1
    chunk_rows: int = 0
    chunk_columns: int = 0
    chunks: Any = b""  # int64: an offset, a size and the filters of each
    fill: bytes = b""
    crc32s: Any = None  # uint32
    fetch: Any = None  # gives a buffer for the number of a chunk, an offset and a size
    chunk_files: Any = None  # int32: each chunk's row in `files`
    files: Any = None  # int64: where the name of each begins in `names`, its size and its time
    names: bytes | None = None  # each ends with a zero
    folder: bytes | None = None


def type_number(dtype: np.dtype[Any]) -> int:
    return _core.TYPES[dtype.name]


def can_decode(filters: int) -> bool:
    """Whether this build has the libraries for those filters."""
    return all(_core.FEATURES[name] for bit, name in _FEATURES.items() if filters & bit)
