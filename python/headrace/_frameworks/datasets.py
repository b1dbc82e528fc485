"""Hugging Face's streams, also where a dataset of the user's wraps them."""

import sys
from collections.abc import Iterator
from typing import Any

from headrace._base.dataset_parts import parts_of


def stream_class() -> Any:
    """Fit for isinstance, also if the library is not in use."""
    kind = getattr(sys.modules.get("datasets"), "IterableDataset", None)
    return kind if isinstance(kind, type) else ()


def is_stream(dataset: Any) -> bool:
    return issubclass(type(dataset), stream_class())


def _streams_in(dataset: Any) -> list[Any]:
    parts = parts_of(dataset, stop_at=stream_class()) if stream_class() else ()
    return [part for _, part in parts if is_stream(part)]


def _steps_of(step: Any) -> Iterator[Any]:
    yield step
    inner = getattr(step, "ex_iterable", None)
    for each in getattr(step, "ex_iterables", ()) if inner is None else [inner]:
        yield from _steps_of(each)


def has_partial_state(dataset: Any) -> bool:
    """A shuffled stream leaves its buffer out of its state."""
    steps = (step for stream in _streams_in(dataset) for step in _steps_of(stream._ex_iterable))
    return any(type(step).__name__ == "BufferShuffledExamplesIterable" for step in steps)


def is_split_by_rank(dataset: Any) -> bool:
    splits = (stream._distributed for stream in _streams_in(dataset))
    return any(split and split.world_size > 1 for split in splits)


def forget_loaded_state(dataset: Any) -> None:
    """Otherwise every later pass would begin at the place that was loaded."""
    for stream in _streams_in(dataset):
        stream._starting_state_dict = None
