"""The fields for images, their views and their masks."""

import abc
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from headrace import _core
from headrace._base import options
from headrace._errors import DataError
from headrace._fields import augmentations, crops, dtypes, image_inputs, image_options, pillow
from headrace._fields.augmentations import Augmentation, RandomErasing
from headrace._fields.crops import PaddedCrop, RandomCrop
from headrace._fields.field import CollateField, Collation, Column, Compiled, ViewList
from headrace._fields.image_options import INTERPOLATIONS, by_channel, finite, store

CHANNELS = {"RGB": 3, "L": 1, "RGBA": 4, None: 1}  # in the order of hr_image_mode
MODE_IDS = 4
DTYPES = ("uint8", "float32", "float16", "bfloat16")
ID_DTYPES = ("uint8", "int16", "int32", "int64")
FLIP, CHANNELS_LAST, EXIF, EXACT = 1, 2, 4, 8  # enum hr_image_flags
MOST_STD = 10  # a larger one was measured on levels from 0 to 255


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


class ImageField(CollateField):
    """A field whose values are images. It works on a table's column, and in ``collate``."""

    _on_structs = "whole"

    @abc.abstractmethod
    def _decoding(self, *, is_upright_by_default: bool) -> dict[str, Any]:
        """The keyword arguments of `pillow.decode`."""

    @abc.abstractmethod
    def _options(self, output: str, reading: Mapping[str, Any]) -> dict[str, Any]:
        """Its members of hr_field_options.

        Args:
            reading: The members of hr_image_options that say how the images are stored.
        """

    def _leader(self, fields: Mapping[Any, Any]) -> "Image | Views | None":
        """The field that this one follows, among those of a table or a sample."""
        return None

    def _finish(self, batch: Any) -> Any:
        """Views come from C as a dict."""
        return ViewList(map(self._finish, batch.values())) if isinstance(batch, dict) else batch

    def _reading(self, decoding: Mapping[str, Any]) -> dict[str, Any]:
        decoder = functools.partial(pillow.decode, **decoding)
        return {"decoder": decoder, "flags": EXIF * decoding["exif"]}

    def _decoding_beside(
        self, leader: "Image | Views | None", *, is_upright: bool
    ) -> dict[str, Any]:
        """By default, a mask is turned upright if its image is."""
        if leader:
            is_upright = leader._decoding(is_upright_by_default=is_upright)["exif"]
        return self._decoding(is_upright_by_default=is_upright)

    def _compile(self, column: Column) -> Compiled:
        leader = self._leader(column.fields)
        is_upright = column.is_upright_by_default(getattr(self, "like", column.name))
        decoding = self._decoding_beside(leader, is_upright=is_upright)
        reading = self._reading(decoding) | image_inputs.raw_options(column.axes())
        return Compiled(self._options(column.output, reading), self._finish)

    def _refuse_twin(self, collation: Collation) -> None:
        own = collation.first[collation.key]
        for key, field in collation.fields.items():
            if key != collation.key and field == self and collation.first[key] is own:
                raise DataError(
                    f"item {key!r} has the same image and the same field, so it would get the same "
                    "random choices; return it once, and use headrace.Views for several crops"
                )

    def _collate(self, collation: Collation, items: tuple[Any, ...]) -> list[Any]:
        if self._is_random:
            self._refuse_twin(collation)
        leader, key = self._leader(collation.fields), getattr(self, "like", collation.key)
        is_upright = image_inputs.is_hugging_face_image(collation.first[key])
        decoding = self._decoding_beside(leader, is_upright=is_upright)
        inputs = []
        for number, item in enumerate(items):
            try:
                inputs.append(image_inputs.from_sample(item, decoding))
            except (DataError, TypeError) as error:
                raise DataError(f"sample {number} of the batch: {error}") from None
        own = self._options(collation.output, self._reading(decoding))
        followed = leader._options(collation.output, self._reading(decoding)) if leader else None
        seed = collation.seed if (leader or self)._is_random else 0
        batches, sizes = _core.collate_images(
            collation.collator, tuple(inputs), own, followed, seed
        )
        collation.check_sizes(key, sizes)
        are_views = isinstance(leader or self, Views)
        return [self._finish(dict(enumerate(batches)) if are_views else batches[0])]


