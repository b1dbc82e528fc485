"""The headrace command as a program: its help, its streams, its ends, and `info`."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import termios

import psutil
import pytest

import headrace as hr
from command_support import COMMAND, run
from headrace._cli.report import size_of
from processes import is_alive, wait_until

# It hides torch, whose import would take seconds.
DATA = """
import argparse, atexit, os, pathlib, sys, time, warnings
sys.modules["torch"] = None
argparse.ArgumentParser().parse_args()

class Talkative:
    def __init__(self):
        print("made")
        warnings.warn("two\\nlines")
        atexit.register(print, "gone")
    def __len__(self):
        return 1
    def __getitem__(self, index):
        os.write(1, b"fetched\\n")
        return index

class Stuck:
    def __iter__(self):
        pathlib.Path("begun").touch()
        time.sleep(100)

class Lethal:
    def __len__(self):
        return 1
    def __getitem__(self, index):
        os.kill(os.getpid(), 9)
"""
QUICKLY = ["--seconds=0.001", "--rounds=1"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data.py").write_text(DATA)
    return tmp_path


@pytest.mark.parametrize("name", ["inspect", "bench", "cache", "run", "info"])
def test_each_command_has_help(command, name):
    assert re.search(rf"^ +{name} +\w", command.text("--help"), re.MULTILINE)
    assert command.text(name, "--help").startswith(f"usage: headrace {name} ")


def test_the_version_is_shown(command):
    assert command.text("--version") == f"{hr.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "required: COMMAND; see headrace --help"),
        (["look"], "invalid choice: 'look'"),
        (["run"], "required: program; see headrace run --help"),
        (["inspect", ".", "--batch-size=0"], "above 0"),
        (["inspect", ".", "--storage-option=x"], "NAME=VALUE"),
        (["bench", ".", "--seconds=0"], "above 0"),
        (["bench", ".", "--workers=1,"], "such as 0,2,4"),
        (["bench", ".", "--workers=99999"], "at most"),
        (["info", "\x1b[2J"], r"\x1b[2J"),
    ],
)
def test_a_bad_command_line_is_explained(command, arguments, complaint):
    assert complaint in command.error(*arguments, status=2)


def test_info_names_the_libraries_and_the_kernels(command):
    features = command.json("info")["features"]
    assert features.pop("kernels") in ("AVX2", "scalar")
    assert list(features) == ["jpeg", "png", "inflate", "zstd", "blosc"]
    text = command.text("info")
    for library in features.values():
        assert re.fullmatch(r"(lib\S+|zlib|c-blosc) \d+\.\d\S*", library)
        assert library in text


def test_sizes_have_three_figures():
    assert list(map(size_of, [0, 999, 999_600, 1_234_567])) == [
        "0 bytes",
        "999 bytes",
        "1 MB",
        "1.23 MB",
    ]


def test_what_the_users_code_prints_stays_out_of_the_report(folder):
    status, out, err = run(folder, "bench", "data:Talkative", "--workers=0,1", "--json", *QUICKLY)
    assert status == 0, err
    assert set(err.splitlines()) == {"made", "fetched", "gone", "headrace: warning: two lines"}
    assert [each["torch"] for each in json.loads(out)["results"]] == [None, None]


def test_a_sample_that_kills_workers_is_named_without_stacks(folder):
    status, out, err = run(folder, "bench", "data:Lethal", "--workers=1", *QUICKLY)
    assert (status, out) == (1, "")
    assert all(line.startswith("headrace: ") for line in err.splitlines())
    assert re.match("headrace: error: .*SIGKILL", err.splitlines()[-1])


def test_a_terminal_gets_a_progress_bar(folder):
    arguments = [*COMMAND, "bench", "data.py:Talkative", "--workers=0", *QUICKLY]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with (
        open(ours, "rb", 0) as screen,
        subprocess.Popen(arguments, cwd=folder, stdout=subprocess.PIPE, stderr=theirs) as process,
    ):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while more := screen.read(4096):
                shown += more
        assert b"\x1b" not in process.stdout.read()
    assert re.search(rb"timing: 100%.* 1/1 ", shown)


def test_ctrl_c_ends_it_quietly_with_its_workers(folder):
    # A background job has the signal ignored, and would hand that down.
    arguments = ["env", "--default-signal=INT", *COMMAND, "bench", "data:Stuck", "--workers=2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, cwd=folder, **pipes) as process:
        has_begun = wait_until((folder / "begun").exists)
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        assert process.communicate() == (b"", b"")
    assert has_begun
    assert process.returncode == -signal.SIGINT
    assert wait_until(lambda: not any(map(is_alive, workers)))


@pytest.mark.parametrize("argument", ["info", "--help"])
def test_a_closed_pipe_ends_it_quietly(argument):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run(
            [*COMMAND, argument], stdout=pipe, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_a_missing_pyarrow_is_named(tmp_path):
    (tmp_path / "pyarrow.py").write_text("raise ModuleNotFoundError(name='pyarrow')")
    advice = "headrace: error: reading a path needs pyarrow; install headrace with its cli extra\n"
    assert run(tmp_path, "inspect", ".") == (1, "", advice)
