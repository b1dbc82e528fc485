"""Copies row groups of many files into one small file in memory, which pyarrow decodes in one call.

A call for each group would cost more than a small group takes to decode.
"""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from headrace import _core
from headrace._errors import DataError
from headrace._formats.parquet.footers import MAGIC, Footer, file_end
from headrace._io.files import File, Spans
from headrace._io.spans import read_buffers, read_spans


class Groups(NamedTuple):
    """Some row groups of one file."""

    file: File
    footer: Footer
    numbers: list[int]


def _read_footers(parts: Sequence[tuple[Groups, Spans]]) -> list[bytes]:
    kept = [each.footer.kept(spans) for each, spans in parts]
    missing = zip(parts, kept, strict=True)
    found = iter(read_spans([(each.file, spans) for (each, spans), data in missing if not data]))
    return [data or next(found) for data in kept]


def excerpt(files: Sequence[Groups], names: Collection[str]) -> bytes:
    """A Parquet file that has the data of only these columns. The files must have one layout."""
    first, layout = files[0], files[0].footer.layout
    assert layout is not None
    before, after, *described = _read_footers(
        [(first, [span]) for span in first.footer.surroundings()]
        + [(each, list(map(each.footer.span_of, each.numbers))) for each in files]
    )
    chosen = bytes(name in names for name in layout.leaves)
    try:
        groups, moved = _core.move_parquet_groups(b"".join(described), chosen)
    except DataError as error:
        raise OSError(str(error)) from None
    owners = [number for number, each in enumerate(files) for _ in each.numbers]
    spans = np.frombuffer(moved, np.int64).reshape(-1, 3).tolist()
    parts = [
        (files[owner].file, [(start, end) for _, start, end in own])
        for owner, own in itertools.groupby(spans, lambda span: owners[span[0]])
    ]
    data = itertools.chain.from_iterable(read_buffers(parts))
    return b"".join([MAGIC, *data, file_end(before, len(owners), groups, after)])
