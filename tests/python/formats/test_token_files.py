"""read_tokens: each format, finding the files, and files that are damaged or change."""

import gc
import gzip
import lzma
import os
import pickle
import random
import signal
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import headrace as hr
from token_support import (
    MEGATRON_CODES,
    documents_of,
    joined,
    megatron_index,
    packed,
    rows_of,
    write_bare,
    write_datatrove,
    write_llm_c,
    write_megatron,
)

EOS = 9
DOCUMENTS = [[1, 2, 3, EOS], [EOS], [4, 5, 6, 7, 8, 1, EOS], [2, 3]]
MANY = 20_000  # documents, which is more than are checked when an index is opened


def check(documents, path, **options):
    """The documents are right, and so are rows that are packed with and without a scan."""
    for length, shift in (1, True), (3, False), (4, True), (64, False):
        expected = packed({"input_ids": documents}, length, shift=shift)
        table = hr.read_tokens(path, **options)
        assert rows_of(table.pack(length, shift=shift)) == expected
        assert rows_of(table.take(np.arange(len(table))).pack(length, shift=shift)) == expected
    assert documents_of(table) == documents
    return table


@pytest.mark.parametrize("dtype", MEGATRON_CODES)
def test_megatrons_files_keep_their_type_and_their_empty_documents(tmp_path, dtype):
    documents = [[], *DOCUMENTS, [], [], [5], []]
    table = check(documents, write_megatron(tmp_path / "a", documents, dtype))
    assert table.schema.names == ["input_ids"]
    assert table[1]["input_ids"].dtype == dtype


@pytest.mark.parametrize("is_multimodal", [False, True])
def test_a_document_of_megatron_may_have_several_sequences(tmp_path, is_multimodal):
    write_megatron(tmp_path / "a", [[1, 2], [3], [], [4], [5, 6]], bounds=[0, 3, 3, 5])
    with (tmp_path / "a.idx").open("ab") as index:
        index.write(bytes(5 * is_multimodal))
    check([[1, 2, 3], [], [4, 5, 6]], tmp_path / "a")


def test_if_its_writer_ended_no_document_each_sequence_is_one(tmp_path):
    check(DOCUMENTS, write_megatron(tmp_path / "a", DOCUMENTS, bounds=[0]))


@pytest.mark.parametrize("name", ["a.b", "a.b.bin", "a.b.idx", "a*", "*.idx", "*", ""])
def test_megatrons_files_are_found_once_by_any_name(tmp_path, name):
    write_megatron(tmp_path / "a.b", DOCUMENTS)
    (tmp_path / "a.b" / "cache").mkdir(parents=True)  # as its GPTDataset leaves
    for kind in "train-document", "valid-shuffle":
        np.save(tmp_path / "a.b" / "cache" / f"0f-GPTDataset-{kind}_index.npy", np.arange(3))
    assert documents_of(hr.read_tokens(tmp_path / name)) == DOCUMENTS
    assert documents_of(hr.read_tokens(list(tmp_path.glob("a.b.*")))) == DOCUMENTS


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_datatroves_files_state_their_type_or_need_it(tmp_path, dtype):
    documents = [[], *DOCUMENTS, []]
    path = write_datatrove(tmp_path / "00000_shuffled", documents, dtype)
    assert check(documents, tmp_path)[1]["input_ids"].dtype == dtype
    os.remove(f"{path}.metadata")
    with pytest.raises(hr.DataError, match=r"shuffled\.ds.*dtype="):
        hr.read_tokens(path)
    check(documents, path, dtype=dtype)


