"""A digest of a sample. Equal samples have equal digests in any process."""

import hashlib
import io
import pickle
import sys
import types
from typing import Any

import numpy as np


class _Canonical(pickle.Pickler):
    """Writes only values, and no addresses, strides, hash order or module names."""

    def persistent_id(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if isinstance(value, type | types.FunctionType):
            return value.__qualname__
        if isinstance(value, set | frozenset):
            return sorted(map(digest, value))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tobytes()
        if torch and isinstance(value, torch.Tensor):
            plain = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
            flat = torch.empty(plain.shape, dtype=plain.dtype, device="cpu")
            flat = flat.copy_(plain).reshape(-1)
            return str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy().tobytes()
        return None


def digest(sample: object) -> bytes:
    file = io.BytesIO()
    pickler = _Canonical(file, 4)
    pickler.fast = True  # with a memo, equal objects would differ from identical ones
    pickler.dump(sample)
    return hashlib.sha256(file.getbuffer()).digest()
