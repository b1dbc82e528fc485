"""What the C library is told of an Image, and the decoding of the formats that it lacks."""

import functools
import io
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace import _core
from headrace._errors import DataError
from headrace._fields.image import CHANNELS, Image, RandomCrop

FLIP, CHANNELS_LAST, EXIF, EXACT = 1, 2, 4, 8  # enum hr_image_flags
NO_CROP, CENTER_CROP, RANDOM_CROP = range(3)  # enum hr_crop
CMYK = 5  # in enum hr_colours, whose others count their channels


class Stacked(Image):
    """Gives one array where a batch's images are alike, as PyTorch would collate them.

    As in Pillow's arrays, grey has no last axis for its one channel.
    """

    def finish(self, images: list[Any]) -> Any:
        if self.layout == "HWC":
            images = [image if image is None else _without_lone_channel(image) for image in images]
        if len({getattr(image, "shape", None) for image in images}) != 1 or images[0] is None:
            return images
        return (np if isinstance(images[0], np.ndarray) else sys.modules["torch"]).stack(images)


def _without_lone_channel(image: Any) -> Any:
    return image[..., 0] if image.shape[-1] == 1 else image


def _in_mode(image: Any, field: Image) -> Any:
    is_resized = field.resize or (field.size and field.crop != "center")
    if field.mode:
        return image.convert(field.mode)
    if image.mode in ("P", "PA") and is_resized:
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image.convert("L") if image.mode == "1" else image


def _decode_with_pillow(field: Image, data: bytes) -> tuple[int, int, int, bytes]:
    """Its height, width, hr_colours and pixels."""
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise DataError("only Pillow could decode this format; install it") from None
    try:
        with PIL.Image.open(io.BytesIO(data)) as opened:
            if opened.height * opened.width > _core.MAX_PIXELS:
                return opened.height, opened.width, 1, b""  # which C refuses
            image = _in_mode(PIL.ImageOps.exif_transpose(opened) if field.exif else opened, field)
            colours = CMYK if image.mode == "CMYK" else len(image.getbands())
            return image.height, image.width, colours, image.tobytes()
    except PIL.UnidentifiedImageError:
        raise DataError("it is not an image in any format that Pillow knows") from None
    except MemoryError:
        raise
    except Exception as error:
        raise DataError(f"Pillow cannot decode it: {type(error).__name__}: {error}") from None


def _by_channel(values: Any) -> Sequence[float]:
    """Four of them. Zero stands for the default."""
    return [*(values or [0]) * 4][:4]


def describe(field: Image, type_number: int) -> tuple[Any, ...]:
    """As hr_image_options."""
    crop = CENTER_CROP if field.crop else NO_CROP
    bounds: tuple[Any, ...] = ((0, 0), (0, 0))
    if isinstance(field.crop, RandomCrop):
        crop, bounds = RANDOM_CROP, (field.crop.scale, field.crop.ratio)
    is_last = field.layout == "HWC"
    return (
        field.size or (0, 0),
        field.resize or 0,
        crop,
        *bounds,
        list(CHANNELS).index(field.mode),
        type_number,
        _by_channel(field.mean),
        _by_channel(field.std),
        FLIP * field.flip | CHANNELS_LAST * is_last | EXIF * field.exif | EXACT * field.exact,
        functools.partial(_decode_with_pillow, field),
    )
