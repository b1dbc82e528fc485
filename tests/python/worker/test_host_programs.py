"""What a program may do around an iterator, in PyTorch and so here."""

import functools
import os
import signal

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils import data

import headrace as hr
from processes import call_alone
from support import LARGE, Filled, Rows, Stream, as_lists, each, run_script

STOCK = data.DataLoader


class PreemptedError(Exception):
    pass


def preempt(*_):
    raise PreemptedError


def preempt_once(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise PreemptedError


class Preempter:
    def __call__(self, number, frame):
        del number, frame
        raise PreemptedError


class Signalled(Rows):
    def __getitem__(self, index):
        if index == 3:
            signal.raise_signal(signal.SIGUSR1)
        return index


class SignalledTogether(Signalled):
    is_armed = True

    def __getitems__(self, indices):
        if 3 in indices and self.is_armed:
            self.is_armed = False
            self[3]
        return indices


class Wrapping(Signalled):
    def __getitem__(self, index):
        try:
            return super().__getitem__(index)
        except Exception as error:
            raise OSError("cannot read") from error


HANDLERS = {
    "function": preempt,
    "once": preempt_once,
    "object": Preempter(),
    "partial": functools.partial(Preempter().__call__),
}
SIGNALLED = {
    "map": Signalled(8),
    "together": SignalledTogether(8),
    "wrapping": Wrapping(8),
    "stream": Stream(Signalled(8)),
}


@pytest.fixture
def _restore_handlers():
    before = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGVTALRM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.mark.usefixtures("_restore_handlers")
@each("handler", HANDLERS)
@each("dataset", SIGNALLED)
def test_skipping_does_not_swallow_a_signal_handlers_exception(dataset, handler):
    dataset.is_armed = True
    signal.signal(signal.SIGUSR1, handler)
    loader = hr.Loader(dataset, 2, num_workers=0, on_error="skip")
    with pytest.raises(OSError if isinstance(dataset, Wrapping) else PreemptedError):
        list(loader)
    assert not loader.stats().skipped


class TimeLimited(Rows):
    def __getitem__(self, index):
        before = signal.signal(signal.SIGVTALRM, preempt)
        try:
            if index == 3:
                signal.raise_signal(signal.SIGVTALRM)
        finally:
            signal.signal(signal.SIGVTALRM, before)
        return index


def test_a_datasets_own_time_limit_skips_its_sample(num_workers):
    loader = hr.Loader(TimeLimited(6), 6, num_workers=num_workers, on_error="skip")
    assert as_lists(loader) == [[0, 1, 2, 4, 5]]


def test_a_daemon_thread_that_is_reading_ends_quietly_at_exit(tmp_path, anywhere):
    source = f"""
        import atexit, threading, time
        atexit.register(time.sleep, 0.3)
        import headrace as hr

        class Slow:
            def __len__(self):
                return 10_000
            def __getitem__(self, index):
                return time.sleep(0.01) or index

        if __name__ == "__main__":
            batches = iter(hr.Loader(Slow(), 2, **{anywhere}))
            print(next(batches))
            threading.Thread(target=list, args=(batches,), daemon=True).start()
    """
    assert run_script(tmp_path, source) == "[0 1]\n"


def test_an_exit_handler_may_read_from_an_iterator_without_workers(tmp_path):
    source = """
        import atexit
        atexit.register(lambda: print(next(batches)))
        import headrace as hr
        batches = iter(hr.Loader(range(4), 2, num_workers=0))
    """
    assert run_script(tmp_path, source) == "[0 1]\n"


def assign_indices(make):
    return lambda subset: setattr(subset, "indices", make(range(10, 16)))


SUBSET_CHANGES = {
    "list": assign_indices(list),
    "array": assign_indices(lambda rows: np.array(rows, np.int32)[::-1]),
    "tensor": assign_indices(torch.tensor),
    "negative": assign_indices(lambda rows: -torch.tensor(rows)),
    "narrow": assign_indices(lambda rows: torch.tensor(rows, dtype=torch.int16)),
    "inner indices": lambda subset: setattr(subset.dataset, "indices", range(19, -1, -1)),
    "dataset": lambda subset: setattr(subset, "dataset", [[n] for n in range(50, 60)]),
    "inner dataset": lambda subset: setattr(subset.dataset, "dataset", [[7]] * 20),
}


@each("change", SUBSET_CHANGES)
@each("rows", {"list": [[n] for n in range(20)], "tensors": data.TensorDataset(torch.arange(20))})
def test_a_subset_that_changes_in_mid_epoch_takes_effect_without_workers(rows, change):
    def epoch(kind):
        subset, seen = data.Subset(data.Subset(rows, range(20)), list(range(6))), []
        for [batch] in kind(subset, 2):
            seen += batch.tolist()
            change(subset)
        return seen

    assert epoch(hr.DataLoader) == epoch(STOCK)


def read_in_a_fork(kind):
    dataset = {
        "map": Filled(8, LARGE),
        "stream": Stream(Filled(8, LARGE)),
        "table": hr.from_arrow(pa.table({"x": range(8)})),
    }[kind]

    def first_row(batch):
        return int((batch["x"] if kind == "table" else batch).flatten()[0])

    batches = iter(hr.DataLoader(dataset, 2))
    kept = next(batches)
    if (pid := os.fork()) == 0:
        try:
            os._exit([*map(first_row, batches), first_row(kept)] != [2, 4, 6, 0])
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1], list(map(first_row, batches))


