"""Every scenario of the gauntlet, against headrace. One that cannot run here is a failure."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from gauntlet.runner import COMMAND
from gauntlet.scenarios import SCENARIOS

RUNNERS = 2  # side by side; most of a scenario is the import of torch, on one core


@pytest.fixture(scope="module")
def verdict_of(request):
    """A few runners serve all the selected tests."""
    names = [item.callspec.id for item in request.session.items if item.path == request.path]
    command = [*COMMAND, "--loader", "headrace:DataLoader", "--verbose", "--only"]
    runners, verdicts = {}, {}

    def verdict_of(name):
        while name not in verdicts:
            line = runners[name].stdout.readline()
            assert line, "the runner has ended"
            verdicts[line.split()[0]] = line.split(maxsplit=1)[-1]
        return verdicts[name]

    options = {"cwd": Path(__file__).parent, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        for share in filter(None, (names[first::RUNNERS] for first in range(RUNNERS))):
            runner = stack.enter_context(subprocess.Popen([*command, ",".join(share)], **options))
            stack.callback(runner.terminate)
            runners |= dict.fromkeys(share, runner)
        yield verdict_of


@pytest.mark.parametrize("name", SCENARIOS)
def test_headrace_passes_the_scenario(verdict_of, name):
    assert verdict_of(name).startswith("PASS"), SCENARIOS[name].ideal
