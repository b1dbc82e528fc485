"""Time how long a training loop waits for each native source, and print Markdown tables.

The step keeps Python busy for 10 ms of its own CPU time, as one that launches kernels does. So a
worker that needs the GIL waits a switch interval each time. The time counts from the first batch,
and includes the boundaries between epochs. A round times each source in turn, and a figure is the
median over the rounds. Run it with nothing else running.
"""

import argparse
import contextlib
import functools
import io
import json
import statistics
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import stores

import headrace as hr

STEP_SECONDS = 0.01
ROWS, BATCH_SIZE = 200_000, 1024
FILES = 8
CELLS, GENES, NONZEROS = 24_000, 2_000, 100
IMAGES, IMAGE_BATCH_SIZE = 1_600, 8
TOKENS, SEQUENCE, TOKEN_BATCH_SIZE = 6_400_000, 2048, 16
# These tables are so small that they would be read only once. This gives an epoch several windows.
WINDOWS = 4


class Workload(NamedTuple):
    dataset: Any
    batch_size: int = BATCH_SIZE
    shuffle: Any = True


@functools.cache
def rows() -> pa.Table:
    random = np.random.default_rng(0)
    columns = {f"x{number}": random.random(ROWS, np.float32) for number in range(16)}
    return pa.table(columns | {"label": random.integers(10, size=ROWS)})


