"""Train a small classifier on a folder of images, and test it on a fifth that is held out.

The folder has a subfolder for each class. Without one, scikit-learn's copy of the UCI handwritten
digits (Alpaydin and Kaynak) is written out as PNG files.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import headrace as hr


def write_digits(folder: Path) -> Path:
    import PIL.Image
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        path = folder / str(digit) / f"{number}.png"
        path.parent.mkdir(exist_ok=True)
        PIL.Image.fromarray((pixels * 255 / 16).astype("uint8")).save(path)
    return folder


def make_model(classes: int) -> nn.Module:
    def halving(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]

    head = [nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(32 * 4 * 4, classes)]
    return nn.Sequential(*halving(3, 16), *halving(16, 32), *head)


@torch.no_grad()
def accuracy(model: nn.Module, table: hr.Table) -> float:
    model.eval()
    batches = hr.DataLoader(table, 256, num_workers=2)
    right = sum(int((model(each["image"]).argmax(1) == each["label"]).sum()) for each in batches)
    return right / len(table)


def train(folder: Path, size: int, epochs: int) -> None:
    table = hr.read_images(folder)
    classes = table.categories("label")
    if not classes:
        raise SystemExit(f"{folder} needs a subfolder for each class")
    print(f"{len(table):,} images of {len(classes)} classes")

    floats = {"dtype": "float32", "mean": (0.5, 0.5, 0.5), "std": (0.25, 0.25, 0.25)}
    seen, held_out = table.split([0.8, 0.2], seed=0)
    seen = seen.with_fields(image=hr.Image(size, crop=hr.RandomCrop(scale=(0.8, 1)), **floats))
    held_out = held_out.with_fields(image=hr.Image(size, resize=size, crop="center", **floats))
    loader = hr.DataLoader(seen, 32, shuffle=True, seed=0, num_workers=2)

    torch.manual_seed(0)
    model = make_model(len(classes))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
    for epoch in range(1, epochs + 1):
        model.train()
        total, start = 0.0, time.perf_counter()
        for batch in loader:
            loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        rate = len(seen) / (time.perf_counter() - start)
        print(
            f"epoch {epoch}: loss {total / len(loader):.3f}, {rate:,.0f} images/s, "
            f"held-out accuracy {accuracy(model, held_out):.1%}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--size", type=int, help="in pixels: by default 64, or 16 for the digits")
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # the model is too small for more
    if arguments.folder:
        train(arguments.folder, arguments.size or 64, arguments.epochs)
        return
    with tempfile.TemporaryDirectory() as place:
        train(write_digits(Path(place)), arguments.size or 16, arguments.epochs)


if __name__ == "__main__":
    main()
