"""Resident columns that point into files which may change. See src/os/mapped_file.h."""

import os
from collections.abc import Iterable

import pyarrow as pa

from headrace import _core
from headrace._table.computed import ComputedTable


def is_guarded(table: pa.Table | ComputedTable) -> bool:
    """Whether only the batches of a gatherer should read it. Other code should use `Storage.read`.

    Only a gatherer notices that a file has changed. Also, each slice of such a column refers to a
    whole file, which Arrow's writers would copy. A computed table has no arrays at all.
    """
    if isinstance(table, ComputedTable):
        return True
    views = (pa.binary_view(), pa.string_view())
    chunks = (chunk for column in table.columns if column.type in views for chunk in column.chunks)
    firsts = (buffer for chunk in chunks for buffer in chunk.buffers()[2:3] if buffer is not None)
    return any(_core.MappedFile.any_contains(buffer.address) for buffer in firsts)


def mapped(path: str) -> pa.Buffer:
    """Maps a temporary file of ours, whose pages then do not add up in the resident size."""
    may_be_touched = True  # the writer of a draft does that, to show that it is running
    return pa.py_buffer(_core.MappedFile(os.fsencode(path), may_be_touched))


def note_read(buffers: Iterable[pa.Buffer | None]) -> None:
    """Python has read these. If they come from `mapped`, their pages may now be released."""
    for buffer in filter(None, buffers):
        _core.MappedFile.note_read(buffer.address)
