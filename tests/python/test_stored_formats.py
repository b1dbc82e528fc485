"""The states and caches that each release has stored still open, whole.

store_formats.py writes a release's folder. If a test here fails, fix the code, not the folder.
"""

import json
import lzma
import shutil

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr
import stored_cases as cases
from store_formats import STATES, STORED
from support import assert_same, each

RELEASES = sorted(path.parent.name for path in STORED.glob(f"*/{STATES}"))
RUNS = {
    (release, name): run
    for release in RELEASES
    for name, run in json.loads(lzma.decompress((STORED / release / STATES).read_bytes())).items()
}

every_release = pytest.mark.parametrize("release", RELEASES)


def test_the_first_release_is_stored():
    """Without its files, the tests below would have nothing to open, and so pass."""
    assert "f98bbdd" in RELEASES


# A stream with no state of its own warns that it is read again. The batches decide here.
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_stored_state_resumes_with_the_batches_of_the_uninterrupted_run(release, name):
    epochs = RUNS[release, name]["epochs"]
    for place, saved in RUNS[release, name]["states"].items():
        epoch, done = saved["epoch"], saved["done"]
        cases.seed_generators(200)
        with cases.LOADERS[name](STORED / release) as loader:
            loader.load_state_dict(saved["state"])
            if rest := epochs[epoch][done:]:  # which owes nothing to the global generators
                assert list(cases.train(loader, epoch, seed=201)) == rest, place
            following = list(cases.train(loader, epoch + 1))
            assert following == epochs[epoch + 1], f"the next epoch, from {place}"


def cache_of(release, name):
    return hr.read_arrow(STORED / release / f"{name}.arrow")


def only_batch(table):
    (batch,) = hr.Loader(table, len(table), num_workers=0)
    return batch


@every_release
@pytest.mark.parametrize(("name", "columns"), [("plain", cases.PLAIN), ("lists", cases.LISTS)])
def test_a_stored_cache_has_its_columns(release, name, columns):
    table = cache_of(release, name)
    assert pa.table(table).equals(columns)
    assert_same(only_batch(table), only_batch(hr.from_arrow(columns)))


@every_release
def test_a_stored_cache_has_its_categories_in_their_order(release):
    whole, subset = cache_of(release, "categories"), cache_of(release, "subset")
    assert pa.table(whole).to_pylist() == cases.CATEGORIES.to_pylist()
    assert pa.table(subset).to_pylist() == cases.CATEGORIES.take(cases.SUBSET).to_pylist()
    assert whole.categories("kind") == subset.categories("kind") == cases.KINDS
    assert only_batch(subset)["kind"].tolist() == [row % 3 for row in cases.SUBSET]


def cells_through_cache(release, folder):
    stored = shutil.copy(STORED / release / "cells.arrow", folder)
    return cases.CACHES["cells"](folder).cache(stored)


def cells_joined_to_new_ones(release, folder):
    return hr.concat([cache_of(release, "cells")[:4], cases.CACHES["cells"](folder)[4:]])


@every_release
@each(
    "open_cells",
    {
        "read_arrow": lambda release, _: cache_of(release, "cells"),
        "cache": cells_through_cache,
        "concat": cells_joined_to_new_ones,
    },
)
def test_a_stored_cache_of_cells_has_its_matrix_obs_and_var(release, open_cells, tmp_path):
    table = open_cells(release, tmp_path)
    batch = only_batch(table)
    np.testing.assert_array_equal(batch["X"], cases.COUNTS)
    assert batch["obs_name"] == cases.CELLS
    assert [table.categories("kind")[code] for code in batch["kind"]] == cases.KINDS * 3
    assert table.var["length"].to_dict() == {gene: n for n, gene in enumerate(cases.GENES)}


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("*/*.arrow")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_program_that_finds_a_stored_cache_in_its_place_gets_its_table(path, tmp_path):
    """It may be written again, but is never refused as somebody else's file."""
    source = cases.CACHES[path.stem](tmp_path)
    assert_same(only_batch(source.cache(shutil.copy(path, tmp_path))), only_batch(source))