@pytest.mark.parametrize("name", ["nanogpt.bin", "olmo.npy", "tokens"])
@pytest.mark.parametrize("dtype", ["uint8", np.uint16, torch.int32, "<u8"])
def test_a_bare_file_needs_its_type_and_is_one_document_without_eos(tmp_path, name, dtype):
    path = write_bare(tmp_path / name, DOCUMENTS, "int32" if dtype is torch.int32 else dtype)
    with pytest.raises(hr.DataError, match=f"{name}.*dtype="):
        hr.read_tokens(path)
    check([joined(DOCUMENTS, int).tolist()], path, dtype=dtype)
    check(DOCUMENTS, path, dtype=dtype, eos=EOS)


def test_a_document_ends_with_its_file_and_an_empty_file_has_none(tmp_path):
    for name, documents in zip("abcde", [[], DOCUMENTS, [], DOCUMENTS[:1], []], strict=True):
        write_bare(tmp_path / f"{name}.bin", documents)
    check([*DOCUMENTS, DOCUMENTS[0]], tmp_path, dtype="uint16", eos=EOS)
    assert len(hr.read_tokens(tmp_path, dtype="uint16")) == 2
    check([], tmp_path / "a.bin", dtype="uint16", eos=EOS)
    check([], write_megatron(tmp_path / "none", []))


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_llm_cs_documents_begin_with_the_eos_and_cross_shards(tmp_path, dtype):
    shards = [[1, 2, EOS, 3], [4, 5], [], [6, EOS, EOS, 7], [EOS, 8, EOS], [1]]
    for number, tokens in enumerate(shards):
        write_llm_c(tmp_path / f"web_{number:06}.bin", tokens, dtype)
    check([[1, 2], [EOS, 3, 4, 5, 6], [EOS], [EOS, 7], [EOS, 8], [EOS, 1]], tmp_path, eos=EOS)
    check(list(filter(None, shards)), tmp_path)


@pytest.mark.parametrize("dtype", ["<u2", ">u2", ">i4", "i1", ">i8"])
@pytest.mark.parametrize("order", "CF")
def test_a_numpy_array_is_a_run_of_tokens_or_a_row_for_each_document(tmp_path, dtype, order):
    np.save(tmp_path / "run.npy", joined(DOCUMENTS, dtype))
    check(DOCUMENTS, tmp_path / "run.npy", eos=EOS)
    rows = np.array([[1, 2, 3], [4, EOS, 5]], dtype, order=order)
    with (tmp_path / "rows.bin").open("wb") as file:
        np.lib.format.write_array(file, rows, (2, 0))
    check(rows.tolist(), tmp_path / "rows.bin")
    check([[1, 2, 3], [4, EOS], [5]], tmp_path / "rows.bin", eos=EOS)


def test_files_of_several_formats_and_types_keep_the_order_of_their_list(tmp_path):
    paths = [
        write_megatron(tmp_path / "z", DOCUMENTS, "int32"),
        write_llm_c(tmp_path / "y.bin", [EOS, 1]),
        write_datatrove(tmp_path / "x", [[70_000]], "uint32"),
    ]
    table = check([*DOCUMENTS, [EOS, 1], [70_000]], paths, eos=EOS)
    assert table[0]["input_ids"].dtype == np.int64


def test_a_folder_of_splits_needs_one_to_be_chosen(tmp_path):
    write_bare(tmp_path / "train.bin", DOCUMENTS)
    write_bare(tmp_path / "val.bin", DOCUMENTS[:1])
    with pytest.raises(hr.DataError, match="split="):
        hr.read_tokens(tmp_path, dtype="uint16")
    check(DOCUMENTS[:1], tmp_path, dtype="uint16", eos=EOS, split="val")


def test_documents_end_where_they_should_around_the_steps_of_a_scan(tmp_path):
    step = 1 << 20
    lengths = [step - 1, step, step + 1, 2 * step - 1, step]
    tokens = np.ones(sum(lengths), np.uint8)
    tokens[np.cumsum(lengths) - 1] = EOS
    tokens.tofile(tmp_path / "a.bin")
    table = hr.read_tokens(tmp_path, dtype="uint8", eos=EOS)
    assert [len(row["input_ids"]) for row in table] == lengths


