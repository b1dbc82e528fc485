"""Checks that the sources of a mixture agree on what Python does to a whole batch.

C checks the columns and their types.
"""

import types
from collections.abc import Mapping
from typing import Any

from headrace._errors import DataError
from headrace._table import flat, var
from headrace._table.fields.agreement import is_same
from headrace._table.fields.decoded import Decoded
from headrace._table.packing import shift_mark
from headrace._table.table import Table


def _first_difference(ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> list[Any]:
    return [key for key in {**ours, **theirs} if not is_same(ours.get(key), theirs.get(key))][:1]


def _decoded(table: Table) -> dict[str, Decoded]:
    return {name: field for name, field in table._fields.items() if isinstance(field, Decoded)}


def _fail_for_column(column: str | None, first: str, other: str) -> DataError:
    what = "a column of JSON" if column is None else f"the column {column!r}"
    return DataError(
        f"source {first!r} and source {other!r} give {what} in different forms; "
        "give it the same type and the same kind of field in each"
    )


def check_tables(tables: Mapping[str, Table]) -> None:
    shift_mark.check_same({f"source {name!r}": table.schema for name, table in tables.items()})
    var.check_same({f"source {name!r}": table._var for name, table in tables.items()})
    (first, ours), *others = tables.items()
    for name, table in others:
        if not is_same(ours._transform, table._transform):
            raise DataError(
                f"source {first!r} and source {name!r} have different transforms, and a batch "
                "mixes their rows. Use map for what differs, or use the mixture's with_transform, "
                "whose batches have the column 'source'"
            )
        if flat.is_flat(ours.schema) != flat.is_flat(table.schema):
            raise DataError(
                f"only one of source {first!r} and source {name!r} is packed with flatten=True"
            )
        for column in _first_difference(_decoded(ours), _decoded(table)):
            raise _fail_for_column(column, first, name)


def _comparable(finishers: Mapping[Any, Any]) -> dict[Any, Any]:
    """An image field finishes its column with a method, for which only the layout matters."""
    return {
        path: (each.__func__, getattr(each.__self__, "layout", None))
        if isinstance(each, types.MethodType)
        else each
        for path, each in finishers.items()
    }


def check_finishers(finishers: Mapping[str, Mapping[str | None, Any]]) -> None:
    (first, ours), *others = ((name, _comparable(each)) for name, each in finishers.items())
    for name, theirs in others:
        for column in _first_difference(ours, theirs):
            raise _fail_for_column(column, first, name)
