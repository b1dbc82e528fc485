"""Show the version, what this build can do, and the limits of this machine."""

import argparse
import importlib.metadata
import multiprocessing
import os
import platform
import re
import resource
from pathlib import Path

from headrace import _core
from headrace._cli.report import Report, aligned, size_of

PACKAGES = ("numpy", "torch", "pyarrow", "pillow", "h5py", "anndata", "zarr", "tiledbsoma")


def add_options(parser: argparse.ArgumentParser) -> None:
    pass


def _version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _found_in(path: str, pattern: str) -> str | None:
    try:
        match = re.search(pattern, Path(path).read_text())
    except OSError:
        return None
    return match and match[1]


def _limit(kind: int) -> int | None:
    soft, _ = resource.getrlimit(kind)
    return None if soft == resource.RLIM_INFINITY else soft


def make_report(_: argparse.Namespace) -> Report:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    mappings = _found_in("/proc/sys/vm/max_map_count", r"(\d+)")
    huge_pages = _found_in("/sys/kernel/mm/transparent_hugepage/enabled", r"\[(\w+)\]")
    return {
        "version": _core.version,
        "python": platform.python_version(),
        "system": platform.platform(),
        "features": _core.FEATURES,
        "packages": {name: _version_of(name) for name in PACKAGES},
        "machine": {
            "cpus": _core.usable_cpus(),
            "memory": min(memory, int(_found_in("/sys/fs/cgroup/memory.max", r"(\d+)") or memory)),
            "open_files": _limit(resource.RLIMIT_NOFILE),
            "processes": _limit(resource.RLIMIT_NPROC),
            "mappings": mappings and int(mappings),
            "huge_pages": huge_pages or "never",
            "start_method": multiprocessing.get_start_method(),
        },
    }


def as_text(report: Report) -> str:
    machine = report["machine"] | {"memory": size_of(report["machine"]["memory"])}
    rows = [
        ("headrace", report["version"]),
        ("python", report["python"]),
        ("system", report["system"]),
    ]
    for title, facts, lacking in (
        ("this build", report["features"], "not built"),
        ("packages", report["packages"], "not installed"),
        ("this machine", machine, "no limit"),
    ):
        rows += [("", ""), (title, "")]
        rows += [(f"  {name.replace('_', ' ')}", fact or lacking) for name, fact in facts.items()]
    return aligned(rows)
