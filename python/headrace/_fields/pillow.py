"""Decoding with Pillow, for the image formats that the C library does not support."""

import io
from typing import Any

from headrace import _core
from headrace._errors import DataError

CMYK = 5  # in enum hr_colours, where every other value is the number of channels


def _in_mode(image: Any, mode: str | None, *, is_resized: bool) -> Any:
    if mode:
        return image.convert(mode)
    if image.mode in ("P", "PA") and is_resized:
        return image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image.convert("L") if image.mode == "1" else image


def decode(
    data: bytes, *, mode: str | None, is_resized: bool, exif: bool
) -> tuple[int, int, int, bytes]:
    """The image's height, width, hr_colours and pixels."""
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise DataError("only Pillow could decode this format; install it") from None
    try:
        with PIL.Image.open(io.BytesIO(data)) as opened:
            if opened.height * opened.width > _core.MAX_PIXELS:
                return opened.height, opened.width, 1, b""  # which C refuses
            upright = PIL.ImageOps.exif_transpose(opened) if exif else opened
            image = _in_mode(upright, mode, is_resized=is_resized)
            colours = CMYK if image.mode == "CMYK" else len(image.getbands())
            return image.height, image.width, colours, image.tobytes()
    except PIL.UnidentifiedImageError:
        raise DataError("it is not an image in any format that Pillow knows") from None
    except MemoryError:
        raise
    except Exception as error:
        raise DataError(f"Pillow cannot decode it: {type(error).__name__}: {error}") from None
