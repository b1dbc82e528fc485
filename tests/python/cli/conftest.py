import pytest

from command_support import Command


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """The headrace command, run in the test's own folder."""
    monkeypatch.chdir(tmp_path)
    return Command(capfd)
