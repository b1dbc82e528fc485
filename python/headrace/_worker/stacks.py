"""Reading the stacks of a worker process, without the frames that it inherited from a fork."""

import itertools
import re
from collections.abc import Iterator
from pathlib import PurePath
from types import FrameType, ModuleType

from headrace._base.cpython import WAITING_MODULES

_main_name = _main_path = ""


def end_at(main: ModuleType) -> None:
    """Set the module of a worker's main function. Its frames, and all below them, are left out."""
    global _main_name, _main_path
    _main_name, _main_path = main.__name__, "/".join(PurePath(str(main.__file__)).parts[-3:])


def tidy(report: str) -> str:
    """Remove those frames, and the list of extension modules, from faulthandler's output."""
    frames = rf'^  File "[^"\n]*/{re.escape(_main_path)}", .*\n?(?:  (?:File .*|\.\.\.)\n?)*'
    return re.sub(rf"{frames}|\n?^Extension modules: .*", "", report, flags=re.M).rstrip("\n")


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def stack_of(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, innermost first."""
    while frame and module_of(frame) != _main_name:
        yield frame
        frame = frame.f_back


def is_waiting_code(frame: FrameType) -> bool:
    return module_of(frame) in WAITING_MODULES


def waiting_frames(frame: FrameType) -> list[FrameType]:
    """The innermost frames that belong to a wait for another thread."""
    return list(itertools.takewhile(is_waiting_code, stack_of(frame)))
