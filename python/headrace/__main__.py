"""The command line: python -m headrace."""

import argparse
import importlib.util
import os
import runpy
import sys

import headrace


def _is_module(name: str) -> bool:
    parent = name.rpartition(".")[0]
    if parent and not (_is_module(parent) and hasattr(importlib.import_module(parent), "__path__")):
        return False
    return not name.startswith(".") and importlib.util.find_spec(name) is not None


def _run(options: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    headrace.install()
    sys.argv = sys.argv[sys.argv.index(options.program, 2) :]  # argparse would swallow a "--"
    if options.module:
        if not _is_module(options.program):
            parser.error(f"no module named {options.program}")
        runpy.run_module(options.program, run_name="__main__", alter_sys=True)
    else:
        if not os.path.exists(options.program):
            parser.error(f"cannot open {options.program}: no such file")
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(options.program))
        runpy.run_path(os.path.abspath(options.program), run_name="__main__")


def main() -> None:
    parser = argparse.ArgumentParser(prog="headrace", description=headrace.__doc__.splitlines()[0])
    parser.add_argument("--version", action="version", version=headrace.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "run an unchanged script with PyTorch's DataLoaders on headrace's engine"
    run = commands.add_parser("run", help=summary, description=summary)
    run.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    run.add_argument("program", help="the script's path, or with -m the module's name")
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program")
    run.set_defaults(command=_run)
    options = parser.parse_args()
    options.command(options, parser)


if __name__ == "__main__":
    main()
