"""Reading parts of many files, without waiting for the GIL after each part."""

import array
import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._io.files import File, Spans
from headrace._io.remote_file import RemoteFile


def _read_local(parts: Sequence[tuple[File, Spans]]) -> list[bytes]:
    def described(file: File, spans: Spans) -> tuple[bytes, int, int, bytes]:
        bounds = array.array("q", itertools.chain.from_iterable(spans))
        return os.fsencode(file.name), file.size, file.modified_ns, bounds.tobytes()

    return _core.read_spans(tuple(itertools.starmap(described, parts))) if parts else []


def _read_remote(opened: RemoteFile, spans: Spans) -> list[pa.Buffer]:
    def read(start: int, end: int) -> pa.Buffer:
        opened.seek(start)
        if (data := opened.read_buffer(end - start)).size < end - start:
            raise EOFError("the file ends too soon")
        return data

    return list(itertools.starmap(read, spans))


def read_buffers(parts: Sequence[tuple[File, Spans]]) -> list[list[Any]]:
    """For each file, some buffers that together have the bytes of its spans.

    A failed request raises DataError. Other failures, also a changed local file, raise an OSError
    or an EOFError that does not name the file.
    """
    local = iter(_read_local([part for part in parts if part[0].is_local]))
    with contextlib.ExitStack() as stack:  # opening a remote file begins its requests
        remote = [
            None if file.is_local else stack.enter_context(RemoteFile(file, spans))
            for file, spans in parts
        ]
        return [
            _read_remote(opened, spans) if opened else [next(local)]
            for opened, (_, spans) in zip(remote, parts, strict=True)
        ]


def read_spans(parts: Sequence[tuple[File, Spans]]) -> list[bytes]:
    """As `read_buffers`, with each file's buffers joined."""
    return list(map(b"".join, read_buffers(parts)))
