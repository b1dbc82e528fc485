"""A mixture's order and state are stored formats. If a test here fails, fix the code."""

import json
import zlib

import pytest

import headrace as hr
import stored_cases as cases
from store_formats import STORED, record

FOLDER = STORED / "f98bbdd"  # for its Parquet file

THIRDS = {"a": 1, "b": 1, "c": 1}
FIVE = {"e": 5, "d": 3, "c": 1, "b": 1, "a": 0.5}

STATE = """
{"kind": "mixture", "version": 1, "shuffle": 1, "block_rows": 0, "seed": 5, "epoch": 1,
 "batches": 6, "epoch_start": 47, "position": 71, "weights": 1565403878110313, "since": 30,
 "check": 3274837396000587,
 "sources": [["large", 300, 44], ["parquet", 47, 21, 317874458697557, 1000], ["small ö", 5, 6]]}
"""
REST_OF_EPOCH = [
    *([276, 333, 54, 45], [304, 150, 187, 273], [320, 27, 50, 20], [40, 51, 12, 16]),
    *([10, 49, 35, 32], [48, 41, 8]),
]


@pytest.mark.parametrize(
    ("weights", "position", "expected"),
    [
        ({"a": 0.7, "b": 0.3}, 0, "baabaaabaabaabaaabaabaabaaabaaba"),
        ({"a": 0.7, "b": 0.3}, 2**55, "abaaabaabaabaaabaabaabaaabaabaab"),
        (THIRDS, 0, "acbacbacbacbacbacbacbacbacbacbac"),
        (THIRDS, 2**55, "bacbacbacbacbacbacbacbacbacbacba"),
        (FIVE, 0, "ededeaedecedebedecedbededeaedece"),
        (FIVE, 2**55, "edeaedecedebedecedbededeaedecede"),
    ],
)
def test_each_position_has_the_source_that_it_always_had(weights, position, expected):
    mixture = hr.mix(dict.fromkeys(weights, hr.from_arrow(cases.PLAIN)), weights, rows=32)
    loader = hr.Loader(mixture, 32, num_workers=0)
    loader.set_epoch(position // 32)
    (batch,) = loader
    assert "".join(list(weights)[code] for code in batch["source"]) == expected


def test_a_state_of_version_1_continues_with_the_same_rows():
    loader = cases.LOADERS["mixture: schedule"](FOLDER)
    loader.load_state_dict(json.loads(STATE))
    assert loader.state_dict() == json.loads(STATE)
    assert list(cases.train(loader, 1)) == REST_OF_EPOCH


@pytest.mark.parametrize(
    ("name", "checksum"),
    [
        ("mixture: by size", 479842898),
        ("mixture: shuffle", 2313344793),
        ("mixture: schedule", 2188861775),
        ("mixture: shard and rollover", 681168236),
        ("mixture: blocks", 2189858790),
        ("order: seconds", 1146551351),
    ],
)
def test_three_epochs_and_their_states_are_what_they_always_were(name, checksum):
    """These cases are newer than the first release's folder."""
    run = record(lambda: cases.LOADERS[name](FOLDER))
    assert zlib.crc32(json.dumps(run, sort_keys=True).encode()) == checksum
