"""Timing a loader, with no training step."""

import dataclasses
import importlib.util
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import headrace
from headrace._cli.report import CommandError
from headrace._tables import is_table

TORCH_TIMEOUT = 60  # seconds for a batch, since its workers may hang


class Trial(NamedTuple):
    batches_per_second: float
    first_batch_seconds: float


def time_loader(loader: Iterable[Any], seconds: float) -> Trial:
    """Over as many epochs as fit in that long after the first batch. Their starts count."""
    began, first, count = time.perf_counter(), None, 0
    while True:
        for _ in loader:
            now, count = time.perf_counter() - began, count + 1
            first = first or now
            if now - first >= seconds:
                return Trial(count / now, first)
        if first is None:
            raise CommandError("the data gives no batch")
        if (now := time.perf_counter() - began) - first >= seconds:  # it may not begin again
            return Trial(count / now, first)


@dataclasses.dataclass
class Contest:
    """A dataset, and the arguments that both loaders get."""

    dataset: Any
    arguments: dict[str, Any]
    has_torch: bool = dataclasses.field(
        default_factory=lambda: importlib.util.find_spec("torch") is not None
    )

    @classmethod
    def of(cls, data: Any, batch_size: int) -> "Contest":
        if not hasattr(data, "batch_sampler"):
            is_stream = not hasattr(data, "__len__") or any(
                base.__name__ == "IterableDataset" for base in type(data).__mro__
            )
            if isinstance(data, headrace.Loader):
                given = ("batch_size", "shuffle", "collate_fn")
                return cls(data.dataset, {name: getattr(data, name) for name in given})
            return cls(data, {"batch_size": batch_size, "shuffle": not is_stream})
        contest = cls.of(data.dataset, data.batch_size)
        if contest.arguments["shuffle"] and not is_table(data.dataset):
            key = "batch_sampler" if data.batch_sampler else "sampler"
            contest.arguments = {
                key: getattr(data, key),
                "batch_size": 1 if data.batch_sampler else None,
            }
        if not data.collate_fn.__module__.startswith("torch.utils.data"):
            contest.arguments["collate_fn"] = data.collate_fn
        contest.arguments["worker_init_fn"] = data.worker_init_fn
        return contest

    def ours(self, workers: int) -> Any:
        kind = headrace.DataLoader if self.has_torch else headrace.Loader
        return kind(self.dataset, num_workers=workers, **self.arguments)

    def theirs(self, workers: int) -> Any:
        from torch.utils.data import DataLoader

        arguments = self.arguments
        if is_table(self.dataset):  # in our order, or it would read a chunk for each row
            order = self.ours(0).batch_sampler
            arguments = {
                "batch_sampler": order,
                "collate_fn": arguments.get("collate_fn", _collate),
            }
        timeout = TORCH_TIMEOUT if workers else 0
        return DataLoader(self.dataset, num_workers=workers, timeout=timeout, **arguments)


def _collate(rows: list[Any]) -> Any:
    """PyTorch's own where it can; a column that is ragged or has nulls stays a list."""
    from torch.utils.data import default_collate

    def column(values: list[Any]) -> Any:
        try:
            return default_collate(values)
        except (RuntimeError, TypeError):
            return values

    return {name: column([row[name] for row in rows]) for name in rows[0]}
