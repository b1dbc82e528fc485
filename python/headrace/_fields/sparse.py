"""The fields that give the rows of a matrix as a dense array or as a CSR matrix."""

import functools
import math
import numbers
import sys
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from headrace._base import options
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.field import Column, Compiled
from headrace._fields.matrix import MatrixField

SPARSE, LOG1P = 8, 16  # in enum hr_field_flags


@dataclass(frozen=True, eq=False)
class _SparseRows(MatrixField):
    dtype: Any = "float32"
    _: KW_ONLY
    normalize: float | None = None
    log1p: bool = False
    values: str | None = None
    indices: str | None = None
    width: int | None = None
    marker: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        name, total = dtypes.name_of(self.dtype), self.normalize
        if isinstance(total, bool) or not isinstance(total, numbers.Real | None):
            raise TypeError(f"normalize should be a row's total, such as 1e4, but got {total!r}")
        if total is not None and not 0 < total < math.inf:
            raise ValueError(f"normalize should be above 0 and finite, but got {total!r}")
        options.one_of("log1p", self.log1p, (False, True))
        if (total or self.log1p) and "float" not in name:
            raise ValueError(f"normalize and log1p need a dtype of floats, but got {name}")

    def _compile(self, column: Column) -> Compiled:
        own = self._matrix_options(column) | {"normalize": self.normalize}
        number = dtypes.hr_type(dtypes.name_of(self.dtype), column.output)
        return Compiled(own | {"type": number, "flags": LOG1P * self.log1p})


class Dense(_SparseRows):
    """The rows of a table's sparse or dense matrix as one array, with zeros.

    Args:
        dtype: Of the array. Floats may round; any other change of a value is an error.
        normalize: The sum to which each row is scaled, unless its own is 0.
        log1p: Whether each value then becomes log(1 + x).
        values: The column to read, if the field makes a new one. It then leaves the batch, unless
            it has a field of its own.
        indices: A column of lists with the index of each of those values. It needs ``width``.
        width: The number of columns of the matrix.
        marker: With ``indices``, whether a negative first value is a marker to leave out, as in
            Tahoe-100M, or is data. With None it is an error.
    """

    __module__ = "headrace"


class Sparse(_SparseRows):
    """The rows of a table's matrix as SciPy's or torch's CSR. The arguments are Dense's."""

    __module__ = "headrace"

    def _compile(self, column: Column) -> Compiled:
        dense = super()._compile(column).options
        if column.output == "numpy" and dtypes.name_of(self.dtype) == "float16":
            raise DataError("SciPy's matrices cannot hold float16")
        finisher = functools.partial(_as_matrix, dense["width"], column.output)
        return Compiled(dense | {"flags": dense["flags"] | SPARSE}, finisher)


def _as_matrix(width: int, output: str, parts: tuple[bytes, dict[str, Any]]) -> Any:
    """A batch's column, as SciPy's or torch's CSR. It does not copy the entries."""
    offsets, (indices, values) = np.frombuffer(parts[0], np.int64), parts[1].values()
    offsets = offsets.astype(np.int32 if offsets[-1] < 2**31 else np.int64)
    shape = (len(offsets) - 1, width)
    if output == "torch":
        torch = sys.modules["torch"]
        starts = torch.from_numpy(offsets)
        return torch.sparse_csr_tensor(
            starts, indices.to(starts.dtype), values, shape, device="cpu", check_invariants=False
        )
    import scipy.sparse

    matrix = scipy.sparse.csr_array((values, indices, offsets), shape)
    matrix.has_canonical_format = True
    return matrix
