"""What a mixture's state records of its categories, so that a resume cannot renumber them.

The hashes are a stored format. See docs/order.md.
"""

import bisect
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from headrace._errors import DataError
from headrace._order import states

Recorded = dict[str, dict[int, int]]  # by column: the hash of that many of its first categories


class CodeHashes:
    """Of one column. `sources` gives the value of each code in each source."""

    def __init__(self, sources: Iterable[Mapping[int, Any]]) -> None:
        values: dict[int, Any] = {}
        highest = set()
        for own in filter(None, sources):
            values.update(own)
            highest.add(max(own))
        codes = sorted(values)
        self._of_first = [0]
        for code in codes:
            text = f"{code} {values[code]}\0".encode(errors="backslashreplace")
            self._of_first.append(zlib.crc32(text, self._of_first[-1]))
        # If sources are removed and the other codes stay, the categories end at one of these.
        self._ends = {bisect.bisect(codes, code) for code in highest}

    def recorded(self) -> dict[int, int]:
        return {count: self._of_first[count] for count in self._ends}

    def agrees_with(self, saved: Mapping[int, int]) -> bool:
        """Whether these categories begin with the saved ones, or are the first of them."""
        count = len(self._of_first) - 1
        if 0 < count < max(saved, default=0) and count not in saved:
            return False
        return all(self._of_first[n] == crc for n, crc in saved.items() if n <= count)


def to_member(recorded: Recorded) -> dict[str, list[list[int]]]:
    return {column: sorted(map(list, pairs.items())) for column, pairs in recorded.items()}


def from_member(member: Any) -> Recorded:
    try:
        recorded = {column: dict(pairs) for column, pairs in member.items()}
        numbers = [n for pairs in recorded.values() for pair in pairs.items() for n in pair]
        if all(type(n) is int and n >= 0 for n in numbers):
            return recorded
    except (AttributeError, TypeError, ValueError):
        pass
    raise states.damaged("its codes should be pairs of whole numbers for each column")


def check(ours: Mapping[str, CodeHashes], saved: Recorded) -> None:
    for column, hashes in ours.items():
        if not hashes.agrees_with(saved.get(column, {})):
            raise DataError(
                f"column {column!r}: the state was saved with other categories, so its codes would "
                f"now mean other values. Take categories({column!r}) of the earlier mixture, "
                "append any new ones, and give each source headrace.Codes with that list"
            )
