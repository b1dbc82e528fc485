"""The base class of all fields, and what a field may ask of the column that it is given to."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from headrace._core import Collator
from headrace._errors import DataError

Finisher = Callable[[Any], Any]


class Compiled(NamedTuple):
    options: dict[str, Any]  # members of hr_field_options by name, without the path
    finisher: Finisher | None = None  # Python applies it to what C has made of the column


class Column(Protocol):
    """A table's column, or a member of a struct. Methods raise DataError if its type is wrong."""

    name: str
    output: str  # "numpy", "torch" or "arrow"

    def sparse_width(self) -> int:
        """The number of columns of its sparse rows."""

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
    def _mask(self) -> str | None:
        """The name of a mask that the field adds to the batch."""
        return None

    @property
    def _codes(self) -> Any:
        """The Codes that the field is or contains; or None."""
        return None

    @property
    def _is_random(self) -> bool:
        return False


class CollateField(Field, abc.ABC):
    """A field that also works in ``collate``, on Python objects."""

    @abc.abstractmethod
    def _collate(self, collator: Collator, items: tuple[Any, ...]) -> tuple[Any, Any]:
        """The batch of the items, and its mask or None."""


@contextlib.contextmanager
def as_data_error(what: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise DataError(f"{what}: {error}") from error
