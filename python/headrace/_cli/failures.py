"""Describes any exception in one line."""

import os
import re
import site
import traceback

import headrace

_LIBRARIES = (os.path.dirname(headrace.__file__) + os.sep, os.path.dirname(os.__file__) + os.sep)
_FRAME = re.compile(r'^  File "([^<"][^"]*)", line (\d+),', re.MULTILINE)
_STACK = re.compile(r"^.*\(most recent call \w+\):\n(?: .*\n?)+", re.MULTILINE)


class CommandError(Exception):
    """Its message is all that the user needs."""


def one_line(message: str) -> str:
    """Removes stack traces and line breaks."""
    return " ".join(_STACK.sub("", message).split())


def _source_line(error: BaseException) -> str:
    """The last frame in the user's code, in this traceback or in the text that a worker sent."""
    libraries = (*_LIBRARIES, *site.getsitepackages(), site.getusersitepackages())
    frames = _FRAME.findall("".join(traceback.format_exception(error, chain=False)))
    return next((f"{f}:{line}" for f, line in reversed(frames) if not f.startswith(libraries)), "")


def explain(error: BaseException) -> str:
    name, message = type(error).__name__, str(error)
    if "\nOriginal Traceback" in message:  # from a worker, ours or PyTorch's
        message = _STACK.split(message)[-1].partition(": ")[2]
    message, line = one_line(message), _source_line(error)
    if isinstance(error, headrace.DataError):  # the library's advice names its keyword argument
        message = message.replace("with split=", "with --split=")
        message = re.sub(r'\bdtype="(\w+)"', r"--dtype \1", message)
    is_clear = isinstance(error, CommandError | headrace.Error) or (
        not line and isinstance(error, OSError | ImportError | TypeError | ValueError)
    )
    if is_clear and message:
        return message
    return ": ".join(filter(None, (f"{name} at {line}" if line else name, message)))
