"""Checking that each worker and each rank takes a different share of a stream."""

import itertools
import sys
from typing import Any

from headrace import _frameworks
from headrace._base.dataset_parts import names_used_by
from headrace._errors import DataError, warn
from headrace._order.item_digests import MIN_ITEMS, is_distinct, read_summaries
from headrace._order.stream_positions import WorkerPosition


def _smallest_digests(field: Any) -> set[int]:
    return set(field["least"][: field["n_least"]])


def _overlap(ours: Any, theirs: Any, *, has_ended: bool) -> bool:
    """Whether two workers gave the same values for a field. A constant field proves nothing."""
    if ours["total"] == theirs["total"] and ours["n_least"] > 1:
        return has_ended or bool(ours["n_least"] >= MIN_ITEMS)
    first, second = _smallest_digests(ours), _smallest_digests(theirs)
    is_common = len(first & second) >= max(MIN_ITEMS, min(len(first), len(second)) // 4)
    return is_common and is_distinct(ours) and is_distinct(theirs)


def _is_apart(ours: Any, theirs: Any) -> bool:
    """Whether a field is not random, and the two workers had no value in common."""
    return not (ours["may_vary"] or _smallest_digests(ours) & _smallest_digests(theirs))


def _repeat_each_other(ours: WorkerPosition, theirs: WorkerPosition, *, has_ended: bool) -> bool:
    whole, *fields = zip(*(read_summaries(m.summaries) for m in (ours, theirs)), strict=False)
    if _overlap(*whole, has_ended=has_ended):
        return True
    # A dataset that knows about the other workers may number the rows of each share from 0.
    if "num_workers" in ours.asked or ("id" in ours.asked and any(_is_apart(*f) for f in fields)):
        return False
    # A dataset that never asks for its worker id reads the same rows, even if its items differ.
    is_alike = has_ended and "id" not in ours.asked and whole[0]["count"] == whole[1]["count"]
    return bool(is_alike) or any(_overlap(*field, has_ended=has_ended) for field in fields)


def _shards_by_other_means(dataset: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    if data and isinstance(dataset, data.IterDataPipe):
        pipes = data.graph_settings.get_all_graph_pipes(data.graph.traverse_dps(dataset))
        return any(hasattr(pipe, "apply_sharding") for pipe in pipes)
    names = names_used_by(dataset, stop_at=_frameworks.hf_stream_class())
    asks_for_rank = not names.isdisjoint(("rank", "get_rank", "global_rank", "RANK"))
    return asks_for_rank or _frameworks.is_split_by_rank(dataset)


class ShareChecks:
    """Each loader has one of these, so that it gives each warning only once."""

    def __init__(self, *, is_shard_given: bool, has_fixed_length: bool) -> None:
        self._is_shard_given = is_shard_given
        self._may_fall_out_of_step = not has_fixed_length
        self._has_warned_of_repeats = False

    def require_shard(self, dataset: Any, positions: list[WorkerPosition], world_size: int) -> None:
        """Call this after an iterator's first batch."""
        if world_size == 1 or not self._is_shard_given:
            return
        has_asked = any(each.asked & {"share", "rank"} for each in positions)
        if not has_asked and not _shards_by_other_means(dataset):
            raise DataError(
                f"shard= is given, but this iterable dataset does not shard itself, so each of the "
                f"{world_size} ranks would get every row. In __iter__, take the share with "
                "headrace.shard_iterable(items); or leave shard= out, if each rank has a dataset "
                "of its own"
            )

    def warn_if_sharded(self, positions: list[WorkerPosition], world_size: int) -> None:
        is_sharded = self._is_shard_given or any("share" in each.asked for each in positions)
        if self._may_fall_out_of_step and is_sharded and world_size > 1:
            self._may_fall_out_of_step = False
            warn(
                "The ranks' shares of a stream may differ in length, and then the ranks fall out "
                "of step and the job hangs. Set batches_per_epoch to make their lengths equal."
            )

    def check_workers(
        self, positions: list[WorkerPosition], workers: int, *, has_ended: bool
    ) -> None:
        unshared = [each for each in positions if each.summaries and "share" not in each.asked]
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
