"""Stores the installed headrace's states and caches, for test_stored_formats.py.

python tests/python/store_formats.py RELEASE
"""

import json
import lzma
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import pyarrow.parquet as pq

import stored_cases as cases

STORED = Path(__file__).parent / "stored"
STATES = "states.json.xz"  # many states hold the same generators, so they compress well


def record(make):
    """An uninterrupted run: each epoch's batches, and states with where they were taken."""
    cases.seed_generators(100)
    with make() as loader:
        epochs = [list(cases.train(loader, epoch)) for epoch in range(cases.EPOCHS)]
    length = len(epochs[1])
    places = {(0, 1): "first batch", (1, length // 2): "mid-epoch", (1, length): "last batch"}
    states = {}

    def save(place, epoch, done):
        state = json.loads(json.dumps(loader.state_dict()))
        states[place] = {"epoch": epoch, "done": done, "state": state}

    cases.seed_generators(100)
    with make() as loader:
        for epoch in range(2):
            for done, batch in enumerate(cases.train(loader, epoch), 1):
                assert batch == epochs[epoch][done - 1], "taking a state has changed the run"
                if (epoch, done) in places:
                    save(places[epoch, done], epoch, done)
        save("between epochs", 1, length)
    return {"epochs": epochs, "states": states}


def store(folder):
    folder.mkdir()  # a release's folder is never written again
    pq.write_table(cases.LISTS, folder / cases.PARQUET, row_group_size=4)
    runs = {name: record(lambda make=make: make(folder)) for name, make in cases.LOADERS.items()}
    (folder / STATES).write_bytes(lzma.compress(json.dumps(runs).encode()))
    with tempfile.TemporaryDirectory() as scratch:
        for name, make in cases.CACHES.items():
            make(Path(scratch)).cache(path := Path(scratch, f"{name}.arrow"))
            shutil.copy(path, folder)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore", RuntimeWarning)
    store(STORED / sys.argv[1])
