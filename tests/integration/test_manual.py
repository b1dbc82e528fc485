"""The manual's snippets that need a framework, tiledbsoma, a compiler or a shell."""

import os
import re
import subprocess
import sys

import pytest

import headrace as hr
import manual
import manual_data
from support import each

# As torchrun sets them for a job of one rank.
ONE_RANK = {
    "RANK": "0",
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@each("blocks", manual.by_page(manual.INTEGRATION_PYTHON))
def test_the_python_of_a_page_runs(blocks, tmp_path, monkeypatch):
    for name, value in (ONE_RANK | OFFLINE).items():
        monkeypatch.setenv(name, value)
    manual.run_python(blocks, tmp_path)


def test_the_reference_has_the_real_signature_of_read_soma():
    assert manual.listed(manual.members("hr")["read_soma"]) == manual.parameters(hr.read_soma)


def run(command, folder, environment=None):
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of one who has installed the library. It is not optimised, to save time."""
    prefix = tmp_path_factory.mktemp("prefix")
    options = f"--prefix {prefix} --libdir lib -Dbuildtype=plain"
    run(f"meson setup build '{manual.ROOT}' {options} && meson install -C build", prefix)
    return os.environ | {
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}",
    }


@pytest.mark.parametrize("block", manual.blocks("c"), ids=str)
def test_c_compiles_and_links_and_a_whole_program_runs(block, installed, tmp_path):
    (tmp_path / "block.c").write_text(f'#line {block.line + 1} "{block.page}"\n{block.text}')
    build = "cc -std=c11 -Wall -Werror block.c $(pkg-config --cflags --libs headrace) -o block"
    if "int main(" in block.text:
        assert run(f"{build} && ./block", tmp_path, installed)
    else:
        assert not run(f"{build} -shared -fPIC -Wl,--no-undefined", tmp_path, installed)


@each("commands", manual.by_page(manual.RUN_COMMANDS))
def test_the_commands_of_a_page_run(commands, installed, tmp_path):
    manual_data.write_files("\n".join(command.text for command in commands), tmp_path)
    for name, text in manual.listings(commands[0].page).items():
        (tmp_path / name).write_text(text)
    for command in commands:
        output = run(command.text, tmp_path, installed)
        for promised in re.findall(r"# prints (.*)", command.text):
            assert output.strip() == promised
