"""hr.collate: fields that mirror a sample, Codes, and the loaders that it runs in."""

import collections
import pickle

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import headrace as hr
from support import Rows, assert_same, each, run_script

Pair = collections.namedtuple("Pair", "ids label")
IDS = torch.tensor([[1, 2], [3, 0]])
MASK = IDS > 0
LABELS = torch.tensor([5, 6])


@pytest.mark.parametrize(
    ("fields", "samples", "expected"),
    [
        ((hr.Pad(0), None), [([1, 2], 5), ([3], 6)], [IDS, LABELS]),
        ((hr.Pad(0, mask="m"), None), [([1, 2], 5), ([3], 6)], [IDS, LABELS, MASK]),
        ([hr.Pad(0), list], [[[1, 2], "a"], [[3], None]], [IDS, ["a", None]]),
        ((hr.Pad(0), None), [Pair([1, 2], 5), Pair([3], 6)], Pair(IDS, LABELS)),
        (
            {"ids": hr.Pad(0, mask="mask")},
            [{"label": 5, "ids": [1, 2]}, {"label": 6, "ids": [3]}],
            {"label": LABELS, "ids": IDS, "mask": MASK},
        ),
        (
            ({"in": (hr.Pad(0, mask="m"),)}, hr.Codes({"a": 5, "b": 6})),
            [({"in": ([1, 2],)}, "a"), ({"in": ([3],)}, "b")],
            [{"in": [IDS, MASK]}, LABELS],
        ),
        (None, [5, 6], LABELS),
    ],
)
def test_fields_mirror_the_sample(fields, samples, expected):
    assert_same(hr.collate(fields)(samples), expected)


@pytest.mark.parametrize(
    ("fields", "samples", "words"),
    [
        ((None, None), [(1, 2), (1, 2, 3)], r"2 fields, but samples of \[2, 3\] items"),
        ((None, None), [(1, 2), None], "2 fields, but a sample has no items"),
        ((None,), [{"a": 1}], "fields are a tuple, but the sample is a dict"),
        ((None,), [1], "fields are a tuple, but the sample is a int"),
        ({"a": None}, [(1,)], "fields are a dict, but the sample is a tuple"),
        ({"idz": hr.Pad(0)}, [{"ids": [1]}], "item 'idz', which a sample lacks"),
        ({}, [{"a": 1}, {}], "item 'a', which a sample lacks"),
        ({"a": hr.Pad(0, mask="b")}, [{"a": [1], "b": 2}], "cannot add the mask 'b'"),
        ({"a": (None, hr.Pad(0))}, [{"a": (1, "x")}], "item 'a': item 1: cannot pad"),
        (hr.Pad(0), [], "no samples"),
    ],
)
def test_a_sample_that_does_not_match_is_refused_with_the_place(fields, samples, words):
    with pytest.raises(hr.DataError, match=words):
        hr.collate(fields)(samples)


