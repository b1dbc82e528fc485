"""Descriptions of an epoch's order, which the engine carries out."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NewType

if TYPE_CHECKING:
    from headrace._core import Schedule

Plan = NewType("Plan", tuple[Any, ...])
GOOD = 2


class Rows(list[int]):
    """A batch of our order on its way through someone else's sampler, with its seeds."""

    __slots__ = ("seeds",)
    seeds: tuple[int, int]  # its own, and that of its epoch's rows


def new_tally(batches: int = 0, digest: int = 0) -> "array[int]":
    """How many of a sampler's batches have had their turn, and a digest of their rows. From GOOD
    on it has the same again, without the failed batches at the end."""
    return array("Q", (batches, digest) * 2)


def of_order(schedule: "Schedule") -> Plan:
    """Our order, from where the schedule stands to the end of that epoch."""
    return Plan(("order", schedule))


def of_sampler(
    epoch: int,
    keys: Iterator[Any],
    tally: "array[int]",
    *,
    rows_seed: int,
    seed_of: Callable[[int, Any], tuple[int, int]] | None,
    batched: bool,
    cut: tuple[int, bool] | None,
    keeps_step: bool,
) -> Plan:
    """Whatever a sampler yields: batches of keys, or single ones.

    Args:
        rows_seed: For the random choices of a table's fields.
        seed_of: Gives a batch's seeds, as Rows has them, from its number and its keys.
        cut: A batch size and drop_last, if `keys` yields int64 arrays of rows, of any length.
        keeps_step: Other ranks take the same steps, so no batch may be passed over.
    """
    manner = (batched, *(cut or (0, False)), keeps_step)
    return Plan(("sampler", epoch, rows_seed, keys, seed_of, *manner, tally))


def of_stream(lap: int, seed: int, marks: Sequence[bytes], turn: int) -> Plan:
    """Each worker's own pass over an iterable dataset, from its mark if that is not empty."""
    return Plan(("stream", lap, seed, tuple(marks), turn))
