"""Running one scenario, in a process and a session of its own.

The runner is a child subreaper, so whatever a scenario starts stays among the runner's
descendants even if it is orphaned or changes session. Those, and no other processes, are killed
when the scenario ends. The runner must therefore be a process that has no other children.
"""

import contextlib
import ctypes
import functools
import gc
import importlib
import importlib.util
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import psutil

from gauntlet.checks import (
    SCRATCH_VARIABLE,
    SHM,
    Fail,
    Skip,
    brief,
    descendants,
    scratch,
    wait_until,
)
from gauntlet.observers import Subject

PR_SET_CHILD_SUBREAPER = 36

COMMAND = (sys.executable, "-m", "gauntlet")


def become_subreaper():
    return ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def import_loader(spec):
    module, _, name = spec.partition(":")
    loader = getattr(importlib.import_module(module), name)
    # Collecting torch's modules at exit would take half of the second that a signal is allowed.
    gc.freeze()
    return loader


def judge(action):
    try:
        return "PASS", action()
    except Skip as reason:
        return "SKIP", str(reason)
    except Fail as seen:
        return "FAIL", str(seen)


def run_body(case, spec):
    # A shell starts background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        verdict = judge(lambda: case.body(import_loader(spec)))
    except Exception as error:
        traceback.print_exc()
        verdict = "FAIL", brief(error)
    scratch("verdict").write_text(json.dumps(verdict))


@functools.cache
def private_shm(size):
    """A command prefix that mounts a private shared memory directory, or []."""
    if not shutil.which("unshare"):
        return []
    script = f'mount -t tmpfs -o size={size} tmpfs {SHM} && exec "$@"'
    for flags in ("-m", "-rm"):
        prefix = ["unshare", flags, "sh", "-c", script, "sh"]
        if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode == 0:
            return prefix
    return []


def kill_descendants(process):
    def sweep():
        left = descendants()
        for victim in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.kill()
        return not left

    wait_until(sweep, 10)
    process.wait()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def run_scenario(case, spec, verbose):
    for module in case.needs:
        if importlib.util.find_spec(module) is None:
            raise Skip(f"{module} is not installed")
    prefix = private_shm(case.shm_size or "50%")
    if case.shm_size and not prefix:
        raise Skip("a private mount namespace is not permitted")
    with tempfile.TemporaryDirectory(prefix="gauntlet-") as name:
        directory = Path(name)
        (directory / "temp").mkdir()
        with (directory / "output").open("w") as output:
            process = subprocess.Popen(
                [*prefix, *COMMAND, "--loader", spec, "--body", case.name],
                env={**os.environ, SCRATCH_VARIABLE: name, "TMPDIR": str(directory / "temp")},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        subject = Subject(process, directory, case.limit)
        try:
            return case.observer(subject)
        finally:
            kill_descendants(process)
            if verbose:
                sys.stderr.write(subject.output())