def write_parts(folder: Path, suffix: str, write: Callable[[pa.Table, Path], None]) -> Path:
    for number in range(FILES):
        write(rows().slice(number * ROWS // FILES, ROWS // FILES), folder / f"{number}{suffix}")
    return folder


def in_windows(table: hr.Table) -> Workload:
    return Workload(table, shuffle=hr.Blocks(1, len(table) // WINDOWS))


def parquet(group_rows: int, folder: Path) -> hr.Table:
    write = functools.partial(pq.write_table, row_group_size=group_rows)
    return hr.read_parquet(write_parts(folder, ".parquet", write))


@contextlib.contextmanager
def on_s3(group_rows: int, folder: Path) -> Iterator[Workload]:
    (folder / "bucket").mkdir()
    parquet(group_rows, folder / "bucket")
    with stores.serving(folder, stores.LATENCY) as options:
        yield Workload(hr.read_parquet("s3://bucket/", storage_options=options))


def arrow(folder: Path) -> hr.Table:
    write = functools.partial(pa.feather.write_feather, compression="zstd", chunksize=1000)
    return hr.read_arrow(write_parts(folder, ".arrow", write))


def json_lines(folder: Path) -> hr.Table:
    def write(part: pa.Table, path: Path) -> None:
        part.to_pandas().to_json(path, orient="records", lines=True)

    return hr.read_jsonl(write_parts(folder, ".jsonl", write))


def cells(name: str, folder: Path) -> Workload:
    import anndata
    import pandas as pd
    import scipy.sparse

    random, stride = np.random.default_rng(0), GENES // NONZEROS
    genes = np.arange(0, GENES, stride) + random.integers(stride, size=(CELLS, NONZEROS))
    counts = random.integers(1, 9, genes.size).astype(np.float32)
    starts = np.arange(CELLS + 1) * NONZEROS
    matrix = scipy.sparse.csr_matrix((counts, genes.ravel(), starts), (CELLS, GENES))
    types = pd.Categorical(random.choice(list("abcdefgh"), CELLS))
    atlas = anndata.AnnData(matrix, pd.DataFrame({"type": types}, map(str, range(CELLS))))
    if name.endswith(".zarr"):
        atlas.write_zarr(folder / name)
    else:
        atlas.write_h5ad(folder / name, compression="gzip")
    table = hr.read_anndata(folder / name, obs=["type"])
    return Workload(table, 128, hr.Blocks(64, CELLS // WINDOWS))


@functools.cache
def jpeg() -> bytes:
    import PIL.Image

    noise = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    PIL.Image.fromarray(noise).resize((320, 240)).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def tar(folder: Path) -> Workload:
    with tarfile.open(folder / "0.tar", "w") as archive:
        for number in range(IMAGES):
            for suffix, data in (("jpg", jpeg()), ("json", json.dumps({"y": number}).encode())):
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    table = hr.read_tar(folder / "0.tar").select(["jpg"])
    return Workload(table.with_fields(jpg=hr.Image(224, crop=hr.RandomCrop())), IMAGE_BATCH_SIZE)


def image_folder(folder: Path) -> Workload:
    for number in range(IMAGES):
        (folder / f"class {number % 10}").mkdir(exist_ok=True)
        (folder / f"class {number % 10}" / f"{number}.jpg").write_bytes(jpeg())
    table = hr.read_images(folder).with_fields(image=hr.Image(224, crop=hr.RandomCrop()))
    return Workload(table, IMAGE_BATCH_SIZE)


def packed_tokens(folder: Path) -> Workload:
    np.random.default_rng(0).integers(500, size=TOKENS, dtype=np.uint16).tofile(folder / "0.bin")
    table = hr.read_tokens(folder / "0.bin", dtype="uint16", eos=0)
    return Workload(table.pack(SEQUENCE), TOKEN_BATCH_SIZE)


def mixture(folder: Path) -> Workload:
    makers = {"small": functools.partial(parquet, 250), "arrow": arrow}
    for name in makers:
        (folder / name).mkdir()
    tables = {name: make(folder / name) for name, make in makers.items()}
    return Workload(hr.mix(tables, {"small": 3, "arrow": 1}, rows=ROWS))


SOURCES: dict[str, Callable[[Path], Workload | contextlib.AbstractContextManager[Workload]]] = {
    "memory": lambda folder: Workload(hr.from_arrow(rows())),
    "cache": lambda folder: Workload(hr.from_arrow(rows()).cache(folder / "rows.arrow")),
    "parquet-250": lambda folder: Workload(parquet(250, folder)),
    "parquet-250-split": lambda folder: Workload(parquet(250, folder).split([0.9, 0.1], seed=0)[0]),
    "parquet-25000": lambda folder: in_windows(parquet(25_000, folder)),
    "s3-250": functools.partial(on_s3, 250),
    "arrow-zstd": lambda folder: in_windows(arrow(folder)),
    "json-lines": lambda folder: in_windows(json_lines(folder)),
    "csv": lambda folder: in_windows(hr.read_csv(write_parts(folder, ".csv", pa.csv.write_csv))),
    "tar": tar,
    "image-folder": image_folder,
    "h5ad": functools.partial(cells, "cells.h5ad"),
    "zarr": functools.partial(cells, "cells.zarr"),
    "packed-tokens": packed_tokens,
    "mixture": mixture,
}


@contextlib.contextmanager
def prepared(name: str) -> Iterator[Workload]:
    with tempfile.TemporaryDirectory() as folder:
        made = SOURCES[name](Path(folder))
        with contextlib.nullcontext(made) if isinstance(made, Workload) else made as workload:
            yield workload


class Timing(NamedTuple):
    waiting: float  # the share of the time that the loop spent in iter() and next()
    not_stepping: float  # the same, with the time for which workers kept the GIL from the step
    boundary_ms: float  # from the end of an epoch's last step to the next epoch's first batch


def step() -> None:
    end = time.thread_time() + STEP_SECONDS
    while time.thread_time() < end:
        sum(range(500))


def train(workload: Workload, workers: int, epochs: int) -> Timing:
    dataset, batch_size, shuffle = workload
    waits: list[float] = []
    firsts = []
    with hr.DataLoader(dataset, batch_size, shuffle, num_workers=workers) as loader:
        start = stepped = 0.0
        for _ in range(epochs):
            firsts.append(len(waits))
            for _batch in loader:
                now = time.perf_counter()
                start = start or now
                waits.append(now - (stepped or now))
                step()
                stepped = time.perf_counter()
    total = stepped - start
    boundary = statistics.mean([waits[at] for at in firsts[1:]] or [0])
    return Timing(sum(waits) / total, 1 - len(waits) * STEP_SECONDS / total, 1000 * boundary)


def print_waits(names: list[str], workers: int, epochs: int, rounds: int) -> None:
    with contextlib.ExitStack() as stack:
        workloads = [stack.enter_context(prepared(name)) for name in names]
        timings = [[train(each, workers, epochs) for each in workloads] for _ in range(rounds)]
    print("| Source | Waiting | Not stepping | Between epochs, ms |")
    print("|---|--:|--:|--:|")
    for name, medians in zip(names, np.median(timings, axis=0), strict=True):
        timing = Timing(*medians)
        shares = f"{timing.waiting:.1%} | {timing.not_stepping:.1%}"
        print(f"| {name} | {shares} | {timing.boundary_ms:.1f} |", flush=True)


def next_microseconds(table: hr.Table, batch_size: int, output: Any) -> tuple[float, float]:
    """The medians for taking a batch that is ready, and for freeing it."""
    taking, freeing = [], []
    batches = iter(hr.Loader(table, batch_size, num_workers=1, output=output))
    for _ in range(len(table) // batch_size):
        time.sleep(0.003)
        start = time.perf_counter()
        batch = next(batches)
        taken = time.perf_counter()
        del batch
        freeing.append(time.perf_counter() - taken)
        taking.append(taken - start)
    return 1e6 * statistics.median(taking), 1e6 * statistics.median(freeing)


def print_costs_of_next() -> None:
    batches, random = 100, np.random.default_rng(0)
    numbers = random.random(256 * batches, np.float32)
    offsets = np.append(0, random.integers(1, 40, 1024 * batches).cumsum()).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, np.arange(offsets[-1], dtype=np.int32))
    tables = {
        "1 column": (hr.from_arrow({"x": numbers}), 256),
        "200 columns": (hr.from_arrow({f"x{number}": numbers for number in range(200)}), 256),
        "A list column of 1,024 rows": (hr.from_arrow({"x": lists}), 1024),
    }
    print("| µs for a batch | NumPy, next() | NumPy, freeing | torch, next() | torch, freeing |")
    print("|---|--:|--:|--:|--:|")
    for name, (table, batch_size) in tables.items():
        times = (next_microseconds(table, batch_size, output) for output in ("numpy", "torch"))
        print(f"| {name} | {' | '.join(f'{each:.0f}' for pair in times for each in pair)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SOURCE", help=", ".join([*SOURCES, "next"]))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    names = arguments.names or [*SOURCES, "next"]
    if unknown := set(names) - {*SOURCES, "next"}:
        parser.error(f"no such source: {', '.join(sorted(unknown))}")
    if sources := [name for name in names if name in SOURCES]:
        print_waits(sources, arguments.workers, arguments.epochs, arguments.rounds)
    if "next" in names:
        print()
        print_costs_of_next()


if __name__ == "__main__":
    main()
