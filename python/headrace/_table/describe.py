"""Compiles a table's fields into the options that the C library takes for each column."""

import collections
import contextlib
import functools
from collections.abc import Container, Iterator, Mapping
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields.codes import Codes
from headrace._fields.field import Field, Finisher
from headrace._fields.sparse import Dense
from headrace._table import categories, objects, sparse
from headrace._table.leaves import Leaf, LeafColumn, holds_plain_numbers, number_type
from headrace._table.storage import Path, Storage

AS_STORED = 32  # in enum hr_field_flags


def _leaves_of(kind: pa.DataType, path: Path, whole: Container[str] = ()) -> Iterator[Leaf]:
    """Structs that are named in `whole` count as leaves."""
    layers = tuple(categories.layers(kind))
    if sparse.width_of(kind) or ".".join(path) in whole:
        yield Leaf(path, kind, False, layers)
    elif pa.types.is_struct(layers[-1]) and len(path) < _core.MAX_NESTING:
        for member in layers[-1]:
            yield from _leaves_of(member.type, (*path, member.name), whole)
    else:
        yield Leaf(path, *categories.leaf_type(kind, ()), layers)


def all_leaves(schema: pa.Schema, whole: Container[str] = ()) -> list[Leaf]:
    return [leaf for column in schema for leaf in _leaves_of(column.type, (column.name,), whole)]


def _prefixes(path: Path) -> list[str]:
    """The names of the column, and of each member on the way."""
    return [".".join(path[:depth]) for depth in range(1, len(path) + 1)]


def names_in(schema: pa.Schema) -> set[str]:
    """The names of the columns, and of their members at any depth."""
    return {*schema.names, *(name for leaf in all_leaves(schema) for name in _prefixes(leaf.path))}


def codes_in(field: Field | None) -> Codes | None:
    return field._codes if field else None


def check_inputs(schema: pa.Schema, field: Field) -> None:
    for name in field._inputs:
        kind = schema.field(name).type
        field._check_input(name, kind, holds_numbers=holds_plain_numbers(kind))


def field_of(leaf: Leaf, fields: Mapping[str, Field]) -> Field:
    """The leaf's own field, or one that it inherits from a struct, or else the default."""
    if leaf.name in fields:
        return fields[leaf.name]
    for name in reversed(_prefixes(leaf.path)):
        if name in fields and fields[name]._on_structs == "members" and number_type(leaf.kind):
            return fields[name]
    return Dense() if sparse.width_of(leaf.kind) else Field()


def _check_names(leaves: list[Leaf], names: set[str], fields: Mapping[str, Field]) -> None:
    if unfit := sorted(name for name in names if "\0" in name):
        raise DataError(f"column {unfit[0]!r} has a NUL in its name; select the other columns")
    for name, count in collections.Counter(leaf.name for leaf in leaves).items():
        if count > 1:
            raise DataError(
                f"there are {count} columns or members named {name!r}; rename them, "
                "or select the other columns"
            )
    for leaf in leaves:
        if (field := fields.get(leaf.name)) and field._mask is not None:
            mask = ".".join((*leaf.path[:-1], field._mask))
            if mask in names:
                raise DataError(f"cannot add the mask {mask!r}: the batch has such a column")
            names.add(mask)


def _as_dicts(schema: pa.Schema, leaves: list[Leaf], fields: Mapping[str, Field]) -> set[str]:
    """The names of the columns and members whose structs each come as a dict."""
    asked = {name for name, field in fields.items() if field._on_structs == "dicts"}
    with_fields = {name for name in fields if name not in asked}
    for leaf in leaves:
        names = _prefixes(leaf.path)
        has_own = leaf.name in fields and not (leaf.is_json and leaf.name in asked)
        if has_own or any(name in fields and name not in asked for name in names):
            with_fields.update(names)
    return {
        ".".join(path)
        for column in schema
        for path in objects.as_dicts(column.type, (column.name,), asked, with_fields)
    }


@contextlib.contextmanager
def _naming(column: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"column {column!r}: {error}") from error.__cause__


def describe(
    storage: Storage, fields: Mapping[str, Field], output: str
) -> tuple[tuple[dict[str, Any], ...], dict[str | None, Finisher]]:
    """The options, and the finishers by the names of leaves. None names the whole batch."""
    new = {name: field for name, field in fields.items() if field._inputs}
    inputs = {name for field in new.values() for name in field._inputs}
    schema = pa.schema(
        column
        for column in storage.schema
        if column.name not in new and (column.name in fields or column.name not in inputs)
    )
    leaves = all_leaves(schema, {n for n, f in fields.items() if f._on_structs == "whole"})
    _check_names(leaves, names_in(schema) | new.keys(), fields)
    as_dicts = set() if output == "arrow" else _as_dicts(schema, leaves, fields)
    described = [{"path": name, "flags": AS_STORED} for name in as_dicts]
    finishers: dict[str | None, Finisher] = {}
    # A new column has no stored values, so its leaf has the null type.
    for leaf in [*(Leaf((name,), pa.null(), False, (pa.null(),)) for name in new), *leaves]:
        with _naming(leaf.name):
            if as_dicts.isdisjoint(_prefixes(leaf.path)):
                field = field_of(leaf, fields)
                check_inputs(storage.schema, field)
                options, finisher = field._compile(LeafColumn(leaf, storage, output))
            else:
                options, finisher = {}, objects.finisher(leaf.name, leaf.layers)
        if options or leaf.name in inputs:
            described.append({"path": leaf.name, **options})
        if finisher:
            finishers[leaf.name] = finisher
    if output == "arrow" and (paths := {leaf.path for leaf in leaves if leaf.is_json}):
        finishers[None] = functools.partial(objects.with_json_types, paths)
    return tuple(described), finishers
