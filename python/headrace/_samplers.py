"""Our order in the shapes that frameworks carry over when they rebuild a loader.

Lightning wraps `.sampler` for its ranks, and builds the batch sampler's class anew around that.
Accelerate keeps `.batch_sampler`, or for a stream nothing but `.collate_fn`.
"""

import dataclasses
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from headrace import _ranks, _trail
from headrace._order_course import OrderCourse
from headrace._rules import Rules
from headrace._stream_course import StreamCourse


def _refuse_second_sharding(course: OrderCourse, reader: Any) -> None:
    """Accelerate's wrapper deals out the batches, and takes it that every rank has the same."""
    if getattr(reader, "num_processes", 1) == 1:
        return
    if course.rules.shard:
        raise ValueError("Accelerate shards this loader itself, so shard= would lose rows")
    if course.rules.is_random and course.rules.seed is None:
        raise ValueError("under Accelerate a random order needs seed=, since ranks must agree")


class RowSampler(Sampler[int]):
    """The rows of our order."""

    def __init__(self, course: OrderCourse) -> None:
        self.course = course

    def __iter__(self) -> Iterator[int]:
        yield from itertools.chain.from_iterable(self.course.rows())

    def __len__(self) -> int:
        if not self.course.is_batched:
            return self.course.length()
        rank, world_size = _ranks.resolve(self.course.rules.shard) or (0, 1)
        return len(range(rank, len(self.course.dataset), world_size))

    def set_epoch(self, epoch: int) -> None:
        self.course.set_epoch(epoch)


def find_row_sampler(sampler: Any) -> RowSampler | None:
    parts = (part for _, part in _trail.parts_of(sampler))
    return next((part for part in parts if isinstance(part, RowSampler)), None)


def sharded_as(rules: Rules, sampler: DistributedSampler[Any]) -> Rules:
    seed = sampler.seed % 2**64 if rules.seed is None and rules.is_random else rules.seed
    return dataclasses.replace(rules, shard=(sampler.rank, sampler.num_replicas), seed=seed)


def recover(sampler: Any, batch_size: int | None, drop_last: bool) -> OrderCourse | None:
    """The order that a sampler of ours carries, also from within Lightning's wrapper."""
    ours = find_row_sampler(sampler)
    is_wrapped = isinstance(sampler, DistributedSampler)
    if ours is None or not (is_wrapped or ours is sampler):
        return None
    course = ours.course
    rules = sharded_as(course.rules, sampler) if is_wrapped else course.rules
    is_same = (batch_size, drop_last) == (rules.batch_size, rules.last_batch == "drop")
    if not (is_same or rules.max_tokens):
        last_batch = rules.last_batch if rules.last_batch != "drop" else None
        rules = dataclasses.replace(
            rules, batch_size=batch_size, last_batch="drop" if drop_last else last_batch
        )
    return course if rules is course.rules else OrderCourse(course.dataset, rules, course.seed)


class OrderBatchSampler(BatchSampler):
    """The batches of our order."""

    sampler: RowSampler

    def __init__(self, sampler: Any, batch_size: int | None, drop_last: bool) -> None:
        course = recover(sampler, batch_size, drop_last)
        if course is None:
            raise TypeError(f"sampler should be that of a headrace.DataLoader, but got {sampler!r}")
        self.sampler = RowSampler(course)
        self.batch_size = None if course.rules.max_tokens else batch_size  # type: ignore[assignment]
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        _refuse_second_sharding(self.sampler.course, sys._getframe(1).f_locals.get("self"))
        yield from self.sampler.course.rows()

    def __len__(self) -> int:
        return self.sampler.course.length()


class StreamSampler(Sampler[None]):
    """As PyTorch's own for a stream; but Lightning tells it the epoch."""

    def __init__(self, course: StreamCourse) -> None:
        self.course = course

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)

    def set_epoch(self, epoch: int) -> None:
        self.course.set_epoch(epoch)


class StreamCollation:
    """A collate_fn that brings a stream's order with it."""

    def __init__(self, collate_fn: Callable[[Any], Any], rules: Rules, seed: int) -> None:
        self.__wrapped__ = collate_fn
        self.rules = rules
        self.seed = seed

    def __call__(self, samples: Any) -> Any:
        return self.__wrapped__(samples)


def unwrap(collate_fn: Any) -> Any:
    return collate_fn.__wrapped__ if isinstance(collate_fn, StreamCollation) else collate_fn
