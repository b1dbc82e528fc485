"""The trials of our loader and PyTorch's on one dataset."""

import collections
import copy
import importlib.util
import statistics
from collections.abc import Callable
from typing import Any

import headrace
from headrace._cli.failures import CommandError, explain
from headrace._cli.report import Report
from headrace._cli.trials import Trial, time_loader
from headrace._loader import _is_stream
from headrace._table.detect import is_table

BATCH_SIZE = 64
# PyTorch's loader counts as hung after TIMEOUT_SECONDS + TIMEOUT_FACTOR * our first batch's time.
TIMEOUT_SECONDS = 20
TIMEOUT_FACTOR = 10


def _with_workers(loader: Any, workers: int) -> Any:
    clone = copy.copy(loader)
    vars(clone).update(  # PyTorch's class refuses some of these by assignment
        num_workers=workers,
        persistent_workers=workers > 0,
        prefetch_factor=loader.prefetch_factor or 2,
        timeout=loader.timeout if workers else 0,
    )
    return clone


class Comparison:
    """`make` returns a dataset or a loader. For a stream, it is called again before each trial."""

    def __init__(self, make: Callable[[], Any], batch_size: int | None, seconds: float) -> None:
        self._make, self._batch_size, self._seconds = make, batch_size, seconds
        self._has_torch = importlib.util.find_spec("torch") is not None
        self._loader = self._new_loader()
        dataset = self._loader.dataset
        self.is_stream, self.is_table = _is_stream(dataset), is_table(dataset)
        self._reads_ahead = is_table(dataset) and dataset._source.chunking() is not None
        self._ours: dict[int, list[Trial]] = collections.defaultdict(list)
        self._theirs: dict[int, list[Trial]] = collections.defaultdict(list)
        self._their_errors: dict[int, str] = {}
        self.stats: dict[int, headrace.Stats] = {}  # of our last trial with that many workers

    def _new_loader(self) -> Any:
        data = self._make()
        if not (isinstance(data, headrace.Loader) or hasattr(data, "batch_sampler")):
            size = self._batch_size or BATCH_SIZE
            data = headrace.Loader(data, size, shuffle=not _is_stream(data), num_workers=0)
        elif self._batch_size:
            raise CommandError("--batch-size does not apply to a loader, which has its own")
        elif isinstance(data, headrace.Loader):
            return data
        if not self._has_torch:
            return data
        from headrace._cli import pytorch

        return pytorch.as_data_loader(data)

    def _ready(self, workers: int) -> Any:
        return _with_workers(self._new_loader() if self.is_stream else self._loader, workers)

    def _time(self, loader: Any) -> Trial:
        return time_loader(loader, self._seconds, reads_ahead=self._reads_ahead)

    def _time_theirs(self, workers: int) -> None:
        from headrace._cli import pytorch

        timeout = TIMEOUT_SECONDS + TIMEOUT_FACTOR * self._ours[workers][-1].first_batch_seconds
        try:
            with pytorch.torch_loader(self._ready(workers), round(timeout)) as loader:
                self._theirs[workers].append(self._time(loader))
        except Exception as error:  # the report shows the failure
            self._their_errors[workers] = explain(error)
            self._theirs[workers].clear()

    def run(self, workers: int) -> None:
        """Times each loader once. If PyTorch's workers have failed, larger counts skip PyTorch."""
        with self._ready(workers) as loader:
            self._ours[workers].append(self._time(loader))
        self.stats[workers] = loader.stats()
        has_failed = any(n == workers or 0 < n < workers for n in self._their_errors)
        if self._has_torch and not has_failed:
            self._time_theirs(workers)

    def result(self, workers: int) -> Report:
        stats = self.stats[workers]

        def medians(trials: list[Trial]) -> Report | None:
            if not trials:
                return None
            rate, first = map(statistics.median, zip(*trials, strict=True))
            rows = rate * stats.rows / stats.batches
            return {"rows_per_second": rows, "first_batch_seconds": first}

        return {
            "workers": workers,
            "headrace": medians(self._ours[workers]),
            "torch": medians(self._theirs[workers]),
            "torch_error": self._their_errors.get(workers),
        }
