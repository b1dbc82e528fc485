"""Calling the headrace command, in this process where that will do."""

import json
import os
import subprocess
import sys
import warnings
from typing import NamedTuple

from headrace._cli.main import main

COMMAND = [sys.executable, "-m", "headrace"]


class Ending(NamedTuple):
    status: int
    out: str
    err: str


class Command:
    """Takes the arguments, and leaves this process as it was."""

    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, *arguments):
        output, argv, path, status = os.dup(1), sys.argv, sys.path[:], 0
        sys.argv = ["headrace", *map(str, arguments)]
        try:
            with warnings.catch_warnings(action="default", category=RuntimeWarning):
                main()
        except SystemExit as ending:
            status = ending.code
        finally:
            os.dup2(output, 1)
            os.close(output)
            sys.argv, sys.path[:] = argv, path
        return Ending(status, *self._capfd.readouterr())

    def text(self, *arguments):
        status, out, err = self(*arguments)
        assert status == 0, err
        return out

    def json(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def error(self, *arguments, status=1):
        """The one line of a failure, without its prefix."""
        ending = self(*arguments)
        assert (ending.status, ending.out) == (status, "")
        (line,) = ending.err.splitlines()
        assert line.startswith("headrace: error: ")
        assert line.isprintable()
        return line.removeprefix("headrace: error: ")


def run(folder, *arguments):
    """In an interpreter of its own."""
    done = subprocess.run(
        [*COMMAND, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )
    return Ending(done.returncode, done.stdout, done.stderr)
