"""Our order in the shapes that frameworks carry over when they rebuild a loader.

Lightning wraps `.sampler` for its ranks, and builds the batch sampler's class anew around that.
Accelerate wraps `.batch_sampler`.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from headrace._frameworks.callers import is_lightning_setting_epoch
from headrace._order import ranks
from headrace._order.base import BatchOrder
from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions
from headrace._order.stream import StreamOrder
from headrace._torch.sampler_parts import parts_of


def _set_epoch(batch_order: BatchOrder, epoch: int) -> None:
    """Lightning's call comes after its first iter(), and on a resume may name the wrong epoch."""
    if not (batch_order.is_managed and is_lightning_setting_epoch()):
        batch_order.set_epoch(epoch)


class RowSampler(Sampler[int]):
    """The rows of our order."""

    def __init__(self, batch_order: IndexedOrder) -> None:
        self.batch_order = batch_order

    def __iter__(self) -> Iterator[int]:
        yield from itertools.chain.from_iterable(self.batch_order.rows())

    def __len__(self) -> int:
        if not self.batch_order.is_batched:
            return self.batch_order.length()
        rank, world_size = ranks.resolve(self.batch_order.order_options.shard) or (0, 1)
        return len(range(rank, len(self.batch_order.dataset), world_size))

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self.batch_order, epoch)


def find_row_sampler(sampler: Any) -> RowSampler | None:
    parts = (part for _, part in parts_of(sampler))
    return next((part for part in parts if isinstance(part, RowSampler)), None)


def sharded_as(order_options: OrderOptions, sampler: DistributedSampler[Any]) -> OrderOptions:
    seed = (
        sampler.seed % 2**64
        if order_options.seed is None and order_options.is_random
        else order_options.seed
    )
    return dataclasses.replace(order_options, shard=(sampler.rank, sampler.num_replicas), seed=seed)


def recover(sampler: Any, batch_size: int | None, drop_last: bool) -> IndexedOrder | None:
    """The order that a sampler of ours carries, also from within Lightning's wrapper."""
    ours = find_row_sampler(sampler)
    is_wrapped = isinstance(sampler, DistributedSampler)
    if ours is None or not (is_wrapped or ours is sampler):
        return None
    batch_order = ours.batch_order
    order_options = (
        sharded_as(batch_order.order_options, sampler) if is_wrapped else batch_order.order_options
    )
    if batch_size is None and order_options.has_uneven_batches:  # as our batch sampler says
        batch_size = order_options.batch_size
    is_same = (batch_size, drop_last) == (
        order_options.batch_size,
        order_options.last_batch == "drop",
    )
    if not (is_same or order_options.max_tokens):
        last_batch = order_options.last_batch if order_options.last_batch != "drop" else None
        order_options = dataclasses.replace(
            order_options, batch_size=batch_size, last_batch="drop" if drop_last else last_batch
        )
    return (
        batch_order
        if order_options is batch_order.order_options
        else IndexedOrder(batch_order.dataset, order_options, batch_order.seed)
    )


class OrderBatchSampler(BatchSampler):
    """The batches of our order; or, around a sampler that does not carry it, PyTorch's."""

    def __init__(self, sampler: Any, batch_size: Any, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._share = (0, 1)
        if (batch_order := recover(sampler, batch_size, drop_last)) is None:
            return
        is_predicting = type(sampler).__name__.startswith("Unrepeated")  # under Lightning
        if is_predicting and (
            batch_size == 1
            or batch_order.order_options.bucket
            or len(batch_order.dataset) < sampler.num_replicas
        ):  # equal steps could repeat rows, and prediction does not need them
            self._share = (sampler.rank, sampler.num_replicas)
            order_options = dataclasses.replace(batch_order.order_options, shard=None)
            batch_order = IndexedOrder(batch_order.dataset, order_options, batch_order.seed)
        self.sampler = RowSampler(batch_order)

    @property
    def batch_order(self) -> IndexedOrder | None:
        return self.sampler.batch_order if isinstance(self.sampler, RowSampler) else None

    def __iter__(self) -> Iterator[list[int]]:
        if batch_order := self.batch_order:
            yield from itertools.islice(batch_order.rows(), self._share[0], None, self._share[1])
        else:
            yield from super().__iter__()

    def __len__(self) -> int:
        if batch_order := self.batch_order:
            return len(range(self._share[0], batch_order.length(), self._share[1]))
        return super().__len__()


def is_rebuilt(batch_sampler: Any) -> bool:
    """Whether a framework has made it from ours, so that it has had the loader's options."""
    return any(type(part) is OrderBatchSampler for _, part in parts_of(batch_sampler))


class StreamSampler(Sampler[None]):
    """As PyTorch's own for a stream; but Lightning tells it the epoch."""

    def __init__(self, batch_order: StreamOrder) -> None:
        self.batch_order = batch_order

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self.batch_order, epoch)
