"""The columns of a dataset's files: the stored columns, and the keys of key=value folders."""

import re
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from headrace._errors import DataError
from headrace._formats import huggingface
from headrace._io.files import File
from headrace._table.values import arrays, unify
from headrace._table.values.convert import to_batch

UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
ADVICE = "to leave the column out, name the others in columns="


def strings_of(name: str, given: Iterable[str]) -> list[str]:
    """Checks an argument that is one string or several."""
    strings = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(each, str) for each in strings):
        raise TypeError(f"{name} should be strings, but is {strings!r:.60}")
    return strings


def chosen_columns(columns: Iterable[str] | None) -> list[str] | None:
    """Checks a reader's `columns` argument."""
    chosen = None if columns is None else strings_of("columns", columns)
    if chosen is not None and (not chosen or len(set(chosen)) < len(chosen)):
        raise ValueError(f"columns should name one or more columns, each once, but is {chosen}")
    return chosen


class FileColumns:
    """Merges the schemas of files, one at a time, in constant memory.

    A file without rows is ignored unless all files are empty, because its writer could not know the
    types.
    """

    def __init__(
        self, files: Sequence[File], chosen: Sequence[str] | None = None, advice: str = ADVICE
    ) -> None:
        self._first = files[0]
        self._chosen = chosen
        self._unifier = unify.Unifier(advice, chosen)
        self._all_null: dict[str, pa.Field] = {}
        self._stored: dict[str, None] = {}
        self._empty: tuple[File, pa.Schema] | None = None
        self._last: tuple[pa.Schema, list[str]] | None = None

    def add(self, file: File, schema: pa.Schema, rows: int, all_null: Collection[str] = ()) -> None:
        """Adds a file. `all_null` names the columns that have only nulls in it.

        Their types count only if no file has a value, because pandas writes such columns as floats.
        """
        if all_null and rows:
            self._all_null = {f.name: f for f in schema if f.name in all_null} | self._all_null
            fields = (f.with_type(pa.null()) if f.name in all_null else f for f in schema)
            schema = pa.schema(fields, schema.metadata)
        if rows:
            self._merge(file, schema)
        elif not self._empty or len(schema) > len(self._empty[1]):
            self._empty = file, schema

    def _merge(self, file: File, schema: pa.Schema) -> None:
        keys, last = list(file.partitions), self._last
        if last and last[1] == keys and last[0].equals(schema, check_metadata=True):
            return
        self._first, self._last = self._first if last else file, (schema, keys)
        chosen = set(self._chosen or ())
        fields = [
            field
            for field in huggingface.with_stored_features(schema)
            if field.name in chosen or not UNNAMED_INDEX.fullmatch(field.name)
        ]
        names = dict.fromkeys(field.name for field in fields)
        if not names.keys() <= chosen:  # otherwise the reader may have omitted the other columns
            unify.check_related(file.name, names, self._first.name, self._stored)
            self._stored |= names
        fields += [pa.field(key, file.key_type(key)) for key in keys if key not in names]
        self._unifier.add(file.name, pa.schema(fields))

    def schema(self) -> pa.Schema:
        if not self._last and self._empty:
            self._merge(*self._empty)
        known = self._unifier.names
        for name in self._chosen or ():
            if name not in known:
                others = f"; it has {list(known)!s:.2000}" if known else ""
                raise DataError(f"{self._first.name} has no column {name!r}{others}")
        fields = self._unifier.schema()
        return pa.schema(
            self._all_null.get(f.name, f) if f.type == pa.null() else f for f in fields
        )


def conform(
    data: pa.RecordBatch | pa.Table | None, rows: int, file: File, schema: pa.Schema
) -> pa.RecordBatch:
    """Makes one batch from what was read of a file, with its partition keys and the given types."""
    if data is not None and data.num_rows != rows:
        raise DataError(f"{file.name} is damaged: it has {data.num_rows} rows instead of {rows}")
    stored = {} if data is None else arrays.columns_of(data)
    for key, value in file.partitions.items():
        if key not in stored and value is not None and schema.get_field_index(key) >= 0:
            stored[key] = pa.repeat(pa.scalar(value).cast(file.key_type(key)), rows)
    return to_batch(stored, rows, schema, file.name, ADVICE)
