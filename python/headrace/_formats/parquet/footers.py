"""A footer is parsed whole only when its file is opened. A read parses just its own row group.

Parsed footers are too large to keep, and a shuffled epoch would parse each many times.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from headrace import _core
from headrace._errors import DataError
from headrace._io.pieces import Spans
from headrace._table.values import arrays

_TRAILER_BYTES = 8  # the footer's size, and "PAR1"
MAGIC = b"PAR1"
# Before 1.2.9, this writer gave too small a size for a column, so readers look beyond its end.
_OLD_WRITER = re.compile(r"parquet-mr(?! version (1\.([3-9]|\d\d)|[2-9]))", re.IGNORECASE)


def _varint(number: int) -> bytes:
    """As in Thrift's compact protocol."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def file_end(before: bytes, count: int, groups: bytes, after: bytes) -> bytes:
    """A footer with `count` row groups, and the trailer."""
    header = bytes([count << 4 | 12]) if count < 15 else b"\xfc" + _varint(count)
    footer = before + header + groups + after
    return footer + len(footer).to_bytes(4, "little") + MAGIC


class Layout(NamedTuple):
    """Files with the same layout could hold each other's row groups."""

    digest: bytes
    leaves: tuple[str, ...]  # the name of each one's column


def _has_nested_dictionary(kind: pa.DataType) -> bool:
    return not pa.types.is_dictionary(kind) and arrays.contains_type(kind, pa.types.is_dictionary)


def _layout_of(reader: pq.ParquetReader, before_groups: bytes) -> Layout | None:
    """pyarrow cannot read a dictionary inside a list or a struct from several row groups."""
    parsed, schema = reader.metadata, reader.schema_arrow
    try:
        writer = parsed.created_by or ""
    except UnicodeDecodeError:
        return None
    if _OLD_WRITER.match(writer) or any(map(_has_nested_dictionary, schema.types)):
        return None
    stored = before_groups.removesuffix(_varint(2 * abs(parsed.num_rows)) + b"\x19")
    digest = hashlib.sha256(stored + writer.encode())
    digest.update(schema.remove_metadata().serialize())
    return Layout(digest.digest(), tuple(path[0] for path in reader.column_paths))


class Footer:
    """Where a file describes each row group. For a remote file, also where the columns are."""

    __slots__ = ("_bounds", "_columns", "_end", "_names", "_start", "data", "layout")

    def __init__(
        self, opened: pa.NativeFile, reader: pq.ParquetReader, leaves: list[int] | None
    ) -> None:
        """`leaves` are the columns for which `spans` will be called, or None if it will not be."""
        parsed = reader.metadata
        self._end = opened.size() - _TRAILER_BYTES
        self._start = self._end - int.from_bytes(opened.read_at(4, self._end), "little")
        data = opened.read_at(self._end - self._start, self._start)
        try:
            bounds, columns = (np.frombuffer(b, np.int64) for b in _core.index_parquet_footer(data))
        except DataError as error:
            raise OSError(str(error)) from None
        if len(bounds) - 2 != parsed.num_row_groups:
            raise OSError("its footer is damaged")
        self._bounds = bounds
        self.layout = _layout_of(reader, data[: bounds[0]])
        self.data: bytes | None = None if leaves is None else data  # or it is read again
        self._names: Sequence[str] = ()
        self._columns = np.zeros((parsed.num_row_groups, 0, 2), np.int64)
        shape = parsed.num_row_groups, parsed.num_columns, 2
        if leaves and columns.size == np.prod(shape):  # otherwise a read reports the damage
            paths = reader.column_paths
            self._names = [paths[leaf][0] for leaf in leaves]
            self._columns = columns.reshape(shape)[:, leaves]

    def _in_file(self, parts: Spans) -> Spans:
        return [(self._start + start, self._start + end) for start, end in parts]

    def surroundings(self) -> Spans:
        """Where the file has the footer's parts before and after the row groups."""
        return self._in_file(
            [(0, int(self._bounds[0])), (int(self._bounds[-1]), self._end - self._start)]
        )

    def span_of(self, group: int) -> tuple[int, int]:
        """Where the file describes a row group."""
        first, end = self._bounds[group + 1 : group + 3].tolist()
        return self._start + first, self._start + end

    def kept(self, spans: Spans) -> bytes | None:
        """Those parts of the footer, if it is in memory."""
        if (data := self.data) is None:
            return None
        return b"".join(data[start - self._start : end - self._start] for start, end in spans)

    def spans(self, group: int, names: Sequence[str]) -> Spans:
        """The parts of the file that are read to decode these columns of a row group."""
        wanted, columns = set(names), zip(self._names, self._columns[group].tolist(), strict=True)
        spans = [(at, at + size) for name, (at, size) in columns if name in wanted and size > 0]
        if self.data is None:
            spans += [*self.surroundings(), self.span_of(group)]
        return spans

    def of_group(self, opened: pa.NativeFile, group: int) -> pq.FileMetaData:
        """A footer in which this is the only row group."""
        first, last = self.surroundings()
        before, own, after = (
            self.kept([(start, end)]) or opened.read_at(end - start, start)
            for start, end in (first, self.span_of(group), last)
        )
        # Unpickling a footer would be faster, but it aborts the process if the bytes are bad.
        reader = pq.ParquetReader()
        reader.open(pa.BufferReader(MAGIC + file_end(before, 1, own, after)))
        return reader.metadata
