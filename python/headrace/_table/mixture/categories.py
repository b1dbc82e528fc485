"""Gives the sources of a mixture one set of categories for each column of codes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from headrace._errors import DataError
from headrace._fields.codes import Codes
from headrace._fields.field import Field
from headrace._fields.pad import Pad
from headrace._table import class_names
from headrace._table.fields import codes, leaves
from headrace._table.table import Table

_ADVICE = "give it the same headrace.Codes, with the categories, in each source"


def _has_codes(table: Table, leaf: leaves.Leaf) -> bool:
    field = table._fields.get(leaf.name)
    if field and field._codes:
        return True
    if leaf.is_dictionary:
        return field is None or isinstance(field, Pad)
    return pa.types.is_integer(leaf.kind) and class_names.find(table.schema, leaf.path) is not None


def _columns_of(table: Table) -> dict[str, bool]:
    """Whether each column or member has codes."""
    found = leaves.all_leaves(table.schema)
    return {leaf.name: _has_codes(table, leaf) for leaf in found if not leaf.is_json}


def _are_alike(a: Table, b: Table) -> bool:
    return not (a._fields or b._fields) and a.schema.equals(b.schema, check_metadata=True)


def _by_code(table: Table, column: str) -> dict[int, Any]:
    found = table.categories(column)
    pairs = found.items() if isinstance(found, dict) else enumerate(found)
    # A dict finds a NaN only if it is the very same object.
    return {code: math.nan if each != each else each for code, each in pairs if each is not None}


def _merged(tables: Mapping[str, Table], column: str) -> dict[int, Any] | str:
    """The value of each code in any source; or the name of a source that contradicts the others."""
    values: dict[int, Any] = {}
    known: dict[Any, int] = {}
    for name, table in tables.items():
        for code, value in _by_code(table, column).items():
            values[code] = value
            if known.setdefault(value, code) != code or len(known) != len(values):
                return name
    return values


def _codes_in(table: Table, column: str) -> Codes:
    return table._fields.get(column, Field())._codes or Codes()


def _with_categories(table: Table, column: str, values: Mapping[Any, int]) -> Table | None:
    """None if the column's field cannot take them."""
    field, old = table._fields.get(column), _codes_in(table, column)
    if old.categories is not None or not (field is None or isinstance(field, Codes | Pad)):
        return None
    new = Codes(values, old.unknown)
    return table.with_fields(
        **{column: dataclasses.replace(field, of=new) if isinstance(field, Pad) else new}
    )


def _recoded(tables: Mapping[str, Table], column: str) -> dict[str, Table]:
    if not isinstance(contradicting := _merged(tables, column), str):
        return {}
    joined: dict[Any, int] = {}
    recoded = {}
    for name in sorted(tables):  # so that the codes do not depend on the order of the dict
        # Each source gets only its own values, or the work would be quadratic in their number.
        values = _by_code(tables[name], column).values()
        own = {value: joined.setdefault(value, len(joined)) for value in values}
        if (changed := _with_categories(tables[name], column, own)) is None:
            raise DataError(
                f"column {column!r}: the codes of source {contradicting!r} mean other values than "
                f"those of an earlier source; {_ADVICE}"
            )
        recoded[name] = changed
    return recoded


def shared(tables: Mapping[str, Table]) -> dict[str, Table]:
    """The tables, with fields under which a code means the same value in each of them."""
    tables, first = dict(tables), next(iter(tables.values()))
    usual = _columns_of(first)
    columns = {
        name: usual if _are_alike(table, first) else _columns_of(table)
        for name, table in tables.items()
    }
    coded = {column: name for name, own in columns.items() for column, has in own.items() if has}
    for column, with_codes in coded.items():
        having = {name: tables[name] for name, own in columns.items() if column in own}
        for name in (name for name in having if not columns[name][column]):
            raise DataError(
                f"column {column!r} has codes in source {with_codes!r}, and plain values in source "
                f"{name!r}; {_ADVICE}"
            )
        tables |= _recoded(having, column)
    return tables


def of_column(tables: Mapping[str, Table], column: str) -> list[Any] | dict[int, Any]:
    """As Table.categories, for tables that `shared` has returned."""
    found = [table.categories(column) for table in tables.values()]
    if all(each == found[0] for each in found):
        return found[0]  # type: ignore[no-any-return]
    values = _merged(tables, column)
    if isinstance(values, str):
        raise DataError(f"column {column!r} has no codes, and its values differ between sources")
    return codes._indexed(values)
