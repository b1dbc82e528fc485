"""An image whose operations are recorded, and run in C only when its pixels are needed."""

import functools
import io
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch

from headrace import _core
from headrace._torch.compile import ops

JPEG_START = b"\xff\xd8\xff"

# What a Picture stands for: a PIL image, or a tensor of uint8 or of float32.
IMAGE, BYTES, FLOATS = 1, 2, 4
TENSORS = BYTES | FLOATS
ANYTHING = IMAGE | TENSORS

MOST_IDLE_KINDS = 16
FEWEST_UNCACHED_PIXELS = 128 * 128
NOT_NORMALISED = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)

Options = tuple[bool, bool, tuple[Any, Any], int]
Patches = tuple[tuple[Any, Any], ...]

_idle: dict[Options, list[_core.ImageProcessor]] = {}


def new_processor(options: Options) -> _core.ImageProcessor:
    is_grey, is_float, (mean, std), flags = options
    return _core.ImageProcessor(is_grey, is_float, mean, std, flags)


def take_processor(options: Options) -> _core.ImageProcessor:
    """A processor that nothing else uses until it is given back, even on the same thread."""
    try:
        return _idle[options].pop()
    except LookupError:
        return new_processor(options)


def give_back(options: Options, processor: _core.ImageProcessor) -> None:
    if len(_idle) >= MOST_IDLE_KINDS and options not in _idle:
        _idle.clear()
    _idle.setdefault(options, []).append(processor)


def is_same(a: Any, b: Any, *, in_layout: bool = True) -> bool:
    """Whether two PIL images, or two tensors, are equal bit for bit."""
    if isinstance(a, PIL.Image.Image) and isinstance(b, PIL.Image.Image):
        return (a.mode, a.size, a.tobytes()) == (b.mode, b.size, b.tobytes())
    if not isinstance(a, torch.Tensor) or type(a) is not type(b) or a.dtype != b.dtype:
        return False
    return (
        a.shape == b.shape
        and (a.stride() == b.stride() or not in_layout)
        and a.numpy().tobytes() == b.numpy().tobytes()
    )


class Generator(NamedTuple):
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


TORCH = Generator(torch.default_generator.get_state, torch.default_generator.set_state)
PYTHON = Generator(random.getstate, random.setstate)
NUMPY = Generator(functools.partial(np.random.get_state, legacy=False), np.random.set_state)


class Validation:
    """The comparison of a transform's first sample with what the library's own code gives."""

    def __init__(self, *, is_due: bool = True) -> None:
        self.is_due = is_due
        self.has_failed = False


class Row(NamedTuple):
    """Takes the place of a sample's image once that is in the batch."""

    patches: Patches  # still to be applied


