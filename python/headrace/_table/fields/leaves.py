"""A leaf is a column, or a member of a struct, that gets one field."""

from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields.field import Axes, Field
from headrace._fields.sparse import Dense
from headrace._table import categories, sparse
from headrace._table.storage import Path, Storage
from headrace._table.values import arrays
from headrace._table.values.json_type import JSON

NOT_ONE_TYPE = "it holds JSON values of more than one type; use map to make a column of one type"


class Leaf(NamedTuple):
    path: Path
    kind: pa.DataType  # of the values inside any lists
    is_dictionary: bool
    layers: tuple[pa.DataType, ...]  # from its own type inwards

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_json(self) -> bool:
        return any(isinstance(kind, type(JSON)) for kind in self.layers)


def time_type_of(kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if pa.types.is_date32(kind) else "M8[ms]")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    is_span = pa.types.is_duration(kind) or pa.types.is_time(kind)
    return np.dtype(f"m8[{kind.unit}]") if is_span else None


def number_type(kind: pa.DataType) -> str | None:
    """The name of the values' default type in a batch, if they are numbers."""
    if pa.types.is_decimal(kind):
        return "float64" if kind.scale else "int64"
    if time_type_of(kind):
        return f"int{kind.bit_width}"
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()).name if is_plain else None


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


def prefixes(path: Path) -> list[str]:
    """The names of the column, and of each member on the way."""
    return [".".join(path[:depth]) for depth in range(1, len(path) + 1)]


def names_in(schema: pa.Schema) -> set[str]:
    """The names of the columns, and of their members at any depth."""
    return {*schema.names, *(name for leaf in all_leaves(schema) for name in prefixes(leaf.path))}


def _first_lengths(values: pa.Array, members: Path) -> tuple[int, ...]:
    """The lengths of the first list that is not empty, and of the first lists inside it."""
    if isinstance(values.type, pa.BaseExtensionType):
        return _first_lengths(values.storage, members)
    if arrays.is_list(values.type):
        first = next((each.values for each in values if each.is_valid and len(each)), None)
        return () if first is None else (len(first), *_first_lengths(first, members))
    return _first_lengths(values.field(members[0]), members[1:]) if members else ()


def axes_of(leaf: Leaf, storage: Storage) -> Axes | None:
    """Reads the first chunk, unless the type gives the shape."""
    lists = [kind for kind in leaf.layers if arrays.is_list(kind)]
    if not (lists and number_type(leaf.layers[-1])):
        return None
    if isinstance(tensor := leaf.layers[-3:][0], pa.FixedShapeTensorType):
        if tensor.permutation not in (None, sorted(tensor.permutation or ())):
            raise DataError("its tensors are stored with their axes permuted")
        return Axes(tuple(tensor.shape), is_flat=True)
    shape = tuple(getattr(kind, "list_size", 1) for kind in lists)
    if not all(map(pa.types.is_fixed_size_list, lists)):
        chunks = (chunk.column(0) for chunk in storage.chunks(leaf.path[:1]))
        found = (_first_lengths(chunk, leaf.path[1:])[-len(lists) :] for chunk in chunks)
        shape = next((each for each in found if len(each) == len(lists)), shape)
    return Axes(shape, is_flat=False)


def whole_column(schema: pa.Schema, name: str) -> Leaf:
    return next(_leaves_of(schema.field(name).type, (name,), {name}))


def matrix_width(leaf: Leaf, storage: Storage | None) -> int | None:
    """If the type does not give the width, the first row does; without a storage it is None."""
    if width := sparse.width_of(leaf.layers[0]):
        return width
    lists = [kind for kind in leaf.layers if arrays.is_list(kind)]
    shapes = [kind.shape for kind in leaf.layers if isinstance(kind, pa.FixedShapeTensorType)]
    values = leaf.layers[-1]
    is_flat = len(lists) == 1 and all(len(shape) == 1 for shape in shapes)
    if not (is_flat and number_type(values)) or time_type_of(values) or leaf.is_dictionary:
        raise DataError(f"it holds {leaf.layers[0]}, and no sparse rows or lists of numbers")
    if pa.types.is_fixed_size_list(lists[0]):
        return int(lists[0].list_size)
    axes = axes_of(leaf, storage) if storage is not None else None
    return axes.shape[0] if axes else None


def check_inputs(schema: pa.Schema, field: Field) -> None:
    for name in field._inputs:
        kind = schema.field(name).type
        stored = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
        is_number = bool(number_type(stored) or pa.types.is_null(stored))
        field._check_input(name, kind, holds_numbers=is_number and not time_type_of(stored))


def field_of(leaf: Leaf, fields: Mapping[str, Field]) -> Field:
    """The leaf's own field, or one that it inherits from a struct, or else the default."""
    if leaf.name in fields:
        return fields[leaf.name]
    for name in reversed(prefixes(leaf.path)):
        if name in fields and fields[name]._on_structs == "members" and number_type(leaf.kind):
            return fields[name]
    return Dense() if sparse.is_matrix(leaf.layers[0]) else Field()
