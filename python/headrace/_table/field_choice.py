"""The fields that a table has been given, by the names of its columns."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from headrace._fields import Field, Values
from headrace._image import Image
from headrace._table import describe
from headrace._table.storage import Storage


def no_such_column(schema: pa.Schema, name: str) -> ValueError:
    return ValueError(f"the table has no column {name!r}, but {schema.names}")


def _leaf(schema: pa.Schema, name: str) -> describe.Leaf:
    for leaf in describe.all_leaves(schema):
        if leaf.name == name:
            return leaf
    if name in describe.names_in(schema):
        raise ValueError(f"column {name!r} holds structs; name a member, as '{name}.member'")
    raise no_such_column(schema, name)


def changed(
    schema: pa.Schema, fields: Mapping[str, Field], changes: Mapping[str, Field | None]
) -> dict[str, Field]:
    for name, field in changes.items():
        if not isinstance(field, Field | None):
            raise TypeError(f"{name} should be a field such as headrace.Pad, but got {field!r}")
        if name not in describe.names_in(schema):
            raise no_such_column(schema, name)
        if not isinstance(field, Values | Image | None):
            _leaf(schema, name)
    return {name: field for name, field in {**fields, **changes}.items() if field is not None}


def kept(schema: pa.Schema, fields: Mapping[str, Field]) -> dict[str, Field]:
    """Those that still apply to a table with this schema."""
    names = describe.names_in(schema) if fields else set()
    return {name: field for name, field in fields.items() if name in names}


def categories(storage: Storage, fields: Mapping[str, Field], name: str) -> list[Any]:
    leaf = _leaf(storage.schema, name)
    codes = describe.codes_in(fields.get(name))
    if codes and codes._vocabulary is not None:
        return sorted(codes._vocabulary, key=codes._vocabulary.__getitem__)
    return list(storage.categories(leaf.path).to_pylist())
