"""Time image folders beside their peers, and print a Markdown table.

Every contender reads shuffled 500 by 375 JPEGs with two workers, takes a random resized crop to
224, flips half, and makes normalised float32 batches of 64. The limit only decodes such crops, from
memory, on two threads. A round times an epoch of each in turn, the start of workers included, and a
figure is the median over the rounds. Run it with nothing else running. SPDL needs FFmpeg.

The JPEGs are cut from scikit-learn's two photographs, by danielbuechele and vultilion (CC BY 2.0).
"""

import argparse
import concurrent.futures
import ctypes
import functools
import math
import os
import random
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import chart
import PIL.Image
import spdl.io
import torch
import torchvision
from sklearn.datasets import load_sample_images
from spdl.pipeline import PipelineBuilder
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import headrace as hr

WIDTH, HEIGHT = 500, 375
QUALITY = 95
SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_SIZE = 64
WORKERS = 2

Batch = tuple[torch.Tensor, torch.Tensor]


def make_folder(folder: Path, count: int) -> None:
    photographs = [PIL.Image.fromarray(each) for each in load_sample_images().images]
    draw = random.Random(0)
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        left, top = (
            draw.randint(0, photograph.width - WIDTH),
            draw.randint(0, photograph.height - HEIGHT),
        )
        path = folder / f"class {number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photograph.crop((left, top, left + WIDTH, top + HEIGHT)).save(path, quality=QUALITY)


def random_crop(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height, as RandomResizedCrop draws them but in far less time."""
    while True:
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down


def by_headrace(table: hr.Table) -> Iterator[Batch]:
    image = hr.Image(SIZE, crop=hr.RandomCrop(), flip=True, dtype="float32", mean=MEAN, std=STD)
    loader = hr.DataLoader(
        table.with_fields(image=image), BATCH_SIZE, shuffle=True, num_workers=WORKERS
    )
    return ((batch["image"], batch["label"]) for batch in loader)


def by_torch(dataset: ImageFolder) -> Iterable[Batch]:
    return torch.utils.data.DataLoader(dataset, BATCH_SIZE, shuffle=True, num_workers=WORKERS)


def on_pillow(folder: Path) -> ImageFolder:
    steps = [
        v1.RandomResizedCrop(SIZE),
        v1.RandomHorizontalFlip(),
        v1.ToTensor(),
        v1.Normalize(MEAN, STD, inplace=True),
    ]
    return ImageFolder(folder, v1.Compose(steps))


def on_tensors(folder: Path) -> ImageFolder:
    steps = [
        v2.RandomResizedCrop(SIZE),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    decode = functools.partial(torchvision.io.decode_image, mode="RGB")
    return ImageFolder(folder, v2.Compose(steps), loader=decode)


def normalise(images: torch.Tensor, mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    floats = images.float()
    return torch.addcmul(-mean / std, floats, 1 / (255 * std), out=floats)


class WithFFmpeg:
    """SPDL's own decoder, whose filters crop, flip and resize before colours are converted."""

    @staticmethod
    def decode(path: str) -> Any:
        packets = spdl.io.demux_image(path)
        left, top, width, height = random_crop(packets.codec.width, packets.codec.height)
        flip = random.choice(["", "hflip,"])
        filters = f"crop={width}:{height}:{left}:{top},{flip}scale={SIZE}:{SIZE}:flags=bilinear"
        description = spdl.io.get_video_filter_desc(filter_desc=filters)
        return spdl.io.decode_packets(packets, filter_desc=description)

    @staticmethod
    def join(frames: Sequence[Any]) -> torch.Tensor:
        """The channels stay last in memory, as in SPDL's examples; whole rows normalise fastest."""
        rows = spdl.io.to_torch(spdl.io.convert_frames(frames)).view(-1, SIZE * 3)
        floats = normalise(rows, torch.tensor(MEAN * SIZE), torch.tensor(STD * SIZE))
        return floats.view(-1, SIZE, SIZE, 3).permute(0, 3, 1, 2)


class WithTorchvision:
    """Its functions release the GIL too, and so suit SPDL's threads."""

    @staticmethod
    def decode(path: str) -> torch.Tensor:
        image = torchvision.io.decode_image(path, mode="RGB")
        left, top, width, height = random_crop(image.shape[2], image.shape[1])
        image = v2.functional.resized_crop(image, top, left, height, width, [SIZE, SIZE])
        return image.flip(2) if random.getrandbits(1) else image

    @staticmethod
    def join(images: Sequence[torch.Tensor]) -> torch.Tensor:
        mean, std = (torch.tensor(each).view(3, 1, 1) for each in (MEAN, STD))
        return normalise(torch.stack(images), mean, std)


def by_spdl(samples: list[tuple[str, int]], way: Any, threads: int) -> Iterator[Batch]:
    def collate(decoded: list[tuple[Any, int]]) -> Batch:
        images, labels = zip(*decoded, strict=True)
        return way.join(images), torch.tensor(labels)

    pipeline = (
        PipelineBuilder()
        .add_source(random.sample(samples, len(samples)))
        .pipe(lambda sample: (way.decode(sample[0]), sample[1]), concurrency=threads)
        .aggregate(BATCH_SIZE)
        .pipe(collate)
        .add_sink(3)
        .build(num_threads=threads)
    )
    with pipeline.auto_stop():
        yield from pipeline


def time_batches(batches: Callable[[], Iterable[Batch]], count: int) -> float:
    rows, start = 0, time.perf_counter()
    for images, labels in batches():
        if (images.shape, images.dtype) != ((len(labels), 3, SIZE, SIZE), torch.float32):
            raise RuntimeError(f"a batch is {images.dtype} of {images.shape}")
        rows += len(labels)
    if rows != count:
        raise RuntimeError(f"{rows} images came, of {count}")
    return time.perf_counter() - start


class Crop(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("size", ctypes.c_ulong), ("box", ctypes.c_uint * 4))


def build_decoder(library: Path) -> Any:
    source = Path(__file__).with_name("decode_crops.c")
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "libjpeg"], text=True)
    compiler = os.environ.get("CC", "cc")
    subprocess.check_call(
        [compiler, "-O2", "-shared", "-fPIC", source, "-o", library, *flags.split()]
    )
    return ctypes.CDLL(library).decode_crops


