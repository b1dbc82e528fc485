"""A SOMA table in forked and spawned processes, after TileDB has started its threads."""

import numpy as np
import pytest
from soma_support import counts, write

pytestmark = pytest.mark.timeout(600)

CELLS, RAW = 1 + 2 * np.arange(200), counts(200, 8)
ROWS = np.column_stack([CELLS, RAW]).tolist()


@pytest.fixture(scope="module")
def job(launch, tmp_path_factory):
    uri = write(tmp_path_factory.mktemp("soma") / "atlas.soma", CELLS, range(8), {"raw": RAW})
    return launch("-m", "jobs.with_soma", uri, "{}", 1)


def test_forked_workers_and_children_read_every_row_and_exit(job):
    (epochs,) = job["forks"]
    assert all(rows == ROWS for rows in epochs)


def test_a_fork_that_cannot_wait_for_a_read_raises_in_the_worker(job):
    assert "forked while TileDB was reading" in job["stuck"][0]


def test_spawned_workers_get_the_rows_that_slices_mean(job):
    ((meant, epochs),) = job["spawns"]
    assert len(meant) == 90
    assert epochs == [[row for row in ROWS if row[0] in meant]] * 2
