"""The field that turns values into integer codes."""

import numbers
import operator
import reprlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from headrace._errors import DataError
from headrace._fields.field import CollateField, Collation, Column, Compiled, as_data_error

NULL_CODE = -1


class Vocabulary(dict[Any, int]):
    unknown: int | None = None

    def __missing__(self, token: Any) -> int:
        if token is None:
            return NULL_CODE
        if getattr(token, "ndim", None) == 0 and hash(token) == id(token):  # a scalar tensor
            return self[token.item()]
        if self.unknown is None:
            raise DataError(f"{token!r:.200} is not among the categories; give Codes an unknown=")
        return self.unknown


def make_vocabulary(codes: Mapping[Any, int], unknown: Hashable) -> Vocabulary:
    vocabulary = Vocabulary(zip(codes, map(operator.index, codes.values()), strict=True))
    if unknown is not None and unknown in vocabulary:
        vocabulary.unknown = vocabulary[unknown]
    elif isinstance(unknown, numbers.Integral):
        vocabulary.unknown = int(unknown)
    elif unknown is not None:
        raise ValueError(f"unknown should be a category or a code, but got {unknown!r}")
    values = vocabulary.values()
    for code in (min(values, default=0), max(values, default=0), vocabulary.unknown or 0):
        if not -(2**63) <= code < 2**63:
            raise ValueError(f"codes should fit in int64, but one is {code}")
    return vocabulary


class Codes(CollateField):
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

    def _index(self, categories: Iterable[Hashable] | Mapping[Any, int]) -> Vocabulary:
        if isinstance(categories, set | frozenset):
            raise TypeError("categories should be in a fixed order, which a set is not: sort it")
        if isinstance(categories, Mapping):
            return make_vocabulary(categories, self.unknown)
        values = categories.tolist() if hasattr(categories, "tolist") else list(categories)
        self.categories = values
        codes = dict(zip(values, range(len(values)), strict=True))
        if len(codes) < len(values):
            twice = next(value for code, value in enumerate(values) if codes[value] != code)
            raise ValueError(f"categories should differ, but {twice!r} is there twice")
        return make_vocabulary(codes, self.unknown)

    @property
    def _codes(self) -> "Codes":
        return self

    def _compile(self, column: Column) -> Compiled:
        return column.as_values(codes=self)

    def _collate(self, collation: Collation, items: tuple[Any, ...]) -> list[Any]:
        assert self._vocabulary is not None
        with as_data_error("cannot give codes to these"):
            return [collation.collator.encode(items, self._vocabulary)]
