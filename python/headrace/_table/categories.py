"""Finds a column's categories: dictionary values in order of appearance, or other values sorted."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._order.row_values import spans
from headrace._table.base import Exported
from headrace._table.values import arrays


def layers(kind: pa.DataType) -> Iterator[pa.DataType]:
    """A type, and what is within it, down through extensions, dictionaries and lists."""
    while True:
        yield kind
        if isinstance(kind, pa.BaseExtensionType):
            kind = kind.storage_type
        elif pa.types.is_dictionary(kind):
            kind = kind.value_type
        elif arrays.is_list(kind):
            kind = arrays.element_type(kind)
        else:
            return


def leaf_type(kind: pa.DataType, members: Sequence[str]) -> tuple[pa.DataType, bool]:
    """The type of the values that a path leads to, and whether they are a dictionary's."""
    *outer, inner = (each for each in layers(kind) if not isinstance(each, pa.BaseExtensionType))
    if members and pa.types.is_struct(inner):
        return leaf_type(inner.field(members[0]).type, members[1:])
    return arrays.without_views(inner), any(map(pa.types.is_dictionary, outer[-1:]))


def _find(
    chunks: Iterable[pa.Array], kind: pa.DataType, members: Sequence[str], keep_order: bool
) -> pa.Array:
    leaf, inner, indices = leaf_type(kind, members)[0], kind, []
    for name in members:
        *_, struct = layers(inner)
        indices.append(struct.get_field_index(name))
        inner = struct.field(name).type
    with contextlib.suppress(pa.ArrowNotImplementedError):  # a part that cannot be cast
        if found := _core.find_categories(chunks, kind.__arrow_c_schema__(), indices, keep_order):
            return pa.array(Exported(*found)).cast(leaf)
    raise DataError(f"values of the type {leaf} cannot be categories")


def merge(parts: Iterable[pa.Array], kind: pa.DataType, *, is_dictionary: bool) -> pa.Array:
    """The categories of a whole, from those of its parts."""
    wide = pa.float32() if pa.types.is_float16(kind) else kind
    if pa.types.is_decimal(kind) and kind.bit_width < 128:  # a direct cast can overflow silently
        wide = pa.decimal128(kind.precision, kind.scale)
    return _find((part.cast(wide) for part in parts), wide, (), is_dictionary).cast(kind)


def _in_pieces(column: pa.Array) -> Iterator[pa.Array]:
    return (column[span] for span in spans(len(column)))


def scan(columns: Iterable[pa.Array], kind: pa.DataType, members: Sequence[str]) -> pa.Array:
    """The categories of a column, or of a member in it. It holds one chunk at a time."""
    is_dictionary = leaf_type(kind, members)[1]
    if not is_dictionary:  # Ctrl-C is heard between pieces. Each would repeat a whole dictionary.
        columns = itertools.chain.from_iterable(map(_in_pieces, columns))
    return _find(columns, kind, members, is_dictionary)
