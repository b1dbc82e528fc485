"""Time packing tokens beside its peers, and print Markdown tables.

Rows: each contender gives shuffled batches of 32 rows of 2,048 tokens, with labels and positions,
from a file in the page cache. It is timed after its first batches, with 0 and with 2 workers, and
the better setting counts. headrace keeps the pages of up to 1 GiB of token files mapped, so there
is a corpus on each side of that size.

Planning: each contender packs log-normal documents whole. TRL also copies the tokens, so they have
only one byte each.

A figure is the median over the rounds. Run it with nothing else running.
"""

import argparse
import functools
import itertools
import os
import statistics
import struct
import tempfile
import time
import types
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import chart
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import headrace as hr

LENGTH, BATCH_SIZE, EOS = 2048, 32, 50256
WORKERS = (0, 2)
WARM_UP_BATCHES = 10


def document_lengths(count: int) -> NDArray[np.int64]:
    """Their median is 400 tokens, and their mean 660."""
    return np.random.default_rng(0).lognormal(6, 1, count).astype(np.int64) + 1


def write_corpus(folder: Path, million_tokens: int) -> None:
    """Megatron's indexed.bin and .idx, and the same tokens as bare.bin."""
    lengths, rng = document_lengths(million_tokens * 1500), np.random.default_rng(0)
    with (folder / "indexed.bin").open("wb") as file:
        for part in np.array_split(lengths, -(-million_tokens // 20)):
            tokens = rng.integers(0, EOS, part.sum(), np.uint16)
            tokens[np.cumsum(part) - 1] = EOS
            file.write(tokens.data)
        file.flush()
        os.fsync(file.fileno())
    with (folder / "indexed.idx").open("wb") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, len(lengths), len(lengths) + 1))
        file.write(lengths.astype(np.int32).data)
        file.write((2 * (np.cumsum(lengths) - lengths)).data)
        file.write(np.arange(len(lengths) + 1).data)
    (folder / "bare.bin").hardlink_to(folder / "indexed.bin")


class MemmapRows:
    """The rows that headrace gives with shift=True, as a dataset for PyTorch or Grain."""

    def __init__(self, path: Path) -> None:
        self._path, self._steps = path, np.arange(LENGTH)
        self._tokens = np.asarray(np.memmap(path, np.uint16, "r"))  # a plain array slices faster

    def __reduce__(self) -> tuple[Any, ...]:
        return MemmapRows, (self._path,)

    def __len__(self) -> int:
        return (len(self._tokens) - 1) // LENGTH

    def __getitem__(self, index: int) -> dict[str, NDArray[np.int64]]:
        tokens = self._tokens[index * LENGTH : (index + 1) * LENGTH + 1]
        ids, labels = tokens[:-1].astype(np.int64), tokens[1:].astype(np.int64)
        positions = self._steps.copy()
        for end in (tokens[:-1] == EOS).nonzero()[0].tolist():
            labels[end] = -100
            positions[end + 1 :] = self._steps[: LENGTH - 1 - end]
        return {"input_ids": ids, "labels": labels, "position_ids": positions}


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def in_pytorch(dataset: Any, workers: int, *, shuffle: bool) -> Iterator[Any]:
    from torch.utils.data import DataLoader

    options = {"num_workers": workers, "persistent_workers": workers > 0, "drop_last": True}
    return endless(DataLoader(dataset, BATCH_SIZE, shuffle=shuffle, **options))


def by_memmap(folder: Path, workers: int) -> Iterator[Any]:
    return in_pytorch(MemmapRows(folder / "bare.bin"), workers, shuffle=True)


def by_megatron(folder: Path, workers: int) -> Iterator[Any]:
    """It shuffles with the indexes that it builds first, which is not timed."""
    from megatron.core.datasets.blended_megatron_dataset_builder import (
        BlendedMegatronDatasetBuilder,
    )
    from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=LENGTH,
        blend=([str(folder / "indexed")], None),
        split="1,0,0",
        path_to_cache=str(folder / "cache"),
        tokenizer=types.SimpleNamespace(eod=EOS, vocab_size=EOS + 1, unique_identifiers="gpt2"),
        reset_position_ids=True,
        reset_attention_mask=False,
        eod_mask_loss=True,
        create_attention_mask=False,
    )
    builder = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config)
    return in_pytorch(builder.build()[0], workers, shuffle=False)


def by_grain(folder: Path, workers: int) -> Iterator[Any]:
    """Its threads only slow down data that is in memory."""
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    rows = grain.MapDataset.source(MemmapRows(folder / "bare.bin")).shuffle(0).repeat()
    batches = rows.batch(BATCH_SIZE).to_iter_dataset(grain.ReadOptions(0, 0))
    return iter(batches.mp_prefetch(grain.MultiprocessingOptions(workers)) if workers else batches)


