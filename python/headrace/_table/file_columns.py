"""One schema for many files: the columns that they must agree on, and their folders' keys."""

import re
from collections.abc import Iterable, Sequence

import pyarrow as pa

from headrace._errors import DataError, warn
from headrace._table.files import File

_TEXT = (pa.large_string(), pa.string(), pa.string_view())
_BYTES = (pa.large_binary(), pa.binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType)


class _MismatchError(Exception):
    pass


def _common_field(a: pa.Field, b: pa.Field) -> pa.Field:
    return a.with_type(_common_type(a.type, b.type)).with_nullable(a.nullable or b.nullable)


def _common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """For types that differ only in how writers lay out the same values."""

    def both(kinds: type | tuple[type, ...]) -> bool:
        return isinstance(a, kinds) and isinstance(b, kinds)

    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    for kinds in (_TEXT, _BYTES):
        if a in kinds and b in kinds:
            return kinds[0]
    if both(pa.DictionaryType):
        index = max(a.index_type, b.index_type, pa.int32(), key=lambda kind: kind.bit_width)
        return pa.dictionary(index, _common_type(a.value_type, b.value_type))
    if both(pa.StructType) and [each.name for each in a] == [each.name for each in b]:
        return pa.struct(map(_common_field, a, b))
    if both(pa.MapType):
        keys = _common_field(a.key_field, b.key_field)
        return pa.map_(keys, _common_field(a.item_field, b.item_field))
    if both(pa.FixedSizeListType) and a.list_size == b.list_size:
        return pa.list_(_common_field(a.value_field, b.value_field), a.list_size)
    if both(_LISTS):
        make = pa.list_ if both(pa.ListType) else pa.large_list
        return make(_common_field(a.value_field, b.value_field))
    raise _MismatchError


def chosen_columns(columns: Iterable[str] | None) -> list[str] | None:
    """A reader's argument."""
    chosen = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
    if chosen is not None and (not chosen or len(set(chosen)) < len(chosen)):
        raise ValueError(f"columns should name one or more columns, each once, but is {chosen}")
    return chosen


def with_content(files: list[File]) -> list[File]:
    """A file of no bytes is a writer's placeholder, or one that was never written."""
    full, empty = [f for f in files if f.size], [f for f in files if not f.size]
    if not full:
        raise DataError(f"cannot read {empty[0].name}: it has no bytes")
    if empty:
        others = f", as are {len(empty) - 1} more" if empty[1:] else ""
        warn(f"{empty[0].name} has no bytes and is left out{others}")
    return full


class FileColumns:
    """Is told of each file in turn, and keeps nothing for each.

    A file without rows has no say, unless all are so: its writer could not know the types.
    """

    def __init__(self, files: Sequence[File], chosen: Sequence[str] | None = None) -> None:
        self._chosen = chosen
        self._fields: dict[str, pa.Field] = {}
        self._first: File | None = None
        self._empty: tuple[File, pa.Schema] | None = None
        self._key_types: dict[str, pa.DataType] = {}
        for file in files:
            for key, value in file.partitions.items():
                if value is None or re.fullmatch(r"-?[0-9]{1,18}", value):
                    self._key_types.setdefault(key, pa.int64())
                else:
                    self._key_types[key] = pa.string()

    def _fields_of(self, file: File, schema: pa.Schema) -> dict[str, pa.Field]:
        fields = {field.name: field for field in schema}
        for name in self._chosen or fields if len(fields) < len(schema) else ():
            if (count := len(schema.get_all_field_indices(name))) > 1:
                raise DataError(f"{file.name} has {count} columns named {name!r}")
        for key in file.partitions:
            fields.setdefault(key, pa.field(key, self._key_types[key]))
        return {name: fields[name] for name in self._chosen or fields if name in fields}

    def add(self, file: File, schema: pa.Schema, rows: int) -> None:
        if rows:
            self._merge(file, self._fields_of(file, schema))
        elif not self._empty or len(schema) > len(self._empty[1]):
            self._empty = file, schema

    def _merge(self, file: File, fields: dict[str, pa.Field]) -> None:
        if not self._first:
            self._first, self._fields = file, fields
        for name in self._fields | fields:
            ours, theirs = self._fields.get(name), fields.get(name)
            try:
                self._fields[name] = _common_field(ours or theirs, theirs or ours)
            except _MismatchError:
                here, there = ("missing" if f is None else f.type for f in (theirs, ours))
                raise DataError(
                    f"column {name!r} is {here} in {file.name}, and {there} in {self._first.name}"
                ) from None

    def schema(self) -> pa.Schema:
        if not self._first and self._empty:
            return pa.schema(self._fields_of(*self._empty).values())
        return pa.schema(self._fields.values())


def conform(
    data: pa.RecordBatch | pa.Table | None, rows: int, file: File, schema: pa.Schema
) -> pa.RecordBatch:
    """What was read of a file, in one piece, with its folders' keys and the schema's types."""
    if data is not None and data.num_rows != rows:
        raise DataError(f"{file.name} is damaged: it gives {data.num_rows} rows in place of {rows}")
    stored, columns = set() if data is None else set(data.schema.names), []
    for field in schema:
        if data is None or field.name not in stored:
            value = pa.scalar(file.partitions.get(field.name), pa.string())
            is_key = value.is_valid
            columns.append(
                pa.repeat(value.cast(field.type), rows) if is_key else pa.nulls(rows, field.type)
            )
            continue
        try:
            column = data.column(field.name)
            if column.type != field.type:
                is_null = pa.types.is_null(column.type)
                column = pa.nulls(rows, field.type) if is_null else column.cast(field.type)
            if isinstance(column, pa.ChunkedArray):
                parts = column.chunks
                column = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        except pa.ArrowException as error:
            raise DataError(f"column {field.name!r} of {file.name}: {error}") from error
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, schema=schema)
