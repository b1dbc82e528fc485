"""PyTorch's loader with its fastest settings, making the same batches as one of ours."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils import data

import headrace
from headrace._cli.failures import CommandError
from headrace._loader import _is_stream
from headrace._table.base import BaseTable
from headrace._table.detect import is_table

REAP_SECONDS = 1

_WORKERS = ("num_workers", "persistent_workers", "prefetch_factor", "multiprocessing_context")
_ORDER = ("batch_size", "shuffle", "seed", "shard", "last_batch", "batches_per_epoch", "bucket")


class _Stream(data.IterableDataset[Any]):
    def __init__(self, iterable: Iterable[Any]) -> None:
        self._iterable = iterable

    def __iter__(self) -> Iterator[Any]:
        return iter(self._iterable)


class _WholeBatches(data.Dataset[Any]):
    """Returns a table's batches whole, so that PyTorch does not split and collate them again."""

    def __init__(self, table: BaseTable) -> None:
        self._table = table

    def __getitem__(self, rows: list[int]) -> Any:
        return self._table._batch("torch", rows)


def _unchanged(batch: Any) -> Any:
    return batch


def _arguments_of(loader: data.DataLoader[Any]) -> dict[str, Any]:
    """The arguments for another loader that makes the same batches."""
    if isinstance(loader.dataset, data.IterableDataset):
        batching = ["batch_size", "drop_last"]
    else:
        batching = ["sampler", "batch_size"] if loader.batch_sampler is None else ["batch_sampler"]
    names = ("dataset", "collate_fn", "worker_init_fn", "pin_memory", "in_order", *batching)
    workers = _WORKERS if loader.num_workers else ()
    return {name: getattr(loader, name) for name in (*names, *workers)}


def as_data_loader(loader: Any) -> "headrace.DataLoader[Any]":
    """The headrace.DataLoader that matches a headrace.Loader or a PyTorch DataLoader."""
    if isinstance(loader, headrace.DataLoader):
        return loader
    dataset = loader.dataset
    if isinstance(loader, headrace.Loader):
        if _is_stream(dataset) and not isinstance(dataset, data.IterableDataset):
            dataset = _Stream(dataset)
        names = (*_ORDER, "weights", "collate_fn", *(_WORKERS if loader.num_workers else ()))
        return headrace.DataLoader(dataset, **{name: getattr(loader, name) for name in names})
    arguments = _arguments_of(loader)
    if is_table(dataset) and loader.batch_size and type(loader.sampler) is data.RandomSampler:
        del arguments["batch_sampler"]
        arguments |= {"batch_size": loader.batch_size, "shuffle": True}
    return headrace.DataLoader(**arguments)


@contextlib.contextmanager
def torch_loader(ours: Any, timeout: float) -> Iterator[data.DataLoader[Any]]:
    like = as_data_loader(ours)
    if _is_stream(like.dataset) and like.bucket and like.bucket.max_tokens:
        raise CommandError("it cannot cut a stream into batches by max_tokens")
    arguments = _arguments_of(like)
    if is_table(like.dataset) and like.collate_fn is data.default_collate:
        arguments["sampler"] = arguments.pop("batch_sampler")
        arguments.update(
            dataset=_WholeBatches(like.dataset), batch_size=None, collate_fn=_unchanged
        )
    loader = data.DataLoader(**arguments, timeout=timeout if like.num_workers else 0)
    try:
        yield loader
    finally:  # stop the workers here, or their death would raise during another trial
        if (iterator := loader._iterator) is not None:
            iterator._shutdown_workers()  # type: ignore[attr-defined]
            for worker in iterator._workers:  # type: ignore[attr-defined]
                worker.join(REAP_SECONDS)  # some versions end a hung one, but never wait for it
