"""Where the batches and columns of an Arrow IPC file are. pyarrow does not say.

This reads a few numbers from the file's Flatbuffers. They only guide requests and count rows, and
pyarrow checks the same data when it decodes a batch.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from headrace._base import flatbuffers
from headrace._io.files import File
from headrace._io.pieces import Spans

_HEAD_BYTES = 8  # "ARROW1", padded
_TRAILER_BYTES = 10  # the footer's size, and "ARROW1"
_BATCHES_AT_ONCE = 256  # whose metadata is fetched together
# Field numbers, from File.fbs and Message.fbs.
_FOOTER_DICTIONARIES, _FOOTER_BATCHES, _MESSAGE_HEADER, _BATCH_LENGTH, _BATCH_BUFFERS = (
    2,
    3,
    2,
    0,
    2,
)
_BLOCK = np.dtype([("start", "<i8"), ("metadata", "<i4"), ("padding", "<i4"), ("body", "<i8")])
_BUFFER = np.dtype([("start", "<i8"), ("size", "<i8")])


def _vector(data: bytes, table: int, number: int, kind: np.dtype[np.void]) -> NDArray[np.void]:
    if (at := flatbuffers.field(data, table, number)) < 0:
        return np.zeros(0, kind)
    at = flatbuffers.follow(data, at)
    return np.frombuffer(data, kind, flatbuffers.number(data, "<I", at), at + 4)


def _count_buffers(kind: pa.DataType) -> int:
    """It is wrong for a few rare types. Whole batches are then fetched."""
    if isinstance(kind, pa.BaseExtensionType):
        return _count_buffers(kind.storage_type)
    own = 0 if pa.types.is_null(kind) else int(kind.num_buffers)
    return own + sum(_count_buffers(kind.field(n).type) for n in range(kind.num_fields))


def _spans_of(blocks: NDArray[np.void], *, with_body: bool) -> list[tuple[int, int]]:
    return [(at, at + metadata + with_body * body) for at, metadata, _, body in blocks.tolist()]


class Layout:
    """Of a file, not of a stream. Make it inside `file.attempt`. Damage raises OSError."""

    def __init__(self, file: File, opened: pa.NativeFile, schema: pa.Schema) -> None:
        end = file.size - _TRAILER_BYTES
        start = end - flatbuffers.number(opened.read_at(4, end), "<i", 0)
        footer = opened.read_at(end - start, start)
        root = flatbuffers.follow(footer, 0)
        dictionaries = _spans_of(
            _vector(footer, root, _FOOTER_DICTIONARIES, _BLOCK), with_body=True
        )
        self._common = [(0, _HEAD_BYTES), (start, file.size), *dictionaries]
        self._blocks = _vector(footer, root, _FOOTER_BATCHES, _BLOCK).copy()
        self._names = schema.names
        self.rows: list[int] = []  # of each batch
        # For a remote file, where each column of each batch starts in its body, and the body's end.
        self._bounds = np.zeros((0 if file.is_local else len(self._blocks), len(schema) + 1), "i8")
        first_buffers = np.cumsum([0, *map(_count_buffers, schema.types)])
        for first in range(0, len(self._blocks), _BATCHES_AT_ONCE):
            spans = _spans_of(self._blocks[first : first + _BATCHES_AT_ONCE], with_body=False)
            if not all(0 <= at < until <= file.size for at, until in spans):
                raise OSError("its footer is damaged")
            with file.open(spans) as parts:
                for at, until in spans:
                    self._add(parts.read_at(until - at, at), first_buffers)

    def _add(self, message: bytes, first_buffers: NDArray[np.int64]) -> None:
        root = flatbuffers.follow(message, 8 if message.startswith(b"\xff\xff\xff\xff") else 4)
        batch = flatbuffers.follow(message, flatbuffers.field(message, root, _MESSAGE_HEADER))
        number = len(self.rows)
        self.rows.append(flatbuffers.long_field(message, batch, _BATCH_LENGTH))
        if not 0 <= self.rows[-1] <= 1 << 40:
            raise OSError("its counts of rows are damaged")
        if len(self._bounds):
            starts = _vector(message, batch, _BATCH_BUFFERS, _BUFFER)["start"]
            starts = np.append(starts, self._blocks["body"][number])
            is_known = len(starts) == first_buffers[-1] + 1 and (np.diff(starts) >= 0).all()
            self._bounds[number] = starts[first_buffers] if is_known else -1

    def spans(self, batches: range, names: Sequence[str]) -> Spans:
        """The parts of a remote file that are read to decode these columns of these batches."""
        wanted, spans = set(names), list(self._common)
        chosen = [name in wanted for name in self._names]
        edges = np.flatnonzero(np.diff([False, *chosen, False]))  # of the runs of chosen columns
        for number in batches:
            start, metadata, _, size = self._blocks[number].tolist()
            body, bounds = start + metadata, self._bounds[number]
            parts = [(0, size)] if bounds[0] < 0 else bounds[edges].reshape(-1, 2).tolist()
            spans += [(start, body), *((body + at, body + end) for at, end in parts)]
        return spans