@pytest.mark.parametrize("kind", ["map", "stream", "table"])
def test_a_fork_has_its_own_copy_of_an_iterator_without_workers(tmp_path, kind):
    assert call_alone(tmp_path, read_in_a_fork, kind) == (0, [2, 4, 6])


def test_a_dataset_may_draw_from_an_iterator_that_was_made_before_the_fork():
    def epoch(kind):
        noise = iter(kind(range(100), 1))

        class Mixed(Rows):
            def __getitem__(self, index):
                return next(noise)

        return as_lists(kind(Mixed(8), 2, num_workers=2, multiprocessing_context="fork"))

    assert epoch(hr.DataLoader) == epoch(STOCK)


def channels_last(*shape):
    return torch.rand(shape).movedim(1, -1).contiguous().movedim(-1, 1)


def collate_by_default(samples):
    return data.default_collate(samples)


LAYOUTS = {
    "images": list(channels_last(2, 3, 4, 5)),
    "clips": [channels_last(4, 3, 16, 16)] * 2,
    "large clips": [channels_last(4, 3, 64, 64)] * 2,
    "volumes": [channels_last(2, 3, 4, 5, 6)] * 2,
    "arrays": [channels_last(4, 3, 16, 16).numpy()] * 2,
    "mixed": [channels_last(4, 3, 16, 16), torch.rand(4, 3, 16, 16)],
    "one channel": [channels_last(4, 1, 16, 16)] * 2,
    "tensors": data.TensorDataset(torch.rand(2, 4, 16, 16, 3).movedim(-1, 2)),
}


@each("samples", LAYOUTS)
@pytest.mark.parametrize("collate_fn", [None, collate_by_default])
def test_a_batch_has_pytorchs_strides(samples, collate_fn, num_workers):
    def only_batch(kind):
        [batch] = kind(samples, 2, num_workers=num_workers, collate_fn=collate_fn)
        return batch[0] if isinstance(batch, list) else batch

    ours, theirs = only_batch(hr.DataLoader), only_batch(STOCK)
    assert ours.squeeze().stride() == theirs.squeeze().stride()  # a dimension of 1 may have any
    assert torch.equal(ours, theirs)


def test_tensors_shared_by_file_name_outlast_spawned_workers(tmp_path):
    source = """
        import torch, headrace as hr

        if __name__ == "__main__":
            torch.multiprocessing.set_sharing_strategy("file_system")
            rows = torch.arange(2).share_memory_()
            loader = hr.DataLoader(rows, num_workers=2, multiprocessing_context="spawn")
            for _ in range(2):
                print(*map(int, loader))
                rows += 2
    """
    assert run_script(tmp_path, source) == "0 1\n2 3\n"
