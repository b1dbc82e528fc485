"""The mark in the metadata of a packed table's labels, which says whether they are shifted."""

from collections.abc import Mapping

import pyarrow as pa

from headrace._errors import DataError

_KEY, _COLUMN = b"headrace.shift", "labels"


def marked(schema: pa.Schema, *, shift: bool) -> pa.Schema:
    field = schema.field(at := schema.get_field_index(_COLUMN))
    return schema.set(at, field.with_metadata((field.metadata or {}) | {_KEY: b"%d" % shift}))


def check_same(schemas: Mapping[str, pa.Schema]) -> None:
    """No loss function suits both kinds of labels. The keys name the tables in the error."""
    tables = {
        (schema.field(at).metadata or {}).get(_KEY): name
        for name, schema in schemas.items()
        if (at := schema.get_field_index(_COLUMN)) >= 0
    }
    if b"0" in tables and b"1" in tables:
        raise DataError(
            f"{tables[b'1']} is packed with shift=True, and {tables[b'0']} with shift=False, so "
            "their labels mean different things; pack them with the same shift"
        )
