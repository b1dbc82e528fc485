"""The repr of a loader.

A user's object is shown only by the name of its type or function, since its repr may hold a secret.
None of the user's code runs, and no data is read.
"""

import multiprocessing
import numbers
import types
from collections.abc import Collection
from typing import Any

from headrace._base.options import RETRIES
from headrace._order.options import Blocks, Bucket
from headrace._table.detect import is_mixture, is_table
from headrace._table.reprs import name_of

# Each of these options is shown unless it is None or one of the listed values.
_DEFAULTS: dict[str, tuple[Any, ...]] = {
    "seed": (),
    "shard": (False,),
    "last_batch": ("keep",),
    "drop_last": (False,),
    "batches_per_epoch": (),
    "bucket": (),
    "weights": (),
    "collate_fn": ("default_collate", "default_convert"),
    "output": ("numpy",),
    "pin_memory": (False,),
    "device": (),
    "threads": (),
    "multiprocessing_context": (),
    "persistent_workers": (False,),
    "prefetch_factor": (2,),
    "worker_init_fn": (),
    "in_order": (True,),
    "timeout": (0,),
    "retries": (RETRIES,),
    "on_error": ("raise",),
}
_WORDS = ("keep", "drop", "rollover", "numpy", "torch", "arrow", "raise", "skip")


def _shown(value: Any, words: Collection[str]) -> str:
    """A string is shown only if it is one of the words."""
    kind = type(value)
    if value is None or kind is bool or (kind is str and value in words):
        return repr(value)
    if issubclass(kind, numbers.Real) and kind.__module__ in ("builtins", "numpy"):
        return str(value)
    if (kind.__module__, kind.__name__) == ("torch", "device"):
        return repr(str(value))
    if kind in (tuple, list) and len(value) == 2 and all(type(each) is int for each in value):
        return repr(value)
    if kind in (Blocks, Bucket):
        options = (
            f"{name}={_shown(each, words)}"
            for name, each in vars(value).items()
            if each is not getattr(kind, name, None)
        )
        return f"{kind.__name__}({', '.join(options)})"
    return f"<{name_of(value)}>"


def _is_default(name: str, value: Any) -> bool:
    plain = value.__name__ if type(value) is types.FunctionType else value
    return value is None or (type(plain) in (bool, int, float, str) and plain in _DEFAULTS[name])


def _order_of(members: dict[str, Any]) -> dict[str, Any]:
    order = getattr(members.get("_runtime"), "order", None)
    if options := getattr(order, "options", None):  # any other order has a sampler
        return {"shuffle": options.shuffle}
    if members.get("batch_size") is None and members.get("batch_sampler") is not None:
        return {"batch_sampler": members["batch_sampler"]}
    return {"sampler": members["sampler"]} if "sampler" in members else {}


def of_loader(loader: Any) -> str:
    members, kind = dict(vars(loader)), type(loader)
    members.setdefault(
        "multiprocessing_context", members.get("_DataLoader__multiprocessing_context")
    )
    name = f"headrace.{kind.__name__}" if kind.__module__ == "headrace" else kind.__name__
    dataset, words = members.get("dataset"), [*_WORDS, *multiprocessing.get_all_start_methods()]
    source = name_of(dataset)
    if is_table(dataset):
        source, words = f"a table of {len(dataset):,} rows", words + dataset.schema.names
    elif is_mixture(dataset):
        source = f"a mixture of {len(dataset):,} rows"
    options = {"batch_size": members.get("batch_size"), **_order_of(members)}
    options["num_workers"] = members.get("num_workers")
    options |= {key: members[key] for key in _DEFAULTS if not _is_default(key, members.get(key))}
    shown = ", ".join(f"{key}={_shown(value, words)}" for key, value in options.items())
    return f"<{name} over {source}; {shown}>"
