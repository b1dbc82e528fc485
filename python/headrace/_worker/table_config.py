"""The part of a worker config that says how a table's batches are made."""

from typing import Any

from headrace import _frameworks
from headrace._order.base import BatchOrder
from headrace._table.base import Access, split_rows
from headrace._table.detect import is_subset, is_table
from headrace._worker.config import WorkerConfig


def suits_threads(config: WorkerConfig, order: BatchOrder) -> bool:
    """Code that was written for PyTorch's workers keeps its processes, and their generators."""
    if config.table is None:
        return False
    if is_table(config.dataset):
        return order.plans_rows or config.worker_init_fn is None
    users_code = config.worker_init_fn, config.collate_fn, config.table._transform
    return all(each is None for each in users_code)


def _access_of(config: WorkerConfig, order: BatchOrder) -> Access:
    """Our order follows the chunks of a table, but wrappers keep the order of any other dataset."""
    is_ours = order.plans_rows or order.wraps_our_order
    if is_ours and (is_table(config.dataset) or not order.is_random):
        return Access.WINDOWS
    return Access.SCATTERED if order.is_random else Access.UNKNOWN


def _may_change(config: WorkerConfig, method: str) -> bool:
    """Whether the program can change the indices of a Subset that a running worker uses."""
    has_hook = config.worker_init_fn is not None or hasattr(config.dataset, "set_epoch")
    return is_subset(config.dataset) and (method == "inline" or has_hook)


def _collate_by_columns(config: WorkerConfig) -> None:
    """Replaces the default collator of transformers, which would take each batch apart in rows."""
    from headrace._table.flat import is_flat  # which needs pyarrow

    if is_flat(config.table.schema):
        return
    collator = _frameworks.ColumnCollator.of(config.collate_fn, split_rows)
    if collator and config.batched and config.as_tensors and config.table._transform is None:
        config.table = config.table.with_transform(collator)
        config.collate_fn, config.output = None, "numpy"


def configure(config: WorkerConfig, order: BatchOrder, method: str, *, has_seed: bool) -> None:
    """Raises for a column that cannot be batched, or an order for which the disk has no room."""
    from headrace._table.loading import for_loader  # which needs pyarrow

    is_local, access = method in ("inline", "thread"), _access_of(config, order)
    has_seed |= config.seed is not None and not is_table(config.dataset)
    config.seeds_transform = has_seed and config.table._transform is not None
    config.defers_transform = config.seeds_transform and method == "thread"
    if not config.is_mixture:
        config.table = for_loader(config.table, access)
    _collate_by_columns(config)
    source, config.block_rows = config.table._source, order.block_rows
    source.gatherer(config.output, config.block_rows)
    if not _may_change(config, method):
        config.unwrapped = None
    # This comes before the workers start, so that they share the store's file.
    has_store = source.store() is not None
    can_load = is_local and access is Access.WINDOWS and not has_store
    config.is_planned = order.plans_rows and (bool(source.resident) or can_load)
    has_rows = config.is_planned or has_store or bool(source.resident)
    config.gathers_table = has_rows and not (config.takes_rows or config.unwrapped)
    may_copy = config.gathers_table and is_local and bool(source.resident)
    if may_copy and order.is_random and config.output != "arrow":
        config.copies_stacks = True
        source.for_shuffling().gatherer(config.output)  # before threads race to do it


def choose_preloading(config: WorkerConfig, order: BatchOrder, earlier: Any) -> Any:
    """For workers in this process. It returns the `earlier` epoch's choice if that still holds."""
    from headrace._table import preloading  # which needs pyarrow

    source = config.table._source
    tables = list(source.tables.values()) if config.is_mixture else [config.table]
    if not (config.is_planned and config.gathers_table and preloading.suits(tables)):
        return None
    has_transform = config.table._transform is not None and not config.defers_transform
    gatherer, runs_python = config.gatherer, has_transform or bool(source.decoder(config.output))
    if earlier and earlier.gatherer is gatherer and earlier.runs_python == runs_python:
        return earlier
    return preloading.Preloading(
        gatherer, tables, order.window_rows, is_random=order.is_random, runs_python=runs_python
    )
