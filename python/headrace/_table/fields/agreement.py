"""Checks that joined tables agree on their fields and transforms, which apply to all rows."""

import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._table.fields import field_choice
from headrace._table.transforms import Transform


def _options_of(ours: Any) -> dict[str, Any]:
    options = dict(vars(ours))
    if options.get("dtype") is not None:  # it has many spellings
        options["dtype"] = dtypes.name_of(options["dtype"])
    return options


def is_same(a: Any, b: Any) -> bool:
    """Our own objects are compared by their options, and those of users by ``==``."""
    if a is b:
        return True
    if isinstance(a, numbers.Number) and isinstance(b, numbers.Number):
        return bool(a == b or (a != a and b != b))  # or both NaN
    if type(a) is not type(b):
        return False
    if isinstance(a, functools.partial):
        return is_same((a.func, a.args, a.keywords), (b.func, b.args, b.keywords))
    if isinstance(a, Transform):
        return is_same(a.functions, b.functions)
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(is_same(a[key], b[key]) for key in a)
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, np.ndarray):
        return bool(np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f"))
    if type(a).__module__.partition(".")[0] == "headrace":
        return is_same(_options_of(a), _options_of(b))
    try:
        return bool(a == b)
    except (ValueError, RuntimeError):  # it holds arrays, which compare element by element
        return False


def check_transforms(transforms: Sequence[Transform | None]) -> None:
    for number, transform in enumerate(transforms):
        if transform is not None and not is_same(transform, transforms[0]):
            raise DataError(
                f"table {number} has a transform that the first does not have, and a batch may mix "
                "their rows. Remove it by with_transform(None) and transform the joined table, or "
                "keep each table's own with torch.utils.data.ConcatDataset"
            )


def joined_fields(first: pa.Schema, fields: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The first table's fields, and the other tables' for columns that the first lacks."""
    joined = dict(fields[0])
    for number, theirs in enumerate(fields):
        new = {name: field for name, field in theirs.items() if name not in joined}
        changed = [
            name for name in theirs if name in joined and not is_same(joined[name], theirs[name])
        ]
        if differing := [*changed, *field_choice.kept(first, new)]:
            raise DataError(
                f"the field of {differing[0]!r} in table {number} differs from that of an earlier "
                "table, and a batch may mix their rows. Give each table the same field, or remove "
                f"it by with_fields(**{{{differing[0]!r}: None}})"
            )
        joined |= new
    return joined
