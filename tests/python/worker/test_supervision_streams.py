"""A stream's position dies with its worker: it starts again, is resumed, or says why not."""

import functools
import os
import random

import psutil
import pytest

import headrace as hr
from processes import (
    Death,
    ResumableStream,
    Rows,
    Stream,
    die,
    hearing,
    loader_of,
    rows_of,
    run_epoch,
    wait_until,
)

EVERY_ROW = list(range(64))


def undisturbed():
    return rows_of(loader_of(Stream(Rows(64))))


class ReshuffledStream(Stream):
    """No two passes are alike."""

    def share(self):
        share = super().share()
        return random.SystemRandom().sample(share, len(share))


@pytest.mark.parametrize("index", [0, 1, 6])
def test_a_stream_that_has_delivered_nothing_starts_again(tmp_path, index):
    rows, [warning] = run_epoch(loader_of(Stream(Rows(64, Death(tmp_path), at={index}))))
    assert rows == undisturbed()
    assert "SIGKILL" in warning


def test_batches_that_were_made_but_not_delivered_are_dropped_with_their_pass(tmp_path):
    fetched = iter(range(64))

    def die_in_the_second_batch():
        if next(fetched) == 6 and not (tmp_path / "pid").exists():
            (tmp_path / "new").write_text(str(os.getpid()))
            (tmp_path / "new").rename(tmp_path / "pid")
            die("SIGKILL")

    batches = iter(loader_of(ReshuffledStream(Rows(64, die_in_the_second_batch)), num_workers=1))
    assert wait_until((tmp_path / "pid").exists)
    worker = psutil.Process(int((tmp_path / "pid").read_text()))
    assert wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    rows, heard = run_epoch(batches)
    assert (sorted(rows), len(heard)) == (EVERY_ROW, 1)


class SeededStream(Stream):
    """The workers agree on one permutation by their common seed, and take turns in it."""

    def share(self):
        worker = hr.worker_info()
        order = random.Random(worker.seed - worker.id).sample(EVERY_ROW, len(EVERY_ROW))
        return order[worker.id :: worker.num_workers]


def test_a_stream_that_picks_its_share_by_the_seed_keeps_that_share(tmp_path):
    rows, heard = run_epoch(loader_of(SeededStream(Rows(64, Death(tmp_path)))))
    assert (sorted(rows), len(heard)) == (EVERY_ROW, 1)


def test_a_stream_without_a_state_says_why_it_cannot_be_resumed(tmp_path):
    seen = []
    with pytest.raises(hr.WorkerError) as caught:
        seen.extend(loader_of(Stream(Rows(64, Death(tmp_path, "segfault"), at={41}))))
    for part in ("SIGSEGV", "cannot be resumed", "state_dict", "load_state_dict"):
        assert part in str(caught.value)
    rows = rows_of(seen)
    assert rows == undisturbed()[: len(rows)]


def test_the_error_of_a_stream_that_cannot_be_resumed_has_the_stack(tmp_path):
    with pytest.raises(hr.WorkerError, match="in __getitem__"):
        list(loader_of(Stream(Rows(64, Death(tmp_path, "segfault"), at={41}))))


def test_skipping_does_not_hide_that_a_stream_cannot_be_resumed(tmp_path):
    with pytest.raises(hr.WorkerError, match="cannot be resumed"):
        list(loader_of(Stream(Rows(64, Death(tmp_path), at={41})), on_error="skip"))


@pytest.mark.parametrize("index", [0, 8, 41, 63])
def test_a_stream_with_a_state_is_resumed(tmp_path, index):
    rows, heard = run_epoch(loader_of(ResumableStream(Rows(64, Death(tmp_path), at={index}))))
    assert (rows, len(heard)) == (undisturbed(), 1)


def test_a_stream_with_a_state_is_resumed_under_spawn(tmp_path):
    stream = ResumableStream(Rows(64, Death(tmp_path), at={41}))
    rows, heard = run_epoch(loader_of(stream, multiprocessing_context="spawn"))
    assert (rows, len(heard)) == (undisturbed(), 1)


