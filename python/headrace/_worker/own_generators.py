"""A dataset's own random generators, of which each worker process has a copy."""

import pickle
from typing import Any

from headrace._base.dataset_parts import generators_in, names_used_by


def varies_by_worker(dataset: Any, worker_init_fn: Any) -> bool:
    """Whether a batch may depend on which worker makes it, and on that worker's earlier batches."""
    if worker_init_fn is not None or generators_in(dataset):
        return True
    return not names_used_by(dataset).isdisjoint(("get_worker_info", "worker_info"))


def _state_of(generator: Any) -> bytes:
    if hasattr(generator, "initial_seed"):  # torch's
        return bytes(generator.get_state().numpy())
    return pickle.dumps(generator)


class CopiedGenerators:
    """Finds a generator that this worker draws from, and that every worker has a copy of."""

    def __init__(self, dataset: Any) -> None:
        """Call this before worker_init_fn."""
        self._copied = {path: (g, _state_of(g)) for path, g in generators_in(dataset).items()}
        if self._copied and not names_used_by(dataset).isdisjoint(("seed", "manual_seed")):
            self._copied = {}  # it may seed them for each sample

    def forget_reseeded(self) -> None:
        """Call this after worker_init_fn."""
        self._copied = {path: c for path, c in self._copied.items() if _state_of(c[0]) == c[1]}

    def warning(self) -> str:
        for path, (generator, state) in self._copied.items():
            if _state_of(generator) != state:
                self._copied = {}
                return (
                    f"Every worker has a copy of the random generator {path}, so they all draw the "
                    "same numbers. Use the global generators of random, numpy.random or torch, "
                    "or give each worker its own generator in worker_init_fn."
                )
        return ""