@dataclass(frozen=True)
class Image(ImageField):
    """Images, decoded: from bytes, paths, structs of "bytes" and "path", or arrays of pixels.

    A batch has one array of them; or a list, without a size or with ``mode=None``.

    Args:
        size: A height and a width, or one number for both. Without a crop, images are stretched.
        resize: The shorter side. With a size, a centre crop follows, unless there is a PaddedCrop.
        crop: "center" or a PaddedCrop, which do not resize; or a RandomCrop, stretched to the size.
        flip: Whether to mirror half of the images, at random.
        interpolation: "bilinear", "bicubic", "lanczos" or "nearest", with the bits of Pillow's.
        augment: Objects from ``headrace.augment``, applied in order after the crop and the flip.
        mode: "RGB", "L" or "RGBA", as Pillow converts; None keeps each image's own.
        layout: "CHW" or "HWC".
        dtype: uint8; or float32, float16 or bfloat16, for (level / 255 - mean) / std.
        mean: One number, or one for each channel.
        std: Likewise.
        exif: Whether to turn each image upright first, as its EXIF orientation says. By default it
            does what the data's own library does.
        exact: Always decode JPEGs at full scale. A reduced scale is faster for large ones.
    """

    __module__ = "headrace"

    size: int | Sequence[int] | None = None
    _: KW_ONLY
    resize: int | None = None
    crop: Literal["center"] | RandomCrop | PaddedCrop | None = None
    flip: bool = False
    interpolation: Any = "bilinear"
    augment: Sequence[Augmentation] = ()
    mode: Literal["RGB", "L", "RGBA"] | None = "RGB"
    layout: Literal["CHW", "HWC"] = "CHW"
    dtype: Any = "uint8"
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    exif: bool | None = None
    exact: bool = False

    def __post_init__(self) -> None:
        for name in ("flip", "exact"):
            options.one_of(name, getattr(self, name), (False, True))
        options.one_of("exif", self.exif, (None, False, True))
        options.one_of("mode", self.mode, tuple(CHANNELS))
        options.one_of("layout", self.layout, ("CHW", "HWC"))
        self._check_frame()
        self._check_levels()
        self._check_augmentations()

    def _check_frame(self) -> None:
        store(self, interpolation=image_options.interpolation(self.interpolation))
        if self.size is not None:
            store(self, size=_height_and_width(self.size))
        if self.resize is not None:
            _side("resize", self.resize)
        if not isinstance(self.crop, RandomCrop | PaddedCrop | None) and self.crop != "center":
            raise ValueError(
                "crop should be 'center', a headrace.RandomCrop() or a headrace.PaddedCrop(), "
                f"but got crop={self.crop!r}"
            )
        if self.crop and self.size is None:
            raise ValueError("crop option needs a size")
        if self.resize and isinstance(self.crop, RandomCrop):
            raise ValueError("resize option is mutually exclusive with a RandomCrop")

    def _check_levels(self) -> None:
        store(self, dtype=dtypes.name_of(self.dtype))
        options.one_of("dtype", self.dtype, DTYPES)
        for name, most in (("mean", 1), ("std", MOST_STD)):
            if (given := getattr(self, name)) is None:
                continue
            if self.dtype == "uint8":
                raise ValueError(f"{name} option needs a dtype of floats, such as 'float32'")
            values = finite(f"{name} for mode={self.mode!r}", given, {1, CHANNELS[self.mode]})
            if name == "std" and min(map(abs, values)) < 1e-30:
                raise ValueError(f"std should not be 0, but got std={given!r}")
            if max(values) > most:
                raise ValueError(
                    f"{name} applies to levels from 0 to 1, but got {name}={given!r}; "
                    "divide it by 255"
                )
            store(self, **{name: values})

    def _check_augmentations(self) -> None:
        store(self, augment=augmentations.checked_list(self.augment))
        if self.augment and self.mode is None:
            raise ValueError("augment option needs the mode 'RGB', 'L' or 'RGBA'")
        for step in self.augment:
            if isinstance(step, RandomErasing) and step.value != "random":
                finite(f"value for mode={self.mode!r}", step.value, {1, CHANNELS[self.mode]})
                if self.dtype == "uint8":
                    image_options.levels("value for dtype='uint8'", step.value)

    @property
    def _is_random(self) -> bool:
        return bool(self.flip or self.augment or isinstance(self.crop, RandomCrop | PaddedCrop))

    def _decoding(self, *, is_upright_by_default: bool) -> dict[str, Any]:
        is_stretched = self.size and (self.crop is None or isinstance(self.crop, RandomCrop))
        return {
            "mode": self.mode,
            "is_resized": bool(self.resize or is_stretched),
            "exif": is_upright_by_default if self.exif is None else self.exif,
        }

    def _options(self, output: str, reading: Mapping[str, Any]) -> dict[str, Any]:
        height, width = _height_and_width(self.size) if self.size else (0, 0)
        flags = FLIP * self.flip | EXACT * self.exact | CHANNELS_LAST * (self.layout == "HWC")
        image = {
            **reading,
            "height": height,
            "width": width,
            "resize": self.resize,
            "crop": crops.CENTER_CROP if self.crop else crops.NO_CROP,
            "interpolation": INTERPOLATIONS.index(self.interpolation),
            "augmentations": tuple(step._options() for step in self.augment),
            "n_augmentations": len(self.augment),
            "mode": list(CHANNELS).index(self.mode),
            "type": dtypes.hr_type(self.dtype, output),
            "mean": by_channel(self.mean),
            "std": by_channel(self.std),
            "flags": reading["flags"] | flags,
        }
        if isinstance(self.crop, RandomCrop | PaddedCrop):
            image |= self.crop._options()
        return {"image": image}


