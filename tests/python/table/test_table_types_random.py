"""Arrow is read exactly: random types, nested, sliced at every level, in chunks, with nulls."""

import decimal

import numpy as np
import pyarrow as pa
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import headrace as hr
from support import assert_same

QUICK = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
FILL = 7

INTEGERS = [pa.type_for_alias(f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [pa.float16(), pa.float32(), pa.float64()]
DECIMALS = [pa.decimal32(9, 2), pa.decimal64(15, 0), pa.decimal128(38, 9), pa.decimal256(60, -2)]
TIMES = {
    pa.date32(): "M8[D]",
    pa.date64(): "M8[ms]",
    pa.time32("s"): "m8[s]",
    pa.time32("ms"): "m8[ms]",
    pa.time64("us"): "m8[us]",
    pa.time64("ns"): "m8[ns]",
    pa.timestamp("s"): "M8[s]",
    pa.timestamp("ns", "UTC"): "M8[ns]",
    pa.duration("ms"): "m8[ms]",
}
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BYTES = [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3), pa.binary(0)]
LEAVES = [*INTEGERS, *FLOATS, *DECIMALS, *TIMES, *TEXTS, *BYTES, pa.bool_(), pa.null(), pa.uuid()]
# Before 21, pyarrow exports an extension type of views without their text.
NEVER_WRAPPED = [pa.string_view(), pa.binary_view()] if int(pa.__version__[:2]) < 21 else []
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]


@st.composite
def kinds_of(draw, depth=3, may_wrap=True):
    """Dictionaries and extensions do not wrap each other directly."""
    form = draw(st.integers(0, 7 if may_wrap else 5)) if depth else 0
    if form < 2:
        return draw(st.sampled_from(LEAVES if may_wrap else LEAVES[:-1]))
    inner = draw(kinds_of(depth - 1, may_wrap=form < 6))
    match form:
        case 2:
            return draw(st.sampled_from(LISTS))(inner)
        case 3:
            return pa.list_(inner, draw(st.integers(0, 3)))
        case 4:
            others = draw(st.lists(kinds_of(depth - 1), max_size=2))
            return pa.struct(zip("abc", [inner, *others], strict=False))
        case 5:
            return pa.map_(draw(st.sampled_from([pa.string(), pa.int16()])), inner)
        case 6:
            return pa.dictionary(draw(st.sampled_from(INTEGERS)), inner)
    return inner if inner in NEVER_WRAPPED else pa.opaque(inner, "thing", "tests")


KINDS = kinds_of()
SEEDS = st.integers(0, 2**32)


def unaligned(values):
    return pa.py_buffer(b"\0" + values.tobytes()).slice(1)


def bitmap(bools):
    return pa.py_buffer(np.packbits(bools, bitorder="little"))