def endless():
    fields = []
    fields.append(fields)
    return fields


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"ids": 0}, "a field should be"),
        ({"ids": hr.Pad}, "the class itself"),
        (hr.Pad(0, of=hr.Codes()), "needs categories"),
        (endless(), "nested no more than"),
    ],
)
def test_bad_fields_are_refused_at_once(fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        hr.collate(fields)


@pytest.mark.parametrize(
    ("codes", "tokens", "expected"),
    [
        (hr.Codes(["a", "b"]), ["b", None, "a"], [1, -1, 0]),
        (hr.Codes(iter("ab"), unknown="a"), ["b", "z"], [1, 0]),
        (hr.Codes({"a": 7}, unknown=99), ["a", "z"], [7, 99]),
        (hr.Codes(np.array(["a", "b"])), np.array(["b", "a"]), [1, 0]),
        (hr.Codes([30, 10], unknown=-5), torch.tensor([10, 20, 30]), [1, -5, 0]),
        (hr.Codes(torch.tensor([30, 10])), [10, 30], [1, 0]),
    ],
)
def test_codes_are_positions_among_the_categories(codes, tokens, expected):
    assert_same(hr.collate(codes)(list(tokens)), torch.tensor(expected))
    for dtype in (None, torch.int16):
        padded = hr.collate(hr.Pad(9, of=codes, dtype=dtype))([tokens, []])
        assert_same(padded, torch.tensor([expected, [9] * len(expected)], dtype=dtype))


def test_the_tokens_of_a_string_are_its_characters():
    assert hr.collate(hr.Pad(0, of=hr.Codes("_abc")))(["ab", "c"]).tolist() == IDS.tolist()


@pytest.mark.parametrize(("token", "words"), [("z", "'z' is not among"), ({}, "unhashable")])
@each("pads", {"Codes": False, "Pad": True})
def test_an_unknown_token_is_named(pads, token, words):
    codes = hr.Codes(["a"])
    field, item = (hr.Pad(0, of=codes), [token]) if pads else (codes, token)
    with pytest.raises(hr.DataError, match=f"item 'text': .*{words}"):
        hr.collate({"text": field})([{"text": item}])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((["a", "b", "a"],), "'a' is there twice"),
        (({"a", "b"},), "fixed order"),
        ((["a"], "z"), "unknown should be"),
    ],
)
def test_bad_categories_are_refused(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        hr.Codes(*arguments)


class Ragged(Rows):
    """Batches grow and shrink, on both sides of the size at which they stay in the slab."""

    def __getitem__(self, index):
        length = (3, 5000, 9000, 40, 70_000, 9000)[index // 4 % 6] + index
        return {"ids": torch.arange(length) + index, "tag": "abz"[index % 3], "row": index}


FIELDS = {"ids": hr.Pad(-1, mask="mask"), "tag": hr.Codes(["a", "b"], unknown=2)}


def expected_batches(rows):
    for first in range(0, rows, 4):
        numbers = torch.arange(first, first + 4)
        ids = pad_sequence([Ragged(rows)[row]["ids"] for row in numbers.tolist()], True, -1)
        yield {"ids": ids, "tag": numbers % 3, "row": numbers, "mask": ids >= 0}


def test_batches_that_are_kept_stay_right(anywhere):
    loader = hr.DataLoader(Ragged(72), 4, collate_fn=hr.collate(FIELDS), **anywhere)
    kept = list(loader)
    for batch in loader:
        batch["ids"].zero_()
    loader.close()
    assert_same(kept, list(expected_batches(72)))
    assert all(batch["ids"].untyped_storage().nbytes() == batch["ids"].nbytes for batch in kept)


def test_numpy_output_has_arrays_whatever_the_samples_are(anywhere):
    loader = hr.Loader(Ragged(48), 4, collate_fn=hr.collate(FIELDS), **anywhere)
    expected = [{k: v.numpy() for k, v in batch.items()} for batch in expected_batches(48)]
    assert_same(list(loader), expected)


def test_it_works_in_the_loader_of_pytorch(num_workers):
    collate = hr.collate(FIELDS)
    loader = torch.utils.data.DataLoader(Ragged(8), 4, collate_fn=collate, num_workers=num_workers)
    assert_same(list(loader), list(expected_batches(8)))


def test_it_is_pickled_for_workers_that_spawn():
    collate = pickle.loads(pickle.dumps(hr.collate(FIELDS)))
    samples = [{"ids": [1, 2], "tag": "z"}, {"ids": [3], "tag": "b"}]
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": collate}
    [batch] = hr.Loader(samples, 2, **options)
    assert (batch["ids"].tolist(), batch["tag"].tolist()) == ([[1, 2], [3, -1]], [2, 1])


def test_an_error_in_a_worker_costs_only_its_batch(anywhere):
    collate = hr.collate(hr.Pad(0, of=hr.Codes("ab")))
    batches = iter(hr.Loader(["a", "z", "b"], collate_fn=collate, **anywhere))
    assert next(batches).tolist() == [[0]]
    with pytest.raises(hr.DataError, match="'z' is not among"):
        next(batches)
    assert next(batches).tolist() == [[1]]


def test_called_directly_it_gives_tensors_only_once_torch_has_been_imported(tmp_path):
    source = """
        import headrace as hr

        collate = hr.collate(hr.Pad(0))
        print(repr(collate([[1]])))
        import torch
        print(repr(collate([torch.ones(1, dtype=torch.bfloat16)])))
    """
    assert run_script(tmp_path, source) == "array([[1]])\ntensor([[1.]], dtype=torch.bfloat16)\n"
