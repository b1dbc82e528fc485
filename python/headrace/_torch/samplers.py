"""Samplers that carry our order, so that it survives when a framework rebuilds the loader.

A framework may wrap `.batch_sampler`. Or it may wrap `.sampler` for its ranks, and build a new
instance of the batch sampler's class around that.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from headrace import _frameworks
from headrace._loader import new_order
from headrace._order import ranks
from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions
from headrace._torch.sampler_parts import samplers_in


class _OrderSampler(Sampler[Any]):
    def __init__(self, batch_order: Any) -> None:
        self.batch_order = batch_order

    def set_epoch(self, epoch: int) -> None:
        """Ignore the Trainer's call: it follows the first iter(), and may be wrong on a resume."""
        if not (self.batch_order.is_managed and _frameworks.is_trainer_setting_epoch()):
            self.batch_order.set_epoch(epoch)


class RowSampler(_OrderSampler):
    """The rows of our order."""

    batch_order: IndexedOrder

    def __iter__(self) -> Iterator[int]:
        yield from itertools.chain.from_iterable(self.batch_order.rows())

    def __len__(self) -> int:
        if not self.batch_order.is_batched:
            return self.batch_order.length()
        rank, world_size = ranks.resolve(self.batch_order.options.shard) or (0, 1)
        return len(range(rank, len(self.batch_order.dataset), world_size))


def order_in(sampler: Any) -> IndexedOrder | None:
    """The order of the RowSampler that this sampler is or wraps."""
    orders = (part.batch_order for part in samplers_in(sampler) if isinstance(part, RowSampler))
    return next(orders, None)


def sharded_as(options: OrderOptions, sampler: DistributedSampler[Any]) -> OrderOptions:
    seed = sampler.seed % 2**64 if options.seed is None and options.is_random else options.seed
    return dataclasses.replace(options, shard=(sampler.rank, sampler.num_replicas), seed=seed)


def recover(sampler: Any, batch_size: int | None, drop_last: bool) -> IndexedOrder | None:
    """The order of a RowSampler, which may be inside a framework's DistributedSampler."""
    order, is_wrapped = order_in(sampler), isinstance(sampler, DistributedSampler)
    if order is None or not (is_wrapped or isinstance(sampler, RowSampler)):
        return None
    options = sharded_as(order.options, sampler) if is_wrapped else order.options
    if batch_size is None and options.has_uneven_batches:  # our batch sampler says None then
        batch_size = options.batch_size
    is_same = (batch_size, drop_last) == (options.batch_size, options.last_batch == "drop")
    if not (is_same or options.max_tokens):
        kept = options.last_batch if options.last_batch != "drop" else None
        options = dataclasses.replace(
            options, batch_size=batch_size, last_batch="drop" if drop_last else kept
        )
    return order if options is order.options else new_order(order.dataset, options, order.seed)


class OrderBatchSampler(BatchSampler):
    """The batches of our order. Around any other sampler, it acts as PyTorch's BatchSampler."""

    def __init__(self, sampler: Any, batch_size: Any, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._share = (0, 1)
        if (order := recover(sampler, batch_size, drop_last)) is None:
            return
        # Giving each rank the same number of steps could repeat rows, which prediction must not.
        if _frameworks.is_prediction_sampler(sampler) and (
            batch_size == 1 or order.options.bucket or len(order.dataset) < sampler.num_replicas
        ):
            self._share = (sampler.rank, sampler.num_replicas)
            options = dataclasses.replace(order.options, shard=None)
            order = new_order(order.dataset, options, order.seed)
        self.sampler = RowSampler(order)

    @property
    def batch_order(self) -> IndexedOrder | None:
        return self.sampler.batch_order if isinstance(self.sampler, RowSampler) else None

    def __iter__(self) -> Iterator[list[int]]:
        if order := self.batch_order:
            yield from itertools.islice(order.rows(), self._share[0], None, self._share[1])
        else:
            yield from super().__iter__()

    def __len__(self) -> int:
        if order := self.batch_order:
            return len(range(self._share[0], order.length(), self._share[1]))
        return super().__len__()


def is_rebuilt(batch_sampler: Any) -> bool:
    """Whether a framework made it from ours, in which case it has the loader's options."""
    return any(type(part) is OrderBatchSampler for part in samplers_in(batch_sampler))


class StreamSampler(_OrderSampler):
    """Like PyTorch's sampler for a stream, but a framework can set its epoch."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)
