"""The manual's blocks of code. tests/integration and tests/vision run those that need more."""

import collections
import json
import os
import re
import tomllib

import pytest

import headrace as hr
import manual
from manual import ROOT
from support import each

LANGUAGES = {"c", "diff", "json", "python", "sh", "text"}
MAKEFILE = (ROOT / "Makefile").read_text()


@pytest.mark.parametrize("page", manual.PAGES)
def test_every_block_is_of_a_kind_that_some_test_takes(page):
    assert [str(b) for b in manual.BLOCKS if b.page == page and b.language not in LANGUAGES] == []
    assert not re.findall(r"```.*|~~~.*|<pre.*|\n\n(?: {4}|\t).*", manual.prose(page))


def test_the_blocks_of_text_are_the_known_illustrations():
    assert collections.Counter(b.page for b in manual.blocks("text")) == manual.ILLUSTRATIONS


@each("blocks", manual.by_page(manual.PLAIN_PYTHON))
def test_the_python_of_a_page_runs(blocks, tmp_path):
    manual.run_python(blocks, tmp_path)


@pytest.mark.parametrize("block", manual.PLAIN_DIFFS, ids=str)
def test_a_diff_runs_before_and_after(block, tmp_path):
    manual.run_diff(block, tmp_path)


@pytest.mark.parametrize("block", manual.blocks("json"), ids=str)
def test_a_block_of_json_is_a_state_that_resumes(block):
    state = json.loads(block.text)
    if state["kind"] == "mixture":
        tables = {name: hr.from_arrow({"n": range(rows)}) for name, rows, _ in state["sources"]}
        loader = hr.Loader(hr.mix(tables, {"a": 0.7, "b": 0.3}, rows=20), 4, shuffle=True)
        loader.load_state_dict(state)
        assert [each.rows for each in loader.stats().sources.values()] == [14, 6]
        assert sum(len(batch["n"]) for batch in loader) == 20
        return
    loader = hr.Loader(range(state["rows"]), state["batch_size"], shuffle=True, num_workers=0)
    loader.load_state_dict(state)
    assert sum(map(len, loader)) == state["rows"] - state["batches"] * state["batch_size"]


def check_make(words):
    targets = re.search(r"\.PHONY:((?:\\\n|.)*)", MAKEFILE)[1].split()
    variables = ["PYTEST_ADDOPTS", *re.findall(r"(?m)^(\w+) \?=", MAKEFILE)]
    for word in words:
        name, is_variable, _ = word.partition("=")
        assert name in (variables if is_variable else targets)


def check_meson_option(word):
    ours = re.findall(r"option\(\s*'(\w+)'", (ROOT / "meson.options").read_text())
    for name in re.findall(r"(?:^|=)-D(\w+)=", word):
        assert name in [*ours, "auto_features", "buildtype", "default_library"]


def check_meson(words):
    assert words[0] in ("compile", "install", "setup", "test")
    for word in words:
        check_meson_option(word)
    if words[0] == "test":
        _, _, folder, *tests = words
        assert f"{folder}/build.ninja" in MAKEFILE
        assert all(list(ROOT.glob(f"tests/c/*/test_{name}.c")) for name in tests)


def check_pip(words):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert words[0] == "install"
    for word in words:
        check_meson_option(word)
        for names in re.findall(r"\[(.*)\]", word):
            assert set(names.split(",")) <= set(extras)


def check_options(words, sources):
    text = "".join(source.read_text() for source in sources)
    for option in re.findall(r"(?<!\S)--[\w-]+", " ".join(words)):
        assert f'"{option}"' in text or option == "--help"


def check_python(words):
    match words:
        case ["-m", "pip" | "headrace" as program, *rest]:
            CHECKS[program](rest)
        case ["-m", "gauntlet", *rest]:
            check_options(rest, [ROOT / "tests/integration/gauntlet/__main__.py"])
        case [script, *rest]:
            check_options(rest, [ROOT / script])


def check_headrace(words):
    """For a mention of it. In a block, it is run."""
    command = ROOT / "python/headrace/_cli"
    if words and words[0].isalpha() and words[0].islower():
        assert (command / f"{words[0]}.py").exists()
    if words[:1] != ["run"]:
        check_options(words, command.glob("*.py"))


def check_export(words):
    assert all(re.fullmatch(r"[A-Z_]+=\S+", word) for word in words)


CHECKS = {
    "export": check_export,
    "headrace": check_headrace,
    "make": check_make,
    "meson": check_meson,
    "pip": check_pip,
    "python": check_python,
}


@pytest.mark.parametrize("command", manual.CHECKED_COMMANDS, ids=str)
def test_a_command_that_builds_or_installs_names_what_exists(command):
    program, *words = manual.words(command)
    assert not {"&&", "||", "|", ";"} & set(words), "give each command a line"
    if program in CHECKS:
        CHECKS[program](words)
    else:
        assert os.access(ROOT / program, os.X_OK), f"no test runs or checks {program}"


@pytest.mark.parametrize("page", manual.PAGES)
def test_such_commands_within_sentences_do_too(page):
    for span in manual.spans(manual.prose(page)):
        program, *words = span.split()
        if program in CHECKS and words:
            CHECKS[program](words)