def random_numbers(kind, count, rng):
    if pa.types.is_floating(kind):
        return rng.integers(-999, 999, count).astype(kind.to_pandas_dtype()) / 8
    if kind in TIMES:
        step = {pa.date64(): 86_400_000, pa.time64("ns"): 1000, pa.timestamp("ns", "UTC"): 1000}
        return (rng.integers(0, 80_000, count) * step.get(kind, 1)).astype(f"int{kind.bit_width}")
    return np.frombuffer(rng.bytes(count * kind.bit_width // 8), np.uint8)


def random_objects(kind, count, rng):
    if pa.types.is_decimal(kind):
        return [decimal.Decimal(int(n)).scaleb(-kind.scale) for n in rng.integers(-1e8, 1e8, count)]
    texts = ["".join(rng.choice(list("ab\0é€😀"), size)) for size in rng.integers(0, 12, count)]
    return texts if kind in TEXTS else [text.encode() for text in texts]


def random_lists(kind, count, valid, rng):
    if pa.types.is_fixed_size_list(kind):
        buffers, needed = [], count * kind.list_size
    else:
        is_large = pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind)
        width = np.int64 if is_large else np.int32
        if isinstance(kind, pa.ListViewType | pa.LargeListViewType):
            parts, needed = [rng.integers(0, 6, count), rng.integers(0, 4, count)], 8
        else:
            parts = [np.cumsum(rng.integers(0, 4, count + 1))]
            needed = int(parts[0][-1]) + 1
        buffers = [unaligned(part.astype(width)) for part in parts]
    child = random_array(kind.field(0).type, needed, rng, nulls=kind.field(0).nullable)
    return pa.Array.from_buffers(kind, count, [valid, *buffers], children=[child])


def random_array(kind, count, rng, nulls=True):
    """A slice of a longer one, as all of its parts are; there is data beneath its nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, random_array(kind.storage_type, count, rng))
    start = int(rng.choice([0, 1, 3, 9]))
    total = start + count + int(rng.integers(2))
    is_valid = rng.random(total) >= (rng.choice([0, 0.3]) if nulls else 0)
    valid = None if is_valid.all() else bitmap(is_valid)
    if pa.types.is_null(kind):
        whole = pa.nulls(total)
    elif pa.types.is_dictionary(kind):
        indices = pa.array(rng.integers(0, 4, total), kind.index_type, mask=~is_valid)
        whole = pa.DictionaryArray.from_arrays(indices, random_array(kind.value_type, 4, rng))
    elif pa.types.is_struct(kind):
        members = [random_array(each.type, total, rng, each.nullable) for each in kind]
        whole = pa.Array.from_buffers(kind, total, [valid], children=members)
    elif kind.num_fields:
        whole = random_lists(kind, total, valid, rng)
    elif pa.types.is_boolean(kind):
        whole = pa.Array.from_buffers(kind, total, [valid, bitmap(rng.random(total) < 0.5)])
    elif pa.types.is_decimal(kind) or kind in TEXTS or kind in BYTES[:3]:
        whole = pa.array(random_objects(kind, total, rng), kind, mask=~is_valid)
    else:
        numbers = unaligned(random_numbers(kind, total, rng))
        whole = pa.Array.from_buffers(kind, total, [valid, numbers])
    return whole.slice(start, count)


def random_table(kinds, rng):
    """Each column has chunks of its own, and the positions repeat."""
    count = int(rng.integers(1, 14))
    columns = {}
    for number, kind in enumerate(kinds):
        sizes = np.diff([0, *np.sort(rng.integers(0, count + 1, rng.integers(3))), count])
        chunks = [random_array(kind, int(size), rng) for size in sizes]
        columns[f"c{number}"] = pa.chunked_array(chunks, kind)
    data = pa.table(columns)
    data.validate(full=True)
    return data, rng.integers(0, count, rng.integers(1, 12))


def storage_of(kind):
    while isinstance(kind, pa.DictionaryType | pa.BaseExtensionType):
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind.storage_type
    return kind


def value_of(scalar):
    """What pyarrow reads, with times as their counts, decimals as floats and maps as structs."""
    if scalar is None or not scalar.is_valid:
        return None
    kind = scalar.type
    if isinstance(kind, pa.DictionaryType | pa.BaseExtensionType):
        return value_of(scalar.value)
    if pa.types.is_struct(kind):
        return {name: value_of(member) for name, member in scalar.items()}
    if kind.num_fields:
        return [value_of(element) for element in scalar.values]
    if kind in TIMES:
        return scalar.value
    return float(scalar.as_py()) if pa.types.is_decimal(kind) else scalar.as_py()


def leaves(kind, path, is_dictionary=False):
    """The path and type of each, and whether it is a dictionary's value."""
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaves(kind.storage_type, path, is_dictionary)
    elif pa.types.is_dictionary(kind):
        yield from leaves(kind.value_type, path, True)
    elif pa.types.is_struct(kind):
        for member in kind:
            yield from leaves(member.type, f"{path}.{member.name}")
    elif kind.num_fields:
        yield from leaves(kind.field(0).type, path)
    else:
        yield path, kind, is_dictionary


def all_leaves(data):
    return [leaf for column in data.schema for leaf in leaves(column.type, column.name)]


def fill_for(kind):
    if pa.types.is_boolean(kind):
        return True
    return FILL if kind in (*INTEGERS, *TIMES, pa.decimal64(15, 0)) else None


def expected(value, kind, path, leaf):
    """A null struct or fixed-size list has parts, which are null."""
    kind = storage_of(kind)
    if pa.types.is_struct(kind):
        return {
            each.name: expected(value and value[each.name], each.type, f"{path}.{each.name}", leaf)
            for each in kind
        }
    if not kind.num_fields:
        return leaf(value, kind, path)
    if value is None and pa.types.is_fixed_size_list(kind):
        value = [None] * kind.list_size
    return value and [expected(each, kind.field(0).type, path, leaf) for each in value]


def rows_of(column, kind, leaf):
    """A batch's column as a list of plain values."""
    kind = storage_of(kind)
    if pa.types.is_struct(kind):
        members = [rows_of(column[each.name], each.type, leaf) for each in kind]
        return [dict(zip(column, row, strict=True)) for row in zip(*members, strict=True)]
    if kind.num_fields:
        return [None if row is None else rows_of(row, kind.field(0).type, leaf) for row in column]
    return leaf(column, kind)


def one_batch(table, positions, output):
    with hr.Loader(table.take(positions), len(positions), num_workers=0, output=output) as loader:
        (batch,) = loader
    return batch


def assert_rows(batch, data, positions, read, leaf):
    assert list(batch) == data.column_names
    for name, column in zip(data.column_names, data.columns, strict=True):
        wanted = [expected(value_of(column[i]), column.type, name, leaf) for i in positions]
        assert rows_of(batch[name], column.type, read) == wanted


def check_values(kinds, seed, output):
    data, positions = random_table(kinds, np.random.default_rng(seed))
    fields = {path: hr.Values(fill=fill_for(kind)) for path, kind, _ in all_leaves(data)}
    batch = one_batch(hr.from_arrow(data).with_fields(**fields), positions, output)

    def read(values, kind):
        if kind in TEXTS or kind in BYTES or kind in (pa.null(), pa.binary(16)):
            assert type(values) is list
            return values
        assert type(values) is (torch.Tensor if output == "torch" else np.ndarray)
        values = np.asarray(values)
        if kind in TIMES:
            assert values.dtype == ("int64" if output == "torch" else TIMES[kind])
            return values.view(np.int64).tolist()
        if kind in DECIMALS:
            assert values.dtype == (np.float64 if kind.scale else np.int64)
        else:
            assert values.dtype == kind.to_pandas_dtype()
        return [None if value != value else value for value in values.tolist()]

    assert_rows(batch, data, positions, read, lambda v, kind, _: fill_for(kind) if v is None else v)


def check_arrow(kinds, seed):
    data, positions = random_table(kinds, np.random.default_rng(seed))
    fields = {path: hr.Values() for path, _, _ in all_leaves(data)}
    batch = one_batch(hr.from_arrow(data).with_fields(**fields), positions, "arrow")
    batch.validate(full=True)
    assert batch.schema.names == data.column_names
    for ours, theirs in zip(batch.columns, data.columns, strict=True):
        assert [value_of(each) for each in ours] == [value_of(theirs[i]) for i in positions]


def test_every_type_comes_alone_and_in_every_kind_of_list():
    for seed, wrap in enumerate([lambda kind: kind, *LISTS, lambda kind: pa.list_(kind, 2)]):
        kinds = [wrap(kind) for kind in LEAVES]
        check_values(kinds, seed, "numpy")
        check_values(kinds, seed, "torch")
        check_arrow(kinds, seed)


@settings(QUICK, max_examples=250)
@given(st.lists(KINDS, min_size=1, max_size=3), SEEDS, st.sampled_from(["numpy", "torch"]))
def test_a_batch_has_the_values_that_pyarrow_reads(kinds, seed, output):
    check_values(kinds, seed, output)


@settings(QUICK, max_examples=200)
@given(
    # to_pylist ignores the offset of a map's entries.
    st.lists(KINDS.filter(lambda kind: "map" not in str(kind)), max_size=3),
    st.sampled_from([*LISTS, lambda kind: pa.list_(kind, 2)]),
    SEEDS,
    st.sampled_from(["numpy", "torch"]),
)
def test_a_list_of_structs_is_what_to_pylist_gives(kinds, make, seed, output):
    kind = make(pa.struct(zip("abc", kinds, strict=False)))
    data, positions = random_table([kind], np.random.default_rng(seed))
    rows = data["c0"].to_pylist()
    assert one_batch(hr.from_arrow(data), positions, output) == {"c0": [rows[i] for i in positions]}


@settings(QUICK, max_examples=200)
@given(st.lists(KINDS, min_size=1, max_size=3), SEEDS)
def test_an_arrow_batch_is_valid_and_keeps_every_null(kinds, seed):
    check_arrow(kinds, seed)


@settings(QUICK, max_examples=200)
@given(st.lists(KINDS, min_size=1, max_size=3), SEEDS)
def test_codes_stand_for_the_values_that_pyarrow_reads(kinds, seed):
    data, positions = random_table(kinds, np.random.default_rng(seed))
    fields = {path: hr.Codes() for path, _, coded in all_leaves(data) if "." in path or not coded}
    table = hr.from_arrow(data).with_fields(**fields)
    known = {}
    for path, kind, is_coded in all_leaves(data):
        known[path] = [value_of(each) for each in pa.array(table.categories(path), kind)]
        assert len(set(known[path])) == len(known[path])
        assert is_coded or known[path] == sorted(known[path])

    def code(value, _, path):
        return -1 if value is None else known[path].index(value)

    batch = one_batch(table, positions, "numpy")
    assert_rows(batch, data, positions, lambda codes, _: codes.tolist(), code)


@settings(QUICK, max_examples=150)
@given(KINDS, st.booleans(), SEEDS)
@example(pa.list_(pa.list_(pa.list_(pa.int8(), 1), 3)), False, 0)
@example(pa.list_(pa.null()), True, 0)
def test_taken_rows_stream_back_with_their_own_types(kind, has_views, seed):
    kinds = [pa.list_(pa.struct({"a": kind, "b": pa.string_view()})) if has_views else kind]
    data, positions = random_table(kinds, np.random.default_rng(seed))
    if "dictionary" in str(data.schema):
        positions.sort()  # pyarrow cannot join every two dictionaries
    back = pa.table(hr.from_arrow(data).take(positions))
    assert back.schema == data.schema
    for ours, theirs in zip(back.columns, data.columns, strict=True):
        assert [value_of(each) for each in ours] == [value_of(theirs[i]) for i in positions]


@settings(QUICK, max_examples=100)
@given(
    st.sampled_from([*LISTS, lambda kind: pa.list_(kind, 3)]),
    st.sampled_from(["left", "right"]),
    st.integers(1, 4),
    st.none() | st.integers(1, 3),
    SEEDS,
)
def test_lists_are_padded_as_by_hand(make, side, multiple_of, max_length, seed):
    data, positions = random_table([make(pa.float32())], np.random.default_rng(seed))
    pad = hr.Pad(-0.3125, side=side, multiple_of=multiple_of, max_length=max_length, mask="mask")
    table = hr.from_arrow(data).with_fields(c0=pad)
    rows = [(data["c0"][i].as_py() or [])[:max_length] for i in positions]
    width = -(-max(map(len, rows)) // multiple_of) * multiple_of

    def padded(row, value):
        rest = [value] * (width - len(row))
        return rest + row if side == "left" else row + rest

    wanted = {
        "c0": [padded(row, pad.value) for row in rows],
        "mask": [padded([True] * len(row), False) for row in rows],
    }
    exported = one_batch(table, positions, "arrow")
    exported.validate(full=True)
    assert exported.to_pydict() == wanted
    batch = one_batch(table, positions, "numpy")
    for name, dtype in [("c0", np.float32), ("mask", bool)]:
        assert_same(batch[name], np.array(wanted[name], dtype))
