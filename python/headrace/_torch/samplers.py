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
from headrace._order.base import Course
from headrace._order.indexed import OrderCourse
from headrace._order.options import Rules
from headrace._order.stream import StreamCourse
from headrace._torch.sampler_parts import parts_of


def _set_epoch(course: Course, epoch: int) -> None:
    """Lightning's call comes after its first iter(), and on a resume may name the wrong epoch."""
    if not (course.is_managed and is_lightning_setting_epoch()):
        course.set_epoch(epoch)


class RowSampler(Sampler[int]):
    """The rows of our order."""

    def __init__(self, course: OrderCourse) -> None:
        self.course = course

    def __iter__(self) -> Iterator[int]:
        yield from itertools.chain.from_iterable(self.course.rows())

    def __len__(self) -> int:
        if not self.course.is_batched:
            return self.course.length()
        rank, world_size = ranks.resolve(self.course.rules.shard) or (0, 1)
        return len(range(rank, len(self.course.dataset), world_size))

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self.course, epoch)


def find_row_sampler(sampler: Any) -> RowSampler | None:
    parts = (part for _, part in parts_of(sampler))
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
    if batch_size is None and rules.has_uneven_batches:  # as our batch sampler says
        batch_size = rules.batch_size
    is_same = (batch_size, drop_last) == (rules.batch_size, rules.last_batch == "drop")
    if not (is_same or rules.max_tokens):
        last_batch = rules.last_batch if rules.last_batch != "drop" else None
        rules = dataclasses.replace(
            rules, batch_size=batch_size, last_batch="drop" if drop_last else last_batch
        )
    return course if rules is course.rules else OrderCourse(course.dataset, rules, course.seed)


class OrderBatchSampler(BatchSampler):
    """The batches of our order; or, around a sampler that does not carry it, PyTorch's."""

    def __init__(self, sampler: Any, batch_size: Any, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._share = (0, 1)
        if (course := recover(sampler, batch_size, drop_last)) is None:
            return
        is_predicting = type(sampler).__name__.startswith("Unrepeated")  # under Lightning
        if is_predicting and (
            batch_size == 1 or course.rules.bucket or len(course.dataset) < sampler.num_replicas
        ):  # equal steps could repeat rows, and prediction does not need them
            self._share = (sampler.rank, sampler.num_replicas)
            rules = dataclasses.replace(course.rules, shard=None)
            course = OrderCourse(course.dataset, rules, course.seed)
        self.sampler = RowSampler(course)

    @property
    def course(self) -> OrderCourse | None:
        return self.sampler.course if isinstance(self.sampler, RowSampler) else None

    def __iter__(self) -> Iterator[list[int]]:
        if course := self.course:
            yield from itertools.islice(course.rows(), self._share[0], None, self._share[1])
        else:
            yield from super().__iter__()

    def __len__(self) -> int:
        if course := self.course:
            return len(range(self._share[0], course.length(), self._share[1]))
        return super().__len__()


def is_rebuilt(batch_sampler: Any) -> bool:
    """Whether a framework has made it from ours, so that it has had the loader's options."""
    return any(type(part) is OrderBatchSampler for _, part in parts_of(batch_sampler))


class StreamSampler(Sampler[None]):
    """As PyTorch's own for a stream; but Lightning tells it the epoch."""

    def __init__(self, course: StreamCourse) -> None:
        self.course = course

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)

    def set_epoch(self, epoch: int) -> None:
        _set_epoch(self.course, epoch)
