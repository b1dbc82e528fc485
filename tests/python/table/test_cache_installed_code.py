"""Code in site-packages gets a new cache when it changes, however it was installed."""

import base64
import hashlib
import importlib
import os
import shutil
import subprocess
import sys
import sysconfig

import pyarrow as pa
import pytest

import headrace as hr
from headrace._table.cache import libraries
from support import each

# What each way of installing leaves in the .dist-info folder, beside METADATA and RECORD.
INSTALLERS = {
    "copied": None,
    "from a folder": {"direct_url.json": '{"dir_info": {}, "url": "file:///project"}'},
    "from an index": {},
}


def install(site, name, files, extras, requires=""):
    record = ""
    for file, text in files.items():
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        (site / file).write_text(text)
        digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode()
        record += f"{file},sha256={digest.rstrip('=')},{len(text)}\n"
    if extras is not None:
        (about := site / f"{name}-1.0.dist-info").mkdir(exist_ok=True)
        script = f"../../../bin/{name},sha256={site},1\n"
        head = f"Name: {name}\nVersion: 1.0\n" + (requires and f"Requires-Dist: {requires}\n")
        for file, text in {**extras, "METADATA": head, "RECORD": record + script}.items():
            (about / file).write_text(text)


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site-packages"


@pytest.fixture
def run(tmp_path, site):
    """Caches mine.f, with nothing left of an earlier import. Gives its value, and if it wrote."""
    path = tmp_path / "cache.arrow"

    def run(setup="", site=site):
        before = path.read_bytes() if path.exists() else None
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(site)
            patch.setattr(sys, "dont_write_bytecode", True)
            try:
                mine = importlib.import_module("mine")
                exec(setup, {"mine": mine})
                value = hr.from_arrow(pa.table({"x": [0]})).map(mine.f).cache(path)[0]["y"]
            finally:
                for name in [n for n in sys.modules if n.startswith(("mine", "my_base"))]:
                    del sys.modules[name]
                for function in vars(libraries).values():
                    getattr(function, "cache_clear", int)()
        return value, path.read_bytes() != before

    return run


F = "def f(rows): return {'y': [g()]}\n"

# The source of mine/__init__.py after F, and of the module that it uses. @@ becomes a number.
PROJECTS = {
    "function": ("def g(): return @@", ""),
    "constant": ("from .other import N\ndef g(): return N", "N = @@"),
    "helper": ("from . import other\ndef g(): return other.h()", "def h(): return @@"),
    "class": ("from .other import C\ng = C()", "class C:\n  def __call__(self): return @@"),
    "lazy": ("def g():\n  from .other import h\n  return h()", "def h(): return @@"),
    "package": ("import my_base\ndef g(): return my_base.h()", "def h(): return @@"),
    "lazy package": ("def g():\n  import my_base\n  return my_base.h()", "def h(): return @@"),
}


def install_project(site, project, extras, number):
    first, other = (source.replace("@@", str(number)) for source in project)
    is_apart = "my_base" in first
    files = {"mine/__init__.py": F + first, "mine/other.py": "" if is_apart else other}
    install(site, "mine", files, extras, "My.Base>=1")
    install(site, "my_base", {"my_base.py": other if is_apart else ""}, extras)


@each("extras", INSTALLERS)
@each("project", PROJECTS)
def test_a_project_that_is_installed_again_counts_by_its_code(run, site, project, extras):
    results = []
    for number in 1, 1, 2:
        install_project(site, project, extras, number)
        results.append(run())
    assert results == [(1, True), (1, False), (2, True)]


@each("extras", INSTALLERS)
def test_an_installed_file_that_is_edited_counts(run, site, extras):
    install_project(site, PROJECTS["helper"], extras, 1)
    assert run() == (1, True)
    os.utime(site / "mine/other.py", (2e9, 2e9))
    assert run() == (1, False)
    (site / "mine/other.py").write_text("def h(): return 2")
    os.utime(site / "mine/other.py", (2e9, 2e9))
    assert run() == (2, True)


@each("extras", INSTALLERS)
def test_machines_that_install_in_different_places_share_a_cache(run, site, tmp_path, extras):
    for place, is_written in (site, True), (tmp_path / "elsewhere", False):
        install_project(place, PROJECTS["package"], extras, 1)
        assert run(site=place) == (1, is_written)


@each("extras", INSTALLERS)
def test_a_global_that_is_assigned_at_run_time_counts(run, site, extras):
    install(site, "mine", {"mine.py": "N = 0\ndef f(rows): return {'y': [N]}"}, extras)
    assert [run(f"mine.N = {n}") for n in (1, 1, 2)] == [(1, True), (1, False), (2, True)]


def test_a_project_from_a_folder_is_followed_like_a_script(run, site):
    source = "class Config:\n  n = 1\nconfig = Config()\ndef h(): return config.n\n"
    results = []
    for training_loop, n in ("", 1), ("def train(): pass", 1), ("", 2):
        project = PROJECTS["helper"][0], source + training_loop
        install_project(site, project, INSTALLERS["from a folder"], 1)
        results.append(run(f"mine.other.config.n = {n}"))
    assert results == [(1, True), (1, False), (2, True)]


EXTENSION = """
#include <Python.h>
static PyObject *h(PyObject *self, PyObject *none) { return PyLong_FromLong(NUMBER); }
static PyMethodDef methods[] = {{"h", h, METH_NOARGS}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, 0, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModuleDef_Init(&module); }
"""


@pytest.fixture(scope="module")
def extensions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extensions")
    for n in 1, 2:
        options = ["-shared", "-fPIC", f"-DNUMBER={n}", "-I", sysconfig.get_path("include")]
        command = ["cc", *options, "-xc", "-", "-o", folder / str(n)]
        subprocess.run(command, input=EXTENSION, text=True, check=True)
    return folder


@pytest.mark.parametrize(
    "source", ["from .fast import h as g", "from . import fast\ndef g(): return fast.h()"]
)
def test_an_extension_module_counts_by_its_file(run, tmp_path, extensions, source):
    results = []
    for place, n in enumerate([1, 1, 2]):  # a process loads a path only once
        site = tmp_path / str(place)
        install(site, "mine", {"mine/__init__.py": F + source}, None)
        shutil.copy(extensions / str(n), site / "mine/fast.so")
        results.append(run(site=site))
    assert results == [(1, True), (1, False), (2, True)]
