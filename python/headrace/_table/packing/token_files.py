"""Token files, and the storage of their documents. See include/headrace/tokens.h."""

import os
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from headrace import _core
from headrace._io.files import File, sources_of
from headrace._table.map.deferred import Step
from headrace._table.packing.computed_storage import ComputedStorage

COLUMN = "input_ids"
QUICK_SCAN_TOKENS = 1 << 28


class TokenFiles:
    """Files that have been mapped and checked. After unpickling, that is done again on first use.

    Args:
        beside: The indexes and metadata that C finds beside the files.
    """

    def __init__(
        self, files: Sequence[File], beside: Sequence[File], dtype: str | None, eos: int | None
    ) -> None:
        self.files, self._beside = files, beside
        self._dtype, self.eos = dtype, eos
        self._opened, self.n_tokens = self._open()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def _open(self) -> tuple[object, int]:
        paths = tuple(os.fsencode(file.name) for file in self.files)
        kind = _core.TYPES[self._dtype] if self._dtype else 0
        return _core.open_tokens(paths, kind, self.eos is not None, self.eos or 0)

    @property
    def opened(self) -> object:
        if self._opened is None:
            self.sources()  # which raises if a file has changed
            self._opened = self._open()[0]
        return self._opened

    def sources(self) -> list[Any]:
        return [sources_of([*self.files, *self._beside]), self._dtype, self.eos]


def scanned_by(step: Step | None) -> TokenFiles | None:
    """If the step is the scan of `read_tokens`, its files."""
    files = step.arguments[0] if step else None
    return files if isinstance(files, TokenFiles) else None


def repr_before_scan(step: Step | None) -> str | None:
    """A notebook shows a cell's last value, which should not take a long scan."""
    files = scanned_by(step) if step and step.value is None else None
    if files is None or files.n_tokens <= QUICK_SCAN_TOKENS:
        return None
    return f"<headrace.Table of {files.n_tokens} tokens, whose documents have not been counted>"


class Documents(ComputedStorage):
    """A row for each document. With an `eos`, making it scans the files."""

    def __init__(self, files: TokenFiles) -> None:
        table, rows, dtype = _core.find_documents(files.opened)
        schema = pa.schema({COLUMN: pa.large_list(pa.type_for_alias(dtype))})
        super().__init__(schema, rows, files.n_tokens / max(rows, 1), table)
        self.files = files

    def _compute(self) -> object:
        return _core.find_documents(self.files.opened)[0]

    def sources(self) -> list[Any]:
        return self.files.sources()
