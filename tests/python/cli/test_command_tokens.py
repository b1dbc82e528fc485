"""`headrace inspect` on token files."""

import os
from pathlib import Path

import pytest

from token_support import write_bare, write_datatrove, write_llm_c, write_megatron

DOCUMENTS = [[123, 2, 9], [4, 9]]  # the first byte is a brace, as in JSON


def summary(report):
    return report["format"], report["rows"], report["tokens"], report["files"]


@pytest.mark.parametrize("path", ["web", "web.bin", "web.idx", "web*", "."])
def test_megatrons_files_are_recognised_by_any_name(command, path):
    write_megatron("web", DOCUMENTS)
    Path("about.json").write_text("{}")
    report = command.json("inspect", path)
    assert summary(report) == ("tokens", 2, 5, 1)
    assert report["columns"][0]["batch"]["first"] == {"dtype": "uint16", "shape": [3]}


def test_other_token_files_take_a_type_and_an_eos(command):
    assert summary(command.json("inspect", write_datatrove("a", DOCUMENTS))) == ("tokens", 2, 5, 1)
    write_llm_c(Path("b.bin"), [9, 1, 9, 2, 9])
    assert summary(command.json("inspect", "b.bin", "--eos", 9)) == ("tokens", 3, 5, 1)
    write_bare("c.bin", DOCUMENTS)
    assert "--dtype uint16" in command.error("inspect", "c.bin")
    text = command.text("inspect", "*.bin", "--dtype", "uint16", "--eos", 9)
    assert "tokens  10, in 2 files" in text


def test_a_huge_document_is_not_read(command):
    Path("huge.bin").touch()
    os.truncate("huge.bin", 1 << 38)
    report = command.json("inspect", "huge.bin", "--dtype", "uint32")
    os.remove("huge.bin")
    assert summary(report) == ("tokens", 1, 1 << 36, 1)
    assert report["columns"][0]["batch"] is None
