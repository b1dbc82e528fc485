"""Choosing genes, and matching them between files by name."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from headrace._errors import DataError
from headrace._table import choosing, var
from headrace._table.storage import Positions


class Mask(NamedTuple):
    """A bool for each gene. `names` is the index of a Series that names its genes."""

    values: NDArray[np.bool_]
    names: pd.Index | None = None

    def positions_in(self, where: str, present: pd.Index) -> Positions:
        """Where the chosen genes are, in increasing order."""
        if self.names is not None and not self.names.equals(present):
            chosen = self.names[self.values]
            if len(doubtful := chosen.intersection(self.names[~self.values])):
                raise ValueError(f"the mask of genes is both true and false for {_some(doubtful)}")
            found = positions(where, present, chosen.unique())
            check_found(where, chosen.unique(), [found], present)
            return np.sort(found)
        if len(self.values) != len(present):
            raise DataError(
                f"the mask of genes has {len(self.values):,} values, "
                f"but {where} has {len(present):,} genes"
            )
        return np.flatnonzero(self.values)


Genes: TypeAlias = Mask | pd.Index | str | None


def _as_mask(values: NDArray[np.bool_], index: pd.Index | None) -> Mask:
    if values.ndim != 1 or not values.any():
        raise ValueError("a mask of genes should have one dimension, and choose at least one gene")
    if index is None or index.dtype.kind not in "iu":
        return Mask(values, index)
    if not np.array_equal(np.sort(index), np.arange(len(index))):
        raise ValueError(
            "the index of a mask of genes should have their names, or every position once; "
            "to ignore the index, pass mask.to_numpy()"
        )
    return Mask(values[np.argsort(index.to_numpy())])


def checked(genes: Any) -> Genes:
    """Checks the `genes` argument. What a string means depends on the reader."""
    if isinstance(genes, str | None):
        return genes
    if isinstance(genes, set | frozenset):
        raise TypeError("genes should be in a fixed order, which a set is not: sort it")
    is_array = any(hasattr(genes, name) for name in ("__array__", "__arrow_c_stream__"))
    if isinstance(genes, pd.DataFrame) or not (is_array or isinstance(genes, Iterable)):
        raise TypeError(
            f"genes should be a list of names or a mask, but got a {type(genes).__name__}"
        )
    if isinstance(genes, np.matrix) and len(genes) == 1:  # as from a sparse matrix's sum(axis=0)
        genes = genes.A1
    index = genes.index if isinstance(genes, pd.Series) else None
    if isinstance(genes, pd.Series | pd.api.extensions.ExtensionArray):
        if genes.isna().any():
            raise ValueError("genes should have no missing values; for a mask, use fillna(False)")
        genes = np.asarray(genes.tolist())
    values = choosing.as_numpy(genes if is_array else list(genes))
    if len(values) == 0:
        raise ValueError("genes should name at least one")
    if pd.api.types.infer_dtype(values, skipna=False) == "boolean":
        return _as_mask(values.astype(bool), index)
    wanted = pd.Index(values)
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


def check_found(
    where: str, wanted: pd.Index, found: Sequence[Positions], present: pd.Index
) -> None:
    if len(missing := wanted[np.max(found, axis=0) < 0]):
        hint = f"; its genes are called {_some(present)}" if len(present) else ""
        if missing.dtype.kind in "iuf" and present.dtype.kind not in "iu":
            hint = "; genes takes names or a mask of bools"
        raise DataError(f"{where} has no gene {_some(missing)}{hint}")


def _merged(files: Sequence[str], names: Sequence[pd.Index], genes: str | None) -> pd.Index:
    wanted = names[0].unique()
    for where, present in zip(files[1:], names[1:], strict=True):
        if genes == "union":
            wanted = wanted.append(present.difference(wanted, sort=False))
        elif genes == "intersection":
            wanted = wanted[wanted.isin(present)]
        elif len(odd := wanted.symmetric_difference(present)):
            raise DataError(
                f"only one of {files[0]} and {where} has {_some(odd)}; "
                "set genes to 'union', 'intersection', a list of names, or a mask that is a Series "
                "indexed by name"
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


def _choose(files: Sequence[str], names: Sequence[pd.Index], genes: Genes) -> pd.Index:
    if isinstance(genes, str | None):
        return _merged(files, names, genes)
    if not isinstance(genes, Mask):
        return genes
    present = _merged(files, names, None if genes.names is None else "union")
    return present[genes.positions_in("each of the files", present)]


def _names_in(frame: pd.DataFrame, column: str | None) -> pd.Index:
    return pd.Index(frame[column].astype(str).to_numpy()) if column else frame.index


def named(frame: pd.DataFrame) -> pd.DataFrame:
    """Replaces numbers with names if each gene has its own, which other files understand too."""
    column = var.name_column([frame])
    is_usable = column and frame[column].is_unique and frame[column].notna().all()
    return frame.set_axis(_names_in(frame, column)) if is_usable else frame


def origin(sources: Mapping[str, str], frame: pd.DataFrame, genes: Genes) -> str | None:
    """Where the genes are from, if only that identifies them. A list in `genes` names them.

    Args:
        sources: The origin and the name of each file or object. `frame` is the var of the first.
    """
    if isinstance(genes, pd.Index) or not var.has_no_names(frame):
        return None
    if len(names := list(sources.values())) > 1:
        raise DataError(
            f"the genes of {names[0]} and {names[1]} are only numbered, which does not say how "
            f"they match; {var.SAME_ORDER_ADVICE}"
        )
    return next(iter(sources))


def _by_name(files: Sequence[str], frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Indexes the frames by a column of names, where their own index only numbers the genes."""
    distinct = list({id(frame): frame for frame in frames}.values())
    column = var.name_column(distinct)
    indexed = {}
    for where, frame in zip(files, frames, strict=True):
        if id(frame) in indexed:
            continue
        if own := column or var.name_column([frame]):
            indexed[id(frame)] = frame.set_axis(_names_in(frame, own))
        elif var.has_default_index(frame):
            raise DataError(
                f"the genes of {where} are numbered '0', '1' and so on, which does not say how "
                f"they match those of the other files; set its var_names, or give its var a "
                f"column of names that is called one of {list(var.NAME_COLUMNS)}"
            )
    return [indexed.get(id(frame), frame) for frame in frames]