@pytest.mark.parametrize(
    "options", [{}, {"in_order": False}, {"persistent_workers": True}], ids=str
)
def test_the_drop_in_resumes_a_stream_and_then_has_a_whole_next_epoch(tmp_path, options):
    from torch.utils.data import IterableDataset

    class TorchStream(ResumableStream, IterableDataset):
        pass

    stream = TorchStream(Rows(64, Death(tmp_path), at={41}))
    with hr.DataLoader(stream, 4, num_workers=2, **options) as loader:
        epochs = [run_epoch(loader) for _ in range(2)]
    assert [(sorted(rows), len(heard)) for rows, heard in epochs] == [
        (EVERY_ROW, 1),
        (EVERY_ROW, 0),
    ]


def test_a_worker_that_dies_after_its_short_last_batch_does_not_start_over():
    from torch.utils.data import IterableDataset

    class TorchStream(ResumableStream, IterableDataset):
        """Its last batch exhausts the generator, which sets the position back to zero."""

    for delivered in range(1, 4):
        batches = iter(hr.DataLoader(TorchStream(Rows(10)), 4, num_workers=1, prefetch_factor=1))
        first = [next(batches) for _ in range(delivered)]
        for worker in batches._workers:
            worker.kill()
            worker.join()
        assert rows_of(first) + run_epoch(batches)[0] == list(range(10))


def test_a_stream_is_resumed_as_often_as_it_dies():
    fetched = iter(range(64))

    def run_out_of_memory():
        if next(fetched) == 14:
            die("SIGKILL")

    loader = loader_of(ResumableStream(Rows(200, run_out_of_memory)))
    rows, _ = run_epoch(loader)
    assert sorted(rows) == list(range(200))
    assert loader.stats().restarts >= 10


@pytest.mark.parametrize("index", [2, 41])
def test_a_stream_that_crashes_twice_at_one_item_loses_no_row(tmp_path, index):
    stream = ResumableStream(Rows(64, Death(tmp_path, "segfault", times=2), at={index}))
    rows, _ = run_epoch(loader_of(stream))
    assert rows == undisturbed()


def test_a_lethal_item_of_a_stream_with_a_state_is_named():
    stream = ResumableStream(Rows(64, functools.partial(die, "segfault"), at={41}))
    with hearing(), pytest.raises(hr.WorkerError, match=r"SIGSEGV.*item 41"):
        list(loader_of(stream, num_workers=1))


class ForgetfulStream(ResumableStream):
    def load_state_dict(self, state):
        raise KeyError("no such shard")


def test_a_state_that_cannot_be_loaded_gives_way_to_a_replay(tmp_path):
    rows, _ = run_epoch(loader_of(ForgetfulStream(Rows(64, Death(tmp_path), at={41}))))
    assert rows == undisturbed()


class SecretiveStream(ResumableStream):
    def state_dict(self):
        raise NotImplementedError("no state today")


def test_a_state_that_cannot_be_had_does_no_harm_while_the_workers_live():
    assert rows_of(loader_of(SecretiveStream(Rows(64)))) == undisturbed()


def test_a_state_that_cannot_be_had_is_given_as_the_reason_for_not_resuming(tmp_path):
    with pytest.raises(hr.WorkerError, match=r"(?s)cannot be resumed.*no state today"):
        list(loader_of(SecretiveStream(Rows(64, Death(tmp_path), at={41}))))


def test_persistent_workers_have_a_whole_epoch_after_one_that_could_not_be_resumed(tmp_path):
    stream = Stream(Rows(64, Death(tmp_path), at={41}))
    with loader_of(stream, persistent_workers=True) as loader:
        with pytest.raises(hr.WorkerError, match="cannot be resumed"):
            list(loader)
        assert run_epoch(loader) == (undisturbed(), [])
