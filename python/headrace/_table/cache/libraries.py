"""Finds the modules that belong to a library. A fingerprint covers those by their files.

All other code is followed in memory, name by name. That does not work for a library, whose code
leads to caches, connections and counters that differ from run to run.
"""

import base64
import csv
import functools
import hashlib
import os
import re
import sys
from importlib import metadata
from pathlib import Path

_LARGE = 300  # a package with this many modules is a library, however it was installed
_READ_BYTES = 50 << 20  # a larger file is assumed unedited, even if it is newer than RECORD


def _file_digest(path: str | Path) -> str:
    """The digest in the form that an installer writes in RECORD."""
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


@functools.cache
def _records(folder: Path) -> dict[Path, str]:
    return {path: "\n" + path.read_text("utf-8") for path in folder.glob("*.dist-info/RECORD")}


def _is_library(record: Path, text: str) -> bool:
    """pip writes direct_url.json for a package that comes from a folder, file or repository."""
    about = metadata.PathDistribution(record.parent)
    is_conda = "conda" in str(about.read_text("INSTALLER"))
    return is_conda or not about.read_text("direct_url.json") or text.count(".py,") >= _LARGE


@functools.cache
def _contents(record: Path) -> str:
    """The digest of a distribution's files. It reads only code that was edited after installing."""
    folder, installed, digests = record.parents[1], record.stat().st_mtime, {}
    for name, digest, _ in filter(None, csv.reader(_records(folder)[record].splitlines())):
        if name.endswith((".py", ".so")) and os.path.exists(path := f"{folder}/{name}"):
            is_edited = os.path.getmtime(path) > installed and os.path.getsize(path) < _READ_BYTES
            digests[name] = _file_digest(path) if is_edited or not digest else digest
        elif not name.endswith(".pyc") and ".dist-info/" not in name:
            digests[name] = digest
    # Scripts are outside the folder, and have this machine's path of Python in them.
    ours = sorted(each for each in digests.items() if not each[0].startswith(("../", "bin/")))
    return hashlib.sha256(ascii(ours).encode()).hexdigest()


@functools.cache
def _with_requirements(record: Path) -> list[str]:
    """The digests of a distribution and of all its requirements, except optional ones."""
    found = [record]
    for each in found:
        for line in metadata.PathDistribution(each.parent).requires or ():
            name = re.sub(r"[-_.]+", "_", re.split(r"[^\w.-]", line)[0]).lower()
            found += [
                other
                for other in _records(record.parents[1])
                if other.parent.name.lower().replace(".", "_").startswith(f"{name}-")
                and other not in found
                and "extra" not in line.partition(";")[2]
            ]
    return sorted(map(_contents, found))


@functools.cache
def _of_file(file: Path, package: str) -> list[str] | None:
    if package in sys.stdlib_module_names and file.is_relative_to(Path(os.__file__).parent):
        return []
    for folder in {Path(os.path.abspath(each)) for each in sys.path} & {*file.parents}:
        for record, text in _records(folder).items():
            if f"\n{file.relative_to(folder)}," in text and _is_library(record, text):
                return _with_requirements(record)
    if file.suffix != ".so":
        return None
    # An extension may use any other part of its package.
    root = next((each for each in file.parents if each.name == package), None)
    others = [*root.rglob("*.so"), *root.rglob("*.py")] if root else []
    return sorted(map(_file_digest, {file, *others}))


def identity(module: str | None) -> list[str] | None:
    """Identifies the code of a library module or an extension. Returns None for other modules."""
    name = str(module)
    package = name.partition(".")[0]
    while not (file := getattr(sys.modules.get(name), "__dict__", {}).get("__file__")) and name:
        name = name.rpartition(".")[0]
    if package == "headrace" or (not file and package in sys.stdlib_module_names):
        files: list[str] | None = []
    else:
        files = _of_file(Path(file), package) if file and not package.endswith("main__") else None
    # The files may have been upgraded since they were imported.
    version = getattr(sys.modules.get(package), "__dict__", {}).get("__version__", "")
    return None if files is None else [package, str(version), *files]
