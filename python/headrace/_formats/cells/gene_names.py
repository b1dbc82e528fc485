"""Matching genes by name."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from headrace._errors import DataError
from headrace._table import choosing
from headrace._table.storage import Positions


def as_index(genes: Any) -> pd.Index:
    """Checks a user's list of genes."""
    if isinstance(genes, set | frozenset):
        raise TypeError("genes should be in a fixed order, which a set is not: sort it")
    is_array = any(hasattr(genes, name) for name in ("__array__", "__arrow_c_stream__"))
    wanted = pd.Index(choosing.as_numpy(genes if is_array else list(genes)))
    if len(wanted) == 0:
        raise ValueError("genes should name at least one")
    if wanted.has_duplicates:
        raise ValueError(
            f"genes should be unique, but has {_some(wanted[wanted.duplicated()])} twice"
        )
    return wanted


def _some(names: Iterable[Any]) -> str:
    found = list(pd.Index(names).unique())
    more = f" and {len(found) - 3:,} more" if len(found) > 3 else ""
    return ", ".join(map(repr, found[:3])) + more


def positions(where: str, present: pd.Index, wanted: pd.Index) -> Positions:
    """Returns the position of each wanted gene, or -1 if it is absent."""
    twice = present.duplicated(keep=False)
    if len(doubtful := wanted.intersection(present[twice])):
        raise DataError(f"{where} has several genes named {_some(doubtful)}; leave them out")
    found: Positions = present[~twice].get_indexer(wanted)
    return np.append(np.flatnonzero(~twice), -1)[found]


def check_found(where: str, wanted: pd.Index, found: Sequence[Positions]) -> None:
    if len(missing := wanted[np.max(found, axis=0) < 0]):
        raise DataError(f"{where} has no gene {_some(missing)}")


def _choose(files: Sequence[str], names: Sequence[pd.Index], genes: Any) -> pd.Index:
    if genes is not None and not isinstance(genes, str):
        return as_index(genes)
    wanted = names[0].unique()
    for where, present in zip(files[1:], names[1:], strict=True):
        if genes == "union":
            wanted = wanted.append(present.difference(wanted, sort=False))
        elif genes == "intersection":
            wanted = wanted[wanted.isin(present)]
        elif len(odd := wanted.symmetric_difference(present)):
            raise DataError(
                f"only one of {files[0]} and {where} has {_some(odd)}; "
                "set genes to 'union', 'intersection' or a list"
            )
    if len(wanted) == 0:
        raise DataError("the files have no gene in common")
    return wanted


def _kind_of(column: pd.Series) -> str:
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    kind: str = (column.cat.categories if is_coded else column).dtype.kind
    return "f" if kind in "iu" else kind


def _joined(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenates the columns that all frames have with similar types, such as text or numbers."""
    shared = [
        name
        for name, column in parts[0].items()
        if all(name in part and _kind_of(part[name]) == _kind_of(column) for part in parts)
    ]
    return pd.concat(part[shared] for part in parts)


def match(
    files: Sequence[str], frames: Sequence[pd.DataFrame], genes: Any
) -> tuple[pd.DataFrame, list[Positions | None]]:
    """Merges the var frames of several files.

    Also returns each file's positions of the merged genes, or None where they are unchanged.
    """
    if isinstance(genes, str) and genes not in ("union", "intersection"):
        raise ValueError(f"genes should be a list, 'union' or 'intersection', but got {genes!r}")
    names = [frame.index for frame in frames]
    if isinstance(genes, str | None) and all(names[0].equals(each) for each in names):
        return frames[0], [None] * len(frames)
    wanted = _choose(files, names, genes)
    by_index: dict[int, Positions] = {}  # files may share one
    for where, each in zip(files, names, strict=True):
        if id(each) not in by_index:
            by_index[id(each)] = positions(where, each, wanted)
    found = [by_index[id(each)] for each in names]
    check_found(files[0] if len(files) == 1 else "each of the files", wanted, found)
    first = np.argmax(np.greater_equal(found, 0), axis=0)  # the file whose annotations a gene gets
    parts = [frames[n].iloc[found[n][first == n]] for n in np.unique(first)]
    var = parts[0] if len(parts) == 1 else _joined(parts).loc[wanted]
    in_order = np.arange(len(wanted))
    return var, [
        None if len(each) == len(wanted) and np.array_equal(at, in_order) else at
        for each, at in zip(names, found, strict=True)
    ]
