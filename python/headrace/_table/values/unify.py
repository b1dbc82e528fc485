"""Finds one schema for parts whose schemas differ: a dataset's files, or tables to be joined.

pyarrow chooses the common type of two plain types. This module rejects the choices that would
change values, and applies the same rule inside nested types.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa

from headrace._errors import DataError
from headrace._table import class_names, sparse, upright
from headrace._table.values import arrays, json_type
from headrace._table.values.arrays import children, contains_type
from headrace._table.values.json_type import JSON

_TEXT = (pa.string(), pa.large_string(), pa.string_view())


class ConflictError(Exception):
    """No type holds the values of both."""


def _fits_json(kind: pa.DataType) -> bool:
    if isinstance(kind, (pa.StructType, *arrays.LISTS)):
        return all(_fits_json(child.type) for child in children(kind))
    tests = (pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)
    return kind in (JSON, *_TEXT) or any(test(kind) for test in tests)


def _common_plain_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if (a in _TEXT) != (b in _TEXT):  # pyarrow would make bytes of the text
        raise ConflictError
    if any(map(pa.types.is_decimal, (a, b))):
        if any(map(pa.types.is_floating, (a, b))):
            raise ConflictError
        # pyarrow leaves too few digits for an int64.
        a, b = (pa.decimal128(20) if pa.types.is_integer(each) else each for each in (a, b))
    if pa.uint64() in (a, b) and any(map(pa.types.is_signed_integer, (a, b))):
        return pa.uint64()  # writers use it for values that int64 cannot hold
    if pa.types.is_timestamp(a) and pa.types.is_timestamp(b) and a.tz and b.tz:
        b = pa.timestamp(b.unit, a.tz)  # the same instants
    schemas = [pa.schema({"": arrays.without_views(each)}) for each in (a, b)]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise ConflictError from None


def _common_list_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if sparse.width_of(a) != sparse.width_of(b):
        raise ConflictError
    item = _common_field(a.value_field, b.value_field)
    if isinstance(a, pa.LargeListType) or isinstance(b, pa.LargeListType):
        return pa.large_list(item)
    sizes = {getattr(each, "list_size", -1) for each in (a, b)}
    return pa.list_(item, sizes.pop() if len(sizes) == 1 else -1)


def _common_extension_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b:
        return a
    kinds = (a, b)
    if all(isinstance(each, pa.FixedShapeTensorType) for each in kinds):
        if (a.shape, a.permutation) != (b.shape, b.permutation):
            raise ConflictError
        values = common_type(a.value_type, b.value_type)
        return pa.fixed_shape_tensor(values, a.shape, a.dim_names, a.permutation)
    # Some writers store an extension type such as JSON or UUID, and others only its text or bytes.
    stored = [getattr(each, "storage_type", each) for each in kinds]
    is_text = all(each in _TEXT or pa.types.is_fixed_size_binary(each) for each in stored)
    if not is_text or all(isinstance(each, pa.BaseExtensionType) for each in kinds):
        raise ConflictError
    return common_type(*stored)


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """Returns a type for the values of both types, or raises ConflictError.

    `convert` may still reject a value, such as an integer with more digits than a float holds.
    """

    def both(kinds: type | tuple[type, ...]) -> bool:
        return isinstance(a, kinds) and isinstance(b, kinds)

    if a.equals(b, check_metadata=True) or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if JSON in (a, b):
        if not (_fits_json(a) and _fits_json(b)):
            raise ConflictError
        return JSON
    if sparse.width_of(a) or sparse.width_of(b):
        a, b = sparse.type_for(a), sparse.type_for(b)
    if both(pa.DictionaryType):
        index = _common_plain_type(_common_plain_type(a.index_type, b.index_type), pa.int32())
        return pa.dictionary(index, common_type(a.value_type, b.value_type))
    if isinstance(a, pa.DictionaryType) or isinstance(b, pa.DictionaryType):
        return common_type(*(k.value_type if pa.types.is_dictionary(k) else k for k in (a, b)))
    if isinstance(a, pa.BaseExtensionType) or isinstance(b, pa.BaseExtensionType):
        return _common_extension_type(a, b)
    if both(pa.StructType):
        ours, theirs = ({member.name: member for member in each} for each in (a, b))
        return pa.struct(_common_field(ours.get(n), theirs.get(n)) for n in ours | theirs)
    if both(pa.MapType):
        keys = _common_field(a.key_field, b.key_field)
        return pa.map_(keys, _common_field(a.item_field, b.item_field))
    return _common_list_type(a, b) if both(arrays.LISTS) else _common_plain_type(a, b)


def _would_gain_keys(a: pa.Field, kind: pa.DataType) -> bool:
    """Whether joining a column from JSON with values of this type would add keys to its objects."""
    is_missing = pa.types.is_null(kind) and not pa.types.is_struct(a.type)
    differs = kind != a.type and not is_missing and _fits_json(kind)
    return differs and json_type.is_as_written(a) and contains_type(a.type, pa.types.is_struct)


def _common_field(a: pa.Field | None, b: pa.Field | None) -> pa.Field:
    if a is None or b is None:
        present: pa.Field = b if a is None else a
        return _common_field(present, pa.field(present.name, pa.null()))
    if class_names.differ(a, b):
        raise ConflictError
    is_json = _would_gain_keys(a, b.type) or _would_gain_keys(b, a.type)
    kind = JSON if is_json else common_type(a.type, b.type)
    common = (b if pa.types.is_null(a.type) else a).with_type(kind)
    common = upright.marked(common.with_nullable(a.nullable or b.nullable), upright.of_column(b))
    theirs = class_names.of_column(b)
    return class_names.attached(common, class_names.of_column(a) | theirs) if theirs else common


def _conflicts(a: pa.Field, b: pa.Field) -> bool:
    try:
        _common_field(a, b)
    except ConflictError:
        return True
    return False


def _describe(field: pa.Field) -> str:
    if width := sparse.width_of(field.type):
        return f"sparse rows of {width} {field.type.value_type[1].type}"
    names = list(class_names.of_column(field).values())
    return f"{field.type!s:.300}" + (f" with the classes {str(names)[1:-1]:.200}" if names else "")


class Unifier:
    """Merges the schemas of parts, one at a time. A column that a part lacks is null there.

    Args:
        advice: How to fix a conflict, for the error message.
        chosen: The columns to keep, in order; by default all, in order of appearance.
    """

    def __init__(self, advice: str, chosen: Sequence[str] | None = None) -> None:
        self._advice = advice
        self._chosen = chosen and dict.fromkeys(chosen)
        self._fields: dict[str, pa.Field] = {}
        self._forms: dict[str, list[tuple[pa.Field, str]]] = {}  # with the first part of each
        self._last: pa.Schema | None = None
        self.names: dict[str, None] = {}  # of all columns, chosen or not

    def add(self, part: str, schema: pa.Schema) -> None:
        if self._last is not None and schema.equals(self._last, check_metadata=True):
            return
        fields = {f.name: f for f in schema if not self._chosen or f.name in self._chosen}
        for name in fields if len(fields) < len(schema) else ():
            if (count := len(schema.get_all_field_indices(name))) > 1:
                raise DataError(f"{part} has {count} columns named {name!r}")
        if self._last is None:
            self._fields = fields
        for name in self._fields | fields:
            self._merge(part, name, fields.get(name))
        self._last = schema
        self.names |= dict.fromkeys(schema.names)

    def _merge(self, part: str, name: str, field: pa.Field | None) -> None:
        forms = self._forms.setdefault(name, [])
        try:
            self._fields[name] = _common_field(self._fields.get(name), field)
        except ConflictError:
            other, there = next((f for f in forms if _conflicts(f[0], field)), forms[0])
            raise DataError(
                f"column {name!r} is {_describe(field)} in {part}, and {_describe(other)} in "
                f"{there}; {self._advice}"
            ) from None
        if field is not None and not any(field.equals(f, check_metadata=True) for f, _ in forms):
            forms.append((field, part))

    def schema(self) -> pa.Schema:
        """The merged schema. It leaves out chosen columns that no part has."""
        return pa.schema(self._fields[n] for n in self._chosen or self._fields if n in self._fields)


def check_related(part: str, names: Collection[str], first: str, others: Collection[str]) -> None:
    """Raises if a part shares no column with the others, because it must be other data."""
    if names and others and not any(name in others for name in names):
        raise DataError(
            f"{part} has the columns {list(names)!s:.200}, and none of those of {first}, "
            f"{list(others)!s:.200}; they are not parts of one dataset, so leave one of them out"
        )