@pytest.mark.parametrize("seed", range(6))
def test_random_files_give_their_documents(tmp_path, seed):
    rng, documents = random.Random(seed), []
    for number in range(5):
        sizes = [rng.choice([0, 1, 2, 3, 70, 200]) for _ in range(rng.randrange(12))]
        own = [[rng.randrange(10, 60_000) for _ in range(size)] + [EOS] for size in sizes]
        write = rng.choice([write_megatron, write_datatrove, write_bare])
        write(tmp_path / f"{number}{'.bin' * (write is write_bare)}", own)
        documents += own
    check(documents, tmp_path, dtype="uint16", eos=EOS)


def test_documents_take_fields_buckets_and_the_methods_of_a_table(tmp_path):
    table = hr.read_tokens(write_megatron(tmp_path / "a", DOCUMENTS))
    padded = table.with_fields(input_ids=hr.Pad(-1, dtype="int64", max_length=3))
    assert next(iter(hr.Loader(padded, 2)))["input_ids"].tolist() == [[1, 2, 3], [EOS, -1, -1]]
    batches = hr.Loader(table, 2, bucket=hr.Bucket("input_ids"))
    assert sorted(sorted(map(len, b["input_ids"])) for b in batches) == [[1, 2], [4, 7]]
    long = table.filter(lambda rows: [len(each) > 2 for each in rows["input_ids"]])
    assert documents_of(long) == DOCUMENTS[::2]
    assert documents_of(hr.concat([table[2:], table[:1]])) == DOCUMENTS[2:] + DOCUMENTS[:1]
    assert documents_of(table.cache(tmp_path / "cache")) == DOCUMENTS
    assert table.with_columns(n=[0, 1, 2, 3])[3]["n"] == 3
    codes = table.with_fields(input_ids=hr.Codes())
    assert documents_of(codes)[0] == [0, 1, 2, 8]


def spoil(path, at, form, value):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(struct.pack(form, value))


@pytest.mark.parametrize(
    ("at", "form", "value", "reason"),
    [
        (0, "B", 0, "MMIDIDX"),
        (9, "Q", 2, "version is 2"),
        (17, "B", 7, "type code is 7"),
        (17, "B", 4, "sequence 0 has 4 tokens"),
        (18, "Q", 2**62, "are not those of"),
        (26, "Q", 4, "are not those of"),
        (34 + 4, "i", -1, "sequence 1 has -1 tokens"),
        (34 + 12, "i", 3, "the data ends at byte 28"),
        (50, "q", 2, "sequence 0"),
        (50 + 16, "q", 2**62, "sequence 1"),
        (82, "q", 1, "do not cover"),
        (82 + 8, "q", 3, "out of order"),
        (82 + 32, "q", 5, "do not cover"),
    ],
)
def test_a_damaged_index_is_refused(tmp_path, at, form, value, reason):
    write_megatron(tmp_path / "a", DOCUMENTS)
    spoil(tmp_path / "a.idx", at, form, value)
    with pytest.raises(hr.DataError, match=rf"a\.idx is damaged.*a\.bin: .*{reason}"):
        hr.read_tokens(tmp_path / "a")


@pytest.mark.parametrize("change", [-2, -1, 2])
@pytest.mark.parametrize("name", ["m.bin", "m.idx", "d.ds", "d.ds.index", "l.bin", "n.npy"])
def test_a_file_of_the_wrong_size_is_refused(tmp_path, name, change):
    write_megatron(tmp_path / "m", DOCUMENTS)
    write_datatrove(tmp_path / "d", DOCUMENTS)
    write_llm_c(tmp_path / "l.bin", [1, 2, 3])
    np.save(tmp_path / "n.npy", np.arange(5, dtype="uint16"))
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size + change)
    with pytest.raises(hr.DataError, match=name):
        hr.read_tokens(tmp_path)


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.zeros(3), "does not hold integers"),
        (np.zeros(3, bool), "does not hold integers"),
        (np.zeros(3, [("shape", "u2")]), "does not hold integers"),
        (np.zeros((1, 1, 1), int), "3 dimensions"),
        (np.array(1), "0 dimensions"),
    ],
)
def test_other_numpy_arrays_are_refused(tmp_path, array, reason):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(hr.DataError, match=rf"a\.npy.*{reason}"):
        hr.read_tokens(tmp_path)


