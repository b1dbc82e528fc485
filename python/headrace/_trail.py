"""What a sampler's order depends on, recorded so that the order can be made again.

That is the state of its generators, its counters and what it shuffles in place, at the two moments
when samplers draw: in iter(), and for their first batch.
"""

import base64
import contextlib
import functools
import random
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Sampler

MOST_DEPTH = 4

Values = dict[str, Any]  # by the name of their source


class _Source(NamedTuple):
    get: Callable[[], Any]  # gives numbers, bytes, and lists and dicts of them
    put: Callable[[Any], object]


def _flatten(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _flatten(value) for name, value in state.items()}
    return [state.dtype.str, state.tobytes()] if isinstance(state, np.ndarray) else state


def _unflatten(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _unflatten(value) for name, value in state.items()}
    return np.frombuffer(state[1], state[0]) if isinstance(state, list) else state


def _of_python(generator: Any) -> _Source:
    def get() -> list[Any]:
        version, words, gauss = generator.getstate()
        return [version, np.array(words, "<u4").tobytes(), gauss]

    def put(state: list[Any]) -> None:
        generator.setstate((state[0], tuple(np.frombuffer(state[1], "<u4").tolist()), state[2]))

    return _Source(get, put)


def _of_numpy(generator: Any) -> _Source:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return _Source(
            lambda: _flatten(bits.state), lambda s: setattr(bits, "state", _unflatten(s))
        )
    return _Source(
        lambda: _flatten(generator.get_state(legacy=False)),
        lambda state: generator.set_state(_unflatten(state)),
    )


def _of_torch(generator: torch.Generator) -> _Source:
    return _Source(
        lambda: generator.get_state().numpy().tobytes(),
        lambda state: generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8)),
    )


def _of_indices(indices: list[int] | np.ndarray[Any, Any]) -> _Source:
    """The list itself: one that takes its place in the sampler is made from something else."""

    def get() -> bytes | None:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return np.asarray(indices).astype("<i8", casting="safe").tobytes()
        return None

    def put(state: bytes) -> None:
        indices[:] = np.frombuffer(state, "<i8").tolist()

    return _Source(get, put)


def _source_of(owner: Any, name: str, value: Any) -> _Source | None:
    if type(value) is int:
        return _Source(lambda: getattr(owner, name), functools.partial(setattr, owner, name))
    if isinstance(value, torch.Generator):
        return _of_torch(value)
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return _of_numpy(value)
    if type(value) is random.Random:
        return _of_python(value)
    if type(value) is list and value and isinstance(value[0], int | np.integer):
        return _of_indices(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind == "i":
        return _of_indices(value) if value.flags.writeable else None
    return None


def parts_of(sampler: Any, path: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The sampler and those that it wraps, outermost first, each with the way to it."""
    yield path, sampler
    for name, value in getattr(sampler, "__dict__", {}).items() if depth < MOST_DEPTH else ():
        is_holder = type(value).__name__ == "_DatasetSamplerWrapper"  # Lightning's
        if is_holder or isinstance(value, Sampler) or name.endswith("sampler"):
            yield from parts_of(value, f"{path}{name}.", depth + 1)


def _own_sources(sampler: Any) -> dict[str, _Source]:
    return {
        path + name: source
        for path, part in parts_of(sampler)
        for name, value in getattr(part, "__dict__", {}).items()
        if (source := _source_of(part, name, value))
    }


_GLOBAL_SOURCES = {
    "<random>": _of_python(random),
    "<numpy>": _of_numpy(np.random),
    "<torch>": _of_torch(torch.default_generator),
}


def counters_of(sampler: Any) -> Values:
    return {
        path + name: value
        for path, part in parts_of(sampler)
        for name, value in getattr(part, "__dict__", {}).items()
        if type(value) is int
    }


def _to_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"zlib": base64.b64encode(zlib.compress(value, 1)).decode()}
    if isinstance(value, dict):
        return {name: _to_json(each) for name, each in value.items()}
    return list(map(_to_json, value)) if isinstance(value, list) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and value.keys() == {"zlib"}:
        return zlib.decompress(base64.b64decode(value["zlib"]))
    if isinstance(value, dict):
        return {name: _from_json(each) for name, each in value.items()}
    return list(map(_from_json, value)) if isinstance(value, list) else value


class Trail:
    """Records a pass over a sampler; or, given what was `saved` of one, repeats it."""

    def __init__(self, sampler: Any, *, watches_globals: bool, saved: Values | None = None) -> None:
        self._sampler = sampler
        self._globals = _GLOBAL_SOURCES if watches_globals else {}
        self._saved = dict(saved or {})
        self.moments: dict[str, Any] = _from_json(self._saved)

    def _sources(self) -> dict[str, _Source]:
        return self._globals | _own_sources(self._sampler)

    def uses_globals(self) -> bool:
        moments = (values for values in self.moments.values() if isinstance(values, dict))
        return any(name in self._globals for values in moments for name in values)

    def take(self) -> Values:
        return {name: source.get() for name, source in self._sources().items()}

    def restore(self, values: Values) -> None:
        for name, source in self._sources().items():
            if values.get(name) is not None:
                source.put(values[name])

    @contextlib.contextmanager
    def moment(self, name: str, first_counters: Values | None = None) -> Iterator[None]:
        """Keeps what the block changes, and counters that no longer have their first values."""
        if name in self.moments:
            self.restore(self.moments[name])
            yield
            return
        sources = self._sources()
        before = {name: source.get() for name, source in sources.items()}
        yield
        self.moments[name] = {
            name: value
            for name, value in before.items()
            if value != sources[name].get()
            or (first_counters is not None and self._has_moved(name, value, first_counters))
        }

    @staticmethod
    def _has_moved(name: str, value: Any, first_counters: Values) -> bool:
        return name.split(".")[-1] == "epoch" or first_counters.get(name, value) != value

    def save(self) -> Values:
        for name in self.moments.keys() - self._saved.keys():
            self._saved[name] = _to_json(self.moments[name])
        return dict(self._saved)
