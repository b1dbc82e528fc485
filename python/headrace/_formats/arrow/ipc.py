"""Reads the batches of one Arrow IPC file or stream, and validates them so pyarrow cannot crash."""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.feather

from headrace._table.values.arrays import LISTS, children, contains_type, with_children

_END = b"\xff\xff\xff\xff\0\0\0\0"
_BINARY = {
    pa.string(): pa.binary(),
    pa.large_string(): pa.large_binary(),
    pa.string_view(): pa.binary_view(),
}


def _layout_only(kind: pa.DataType) -> pa.DataType:
    """The same layout without rules for values, because validating text would read every byte."""
    if isinstance(kind, pa.BaseExtensionType):
        return _layout_only(kind.storage_type)
    if pa.types.is_decimal(kind) or pa.types.is_date(kind) or pa.types.is_time(kind):
        return pa.binary(kind.bit_width // 8)
    if isinstance(kind, (pa.StructType, *LISTS)):
        return with_children(kind, [pa.field(f.name, _layout_only(f.type)) for f in children(kind)])
    return _BINARY.get(kind, kind)


def _check_layout(column: pa.Array, bare: pa.DataType) -> None:
    stored = getattr(column, "storage", column)  # pyarrow 19 has no view of tensors
    (stored if bare in (column.type, stored.type) else stored.view(bare)).validate(full=True)


def is_within(batch: pa.RecordBatch, whole: pa.Buffer) -> bool:
    buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer)
    return all(0 <= buffer.address - whole.address < whole.size for buffer in buffers)


class Reader:
    """Reads the columns with these numbers, or all. Damage raises OSError or an ArrowException."""

    def __init__(self, opened: pa.NativeFile, columns: Sequence[int] = ()) -> None:
        options = pa.ipc.IpcReadOptions(included_fields=list(columns))
        magic = opened.read_at(min(6, opened.size()), 0)
        self.can_seek = magic == b"ARROW1"
        opened.seek(0)
        if self.can_seek:
            self._reader = pa.ipc.open_file(opened, options=options)
        elif magic.startswith(b"FEA1"):  # Feather's first version, which is not IPC
            self._reader = pa.feather.read_table(opened, list(columns) or None).to_reader()
        else:
            # Check the end marker, or a stream that was truncated between two batches would look
            # complete.
            end = _END if magic.startswith(_END[:4]) else _END[4:]  # as before Arrow 0.15
            if opened.read_at(len(end), max(opened.size() - len(end), 0)) != end:
                raise OSError(
                    "it is not Arrow IPC, or is a stream that was cut short or not closed"
                )
            opened.seek(0)
            self._reader = pa.ipc.open_stream(opened, options=options)
        self._stream = None if self.can_seek or magic.startswith(b"FEA1") else opened
        self._read_file = functools.partial(pa.feather.read_table, opened, list(columns) or None)
        self.schema: pa.Schema = self._reader.schema
        # pyarrow's view of an array gives nulls within it the wrong length.
        self._bare = [
            k if contains_type(k, pa.types.is_null) else _layout_only(k) for k in self.schema.types
        ]

    def _unchecked(self, numbers: Iterable[int] | None) -> Iterator[pa.RecordBatch]:
        found = self._reader
        if self.can_seek:
            found = map(found.get_batch, numbers or range(found.num_record_batches))
        yield from found
        if self._stream is not None and self._stream.tell() != self._stream.size():
            raise OSError("there is more after the end of its stream")

    def batches(self, numbers: Iterable[int] | None = None) -> Iterator[pa.RecordBatch]:
        """Yields the batches with these numbers, or all. A stream always yields all, once."""
        for batch in self._unchecked(numbers):
            batch.validate()
            for column, kind in zip(batch.columns, self._bare, strict=True):
                _check_layout(column, kind)
            yield batch

    def tables(self, runs: Sequence[range]) -> Iterator[pa.Table]:
        """Yields consecutive runs of batches in few calls, because each call releases the GIL."""
        found = self._unchecked(range(runs[0].start, runs[-1].stop))
        for run in runs:
            if self.can_seek and len(run) == self._reader.num_record_batches:
                yield self._checked_table(self._read_file())
            else:
                yield self._checked_table(pa.Table.from_batches(itertools.islice(found, len(run))))

    def _checked_table(self, table: pa.Table) -> pa.Table:
        try:
            table.validate(full=True)
        except pa.ArrowInvalid:  # this check is stricter, since it looks at the values too
            table.validate()
            for column, kind in zip(table.columns, self._bare, strict=True):
                for chunk in column.chunks:
                    _check_layout(chunk, kind)
        with contextlib.suppress(pa.ArrowException):  # a later conversion may make them fit
            return table.combine_chunks()
        return table
