"""The field for images."""

import functools
import math
import numbers
import sys
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from headrace import _core
from headrace._base import options
from headrace._fields import dtypes, pillow
from headrace._fields.field import Column, Compiled, Field

CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4, None: 1}  # in the order of hr_image_mode
DTYPES = ("uint8", "float32", "float16", "bfloat16")
FLIP, CHANNELS_LAST, EXIF, EXACT = 1, 2, 4, 8  # enum hr_image_flags
NO_CROP, CENTER_CROP, RANDOM_CROP = range(3)  # enum hr_crop


def _numbers(name: str, value: Any, counts: set[int]) -> tuple[float, ...]:
    plain = value.tolist() if hasattr(value, "tolist") else value
    values = tuple(plain) if isinstance(plain, Iterable) else (plain,)
    if not all(isinstance(number, numbers.Real) for number in values):
        raise TypeError(f"{name} should be numbers, but got {value!r}")
    if len(values) not in counts or not all(map(math.isfinite, values)):
        wanted = " or ".join(map(str, sorted(counts)))
        raise ValueError(f"{name} should be finite, and {wanted} in number, but got {value!r}")
    return tuple(map(float, values))


def _side(name: str, value: Any) -> int:
    return options.whole_number(name, value, 1, _core.MAX_IMAGE_SIDE)


def _height_and_width(size: Any) -> tuple[int, int]:
    plain = size.tolist() if hasattr(size, "tolist") else size
    sides = plain if isinstance(plain, Sequence) else (plain, plain)
    if len(sides) != 2:
        raise ValueError(f"size should be a number, or a height and a width, but got size={size!r}")
    height, width = _side("size", sides[0]), _side("size", sides[1])
    if height * width > _core.MAX_PIXELS:
        raise ValueError(f"size should be at most {_core.MAX_PIXELS} pixels, but got size={size!r}")
    return height, width


@dataclass(frozen=True)
class RandomCrop:
    """A random box, with the distribution of torchvision's ``RandomResizedCrop``.

    Args:
        scale: The bounds of the box's area, as a fraction of the image's.
        ratio: The bounds of the box's width divided by its height.
    """

    __module__ = "headrace"

    scale: tuple[float, ...] = (0.08, 1.0)
    ratio: tuple[float, ...] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            least, most = bounds = _numbers(name, given, {2})
            if not 0 < least <= most:
                raise ValueError(f"{name} should be positive and in order, but got {given!r}")
            object.__setattr__(self, name, bounds)


@dataclass(frozen=True)
class Image(Field):
    """A table's images, decoded: from bytes, from paths, or from structs of "bytes" and "path".

    A batch has one array of them; or a list, without a size or with ``mode=None``.

    Args:
        size: A height and a width, or one number for both. Without a crop, images are stretched.
        resize: The shorter side. With a size, a centre crop follows.
        crop: "center", which does not itself resize; or a RandomCrop, stretched to the size.
        flip: Whether to mirror half of the images, at random.
        mode: "RGB", "L" or "RGBA", as Pillow converts; None keeps each image's own.
        layout: "CHW" or "HWC".
        dtype: uint8; or float32, float16 or bfloat16, for (level / 255 - mean) / std.
        mean: One number, or one for each channel.
        std: Likewise.
        exif: Whether to turn each image upright first, as its EXIF orientation says.
        exact: Always decode JPEGs at full scale. A reduced scale is faster for large ones.
    """

    __module__ = "headrace"
    _on_structs = "whole"

    size: int | Sequence[int] | None = None
    _: KW_ONLY
    resize: int | None = None
    crop: Literal["center"] | RandomCrop | None = None
    flip: bool = False
    mode: Literal["RGB", "L", "RGBA"] | None = "RGB"
    layout: Literal["CHW", "HWC"] = "CHW"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    exif: bool = False
    exact: bool = False

    def __post_init__(self) -> None:
        for name in ("flip", "exif", "exact"):
            options.one_of(name, getattr(self, name), (False, True))
        options.one_of("mode", self.mode, tuple(CHANNELS))
        options.one_of("layout", self.layout, ("CHW", "HWC"))
        self._check_frame()
        self._check_levels()

    def _check_frame(self) -> None:
        if self.size is not None:
            object.__setattr__(self, "size", _height_and_width(self.size))
        if self.resize is not None:
            _side("resize", self.resize)
        if not isinstance(self.crop, RandomCrop | None) and self.crop != "center":
            raise ValueError(
                f"crop should be 'center' or a headrace.RandomCrop(), but got crop={self.crop!r}"
            )
        if self.crop and self.size is None:
            raise ValueError("crop option needs a size")
        if self.resize and isinstance(self.crop, RandomCrop):
            raise ValueError("resize option is mutually exclusive with a RandomCrop")

    def _check_levels(self) -> None:
        object.__setattr__(self, "dtype", dtypes.name_of(self.dtype))
        options.one_of("dtype", self.dtype, DTYPES)
        for name in ("mean", "std"):
            if (given := getattr(self, name)) is None:
                continue
            if self.dtype == "uint8":
                raise ValueError(f"{name} option needs a dtype of floats, such as 'float32'")
            values = _numbers(f"{name} for mode={self.mode!r}", given, {1, CHANNELS[self.mode]})
            if name == "std" and min(map(abs, values)) < 1e-30:
                raise ValueError(f"std should not be 0, but got std={given!r}")
            object.__setattr__(self, name, values)

    @property
    def _is_random(self) -> bool:
        return self.flip or isinstance(self.crop, RandomCrop)

    def _compile(self, column: Column) -> Compiled:
        height, width = _height_and_width(self.size) if self.size else (0, 0)
        flags = FLIP * self.flip | EXIF * self.exif | EXACT * self.exact
        is_resized = bool(self.resize or (self.size and self.crop != "center"))
        image = {
            "height": height,
            "width": width,
            "resize": self.resize,
            "crop": CENTER_CROP if self.crop else NO_CROP,
            "mode": list(CHANNELS).index(self.mode),
            "type": dtypes.hr_type(self.dtype, column.output),
            "mean": _by_channel(self.mean),
            "std": _by_channel(self.std),
            "flags": flags | CHANNELS_LAST * (self.layout == "HWC"),
            "decoder": functools.partial(
                pillow.decode, mode=self.mode, is_resized=is_resized, exif=self.exif
            ),
        }
        if isinstance(self.crop, RandomCrop):
            image |= {"crop": RANDOM_CROP, "scale": self.crop.scale, "ratio": self.crop.ratio}
        return Compiled({"image": image})


def _by_channel(values: Any) -> Any:
    return values and (values * 4)[:4]


class Stacked(Image):
    """Gives one array if a batch's images have the same shape, as PyTorch would collate them.

    As in Pillow's arrays, a grey image in the layout "HWC" has no axis for its one channel.
    """

    def _compile(self, column: Column) -> Compiled:
        return Compiled(super()._compile(column).options, self._stack)

    def _stack(self, images: list[Any]) -> Any:
        if self.layout == "HWC":
            images = [im if im is None or im.shape[-1] != 1 else im[..., 0] for im in images]
        if len({getattr(image, "shape", None) for image in images}) != 1 or images[0] is None:
            return images
        return (np if isinstance(images[0], np.ndarray) else sys.modules["torch"]).stack(images)
