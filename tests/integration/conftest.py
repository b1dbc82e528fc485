"""Launching the programs of jobs/, alone or under torchrun, and reading what they report."""

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from processes import is_alive, wait_until

HERE = Path(__file__).parent
JOB_SECONDS = 500

ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
}


def _torchrun(ranks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return [
        *("-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={ranks}"),
        *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"),
    ]


def _processes_of(folder):
    """A job's are known by their environment, since they change sessions and lose parents."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("JOB_FOLDER") == str(folder) and is_alive(process):
                found.append(process)
    return found


class Job:
    """A program that has ended. `job[name]` is what that scenario returned on each rank."""

    def __init__(self, folder, arguments, ranks):
        self.folder = folder
        self.ranks = ranks or 1
        own = {"JOB_FOLDER": str(folder), "HF_HOME": str(folder / "hf"), "TMPDIR": str(folder)}
        command = [sys.executable, *(_torchrun(ranks) if ranks else ()), *map(str, arguments)]
        with (folder / "output").open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=HERE,
                env=os.environ | ENVIRONMENT | own,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        try:
            self.status = process.wait(JOB_SECONDS)
            assert wait_until(lambda: not _processes_of(folder)), "processes were left behind"
        finally:
            for each in _processes_of(folder):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
        self.output = (folder / "output").read_text(errors="replace")

    def __getitem__(self, name):
        paths = [self.folder / f"{name}.{rank}.report" for rank in range(self.ranks)]
        assert all(path.exists() for path in paths), self.output[-8000:]
        reports = [pickle.loads(path.read_bytes()) for path in paths]
        for _, failure in reports:
            if failure:
                pytest.fail(failure, pytrace=False)
        return [result for result, _ in reports]


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Runs Python with these arguments, in this folder; given `ranks`, under torchrun."""

    def run(*arguments, ranks=None, succeeds=True):
        job = Job(tmp_path_factory.mktemp("job"), arguments, ranks)
        assert (job.status == 0) == succeeds, job.output[-8000:]
        return job

    return run
