"""Draw docs/speed.svg from the ratios that the benchmarks have last recorded."""

import itertools
import json
import math
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORDS = ROOT / "build" / "bench"

# Under each heading: the key of a record, and what its bar says, which is the data and the peer.
GROUPS = {
    "torchvision scripts, with only the import changed": {
        "plain, import": ("Random crop and flip", "PyTorch"),
        "evaluation, import": ("Resize and centre crop", "PyTorch"),
        "reference, import": ("TrivialAugmentWide and erasing", "PyTorch"),
        "cifar, import": ("CIFAR", "PyTorch"),
    },
    "JPEGs with hr.Image": {
        "plain, DALI": ("Random crop and flip", "DALI on the CPU"),
        "plain, TurboLoader": ("Random crop and flip", "TurboLoader"),
        "plain, SPDL": ("Random crop and flip", "SPDL"),
        "reference, DALI": ("TrivialAugmentWide", "DALI on the CPU"),
        "dino, torchvision": ("DINOv2's ten crops", "torchvision"),
        "tar, webdataset": ("Tar shards", "webdataset"),
    },
    "Packed tokens, from a corpus of 2 GB": {
        "tokens, NumPy memmap": ("Rows of 2,048", "a NumPy memmap in PyTorch"),
        "tokens, Megatron": ("Rows of 2,048", "Megatron"),
        "tokens, Grain": ("Rows of 2,048", "Grain"),
    },
    "Synthetic datasets": {
        "records": ("Dicts of small arrays", "PyTorch"),
        "frames": ("Batches of 38 MB", "PyTorch"),
        "ragged": ("Your own collate_fn", "PyTorch"),
        "busy": ("A dataset busy in Python", "PyTorch"),
    },
    "Tables and cells, with headrace's readers": {
        "memory, datasets": ("An Arrow table", "Hugging Face datasets"),
        "Parquet, decoding": ("Parquet, shuffled", "pyarrow only decoding"),
        "long-annbatch.zarr, annbatch": ("Cells from annbatch's Zarr", "annbatch"),
        "census.soma, tiledbsoma-ml": ("Cells from SOMA", "tiledbsoma-ml"),
        "gzip.h5ad, scDataset": ("Cells from gzip h5ad", "scDataset"),
        "plain.h5ad, scDataset": ("Cells from plain h5ad", "scDataset"),
        "rank tokens": ("Rank tokens", "a stable sort in NumPy"),
    },
}
KEYS = {key for bars in GROUPS.values() for key in bars}
WIDTH, ROW, TOP, BASE, DECADE = 760, 26, 56, 370, 150  # pixels


def record(key: str, ratio: float) -> None:
    RECORDS.mkdir(parents=True, exist_ok=True)
    (RECORDS / f"{key}.json").write_text(json.dumps(ratio))


def _text(x: float, y: float, words: str, anchor: str, colour: str = "#1f2328") -> str:
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def _bar(y: int, data: str, peer: str, ratio: float) -> list[str]:
    end = BASE + DECADE * math.log10(ratio)
    left, length, colour = min(BASE, end), abs(end - BASE), "#0969da" if ratio >= 1 else "#bc4c00"
    return [
        _text(24, y + 14, f'{data} <tspan fill="#59636e">against {peer}</tspan>', "start"),
        f'<rect x="{left:.0f}" y="{y}" width="{length:.0f}" height="18" fill="{colour}"/>',
        _text(max(BASE, end) + 6, y + 14, f"{ratio:.{0 if ratio >= 10 else 1}f}x", "start"),
    ]


def draw(ratios: dict[str, float]) -> str:
    bottom = TOP + ROW * (len(GROUPS) + len(KEYS))
    title = "Rows a second, as a multiple of the peer's; two cores, on a logarithmic scale"
    parts = ['<rect width="100%" height="100%" fill="white"/>', _text(12, 22, title, "start")]
    for power in range(3):
        x = BASE + DECADE * power
        parts += [f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#d1d9e0"/>']
        parts += [_text(x, TOP - 10, f"{10**power}x", "middle", "#59636e")]
    rows = itertools.count(TOP, ROW)
    for heading, bars in GROUPS.items():
        bold = f'<tspan font-weight="bold">{heading}</tspan>'
        parts += [_text(12, next(rows) + 16, bold, "start")]
        for key, (data, peer) in bars.items():
            parts += _bar(next(rows), data, peer, ratios[key])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 8}" '
        'font-family="sans-serif" font-size="13">\n' + "\n".join(parts) + "\n</svg>\n"
    )


def main() -> None:
    ratios = {path.stem: json.loads(path.read_text()) for path in RECORDS.glob("*.json")}
    if missing := KEYS - ratios.keys():
        sys.exit(f"there is no figure for {sorted(missing)}; run make bench")
    (ROOT / "docs" / "speed.svg").write_text(draw(ratios))


if __name__ == "__main__":
    main()
