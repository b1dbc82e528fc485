"""Types of numbers as the C code knows them: DLPack's code, and a count of bits."""

import functools
from typing import Any

import numpy as np

from headrace._errors import DataError

BFLOAT = 4
_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_KINDS = {code: kind for kind, code in _CODES.items()}


def name_of(dtype: Any) -> str:
    """The name that NumPy and torch both have for it."""
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        return name
    try:
        found = np.dtype(name if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        found = np.dtype(object)
    if found.kind not in _CODES or found.name in ("float128", "complex256"):
        raise TypeError(f"dtype should be a type of numbers, but got dtype={dtype!r}")
    return found.name


def code_of(dtype: Any) -> tuple[int, int]:
    name = name_of(dtype)
    if name == "bfloat16":
        return BFLOAT, 16
    return _CODES[np.dtype(name).kind], np.dtype(name).itemsize * 8


@functools.lru_cache(maxsize=256, typed=True)
def value_as(value: Any, code: int, bits: int) -> bytes:
    """The bytes of a number in that type, which must be able to hold it."""
    if code == BFLOAT:
        single = int(np.float32(value).view(np.uint32))
        return np.uint16((single + 0x7FFF + (single >> 16 & 1)) >> 16 & 0xFFFF).tobytes()
    if code not in _KINDS:
        raise DataError(f"cannot pad numbers of {bits} bits in this format")
    dtype = np.dtype(f"{_KINDS[code]}{bits // 8}")
    with np.errstate(all="ignore"):
        stored = np.array(value).astype(dtype)
    if stored != value and (dtype.kind not in "fc" or np.isinf(stored)):
        raise DataError(f"cannot pad {dtype} with {value!r}, which it cannot hold; set Pad's dtype")
    return stored.tobytes()