@dataclass(frozen=True)
class Views(ImageField):
    """Several results of each image, from one decode and with independent random choices.

    A batch has a list with one array for each of the ``images``. Each of those needs a size, and
    all must have the same ``mode`` and ``exif``.
    """

    __module__ = "headrace"

    images: Sequence[Image]

    def __post_init__(self) -> None:
        images = self.images
        if not isinstance(images, list | tuple) or not all(isinstance(i, Image) for i in images):
            raise TypeError(f"Views needs a list of headrace.Image, but got {images!r:.200}")
        if not 1 <= len(images) <= _core.MAX_VIEWS:
            raise ValueError(f"Views needs from 1 to {_core.MAX_VIEWS} images, not {len(images)}")
        if any(image.size is None or image.mode is None for image in images):
            raise ValueError("each image in Views needs a size, and a mode other than None")
        if len({(image.mode, image.exif) for image in images}) > 1:
            raise ValueError("the images in Views share one decode, so they need one mode and exif")
        store(self, images=tuple(images))

    @property
    def _is_random(self) -> bool:
        return any(image._is_random for image in self.images)

    def _decoding(self, *, is_upright_by_default: bool) -> dict[str, Any]:
        return self.images[0]._decoding(is_upright_by_default=is_upright_by_default)

    def _options(self, output: str, reading: Mapping[str, Any]) -> dict[str, Any]:
        images = tuple(image._options(output, reading)["image"] for image in self.images)
        return {"views": {"images": images, "n_images": len(images)}}


@dataclass(frozen=True)
class Mask(ImageField):
    """A segmentation mask, which gets the crop, flip, shears, shifts and rotations of its image.

    Its pixels are ids: a palette's indices, or grey levels of up to 16 bits. They are never blended
    or scaled. A batch has the axes row, height and width.

    Args:
        like: The column of the image, whose field is an Image or Views.
        fill: The id of pixels that come from outside the mask, such as the one that a loss ignores.
        dtype: int64, int32, int16 or uint8.
        exif: Whether to turn the mask as its own EXIF orientation says. By default, as its image.
    """

    __module__ = "headrace"

    like: str | int
    _: KW_ONLY
    fill: int = 0
    dtype: Any = "int64"
    exif: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.like, str | int):
            raise TypeError(f"like should be the name of a column, but got like={self.like!r:.80}")
        options.one_of("exif", self.exif, (None, False, True))
        store(self, dtype=dtypes.name_of(self.dtype))
        options.one_of("dtype", self.dtype, ID_DTYPES)
        limits = np.iinfo("int32" if self.dtype == "int64" else self.dtype)
        store(self, fill=options.whole_number("fill", self.fill, limits.min, limits.max))

    def _leader(self, fields: Mapping[Any, Any]) -> Image | Views:
        leader = fields.get(self.like)
        if not isinstance(leader, Image | Views):
            names = [name for name, field in fields.items() if isinstance(field, Image | Views)]
            raise DataError(
                f"the mask is like={self.like!r}, which has no Image or Views; those are {names}"
            )
        return leader

    def _decoding(self, *, is_upright_by_default: bool) -> dict[str, Any]:
        exif = is_upright_by_default if self.exif is None else self.exif
        return {"mode": "ids", "is_resized": False, "exif": exif}

    def _options(self, output: str, reading: Mapping[str, Any]) -> dict[str, Any]:
        image = {"like": str(self.like), "mode": MODE_IDS, "fill": self.fill}
        return {"image": {**reading, **image, "type": dtypes.hr_type(self.dtype, output)}}

    def _finish(self, batch: Any) -> Any:
        """Removes the axis of the one channel."""
        if isinstance(batch, dict):
            return super()._finish(batch)
        if isinstance(batch, list):
            return [None if mask is None else mask[0] for mask in batch]
        return batch[..., 0, :, :]


class Stacked(Image):
    """Gives one array if a batch's images have the same shape, as PyTorch would collate them.

    As in Pillow's arrays, a grey image in the layout "HWC" has no axis for its one channel.
    """

    def _finish(self, batch: Any) -> Any:
        images = batch
        if self.layout == "HWC":
            images = [im if im is None or im.shape[-1] != 1 else im[..., 0] for im in images]
        if len({getattr(image, "shape", None) for image in images}) != 1 or images[0] is None:
            return images
        return (np if isinstance(images[0], np.ndarray) else sys.modules["torch"]).stack(images)
