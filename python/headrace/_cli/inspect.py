"""Show the rows, columns and chunks of some data, and the shapes of a first batch.

examples:
  headrace inspect reviews/
  headrace inspect atlas.h5ad --obs cell_type --json
  headrace inspect photos/ --preview batch.png
"""

import argparse
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

import headrace
from headrace._cli import sources
from headrace._cli.report import CommandError, Report, aligned, positive, size_of

if TYPE_CHECKING:
    from headrace import Table

TYPE_WIDTH = 48


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a file, folder, glob or URL")
    parser.add_argument("--batch-size", type=positive, default=16, metavar="N", help="default: 16")
    parser.add_argument("--preview", metavar="OUT.png", help="draw a shuffled batch of its images")
    sources.add_options(parser)


def _shapes(value: Any) -> Any:
    if isinstance(value, dict):
        return {"members": {name: _shapes(member) for name, member in value.items()}}
    if isinstance(value, list):
        first = next((each for each in value if each is not None), None)
        return {"list": len(value), "first": None if first is None else _shapes(first)}
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "shape": list(value.shape)}
    return {"type": type(value).__name__}


def _column(table: "Table", name: str, batch_size: int) -> Report:
    """Each by itself, so that one which cannot be batched hides no other."""
    from headrace._table import sparse

    kind = table.schema.field(name).type
    width = sparse.width_of(kind)
    stored = f"sparse rows of {width} {kind.value_type[1].type}" if width else str(kind)
    column: Report = {"name": name, "type": stored, "batch": None}
    first = table.select([name]).take(np.arange(min(batch_size, len(table))))
    try:
        for batch in headrace.Loader(first, batch_size, num_workers=0):
            column["batch"] = _shapes(batch[name])
    except headrace.DataError as error:
        column["error"] = str(error)
    return column


def make_report(options: argparse.Namespace) -> Report:
    kind, table = sources.open_table(options.path, options)
    images = sources.image_columns(table)
    table = table.with_fields(**{n: table._fields.get(n, headrace.Image()) for n in images})
    if options.preview and not (images and len(table)):
        raise CommandError(f"{options.path} has no images to draw")
    storage, chunking = table._storage, table._feed.chunking()
    report = {
        "path": options.path,
        "format": kind,
        "rows": len(table),
        "row_bytes": round(storage.row_bytes(table.schema.names)),
        "chunks": storage.n_chunks,
        "window_rows": chunking and min(chunking.window_rows, len(table)),
        "columns": [_column(table, name, options.batch_size) for name in table.schema.names],
        "preview": options.preview,
    }
    errors = [column["error"] for column in report["columns"] if "error" in column]
    if errors and len(errors) == len(report["columns"]):
        raise CommandError(errors[0])
    if options.preview:
        from headrace._cli.preview import draw

        draw(table, images[0], options.batch_size, options.preview)
    return report


def _in_words(shapes: Any) -> str:
    match shapes:
        case {"members": members}:
            return "{" + ", ".join(f"{n}: {_in_words(each)}" for n, each in members.items()) + "}"
        case {"list": count, "first": first}:
            return f"list of {count}, such as {_in_words(first)}" if first else f"list of {count}"
        case {"dtype": dtype, "shape": shape}:
            return f"{dtype} {shape}"
        case {"type": name}:
            return str(name)
    return "-"


def as_text(report: Report) -> str:
    window = report["window_rows"]
    reading = f"shuffled within windows of {window:,} rows" if window else "in memory or mapped"
    facts = [
        ("format", report["format"]),
        ("rows", f"{report['rows']:,}, of about {size_of(report['row_bytes'])} each"),
        ("chunks", f"{report['chunks']:,}, {reading}"),
        *([("preview", report["preview"])] if report["preview"] else []),
    ]
    columns = [
        (
            each["name"],
            textwrap.shorten(each["type"], TYPE_WIDTH, placeholder=" ..."),
            each.get("error") or _in_words(each["batch"]),
        )
        for each in report["columns"]
    ]
    return f"{aligned(facts)}\n\n{aligned([('column', 'stored as', 'in a batch'), *columns])}"
