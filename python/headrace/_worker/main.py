"""The life of a worker process, around the engine's loop."""

import atexit
import contextlib
import faulthandler
import gc
import io
import multiprocessing
import multiprocessing.util
import os
import signal
import sys
import threading
import traceback
from typing import Any, NamedTuple, NoReturn

from headrace import _core
from headrace._base.references import is_users_module
from headrace._worker import manager_locks, signals
from headrace._worker.config import Broken, WorkerConfig
from headrace._worker.deadlock import waits
from headrace._worker.signals import Survived

STACK_SIGNAL = signal.SIGRTMAX - 1
UNWIND_SIGNAL = signal.SIGRTMAX - 2
LAST_SECONDS = 5

_alarm = signal.alarm  # which a worker replaces by one that brings the program's handler back


class _Unwind(BaseException):
    """The pool is stopping, and has waited long enough for this sample."""


def _unwind(*_: object) -> None:
    raise _Unwind


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def disown_inheritance() -> None:
    """In a forked worker: the parent's objects, handlers and plans for its exit are not ours."""
    gc.freeze()  # neither to finalise, nor to copy by the collector's writing to them
    atexit._clear()
    threading._threading_atexits.clear()  # type: ignore[attr-defined]


def _take_over_signals(channel: int, survived: Survived) -> None:
    signals.drop_handlers(survived)
    signal.signal(UNWIND_SIGNAL, _unwind)
    signal.signal(waits.SIGNAL, waits.explain)
    faulthandler.disable()
    faulthandler.unregister(STACK_SIGNAL)
    faulthandler.enable(channel, all_threads=True)
    faulthandler.register(STACK_SIGNAL, channel, all_threads=True)


def _new_files() -> list[Any]:
    """The file objects that have been made since gc.freeze."""
    base = io.IOBase.__base__  # the concrete class, which is far quicker to test for
    return [thing for thing in gc.get_objects() if base in type(thing).__mro__]


def _depth(file: object) -> int:
    """Of its layer in, say, text over gzip over a buffer over a descriptor."""
    if isinstance(file, io.RawIOBase):
        return 3
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 2
    return 0 if isinstance(file, io.TextIOBase) else 1


def _close_files(files: list[Any]) -> None:
    flush_standard_streams()
    for file in sorted(files, key=_depth):
        with contextlib.suppress(Exception):
            if file.writable():
                file.close()


def _release(config: WorkerConfig | Broken) -> None:
    """Finalise the dataset, and then the program's modules, as the end of an interpreter does."""
    torch_worker = sys.modules.get("torch.utils.data._utils.worker")
    if info := torch_worker and torch_worker.get_worker_info():
        object.__setattr__(info, "dataset", None)
    vars(config).clear()
    for name in [name for name, module in sys.modules.copy().items() if is_users_module(module)]:
        del sys.modules[name]
    gc.unfreeze()
    gc.collect()


def _finish(
    code: int, files: list[Any], owned: WorkerConfig | Broken | None, *, is_orderly: bool
) -> NoReturn:
    """What an interpreter does at exit, less the tearing down, which with torch takes long."""
    try:
        signal.signal(UNWIND_SIGNAL, signal.SIG_IGN)
        if is_orderly:
            threading._shutdown()  # type: ignore[attr-defined]
        else:  # nobody is waiting for this worker to end, or will kill it if it does not
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            _alarm(LAST_SECONDS)
        atexit._run_exitfuncs()
        multiprocessing.util._exit_function()  # type: ignore[attr-defined]
        if owned:
            _release(owned)
        _close_files(files + _new_files())
    finally:
        _core.exit(code)


def _work(
    config: WorkerConfig | Broken, channel: int, files: list[Any], *, releases: bool
) -> NoReturn:
    code, is_orderly = 1, False
    try:
        manager_locks.record()
        is_orderly = _core.serve(config, channel)
    except _Unwind:
        is_orderly = True
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            code = error.code or 0
        with contextlib.suppress(OSError):
            os.write(channel, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        _finish(
            0 if is_orderly else code, files, config if releases else None, is_orderly=is_orderly
        )


def run_forked(config: WorkerConfig, channel: int, survived: Survived) -> NoReturn:
    _take_over_signals(channel, survived)
    _work(config, channel, [], releases=False)


class Start(NamedTuple):
    """What a worker that is not forked is told before it loads its worker config."""

    worker: int
    descriptors: list[int] | None  # None in a fork of the server, which has them
    main: dict[str, str]
    is_stream: bool
    survived: Survived
    # It finalises its dataset at the end. PyTorch's do so under spawn and under no other method,
    # and a dataset that removes its files in __del__ may rely on either.
    releases: bool


def run_afresh(start: Start) -> NoReturn:
    """In a new interpreter, or in a fork of the server."""
    from multiprocessing import forkserver, spawn

    from headrace._worker import payload as worker_payload

    channel, lifeline, *payload = start.descriptors or forkserver.get_inherited_fds() or []
    _core.become_worker(lifeline, start.survived)
    os.set_inheritable(channel, False)
    _take_over_signals(channel, start.survived)
    process: Any = multiprocessing.current_process()
    process._inheriting = True  # so that an unguarded script cannot start workers of its own
    try:
        with signals.blocked(start.survived.numbers()):
            spawn.prepare(start.main)  # which may install the program's handlers here
            _take_over_signals(channel, start.survived)
        config = worker_payload.load(payload)
    except Exception as error:
        config = Broken(error, start.worker, is_stream=start.is_stream)
    del process._inheriting
    files = _new_files()
    gc.freeze()
    _work(config, channel, files, releases=start.releases)
