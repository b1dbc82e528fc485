"""Writers of token files, and packing in plain Python, as a reference."""

import struct

import numpy as np

IGNORED = -100
MEGATRON_CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "uint16": 8}


def joined(documents, dtype):
    return np.array([token for document in documents for token in document], dtype)


def megatron_index(lengths, dtype, bounds=None):
    lengths = np.asarray(lengths, np.int64)
    bounds = np.arange(len(lengths) + 1) if bounds is None else np.array(bounds, np.int64)
    starts = (np.cumsum(lengths) - lengths) * np.dtype(dtype).itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, MEGATRON_CODES[dtype], len(lengths), len(bounds))
    return header + lengths.astype(np.int32).tobytes() + starts.tobytes() + bounds.tobytes()


def write_megatron(path, sequences, dtype="uint16", bounds=None):
    joined(sequences, dtype).tofile(f"{path}.bin")
    with open(f"{path}.idx", "wb") as file:
        file.write(megatron_index(list(map(len, sequences)), dtype, bounds))
    return path


def write_datatrove(path, documents, dtype="uint16"):
    tokens = joined(documents, dtype)
    tokens.tofile(f"{path}.ds")
    np.cumsum(list(map(len, documents)), dtype=np.uint64).tofile(f"{path}.ds.index")
    with open(f"{path}.ds.metadata", "w") as file:
        file.write(f"gpt2|{tokens.itemsize}\n{tokens.size}\n{tokens.size} T")
    return f"{path}.ds"


def write_llm_c(path, tokens, dtype="uint16"):
    header = np.zeros(256, np.int32)
    header[:3] = *((20240520, 1) if dtype == "uint16" else (20240801, 7)), len(tokens)
    path.write_bytes(header.tobytes() + np.array(tokens, dtype).tobytes())
    return path


def write_bare(path, documents, dtype="uint16"):
    joined(documents, dtype).tofile(path)
    return path


def documents_of(table):
    return [row["input_ids"].tolist() for row in table.__getitems__(range(len(table)))]


def rows_of(table):
    rows = table.__getitems__(range(len(table)))
    return [{name: values.tolist() for name, values in row.items()} for row in rows]


def _cut(lengths, length):
    """Rows of pieces, each a document, a start and an end."""
    rows, room = [], 0
    for document, size in enumerate(lengths):
        start = 0
        while start < size:
            if room == 0:
                rows.append([])
                room = length
            end = min(size, start + room)
            rows[-1].append((document, start, end))
            room, start = room - (end - start), end
    return rows


def _best_fit(lengths, length):
    """Among rows with the same room, the one that got a piece last takes the next."""
    pieces = [
        (document, start, min(size, start + length))
        for document, size in enumerate(lengths)
        for start in range(0, size, length)
    ]
    rows = []
    for piece in sorted(pieces, key=lambda piece: piece[1] - piece[2]):
        rooms = [length - sum(end - start for _, start, end in row) for row in rows]
        fits = [(room, -n) for n, room in enumerate(rooms) if room >= piece[2] - piece[1]]
        rows.append([*(rows.pop(-min(fits)[1]) if fits else []), piece])
    return sorted(rows)


def packed(columns, length, *, split=True, shift=False, pad=0, flatten=False):
    """The rows that `pack` should give. `columns` has a list of documents for each name."""
    ids = [each or [] for each in columns["input_ids"]]
    labels = columns.get("labels", ids)
    others = [name for name in columns if name not in ("input_ids", "labels")]
    rows = []
    for pieces in (_cut if split else _best_fit)(list(map(len, ids)), length):
        row = {name: [] for name in ["input_ids", "labels", "position_ids", *others]}
        for document, start, end in pieces:
            own = labels[document]
            row["labels"] += (
                [*own, IGNORED][start + 1 : end + 1] if shift else [IGNORED, *own[start + 1 : end]]
            )
            row["position_ids"] += range(end - start)
            for name in "input_ids", *others:
                step = shift and name.startswith("loss_")
                row[name] += [*columns[name][document], 0][start + step : end + step]
        room = 0 if flatten else length - len(row["input_ids"])
        padding = {"input_ids": pad, "labels": IGNORED}
        rows.append({name: row[name] + [padding.get(name, 0)] * room for name in row})
    return rows
