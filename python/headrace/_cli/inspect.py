"""Show the rows, columns and chunks of some data, and the shapes of a first batch.

examples:
  headrace inspect reviews/
  headrace inspect atlas.h5ad --obs cell_type --json
  headrace inspect train.bin --dtype uint16 --eos 50256
  headrace inspect photos/ --preview batch.png
"""

import argparse
from typing import Any

import numpy as np

import headrace
from headrace._cli import recipes, sources
from headrace._cli.failures import CommandError
from headrace._cli.report import Report, aligned, positive, size_of
from headrace._table.reprs import shortened

TYPE_WIDTH = 48
MOST_TOKEN_BYTES = 256 << 20  # in the first batch; without an eos, a document is a whole file


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a file, folder, glob or URL")
    parser.add_argument("--batch-size", type=positive, default=16, metavar="N", help="default: 16")
    parser.add_argument("--preview", metavar="OUT.png", help="draw a shuffled batch of its images")
    parser.add_argument(
        "--recipe", metavar="FIELD", help="the hr.Image(...) or hr.Views(...) that --preview shows"
    )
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


def _head(table: "headrace.Table", count: int) -> "headrace.Table":
    """Reads the first rows into memory, so that damage fails the command, not just a column."""
    import pyarrow as pa

    from headrace._table.storage import Memory

    if not len(table):
        return table
    rows = table._storage.read_rows(np.arange(min(count, len(table))), table.schema.names)
    return headrace.Table(Memory(pa.Table.from_batches([rows])), table._fields)


def _stored_as(kind: Any) -> str:
    from headrace._table import sparse

    if width := sparse.width_of(kind):
        return f"sparse rows of {width} {kind.value_type[1].type}"
    if getattr(kind, "extension_name", None) == "headrace.json":
        return "JSON"
    return f"dictionary of {kind.value_type}" if hasattr(kind, "index_type") else str(kind)


def _batch_of(head: "headrace.Table") -> Any:
    return next(iter(headrace.Loader(head, len(head) or 1, num_workers=0)), {})


def _columns(head: "headrace.Table") -> list[Report]:
    """Describes each column. If the batch fails, each is tried alone to find the bad ones."""
    try:
        whole = _batch_of(head)
    except headrace.DataError:
        whole = None
    columns = []
    for field in head.schema:
        column = {"name": field.name, "type": _stored_as(field.type), "batch": None, "error": None}
        try:
            if batch := _batch_of(head.select([field.name])) if whole is None else whole:
                column["batch"] = _shapes(batch[field.name])
        except headrace.DataError as error:
            column["error"] = str(error)
        columns.append(column)
    return columns


def _token_counts(table: "headrace.Table") -> Report:
    from headrace._table.packing.token_files import Documents

    documents = table._storage.located()[0]
    if not isinstance(documents, Documents):
        return {}
    return {"tokens": documents.files.n_tokens, "files": len(documents.files.files)}


def make_report(options: argparse.Namespace) -> Report:
    if options.recipe and not options.preview:
        raise CommandError("--recipe needs --preview")
    recipe = options.recipe and recipes.parse(options.recipe)
    kind, table = sources.open_table(options.path, options)
    images = sources.image_columns(table) if options.preview else []
    if options.preview and not (images and len(table)):
        raise CommandError("the data has no images to draw")
    storage, chunking = table._storage, table._source.chunking()
    counts, row_bytes = _token_counts(table), round(storage.row_bytes(table.schema.names))
    count = min(options.batch_size, MOST_TOKEN_BYTES // row_bytes) if counts else options.batch_size
    head = _head(table if count else table[:0], count)
    report: Report = {
        "format": kind,
        "rows": len(table),
        "row_bytes": row_bytes,
        **counts,
        "chunks": storage.n_chunks,
        "window_rows": chunking and min(chunking.window_rows, len(table)),
        "columns": _columns(head),
        "preview": options.preview,
    }
    if options.preview:
        from headrace._cli.preview import draw

        draw(table, images[0], recipe, options.batch_size, options.preview)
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


def _tokens_in_words(report: Report) -> str:
    return f"{report['tokens']:,}, in {report['files']:,} file{'s' * (report['files'] > 1)}"


def as_text(report: Report) -> str:
    window = report["window_rows"]
    reading = f"shuffled within windows of {window:,} rows" if window else "in memory or mapped"
    size = "" if report["format"] == "images" else f", of about {size_of(report['row_bytes'])} each"
    facts = [
        ("format", report["format"]),
        ("rows", f"{report['rows']:,}{size}"),
        *([("tokens", _tokens_in_words(report))] if "tokens" in report else []),
        ("chunks", f"{report['chunks']:,}, {reading}"),
        *([("preview", report["preview"])] if report["preview"] else []),
    ]
    columns = [
        (
            each["name"],
            shortened(each["type"], TYPE_WIDTH),
            each["error"] or _in_words(each["batch"]),
        )
        for each in report["columns"]
    ]
    return f"{aligned(facts)}\n\n{aligned([('column', 'stored as', 'in a batch'), *columns])}"
