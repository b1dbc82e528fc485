"""Support for a framework (Accelerate) that rebuilds a loader, and divides its batches by rank."""

import dataclasses
from typing import Any

from torch.utils.data import DistributedSampler

from headrace import _frameworks
from headrace._errors import warn
from headrace._frameworks import Rebuild
from headrace._order.mixture import MixtureOrder
from headrace._order.stream import StreamOrder
from headrace._torch.sampler_parts import samplers_in
from headrace._torch.samplers import OrderBatchSampler, RowSampler, order_in


def _check_ranks(loader: Any, *, dispatches: bool) -> None:
    """Refuse the options that would lose rows when the batches are divided among the ranks."""
    ours, parts = order_in(loader._index_sampler), samplers_in(loader._index_sampler)
    how = None
    if ours and ours.options.shard:
        how = "shard=" if loader.shard else "its DistributedSampler"
    elif any(isinstance(part, DistributedSampler) and part.num_replicas > 1 for part in parts):
        how = "its DistributedSampler"
    elif _frameworks.is_split_by_rank(loader.dataset):
        how = "split_dataset_by_node"
    if how:
        raise ValueError(
            f"Accelerate shards this loader itself, so {how} would lose rows. Leave that out, or "
            "use the loader without passing it to prepare()"
        )
    if ours and ours.options.is_random and ours.options.seed is None and not dispatches:
        raise ValueError("under Accelerate a random order needs seed=, since ranks must agree")
    options = getattr(ours or loader._runtime.order, "options", None)
    if dispatches and options and options.has_uneven_batches:
        raise ValueError(
            "Accelerate's dispatch_batches would lose rows of batches that differ in size. Pass "
            "dispatch_batches=False, or with batches_per_epoch use last_batch='rollover'"
        )


def can_prepare(loader: Any, rebuild: Rebuild) -> bool:
    """Whether the rebuilt loader can be one of ours. Raises if the rows would be wrong."""
    if rebuild.is_distributed:
        _check_ranks(loader, dispatches=rebuild.dispatches)
    if not rebuild.uses_torchdata:
        return True
    order = loader._runtime.order
    if isinstance(order, StreamOrder | MixtureOrder) and order.seed is not None:
        raise ValueError(
            "with use_stateful_dataloader, Accelerate would drop this loader's order. Turn that "
            "off: the prepared loader has state_dict() and load_state_dict() without it"
        )
    warn(
        "With use_stateful_dataloader, Accelerate uses torchdata's loader in place of headrace's. "
        "The rows stay the same, but on_error, retries, threads, device and seeded augmentations "
        "are lost. The prepared loader has state_dict() and load_state_dict() without that option."
    )
    return False


def with_mixture_sharded(given: dict[str, Any]) -> dict[str, Any]:
    """Lets a mixture divide its steps among the ranks itself, in place of the framework.

    The ranks get the same batches, but the state then suits any number of ranks. Where the
    framework would fill an epoch's last step with repeated rows, the mixture takes its next ones.
    """
    share = _frameworks.accelerate_share(given.get("batch_sampler"))
    if not (share and isinstance(order := order_in(share.batches), MixtureOrder)):
        return given
    options = order.options
    assert options.batch_size
    batch_size, per_epoch = options.batch_size, options.batches_per_epoch
    if share.splits_batches:
        batch_size //= share.world_size
    elif per_epoch:
        per_epoch = -(-per_epoch // share.world_size)
    if share.fills_last_step and not per_epoch and options.last_batch in (None, "keep"):
        per_epoch = -(-len(order.dataset) // (batch_size * share.world_size))
    options = dataclasses.replace(
        options,
        shard=(share.rank, share.world_size),
        batch_size=batch_size,
        batches_per_epoch=per_epoch,
    )
    rows = RowSampler(MixtureOrder(order.dataset, options, order.seed))
    batches = OrderBatchSampler(rows, batch_size, options.last_batch == "drop")
    return given | {"batch_sampler": _frameworks.as_accelerate_share(batches, share.world_size)}


def missing_options(original: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The options of the original loader that the framework does not pass on."""
    names = ("multiprocessing_context", "retries", "on_error", "threads")
    options, order = {name: getattr(original, name) for name in names}, original._batch_order()
    options["compile"] = getattr(original, "compile", True) is not False
    options["device"] = original._device
    if isinstance(order, StreamOrder):
        names = ("seed", "last_batch", "batches_per_epoch", "bucket")
        options |= {name: getattr(order.options, name) for name in names}
        return options | {"shard": False, "shuffle": order.options.shuffle or None}
    if given.get("batch_sampler") is None and given.get("sampler") is None:
        options["sampler"] = original.sampler  # the loader has no batch size
    return options | {"seed": None if order.plans_rows else order.seed}
