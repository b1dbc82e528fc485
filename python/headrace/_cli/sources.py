"""Opening the table that a command line names."""

import argparse
import inspect
import os
from typing import Any

import headrace
from headrace._cli.failures import CommandError

FORMATS = (
    "anndata",
    "arrow",
    "csv",
    "h5ad",
    "images",
    "jsonl",
    "parquet",
    "pixeltable",
    "soma",
    "tar",
    "tokens",
)
_CELL_OPTIONS = ("layer", "layers", "obs", "obsm", "measurement", "obs_filter")
_IMAGE_MAGIC = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")


def _names(text: str) -> list[str]:
    return text.split(",")


def _setting(text: str) -> tuple[str, Any]:
    name, has_value, value = text.partition("=")
    if not has_value:
        raise argparse.ArgumentTypeError("it should be NAME=VALUE")
    return name, {"true": True, "false": False}.get(value.lower(), value)


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a path")
    group.add_argument(
        "--format",
        choices=FORMATS,
        metavar="NAME",
        help="%(choices)s (default: detected from the files)",
    )
    group.add_argument("--columns", type=_names, metavar="A,B", help="the only ones to read")
    group.add_argument(
        "--raw", type=_names, metavar="A,B", help="of tar: columns to leave as bytes"
    )
    group.add_argument("--split", metavar="NAME", help="such as train; all joins them")
    group.add_argument("--dtype", help="of token files without a header, such as uint16")
    group.add_argument("--eos", type=int, metavar="N", help="of token files: ends each document")
    group.add_argument("--layer", help="of AnnData (default: X) or SOMA (default: the only one)")
    group.add_argument("--obs", type=_names, metavar="A,B", help="obs columns of cells")
    group.add_argument("--obsm", type=_names, metavar="A,B", help="keys of the obsm of cells")
    group.add_argument("--layers", type=_names, metavar="A,B", help="more layers of cells")
    group.add_argument("--measurement", help="of SOMA (default: RNA)")
    group.add_argument("--obs-filter", metavar="EXPR", help="of SOMA, such as \"tissue == 'lung'\"")
    group.add_argument(
        "--storage-option",
        type=_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="for a URL, such as region=us-west-2; may be repeated",
    )


def open_table(path: str, options: argparse.Namespace) -> tuple[str, "headrace.Table"]:
    """Returns the name of the format, and the table."""
    if not path:
        raise CommandError("the path is empty")
    try:
        from headrace._cli import formats
    except ModuleNotFoundError as error:
        message = f"reading a path needs {error.name}; install headrace with its cli extra"
        raise CommandError(message) from None
    storage_options = dict(options.storage_option)
    kind = options.format or formats.detect(path, storage_options)
    read = getattr(headrace, f"read_{kind}")
    takes = inspect.signature(read).parameters
    given = {
        name: getattr(options, name) for name in ("raw", "split", "dtype", "eos", *_CELL_OPTIONS)
    }
    given = {name: value for name, value in given.items() if value is not None}
    if unfit := sorted(given.keys() - takes.keys()):
        raise CommandError(f"--{unfit[0].replace('_', '-')} does not apply to {kind}")
    shared = {"storage_options": storage_options, "columns": options.columns}
    table: headrace.Table = read(
        path, **given, **{n: value for n, value in shared.items() if n in takes}
    )
    return kind, table.select(options.columns) if options.columns else table


def _is_image(value: Any) -> bool:
    if isinstance(value, str):  # as the cache of a folder has them
        return os.path.isfile(value)
    if isinstance(value, dict):  # as Hugging Face stores them
        return value.keys() == {"bytes", "path"} and _is_image(value["bytes"])
    return isinstance(value, bytes) and (value.startswith(_IMAGE_MAGIC) or value[8:12] == b"WEBP")


def _first_value(column: Any) -> Any:
    at = column.is_valid().index(True).as_py()
    return None if at < 0 else column[at].as_py()


def image_columns(table: "headrace.Table") -> list[str]:
    """The columns that have an Image field, and those whose first value is an image file."""
    names = [name for name, field in table._fields.items() if isinstance(field, headrace.Image)]
    likely = (f.name for f in table.schema if "binary" in str(f.type) or f.name == "image")
    others = [name for name in likely if name not in names]
    if not (others and len(table)):
        return names
    chunk = table._storage.read(0, others)
    return names + [name for name in others if _is_image(_first_value(chunk[name]))]
