"""The field that pads sequences to one length."""

import functools
import numbers
import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from headrace._base import options
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.codes import Codes
from headrace._fields.field import CollateField, Collation, Column, Compiled, as_data_error

PAD_LEFT = 4  # in enum hr_field_flags
MOST_AXES = 30  # HR_MAX_PADDED_AXES

Items = tuple[Any, ...]


def added_names(mask: str | None, lengths: str | None) -> dict[str, str]:
    """Checks those two options, and returns them as `Field._added` does."""
    given = {"mask": mask, "lengths": lengths}
    for what, name in given.items():
        if not isinstance(name, str | None):
            raise TypeError(f"{what} should be a name, but got {what}={name!r}")
    if mask is not None and mask == lengths:
        raise ValueError(f"mask and lengths should have different names, but both are {mask!r}")
    return {what: name for what, name in given.items() if name is not None}


@dataclass(frozen=True, eq=False)
class Pad(CollateField):
    """Sequences of any length as one array, as wide as the longest.

    Args:
        value: What fills the rest of each row.
        axis: The axis of one sample that is padded. Samples must agree on the others.
        side: Where the padding goes: "right" or "left".
        multiple_of: The width is rounded up to this, after any truncation.
        max_length: Longer sequences lose their ends.
        dtype: Of the result. By default the arrays' own; for lists, int64 or float64.
        mask: The name of a boolean array [n, width] to add, which is true where there is data.
        lengths: The name of an int64 array [n] to add, of the lengths after any truncation.
        of: Codes for the elements, which are then tokens.
    """

    __module__ = "headrace"

    value: complex
    _: KW_ONLY
    axis: int = 0
    side: Literal["right", "left"] = "right"
    multiple_of: int = 1
    max_length: int | None = None
    dtype: Any = None
    mask: str | None = None
    lengths: str | None = None
    of: Codes | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, numbers.Number):
            raise TypeError(f"value should be a number, but got value={self.value!r}")
        options.whole_number("axis", self.axis, -MOST_AXES, MOST_AXES - 1)
        options.one_of("side", self.side, ("right", "left"))
        options.whole_number("multiple_of", self.multiple_of, 1)
        if self.max_length is not None:
            options.whole_number("max_length", self.max_length, 1)
        if self.dtype is not None:
            dtypes.value_as(self.value, *dtypes.code_of(self.dtype))
        added_names(self.mask, self.lengths)
        if not isinstance(self.of, Codes | None):
            raise TypeError(f"of should be a headrace.Codes, but got of={self.of!r}")

    @property
    def _added(self) -> dict[str, str]:
        return added_names(self.mask, self.lengths)

    @property
    def _codes(self) -> Codes | None:
        return self.of

    def _compile(self, column: Column) -> Compiled:
        column.check_padded_axis(self.axis)
        inner, finisher = column.as_values(codes=self.of, dtype=self.dtype, padding=self.value)
        flags = inner.get("flags", 0) | PAD_LEFT * (self.side == "left")
        own = {"multiple_of": self.multiple_of, "max_length": self.max_length, "flags": flags}
        return Compiled(inner | own | self._added | {"pad_axis": self.axis}, finisher)

    def _collate(self, collation: Collation, items: Items) -> list[Any]:
        collator = collation.collator
        codes = self.of._vocabulary if self.of else None
        settings = (
            functools.partial(dtypes.value_as, self.value),
            (0, 0) if self.dtype is None else dtypes.code_of(self.dtype),
            self.axis,
            self.side == "left",
            self.multiple_of,
            self.max_length or sys.maxsize,
            self.mask is not None,
            self.lengths is not None,
        )
        with as_data_error("cannot pad these, as they are not sequences of numbers or tokens"):
            padded = collator.pad(items, *settings, codes)
            if padded is NotImplemented:
                items = _as_arrays(self, items)
                padded = collator.pad(items, *settings, None)
        if padded is not NotImplemented:
            return padded
        if len(shapes := {_other_axes(item.shape, self.axis) for item in items}) > 1:
            raise DataError(
                f"cannot pad arrays of the shapes {', '.join(sorted(shapes)[:4])}: "
                f"they may differ only along the axis that is padded, and Pad has axis={self.axis}"
            )
        raise DataError(
            f"cannot make this kind of batch of {items[0].dtype} with {items[0].ndim} dimensions; "
            "for a type that NumPy lacks, ask for output='torch' or set Pad's dtype"
        )


def _other_axes(shape: tuple[int, ...], axis: int) -> str:
    sizes = list(map(str, shape))
    sizes[axis] = "*"
    return f"[{', '.join(sizes)}]"


def _encoded(pad: Pad, tokens: Any) -> list[Any]:
    """Tokens that truncation removes need no code. Only lists nest, as a tuple may be a token."""
    assert pad.of is not None
    vocabulary = pad.of._vocabulary
    assert vocabulary is not None

    def encode(nest: Any, depth: int) -> list[Any]:
        is_innermost = not (len(nest) and isinstance(nest[0], list))
        is_padded = depth == pad.axis or (is_innermost and pad.axis == -1)
        kept = nest[: pad.max_length] if is_padded else nest
        if is_innermost or depth == MOST_AXES:
            return list(map(vocabulary.__getitem__, kept))
        return [encode(inner, depth + 1) for inner in kept]

    return encode(tokens.tolist() if hasattr(tokens, "tolist") else tokens, 0)


def _as_array(pad: Pad, item: Any) -> tuple[Any, str]:
    """The numbers that the item gives to the batch, and the name of their type."""
    array, name = dtypes.to_numpy(_encoded(pad, item) if pad.of else item)
    if array.ndim == 0:
        raise TypeError(f"one is {item!r:.60}")
    if -array.ndim <= pad.axis < array.ndim:
        array = array[(*[slice(None)] * (pad.axis % array.ndim), slice(pad.max_length))]
    elif array.shape != (0,):
        raise DataError(f"an array of the shape {list(array.shape)} has no axis {pad.axis} to pad")
    return array, "int64" if pad.of else name


def _is_empty(array: Any, axis: int) -> bool:
    return len(array) == 0 or array.shape[axis] == 0


def _as_arrays(pad: Pad, items: Items) -> Items:
    """Converts the items to one type. This is the slow path, for those that C does not take."""
    found = [_as_array(pad, item) for item in items]
    # An empty sequence may have any type and shape, as [] has.
    typed = [each for each in found if not _is_empty(each[0], pad.axis)]
    typed = typed or [max(found, key=lambda each: each[0].ndim)]
    names = {name for _, name in typed}
    if pad.dtype is not None:
        name = dtypes.name_of(pad.dtype)
    elif len(names) == 1:
        name = names.pop()
    else:
        name = np.result_type(*{array.dtype for array, _ in typed}).name
    model = typed[0][0]
    shape = [*model.shape, *[0] * (max(pad.axis + 1, -pad.axis) - model.ndim)]
    shape[pad.axis] = 0
    empty = np.empty(shape, model.dtype)
    return tuple(
        dtypes.cast(empty if _is_empty(each, pad.axis) else each, name) for each, _ in found
    )
