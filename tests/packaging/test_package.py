"""The Python package, installed from what `make dist` left and from the last commit."""

import functools
import importlib.metadata
import json
import re
import shutil
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from commands import HERE, PROJECT, attempt, exported_by, run

pytestmark = pytest.mark.timeout(300)

README = re.findall(r"^```python\n(.*?)^```", (PROJECT / "README.md").read_text(), re.M | re.S)
WAYS = ["wheel", "sdist", "git"]


def made(pattern):
    [path] = (PROJECT / "dist").glob(pattern)
    return path


@functools.cache
def installed(way):
    """The bin folder of a new environment. The sdist gets no pkg-config, and git no features."""
    quick = "--config-settings=setup-args=-Doptimization=0"
    bare = "--config-settings=setup-args=-Dauto_features=disabled"
    arguments = {
        "wheel": [made("*.whl")],
        "sdist": [made("*.tar.gz"), quick],
        "git": [f"git+{PROJECT.as_uri()}", quick, bare],
    }[way]
    venv.create(way, symlinks=True)
    programs = Path(way, "bin").absolute()
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    run(*pip, "install", "--no-compile", *arguments, PATH=compiler_only(git=way == "git"))
    return programs


def compiler_only(git):
    folder = Path("with-git" if git else "without-git").absolute()
    folder.mkdir(exist_ok=True)
    for name in ["ar", "as", "cc", "ld", "nm", "rm", "sh", "uname"] + ["git"] * git:
        if not (folder / name).exists():
            (folder / name).symlink_to(shutil.which(name))
    return folder


@functools.cache
def lent(*names):
    """A folder of links to these packages of ours, and to what they require."""
    folder = Path("lent-" + "-".join(names)).absolute()
    folder.mkdir()
    wanted = list(names)
    for name in wanted:
        package = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (folder / top).exists():
                (folder / top).symlink_to(package.locate_file(top))
        for need in map(Requirement, package.requires or []):
            if need.name not in wanted and (not need.marker or need.marker.evaluate({"extra": ""})):
                wanted.append(need.name)
    return folder


def test_the_sdist_holds_the_last_commit_and_nothing_else():
    with tarfile.open(made("*.tar.gz")) as sdist:
        held = {entry.name.partition("/")[2] for entry in sdist if not entry.isdir()}
    committed = run("git", "-C", PROJECT, "ls-tree", "-r", "--name-only", "HEAD").splitlines()
    assert held == {*committed, "PKG-INFO"}


def test_the_wheel_holds_the_package_its_codecs_and_their_licences():
    assert re.fullmatch(r"headrace-[\d.]+-cp311-abi3-manylinux.*", made("*.whl").name)
    with zipfile.ZipFile(made("*.whl")) as wheel:
        held = {
            re.sub(r"^[^/]*dist-info/|-[0-9a-f]{8}\.so.*", "", name): wheel.read(name)
            for name in wheel.namelist()
            if not name.endswith("/")
        }
    package = run("git", "-C", PROJECT / "python", "ls-tree", "-r", "--name-only", "HEAD").split()
    assert {name for name in held if name.startswith("headrace/")} == {
        *(name for name in package if name.startswith("headrace/")),
        *("headrace/_core.abi3.so", "headrace/_core.pyi", "headrace/py.typed"),
    }
    libraries = {Path(name).name for name in held if name.startswith("headrace.libs/")}
    assert libraries == {
        "libblosc",
        "libdeflate",
        "libjpeg",
        "liblz4",
        "libpng16",
        "libsnappy",
        "libzstd",
    }
    for library in libraries:
        assert b"Copyright" in held[f"licenses/{library}.txt"]
    assert b"based in part on the work of the Independent JPEG Group" in held["licenses/NOTICE"]
    assert held["licenses/LICENSE"] == (PROJECT / "LICENSE").read_bytes()


@pytest.mark.parametrize("way", WAYS)
def test_the_first_example_runs_without_torch(way):
    python = installed(way) / "python"
    assert "No module named 'torch'" in attempt(python, "-c", "import torch").stderr
    run(python, "-W", "error", "-c", README[0])


@pytest.mark.parametrize("way", WAYS)
def test_the_first_two_examples_run_with_torch(way):
    program = f"import torch\n{README[0]}\n{README[1]}\nprint(hr.__file__)"
    output = run(installed(way) / "python", "-c", program, PYTHONPATH=lent("torch"))
    assert Path(output.splitlines()[-1]).is_relative_to(installed(way).parent)


@pytest.mark.parametrize(
    ("way", "codecs"),
    [
        ("wheel", ["libjpeg-turbo", "libpng", "libdeflate", "libzstd", "c-blosc"]),
        ("git", [None] * 5),
    ],
)
def test_the_command_lists_the_codecs(way, codecs):
    features = json.loads(run(installed(way) / "headrace", "info", "--json"))["features"]
    found = [features[name] for name in ("jpeg", "png", "inflate", "zstd", "blosc")]
    assert [library and library.split()[0] for library in found] == codecs


def test_the_extension_exports_only_its_entry():
    [extension] = installed("wheel").parent.glob("lib/*/site-packages/headrace/_core.abi3.so")
    assert exported_by(extension) == ["PyInit__core"]


DECODE = """
import sys
import {}
import numpy as np

[batch] = headrace.Loader(headrace.read_images(sys.argv[1]), 2, num_workers=2)
for ours, name in zip(batch["image"], ["a.jpg", "b.png"], strict=True):
    theirs = np.array(PIL.Image.open(sys.argv[1] + "/red/" + name))
    assert np.array_equal(ours.transpose(1, 2, 0), theirs)
print(open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("order", ["headrace, PIL.Image, torch", "torch, PIL.Image, headrace"])
def test_the_wheel_decodes_with_its_own_codecs_beside_others(order, red_images):
    python, beside = installed("wheel") / "python", lent("torch", "pillow", "pyarrow")
    mapped = run(python, "-c", DECODE.format(order), red_images, PYTHONPATH=beside)
    assert set(re.findall(r"([^/]+)/libjpeg[^/]*$", mapped, re.M)) == {
        "headrace.libs",
        "pillow.libs",
    }


def test_a_typed_program_runs_and_mypy_accepts_it_but_not_its_mistakes():
    python = installed("wheel") / "python"
    run(python, HERE / "tour.py", PYTHONPATH=lent("pyarrow"))
    Path("mistakes.py").write_text(
        "import headrace as hr\n"
        "hr.Loader([1], batch_size='many')\n"
        "hr.Loader([1]).stats().speed\n"
        "hr.read_parquet('a.parquet').shuffle_all()\n"
    )
    mypy = (python, "-m", "mypy", "--strict", "--disable-error-code=import-not-found")
    report = attempt(*mypy, HERE / "tour.py", "mistakes.py", PYTHONPATH=lent("mypy")).stdout
    assert re.findall(r"(\w+\.py:\d+): error: .*\[(.*)\]", report) == [
        ("mistakes.py:2", "arg-type"),
        ("mistakes.py:3", "attr-defined"),
        ("mistakes.py:4", "attr-defined"),
    ]


def test_the_stubs_agree_with_the_extension():
    stubtest = (installed("wheel") / "python", "-m", "mypy.stubtest", "headrace._core")
    assert "Success" in run(*stubtest, PYTHONPATH=lent("mypy"))
