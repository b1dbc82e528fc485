"""The fields that a table has been given, by the names of its columns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._fields.classes import Field, Json, Stack, Values
from headrace._fields.image import Image
from headrace._table import codes, describe, json_type
from headrace._table.storage import Storage

MOST_LISTED = 50


def no_such_column(schema: pa.Schema, name: str) -> ValueError:
    column = str(name).partition(".")[0]
    if schema.get_field_index(column) >= 0 and schema.field(column).type == json_type.JSON:
        return ValueError(f"column {column!r} has no member for {name!r}: {json_type.ADVICE}")
    rest = f" and {len(schema) - MOST_LISTED:,} more" if len(schema) > MOST_LISTED else ""
    return ValueError(f"the table has no column {name!r}, but {schema.names[:MOST_LISTED]}{rest}")


def _holds_structs(name: str) -> ValueError:
    return ValueError(f"column {name!r} holds structs; name a member, as '{name}.member'")


def _columns_with(schema: pa.Schema, names: Iterable[str]) -> pa.Schema:
    """Those that the names may be, or be members of. A wide table's others cost no time."""
    parts = (name.split(".") for name in names)
    prefixes = {".".join(part[:end]) for part in parts for end in range(1, len(part) + 1)}
    return pa.schema(schema.field(n) for n in prefixes if schema.get_field_index(n) >= 0)


def _leaf(schema: pa.Schema, name: str) -> describe.Leaf:
    columns = _columns_with(schema, [name])
    for leaf in describe.all_leaves(columns):
        if leaf.name == name:
            return leaf
    if name in describe.names_in(columns):
        raise _holds_structs(name)
    raise no_such_column(schema, name)


def _stacks_in(fields: Mapping[str, Field]) -> dict[str, Stack]:
    return {name: field for name, field in fields.items() if isinstance(field, Stack)}


def _check_stored(schema: pa.Schema, names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str) or schema.get_field_index(name) < 0:
            raise no_such_column(schema, name)


def changed(
    schema: pa.Schema, fields: Mapping[str, Field], changes: Mapping[str, Field | None]
) -> dict[str, Field]:
    columns = _columns_with(schema, changes)
    names, leaves = describe.names_in(columns), {leaf.name for leaf in describe.all_leaves(columns)}
    for name, field in changes.items():
        if not isinstance(field, Field | None):
            raise TypeError(f"{name} should be a field such as headrace.Pad, but got {field!r}")
        if isinstance(field, Stack):
            _check_stored(schema, field.columns)
            describe.check_stack(schema, field)
            if name in names and schema.get_field_index(name) < 0:
                raise ValueError(f"{name!r} is a member of a struct; give the Stack another name")
        elif name not in names:
            if field is not None or name not in fields:
                raise no_such_column(schema, name)
        elif name not in leaves and not isinstance(field, Values | Json | Image | None):
            raise _holds_structs(name)
    return {name: field for name, field in {**fields, **changes}.items() if field is not None}


def columns_for(schema: pa.Schema, fields: Mapping[str, Field], names: Sequence[str]) -> list[str]:
    """The stored columns from which a batch gets those names."""
    stacks = _stacks_in(fields)
    found = [n for name in names for n in (stacks[name].columns if name in stacks else [name])]
    _check_stored(schema, found)
    return found if stacks.keys().isdisjoint(names) else list(dict.fromkeys(found))


def kept(
    schema: pa.Schema, fields: Mapping[str, Field], selected: Sequence[str] | None = None
) -> dict[str, Field]:
    """Those that still apply to a table with this schema.

    Args:
        selected: The names that `columns_for` was given, if it chose the schema's columns.
    """
    if not fields:
        return {}
    stored = set(schema.names)
    names = stored | describe.names_in(_columns_with(schema, fields.keys() - stored))
    chosen = None if selected is None else set(selected)
    stacks = {
        name: stack
        for name, stack in _stacks_in(fields).items()
        if stored.issuperset(stack.columns) and (chosen is None or name in chosen)
    }
    own = {n: field for n, field in fields.items() if n in names and not isinstance(field, Stack)}
    if chosen is not None:
        # A stacked column is in a batch just if it has a field.
        for name in (name for stack in stacks.values() for name in stack.columns):
            if name in chosen:
                own.setdefault(name, Values())
            else:
                own.pop(name, None)
    return own | stacks


def categories(storage: Storage, fields: Mapping[str, Field], name: str) -> Any:
    """A list, or a dict if the codes do not suit one."""
    if not isinstance(name, str):
        raise no_such_column(storage.schema, name)
    leaf = _leaf(storage.schema, name)
    if leaf.is_json:
        raise DataError(f"column {name!r}: {describe.NOT_ONE_TYPE}")
    return codes.by_code(storage, leaf.path, leaf.kind, describe.codes_in(fields.get(name)))
