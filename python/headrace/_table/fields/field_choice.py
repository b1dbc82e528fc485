"""The fields that a table has been given, by the names of its columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._fields.field import Field
from headrace._fields.sparse import Dense
from headrace._fields.values import Values
from headrace._table import sparse, var
from headrace._table.fields import codes
from headrace._table.fields.leaves import NOT_ONE_TYPE, all_leaves, check_inputs, names_in
from headrace._table.storage import Storage
from headrace._table.values import json_type

MOST_LISTED = 50


def no_such_column(schema: pa.Schema, name: str) -> ValueError:
    column = str(name).partition(".")[0]
    if schema.get_field_index(column) >= 0 and schema.field(column).type == json_type.JSON:
        return ValueError(f"column {column!r} has no member for {name!r}: {json_type.ADVICE}")
    rest = f" and {len(schema) - MOST_LISTED:,} more" if len(schema) > MOST_LISTED else ""
    return ValueError(
        f"the table has no column {name!r}; it has {schema.names[:MOST_LISTED]}{rest}"
    )


def _holds_structs(name: str) -> ValueError:
    return ValueError(f"column {name!r} holds structs; name a member, as '{name}.member'")


def _columns_with(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """Only the columns that the names may refer to, so that a wide table is not slow."""
    parts = (name.split(".") for name in names)
    prefixes = {".".join(part[:end]) for part in parts for end in range(1, len(part) + 1)}
    return pa.schema(schema.field(n) for n in prefixes if schema.get_field_index(n) >= 0)


def _inputs_of(fields: Mapping[str, Field]) -> dict[str, tuple[str, ...]]:
    """The inputs of each field that makes a new column."""
    return {name: field._inputs for name, field in fields.items() if field._inputs}


def _check_stored(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str) or schema.get_field_index(name) < 0:
            raise no_such_column(schema, name)


def changed(
    schema: pa.Schema,
    fields: Mapping[str, Field],
    changes: Mapping[str, Field | None],
    genes: bytes | None,
) -> dict[str, Field]:
    """`genes` is the table's packed var."""
    columns = _columns_with(schema, changes)
    names, leaves = names_in(columns), {leaf.name for leaf in all_leaves(columns)}
    for name, field in changes.items():
        if not isinstance(field, Field | None):
            raise TypeError(f"{name} should be a field such as headrace.Pad, but got {field!r}")
        if field and field._inputs:
            _check_stored(schema, field._inputs)
            check_inputs(schema, field)
            if name in names and schema.get_field_index(name) < 0:
                kind = type(field).__name__
                raise ValueError(f"{name!r} is a member of a struct; give the {kind} another name")
        elif name not in names:
            if field is not None or name not in fields:
                raise no_such_column(schema, name)
        elif name not in leaves and field and not field._on_structs:
            raise _holds_structs(name)

    def gene_names() -> list[Any] | None:
        return var.unpack(genes).index.tolist() if genes else None

    new = {name: field and field._for_genes(gene_names) for name, field in changes.items()}
    return {name: field for name, field in {**fields, **new}.items() if field is not None}


def columns_for(schema: pa.Schema, fields: Mapping[str, Field], names: Sequence[str]) -> list[str]:
    """The stored columns from which a batch gets those names."""
    inputs = _inputs_of(fields)
    found = [n for name in names for n in inputs.get(name, [name])]
    _check_stored(schema, found)
    return found if inputs.keys().isdisjoint(names) else list(dict.fromkeys(found))


def kept(
    schema: pa.Schema, fields: Mapping[str, Field], selected: Sequence[str] | None = None
) -> dict[str, Field]:
    """The fields that still apply to a table with this schema.

    Args:
        selected: The names that `columns_for` was given, if it chose the schema's columns.
    """
    if not fields:
        return {}
    stored = set(schema.names)
    names = stored | names_in(_columns_with(schema, fields.keys() - stored))
    chosen = None if selected is None else set(selected)
    new = {
        name: fields[name]
        for name, inputs in _inputs_of(fields).items()
        if stored.issuperset(inputs) and (chosen is None or name in chosen)
    }
    own = {name: field for name, field in fields.items() if name in names and not field._inputs}
    if chosen is not None:
        # A column that is an input stays in the batch only if it has a field of its own.
        for name in (name for field in new.values() for name in field._inputs):
            if name in chosen:
                is_matrix = sparse.is_matrix(schema.field(name).type)
                own.setdefault(name, Dense() if is_matrix else Values())
            else:
                own.pop(name, None)
    return own | new


def categories(storage: Storage, fields: Mapping[str, Field], name: str) -> Any:
    """The value of each code: a list, or a dict if the codes are negative or far apart."""
    columns = _columns_with(storage.schema, [name] if isinstance(name, str) else [])
    leaf = next((leaf for leaf in all_leaves(columns) if leaf.name == name), None)
    if leaf is None:
        is_struct = len(columns) and name in names_in(columns)
        raise _holds_structs(name) if is_struct else no_such_column(storage.schema, name)
    if leaf.is_json:
        raise DataError(f"column {name!r}: {NOT_ONE_TYPE}")
    return codes.by_code(storage, leaf.path, leaf.kind, fields.get(name, Field())._codes)
