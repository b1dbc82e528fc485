"""From a table's schema and fields to what the C library is told of each column."""

import collections
import contextlib
import datetime
import functools
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace import _core
from headrace._errors import DataError
from headrace._fields import dtypes
from headrace._fields.classes import (
    Codes,
    Dense,
    Field,
    Json,
    Pad,
    Sparse,
    SparseRows,
    Stack,
    Values,
)
from headrace._fields.image import Image
from headrace._table import arrays, categories, codes, images, objects, sparse
from headrace._table.storage import Path, Storage

CODES, DECODE, PAD_LEFT, SPARSE, LOG1P, AS_STORED = 1, 2, 4, 8, 16, 32  # enum hr_field_flags

Finisher = Callable[[Any], Any]

NOT_ONE_TYPE = "it holds JSON values of more than one type; use map to make a column of one type"


class Options(NamedTuple):
    """As hr_field_options."""

    path: str
    flags: int = 0
    type: int = 0
    fill: bytes | None = None
    padding: bytes | None = None
    multiple_of: int = 0
    max_length: int = 0
    mask: str | None = None
    category_bytes: bytes | None = None
    category_offsets: bytes | None = None
    category_codes: bytes | None = None
    unknown: int | None = None
    width: int = 0
    normalize: float = 0
    image: tuple[Any, ...] | None = None
    stack: tuple[str, ...] | None = None


class Leaf(NamedTuple):
    """A column, or a member of a struct, with the type of the values within any lists."""

    path: Path
    kind: pa.DataType
    is_dictionary: bool
    layers: tuple[pa.DataType, ...]  # from its own type inwards

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def is_json(self) -> bool:
        return objects.holds_json(self.layers)


def leaves_of(kind: pa.DataType, path: Path, whole: Container[str] = ()) -> Iterator[Leaf]:
    """Those that are named in `whole` are not taken apart."""
    layers = tuple(categories.layers(kind))
    if sparse.width_of(kind) or ".".join(path) in whole:
        yield Leaf(path, kind, False, layers)
    elif pa.types.is_struct(layers[-1]) and len(path) < _core.MAX_NESTING:
        for member in layers[-1]:
            yield from leaves_of(member.type, (*path, member.name), whole)
    else:
        yield Leaf(path, *categories.leaf_type(kind, ()), layers)


def all_leaves(schema: pa.Schema, whole: Container[str] = ()) -> list[Leaf]:
    return [leaf for column in schema for leaf in leaves_of(column.type, (column.name,), whole)]


def _prefixes(path: Path) -> list[str]:
    """The names of the column, and of each member on the way."""
    return [".".join(path[:depth]) for depth in range(1, len(path) + 1)]


def names_in(schema: pa.Schema) -> set[str]:
    """Of the columns, and of their members at any depth."""
    return {*schema.names, *(name for leaf in all_leaves(schema) for name in _prefixes(leaf.path))}


def _time_type(kind: pa.DataType) -> np.dtype[Any] | None:
    if pa.types.is_date(kind):
        return np.dtype("M8[D]" if pa.types.is_date32(kind) else "M8[ms]")
    if pa.types.is_timestamp(kind):
        return np.dtype(f"M8[{kind.unit}]")
    is_span = pa.types.is_duration(kind) or pa.types.is_time(kind)
    return np.dtype(f"m8[{kind.unit}]") if is_span else None


def _number_type(kind: pa.DataType) -> str | None:
    """The name of what a value reads as, if that is a number."""
    if pa.types.is_decimal(kind):
        return "float64" if kind.scale else "int64"
    if _time_type(kind):
        return f"int{kind.bit_width}"
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()).name if is_plain else None