@pytest.mark.parametrize(
    ("write", "reason"),
    [
        (lambda file: file.write(gzip.compress(bytes(64))), "compressed with gzip"),
        (lambda file: file.write(lzma.compress(bytes(64))), "compressed with xz"),
        (lambda file: file.write(pa.compress(bytes(64), "zstd")), "compressed with zstd"),
        (lambda file: np.savez(file, np.arange(9)), "a ZIP archive"),
        (lambda file: torch.save(torch.arange(9), file), "a ZIP archive"),
        (lambda file: pq.write_table(pa.table({"n": [1]}), file), "a Parquet file"),
        (lambda file: pa.ipc.new_file(file, pa.schema({"n": "int8"})).close(), "an Arrow file"),
        (lambda file: file.write(b"\x89HDF\r\n\x1a\n"), "an HDF5 file"),
        (lambda file: file.write(megatron_index([3], "uint8")), "an index of Megatron"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1\n"), "a Git LFS"),
    ],
)
def test_a_file_of_another_format_is_not_read_as_bare_tokens(tmp_path, write, reason):
    with open(tmp_path / "a.bin", "wb") as file:
        write(file)
    for dtype in None, "uint8":
        with pytest.raises(hr.DataError, match=rf"a\.bin: it is {reason}"):
            hr.read_tokens(tmp_path, dtype=dtype)


def test_a_web_page_is_read_only_as_tokens_of_one_byte(tmp_path):
    (tmp_path / "a.bin").write_bytes(page := b"<!DOCTYPE html>\n")
    assert hr.read_tokens(tmp_path, dtype="uint8")[0]["input_ids"].tolist() == list(page)
    with pytest.raises(hr.DataError, match=r"a\.bin: it is a web page"):
        hr.read_tokens(tmp_path, dtype="uint16")


@pytest.mark.parametrize("name", ["label_mask.npy", "labels_mask_part_0000.npy", "a.loss_mask.bin"])
def test_a_mask_beside_the_tokens_is_read_only_if_it_is_named(tmp_path, name):
    tokens = write_bare(tmp_path / "token_ids.npy", [[5, 6]], "uint8")
    mask = write_bare(tmp_path / name, [[0, 1]], "bool")
    for path in tmp_path, tmp_path / "*":
        with pytest.raises(hr.DataError, match=f"{name} does not hold tokens"):
            hr.read_tokens(path, dtype="uint8")
    check([[5, 6]], tmp_path / "token*", dtype="uint8")
    check([[5, 6], [0, 1]], [tokens, mask], dtype="uint8")


@pytest.mark.parametrize(
    ("write", "suffix", "index"),
    [(write_megatron, ".bin", ".idx"), (write_datatrove, ".ds", ".ds.index")],
)
def test_a_shard_that_has_lost_its_index_is_refused(tmp_path, write, suffix, index):
    for number in 9, 10:
        write(tmp_path / f"web_{number}", [[1], [2]])
    write_bare(tmp_path / f"other{suffix}", [[3]])
    check([[3], [1], [2], [1], [2]], tmp_path, dtype="uint16")
    os.remove(tmp_path / f"web_10{index}")
    with pytest.raises(hr.DataError, match=f"web_10{index} is missing, although web_9"):
        hr.read_tokens(tmp_path, dtype="uint16")
    check([[1], [2], [1, 2]], [tmp_path / f"web_{n}{suffix}" for n in (9, 10)], dtype="uint16")


def test_arguments_that_contradict_the_files_are_refused(tmp_path):
    np.save(tmp_path / "n.npy", np.arange(4, dtype="uint16"))
    paths = [
        write_megatron(tmp_path / "m", DOCUMENTS),
        write_datatrove(tmp_path / "d", DOCUMENTS),
        write_llm_c(tmp_path / "l.bin", [1, 2]),
        tmp_path / "n.npy",
    ]
    for path in paths:
        with pytest.raises(hr.DataError, match="are uint16, but the dtype uint32 was given"):
            hr.read_tokens(path, dtype="uint32")
        with pytest.raises(hr.DataError, match="none of them can be the eos 70000"):
            hr.read_tokens(path, eos=70_000)
    with pytest.raises(hr.DataError, match="6 bytes are not a whole number of uint32"):
        hr.read_tokens(write_bare(tmp_path / "b.bin", [[1, 2, 3]]), dtype="uint32")
    with pytest.raises(TypeError, match="integers"):
        hr.read_tokens(tmp_path / "b.bin", dtype="float16")
    with pytest.raises(ValueError, match="big-endian"):
        hr.read_tokens(tmp_path / "b.bin", dtype=">u2")
    with pytest.raises(TypeError, match="eos"):
        hr.read_tokens(paths[0], eos="</s>")


def test_missing_and_remote_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nothing"):
        hr.read_tokens(tmp_path / "nothing")
    with pytest.raises(ValueError, match=r"http://127\.0\.0\.1:1/a\.bin must be copied"):
        hr.read_tokens("http://127.0.0.1:1/a.bin")
    write_megatron(tmp_path / "a", DOCUMENTS)
    write_megatron(tmp_path / "b", DOCUMENTS)
    (tmp_path / "b.bin").unlink()
    for path in tmp_path, tmp_path / "b":
        with pytest.raises(hr.DataError, match=r"b\.bin is missing"):
            hr.read_tokens(path)


@pytest.mark.parametrize(
    ("name", "at", "form", "value"),
    [
        ("a.idx", 34 + 4 * 9000, "i", 4),
        ("a.idx", 34 + 4 * MANY + 8 * 9000, "q", 9000 * 6 + 2),
        ("a.idx", 34 + 4 * MANY + 8 * 9000, "q", -(2**63)),
        ("a.idx", 34 + 4 * MANY + 8 * 9000, "q", 2**63 - 1),
        ("a.idx", 34 + 12 * MANY + 8 * 9000, "q", 9005),
        ("a.idx", 34 + 12 * MANY + 8 * 9000, "q", -1),
        ("a.ds.index", 8 * 9000, "q", 17),
        ("a.ds.index", 8 * 9000, "q", 2**62),
    ],
)
def test_damage_in_a_large_index_is_refused_when_it_is_reached(tmp_path, name, at, form, value):
    write = write_megatron if name == "a.idx" else write_datatrove
    write(tmp_path / "a", [[1, 2, 3]] * MANY)
    spoil(tmp_path / name, at, form, value)
    table = hr.read_tokens(tmp_path)
    assert table.pack(6)[0]["position_ids"].tolist() == [0, 1, 2, 0, 1, 2]
    for each in table, table.pack(6), table.pack(3000):
        with pytest.raises(hr.DataError, match=f"{name} is damaged"):
            list(hr.Loader(each, 4096, num_workers=0))
    with pytest.raises(hr.DataError, match=f"{name} is damaged"):
        table.pack(6, split=False)


@pytest.mark.parametrize("name", ["a.bin", "a.idx"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_file_that_is_truncated_while_mapped_is_an_error(tmp_path, name, is_deleted):
    table = hr.read_tokens(write_megatron(tmp_path / "a", [[1, 2, 3]] * MANY))
    rows = table.pack(8)
    with (tmp_path / name).open("r+b") as file:
        if is_deleted:  # so that only the failed read shows it
            (tmp_path / name).unlink()
        file.truncate(0)
    for each in rows, table:
        with pytest.raises(hr.DataError, match=f"{name}(: it was truncated| has changed)"):
            each[-1]


def test_a_replaced_file_stays_whole_and_its_pickle_is_refused(tmp_path):
    rows = hr.read_tokens(write_megatron(tmp_path / "a", DOCUMENTS)).pack(4)
    before, saved = rows_of(rows), pickle.dumps(rows)
    assert rows_of(pickle.loads(saved)) == before
    (tmp_path / "new").write_bytes(megatron_index([7, 7], "uint16"))
    (tmp_path / "new").replace(tmp_path / "a.idx")
    assert rows_of(rows) == before
    with pytest.raises(hr.DataError, match=r"a\.idx has changed"):
        pickle.loads(saved)[0]


@pytest.fixture
def huge(tmp_path):
    """A sparse file of 2^36 tokens."""
    with (tmp_path / "huge.bin").open("wb") as file:
        file.seek(2**37 - 8)
        file.write(np.array([1, EOS, 2, 3], "uint16").tobytes())
    yield tmp_path / "huge.bin"
    (tmp_path / "huge.bin").unlink()


def test_a_huge_file_is_packed_without_a_scan(huge):
    rows = hr.read_tokens(huge, dtype="uint16", eos=EOS).pack(2048)
    assert len(rows) == 2**25
    assert rows[-1]["position_ids"][-4:].tolist() == [2044, 2045, 0, 1]
    assert len(pickle.dumps(rows)) < 1 << 20
    assert next(iter(hr.Loader(rows[5:], 4, shuffle=True)))["labels"].shape == (4, 2048)


@pytest.mark.parametrize("length", [7, 2048, 40_000])
@pytest.mark.parametrize("shift", [False, True])
def test_a_large_file_gives_the_rows_of_a_small_one(tmp_path, length, shift):
    tokens = np.random.default_rng(0).integers(0, 200, 100_000, "uint16")
    for name in "small.bin", "large.bin":
        tokens.tofile(tmp_path / name)
    os.truncate(tmp_path / "large.bin", 2 << 30)
    small, large = (
        hr.read_tokens(tmp_path / name, dtype="uint16", eos=9).pack(length, shift=shift)
        for name in ("small.bin", "large.bin")
    )
    rows = len(small) - 1
    loaders = (hr.Loader(table[:rows], 512, shuffle=True, seed=0) for table in (small, large))
    for expected, batch in zip(*loaders, strict=True):
        np.testing.assert_equal(batch, expected)
    assert large[-1]["input_ids"].max() == 0
    os.truncate(tmp_path / "large.bin", 100)
    with pytest.raises(hr.DataError, match=r"large\.bin"):
        large[1]


def test_only_some_large_files_stay_open_and_only_with_their_table(tmp_path):
    for number in range(100):
        (tmp_path / f"{number}.bin").write_bytes(bytes([number]))
        os.truncate(tmp_path / f"{number}.bin", 64 << 20)
    before = len(os.listdir("/proc/self/fd"))
    rows = hr.read_tokens([tmp_path / f"{n}.bin" for n in range(100)], dtype="uint16").pack(1024)
    assert [row["input_ids"][0] for row in rows[:: 1 << 15]] == list(range(100))
    assert len(os.listdir("/proc/self/fd")) <= before + 64
    del rows
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("eos", [None, EOS])
def test_a_signal_ends_a_scan_or_a_plan(huge, eos):
    def interrupt(*_):
        raise KeyboardInterrupt

    table = hr.read_tokens(huge, dtype="uint16", eos=eos)
    earlier = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            len(table.pack(1024, split=False))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def test_a_huge_file_is_shown_without_a_scan(huge):
    assert "have not been counted" in repr(hr.read_tokens(huge, dtype="uint16", eos=EOS))
