"""Fields: how the values of a column become part of a batch."""

import math
import numbers
import operator
import reprlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from headrace._base import options
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.image import Image

NULL_CODE = -1


class _Vocabulary(dict[Any, int]):
    unknown: int | None = None

    def __missing__(self, token: Any) -> int:
        if token is None:
            return NULL_CODE
        if getattr(token, "ndim", None) == 0 and hash(token) == id(token):  # as a tensor's is
            return self[token.item()]
        if self.unknown is None:
            raise DataError(f"{token!r:.200} is not among the categories; give Codes an unknown=")
        return self.unknown


class Codes:
    """Values as int64 codes. None is -1, unless it is one of the categories.

    Args:
        categories: The values, whose positions are their codes; or a mapping to their codes.
        unknown: For any other value: one of the categories, or a code. With None it is an error.
    """

    __module__ = "headrace"

    def __init__(
        self,
        categories: Iterable[Hashable] | Mapping[Any, int] | None = None,
        unknown: Hashable = None,
    ) -> None:
        self.categories = categories
        self.unknown = unknown
        self._vocabulary = None if categories is None else self._index(categories)

    def __repr__(self) -> str:
        return f"Codes(categories={reprlib.repr(self.categories)}, unknown={self.unknown!r})"

    def _known(self) -> _Vocabulary:
        assert self._vocabulary is not None
        return self._vocabulary

    def _index(self, categories: Iterable[Hashable] | Mapping[Any, int]) -> _Vocabulary:
        if isinstance(categories, set | frozenset):
            raise TypeError("categories should be in a fixed order, which a set is not: sort it")
        if isinstance(categories, Mapping):
            codes = _Vocabulary(
                zip(categories, map(operator.index, categories.values()), strict=True)
            )
        else:
            values = categories.tolist() if hasattr(categories, "tolist") else list(categories)
            self.categories = values
            codes = _Vocabulary(zip(values, range(len(values)), strict=True))
            if len(codes) < len(values):
                twice = next(value for code, value in enumerate(values) if codes[value] != code)
                raise ValueError(f"categories should differ, but {twice!r} is there twice")
        if self.unknown is not None and self.unknown in codes:
            codes.unknown = codes[self.unknown]
        elif isinstance(self.unknown, numbers.Integral):
            codes.unknown = int(self.unknown)
        elif self.unknown is not None:
            raise ValueError(f"unknown should be a category or a code, but got {self.unknown!r}")
        for code in (min(codes.values(), default=0), max(codes.values(), default=0), codes.unknown):
            if code is not None and not -(2**63) <= code < 2**63:
                raise ValueError(f"codes should fit in int64, but one is {code}")
        return codes


@dataclass(frozen=True, eq=False)
class Pad:
    """Sequences of any length as one array, as wide as the longest.

    Args:
        value: What fills the rest of each row.
        side: Where that goes: "right" or "left".
        multiple_of: The width is rounded up to this, after any truncation.
        max_length: Longer sequences lose their ends.
        dtype: Of the result. By default the arrays' own; for lists, int64 or float64.
        mask: The name of a boolean array to add, which is true where there is data.
        of: Codes for the elements, which are then tokens.
    """

    __module__ = "headrace"

    value: complex
    _: KW_ONLY
    side: Literal["right", "left"] = "right"
    multiple_of: int = 1
    max_length: int | None = None
    dtype: Any = None
    mask: str | None = None
    of: Codes | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.value, numbers.Number):
            raise TypeError(f"value should be a number, but got value={self.value!r}")
        options.one_of("side", self.side, ("right", "left"))
        options.whole_number("multiple_of", self.multiple_of, 1)
        if self.max_length is not None:
            options.whole_number("max_length", self.max_length, 1)
        if self.dtype is not None:
            dtypes.value_as(self.value, *dtypes.code_of(self.dtype))
        if not isinstance(self.mask, str | None):
            raise TypeError(f"mask should be a name, but got mask={self.mask!r}")
        if not isinstance(self.of, Codes | None):
            raise TypeError(f"of should be a headrace.Codes, but got of={self.of!r}")


@dataclass(frozen=True, eq=False)
class Values:
    """A table's numbers, or a dictionary's own.

    Args:
        dtype: To which they are converted. Floats may round; any other change is an error.
        fill: What a null or NaN becomes. Without it they are NaN if the type has that, or an error.
    """

    __module__ = "headrace"

    dtype: Any = None
    fill: Any = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            dtypes.name_of(self.dtype)


@dataclass(frozen=True, eq=False)
class Stack:
    """A table's columns of numbers, bools or decimals as one array, with a column for each.

    Args:
        columns: Their names. They leave the batch, unless they have fields of their own.
        dtype: Of the array. Floats may round; any other change of a value is an error.
        fill: What a null or NaN becomes. Without it they are NaN if the type has that, or an error.
    """

    __module__ = "headrace"

    columns: Iterable[str]
    dtype: Any = "float32"
    fill: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.columns, set | frozenset):
            raise TypeError("columns should be in a fixed order, which a set is not: sort it")
        is_list = isinstance(self.columns, Iterable) and not isinstance(self.columns, str)
        names = tuple(self.columns) if is_list else ()
        if not is_list or not all(isinstance(name, str) for name in names):
            raise TypeError(f"columns should be a list of names, but got {self.columns!r:.100}")
        if not names:
            raise ValueError("Stack needs the name of at least one column")
        if self.dtype is None:
            raise TypeError("dtype should be a type of numbers, but got dtype=None")
        dtypes.name_of(self.dtype)
        if not isinstance(self.fill, numbers.Real | np.bool_ | None):
            raise TypeError(f"fill should be a number, but got fill={self.fill!r}")
        object.__setattr__(self, "columns", tuple(map(str, names)))


@dataclass(frozen=True)
class Json:
    """A table's texts, each parsed as JSON; or its structs, each as a dict. A null is None."""

    __module__ = "headrace"


@dataclass(frozen=True, eq=False)
class SparseRows:
    dtype: Any = "float32"
    _: KW_ONLY
    normalize: float | None = None
    log1p: bool = False

    def __post_init__(self) -> None:
        name, total = dtypes.name_of(self.dtype), self.normalize
        if isinstance(total, bool) or not isinstance(total, numbers.Real | None):
            raise TypeError(f"normalize should be a row's total, such as 1e4, but got {total!r}")
        if total is not None and not 0 < total < math.inf:
            raise ValueError(f"normalize should be above 0 and finite, but got {total!r}")
        options.one_of("log1p", self.log1p, (False, True))
        if (total or self.log1p) and "float" not in name:
            raise ValueError(f"normalize and log1p need a dtype of floats, but got {name}")


class Dense(SparseRows):
    """A table's sparse rows as one array, with zeros.

    Args:
        dtype: Of the array. Floats may round; any other change of a value is an error.
        normalize: The sum to which each row is scaled, unless its own is 0.
        log1p: Whether each value then becomes log(1 + x).
    """

    __module__ = "headrace"


class Sparse(SparseRows):
    """A table's sparse rows as a CSR matrix: SciPy's, or torch's. It takes what Dense does."""

    __module__ = "headrace"


Field = Values | Stack | Codes | Pad | Json | Dense | Sparse | Image
