"""Finding a column's categories: its dictionaries' values as they come, or its values sorted."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from headrace._errors import DataError
from headrace._table import arrays


def leaf_type(kind: pa.DataType, members: Sequence[str]) -> tuple[pa.DataType, bool]:
    """The type of the values that a path leads to, and whether they are a dictionary's."""
    is_dictionary = False
    while True:
        if isinstance(kind, pa.BaseExtensionType):
            kind = kind.storage_type
        elif pa.types.is_dictionary(kind):
            kind, is_dictionary = kind.value_type, True
        elif arrays.is_list(kind):
            kind, is_dictionary = arrays.element_type(kind), False
        elif pa.types.is_struct(kind) and members:
            kind, is_dictionary, members = kind.field(members[0]).type, False, members[1:]
        else:
            return arrays.without_views(kind), is_dictionary


def _leaves(array: pa.Array, members: Sequence[str]) -> pa.Array:
    while True:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(kind):
            array = array.dictionary
        elif pa.types.is_map(kind):
            array = array.view(pa.list_(kind.field(0))).flatten()
        elif arrays.is_list(kind):
            array = array.flatten()
        elif members:
            array, members = array.flatten()[kind.get_field_index(members[0])], members[1:]
        else:
            return array


def merge(parts: Iterable[pa.Array], kind: pa.DataType, *, is_dictionary: bool) -> pa.Array:
    found, waiting = pa.array([], kind), []
    try:
        for part in parts:
            waiting.append(part.cast(kind).drop_null().unique())
            if sum(map(len, waiting)) > len(found):
                found, waiting = pa.concat_arrays([found, *waiting]).unique(), []
        found = pa.concat_arrays([found, *waiting]).unique()
        return found if is_dictionary else found.take(pc.sort_indices(found))
    except pa.ArrowNotImplementedError:
        raise DataError(f"values of the type {kind} cannot be categories") from None


def scan(columns: Iterable[pa.Array], kind: pa.DataType, members: Sequence[str]) -> pa.Array:
    leaf, is_dictionary = leaf_type(kind, members)
    return merge(
        (_leaves(column, members) for column in columns), leaf, is_dictionary=is_dictionary
    )
