"""The fields that a table has been given, by the names of its columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._fields import Field, Json, Values
from headrace._image import Image
from headrace._table import describe
from headrace._table.storage import Storage


def no_such_column(schema: pa.Schema, name: str) -> ValueError:
    return ValueError(f"the table has no column {name!r}, but {schema.names}")


def _holds_structs(name: str) -> ValueError:
    return ValueError(f"column {name!r} holds structs; name a member, as '{name}.member'")


def _leaf(schema: pa.Schema, name: str) -> describe.Leaf:
    if (place := schema.get_field_index(name)) >= 0:  # which spares a wide table the search
        leaves = describe.all_leaves(pa.schema([schema.field(place)]))
    else:
        leaves = describe.all_leaves(schema)
    for leaf in leaves:
        if leaf.name == name:
            return leaf
    if name in describe.names_in(schema):
        raise _holds_structs(name)
    raise no_such_column(schema, name)


def changed(
    schema: pa.Schema, fields: Mapping[str, Field], changes: Mapping[str, Field | None]
) -> dict[str, Field]:
    names = describe.names_in(schema)
    leaves = {leaf.name for leaf in describe.all_leaves(schema)}
    for name, field in changes.items():
        if not isinstance(field, Field | None):
            raise TypeError(f"{name} should be a field such as headrace.Pad, but got {field!r}")
        if name not in names:
            raise no_such_column(schema, name)
        if name not in leaves and not isinstance(field, Values | Json | Image | None):
            raise _holds_structs(name)
    return {name: field for name, field in {**fields, **changes}.items() if field is not None}


def columns_for(schema: pa.Schema, fields: Mapping[str, Field], names: Sequence[str]) -> list[str]:
    """The stored columns from which a batch gets those names."""
    stored = set(schema.names)
    for name in names:
        if name not in stored:
            raise no_such_column(schema, name)
    return list(names)


def kept(
    schema: pa.Schema, fields: Mapping[str, Field], selected: Sequence[str] | None = None
) -> dict[str, Field]:
    """Those that still apply to a table with this schema.

    Args:
        selected: The names that `columns_for` was given, if it chose the schema's columns.
    """
    names = describe.names_in(schema) if fields else set()
    return {name: field for name, field in fields.items() if name in names}


def categories(storage: Storage, fields: Mapping[str, Field], name: str) -> list[Any]:
    leaf = _leaf(storage.schema, name)
    if leaf.is_json:
        raise DataError(f"column {name!r}: {describe.NOT_ONE_TYPE}")
    codes = describe.codes_in(fields.get(name))
    if codes and codes._vocabulary is not None:
        return sorted(codes._vocabulary, key=codes._vocabulary.__getitem__)
    return list(storage.categories(leaf.path).to_pylist())
