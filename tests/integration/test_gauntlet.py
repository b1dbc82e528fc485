"""Every scenario of the gauntlet, against headrace. One that cannot run here is a failure."""

import subprocess
from pathlib import Path

import pytest
from gauntlet.runner import COMMAND
from gauntlet.scenarios import SCENARIOS


@pytest.fixture(scope="module")
def verdict_of(request):
    """One runner serves all the selected tests, since it takes seconds to import torch."""
    names = [item.callspec.id for item in request.session.items if item.path == request.path]
    command = [*COMMAND, "--loader", "headrace:DataLoader", "--verbose", "--only", ",".join(names)]
    verdicts = {}

    def verdict_of(name):
        while name not in verdicts:
            line = runner.stdout.readline()
            assert line, "the runner has ended"
            verdicts[line.split()[0]] = line.split(maxsplit=1)[-1]
        return verdicts[name]

    folder = Path(__file__).parent
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as runner:
        yield verdict_of
        runner.terminate()


@pytest.mark.parametrize("name", SCENARIOS)
def test_headrace_passes_the_scenario(verdict_of, name):
    assert verdict_of(name).startswith("PASS"), SCENARIOS[name].ideal
