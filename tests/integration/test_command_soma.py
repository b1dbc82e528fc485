"""The headrace command on a SOMA experiment."""

import soma_support

from command_support import Command


def test_an_experiment_is_told_inspected_and_cached(tmp_path, capfd):
    counts = soma_support.counts(30, 5)
    uri = soma_support.write(tmp_path / "atlas", range(30), range(5), {"raw": counts, "b": counts})
    command = Command(capfd)
    assert "raw" in command.error("inspect", uri)
    choices = ["--layer", "raw", "--obs", "tissue", "--obs-filter", "tissue == 'lung'"]
    assert command.json("cache", uri, tmp_path / "lung", *choices)["rows"] == 10
    for arguments, kind in (([uri, *choices], "soma"), ([tmp_path / "lung"], "arrow")):
        report = command.json("inspect", *arguments)
        assert (report["format"], report["rows"]) == (kind, 10)
        assert report["columns"][0]["batch"] == {"dtype": "float32", "shape": [10, 5]}
