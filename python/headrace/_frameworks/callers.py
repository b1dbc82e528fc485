"""Finding the framework's object that is calling a loader. Nothing that it hands over names it."""

import sys
from collections.abc import Iterator
from types import FrameType

LIGHTNING_LOOPS = ("lightning.pytorch.loops", "pytorch_lightning.loops")


def frames_of(*modules: str) -> Iterator[FrameType]:
    """The frames on this thread's stack whose module's name begins so, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        if str(frame.f_globals.get("__name__")).startswith(modules):
            yield frame


def is_lightning_setting_epoch() -> bool:
    frame = next(frames_of("lightning", "pytorch_lightning"), None)
    return frame is not None and frame.f_code.co_name in ("_set_sampler_epoch", "set_epoch")
