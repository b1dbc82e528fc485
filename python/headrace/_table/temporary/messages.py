"""Chunks as the messages of an Arrow stream, without the schema, so that they can be joined."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from headrace._base import flatbuffers

END_BYTES = 8  # the marker at the end of a stream
_PREFIX_BYTES = 8  # a marker, and the size of the message's metadata
_BODY_LENGTH = 3  # the field's number in Message.fbs
_OPTIONS = pa.ipc.IpcWriteOptions()


def write_stream(sink: Any, chunks: Sequence[pa.RecordBatch]) -> None:
    with pa.ipc.new_stream(sink, chunks[0].schema, options=_OPTIONS) as writer:
        writer.write_table(pa.Table.from_batches(chunks))


def stream_size(chunks: Sequence[pa.RecordBatch]) -> int:
    write_stream(counter := pa.MockOutputStream(), chunks)
    return int(counter.size())


def _starts(stream: memoryview) -> Iterator[int]:
    """Of each message, and of the end marker. pyarrow would release the GIL for each."""
    at = 0
    while size := flatbuffers.number(stream, "<i", at + 4):
        yield at
        root = flatbuffers.follow(stream, at + _PREFIX_BYTES)
        at += _PREFIX_BYTES + size + flatbuffers.long_field(stream, root, _BODY_LENGTH)
    yield at


def of_slices(slices: Sequence[pa.RecordBatch]) -> tuple[memoryview, list[memoryview]]:
    """For slices of one batch: the messages of their dictionaries, and the message of each."""
    data = pa.allocate_buffer(stream_size(slices))
    write_stream(pa.FixedSizeBufferWriter(data), slices)
    stream = memoryview(data)
    starts = list(_starts(stream))
    own = starts[-len(slices) - 1 :]
    return stream[starts[1] : own[0]], [stream[at:end] for at, end in itertools.pairwise(own)]
