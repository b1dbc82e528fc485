"""Reading the command line, and printing a command's report or its failure."""

import argparse
import json
import os
import re
import signal
import sys
import warnings
from typing import Any, NoReturn

import headrace
from headrace._cli import bench, cache, info, inspect, run
from headrace._cli.failures import CommandError, explain, one_line
from headrace._io.credentials import redacted
from headrace._io.progress import printable


def _say(kind: str, message: str) -> None:
    erase = "\r\x1b[K" if sys.stderr.isatty() else ""  # a progress bar may be there
    print(f"{erase}headrace: {kind}: {printable(redacted(message))}", file=sys.stderr)


def _print(text: str, descriptor: int) -> None:
    """Writes to the descriptor and closes it. If the pipe is closed, the command exits quietly."""
    try:
        with open(descriptor, "w", errors="backslashreplace") as output:
            output.write(text)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"(?<=[a-z])=\S+", "=...", message)  # a misplaced option may be a secret
        _say("error", f"{message}; see {self.prog} --help")
        sys.exit(2)

    def print_help(self, file: object = None) -> None:
        _print(self.format_help(), os.dup(1))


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
            command.add_argument("--json", action="store_true", help="print JSON instead of text")
        command.set_defaults(command=module)
    return parser


def _show_warning(warning: Warning, *_: Any, **__: Any) -> None:
    _say("warning", one_line(str(warning)))


def _report(options: argparse.Namespace) -> None:
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    # What the user's code prints, in this process or a worker, must not get into the report.
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        report = options.command.make_report(options)
    except SystemExit as error:
        raise CommandError(f"the data's code called exit({error.code!r})") from error
    text = json.dumps(report, indent=2) if options.json else options.command.as_text(report)
    _print(f"{text}\n", output)


def main() -> None:
    options = _parser().parse_args()
    if options.command is run:  # the user's program handles its own output and errors
        try:
            start = run.prepare(options)
        except CommandError as error:
            _say("error", str(error))
            sys.exit(2)
        start()
        return
    try:
        _report(options)
    except KeyboardInterrupt:
        sys.excepthook = lambda *_: None  # Python then ends by the signal, as a shell expects
        raise
    except Exception as error:
        if os.environ.get("HEADRACE_TRACEBACK") == "1":
            raise
        _say("error", explain(error))
        sys.exit(1)
