"""Mean surroundings: few descriptors, no privileges, refused system calls, and nothing to spare."""

import contextlib
import ctypes
import errno
import os
import platform
import resource
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import headrace as hr
from processes import (
    Death,
    Rows,
    Tally,
    call_alone,
    die,
    hearing,
    holdings,
    loader_of,
    rows_of,
    run_epoch,
    wait_until,
)

EVERY_ROW = list(range(32))
MB = 1 << 20
NOBODY = 65534

PR_SET_DUMPABLE = 4
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
PIDFD_OPEN = 434
MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}


def prctl(*arguments):
    padded = [*arguments, 0, 0, 0, 0][:5]
    assert ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, padded)) == 0


def refuse(calls, code):
    """Make these system calls fail with this errno, here and in every descendant."""
    load_number, jump_if_equal, answer = 0x20, 0x15, 0x06
    with_errno, allow = 0x0005_0000, 0x7FFF_0000
    steps = [(load_number, 0, 0, 0)]
    for call in calls:
        steps += [(jump_if_equal, 0, 1, call), (answer, 0, 0, with_errno | code)]
    steps.append((answer, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))


def drop_privileges():
    if os.getuid() != 0:
        return
    # Root's files may be closed to others, so whatever is imported lazily is imported now.
    list(loader_of(Rows(), num_workers=0))
    import multiprocessing.spawn  # noqa: F401

    import headrace._worker.payload  # noqa: F401

    os.chdir("/")
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    prctl(PR_SET_DUMPABLE, 1)  # as a program is that this user has started


def set_limit(kind, soft):
    resource.setrlimit(kind, (soft, resource.getrlimit(kind)[1]))


@contextlib.contextmanager
def limited(kind, soft):
    before = resource.getrlimit(kind)[0]
    set_limit(kind, soft)
    try:
        yield
    finally:
        set_limit(kind, before)


class Pictures(Rows):
    def __init__(self, size, pixels, *mischief, **where):
        super().__init__(size, *mischief, **where)
        self.pixels = pixels

    def __getitem__(self, index):
        return np.broadcast_to(np.uint8(super().__getitem__(index) % 256), self.pixels)


def corners(batches):
    return (batch[:, -1] for batch in batches)


def hold_an_epoch_of_many_workers(options):
    drop_privileges()  # root may have any number of descriptors in flight
    set_limit(resource.RLIMIT_NOFILE, 256)
    return rows_of(corners(list(loader_of(Pictures(2048, 20_000), **options))))


@pytest.mark.parametrize(
    "options", [{"num_workers": 32}, {"num_workers": 16, "prefetch_factor": 8}], ids=str
)
def test_many_workers_fit_in_256_descriptors(tmp_path, options):
    assert call_alone(tmp_path, hold_an_epoch_of_many_workers, options) == list(range(256)) * 8


def troubles_without_privileges():
    drop_privileges()
    first, theirs = os.pipe()
    os.write(theirs, b"1")
    os.close(theirs)
    death = run_epoch(loader_of(Rows(32, lambda: os.read(first, 1) and die("SIGKILL"), at={13})))
    with ThreadPoolExecutor(1) as library:
        library.submit(int).result()
        deadlock = run_epoch(loader_of(Rows(32, lambda: library.submit(int).result())))
    return os.getuid(), death, deadlock


def test_an_unprivileged_user_is_saved_from_deaths_and_deadlocks(tmp_path):
    user, death, deadlock = call_alone(tmp_path, troubles_without_privileges)
    assert user != 0
    for (rows, [warning]), cause in [(death, "SIGKILL"), (deadlock, "deadlocked")]:
        assert rows == EVERY_ROW
        assert cause in warning


def epoch_in_a_sandbox(folder, code, method):
    refuse(calls := [MEMFD_CREATE[platform.machine()], PIDFD_OPEN], code)
    for call in calls:  # some builds of Python have no functions for them
        assert ctypes.CDLL(None, use_errno=True).syscall(call, 0, 0) == -1
        assert ctypes.get_errno() == code
    dataset = Pictures(32, 100_000, Death(folder), at={13})
    before = set(os.listdir("/dev/shm"))  # an earlier process may have had our id
    rows, heard = run_epoch(corners(loader_of(dataset, multiprocessing_context=method)))
    added = set(os.listdir("/dev/shm")) - before
    return rows, len(heard), [name for name in added if str(os.getpid()) in name]


@pytest.mark.parametrize(("code", "method"), [(errno.ENOSYS, "fork"), (errno.EPERM, "spawn")])
def test_it_works_where_memfd_create_and_pidfd_open_are_refused(tmp_path, code, method):
    assert call_alone(tmp_path, epoch_in_a_sandbox, tmp_path, code, method) == (EVERY_ROW, 1, [])


class CountsItsTravels(Rows):
    """No copy finishes arriving until all have begun to."""

    def __init__(self, folder, copies):
        super().__init__()
        self.pickled = Tally(folder / "pickled")
        self.arriving = Tally(folder / "arriving")
        self.copies = copies
        self.ballast = bytes(20 * MB)

    def __getstate__(self):
        self.pickled.add()
        return vars(self)

    def __setstate__(self, state):
        vars(self).update(state)
        self.arriving.add()
        assert wait_until(lambda: self.arriving.count == self.copies)


