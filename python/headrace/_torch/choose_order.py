"""Choosing the batch order for a DataLoader's arguments, or for a loader of PyTorch's own class."""

import dataclasses
from typing import Any

import torch
from torch.utils.data import DistributedSampler, IterableDataset

from headrace._order.base import BatchOrder
from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions
from headrace._order.stream import StreamOrder
from headrace._table.detect import is_table
from headrace._torch import samplers
from headrace._torch.sampler_order import SamplerOrder
from headrace._torch.samplers import OrderBatchSampler, RowSampler


def draw_seed(order_options: OrderOptions, generator: torch.Generator | None) -> int:
    if order_options.seed is not None:
        return order_options.seed
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


def our_order(
    dataset: Any, order_options: OrderOptions, sampler: Any, batch_sampler: Any, generator: Any
) -> IndexedOrder | None:
    """None if a sampler is to choose the rows of this map-style dataset."""
    if type(batch_sampler) is OrderBatchSampler and batch_sampler.batch_order:
        return batch_sampler.batch_order
    if batch_order := samplers.recover(
        sampler, order_options.batch_size, order_options.last_batch == "drop"
    ):
        return batch_order
    if not (order_options.imply_our_order or is_table(dataset)):
        return None
    if batch_sampler is None and sampler is None:
        return IndexedOrder(dataset, order_options, draw_seed(order_options, generator))
    if batch_sampler is None and type(sampler) is DistributedSampler:
        theirs = (sampler.rank, sampler.num_replicas)
        if isinstance(order_options.shard, tuple | list) and tuple(order_options.shard) != theirs:
            raise ValueError(
                f"shard={order_options.shard} contradicts the sampler, which has {theirs}"
            )
        order_options = dataclasses.replace(
            order_options, shuffle=order_options.shuffle or bool(sampler.shuffle)
        )
        return IndexedOrder(dataset, samplers.sharded_as(order_options, sampler), 0, sampler)
    given = sampler if batch_sampler is None else batch_sampler
    if order_options.row_choosers() and not samplers.find_row_sampler(given):
        name = "sampler" if batch_sampler is None else "batch_sampler"
        raise ValueError(
            f"{name} option is mutually exclusive with {', '.join(order_options.row_choosers())}, "
            "since both choose the rows"
        )
    return None


def _carried_by(sampler: Any) -> IndexedOrder | None:
    if type(sampler) is OrderBatchSampler:
        return sampler.batch_order
    return (
        sampler.batch_order
        if type(sampler) is RowSampler and not sampler.batch_order.is_batched
        else None
    )


def of_rows(loader: Any, batch_order: BatchOrder | None, seed: int | None) -> BatchOrder:
    """That of the loader's sampler as it is now: subclasses and frameworks do replace it."""
    sampler = loader._index_sampler
    if isinstance(batch_order, IndexedOrder | SamplerOrder) and batch_order.sampler is sampler:
        return batch_order
    if carried := _carried_by(sampler):
        return carried
    if ours := samplers.find_row_sampler(sampler):
        seed = ours.batch_order.seed
    return SamplerOrder(loader.dataset, sampler, seed, batched=loader._auto_collation)


def of_plain_loader(loader: Any, batch_order: BatchOrder | None) -> BatchOrder:
    """That of a loader of PyTorch's own class."""
    if not isinstance(loader.dataset, IterableDataset):
        return of_rows(loader, batch_order, None)
    if isinstance(batch_order, StreamOrder) and batch_order.dataset is loader.dataset:
        return batch_order
    order_options = OrderOptions(loader.batch_size, last_batch="drop" if loader.drop_last else None)
    return StreamOrder(loader.dataset, order_options, None)
