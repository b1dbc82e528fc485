"""Run an unchanged script with PyTorch's DataLoaders on headrace's engine.

examples:
  headrace run train.py --epochs 3
  headrace run -m project.train
"""

import argparse
import functools
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable

import headrace
from headrace._cli.failures import CommandError


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", dest="module", action="store_true", help="the program is a module")
    parser.add_argument("program", help="the script's path, or with -m the module's name")
    rest = parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for the program")
    rest.required = False


def _import_from(folder: str) -> None:
    """Sets sys.path as Python does for a script in this folder, replacing the command's folder."""
    if not sys.flags.safe_path:
        sys.path[0] = os.path.realpath(folder)


def _is_module(name: str) -> bool:
    parent = name.rpartition(".")[0]
    if parent and not (_is_module(parent) and hasattr(importlib.import_module(parent), "__path__")):
        return False
    return not name.startswith(".") and importlib.util.find_spec(name) is not None


def prepare(options: argparse.Namespace) -> Callable[[], object]:
    headrace.install()
    program = options.program
    sys.argv = sys.argv[sys.argv.index(program, 2) :]  # argparse would swallow a "--"
    if options.module:
        _import_from(os.curdir)
        if not _is_module(program):
            raise CommandError(f"no module named {program}")
        return functools.partial(runpy.run_module, program, run_name="__main__", alter_sys=True)
    if not os.path.exists(program):
        raise CommandError(f"cannot open {program}: no such file")
    if os.path.isdir(program) and not os.path.exists(os.path.join(program, "__main__.py")):
        raise CommandError(f"cannot run {program}: it is a folder without __main__.py")
    _import_from(os.path.dirname(os.path.realpath(program)))
    return functools.partial(runpy.run_path, os.path.abspath(program), run_name="__main__")
