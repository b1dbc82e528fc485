"""Recovery for a dataset that is defined in the main script, which is never run again."""

import subprocess
import sys

import pytest

from processes import PATIENCE

SCRIPT = """
import ctypes, resource
from concurrent.futures import ThreadPoolExecutor

import headrace as hr

print("the script runs")
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
library = ThreadPoolExecutor(1)
library.submit(int).result()
scale = 1

class Rows:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        {mischief}
        return index * scale

scale = 10
try:
    loader = hr.Loader(Rows(), None, num_workers=2, multiprocessing_context={method!r})
    print([int(row) for row in loader])
except Exception as error:
    print(type(error).__name__, error)
"""


@pytest.fixture(params=["file", "-c"])
def run(request, tmp_path):
    def run(mischief="", method="fork"):
        source = SCRIPT.format(mischief=mischief, method=method)
        (tmp_path / "train.py").write_text(source)
        arguments = ["train.py"] if request.param == "file" else ["-c", source]
        return subprocess.check_output(
            [sys.executable, *arguments], cwd=tmp_path, text=True, timeout=PATIENCE
        )

    return run


def test_a_deadlock_in_an_unguarded_script_is_recovered(run):
    output = run("library.submit(int).result()")
    assert output.splitlines() == ["the script runs", str(list(range(0, 80, 10)))]


def test_a_lethal_sample_in_an_unguarded_script_is_named(run):
    output = run("index == 5 and ctypes.string_at(0)")
    assert output.count("the script runs") == 1
    for part in ("WorkerError", "index 5", "clean interpreter"):
        assert part in output


@pytest.mark.parametrize("run", ["file"], indirect=True)
def test_an_unguarded_script_under_spawn_ends_in_an_error_that_asks_for_a_guard(run):
    output = run(method="spawn")
    assert "if __name__ == '__main__'" in output
    assert output.count("the script runs") <= 3
