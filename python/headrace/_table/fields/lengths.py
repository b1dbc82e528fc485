"""The lengths by which `Bucket` groups rows, given the field that pads them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._fields.field import Field
from headrace._fields.pad import Pad
from headrace._fields.ranks import Ranks
from headrace._table import categories
from headrace._table.values import arrays


def of_lists(column: pa.Array, field: Field | None) -> pa.Array:
    """The length of each row along the axis that its field pads. A null row has a null."""
    axis = field.axis if isinstance(field, Pad) else 0
    depth = sum(map(arrays.is_list, categories.layers(column.type)))
    if not -depth <= axis < depth:
        raise DataError(f"bucket's column holds {column.type}, which has no axis {axis}")
    for _ in range(axis % depth):
        counts = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        inner = column.flatten()
        inner = inner.storage if isinstance(inner, pa.ExtensionArray) else inner
        column = inner.take(pa.array(counts.cumsum() - counts, mask=counts == 0))
    return pc.list_value_length(column)


def as_batched(lengths: NDArray[Any], field: Field | None) -> NDArray[Any]:
    """Integer lengths after the field's truncation and rounding, which `max_tokens` counts.

    For Ranks this is an upper bound, since zeros and genes without a token are not subtracted.
    """
    if not isinstance(field, Pad | Ranks):
        return lengths
    if isinstance(field, Ranks):
        lengths = lengths + len(field._ends)
    lengths = np.minimum(lengths, field.max_length or np.iinfo(np.int64).max)
    return np.asarray(-(-lengths // field.multiple_of) * field.multiple_of)
