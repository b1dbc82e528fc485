"""The random generators of Python, NumPy and, if it has been imported, torch."""

import contextlib
import math
import random
import struct
import sys
from typing import Any

import numpy as np
import numpy.random  # NumPy imports this lazily, which each forked worker would repeat

from headrace._base.cpython import GLOBAL_RANDOM
from headrace._base.dataset_parts import parts_of

State = tuple[Any, Any, Any]

# Python's generator, NumPy's position and the cached Gaussians. Saved stream states hold this.
_PACKED = struct.Struct("<625Iidid")


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def global_generators() -> dict[str, Any]:
    return {"random": GLOBAL_RANDOM, "numpy": np.random.mtrand._rand, "torch": _torch_generator()}


def generators_in(dataset: Any) -> dict[str, Any]:
    """The dataset's random generators by path, without the global ones."""
    torch = sys.modules.get("torch")
    kinds = (random.Random, np.random.Generator, np.random.RandomState, torch and torch.Generator)
    shared = global_generators().values()
    return {
        path: part
        for path, part in parts_of(dataset)
        if type(part) in kinds and not any(part is each for each in shared)
    }


def get_state() -> State:
    generator = _torch_generator()
    return random.getstate(), np.random.get_state(legacy=False), generator and generator.get_state()


def set_numpy_state(generator: Any, state: dict[str, Any]) -> None:
    if isinstance(key := state["state"].get("key"), np.ndarray):
        state["state"]["key"] = key.tolist()  # NumPy reads a list twenty times as fast
    generator.set_state(state)


def set_state(state: State) -> None:
    of_python, of_numpy, of_torch = state
    random.setstate(of_python)
    set_numpy_state(np.random, of_numpy)
    if of_torch is not None:
        _torch_generator().set_state(of_torch)


def pack_state() -> bytes:
    """The state of all three generators as bytes. torch must have been imported."""
    _, words, gauss = random.getstate()
    of_numpy = np.random.get_state(legacy=False)
    if of_numpy["bit_generator"] != "MT19937":
        return b""
    cached = math.nan if gauss is None else gauss, of_numpy["has_gauss"], of_numpy["gauss"]
    head = _PACKED.pack(*words, of_numpy["state"]["pos"], *cached)
    arrays = of_numpy["state"]["key"], _torch_generator().get_state().numpy()
    return head + b"".join(array.tobytes() for array in arrays)


def set_packed_state(packed: bytes) -> None:
    *words, position, gauss, has_gauss, numpy_gauss = _PACKED.unpack_from(packed)
    random.setstate((3, tuple(words), None if math.isnan(gauss) else gauss))
    key = np.frombuffer(packed, np.uint32, 624, _PACKED.size)
    np.random.set_state(("MT19937", key, position, has_gauss, numpy_gauss))
    of_torch = np.frombuffer(packed, np.uint8, offset=_PACKED.size + key.nbytes)
    _torch_generator().set_state(sys.modules["torch"].from_numpy(of_torch.copy()))


class PrivateGenerators(contextlib.ContextDecorator):
    """A separate state for the global generators, in a ``with`` block or a decorated function."""

    def __init__(self, value: int | None = None) -> None:
        """Start from the seed `value`, or else from a copy of the current state."""
        self._own = get_state()
        if value is not None:
            with self:
                seed(value)

    def __enter__(self) -> None:
        self._outer = get_state()
        set_state(self._own)

    def __exit__(self, *_: object) -> None:
        self._own = get_state()
        set_state(self._outer)


def seed(value: int) -> None:
    """Seed all three from 64 bits. They use the same algorithm, so each gets a different number."""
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


def derive(*numbers: int) -> int:
    """Hash the numbers to a 62-bit seed."""
    return int(np.random.SeedSequence(numbers).generate_state(1, np.uint64)[0]) >> 2


def draw_from_global(generator: Any = None) -> int:
    """Draw a seed from `generator` or torch's global one. Without torch, use Python's."""
    if not _torch_generator():
        return random.getrandbits(63)
    torch = sys.modules["torch"]
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))
