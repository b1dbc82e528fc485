"""The columns that a reader of cells is asked for."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace._formats.file_columns import strings_of
from headrace._table.var import MATRIX


class Choice(NamedTuple):
    obs: list[str]
    layers: dict[str, str]  # the key of each, by the name of its column
    obsm: dict[str, str]


def checked(obs: Iterable[str], layers: Iterable[str], obsm: Iterable[str], own: str) -> Choice:
    """Checks a reader's arguments. `own` is the column of ids, which is always included."""
    names = [name for name in dict.fromkeys(strings_of("obs", obs)) if name != own]
    if MATRIX in names:
        raise ValueError(f"{MATRIX!r} is the name of the matrix, and cannot be that of obs too")
    taken = {MATRIX: "the matrix", own: "the cells' ids"} | dict.fromkeys(names, "an obs column")
    keys: dict[str, dict[str, str]] = {"layers": {}, "obsm": {}}
    for group, given in zip(keys, (layers, obsm), strict=True):
        for name in dict.fromkeys(strings_of(group, given)):
            if name in taken:
                raise ValueError(
                    f"{name!r} in {group}= is also the name of {taken[name]}; "
                    f"ask for '{group}/{name}', which then is its column's name"
                )
            taken[name], keys[group][name] = f"a key of {group}", name.removeprefix(f"{group}/")
    return Choice(names, **keys)
