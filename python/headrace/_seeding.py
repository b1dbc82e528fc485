"""The global generators of Python, NumPy and, if it has been imported, torch."""

import random
import sys
from typing import Any

import numpy as np
import numpy.random  # NumPy would import this lazily, and so anew in each forked worker

State = tuple[Any, Any, Any]


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def get_state() -> State:
    generator = _torch_generator()
    return random.getstate(), np.random.get_state(legacy=False), generator and generator.get_state()


def set_state(state: State) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    if state[2] is not None:
        _torch_generator().set_state(state[2])


def seed(value: int) -> None:
    """Seed them from 64 bits. The three are one algorithm, so each gets a different number."""
    random.seed(value)
    np.random.seed(value >> 32)
    if generator := _torch_generator():
        generator.manual_seed(value)


def seed_as_torch_does(base_seed: int, worker: int) -> None:
    random.seed(base_seed + worker)
    entropy = [worker, base_seed & 0xFFFFFFFF, base_seed >> 32, 0]
    np.random.seed(np.random.SeedSequence(entropy).generate_state(4))
    if generator := _torch_generator():
        generator.manual_seed(base_seed + worker)


def derive(value: int, number: int) -> int:
    """One of many 62-bit seeds that are unrelated to `value` and to each other."""
    return int(np.random.SeedSequence([value, number]).generate_state(1, np.uint64)[0]) >> 2
