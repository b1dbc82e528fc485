"""Stacks that are made once for a whole table, so that each row's values are contiguous.

Otherwise each value of a shuffled row misses the CPU's cache, which takes most of the time.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.values import Stack
from headrace._table.derived import Extended, Selected
from headrace._table.storage import Positions, Storage
from headrace._table.values import user_data

LEAST_COLUMNS = 16
MOST_BYTES = 512 << 20  # as much as a shuffle window may hold

Gather = Callable[[Storage, Mapping[str, Any], Positions], dict[str, Any]]


def _is_worthwhile(stacks: Mapping[str, Stack], rows: int) -> bool:
    types = [(len([*stack.columns]), dtypes.name_of(stack.dtype)) for stack in stacks.values()]
    if not rows or any(name == "bfloat16" for _, name in types):  # which Arrow lacks
        return False
    size = rows * sum(count * np.dtype(name).itemsize for count, name in types)
    return sum(count for count, _ in types) >= LEAST_COLUMNS and size <= MOST_BYTES


def with_stacks_copied(
    storage: Storage, fields: Mapping[str, Any], gather: Gather
) -> tuple[Storage, Mapping[str, Any]]:
    """A storage and fields that give the same batches."""
    stacks = {name: field for name, field in fields.items() if isinstance(field, Stack)}
    others = {name: field for name, field in fields.items() if name not in stacks}
    if not _is_worthwhile(stacks, len(storage)) or any(each._inputs for each in others.values()):
        return storage, fields
    columns = dict.fromkeys(name for stack in stacks.values() for name in stack.columns)
    try:
        names = list(gather(storage, fields, np.arange(1)))
        made = gather(Selected(storage, list(columns)), stacks, np.arange(len(storage)))
    except DataError:  # the batch that has the bad row reports it, or skips the row
        return storage, fields
    extended = Extended(storage, {name: user_data.as_one_array(made[name]) for name in stacks})
    stored = set(extended.schema.names)
    return Selected(extended, [name for name in names if name in stored]), others
