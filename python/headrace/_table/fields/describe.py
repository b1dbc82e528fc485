"""Compiles a table's fields into the options that the C library takes for each column."""

import collections
import datetime
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.codes import Codes
from headrace._fields.field import Axes, Compiled, Field, Finisher
from headrace._fields.values import Json
from headrace._table import flat, sparse, upright
from headrace._table.fields import leaves, objects
from headrace._table.fields.codes import encoding
from headrace._table.fields.leaves import Leaf, number_type, prefixes, time_type_of
from headrace._table.storage import Storage
from headrace._table.values import arrays

DECODE, AS_STORED = 2, 32  # in enum hr_field_flags


def _ticks(value: Any, kind: pa.DataType) -> int:
    """A time as a count of the column's units."""
    try:
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return int(pa.scalar(value, kind).value)
        stored = np.array(value, time_type_of(kind))
        given = (
            stored if isinstance(value, int | np.integer) else np.array(value, stored.dtype.char)
        )
        if not np.isnat(given) and stored.astype(given.dtype) != given:
            raise OverflowError  # NumPy wraps around silently
        return int(stored.astype(np.int64))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise DataError(f"cannot pad or fill {kind} with {value!r}") from None


def _shape_tensors(kind: pa.FixedShapeTensorType, inner: Finisher | None, flat: Any) -> Any:
    shaped = (inner(flat) if inner else flat).reshape((*flat.shape[:-1], *kind.shape))
    if kind.permutation is None:
        return shaped
    outer = flat.ndim - 1
    axes = (*range(outer), *(outer + axis for axis in kind.permutation))
    return shaped.transpose(axes) if isinstance(shaped, np.ndarray) else shaped.permute(axes)


class LeafColumn:
    """Implements the protocol `Column`."""

    def __init__(
        self, leaf: Leaf, storage: Storage, fields: Mapping[str, Field], output: str
    ) -> None:
        self._leaf, self._storage = leaf, storage
        self.name, self.fields, self.output = leaf.name, fields, output

    def is_upright_by_default(self, name: str) -> bool:
        schema = self._storage.schema
        path = (name,) if schema.get_field_index(name) >= 0 else tuple(name.split("."))
        return upright.is_marked(schema, self._leaf.path if name == self.name else path)

    def axes(self) -> Axes | None:
        return leaves.axes_of(self._leaf, self._storage)

    def matrix_width(self, name: str | None, *, may_read: bool) -> int | None:
        leaf = self._leaf if name is None else leaves.whole_column(self._storage.schema, name)
        return leaves.matrix_width(leaf, self._storage if may_read else None)

    def check_padded_axis(self, axis: int) -> None:
        layers = self._leaf.layers
        for at, kind in enumerate(layers):
            if isinstance(kind, pa.FixedShapeTensorType) and len(kind.shape) > 1:
                outer = sum(map(arrays.is_list, layers[:at]))
                if not 0 <= axis < outer:
                    raise DataError(
                        f"its tensors have the fixed shape {kind.shape}, so only the lists around "
                        "them can be padded, by an axis that is not negative"
                    )

    def _refuse_sparse_rows(self) -> None:
        if sparse.width_of(self._leaf.kind):
            raise DataError("it holds sparse rows, whose fields are Dense, Sparse and Ranks")

    def as_text(self) -> dict[str, Any]:
        self._refuse_sparse_rows()
        if number_type(self._leaf.kind):
            raise DataError(f"it holds {self._leaf.kind}, and no JSON text")
        return {"flags": DECODE} if self._leaf.is_dictionary else {}

    def as_values(
        self, *, codes: Any = None, dtype: Any = None, fill: Any = None, padding: Any = None
    ) -> Compiled:
        self._refuse_sparse_rows()
        leaf, kind = self._leaf, self._leaf.kind
        if leaf.is_json:
            if codes or any(option is not None for option in (dtype, fill, padding)):
                raise DataError(leaves.NOT_ONE_TYPE)
            return Json()._compile(self)
        options: dict[str, Any] = {"flags": DECODE} if leaf.is_dictionary else {}
        name = "int64" if pa.types.is_null(kind) else number_type(kind)
        time_type, finisher = time_type_of(kind), None
        if codes or (leaf.is_dictionary and codes is None):
            options, fill = encoding(self._storage, leaf.path, kind, codes or Codes())
            name, time_type = "int64", None
        if dtype is not None:
            name, time_type = dtypes.name_of(dtype), None
            options["type"] = dtypes.hr_type(name, self.output)
        elif time_type and self.output != "arrow":
            name, options["type"] = "int64", _core.TYPES["int64"]
            if self.output == "numpy":
                finisher = functools.partial(np.ndarray.view, dtype=time_type)
        for option, value in (("fill", fill), ("padding", padding)):
            if value is None:
                continue
            if name is None:
                raise DataError(
                    f"it holds {kind}, and no numbers; use map to decode or tokenise its values, "
                    "or hr.Codes to number them"
                )
            options[option] = dtypes.bytes_of(_ticks(value, kind) if time_type else value, name)
        tensor = self._tensor_type(is_padded=padding is not None)
        if tensor is not None and name and ("type" in options or not pa.types.is_null(kind)):
            finisher = functools.partial(_shape_tensors, tensor, finisher)
        return Compiled(options, finisher)

    def _tensor_type(self, *, is_padded: bool) -> pa.FixedShapeTensorType | None:
        """The type of the innermost lists, if they are tensors and are not the padded ones."""
        layers = self._leaf.layers
        lists = [at for at, kind in enumerate(layers) if arrays.is_list(kind)]
        kind = layers[lists[-1] - 1] if len(lists) > is_padded else None
        return kind if isinstance(kind, pa.FixedShapeTensorType) else None


