"""Measure weights, bucket, split and filter on a large table, and print a Markdown table.

Each case runs in a new process, from the call to the loader's first batch. Its memory is the peak
beyond the table and the given array. "Ctrl-C" is the longest CPU time in which no signal was heard.
"""

import argparse
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import headrace as hr

Case = Callable[[hr.Table, Any], tuple[hr.Table, dict[str, Any]]]  # gets the column as an array

# Each case has the type of its column, and returns a table and the options of its loader.
CASES: dict[str, tuple[str, Case]] = {
    "weights, column of classes": ("int8", lambda t, _: (t, {"weights": "x"})),
    "weights, column of floats": ("float32", lambda t, _: (t, {"weights": "x"})),
    "weights, array": ("float32", lambda t, x: (t, {"weights": x})),
    "bucket, column": ("int32", lambda t, _: (t, {"bucket": hr.Bucket("x")})),
    "bucket, array": ("float32", lambda t, x: (t, {"bucket": hr.Bucket(x)})),
    "bucket, max_tokens": ("int32", lambda t, _: (t, {"bucket": hr.Bucket("x", 4096)})),
    "split": ("int8", lambda t, _: (t.split([0.9, 0.1])[0], {})),
    "filter, mask": ("bool", lambda t, x: (t.filter(x), {})),
    "filter, expression": ("int8", lambda t, _: (t.filter(pc.field("x") > 0), {})),
    "filter, function": ("int8", lambda t, _: (t.filter(lambda b: pc.greater(b["x"], 0)), {})),
}


def status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def start(case: Case, table: hr.Table, values: Any) -> None:
    chosen, options = case(table, values)
    next(iter(hr.Loader(chosen, 64, shuffle=True, seed=0, num_workers=0, **options)))


def measure(name: str, rows: int, parquet: Path | None) -> str:
    kind, case = CASES[name]
    values = np.resize((np.arange(1000) % 100 * 1.25).astype(kind), rows)
    table = hr.from_arrow(data := pa.table({"x": values}))
    start(case, table[:1000], values[:1000])
    if parquet:
        pq.write_table(data, parquet, row_group_size=1 << 18)
        table = hr.read_parquet(parquet)
    pa.default_memory_pool().release_unused()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, heard = status_bytes("VmRSS"), [time.process_time()]
    signal.signal(signal.SIGPROF, lambda *_: heard.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    start(case, table, values)
    signal.setitimer(signal.ITIMER_PROF, 0)
    heard.append(time.process_time())
    peak = status_bytes("VmHWM") - before
    seconds, deaf = heard[-1] - heard[0], np.diff(heard).max()
    return f"| {name} | {peak / 1e6:.0f} | {peak / rows:.1f} | {seconds:.1f} | {deaf:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--parquet", action="store_true", help="read the table in chunks")
    parser.add_argument("--case", choices=CASES, help="run only this case, in this process")
    arguments = parser.parse_args()
    if arguments.case:
        with tempfile.TemporaryDirectory() as folder:
            parquet = Path(folder, "x.parquet") if arguments.parquet else None
            print(measure(arguments.case, arguments.rows, parquet))
        return
    print("| Case | MB | Bytes a row | CPU s | Ctrl-C, s |\n|---|---|---|---|---|", flush=True)
    for name in CASES:
        subprocess.run([sys.executable, *sys.argv, "--case", name], check=True)


if __name__ == "__main__":
    main()
