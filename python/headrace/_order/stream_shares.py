"""Checking that a stream's workers and ranks each take a share of their own."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any

from headrace._base.dataset_parts import names_used_by
from headrace._errors import DataError, warn
from headrace._frameworks import datasets
from headrace._order.item_digests import LEAST_ITEMS, is_distinct, read_summaries
from headrace._order.stream_positions import Mark


def _least_of(field: Any) -> set[int]:
    return set(field["least"][: field["n_least"]])


def _overlap(ours: Any, theirs: Any, *, has_ended: bool) -> bool:
    """Whether a field has had the same values in two workers. Equal values say nothing."""
    if ours["total"] == theirs["total"] and ours["n_least"] > 1:
        return has_ended or bool(ours["n_least"] >= LEAST_ITEMS)
    first, second = _least_of(ours), _least_of(theirs)
    is_common = len(first & second) >= max(LEAST_ITEMS, min(len(first), len(second)) // 4)
    return is_common and is_distinct(ours) and is_distinct(theirs)


def _is_apart(ours: Any, theirs: Any) -> bool:
    """Whether a field that is no noise has had no value in common."""
    return not (ours["may_vary"] or _least_of(ours) & _least_of(theirs))


def _repeat_each_other(ours: Mark, theirs: Mark, *, has_ended: bool) -> bool:
    whole, *fields = zip(*(read_summaries(m.summaries) for m in (ours, theirs)), strict=False)
    if _overlap(*whole, has_ended=has_ended):
        return True
    # A dataset that knows of the other workers may well number the lines of each one's share.
    if "num_workers" in ours.asked or ("id" in ours.asked and any(_is_apart(*f) for f in fields)):
        return False
    # One that has not even asked which it is gives the same rows, whatever it makes of them.
    is_alike = has_ended and "id" not in ours.asked and whole[0]["count"] == whole[1]["count"]
    return bool(is_alike) or any(_overlap(*field, has_ended=has_ended) for field in fields)


def _has_asked_for_rank(marks: Sequence[Mark]) -> bool:
    return any(mark.asked & {"share", "rank"} for mark in marks)


def _shards_by_other_means(dataset: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.IterDataPipe):
        pipes = data.graph_settings.get_all_graph_pipes(data.graph.traverse_dps(dataset))
        return any(hasattr(pipe, "apply_sharding") for pipe in pipes)
    asks_for_rank = not names_used_by(dataset, stop_at=datasets.stream_class()).isdisjoint(
        ("rank", "get_rank", "global_rank", "RANK")
    )
    return asks_for_rank or datasets.is_split_by_rank(dataset)


class ShareChecks:
    """Of one loader, so that each warning comes once."""

    def __init__(self, *, is_shard_given: bool, has_fixed_length: bool) -> None:
        self._is_shard_given = is_shard_given
        self._may_fall_out_of_step = not has_fixed_length
        self._has_warned_of_repeats = False

    def require_shard(self, dataset: Any, marks: Sequence[Mark], world_size: int) -> None:
        """After an iterator's first batch."""
        if world_size == 1 or not self._is_shard_given or _has_asked_for_rank(marks):
            return
        if not _shards_by_other_means(dataset):
            raise DataError(
                f"shard= is given, but this iterable dataset does not shard itself, so each of the "
                f"{world_size} ranks would get every row. In __iter__, take the share with "
                "headrace.shard_iterable(items); or leave shard= out, if each rank has a dataset "
                "of its own"
            )

    def warn_if_sharded(self, marks: Sequence[Mark], world_size: int) -> None:
        is_sharded = self._is_shard_given or any("share" in mark.asked for mark in marks)
        if self._may_fall_out_of_step and is_sharded and world_size > 1:
            self._may_fall_out_of_step = False
            warn(
                "The ranks' shares of a stream may differ in length, and then the ranks fall out "
                "of step and the job hangs. Set batches_per_epoch to give each as many batches."
            )

    def check_workers(self, marks: Sequence[Mark], workers: int, *, has_ended: bool) -> None:
        unshared = [mark for mark in marks if mark.summaries and "share" not in mark.asked]
        if self._has_warned_of_repeats or not any(
            _repeat_each_other(*pair, has_ended=has_ended) for pair in itertools.pairwise(unshared)
        ):
            return
        self._has_warned_of_repeats = True
        warn(
            f"Each of the {workers} workers yields the same items, it seems, so every row of this "
            f"iterable dataset comes {workers} times. In __iter__, take each worker's share with "
            "headrace.shard_iterable(items)."
        )
