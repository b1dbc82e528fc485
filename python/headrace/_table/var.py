"""The genes of a table of cells. A table carries them as the bytes of an Arrow stream."""

import base64
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._table import sparse

MATRIX = "X"  # the column whose genes they are

_KEY = b"headrace.var"


def pack(frame: Any) -> bytes:
    table, sink = pa.Table.from_pandas(frame, preserve_index=True), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def unpack(packed: bytes) -> Any:
    return pa.ipc.open_stream(packed).read_pandas()


def as_metadata(packed: bytes | None) -> dict[bytes, bytes]:
    """For the schema of a file."""
    return {_KEY: base64.b64encode(packed)} if packed else {}


def from_metadata(schema: pa.Schema) -> bytes | None:
    return base64.b64decode((schema.metadata or {}).get(_KEY, b"")) or None


def is_kept(before: pa.Schema, after: pa.Schema) -> bool:
    """Unless the matrix gives way to a column of another width."""
    widths = {sparse.width_of(s.field(MATRIX).type) for s in (before, after) if MATRIX in s.names}
    return len(widths) < 2


def check_same(packed: Sequence[bytes | None]) -> None:
    """That tables may be joined."""
    first = next(filter(None, packed), b"")
    for number, each in enumerate(packed):
        if each and each != first and not unpack(each).index.equals(unpack(first).index):
            raise DataError(
                f"table {number} has other genes than the first, or in another order; "
                "read each with genes=list(first.var.index)"
            )
