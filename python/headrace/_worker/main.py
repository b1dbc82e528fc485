"""The main function of a worker process: what it does before and after the engine's loop."""

import contextlib
import faulthandler
import gc
import io
import os
import signal
import sys
import traceback
from multiprocessing import forkserver, spawn
from typing import Any, NamedTuple, NoReturn

from headrace import _core
from headrace._base import cpython
from headrace._base.references import is_users_module
from headrace._devices.current import forget_default_device
from headrace._worker import signals, stacks
from headrace._worker.config import BrokenConfig, WorkerConfig
from headrace._worker.deadlock import waits
from headrace._worker.signals import Survived

STACK_SIGNAL = signal.SIGRTMAX - 1
UNWIND_SIGNAL = signal.SIGRTMAX - 2
LAST_SECONDS = 5

_alarm = signal.alarm  # the original; see signals.drop_handlers
stacks.end_at(sys.modules[__name__])


class _Unwind(BaseException):
    """The pool is stopping, and has waited long enough for this sample."""


def _unwind(*_: object) -> None:
    raise _Unwind


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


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


def _layer(file: object) -> int:
    """Its rank in a chain such as text, gzip, buffer, descriptor. Outer layers close first."""
    if isinstance(file, io.RawIOBase):
        return 3
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 2
    return 0 if isinstance(file, io.TextIOBase) else 1


def _close_files(files: list[Any]) -> None:
    flush_standard_streams()
    for file in sorted(files, key=_layer):
        with contextlib.suppress(Exception):
            if file.writable():
                file.close()


def _release(config: WorkerConfig | BrokenConfig) -> None:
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
    code: int, files: list[Any], owned: WorkerConfig | BrokenConfig | None, *, is_orderly: bool
) -> NoReturn:
    """Exit as an interpreter does, but without its teardown, which is slow with torch."""
    try:
        signal.signal(UNWIND_SIGNAL, signal.SIG_IGN)
        if is_orderly:
            cpython.join_threads()
        else:  # no supervisor is left to kill this worker if it hangs
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            _alarm(LAST_SECONDS)
        cpython.run_exit_handlers()
        if owned:
            _release(owned)
        _close_files(files + _new_files())
    finally:
        _core.exit(code)


def _work(
    config: WorkerConfig | BrokenConfig, channel: int, files: list[Any], *, releases: bool
) -> NoReturn:
    code, is_orderly = 1, False
    try:
        cpython.count_manager_locks(_core.count_remote_lock)  # the engine counts other locks
        is_orderly = _core.serve(config, channel)
    except _Unwind:
        is_orderly = True
    except BaseException as error:
        if isinstance(error, SystemExit) and isinstance(error.code, int | None):
            code = error.code or 0
        with contextlib.suppress(OSError):
            os.write(channel, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        owned = config if releases else None
        _finish(0 if is_orderly else code, files, owned, is_orderly=is_orderly)


def run_forked(config: WorkerConfig, channel: int, survived: Survived) -> NoReturn:
    _take_over_signals(channel, survived)
    forget_default_device()
    _work(config, channel, [], releases=False)


class SpawnInfo(NamedTuple):
    """What a spawn or forkserver worker needs before it can load its config."""

    worker: int
    descriptors: list[int] | None  # None in a fork of the server, which has them
    main: dict[str, str]
    is_stream: bool
    survived: Survived
    # Whether the worker finalises its dataset at the end. PyTorch's workers do so only under
    # spawn, and a dataset that removes its files in __del__ may rely on that.
    releases: bool


def run_spawned(info: SpawnInfo) -> NoReturn:
    """Runs in a new interpreter, or in a fork of the fork server."""
    from headrace._worker import payload

    channel, lifeline, *descriptors = info.descriptors or forkserver.get_inherited_fds() or []
    _core.become_worker(lifeline, info.survived)
    os.set_inheritable(channel, False)
    _take_over_signals(channel, info.survived)
    with cpython.importing_main():  # so that an unguarded script cannot start more workers
        try:
            with signals.blocked(info.survived.numbers()):
                spawn.prepare(info.main)  # this may install the program's handlers here
                _take_over_signals(channel, info.survived)
            config = payload.load(descriptors)
        except Exception as error:
            config = BrokenConfig(error, info.worker, is_stream=info.is_stream)
    files = _new_files()
    gc.freeze()
    _work(config, channel, files, releases=info.releases)
