"""The pre-training example packs and mixes three corpora. It is killed on 2 ranks, and goes on."""

import collections
import re

import pytest
from jobs.with_pretraining import FATAL_STEP, as_rows, pretrain_lm

import headrace as hr

pytestmark = pytest.mark.timeout(600)

STEPS, BATCH_SIZE, SAVE_EVERY = 40, 12, 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pretrain")


@pytest.fixture(scope="module")
def jobs(launch, folder):
    program = ("-m", "jobs.with_pretraining", "--folder", folder, "--steps", STEPS)
    program += ("--batch-size", BATCH_SIZE, "--save-every", SAVE_EVERY)
    killed = launch(*program, ranks=2, succeeds=False)
    assert "SIGKILL" in killed.output
    return killed, launch(*program, ranks=3)


@pytest.fixture(scope="module")
def uninterrupted(jobs, folder):
    mixture = pretrain_lm.make_mixture(folder, STEPS * BATCH_SIZE)
    return list(map(as_rows, hr.Loader(mixture, BATCH_SIZE, shuffle=True, seed=0)))


def global_batches(job):
    return [[row for batch in step for row in batch] for step in zip(*job["batches"], strict=True)]


def test_a_job_killed_on_2_ranks_and_resumed_on_3_has_the_batches_of_an_uninterrupted_run(
    jobs, uninterrupted
):
    killed, resumed = map(global_batches, jobs)
    assert len(uninterrupted) == STEPS
    assert killed == uninterrupted[:FATAL_STEP]
    assert resumed == uninterrupted[FATAL_STEP - FATAL_STEP % SAVE_EVERY :]


def test_the_model_learns_and_the_job_reports_the_rows_of_the_whole_run(jobs, uninterrupted):
    output = "".join(job.output for job in jobs)
    losses = list(map(float, re.findall(r"ranks: loss ([\d.]+)", output)))
    assert len(losses) == STEPS // SAVE_EVERY
    assert losses[-1] < losses[0] / 2
    counts = collections.Counter(row[-1] for batch in uninterrupted for row in batch)
    for code, name in enumerate(pretrain_lm.DOCUMENTS):
        assert f"{name}: {counts[code]} rows" in output
