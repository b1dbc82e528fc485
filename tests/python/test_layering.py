"""Each folder uses only the folders before it, in Python and in C. See docs/architecture.md."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "python/headrace"

PYTHON_LAYERS = [
    *("_errors", "_core", "_base", "_frameworks", "_io", "_order", "_devices", "_fields"),
    *("augment", "_table"),
    *("_formats", "_worker", "_reprs", "_loader", "_torch", "__init__", "_cli", "__main__"),
]
C_LAYERS = [
    *("base", "os", "order", "batch", "pool", "table", "tokens", "codecs", "images", "fields"),
    *("formats", "loader", "host"),
]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


SOURCES = {
    module_name(path): path.read_text()
    for path in PACKAGE.rglob("*.py*")
    if path.suffix in (".py", ".pyi")
}


def imports_of(module):
    """Every import, also those in functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


IMPORTS = {module: set(imports_of(module)) for module in SOURCES}
GRAPH = {module: imported & SOURCES.keys() for module, imported in IMPORTS.items()}


def layer_of(module):
    return PYTHON_LAYERS.index([*module.split("."), "__init__"][1])


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones():
    upward = [(a, b) for a in GRAPH for b in GRAPH[a] if layer_of(b) > layer_of(a)]
    assert not upward


def test_the_modules_have_no_cycle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) == len(SOURCES)


def test_at_most_twelve_modules_are_at_the_top():
    assert len([*PACKAGE.glob("*.py"), *PACKAGE.glob("*.pyi")]) <= 12


def test_the_orders_never_import_torch():
    packages = {
        name.partition(".")[0]
        for module in SOURCES
        if module.startswith("headrace._order")
        for name in IMPORTS[module]
    }
    assert "numpy" in packages
    assert "torch" not in packages


def test_importing_the_package_imports_no_optional_library():
    program = "import sys, headrace; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "headrace._loader" in loaded
    assert not {"torch", "pyarrow", "pandas", "PIL", "tqdm"} & set(loaded)


def test_no_module_imports_a_framework():
    frameworks = {"accelerate", "datasets", "lightning", "lightning_fabric", "pytorch_lightning"}
    assert not {name.partition(".")[0] for names in IMPORTS.values() for name in names} & frameworks


def test_private_names_of_the_standard_library_are_in_one_module():
    standard = "|".join(name for name in sys.stdlib_module_names if not name.startswith("_"))
    private = re.compile(rf"(?<![\w.])(?:{standard})(?:\.\w+)*\._(?!_|exit\b)\w+")
    users = {
        module
        for module, source in SOURCES.items()
        for found in private.findall(source)
        if found.partition(".")[0] in {name.partition(".")[0] for name in IMPORTS[module]}
    }
    assert users == {"headrace._base.cpython"}


def test_every_module_that_is_named_in_a_string_exists():
    texts = [*SOURCES.values(), *(path.read_text() for path in ROOT.glob("python/binding/*.c"))]
    named = {name for text in texts for name in re.findall(r'"(headrace\._(?!core)[\w.]+)"', text)}
    assert "headrace._errors" in named
    assert [name for name in named if importlib.util.find_spec(name) is None] == []


def internal_headers_of(path):
    return re.findall(r'(?m)^#include "(\w+/\w+\.h)"', path.read_text())


def test_the_c_layers_are_the_folders_of_src():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(C_LAYERS)


@pytest.mark.parametrize("folder", C_LAYERS)
def test_a_c_folder_includes_only_its_own_headers_and_those_of_earlier_ones(folder):
    allowed = C_LAYERS[: C_LAYERS.index(folder) + 1]
    for path in (ROOT / "src" / folder).rglob("*.[ch]"):
        text = path.read_text()
        assert set(re.findall(r'(?m)^#include "(\w+)/', text)) <= set(allowed), path
        assert "Python.h" not in text, path


def test_the_public_headers_include_no_internal_header():
    headers = list(ROOT.glob("include/headrace/*.h"))
    assert headers
    assert [path for path in headers if '#include "' in path.read_text()] == []


def test_the_binding_includes_at_most_ten_internal_headers():
    paths = ROOT.glob("python/binding/*.[ch]")
    assert 0 < len({header for path in paths for header in internal_headers_of(path)}) <= 10


def test_no_finalizer_can_swallow_ctrl_c():
    """See _base/finalizers.py."""
    pattern = re.compile(r"weakref\.(finalize\(|WeakSet\(|WeakSet\[)|def __del__")
    assert not [module for module, source in SOURCES.items() if pattern.search(source)]
