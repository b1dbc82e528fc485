"""A sheet of a batch's images, with their labels."""

import math
from typing import TYPE_CHECKING

import headrace
from headrace._cli.report import CommandError

if TYPE_CHECKING:
    from headrace import Table

SIDE = 160
MARGIN = 4
CAPTION = 14


def _captions(table: "Table", labels: list[int]) -> list[str]:
    if not str(table.schema.field("label").type).startswith("dictionary"):
        return list(map(str, labels))
    names = table.categories("label")
    return ["" if code < 0 else str(names[code]) for code in labels]


def draw(table: "Table", column: str, count: int, path: str) -> None:
    try:
        from PIL import Image, ImageDraw
    except ModuleNotFoundError:
        raise CommandError("--preview needs Pillow; install headrace with its cli extra") from None
    has_labels = "label" in table.schema.names and column != "label"
    table = table.select([column, "label"] if has_labels else [column])
    table = table.with_fields(
        **{column: headrace.Image(SIDE, resize=SIDE, layout="HWC", exif=True)}
    )
    loader = headrace.Loader(table, count, shuffle=True, seed=0, num_workers=0, on_error="skip")
    batch = next(iter(loader))
    images = batch[column]
    captions = _captions(table, list(batch["label"])) if has_labels else [""] * len(images)
    across = math.ceil(math.sqrt(len(images)))
    width, height = SIDE + MARGIN, SIDE + MARGIN + CAPTION * has_labels
    size = (across * width + MARGIN, math.ceil(len(images) / across) * height + MARGIN)
    sheet = Image.new("RGB", size, "white")
    for number, (pixels, caption) in enumerate(zip(images, captions, strict=True)):
        tile = Image.new("RGB", (SIDE, height - MARGIN), "white")
        tile.paste(Image.fromarray(pixels))
        ImageDraw.Draw(tile).text((0, SIDE + 1), caption, "black")
        sheet.paste(tile, (MARGIN + number % across * width, MARGIN + number // across * height))
    try:
        sheet.save(path)
    except ValueError as error:
        raise CommandError(f"cannot write {path}: {error}") from None
