"""Numeric types: their names, the C code's numbers for them, and exact conversions."""

import functools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace import _core
from headrace._errors import DataError

_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_KINDS = {code: kind for kind, code in _CODES.items()}
_ONLY_IN_TORCH = {
    "bfloat16": (4, 16),
    "complex32": (5, 32),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
}
_NAMES_IN_TORCH = {code: name for name, code in _ONLY_IN_TORCH.items()}


def name_of(dtype: Any) -> str:
    """The name that NumPy and torch both have for it."""
    name = str(dtype).removeprefix("torch.")
    if name in _ONLY_IN_TORCH:
        return name
    try:
        found = np.dtype(name if type(dtype).__module__ == "torch" else dtype)
    except TypeError:
        found = np.dtype(object)
    if found.kind not in _CODES or found.name in ("float128", "complex256"):
        raise TypeError(f"dtype should be a type of numbers, but got dtype={dtype!r}")
    return found.name


def code_of(dtype: Any) -> tuple[int, int]:
    """DLPack's code for the type, and its number of bits."""
    name = name_of(dtype)
    if name in _ONLY_IN_TORCH:
        return _ONLY_IN_TORCH[name]
    return _CODES[np.dtype(name).kind], np.dtype(name).itemsize * 8


def hr_type(name: str, output: str) -> int:
    if name not in _core.TYPES or (name == "bfloat16" and output != "torch"):
        advice = "; it needs a loader's own collation, with output='torch'" * (name == "bfloat16")
        raise DataError(f"a table cannot give {name} with output={output!r}{advice}")
    return _core.TYPES[name]


def without_tensors(nest: Any) -> Any:
    """Older versions of NumPy cannot make one array of a list of tensors."""
    if isinstance(nest, list | tuple) and nest and not np.isscalar(nest[0]):
        return [without_tensors(each) for each in nest]
    return nest.numpy(force=True) if hasattr(nest, "detach") else nest


def to_numpy(numbers: Any) -> tuple[NDArray[Any], str]:
    """An array of the same values, and the name of the type that they had."""
    torch = sys.modules.get("torch")
    if torch and isinstance(numbers, torch.Tensor):
        name = name_of(numbers.dtype)
        if name in _ONLY_IN_TORCH:
            numbers = numbers.to(torch.complex64 if numbers.is_complex() else torch.float32)
        return numbers.numpy(force=True), name
    array = np.asarray(without_tensors(numbers))
    if array.dtype.kind not in _CODES:
        raise TypeError(f"one is {numbers!r:.60}")
    return array, array.dtype.name


def cast(array: NDArray[Any], name: str) -> Any:
    """An array of that type, or a tensor if NumPy lacks it. Only floats may round."""
    if name not in _ONLY_IN_TORCH and array.dtype == name:
        return array
    source = array if name.startswith("complex") else array.real
    result: Any
    if name in _ONLY_IN_TORCH:
        import torch

        wide = source.astype(np.result_type(source, np.float64))
        result = torch.from_numpy(wide).to(getattr(torch, name))
        stored, largest = to_numpy(result)[0], torch.finfo(result.dtype).max
        # Some of these saturate, and have no infinity.
        is_kept = np.where(abs(wide) > largest, stored == wide, True)
    else:
        with np.errstate(all="ignore"):
            result = source.astype(name)
        if result.dtype.kind in "fc":
            is_kept = np.isfinite(result) == np.isfinite(source)
        else:
            is_kept = result == source
    is_kept &= array.imag == source.imag
    if not is_kept.all():
        raise DataError(f"{name} cannot hold {array[~is_kept][0].item()!r}")
    return result


@functools.lru_cache(maxsize=256, typed=True)
def value_as(value: Any, code: int, bits: int) -> bytes:
    """The bytes of a number in that type, which must be able to hold it."""
    name = _NAMES_IN_TORCH.get((code, bits))
    if name is None and code not in _KINDS:
        raise DataError(f"cannot pad numbers of {bits} bits in this format")
    name = name or np.dtype(f"{_KINDS[code]}{bits // 8}").name
    try:
        stored = cast(to_numpy([value])[0], name)
    except (DataError, TypeError):
        raise DataError(
            f"cannot pad or fill {name} with {value!r}, which it cannot hold; set the field's dtype"
        ) from None
    if not isinstance(stored, np.ndarray):
        stored = stored.view(sys.modules["torch"].uint8).numpy()
    return bytes(stored.tobytes())


def bytes_of(value: Any, name: str) -> bytes:
    if not np.isscalar(value):
        raise DataError(f"cannot pad or fill {name} with {value!r}, which is not one number")
    return value_as(value, *code_of(name))