class Picture(PIL.Image.Image):
    """Stands for a PIL image in RGB or L, or for the tensor that is made from one.

    It is a PIL image only so that a library's code can ask for its size. It must never reach the
    user's code.
    """

    height = width = 0  # PIL has these as properties
    ops = b""
    has_info = True  # PIL would have kept the source's `info`
    states: dict[Generator, Any] | None = None  # of a file: before any draw for this image

    form = IMAGE
    is_reciprocal = False  # the levels are multiplied by 1 / 255, and not divided
    normalised: tuple[Any, Any] = NOT_NORMALISED  # the mean and the std
    tensor_type: Any = None  # tv_tensors.Image, if it is one
    channels_last = True  # in memory; with one channel, whether that has the stride 1
    parent: tuple[int, int] | None = None  # the size of the tensor that it is a view of
    patches: Patches = ()  # each is `tensor[key] = value`, after all of the operations

    def __init__(
        self,
        data: Any,
        shape: tuple[int, ...],
        load: Callable[[], Any],
        validation: Validation,
    ) -> None:
        """`data` is a file's bytes, or pixels, or None to take the pixels from `load`.

        `load` gives the PIL image or tensor that the library's code would have started from.
        """
        self.data = data
        self.height, self.width, self.channels = shape
        self.is_source_grey = self.channels == 1
        self.load_source = load
        self.validation = validation
        self.calls: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = []  # what `ops` replace

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def mode(self) -> str:
        return "L" if self.channels == 1 else "RGB"

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def will_draw_from(self, generator: Generator) -> None:
        """If the file turns out to be bad, PyTorch would have failed before it drew any number."""
        if self.states is not None and generator not in self.states:
            self.states[generator] = generator.get_state()

    def value(self, *, in_layout: bool = True) -> Any:
        """The PIL image or tensor. Without `in_layout`, a view may be a dense tensor instead."""
        if not self.calls:
            return self._source()
        if self.form != IMAGE and in_layout and 1 in self.size:
            return self._replay()  # each of torch's operations has its own strides for these
        result = self._as_tensor(in_layout) if self.form != IMAGE else self._as_image()
        if result is None:
            return self._replay()
        if self.validation.is_due:
            expected = self._replay()
            if not is_same(result, expected, in_layout=in_layout):
                self.validation.has_failed = True
                return expected
        return result

    def prepare_row(self) -> bool:
        """Decode a tensor and apply its operations, for `add_to`. False if it needs `value`."""
        if self.validation.is_due:
            self.value()
        flags = ops.UNCACHED if self.height * self.width >= FEWEST_UNCACHED_PIXELS else 0
        return not self.validation.has_failed and self._apply(flags) is not None

    def add_to(self, collator: _core.Collator) -> Row | None:
        is_added = collator.add_image(self._processor)
        give_back(self._options, self._processor)
        return Row(self.patches) if is_added else None

    def _source(self) -> Any:
        try:
            return self.load_source()
        except Exception:
            for generator, state in (self.states or {}).items():
                generator.set_state(state)
            raise

    def _replay(self) -> Any:
        value = self._source()
        for function, arguments, keywords in self.calls:
            value = function(value, *arguments, **keywords)
        return value

    def options(self, flags: int) -> Options:
        flags |= ops.RECIPROCAL if self.is_reciprocal else 0
        return self.is_source_grey, self.form == FLOATS, self.normalised, flags

    def _apply(self, flags: int) -> tuple[int, int, int] | None:
        self._options = self.options(flags)
        self._processor = take_processor(self._options)
        shape = None if self.data is None else self._processor.apply(self.data, self.ops)
        if shape is None and (self.data is None or type(self.data) is bytes):
            self.data = np.asarray(self._source())
            shape = self._processor.apply(self.data, self.ops)
        return shape

    def _write(self, to: Any) -> Any:
        self._processor.write(to)
        give_back(self._options, self._processor)
        return to

    def _source_info(self) -> dict[Any, Any]:
        if type(self.data) is bytes and self.data.startswith(JPEG_START):
            try:
                return PIL.Image.open(io.BytesIO(self.data)).info
            except OSError:
                pass  # the loader raises, in its own words
        source = self._source()
        if type(self.data) is bytes:  # a PNG's info is known only once Pillow has decoded it
            self.data = np.asarray(source)
        return dict(source.info)

    def _as_image(self) -> PIL.Image.Image | None:
        info = self._source_info() if self.has_info else {}
        if (shape := self._apply(ops.CHANNELS_LAST)) is None:
            return None
        image = PIL.Image.frombytes(self.mode, self.size, self._write(np.empty(shape, np.uint8)))
        image.info = info
        return image

    def _as_tensor(self, in_layout: bool) -> torch.Tensor | None:
        if (shape := self._apply(ops.CHANNELS_LAST if self.channels_last else 0)) is None:
            return None
        dtype = torch.float32 if self.form == FLOATS else torch.uint8
        tensor: torch.Tensor = self._write(torch.empty(shape, dtype=dtype, device="cpu"))
        if self.channels_last:
            tensor = tensor.permute(2, 0, 1)
        if self.parent and in_layout:
            (height, width), channels = self.parent, self.channels
            last, first = (1, width * channels, channels), (height * width, width, 1)
            strides = last if self.channels_last else first
            tensor = torch.empty_strided(self.shape, strides, dtype=dtype, device="cpu").copy_(
                tensor
            )
        for key, patch in self.patches:
            tensor[key] = patch
        return tensor.as_subclass(self.tensor_type) if self.tensor_type else tensor


def value_of(value: Any) -> Any:
    return value.value() if type(value) is Picture else value
