"""Choosing the course for a DataLoader's arguments, or for a loader of PyTorch's own class."""

import dataclasses
from typing import Any

import torch
from torch.utils.data import DistributedSampler, IterableDataset

from headrace._order.base import Course
from headrace._order.indexed import OrderCourse
from headrace._order.options import Rules
from headrace._order.stream import StreamCourse
from headrace._table.detect import is_table
from headrace._torch import samplers
from headrace._torch.sampler_order import SamplerCourse
from headrace._torch.samplers import OrderBatchSampler, RowSampler


def draw_seed(rules: Rules, generator: torch.Generator | None) -> int:
    if rules.seed is not None:
        return rules.seed
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator).item())


def our_order(
    dataset: Any, rules: Rules, sampler: Any, batch_sampler: Any, generator: Any
) -> OrderCourse | None:
    """None if a sampler is to choose the rows of this map-style dataset."""
    if type(batch_sampler) is OrderBatchSampler and batch_sampler.course:
        return batch_sampler.course
    if course := samplers.recover(sampler, rules.batch_size, rules.last_batch == "drop"):
        return course
    if not (rules.imply_our_order or is_table(dataset)):
        return None
    if batch_sampler is None and sampler is None:
        return OrderCourse(dataset, rules, draw_seed(rules, generator))
    if batch_sampler is None and type(sampler) is DistributedSampler:
        theirs = (sampler.rank, sampler.num_replicas)
        if isinstance(rules.shard, tuple | list) and tuple(rules.shard) != theirs:
            raise ValueError(f"shard={rules.shard} contradicts the sampler, which has {theirs}")
        rules = dataclasses.replace(rules, shuffle=rules.shuffle or bool(sampler.shuffle))
        return OrderCourse(dataset, samplers.sharded_as(rules, sampler), 0, sampler)
    given = sampler if batch_sampler is None else batch_sampler
    if rules.row_choosers() and not samplers.find_row_sampler(given):
        name = "sampler" if batch_sampler is None else "batch_sampler"
        raise ValueError(
            f"{name} option is mutually exclusive with {', '.join(rules.row_choosers())}, "
            "since both choose the rows"
        )
    return None


def _carried_by(sampler: Any) -> OrderCourse | None:
    if type(sampler) is OrderBatchSampler:
        return sampler.course
    return sampler.course if type(sampler) is RowSampler and not sampler.course.is_batched else None


def of_rows(loader: Any, course: Course | None, seed: int | None) -> Course:
    """That of the loader's sampler as it is now: subclasses and frameworks do replace it."""
    sampler = loader._index_sampler
    if isinstance(course, OrderCourse | SamplerCourse) and course.sampler is sampler:
        return course
    if carried := _carried_by(sampler):
        return carried
    if ours := samplers.find_row_sampler(sampler):
        seed = ours.course.seed
    return SamplerCourse(loader.dataset, sampler, seed, batched=loader._auto_collation)


def of_plain_loader(loader: Any, course: Course | None) -> Course:
    """That of a loader of PyTorch's own class."""
    if not isinstance(loader.dataset, IterableDataset):
        return of_rows(loader, course, None)
    if isinstance(course, StreamCourse) and course.dataset is loader.dataset:
        return course
    rules = Rules(loader.batch_size, last_batch="drop" if loader.drop_last else None)
    return StreamCourse(loader.dataset, rules, None)
