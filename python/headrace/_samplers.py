"""Our order in the shapes that frameworks carry over when they rebuild a loader.

Lightning wraps `.sampler` for its ranks, and builds the batch sampler's class anew around that.
Accelerate keeps `.batch_sampler`, or for a stream nothing but `.collate_fn`.
"""

import dataclasses
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler, Sampler

from headrace import _ranks
from headrace._course import Course
from headrace._order_course import OrderCourse
from headrace._rules import Rules
from headrace._stream_course import StreamCourse
from headrace._watch import parts_of


class RowSampler(Sampler[int]):
    """The rows of our order."""

    told_epoch: int | None = None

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
        self.told_epoch = epoch


def find_row_sampler(sampler: Any) -> RowSampler | None:
    parts = (part for _, part in parts_of(sampler))
    return next((part for part in parts if isinstance(part, RowSampler)), None)


def _accelerate_reading(dataset: Any) -> Any:
    """The loader of Accelerate's that is calling us. Nothing that it hands over refers to it."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == "accelerate.data_loader":
            loader: Any = frame.f_locals.get("self")
            if hasattr(loader, "iteration") and loader.dataset is dataset:
                return loader
    return None


def follow_accelerate(course: Course, dataset: Any) -> None:
    """Take its epoch, which it tells neither to a stream nor through skip_first_batches."""
    if (loader := _accelerate_reading(dataset)) is None:
        return
    if ours := find_row_sampler(loader.batch_sampler):
        rules = ours.course.rules
        parts = (part for _, part in parts_of(loader.batch_sampler))
        is_dealt = any(getattr(part, "num_processes", 1) > 1 for part in parts)
        is_dispatched = getattr(getattr(loader, "state", None), "num_processes", 1) > 1
        if rules.shard and (is_dealt or is_dispatched):
            raise ValueError("Accelerate shards this loader itself, so shard= would lose rows")
        if is_dealt and rules.is_random and rules.seed is None:
            raise ValueError("under Accelerate a random order needs seed=, since ranks must agree")
    course.set_epoch(loader.iteration)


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
    """The batches of our order; or, around a sampler that does not carry it, PyTorch's."""

    def __init__(self, sampler: Any, batch_size: Any, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        self._share = (0, 1)
        if (course := recover(sampler, batch_size, drop_last)) is None:
            return
        if batch_size == 1 and type(sampler).__name__.startswith("Unrepeated"):
            # Lightning is predicting. Equal steps would cost rows, and it does not need them.
            self._share = (sampler.rank, sampler.num_replicas)
            rules = dataclasses.replace(course.rules, shard=None)
            course = OrderCourse(course.dataset, rules, course.seed)
        self.sampler = RowSampler(course)

    @property
    def course(self) -> OrderCourse | None:
        return self.sampler.course if isinstance(self.sampler, RowSampler) else None

    def __iter__(self) -> Iterator[list[int]]:
        if course := self.course:
            follow_accelerate(course, course.dataset)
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

    told_epoch: int | None = None

    def __init__(self, course: StreamCourse) -> None:
        self.course = course

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)

    def set_epoch(self, epoch: int) -> None:
        self.course.set_epoch(epoch)
        self.told_epoch = epoch


def epoch_told_to(sampler: Any) -> int | None:
    return getattr(sampler, "told_epoch", getattr(sampler, "epoch", None))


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
