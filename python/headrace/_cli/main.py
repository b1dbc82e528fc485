"""Reading the command line, and printing a command's report or its failure."""

import argparse
import json
import os
import signal
import sys
import traceback
import warnings
from typing import Any, NoReturn

import headrace
from headrace._cli import bench, cache, info, inspect, run
from headrace._cli.report import CommandError

_EXPECTED = (CommandError, headrace.Error, OSError, ImportError)


def _say(kind: str, message: object) -> None:
    print(f"headrace: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say("error", f"{message}; see {self.prog} --help")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="headrace", description=headrace.__doc__.splitlines()[0])
    parser.add_argument("--version", action="version", version=headrace.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (inspect, bench, cache, run, info):
        summary, _, details = str(module.__doc__).partition("\n\n")
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=summary[0].lower() + summary[1:-1],
            description=summary,
            epilog=details,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_options(command)
        if module is not run:
            command.add_argument("--json", action="store_true", help="print JSON in place of text")
        command.set_defaults(command=module)
    return parser


def _explain(error: Exception) -> str:
    """With its type and its place, if it comes from the user's code."""
    if isinstance(error, _EXPECTED):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = os.path.dirname(headrace.__file__)
    theirs = [
        f for f in frames if not f.filename.startswith((ours, sys.prefix, sys.base_prefix, "<"))
    ]
    place = f" at {theirs[-1].filename}:{theirs[-1].lineno}" if theirs else ""
    return f"{type(error).__name__}{place}: {error}"


def _report(options: argparse.Namespace) -> None:
    def show_warning(message: object, *_: Any, **__: Any) -> None:
        _say("warning", message)

    warnings.showwarning = show_warning
    # What the user's code prints, in this process or a worker, must not get into the report.
    with os.fdopen(os.dup(1), "w", errors="backslashreplace") as output:
        os.dup2(2, 1)
        report = options.command.make_report(options)
        text = json.dumps(report, indent=2) if options.json else options.command.as_text(report)
        print(text, file=output)


def main() -> None:
    options = _parser().parse_args()
    if options.command is run:  # whose program reports and fails in its own way
        try:
            start = run.prepare(options)
        except CommandError as error:
            _say("error", error)
            sys.exit(2)
        start()
        return
    try:
        _report(options)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except Exception as error:
        if os.environ.get("HEADRACE_TRACEBACK") == "1":
            raise
        _say("error", _explain(error))
        sys.exit(1)