def time_decoding(decode_crops: Any, files: Sequence[bytes]) -> float:
    def decode(batch: Any) -> None:
        decode_crops(batch, len(batch), ctypes.create_string_buffer(3 * WIDTH))

    crops = [Crop(file, len(file), random_crop(WIDTH, HEIGHT)) for file in files]
    parts = (crops[first : first + BATCH_SIZE] for first in range(0, len(crops), BATCH_SIZE))
    batches = [(Crop * len(part))(*part) for part in parts]
    start = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(decode, batches))
    return time.perf_counter() - start


def compare(count: int, rounds: int, place: Path) -> None:
    folder = place / "images"
    make_folder(folder, count)
    os.sync()
    samples = ImageFolder(folder).samples
    files = [Path(path).read_bytes() for path, _ in samples]
    ours, limit = "headrace", "The limit: decoding the crops alone"
    loaders = {
        ours: functools.partial(by_headrace, hr.read_images(folder)),
        "ImageFolder, transforms on Pillow": functools.partial(by_torch, on_pillow(folder)),
        "ImageFolder, v2 transforms on tensors": functools.partial(by_torch, on_tensors(folder)),
    }
    for name, way in (("its own decoder", WithFFmpeg), ("torchvision's", WithTorchvision)):
        for threads in (WORKERS, 2 * WORKERS):
            batches = functools.partial(by_spdl, samples, way, threads)
            loaders[f"SPDL, with {name}, on {threads} threads"] = batches
    timers = {name: functools.partial(time_batches, each, count) for name, each in loaders.items()}
    timers[limit] = functools.partial(time_decoding, build_decoder(place / "decode.so"), files)
    timings = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    rates = {name: count / statistics.median(each[name] for each in timings) for name in timers}
    print(f"{count:,} JPEGs of {statistics.mean(map(len, files)) / 1000:.0f} kB on average\n")
    print("| | Images/s | headrace's ratio |\n|---|--:|--:|")
    for name, rate in rates.items():
        print(f"| {name} | {rate:,.0f} | {rates[ours] / rate:.2f}x |", flush=True)
    for peer in ("ImageFolder", "SPDL"):
        best = max(rate for name, rate in rates.items() if name.startswith(peer))
        chart.record(peer, rates[ours] / best)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as place:
        compare(arguments.images, arguments.rounds, Path(place))


if __name__ == "__main__":
    main()
