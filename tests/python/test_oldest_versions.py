"""The versions that `make test-oldest` installs are the ones that the manual promises."""

import re
import subprocess
import sys

import manual


def pins(kind):
    command = [sys.executable, manual.ROOT / "tools/oldest-pins", kind]
    return dict(re.findall(r"(.*)==([\d.]+)", subprocess.check_output(command, text=True)))


def test_the_manual_gives_the_oldest_versions_that_are_tested():
    rows = re.findall(r"(?m)^\| `?(\w+)`? \| ([\d.]+) \|$", manual.PAGES["docs/installing.md"])
    assert dict(rows) == pins("run") | {"Python": pins("conda")["python"]}
