"""The names of the classes in a column of integers, kept in the metadata of its Arrow field."""

import json
from collections.abc import Mapping

import pyarrow as pa

_KEY = b"headrace.class_names"


def attached(field: pa.Field, names: Mapping[tuple[str, ...], list[str]]) -> pa.Field:
    """names: by the path of members within the column, which is empty for the column itself."""
    return field.with_metadata({**(field.metadata or {}), _KEY: json.dumps(list(names.items()))})


def of_column(field: pa.Field) -> dict[tuple[str, ...], list[str]]:
    return {
        tuple(path): names for path, names in json.loads((field.metadata or {}).get(_KEY, "[]"))
    }


def find(schema: pa.Schema, path: tuple[str, ...]) -> list[str] | None:
    return of_column(schema.field(path[0])).get(path[1:])


def differ(a: pa.Field, b: pa.Field) -> bool:
    ours, theirs = of_column(a), of_column(b)
    return any(ours[path] != theirs[path] for path in ours.keys() & theirs.keys())
