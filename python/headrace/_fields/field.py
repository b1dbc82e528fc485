"""The base class of all fields, and what a field may ask of the column that it is given to."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from headrace._base import seeding
from headrace._core import Collator
from headrace._errors import DataError

Finisher = Callable[[Any], Any]


class Compiled(NamedTuple):
    options: dict[str, Any]  # members of hr_field_options by name, without the path
    finisher: Finisher | None = None  # Python applies it to what C has made of the column


class Axes(NamedTuple):
    shape: tuple[int, ...]  # of the first row, if it may vary
    is_flat: bool  # one list holds all the numbers of an array


class ViewList(list[Any]):
    """A list with one array for each view, where other lists in a batch have one for each row."""


class Column(Protocol):
    """A table's column, or a member of a struct. Methods raise DataError if its type is wrong."""

    name: str
    output: str  # "numpy", "torch" or "arrow"
    fields: Mapping[str, "Field"]  # all those of the table

    def is_upright_by_default(self, name: str) -> bool:
        """Whether the data's own library applies the EXIF orientation to the named images."""

    def axes(self) -> Axes | None:
        """The shape of its values, if they are arrays of numbers."""

    def matrix_width(self, name: str | None, *, may_read: bool) -> int | None:
        """The number of columns of its sparse or dense rows, or of those of the named column.

        For lists of any length it is the first one's, if it may read, and otherwise None.
        """

    def check_padded_axis(self, axis: int) -> None:
        """Raises DataError if that axis of its rows is within a tensor that is stored flat."""

    def as_text(self) -> dict[str, Any]:
        """The options that give its strings."""

    def as_values(
        self, *, codes: Any = None, dtype: Any = None, fill: Any = None, padding: Any = None
    ) -> Compiled:
        """Its values, or their codes if ``codes`` is a Codes.

        A dictionary gives codes by default, and its values if ``codes`` is False.
        """


class Field:
    """How the values of a column become part of a batch. The base class changes nothing."""

    # Given to a column of structs, the field applies to their "members" that hold numbers, turns
    # the structs into "dicts", or reads each struct "whole". With None it is refused.
    _on_structs: ClassVar[Literal["members", "dicts", "whole"] | None] = None

    def _compile(self, column: Column) -> Compiled:
        return column.as_values()

    @property
    def _inputs(self) -> tuple[str, ...]:
        """If the field makes a new column, the columns from which it makes it."""
        return ()

    def _check_input(self, name: str, kind: Any, *, holds_numbers: bool) -> None:
        """Raises DataError if one of those columns has an Arrow type that does not suit."""

    @property
    def _added(self) -> dict[str, str]:
        """The names of the arrays that the field adds after its own: "mask" and "lengths"."""
        return {}

    def _for_genes(self, find_names: Callable[[], list[Any] | None]) -> "Field":
        """The field to keep for a table. The function gives the names of the table's genes."""
        return self

    @property
    def _codes(self) -> Any:
        """The Codes that the field is or contains; or None."""
        return None

    @property
    def _is_random(self) -> bool:
        return False


class Collation:
    """What the fields of one batch of samples, or of one nested part of them, share."""

    def __init__(
        self, collator: Collator, output: str, fields: Mapping[Any, Any], first: Any
    ) -> None:
        self.collator = collator
        self.output = output  # "numpy" or "torch"
        self.fields = fields
        self.first = first  # the first sample, whose items have the keys of the fields
        self.key: Any = None  # of the field whose turn it is
        self._seed: int | None = None
        self._sizes: dict[Any, list[tuple[int, int]]] = {}

    @property
    def seed(self) -> int:
        """It is drawn from the global generator only if a field needs it."""
        if self._seed is None:
            self._seed = seeding.draw_from_global()
        return self._seed

    def check_sizes(self, leader: Any, sizes: list[tuple[int, int]]) -> None:
        """An image, and each mask that follows it, must have the same height and width."""
        known = self._sizes.setdefault(leader, sizes)
        for number, (own, other) in enumerate(zip(sizes, known, strict=True)):
            if own != other:
                raise DataError(
                    f"sample {number} of the batch: an image and its mask need the same size, "
                    f"but their heights and widths are {own} and {other}"
                )


class CollateField(Field, abc.ABC):
    """A field that also works in ``collate``, on Python objects."""

    @abc.abstractmethod
    def _collate(self, collation: Collation, items: tuple[Any, ...]) -> Sequence[Any]:
        """The batch of the items, followed by the arrays that `_added` names."""


@contextlib.contextmanager
def as_data_error(what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DataError(f"{what}: {error}") from error
