"""The `Mixture` class, and `mix`."""

import copy
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from headrace import _core
from headrace._base import options
from headrace._order.code_hashes import CodeHashes
from headrace._table import loading, reprs
from headrace._table.base import BaseMixture
from headrace._table.mixture import agreement, categories, named
from headrace._table.mixture.rows import MixedRows, MixedSource
from headrace._table.table import Table
from headrace._table.transforms import Transform, compose, given

Weights = Mapping[str, float] | None

CODES_COLUMN = "source"


def _listed(tables: Mapping[str, Table], weights: Weights) -> list[float]:
    if weights is None:
        return [float(len(table)) for table in tables.values()]
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights should be a dict by the sources' names, but got {weights!r:.100}")
    for name, weight in weights.items():
        if name not in tables:
            raise ValueError(f"weights has {name!r}, but the sources are {list(tables)!r:.300}")
        if not (isinstance(weight, numbers.Number) or getattr(weight, "ndim", None) == 0):
            raise TypeError(f"the weight of {name!r} should be a number, but got {weight!r:.100}")
    if len(weights) < len(tables):
        missing = next(name for name in tables if name not in weights)
        raise ValueError(f"weights lacks the source {missing!r}; give it 0 to leave it out")
    return [float(weights[name]) for name in tables]


def _as_schedule(weights: Any) -> Sequence[tuple[int, Weights]]:
    if not isinstance(weights, list | tuple):
        return [(0, weights)]
    if weights and all(isinstance(each, list | tuple) and len(each) == 2 for each in weights):
        return weights
    raise TypeError(
        "weights should be a dict by the sources' names, or a list of (first row, dict), "
        f"but got {weights!r:.100}"
    )


def _check_tables(tables: Any) -> None:
    if not isinstance(tables, Mapping):
        raise TypeError(
            "mix needs a dict of tables, because a saved state knows each source by its name, "
            f"but got a {type(tables).__name__}"
        )
    for name, table in tables.items():
        if not isinstance(name, str) or "\0" in name:
            raise TypeError(f"a source's name should be a string with no NUL, but got {name!r}")
        if not isinstance(table, Table):
            kind = type(table)
            raise TypeError(
                f"source {name!r} should be a table, from headrace.from_arrow or one of the read "
                f"functions, but got a {kind.__module__}.{kind.__name__}"
            )


class Mixture(BaseMixture):
    """A dataset that draws rows from several tables in fixed proportions. It comes from ``mix``."""

    __module__ = "headrace"

    def __init__(self, _tables: Mapping[str, Table], _weights: Any, _rows: int | None) -> None:
        _check_tables(_tables)
        self._tables = dict(_tables)
        self._sizes: dict[str, int] = {}
        for name, table in _tables.items():
            with named.errors(name):  # a filter's function runs now
                self._sizes[name] = len(table)
        schedule = _as_schedule(_weights)
        starts = [options.whole_number("first_row", at, 0, _core.MAX_ROWS) for at, _ in schedule]
        weights = [_listed(_tables, each) for _, each in schedule]
        self._schedule = np.array(weights, float).tobytes(), np.array(starts, np.int64).tobytes()
        self._length = sum(self._sizes.values())
        if _rows is not None:
            self._length = options.whole_number("rows", _rows, 1, _core.MAX_ROWS)
        _core.Schedule.check_mixture((tuple(self._sizes.items()), *self._schedule))
        self._transform: Transform | None = None
        self._recoded: dict[str, Table] | None = None
        self._hashes: dict[str, CodeHashes] | None = None

    def __repr__(self) -> str:
        return reprs.of_mixture(len(self), self._sizes)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> NoReturn:
        """Frameworks take an object that has this method for a map-style dataset."""
        raise TypeError(
            "a mixture has no rows by index, since each epoch has others; give the mixture itself "
            "to headrace.Loader or headrace.DataLoader"
        )

    @property
    def var(self) -> Any:
        """For cells, the first source's DataFrame of the genes; otherwise None."""
        return next(iter(self._agreeing_tables().values())).var

    def categories(self, name: str) -> Any:
        """The values that a column's codes stand for; for "source", the names of the sources."""
        if name == CODES_COLUMN:
            return list(self._tables)
        return categories.of_column(self._agreeing_tables(), name)

    def with_transform(self, function: Callable[[Any], Any] | None) -> "Mixture":
        """Adds a function that is applied to each mixed batch. None removes those so added."""
        function = given(function)
        twin = copy.copy(self)
        twin._transform = None if function is None else compose(self._transform, function)
        return twin

    def _agreeing_tables(self) -> dict[str, Table]:
        """This may read the tables, so it waits until they are needed."""
        if self._recoded is None:
            agreement.check_tables(self._tables)
            self._recoded = categories.shared(self._tables)
        return self._recoded

    def _code_hashes(self) -> dict[str, CodeHashes]:
        if self._hashes is None:
            self._hashes = categories.code_hashes(self._tables, self._agreeing_tables())
        return self._hashes

    def _description(self, block_rows: int) -> tuple[Any, ...]:
        sources = []
        for name, table in self._tables.items():
            with named.errors(name):  # a map's function runs now, for its types
                starts, window = table._source.chunking(block_rows) or ((), 0)
            sources.append((name, len(table), np.asarray(starts, np.int64).tobytes(), window))
        return tuple(sources), *self._schedule, self._length

    def _rows(self, windows: Mapping[str, int], earlier: MixedRows | None) -> MixedRows:
        tables = self._agreeing_tables()
        transform = compose(next(iter(tables.values()))._transform, self._transform)
        if earlier and earlier._source.windows == windows:
            return MixedRows(earlier._source, transform)
        tables = {name: named.table(name, t) for name, t in loading.for_mixture(tables).items()}
        return MixedRows(MixedSource(tables, windows), transform)


def mix(
    tables: Mapping[str, Table],
    weights: Weights | Sequence[tuple[int, Weights]] = None,
    *,
    rows: int | None = None,
) -> Mixture:
    """A dataset for either loader, which draws rows from several tables in fixed proportions.

    Each table has its own order, and begins a new pass only when it has given every row. A batch
    has the tables' columns, and the code of each row's table in the column "source".

    Args:
        tables: By name. Their batches must have the same columns and types.
        weights: The share of each table's rows, by name; by default, its length. Or a schedule: a
            list of ``(first row, weights)``, which counts rows over all ranks and epochs.
        rows: The length of an epoch; by default, that of all tables together.
    """
    return Mixture(tables, weights, rows)
