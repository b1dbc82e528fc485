"""The order of a mixture. The C library computes it, with an inner order for each source."""

import bisect
import itertools
from typing import Any, Protocol

from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions


class Mixture(Protocol):
    """What the order needs to know about a mixture."""

    _sizes: dict[str, int]  # of its sources

    def __len__(self) -> int: ...

    def _description(self, block_rows: int, /) -> tuple[Any, ...]:
        """As the engine's Schedule takes it."""


class MixtureOrder(IndexedOrder):
    """Its row numbers count through the sources in turn."""

    _kind = "mixture"
    dataset: Mixture

    def __init__(
        self, dataset: Mixture, options: OrderOptions, drawn_seed: int, sampler: Any = None
    ) -> None:
        for name in ("weights", "bucket"):
            if getattr(options, name) is not None:
                raise ValueError(
                    f"{name} option does not apply to a mixture, whose batches are consecutive "
                    "positions of its own order"
                )
        super().__init__(dataset, None, options, drawn_seed, sampler)
        self._starts = list(itertools.accumulate(dataset._sizes.values(), initial=0))

    def _mixture(self) -> tuple[Any, ...]:
        return self.dataset._description(self.block_rows)

    def source_windows(self) -> dict[str, int]:
        return {name: rest[-1] for name, _, _, *rest in self.save_next()["sources"] if rest}

    def source_rows(self) -> dict[str, int]:
        """How many rows each source has given, on all ranks together."""
        names = self.dataset._sizes
        return dict(zip(names, self._schedule.source_rows(len(names)), strict=True))

    def located(self, rows: list[int]) -> list[tuple[str, int]]:
        """The source of each row number, and the row in that."""
        names = list(self.dataset._sizes)
        owners = (bisect.bisect_right(self._starts, row) - 1 for row in rows)
        return [(names[n], row - self._starts[n]) for n, row in zip(owners, rows, strict=True)]
