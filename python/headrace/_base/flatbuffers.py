"""Reads single values from Flatbuffers, as in Arrow's metadata. Damage raises OSError."""

import struct

Data = bytes | memoryview


def number(data: Data, kind: str, at: int) -> int:
    if not 0 <= at <= len(data) - struct.calcsize(kind):
        raise OSError("its metadata is damaged")
    return int(struct.unpack_from(kind, data, at)[0])


def follow(data: Data, at: int) -> int:
    return at + number(data, "<I", at)


def field(data: Data, table: int, index: int) -> int:
    """The position of a table's field, or -1 if it is absent."""
    slots, slot = table - number(data, "<i", table), 4 + 2 * index
    offset = number(data, "<H", slots + slot) if slot < number(data, "<H", slots) else 0
    return table + offset if offset else -1


def long_field(data: Data, table: int, index: int) -> int:
    """The value of an int64 field, whose default is 0."""
    at = field(data, table, index)
    return 0 if at < 0 else number(data, "<q", at)