def test_under_spawn_the_dataset_is_pickled_once_and_workers_start_side_by_side(tmp_path):
    dataset = CountsItsTravels(tmp_path, 3)
    assert rows_of(loader_of(dataset, num_workers=3, multiprocessing_context="spawn")) == EVERY_ROW
    assert (dataset.pickled.count, dataset.arriving.count) == (1, 3)


def test_lambdas_and_local_classes_work_under_spawn():
    class Doubled(Rows):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    loader = loader_of(
        Doubled(32, lambda: None),
        collate_fn=lambda samples: [sample // 2 for sample in samples],
        multiprocessing_context="spawn",
    )
    assert rows_of(loader) == EVERY_ROW


def test_a_dataset_that_cannot_be_pickled_for_spawn_is_an_error_that_leaves_nothing():
    before = holdings()
    loader = loader_of(Rows(32, threading.Lock().locked), multiprocessing_context="spawn")
    with loader, pytest.raises(TypeError, match="pickle"):
        iter(loader)
    assert holdings() == before


def attempt(loader, limit):
    """The rows or the error of an epoch under a limit. Without the limit, the next is whole."""
    before = holdings()
    with loader, hearing():
        try:
            with limit:
                outcome = rows_of(corners(loader))
        except (hr.Error, MemoryError) as error:
            outcome = str(error)
        assert rows_of(corners(loader)) == list(range(len(loader.dataset)))
    assert holdings() == before
    return outcome


def attempts_with_few_descriptors(options, spares):
    list(loader_of(Rows(), **options))
    used = holdings()["descriptors"] - 1
    return [
        attempt(
            loader_of(Pictures(8, 20_000), **options), limited(resource.RLIMIT_NOFILE, used + n)
        )
        for n in spares
    ]


@pytest.mark.parametrize(
    ("options", "spares"),
    [
        ({}, [*range(16), 24]),
        ({"threads": True}, range(12)),
        ({"multiprocessing_context": "spawn", "num_workers": 1}, [2, 4, 6, 8, 10, 24]),
    ],
    ids=["fork", "threads", "spawn"],
)
def test_running_out_of_descriptors_is_a_clear_error_that_leaves_nothing(tmp_path, options, spares):
    outcomes = call_alone(tmp_path, attempts_with_few_descriptors, options, spares)
    assert "Too many open files" in outcomes[0]
    assert outcomes[-1] == list(range(8))
    for outcome in outcomes:
        assert outcome == list(range(8)) or "Too many open files" in outcome


@contextlib.contextmanager
def forks_limited_to(count):
    """RLIMIT_NPROC counts all of a user's processes, so it is lowered at the right moment."""
    forks = iter(range(count))
    armed = [True]

    def count_down():
        if armed and next(forks, None) is None:
            set_limit(resource.RLIMIT_NPROC, 1)

    os.register_at_fork(before=count_down)
    with limited(resource.RLIMIT_NPROC, resource.getrlimit(resource.RLIMIT_NPROC)[0]):
        try:
            yield
        finally:
            armed.clear()


def attempts_with_few_processes():
    drop_privileges()
    token, theirs = os.pipe()
    os.write(theirs, b"1")
    os.close(theirs)
    dies_once = Pictures(32, 1, lambda: os.read(token, 1) and die("SIGKILL"), at={13})
    return [
        attempt(loader_of(Pictures(32, 1)), forks_limited_to(0)),
        attempt(loader_of(Pictures(32, 1)), forks_limited_to(1)),
        attempt(loader_of(dies_once), forks_limited_to(2)),
        attempt(loader_of(Pictures(32, 1), threads=True), limited(resource.RLIMIT_NPROC, 1)),
    ]


def test_running_out_of_processes_is_a_clear_error_that_leaves_nothing(tmp_path):
    for outcome in call_alone(tmp_path, attempts_with_few_processes):
        assert "cannot start worker" in outcome
        assert os.strerror(errno.EAGAIN) in outcome


def attempts_with_little_memory(options):
    list(loader_of(Rows(), **options))
    outcomes = []
    for spare in (20 * MB, 50 * MB, 90 * MB, 2000 * MB):
        limit = limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + spare)
        outcomes.append(attempt(loader_of(Pictures(16, 10 * MB), **options), limit))
    return outcomes


@pytest.mark.parametrize(
    "options", [{}, {"on_error": "skip"}, {"threads": True}, {"num_workers": 0}], ids=str
)
def test_running_out_of_memory_is_a_clear_error_that_leaves_nothing(tmp_path, options):
    outcomes = call_alone(tmp_path, attempts_with_little_memory, options)
    assert "memory" in outcomes[0]
    assert outcomes[-1] == list(range(16))
    for outcome in outcomes:
        assert outcome == list(range(16)) or "memory" in outcome
