"""Tensors from other libraries' arrays and from Python values."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fusewise import _core, _numpy
from fusewise._core import DType, Expr, Tensor
from fusewise._parsing import parse_device, parse_dtype
from fusewise._typing import DeviceLike, DTypeLike

_LITERALS = (int, float, complex, list, tuple, range, np.generic)
# The CPU, CUDA, and CUDA's pinned and managed memory.
_DLPACK_DEVICES = (1, 2, 3, 13)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor with the elements of an array, an expression, a number or nested lists.

    It shares an array's memory where it can. `copy=True` never does, and `copy=False` raises
    `ValueError` where it cannot. Python values get NumPy's dtypes unless `dtype` is given.
    """
    wanted_dtype = None if dtype is None else parse_dtype(dtype)
    obj = _core._stand_in(obj)
    if type(obj) is Expr and obj._is_traced:  # It stands for a tensor.
        converted = obj.astype(wanted_dtype or obj.dtype, copy=bool(copy), device=device)
        return cast(Tensor, converted)
    tensor = _finish(obj, *_to_tensor(obj, wanted_dtype, copy), wanted_dtype, device, copy)
    if isinstance(obj, list | tuple) and (sources := list(_expressions_in(obj))):
        _core._note_sources(tensor, sources)
    return tensor


def copy_array(x: Expr) -> Tensor:
    return asarray(x, copy=True)


def _expressions_in(items: Sequence[Any]) -> Iterator[Expr]:
    if any(issubclass(kind, Expr | list | tuple) for kind in set(map(type, items))):
        for item in items:
            if isinstance(item, Expr):
                yield item
            elif isinstance(item, list | tuple):
                yield from _expressions_in(item)


def _finish(
    obj: Any,
    tensor: Tensor,
    is_new: bool,
    dtype: DType | None,
    device: DeviceLike | None,
    copy: bool | None,
) -> Tensor:
    """Converts, moves or copies the tensor that `obj` gave."""
    new_dtype = dtype or tensor.dtype
    new_device = tensor.device if device is None else parse_device(device)
    if copy is False and (is_new or new_dtype is not tensor.dtype or new_device != tensor.device):
        raise ValueError(
            f"asarray: making {new_dtype} on {new_device} from this {type(obj).__name__} needs a "
            "copy, and copy is False."
        )
    if new_dtype is not tensor.dtype:
        tensor = tensor.astype(new_dtype)._evaluated()
    elif copy and not is_new and new_device == tensor.device:
        source, tensor = tensor, _core.eval(tensor)
        _core._note_sources(tensor, [source])
    return tensor if new_device == tensor.device else tensor.to(new_device)


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of an object with `__dlpack__`, or of a DLPack capsule.

    Later work on it is ordered after the producer's. `device` and `copy` are as in `asarray`.
    """
    if isinstance(x, Expr):
        return asarray(x, device=device, copy=copy)
    source = x
    is_for_cpu = device is not None and parse_device(device) == _core.cpu()
    if is_for_cpu and hasattr(x, "__dlpack__") and x.__dlpack_device__()[0] not in _DLPACK_DEVICES:
        source = x.__dlpack__(
            max_version=_core._dlpack_version, dl_device=(_DLPACK_DEVICES[0], 0), copy=copy
        )
    return _finish(x, *_core._import(source, copy is not False), None, device, copy)


def copy_index(index: object) -> NDArray[Any]:
    """An item of a subscript as an array of its own, which a later shuffle cannot change."""
    _numpy.check_items(index)
    array = np.array(index)
    if array.size == 0 and not isinstance(index, np.ndarray):
        return array.astype(np.int64)  # NumPy makes floats of an empty list.
    if array.dtype.kind not in "biu":
        given = f"an array of {array.dtype}" if array.ndim else type(index).__name__
        raise IndexError(
            "index: only integers, slices, None, ... and arrays of integers or bool are indices, "
            f"not {given}."
        )
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def indices_from_list(indices: Any, device: DeviceLike | None, extent: int | None) -> Tensor:
    """With NumPy's dtype. With an extent, an index outside it is an error."""
    # NumPy makes floats of an empty list.
    is_typed = isinstance(indices, np.ndarray) or np.size(indices)
    array = np.asarray(indices, None if is_typed else np.int64)
    if extent is not None and array.dtype.kind in "iu":
        for index in array[(array < -extent) | (array >= extent)][:1]:
            raise IndexError(f"index {index} is out of range for an axis of extent {extent}.")
    return asarray(_numpy.share(array), device=device)


def _to_tensor(obj: Any, dtype: DType | None, copy: bool | None) -> tuple[Tensor, bool]:
    """The object as a tensor, and whether that took a copy."""
    if isinstance(obj, Tensor):
        return obj, False
    if isinstance(obj, Expr):
        value = obj if dtype in (None, obj.dtype) else obj.astype(dtype)
        tensor = value._evaluated(shares=copy is False and value is obj)
        return tensor, not value._has_memory
    if hasattr(obj, "__dlpack__") and not isinstance(obj, np.ndarray):
        return _core._import(obj, copy is not False)

    _numpy.check_items(obj)
    is_literal = isinstance(obj, _LITERALS)
    if is_literal and dtype is not None and dtype.kind is _core.Kind.integer:
        # NumPy refuses an integer that does not fit, where a later `astype` would wrap it.
        array = np.asarray(obj, _numpy.numpy_dtype(dtype))
        if dtype.bit_width == 4 and (array.astype(np.int8) != np.asarray(obj, np.int8)).any():
            raise OverflowError(f"asarray: an integer is out of bounds for {dtype}.")
    else:
        array = np.asarray(obj)
    if _numpy.obstacle_to_sharing(array):
        return _numpy.copy(array), True
    # Nothing else can write to the array of a literal.
    return (_numpy.share(array), True) if is_literal else _core._import(array, False)