def _check_names(all_leaves: list[Leaf], names: set[str], fields: Mapping[str, Field]) -> None:
    if unfit := sorted(name for name in names if "\0" in name):
        raise DataError(f"column {unfit[0]!r} has a NUL in its name; select the other columns")
    for name, count in collections.Counter(leaf.name for leaf in all_leaves).items():
        if count > 1:
            raise DataError(
                f"there are {count} columns or members named {name!r}; rename them, "
                "or select the other columns"
            )
    new = [(name,) for name, field in fields.items() if field._inputs]
    for path in [*new, *(leaf.path for leaf in all_leaves)]:
        for what, name in fields.get(".".join(path), Field())._added.items():
            added = ".".join((*path[:-1], name))
            if added in names:
                raise DataError(
                    f"cannot add the {what} {added!r}: the batch has such a column. Give the field "
                    f"of {'.'.join(path)!r} another name in {what}=, or None"
                )
            names.add(added)


def _as_dicts(schema: pa.Schema, all_leaves: list[Leaf], fields: Mapping[str, Field]) -> set[str]:
    """The names of the columns and members whose structs each come as a dict."""
    asked = {name for name, field in fields.items() if field._on_structs == "dicts"}
    with_fields = {name for name in fields if name not in asked}
    for leaf in all_leaves:
        names = prefixes(leaf.path)
        has_own = leaf.name in fields and not (leaf.is_json and leaf.name in asked)
        if has_own or any(name in fields and name not in asked for name in names):
            with_fields.update(names)
    return {
        ".".join(path)
        for column in schema
        for path in objects.as_dicts(column.type, (column.name,), asked, with_fields)
    }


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
    all_leaves = leaves.all_leaves(
        schema, {n for n, f in fields.items() if f._on_structs == "whole"}
    )
    _check_names(all_leaves, leaves.names_in(schema) | new.keys(), fields)
    as_dicts = set() if output == "arrow" else _as_dicts(schema, all_leaves, fields)
    described = [{"path": name, "flags": AS_STORED} for name in as_dicts]
    finishers: dict[str | None, Finisher] = {}
    # A new column has no stored values, so its leaf has the null type.
    for leaf in [*(Leaf((name,), pa.null(), False, (pa.null(),)) for name in new), *all_leaves]:
        try:
            if as_dicts.isdisjoint(prefixes(leaf.path)):
                field = leaves.field_of(leaf, fields)
                leaves.check_inputs(storage.schema, field)
                options, finisher = field._compile(LeafColumn(leaf, storage, fields, output))
            else:
                options, finisher = (
                    {},
                    objects.finisher(leaf.name, leaf.layers, is_json=leaf.is_json),
                )
        except ValueError as error:
            raise DataError(f"column {leaf.name!r}: {error}") from error.__cause__
        if options or leaf.name in inputs:
            described.append({"path": leaf.name, **options})
        if finisher:
            finishers[leaf.name] = finisher
    if output == "arrow" and (paths := {leaf.path for leaf in all_leaves if leaf.is_json}):
        finishers[None] = functools.partial(objects.with_json_types, paths)
    elif output != "arrow":
        finishers |= flat.finishers(schema, fields)
    return tuple(described), finishers
