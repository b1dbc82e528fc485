"""A sheet of a batch's images, with their labels."""

import math
from typing import Any

import pyarrow as pa

import headrace
from headrace._cli.failures import CommandError
from headrace._io.progress import printable

SIDE = 160
MARGIN = 4
CAPTION = 14
MAX_IMAGES = 256


def _batch(table: "headrace.Table", column: str, count: int) -> tuple[Any, list[str] | None]:
    """Returns a batch's images, and captions if a "label" column has names or integers."""
    kind = table.schema.field("label").type if "label" in table.schema.names else pa.null()
    fields: dict[str, Any] = {column: headrace.Image(SIDE, resize=SIDE, layout="HWC", exif=True)}
    if pa.types.is_integer(kind):
        fields["label"] = headrace.Values("int64", fill=-1)
    elif pa.types.is_dictionary(kind) or kind in (pa.string(), pa.large_string()):
        fields["label"] = headrace.Codes()
    table = table.select(fields).with_fields(**fields)
    loader = headrace.Loader(table, count, shuffle=True, seed=0, num_workers=0, on_error="skip")
    batch = next(iter(loader))
    if "label" not in fields:
        return batch[column], None
    labels = batch["label"].tolist()
    if not pa.types.is_integer(kind):
        names = table.categories("label")
        labels = ["" if code < 0 else names[code] for code in labels]
    return batch[column], [printable(str(label)) for label in labels]


def draw(table: "headrace.Table", column: str, count: int, path: str) -> None:
    try:
        from PIL import Image, ImageDraw
    except ModuleNotFoundError:
        raise CommandError("--preview needs Pillow; install headrace with its cli extra") from None
    images, captions = _batch(table, column, min(count, MAX_IMAGES))
    across = math.ceil(math.sqrt(len(images)))
    width, height = SIDE + MARGIN, SIDE + MARGIN + (CAPTION if captions else 0)
    size = (across * width + MARGIN, math.ceil(len(images) / across) * height + MARGIN)
    sheet = Image.new("RGB", size, "white")
    for number, pixels in enumerate(images):
        tile = Image.new("RGB", (SIDE, height - MARGIN), "white")
        tile.paste(Image.fromarray(pixels))
        if captions:
            ImageDraw.Draw(tile).text((0, SIDE + 1), captions[number], "black")
        sheet.paste(tile, (MARGIN + number % across * width, MARGIN + number // across * height))
    try:
        sheet.save(path)
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot write {path}: {error}") from None
