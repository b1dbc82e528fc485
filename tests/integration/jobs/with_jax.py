"""A JAX training loop on headrace.Loader, in a process that never imports torch."""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import headrace as hr
from jobs.common import Rows, plain, report

WIDTH = 4096  # so that a batch is a view of the loader's memory


class Points(Rows):
    def __getitem__(self, row):
        x = np.full(WIDTH, row / len(self), np.float32)
        return {**super().__getitem__(row), "x": x, "y": 3 * x[0]}


@jax.jit
def step(slope, x, y):
    return slope - jax.grad(lambda slope: jnp.mean((slope * x.mean(1) - y) ** 2))(slope)


def train(**options):
    slope, batches, kept = jnp.zeros(()), [], []
    loader = hr.Loader(Points(), 5, shuffle=True, seed=7, num_workers=2, **options)
    with warnings.catch_warnings(record=True) as heard, loader:
        warnings.simplefilter("always")
        for _ in range(3):
            for batch in loader:
                kept.append(jax.device_put(batch["x"]))  # which may share the batch's memory
                slope = step(slope, kept[-1], batch["y"])
                batches.append(plain(batch))
    return {
        "slope": float(slope),
        "batches": batches,
        "kept": [round(float(x) * len(loader.dataset)) for x in np.concatenate(kept).mean(1)],
        "warnings": [str(each.message) for each in heard],
        "restarts": loader.stats().restarts,
    }


if __name__ == "__main__":
    report("spawn", train, multiprocessing_context="spawn", persistent_workers=True)
    report("threads", train, threads=True)
    report("fork", train, multiprocessing_context="fork")
    report("has torch", lambda: "torch" in sys.modules)
