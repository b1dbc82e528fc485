"""Choosing the batch order for a DataLoader's arguments, or for a loader of PyTorch's own class."""

import dataclasses
from typing import Any

from torch.utils.data import DistributedSampler, IterableDataset

from headrace._base import seeding
from headrace._loader import new_order
from headrace._order.base import BatchOrder
from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_mixture, is_table
from headrace._torch import samplers
from headrace._torch.sampler_order import SamplerOrder
from headrace._torch.samplers import OrderBatchSampler, RowSampler


def draw_seed(options: OrderOptions, generator: Any) -> int:
    return seeding.draw_from_global(generator) if options.seed is None else options.seed


def our_order(
    dataset: Any, options: OrderOptions, sampler: Any, batch_sampler: Any, generator: Any
) -> IndexedOrder | None:
    """Our order for a map-style dataset, or None if a sampler must choose the rows."""
    if type(batch_sampler) is OrderBatchSampler and batch_sampler.batch_order:
        return batch_sampler.batch_order
    if order := samplers.recover(sampler, options.batch_size, options.last_batch == "drop"):
        return order
    if not (options.imply_our_order or is_table(dataset) or is_mixture(dataset)):
        return None
    if batch_sampler is None and sampler is None:
        return new_order(dataset, options, draw_seed(options, generator))
    if batch_sampler is None and type(sampler) is DistributedSampler:
        theirs = (sampler.rank, sampler.num_replicas)
        if isinstance(options.shard, tuple | list) and tuple(options.shard) != theirs:
            raise ValueError(f"shard={options.shard} contradicts the sampler, which has {theirs}")
        options = dataclasses.replace(options, shuffle=options.shuffle or bool(sampler.shuffle))
        return new_order(dataset, samplers.sharded_as(options, sampler), 0, sampler)
    given = sampler if batch_sampler is None else batch_sampler
    if options.row_choosers() and not samplers.order_in(given):
        name = "sampler" if batch_sampler is None else "batch_sampler"
        raise ValueError(
            f"{name} option is mutually exclusive with {', '.join(options.row_choosers())}, "
            "since both choose the rows"
        )
    return None


def of_rows(loader: Any, order: BatchOrder | None, seed: int | None) -> BatchOrder:
    """The order for the loader's current sampler, which a subclass or framework may replace."""
    sampler = loader._index_sampler
    if isinstance(order, IndexedOrder | SamplerOrder) and order.sampler is sampler:
        return order
    if type(sampler) is OrderBatchSampler and sampler.batch_order:
        return sampler.batch_order
    if type(sampler) is RowSampler and not sampler.batch_order.is_batched:
        return sampler.batch_order
    if ours := samplers.order_in(sampler):
        seed = ours.seed
    elif is_mixture(loader.dataset):
        raise ValueError(
            "a mixture chooses its own rows, so it needs headrace's loader without a sampler or a "
            "batch_sampler; use shuffle=, seed= and shard="
        )
    return SamplerOrder(loader.dataset, sampler, seed, batched=loader._auto_collation)


def of_plain_loader(loader: Any, order: BatchOrder | None) -> BatchOrder:
    """The order for a loader of PyTorch's own class."""
    if not isinstance(loader.dataset, IterableDataset):
        return of_rows(loader, order, None)
    if isinstance(order, StreamOrder) and order.dataset is loader.dataset:
        return order
    options = OrderOptions(loader.batch_size, last_batch="drop" if loader.drop_last else None)
    return StreamOrder(loader.dataset, options, None)
