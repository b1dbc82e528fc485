"""Finds a column's categories: dictionary values in order of appearance, or other values sorted."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._table import arrays

Mask = NDArray[np.bool_]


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


def _elements(lists: pa.Array, kept: Mask) -> tuple[pa.Array, Mask]:
    """A span of the lists' elements, and which of them are in a list that is kept."""
    if pa.types.is_fixed_size_list(lists.type):
        size = lists.type.list_size
        return lists.values.slice(lists.offset * size, len(lists) * size), kept.repeat(size)
    offsets = lists.offsets.to_numpy() if len(lists) else np.zeros(1, np.int64)
    starts = offsets[: len(lists)]
    ends = starts + lists.sizes.to_numpy() if hasattr(lists, "sizes") else offsets[1:]
    kept = kept & (ends != starts)
    starts, ends = starts[kept], ends[kept]
    first, end = (int(starts.min()), int(ends.max())) if kept.any() else (0, 0)
    if first < 0 or end > len(lists.values) or (ends < starts).any():
        raise DataError("the offset of a list is out of bounds")
    depths = np.zeros(end - first + 1, np.int32)
    np.add.at(depths, starts - first, np.int32(1))
    np.add.at(depths, ends - first, np.int32(-1))
    return lists.values[first:end], depths.cumsum(out=depths)[:-1] > 0


def _leaves(array: pa.Array, members: Sequence[str]) -> pa.Array:
    """Those beneath no null. pyarrow's flatten fails on some types, and aborts on others."""
    kept: Mask = np.ones(len(array), bool)
    while True:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(kind):
            array, kept = array.dictionary, np.ones(len(array.dictionary), bool)
        elif arrays.is_list(kind) or members:
            if array.null_count:
                kept &= array.is_valid().to_numpy(zero_copy_only=False)
            if arrays.is_list(kind):
                array, kept = _elements(array, kept)
            else:
                array, members = array.field(members[0]), members[1:]
        elif kept.all():
            return array
        else:  # some versions can take narrow decimals, but not filter them
            return array.cast(arrays.without_views(kind)).take(np.flatnonzero(kept))


def _comparable(kind: pa.DataType) -> pa.DataType:
    """pyarrow can neither hash nor sort the narrowest types."""
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return pa.float32() if pa.types.is_float16(kind) else kind


def _present(values: pa.Array) -> pa.Array:
    """Without nulls and NaN, and with one kind of zero."""
    if not pa.types.is_floating(values.type):
        return values.drop_null()
    return pc.add(values.filter(pc.invert(pc.is_nan(values))), pa.scalar(0.0, values.type))


def merge(parts: Iterable[pa.Array], kind: pa.DataType, *, is_dictionary: bool) -> pa.Array:
    try:
        found, waiting = pa.array([], _comparable(kind)), []
        for part in parts:
            waiting.append(_present(part.cast(found.type)).unique())
            if sum(map(len, waiting)) > len(found):
                found, waiting = pa.concat_arrays([found, *waiting]).unique(), []
        found = pa.concat_arrays([found, *waiting]).unique()
        return (found if is_dictionary else found.take(pc.sort_indices(found))).cast(kind)
    except pa.ArrowNotImplementedError:
        raise DataError(f"values of the type {kind} cannot be categories") from None


def scan(columns: Iterable[pa.Array], kind: pa.DataType, members: Sequence[str]) -> pa.Array:
    leaf, is_dictionary = leaf_type(kind, members)
    return merge(
        (_leaves(column, members) for column in columns), leaf, is_dictionary=is_dictionary
    )
