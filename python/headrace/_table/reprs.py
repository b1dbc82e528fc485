"""The repr of a table. It needs only the table's schema, and runs none of the user's code.

Only the name of a user's function or type is shown, because its repr may contain a secret.
"""

import itertools
import types
from collections.abc import Collection, Mapping
from typing import Any

from headrace._table.transforms import Transform

MAX_ITEMS = 8
MAX_ITEM_LENGTH = 60

_NAMED_TYPES = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, type)


def name_of(thing: Any) -> str:
    is_named = type(thing) in _NAMED_TYPES
    return str(getattr(thing, "__name__", "method") if is_named else type(thing).__name__)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def _listed(items: Collection[str]) -> str:
    shown = [shortened(item, MAX_ITEM_LENGTH) for item in itertools.islice(items, MAX_ITEMS)]
    more = len(items) - len(shown)
    return ", ".join([*shown, f"and {more:,} more"] if more else shown)


def of_table(rows: int, schema: Any, fields: Mapping[str, Any], transform: Transform | None) -> str:
    columns = [f"{column.name}: {column.type}" for column in schema]
    parts = [f"headrace.Table of {rows:,} rows", _listed(columns)]
    if fields:
        parts.append("fields " + _listed([f"{name}={name_of(f)}" for name, f in fields.items()]))
    if transform is not None:
        parts.append("transform " + _listed(list(map(name_of, transform.functions))))
    return f"<{'; '.join(filter(None, parts))}>"


def of_mixture(rows: int, sizes: Mapping[str, int]) -> str:
    sources = [f"{name}: {size:,} rows" for name, size in sizes.items()]
    return f"<headrace.Mixture of {rows:,} rows an epoch; {_listed(sources)}>"
