"""The order of a mixture. The C library computes it, with an inner order for each source."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any, Protocol

from headrace._order import code_hashes, states
from headrace._order.indexed import IndexedOrder
from headrace._order.options import OrderOptions
from headrace._order.states import State


class Mixture(Protocol):
    """What the order needs to know about a mixture."""

    _sizes: dict[str, int]  # of its sources

    def __len__(self) -> int: ...

    def _description(self, block_rows: int, /) -> tuple[Any, ...]:
        """As the engine's Schedule takes it."""

    def _code_hashes(self) -> dict[str, code_hashes.CodeHashes]:
        """Of the columns whose codes depend on the sources."""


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
        self._loaded_codes: code_hashes.Recorded = {}  # they may include those of removed sources

    def _mixture(self) -> tuple[Any, ...]:
        return self.dataset._description(self.block_rows)

    def _with_codes(self, state: State) -> State:
        recorded = {
            column: self._loaded_codes.get(column, {}) | hashes.recorded()
            for column, hashes in self.dataset._code_hashes().items()
        }
        return state | {"codes": code_hashes.to_member(recorded)} if recorded else state

    def save_lazily(self) -> Callable[[], State]:
        save = super().save_lazily()
        return lambda: self._with_codes(save())

    def save_next(self) -> State:
        return self._with_codes(super().save_next())

    def load(self, state: State, num_workers: int) -> None:
        state = states.unwrap(self._kind, state)
        if saved := code_hashes.from_member(state.pop("codes", {})):
            code_hashes.check(self.dataset._code_hashes(), saved)
        super().load(state, num_workers)
        self._loaded_codes = saved

    def source_windows(self) -> dict[str, int]:
        return {name: rest[-1] for name, _, _, *rest in super().save_next()["sources"] if rest}

    def source_rows(self) -> dict[str, int]:
        """How many rows each source has given, on all ranks together."""
        names = self.dataset._sizes
        return dict(zip(names, self._schedule.source_rows(len(names)), strict=True))

    def located(self, rows: list[int]) -> list[tuple[str, int]]:
        """The source of each row number, and the row in that."""
        names = list(self.dataset._sizes)
        owners = (bisect.bisect_right(self._starts, row) - 1 for row in rows)
        return [(names[n], row - self._starts[n]) for n, row in zip(owners, rows, strict=True)]
