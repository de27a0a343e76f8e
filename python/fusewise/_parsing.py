"""Reads the other ways to name a dtype, a device or a stream."""

import functools
import re
from typing import Any

import numpy as np

from fusewise import _core

_DTYPES = {dtype.name: dtype for dtype in _core.all_dtypes()}


# NumPy takes microseconds to name a dtype. Comparing a dtype with another type's key would recurse.
@functools.lru_cache(typed=True)
def parse_dtype(dtype: Any) -> _core.DType:
    name = str(dtype).removeprefix("torch.")
    if not isinstance(dtype, str) and name not in _DTYPES:
        name = np.dtype(dtype).name
    if name not in _DTYPES:
        raise TypeError(f"dtype: fusewise has no {name}. It has {', '.join(_DTYPES)}.")
    return _DTYPES[name]


def parse_device(device: object) -> _core.Device:
    match = re.fullmatch(r"cpu(?::0)?|(cuda)(?::(\d{1,9}))?", str(device))
    if not match:
        raise ValueError(f'device: {device!r} is not "cpu", "cuda" or "cuda:" and an index.')
    return _core.cuda(int(match[2]) if match[2] else None) if match[1] else _core.cpu()


def parse_stream(stream: Any) -> int:
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream
    if not isinstance(handle, int):
        raise TypeError(
            f"stream: expected a handle or an object with __cuda_stream__, not {stream!r}."
        )
    if not 0 <= handle < 2**64:
        raise ValueError(f"stream: {handle} is not a stream's handle.")
    # CUDA's legacy default stream has two handles.
    return 0 if handle == 1 else handle