def _as_keys(values: pa.Array) -> tuple[bytes, bytes]:
    """The bytes of all, and the offset of each."""
    kind = values.type
    if pa.types.is_null(kind) or len(values) == 0:
        return b"", bytes(8)
    if pa.types.is_boolean(kind):
        values = values.cast(pa.uint8())
    if _number_type(kind):
        values = values.view(pa.binary(values.type.bit_width // 8))
    _, offsets, data = pa.concat_arrays([values.cast(pa.large_binary())]).buffers()
    return data.to_pybytes() if data else b"", offsets.to_pybytes()[: 8 * (len(values) + 1)]


def _with_categories(options: Options, encoding: codes.Encoding) -> Options:
    keys, offsets = _as_keys(encoding.values)
    numbers = None if encoding.codes is None else np.array(encoding.codes, np.int64).tobytes()
    return options._replace(
        flags=options.flags | CODES,
        category_bytes=keys,
        category_offsets=offsets,
        category_codes=numbers,
        unknown=encoding.unknown,
    )


def _ticks(value: Any, kind: pa.DataType) -> int:
    """A time as the column counts it."""
    try:
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return int(pa.scalar(value, kind).value)
        stored = np.array(value, _time_type(kind))
        given = (
            stored if isinstance(value, int | np.integer) else np.array(value, stored.dtype.char)
        )
        if not np.isnat(given) and stored.astype(given.dtype) != given:
            raise OverflowError  # NumPy wraps around in silence
        return int(stored.astype(np.int64))
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        raise DataError(f"cannot pad or fill {kind} with {value!r}") from None


def _bytes_of(value: Any, name: str, times: pa.DataType | None) -> bytes:
    if times is not None:
        value = _ticks(value, times)
    if not np.isscalar(value):
        raise DataError(f"cannot pad or fill {name} with {value!r}, which is not one number")
    return dtypes.value_as(value, *dtypes.code_of(name))


def _tensor_in(leaf: Leaf, field: Field | None) -> pa.FixedShapeTensorType | None:
    """The type of its innermost lists, if they are tensors and are not the ones to be padded."""
    lists = [at for at, kind in enumerate(leaf.layers) if arrays.is_list(kind)]
    kind = leaf.layers[lists[-1] - 1] if len(lists) > isinstance(field, Pad) else None
    return kind if isinstance(kind, pa.FixedShapeTensorType) else None


def _shape_tensors(kind: pa.FixedShapeTensorType, inner: Finisher | None, flat: Any) -> Any:
    shaped = (inner(flat) if inner else flat).reshape((*flat.shape[:-1], *kind.shape))
    if kind.permutation is None:
        return shaped
    outer = flat.ndim - 1
    axes = (*range(outer), *(outer + axis for axis in kind.permutation))
    return shaped.transpose(axes) if isinstance(shaped, np.ndarray) else shaped.permute(axes)


def codes_in(field: Field | None) -> Codes | None:
    inner = field.of if isinstance(field, Pad) else field
    return inner if isinstance(inner, Codes) else None


def _type_named(name: str, output: str) -> int:
    if name not in _core.TYPES or (name == "bfloat16" and output != "torch"):
        advice = "; it needs a loader's own collation, with output='torch'" * (name == "bfloat16")
        raise DataError(f"a table cannot give {name} with output={output!r}{advice}")
    return _core.TYPES[name]


def _describe_sparse(leaf: Leaf, field: Field, output: str) -> tuple[Options, Finisher | None]:
    width, is_sparse = sparse.width_of(leaf.kind), isinstance(field, Sparse)
    if not width:
        raise DataError(f"it holds {leaf.layers[0]}, and no sparse rows")
    if not isinstance(field, SparseRows):
        raise DataError("it holds sparse rows, whose fields are Dense and Sparse")
    name = dtypes.name_of(field.dtype)
    if is_sparse and output == "numpy" and name == "float16":
        raise DataError("SciPy's matrices cannot hold float16")
    options = Options(
        leaf.name,
        flags=SPARSE * is_sparse | LOG1P * field.log1p,
        type=_type_named(name, output),
        width=width,
        normalize=field.normalize or 0,
    )
    return options, functools.partial(sparse.as_matrix, width, output) if is_sparse else None


def _describe_images(leaf: Leaf, field: Image, output: str) -> tuple[Options, Finisher | None]:
    options = Options(leaf.name, image=images.describe(field, _type_named(field.dtype, output)))
    return options, field.finish if isinstance(field, images.Stacked) else None


def check_stack(schema: pa.Schema, field: Stack) -> None:
    for name in field.columns:
        kind = schema.field(name).type
        stored = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
        if _time_type(stored) or not (_number_type(stored) or pa.types.is_null(stored)):
            raise DataError(
                f"Stack takes numbers, bools and decimals, and {name!r} holds {kind}; "
                "leave it out, or use map to make numbers of it"
            )


def _describe_stack(name: str, field: Stack, schema: pa.Schema, output: str) -> Options:
    check_stack(schema, field)
    dtype = dtypes.name_of(field.dtype)
    number = _type_named(dtype, output)
    fill = None if field.fill is None else _bytes_of(field.fill, dtype, None)
    return Options(name, type=number, fill=fill, stack=tuple(field.columns))


def _changes_nothing(field: Field | None) -> bool:
    """Of JSON, which is parsed in any case."""
    if isinstance(field, Values):
        return field.dtype is None and field.fill is None
    return not isinstance(field, Codes | Pad)


def _describe(
    leaf: Leaf, field: Field | None, storage: Storage, output: str
) -> tuple[Options, Finisher | None]:
    if isinstance(field, Image):
        return _describe_images(leaf, field, output)
    if sparse.width_of(leaf.kind) or isinstance(field, SparseRows):
        return _describe_sparse(leaf, field or Dense(), output)
    if leaf.is_json:
        if not _changes_nothing(field):
            raise DataError(NOT_ONE_TYPE)
        field = Json()
    options, finisher, encoding = Options(leaf.name), None, None
    if leaf.is_dictionary and isinstance(field, Values | Json):
        options = options._replace(flags=DECODE)
    elif codes_in(field) or leaf.is_dictionary:
        encoding = codes.encoding(storage, leaf.path, leaf.kind, codes_in(field) or Codes())
        options = _with_categories(options, encoding)
    times = leaf.kind if _time_type(leaf.kind) and not encoding else None
    name = "int64" if encoding or pa.types.is_null(leaf.kind) else _number_type(leaf.kind)
    if isinstance(field, Values | Pad) and field.dtype is not None:
        name, times = dtypes.name_of(field.dtype), None
        options = options._replace(type=_type_named(name, output))
    elif times is not None and output != "arrow":
        name, options = "int64", options._replace(type=_core.TYPES["int64"])
        if output == "numpy":
            finisher = functools.partial(np.ndarray.view, dtype=_time_type(times))
    has_value = isinstance(field, Pad) or (isinstance(field, Values) and field.fill is not None)
    if has_value and name is None:
        raise DataError(f"it holds {leaf.kind}, and no numbers; make Codes of it")
    if isinstance(field, Values) and name and field.fill is not None:
        options = options._replace(fill=_bytes_of(field.fill, name, times))
    if name and encoding and encoding.null is not None:
        options = options._replace(fill=_bytes_of(encoding.null, name, None))
    if isinstance(field, Pad) and name:
        options = options._replace(
            flags=options.flags | (PAD_LEFT if field.side == "left" else 0),
            padding=_bytes_of(field.value, name, times),
            multiple_of=field.multiple_of,
            max_length=field.max_length or 0,
            mask=field.mask,
        )
    if isinstance(field, Json):
        if name is not None and not pa.types.is_null(leaf.kind):
            raise DataError(f"it holds {leaf.kind}, and no JSON text")
        return options, functools.partial(objects.parse_json, leaf.name)
    tensor = _tensor_in(leaf, field)
    if tensor is not None and name and (options.type or not pa.types.is_null(leaf.kind)):
        return options, functools.partial(_shape_tensors, tensor, finisher)
    return options, finisher


def field_of(leaf: Leaf, fields: Mapping[str, Field]) -> Field | None:
    """Its own; or the Values of a struct that it is in, if it holds numbers."""
    for depth in range(len(leaf.path), 0, -1):
        field = fields.get(".".join(leaf.path[:depth]))
        if field is not None and depth == len(leaf.path):
            return field
        if isinstance(field, Values) and _number_type(leaf.kind):
            return field
    return None


def _check_names(leaves: list[Leaf], names: set[str], fields: Mapping[str, Field]) -> None:
    if unfit := sorted(name for name in names if "\0" in name):
        raise DataError(f"column {unfit[0]!r} has a NUL in its name; select the other columns")
    for name, count in collections.Counter(leaf.name for leaf in leaves).items():
        if count > 1:
            raise DataError(
                f"there are {count} columns or members named {name!r}; rename them, "
                "or select the other columns"
            )
    for leaf in leaves:
        if isinstance(field := fields.get(leaf.name), Pad) and field.mask is not None:
            mask = ".".join((*leaf.path[:-1], field.mask))
            if mask in names:
                raise DataError(f"cannot add the mask {mask!r}: the batch has such a column")
            names.add(mask)


def _as_dicts(schema: pa.Schema, leaves: list[Leaf], fields: Mapping[str, Field]) -> set[str]:
    """The names of the columns and members whose structs each come as a dict."""
    asked = {name for name, field in fields.items() if isinstance(field, Json)}
    with_fields = {name for name in fields if name not in asked}
    for leaf in leaves:
        names = _prefixes(leaf.path)
        has_own = leaf.name in fields and not (leaf.is_json and leaf.name in asked)
        if has_own or any(name in fields and name not in asked for name in names):
            with_fields.update(names)
    return {
        ".".join(path)
        for column in schema
        for path in objects.as_dicts(column.type, (column.name,), asked, with_fields)
    }


@contextlib.contextmanager
def _naming(column: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"column {column!r}: {error}") from error.__cause__


def describe(
    storage: Storage, fields: Mapping[str, Field], output: str
) -> tuple[tuple[Options, ...], dict[str | None, Finisher]]:
    """The finishers are by the names of leaves. The one under None is for the whole batch."""
    stacks = {name: field for name, field in fields.items() if isinstance(field, Stack)}
    stacked = {name for stack in stacks.values() for name in stack.columns}
    schema = pa.schema(
        column
        for column in storage.schema
        if column.name not in stacks and (column.name in fields or column.name not in stacked)
    )
    leaves = all_leaves(schema, {n for n, f in fields.items() if isinstance(f, Image)})
    _check_names(leaves, names_in(schema) | stacks.keys(), fields)
    as_dicts = set() if output == "arrow" else _as_dicts(schema, leaves, fields)
    described = [Options(name, AS_STORED) for name in as_dicts]
    finishers: dict[str | None, Finisher] = {}
    for name, stack in stacks.items():
        with _naming(name):
            described.append(_describe_stack(name, stack, storage.schema, output))
    for leaf in leaves:
        with _naming(leaf.name):
            if as_dicts.isdisjoint(_prefixes(leaf.path)):
                options, finisher = _describe(leaf, field_of(leaf, fields), storage, output)
            else:
                options, finisher = Options(leaf.name), objects.finisher(leaf.name, leaf.layers)
        if options != Options(leaf.name) or leaf.name in stacked:
            described.append(options)
        if finisher:
            finishers[leaf.name] = finisher
    if output == "arrow" and (paths := {leaf.path for leaf in leaves if leaf.is_json}):
        finishers[None] = functools.partial(objects.with_json_types, paths)
    return tuple(described), finishers
