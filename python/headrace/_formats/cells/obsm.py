"""Joins a key of obsm between several AnnData."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from headrace._errors import DataError
from headrace._formats.cells import annotations
from headrace._formats.cells.array_matrices import ArrayMatrix
from headrace._table.values import arrays, user_data

ADVICE = "leave it out of obsm="


def _describe(value: Any) -> str:
    """Two values can be joined if their descriptions are the same."""
    if isinstance(value, pd.DataFrame):
        return f"a DataFrame of {sorted(map(str, value.columns))}"
    if isinstance(value, ArrayMatrix):
        return f"a matrix of {value.width} columns"
    return f"an array whose rows have the shape {value.shape[1:]}"


def check_alike(name: str, files: Sequence[str], values: Sequence[Any]) -> None:
    first = _describe(values[0])
    for where, value in zip(files, values, strict=True):
        if (own := _describe(value)) != first:
            raise DataError(
                f"obsm {name!r} is {first:.200} in {files[0]}, and {own:.200} in {where}; {ADVICE}"
            )


def _has_only_numbers(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "biuf" for kind in frame.dtypes)


def _as_array(frame: pd.DataFrame) -> Any:
    kind = np.result_type(*(getattr(each, "numpy_dtype", each) for each in frame.dtypes))
    if not frame.isna().to_numpy().any():
        return frame.to_numpy(kind, copy=True)
    return frame.to_numpy(kind if kind.kind == "f" else np.float64, copy=True, na_value=np.nan)


def as_columns(name: str, files: Sequence[str], values: Sequence[Any]) -> list[pa.Array]:
    """For what is not an ArrayMatrix. A DataFrame gives a matrix, or else a struct."""
    if isinstance(values[0], pd.DataFrame):
        order = values[0].columns
        if order.has_duplicates or order.empty:
            raise DataError(f"obsm {name!r} of {files[0]} needs columns, with distinct names")
        names = list(map(str, order))
        frames = [frame.rename(columns=str)[names] for frame in values]
        if not all(map(_has_only_numbers, frames)):
            parts = [{n: annotations.from_series(frame[n]) for n in names} for frame in frames]
            batches = annotations.join(files, list(map(len, frames)), parts, names, ADVICE)
            return [batch.to_struct_array() for batch in batches]
        values = list(map(_as_array, frames))
    return [arrays.combined(user_data.named_column(name, each)) for each in values]
