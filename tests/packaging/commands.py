"""Running commands as a user would, with nothing of the checkout on any path."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]


def attempt(*command, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MYPYPATH")}
    return subprocess.run(
        command,
        env=inherited | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )


def run(*command, **variables):
    """The output of a command that must succeed."""
    done = attempt(*command, **variables)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def exported_by(library):
    symbols = run("nm", "--dynamic", "--defined-only", "--portability", library)
    return sorted(line.split()[0] for line in symbols.splitlines())