def _are_in_index(genes: pd.Index | Mask, frame: pd.DataFrame) -> bool:
    names = genes.names if isinstance(genes, Mask) else genes
    return names is None or bool(names.isin(frame.index).any())


def match(
    files: Sequence[str], frames: Sequence[pd.DataFrame], genes: Genes
) -> tuple[pd.DataFrame, list[Positions | None]]:
    """Merges the var frames of several files. Files that have the same genes share one frame.

    Also returns each file's positions of the merged genes, or None where they are unchanged.
    """
    if any(frame is not frames[0] for frame in frames):
        frames = _by_name(files, frames)
    elif isinstance(genes, str | None):
        return named(frames[0]), [None] * len(frames)
    else:
        if not _are_in_index(genes, frames[0]) and var.name_column(frames[:1]):
            frames = _by_name(files[:1], frames[:1]) * len(frames)
        if isinstance(genes, Mask):
            at = genes.positions_in(files[0], frames[0].index)
            chosen = None if len(at) == len(frames[0]) else at
            return named(frames[0]).iloc[at], [chosen] * len(frames)
    names = [frame.index for frame in frames]
    wanted = _choose(files, names, genes)
    by_index: dict[int, Positions] = {}  # files may share one
    for where, each in zip(files, names, strict=True):
        if id(each) not in by_index:
            by_index[id(each)] = positions(where, each, wanted)
    found = [by_index[id(each)] for each in names]
    check_found(files[0] if len(files) == 1 else "each of the files", wanted, found, names[0])
    first = np.argmax(np.greater_equal(found, 0), axis=0)  # the file whose annotations a gene gets
    parts = [frames[n].iloc[found[n][first == n]] for n in np.unique(first)]
    merged = parts[0] if len(parts) == 1 else _joined(parts).loc[wanted]
    in_order = np.arange(len(wanted))
    return merged, [
        None if len(each) == len(wanted) and np.array_equal(at, in_order) else at
        for each, at in zip(names, found, strict=True)
    ]


def in_layers(
    where: str, of_raw: pd.DataFrame, chosen: Positions | None, of_layers: pd.DataFrame
) -> Positions | None:
    """Turns positions among the genes of raw into positions among those of the layers."""
    column = var.name_column([of_raw, of_layers])
    raw, present = _names_in(of_raw, column), _names_in(of_layers, column)
    if raw.equals(present):
        return chosen
    chosen = np.arange(len(raw)) if chosen is None else chosen
    wanted = raw[chosen[chosen >= 0]]
    found = np.full(len(chosen), -1)
    found[chosen >= 0] = own = positions(where, present, wanted)
    if len(missing := wanted[own < 0]):
        raise DataError(
            f"{where} has {_some(missing)} in raw but not in its layers; "
            "set genes to those that the layers have"
        )
    return found
