"""What the fields that read the rows of a matrix share: which columns hold those rows."""

from typing import Any

from headrace._base import options
from headrace._errors import DataError
from headrace._fields.field import Column, Field

MOST_WIDTH = 2**31 - 1
_MARKERS = {None: 0, True: 1, False: 2}  # hr_marker


class MatrixField(Field):
    """Subclasses are dataclasses, whose last options are these. `Dense` describes them."""

    values: str | None
    indices: str | None
    width: int | None
    marker: bool | None

    def __post_init__(self) -> None:
        for what, name in (("values", self.values), ("indices", self.indices)):
            if not isinstance(name, str | None):
                raise TypeError(f"{what} should be a column's name, but got {what}={name!r:.100}")
        if self.width is not None:
            options.whole_number("width", self.width, 1, MOST_WIDTH)
        options.one_of("marker", self.marker, tuple(_MARKERS))
        if self.indices is not None and self.values is None:
            raise ValueError("indices needs values, which names the column of their values")
        if self.marker is not None and self.indices is None:
            raise ValueError("marker needs indices and values, which name two columns of lists")

    @property
    def _inputs(self) -> tuple[str, ...]:
        return tuple(name for name in (self.indices, self.values) if name is not None)

    def _find_width(self, column: Column, implied: int | None) -> int:
        """`implied` is what the other options suggest, for a column whose type has no width."""
        given = self.width or implied
        if self.indices is not None:
            if given is None:
                raise DataError("indices needs width, which is more than the highest index")
            return given
        found = column.matrix_width(self.values, may_read=given is None)
        if found == 0:
            raise DataError("its rows have no values")
        if found and self.width not in (None, found):
            raise DataError(f"its rows have {found} columns, but the field has width={self.width}")
        return found or given or 0

    def _matrix_options(self, column: Column, implied_width: int | None = None) -> dict[str, Any]:
        names = self._inputs
        inputs = {"columns": names, "n_columns": len(names), "marker": _MARKERS[self.marker]}
        return {
            "width": self._find_width(column, implied_width),
            "inputs": inputs if names else None,
        }
