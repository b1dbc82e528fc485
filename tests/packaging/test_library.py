"""The C library, as `meson install` and pkg-config give it to a program."""

import os
import re
from pathlib import Path

import pytest

from commands import HERE, PROJECT, attempt, exported_by, run

pytestmark = pytest.mark.timeout(300)

CC = os.environ.get("CC", "cc")
CXX = os.environ.get("CXX", "c++")
STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Werror")
HEADERS = sorted((PROJECT / "include/headrace").glob("*.h"))
EXPORTS = (HERE / "exports.txt").read_text().split()


def install(name, *options):
    build, prefix = f"{name}-build", Path(name).absolute()
    options += (f"--prefix={prefix}", "--libdir=lib", "-Doptimization=0", "-Dwerror=true")
    run("meson", "setup", build, PROJECT, *options)
    run("meson", "install", "-C", build)
    return prefix


@pytest.fixture(scope="module")
def prefix():
    return install("whole", "-Dauto_features=enabled")


def flags(prefix, *options):
    found = run("pkg-config", *options, "headrace", PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
    return found.split()


def build_example(prefix, name, linking="shared"):
    if linking == "static":
        options = ["-static", *flags(prefix, "--static", "--cflags", "--libs")]
    else:
        options = [f"-Wl,-rpath,{prefix}/lib", *flags(prefix, "--cflags", "--libs")]
    program = prefix / f"{name}-{linking}"
    run(CC, "-std=c11", *STRICT, PROJECT / f"examples/{name}.c", "-o", program, *options, "-lm")
    assert ("libheadrace.so" in run("readelf", "--dynamic", program)) == (linking == "shared")
    return program


def assert_counts_lines(program):
    text = (PROJECT / "LICENSE").read_bytes()
    expected = f"{len(text.splitlines())} lines, {len(text)} bytes"
    assert expected in run(program, PROJECT / "LICENSE")


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_examples_run(prefix, linking, red_images):
    assert_counts_lines(build_example(prefix, "lines", linking))
    assert run(build_example(prefix, "images", linking), red_images).splitlines() == [
        "the first image is of red, and its channels average 2.23 -2.04 -1.80",
        "2 images, 1 batches",
    ]


def test_an_example_trains_on_a_file_five_times_its_memory_limit(prefix, tmp_path):
    program, data, limit_kib = build_example(prefix, "logistic"), tmp_path / "data.bin", 24 << 10
    # Thread stacks count towards the limit, so they are made small.
    limited = ("sh", "-c", 'ulimit -s 512 && ulimit -d "$0" && exec "$@"')
    try:
        run(program, data, "460")
        assert data.stat().st_size > 5 * limit_kib * 1024
        output = run(*limited, str(limit_kib), program, data)
        too_small = attempt(*limited, "2048", program, data)
    finally:
        data.unlink(missing_ok=True)
    epochs = re.findall(r"epoch (\d+): (\d+) rows, (\d+) distinct, accuracy (\S+)", output)
    rows = str(460 * 4096)
    assert [epoch[:3] for epoch in epochs] == [("0", rows, rows), ("1", rows, rows)]
    assert float(epochs[1][3]) > max(0.99, float(epochs[0][3]))
    assert too_small.returncode != 0, "this system does not enforce the limit"


def test_the_library_exports_the_listed_names_and_no_others(prefix):
    assert exported_by(prefix / "lib/libheadrace.so") == EXPORTS


def test_the_headers_declare_the_listed_names_and_no_others():
    text = "".join(header.read_text() for header in HEADERS)
    assert sorted(re.findall(r"^HR_API\b[^;]*?\b(hr_\w+)\(", text, re.MULTILINE)) == EXPORTS


@pytest.mark.parametrize("header", [header.name for header in HEADERS])
def test_a_header_stands_alone_in_c_and_in_cpp(prefix, header, tmp_path):
    source = tmp_path / "alone.c"
    source.write_text(f"#include <headrace/{header}>\n" * 2 + "int main(void) { return 0; }\n")
    for compiler in ([CC, "-std=c11"], [CXX, "-std=c++11", "-xc++"]):
        assert run(*compiler, *STRICT, "-fsyntax-only", *flags(prefix, "--cflags"), source) == ""


def test_cpp_links_with_every_function(prefix, tmp_path):
    source = tmp_path / "every.cpp"
    uses = "".join(f"auto use_{name} = {name};\n" for name in EXPORTS)
    source.write_text(f"#include <headrace/headrace.h>\n{uses}int main() {{}}\n")
    run(CXX, source, "-o", tmp_path / "every", *flags(prefix, "--cflags", "--libs"))
    assert run(tmp_path / "every", LD_LIBRARY_PATH=prefix / "lib") == ""


def test_a_library_without_features_works_and_names_what_it_lacks(red_images):
    prefix = install("bare", "-Dauto_features=disabled", "-Ddefault_library=shared")
    assert exported_by(prefix / "lib/libheadrace.so") == EXPORTS
    assert_counts_lines(build_example(prefix, "lines"))
    (red_images / "red/b.png").unlink()
    done = attempt(build_example(prefix, "images"), red_images)
    assert done.returncode == 1
    assert "to decode a JPEG, build headrace with libjpeg-turbo (libjpeg-dev" in done.stderr