def by_headrace(name: str, eos: int | None, folder: Path, workers: int) -> Iterator[Any]:
    rows = hr.read_tokens(folder / name, dtype="uint16", eos=eos).pack(LENGTH, shift=True)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "drop_last": True}
    return endless(hr.DataLoader(rows, BATCH_SIZE, shuffle=True, **options))


Contender = Callable[[Path, int], Iterator[Any]]
BARE, INDEXED = "headrace, by eos", "headrace, by index"
CONTENDERS: dict[str, Contender] = {
    BARE: functools.partial(by_headrace, "bare.bin", EOS),
    INDEXED: functools.partial(by_headrace, "indexed.bin", None),
    "NumPy memmap": by_memmap,
    "Megatron": by_megatron,
    "Grain": by_grain,
}
COMPARED_WITH = {"NumPy memmap": BARE, "Megatron": INDEXED, "Grain": BARE}  # on the same files


def tokens_per_second(batches: Iterator[Any], seconds: float) -> float:
    for batch in itertools.islice(batches, WARM_UP_BATCHES):
        if any(tuple(column.shape) != (BATCH_SIZE, LENGTH) for column in batch.values()):
            raise RuntimeError("a batch has the wrong shape")
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        next(batches)
        count += 1
    return count * BATCH_SIZE * LENGTH / elapsed


def check_same_rows(folder: Path) -> None:
    theirs = MemmapRows(folder / "bare.bin")
    ours = hr.read_tokens(folder / "indexed").pack(LENGTH, shift=True)
    for index in range(0, len(theirs), len(theirs) // 50):
        np.testing.assert_equal(ours[index], theirs[index])


def compare_rows(million_tokens: int, rounds: int, seconds: float, *, is_charted: bool) -> None:
    rates: dict[tuple[str, int], list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder), million_tokens)
        check_same_rows(Path(folder))
        for _, name, workers in itertools.product(range(rounds), CONTENDERS, WORKERS):
            rate = tokens_per_second(CONTENDERS[name](Path(folder), workers), seconds)
            rates.setdefault((name, workers), []).append(rate)
    medians = {name: [statistics.median(rates[name, w]) for w in WORKERS] for name in CONTENDERS}
    print(f"\n| {million_tokens}M tokens | 0 workers, M tokens/s | 2 workers | headrace's ratio |")
    print("|---|--:|--:|--:|")
    for name, (alone, with_workers) in medians.items():
        ratio = max(medians[COMPARED_WITH.get(name, name)]) / max(alone, with_workers)
        shown = f"{ratio:.1f}x" if name in COMPARED_WITH else ""
        print(f"| {name} | {alone / 1e6:,.1f} | {with_workers / 1e6:,.1f} | {shown} |", flush=True)
        if shown and is_charted:
            chart.record(f"tokens, {name}", ratio)


def compare_planning(count: int, rounds: int) -> None:
    import datasets
    from trl import pack_dataset

    datasets.disable_progress_bars()
    offsets = np.append(0, np.cumsum(document_lengths(count))).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int8))
    documents = pa.table({"input_ids": lists})
    ours, theirs = hr.from_arrow(documents), datasets.Dataset(documents, fingerprint="documents")
    contenders: dict[str, Callable[[], Any]] = {
        "headrace": lambda: ours.pack(LENGTH, split=False),
        "headrace, with a seed": lambda: ours.pack(LENGTH, split=False, seed=0),
        "TRL": lambda: pack_dataset(theirs, LENGTH, "bfd_split"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    rows = {}
    for _, name in itertools.product(range(rounds), contenders):
        start = time.perf_counter()
        rows[name] = len(contenders[name]())
        seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(each) for name, each in seconds.items()}
    print(f"\n| Planning {count:,} documents | Seconds | Full | Ratio to TRL |\n|---|--:|--:|--:|")
    for name, median in medians.items():
        full = int(offsets[-1]) / (rows[name] * LENGTH)
        print(f"| {name} | {median:.3f} | {full:.3%} | {medians['TRL'] / median:.0f}x |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--million-tokens", type=int, nargs="*", default=[200, 1000])
    parser.add_argument("--documents", type=int, default=1_000_000, help="0 leaves out planning")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    warnings.filterwarnings("ignore", module="megatron|torch")  # about what only training needs
    for size in arguments.million_tokens:
        is_largest = size == max(arguments.million_tokens)
        compare_rows(size, arguments.rounds, arguments.seconds, is_charted=is_largest)
    if arguments.documents:
        compare_planning(arguments.documents, arguments.rounds)


if __name__ == "__main__":
    main()
