"""The field that turns each cell into the tokens of its genes, as Geneformer does."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._base import options
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.field import Column, Compiled
from headrace._fields.gene_values import GeneValues
from headrace._fields.matrix import MatrixField
from headrace._fields.pad import added_names

MOST_TOKEN = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Ranks(MatrixField):
    """Each row of a table's matrix as the tokens of its non-zero genes, by falling score, padded.

    A gene's score is its value divided by its scale. Equal scores keep the order of the genes.

    Args:
        tokens: Each gene's token: an array in the order of the matrix's columns, or a mapping or a
            pandas Series by gene name. A gene whose token is missing or negative is left out.
        scale: Each gene's divisor, such as its median in a corpus, in any of those forms.
        max_length: Longer rows lose their lowest genes. It counts ``cls`` and ``eos``.
        pad: What fills the rest of each row. A batch is as wide as its longest row.
        cls: A token that begins each row.
        eos: A token that ends each row, before the padding.
        multiple_of: The width is rounded up to this.
        dtype: Of the tokens in a batch.
        mask: The name of a boolean array to add, which is false for padding.
        lengths: The name of an int64 array to add, of the number of tokens in each row.
        values, indices, width, marker: As for Dense.
    """

    __module__ = "headrace"

    tokens: Any
    _: KW_ONLY
    scale: Any = None
    max_length: int | None = 2048
    pad: int = 0
    cls: int | None = None
    eos: int | None = None
    multiple_of: int = 1
    dtype: Any = "int64"
    mask: str | None = "attention_mask"
    lengths: str | None = None
    values: str | None = None
    indices: str | None = None
    width: int | None = None
    marker: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.tokens, GeneValues):
            object.__setattr__(self, "tokens", GeneValues("tokens", self.tokens))
        if not isinstance(self.scale, GeneValues | None):
            object.__setattr__(self, "scale", GeneValues("scale", self.scale))
        tokens = self.tokens.values[self.tokens.values >= 0]
        if len(unfit := tokens[(tokens != np.floor(tokens)) | (tokens > MOST_TOKEN)]):
            raise ValueError(f"tokens should be integers below 2^31, but one is {unfit[0]}")
        if len(tokens) == 0:
            raise ValueError("no gene has a token: all are missing or negative")
        ends = [
            options.whole_number(name, each, 0, MOST_TOKEN) for name, each in self._ends.items()
        ]
        if self.max_length is not None:
            options.whole_number("max_length", self.max_length, 1 + len(ends))
        options.whole_number("multiple_of", self.multiple_of, 1)
        pad = options.whole_number("pad", self.pad, -MOST_TOKEN - 1, MOST_TOKEN)
        name = dtypes.name_of(self.dtype)
        if "int" not in name:
            raise ValueError(f"dtype should be a type of integers, but got {name}")
        dtypes.cast(np.array([pad, int(tokens.max()), *ends]), name)
        added_names(self.mask, self.lengths)

    @property
    def _ends(self) -> dict[str, int]:
        given = {"cls": self.cls, "eos": self.eos}
        return {name: token for name, token in given.items() if token is not None}

    @property
    def _added(self) -> dict[str, str]:
        return added_names(self.mask, self.lengths)

    def _for_genes(self, find_names: Callable[[], list[Any] | None]) -> "Ranks":
        names = find_names()
        if names is None:
            return self
        tokens, scale = self.tokens.by_names(names), self.scale and self.scale.by_names(names)
        if scale and len(tokens.values) == len(scale.values) == len(names):
            _check_scale(tokens.values, scale.values, names)
        return dataclasses.replace(self, tokens=tokens, scale=scale)

    def _compile(self, column: Column) -> Compiled:
        matrix = self._matrix_options(column, self.tokens.implied_width)
        tokens = self.tokens.by_position(matrix["width"])
        ranks = {"tokens": np.where(tokens >= 0, tokens, -1).astype(np.int32).tobytes()}
        if self.scale:
            scale = self.scale.by_position(len(tokens))
            _check_scale(tokens, scale, range(len(tokens)))
            ranks["scales"] = scale.tobytes()
        for end, token in (("first", self.cls), ("last", self.eos)):
            if token is not None:
                ranks[end] = np.int32(token).tobytes()
        name = dtypes.name_of(self.dtype)
        padding = {
            "type": dtypes.hr_type(name, column.output),
            "padding": dtypes.bytes_of(self.pad, name),
            "multiple_of": self.multiple_of,
            "max_length": self.max_length,
        }
        return Compiled(matrix | padding | self._added | {"ranks": ranks})


def _check_scale(
    tokens: NDArray[np.float64], scale: NDArray[np.float64], genes: list[Any] | range
) -> None:
    if len(unfit := np.flatnonzero((tokens >= 0) & ~((scale > 0) & np.isfinite(scale)))):
        value = scale[unfit[0]]
        others = f" ({len(unfit):,} genes have such a scale)" * (len(unfit) > 1)
        raise DataError(
            f"gene {genes[unfit[0]]!r} has a token, but its scale is "
            f"{'missing' if np.isnan(value) else value}{others}. Give it a positive, finite scale, "
            "or leave the gene out by giving it no token, or the token -1"
        )
