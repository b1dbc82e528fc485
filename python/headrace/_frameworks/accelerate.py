"""Accelerate, which throws a loader away and builds one of PyTorch's class from its attributes.

The multiprocessing_context that it reads from ours carries our loader along. Its module gets a
constructor that notices this, and builds a loader of ours with all of the options. Other loaders
are not affected.
"""

import itertools
import sys
import weakref
from typing import Any, NamedTuple

import torch.utils.data
from torch.utils.data import DistributedSampler

from headrace._errors import warn
from headrace._frameworks import datasets
from headrace._frameworks.callers import frames_of
from headrace._order.stream import StreamOrder
from headrace._torch.sampler_parts import parts_of
from headrace._torch.samplers import find_row_sampler

MODULE = "accelerate.data_loader"


class _Carrier(NamedTuple):
    loader: Any


class _LikeStock(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, torch.utils.data.DataLoader)


class _Constructor(torch.utils.data.DataLoader[Any], metaclass=_LikeStock):
    """Stands in Accelerate's module under the name of PyTorch's class."""

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        from headrace._torch.prepared import PreparedLoader

        if isinstance(carrier := options.get("multiprocessing_context"), _Carrier):
            options["multiprocessing_context"] = carrier.loader.multiprocessing_context
            return PreparedLoader(carrier.loader, *arguments, **options)
        return torch.utils.data.DataLoader(*arguments, **options)


def _shards_itself(loader: Any) -> str | None:
    ours = find_row_sampler(loader._index_sampler)
    parts = (part for _, part in parts_of(loader._index_sampler))
    if ours and ours.batch_order.order_options.shard:
        return "shard=" if loader.shard else "its DistributedSampler"
    if any(isinstance(part, DistributedSampler) and part.num_replicas > 1 for part in parts):
        return "its DistributedSampler"
    return "split_dataset_by_node" if datasets.is_split_by_rank(loader.dataset) else None


def _check_processes(loader: Any, *, dispatches: bool) -> None:
    """Refuse what would lose rows when Accelerate shares the batches out."""
    if how := _shards_itself(loader):
        raise ValueError(
            f"Accelerate shards this loader itself, so {how} would lose rows. Leave that out, or "
            "use the loader without passing it to prepare()"
        )
    ours = find_row_sampler(loader._index_sampler)
    if (
        ours
        and ours.batch_order.order_options.is_random
        and ours.batch_order.order_options.seed is None
        and not dispatches
    ):
        raise ValueError("under Accelerate a random order needs seed=, since ranks must agree")
    order_options = getattr(
        ours.batch_order if ours else loader._engine.batch_order, "order_options", None
    )
    if dispatches and order_options and order_options.has_uneven_batches:
        raise ValueError(
            "Accelerate's dispatch_batches would lose rows of batches that differ in size. Pass "
            "dispatch_batches=False, or with batches_per_epoch use last_batch='rollover'"
        )


def _warn_of_torchdata(loader: Any) -> None:
    batch_order = loader._engine.batch_order
    if isinstance(batch_order, StreamOrder) and batch_order.seed is not None:
        raise ValueError(
            "with use_stateful_dataloader, Accelerate would drop this stream's order. Turn that "
            "off: the prepared loader has state_dict() and load_state_dict() without it"
        )
    warn(
        "With use_stateful_dataloader, Accelerate uses torchdata's loader in place of headrace's. "
        "The rows stay the same, but on_error, retries, threads and seeded augmentations are "
        "lost. The prepared loader has state_dict() and load_state_dict() without that option."
    )


def carrier_for_caller(loader: Any) -> _Carrier | None:
    """None unless Accelerate is reading the loader's attributes in order to build another."""
    if sys._getframe(2).f_globals.get("__name__") != MODULE:
        return None
    frames = {frame.f_code.co_name: frame for frame in itertools.islice(frames_of(MODULE), 3)}
    if frame := frames.get("prepare_data_loader"):
        given = frame.f_locals
        if given["num_processes"] > 1:
            _check_processes(loader, dispatches=given["dispatch_batches"])
        if given["use_stateful_dataloader"]:
            _warn_of_torchdata(loader)
            return None
    elif "skip_first_batches" not in frames:
        return None
    sys.modules[MODULE].DataLoader = _Constructor  # type: ignore[attr-defined]
    return _Carrier(loader)


class Adapter:
    """The object of Accelerate's that wraps a prepared loader, and counts its epochs."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = weakref.ref(adapter)
        deals = hasattr(adapter, "submesh_tp") and not (adapter.split_batches or adapter.submesh_tp)
        self.batches_per_step: int = adapter.state.num_processes if deals else 1

    @classmethod
    def calling(cls, loader: Any) -> "Adapter | None":
        """None also for the kind that only skips batches, and neither counts nor reads ahead."""
        for frame in frames_of(MODULE):
            members = getattr(adapter := frame.f_locals.get("self"), "__dict__", {})
            if members.get("base_dataloader") is loader and "iteration" in members:
                return cls(adapter)
        return None

    @property
    def epoch(self) -> int:
        return int(self._adapter().iteration)  # type: ignore[union-attr]

    def set_epoch(self, epoch: int) -> None:
        self._adapter().set_epoch(epoch)  # type: ignore[union-attr]

    def count_used(self, given: int) -> int:
        """Of so many batches that it has taken. It holds one step's until the next has come."""
        if getattr(self._adapter(), "end_of_dataloader", False):
            return given
        return max(given - 1, 0) // self.batches_per_step * self.batches_per_step
