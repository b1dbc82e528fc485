"""A number for each gene, which users give as an array, a mapping or a pandas Series."""

import collections
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._fields import dtypes


def _as_floats(what: str, given: Any) -> NDArray[np.float64]:
    """A copy, with NaN for each missing value."""
    if hasattr(given, "isna") and given.ndim == 1:
        given = given.to_numpy(dtype=object, na_value=None)
    if isinstance(given, np.matrix) and len(given) == 1:  # as from a sparse matrix's mean(axis=0)
        given = given.A1
    array = np.asarray(dtypes.without_tensors(given))
    is_numeric = array.dtype.kind in "iuf" or (
        array.dtype == object and all(isinstance(each, numbers.Real | None) for each in array.flat)
    )
    if array.ndim != 1 or not is_numeric or len(array) == 0:
        raise TypeError(
            f"{what} should be a number for each gene, as an array, a mapping or a pandas Series, "
            f"but got {array.dtype} values of the shape {list(array.shape)}"
        )
    floats = array.astype(np.float64)
    if np.ma.is_masked(given):
        floats[given.mask] = np.nan
    return floats


class GeneValues:
    """With keys, the values belong to those names or positions. Without, they are in order."""

    def __init__(self, what: str, given: Any) -> None:
        self.what = what
        self.keys: list[Any] | None = None
        if isinstance(given, Mapping):
            self.keys, given = list(given), list(given.values())
        elif hasattr(getattr(given, "index", None), "tolist"):
            self.keys = given.index.tolist()
        self.values = _as_floats(what, given)

    def __repr__(self) -> str:
        return f"<{len(self.values):,} {'values' if self.keys is None else 'values by gene'}>"

    @property
    def implied_width(self) -> int | None:
        return len(self.values) if self._is_in_order else None

    @property
    def _is_in_order(self) -> bool:
        return self.keys is None or self.keys == list(range(len(self.keys)))

    def _look_up(self, wanted: list[Any]) -> NDArray[np.float64]:
        assert self.keys is not None
        places = {key: place for place, key in enumerate(self.keys)}
        if len(places) < len(self.keys):
            counts = collections.Counter(self.keys)
            if twice := [key for key in wanted if counts[key] > 1]:
                raise DataError(f"{self.what} has the gene {twice[0]!r} more than once")
        return np.append(self.values, np.nan)[[places.get(key, -1) for key in wanted]]

    def by_names(self, names: list[Any]) -> "GeneValues":
        """The values in the order of a table's genes."""
        if self.keys is None:
            return self
        is_named = not set(self.keys).isdisjoint(names)
        if self.keys == names or (not is_named and self.implied_width == len(names)):
            return GeneValues(self.what, self.values)
        if not is_named:
            raise DataError(
                f"{self.what} has none of the table's genes: it has {self.keys[:3]}, and "
                f"table.var.index has {names[:3]}. To match by another column of var, "
                f"give table.var[column].map({self.what})"
            )
        return GeneValues(self.what, self._look_up(names))

    def by_position(self, width: int) -> NDArray[np.float64]:
        """The value of each column of a matrix, or NaN."""
        if self.keys is None:
            if len(self.values) != width:
                raise DataError(
                    f"{self.what} has {len(self.values):,} values, but the matrix has {width:,} "
                    "columns; give one for each, in the order of table.var"
                )
            return self.values
        for key in self.keys:
            if not (isinstance(key, numbers.Integral) and 0 <= int(key) < width):
                raise DataError(
                    f"{self.what} has the key {key!r:.100}, but the table has no names of genes, "
                    f"so keys must be positions from 0 to {width - 1}"
                )
        return self._look_up(list(range(width)))
