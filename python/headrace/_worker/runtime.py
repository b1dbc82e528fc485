"""A loader's runtime: its order, its worker groups and its statistics."""

import dataclasses
from collections.abc import Callable
from typing import Any

from headrace._base.finalizers import WeakSet
from headrace._order import ranks
from headrace._order.base import BatchOrder, Start
from headrace._order.mixture import MixtureOrder
from headrace._order.states import State
from headrace._table.detect import is_mixture, is_table, tables_in
from headrace._worker import table_config
from headrace._worker.background import ProcessContext, ThreadContext
from headrace._worker.config import WorkerConfig
from headrace._worker.group import Shared, WorkerGroup
from headrace._worker.in_process import InlineContext, InProcessWorker
from headrace._worker.launcher import start_method
from headrace._worker.stats import SourceStats, Stats

_CONTEXTS = {"process": ProcessContext, "thread": ThreadContext, "inline": InProcessWorker}


def _open_context(config: WorkerConfig, worker: int, kind: str, generation: int) -> object:
    if config.num_workers == 0:
        return InlineContext(config)
    return _CONTEXTS[kind](config, worker, generation)


def _method_of(loader: Any, config: WorkerConfig, order: BatchOrder) -> str:
    threads, context = loader.threads, loader.multiprocessing_context
    if threads is None:
        threads = context is None and table_config.suits_threads(config, order)
    if not loader.num_workers:
        return "inline"
    return "thread" if threads else start_method(context)


class Runtime:
    """What a loader keeps between iterators. A pickled copy keeps only the order."""

    def __init__(self, order: BatchOrder) -> None:
        self.order = order
        self.shared = Shared()
        self._groups: WeakSet[WorkerGroup] = WeakSet()
        self.transfers: WeakSet[Any] = WeakSet()  # the TransferredBatches in use
        self._kept: WorkerGroup | None = None
        self._tables: list[Any] = []  # those that the dataset is made of
        self._unwrapped: Any = None  # the next epoch uses it again, if the wrappers are unchanged
        self._preloading: Any = None
        self._loaded_items: dict[int, list[bytes]] = {}
        self.loaded: State | None = None  # until an iterator has started from it
        self.prepared: Callable[[], Any] | None = None  # the loader that a framework uses instead

    def __reduce__(self) -> tuple[Any, ...]:
        # The order cannot be an argument, since its dataset may refer to the loader.
        return Runtime, (None,), {"order": self.order}

    def acquire(
        self,
        loader: Any,
        start: Start,
        output: str,
        *,
        keep: bool = False,
        adjust: Callable[[WorkerConfig], None] | None = None,
    ) -> WorkerGroup:
        """The workers for an epoch. With `keep`, the next epoch gets the same workers.

        If new workers are needed, `adjust` is called with their config before they start.
        """
        if self._kept and self._kept.is_usable():
            self._kept.update(loader)
            return self._kept
        keep = keep or self.order.keeps_workers
        rank, world_size = start.shard or ranks.current()
        assert start.base_seed is not None
        config = WorkerConfig(
            open_context=_open_context,
            dataset=loader.dataset,
            batching=self.order.batching,
            batched=self.order.is_batched,
            collate_fn=loader.collate_fn,
            output=output,
            num_workers=loader.num_workers,
            epoch=start.epoch,
            base_seed=start.base_seed,
            seed=start.seed,
            rank=rank,
            world_size=world_size,
            is_resumed=start.is_resumed,
            is_persistent=keep or bool(loader.persistent_workers and loader.num_workers),
            dataset_epoch=self.order.dataset_epoch,
            loaded=self._loaded_items,
        )
        if adjust:
            adjust(config)
        self._find_table(config)
        method = _method_of(loader, config, self.order)
        if config.table is not None:
            table_config.configure(config, self.order, method, has_seed=loader._has_seed)
        if config.table is not None and method in ("inline", "thread"):
            config.preloading = table_config.choose_preloading(config, self.order, self._preloading)
        self._preloading = config.preloading
        group = WorkerGroup(loader, config, method, self.shared)
        self._groups.add(group)
        self._kept = group if keep else None
        return group

    def _find_table(self, config: WorkerConfig) -> None:
        if is_mixture(mixture := config.dataset):
            self._tables, config.is_mixture = list(mixture._tables.values()), True
            self._unwrapped = mixture._rows(self.order.source_windows(), self._unwrapped)
            config.dataset = config.table = self._unwrapped
            return
        self._tables = [config.dataset] if is_table(config.dataset) else tables_in(config.dataset)
        if is_table(config.dataset):
            config.table = config.dataset
        elif self._tables:
            from headrace._table.wrappers import unwrap  # which needs pyarrow

            if found := unwrap(config.dataset, self._unwrapped):
                config.table, config.unwrapped = found.table, None if found.table is None else found
                config.dataset = config.dataset if found.dataset is None else found.dataset
            self._unwrapped = found

    def set_dataset_epoch(self, dataset: Any, epoch: int) -> None:
        """Call set_epoch on a map-style dataset, and on its copies in running workers."""
        dataset.set_epoch(epoch)
        for group in self._groups:
            group.forward_epoch(epoch)

    def stats(self) -> Stats:
        stats, order = self.shared.stats(), self.order
        if not isinstance(order, MixtureOrder):
            return stats
        sizes, keys = order.dataset._sizes, order.located([each.key for each in stats.slowest])
        return dataclasses.replace(
            stats,
            sources={
                name: SourceStats(rows, rows / max(sizes[name], 1))
                for name, rows in order.source_rows().items()
            },
            skipped=order.located(stats.skipped),
            slowest=[
                dataclasses.replace(each, key=key)
                for each, key in zip(stats.slowest, keys, strict=True)
            ],
        )

    def close(self) -> None:
        for transfer in self.transfers:
            transfer.stop()
        for group in self._groups:
            group.pool.stop(False)
        if self._tables:
            from headrace._table.loading import release  # which needs pyarrow

            self._kept = self._unwrapped = self._preloading = None
            for table in self._tables:
                release(table)
        self.shared.free_memory()
