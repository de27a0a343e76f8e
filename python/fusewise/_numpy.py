"""Exchange with NumPy, including the dtypes of ml_dtypes, which its DLPack lacks."""

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from fusewise import _core
from fusewise._core import DType, Expr, Tensor
from fusewise._parsing import parse_dtype

MOST_AXES = 16


@functools.cache
def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, dtype.name, dtype.name))


def check_type(kind: type) -> None:
    """Refuses arrays whose meaning is more than their elements."""
    is_subclass = issubclass(kind, np.ndarray) and kind not in (np.ndarray, np.memmap)
    if is_subclass or hasattr(kind, "unit") or hasattr(kind, "units"):
        raise TypeError(
            f"asarray: a {kind.__name__} may hold more than its elements, such as a mask or "
            "units, which fusewise would drop. Pass a plain array, such as x.filled(0) or "
            "numpy.asarray(x)."
        )


def check_items(obj: object, depth: int = 0) -> None:
    """The same for an object and all that nested lists hold."""
    check_type(type(obj))
    if isinstance(obj, list | tuple) and depth < MOST_AXES:
        kinds = set(map(type, obj))
        for kind in kinds:
            check_type(kind)
        if any(issubclass(kind, list | tuple) for kind in kinds):
            for item in obj:
                check_items(item, depth + 1)


def obstacle_to_sharing(array: NDArray[Any]) -> str | None:
    """Why no tensor can describe the array's memory, if none can."""
    if parse_dtype(array.dtype).bit_width == 4:
        return "ml_dtypes gives each 4-bit element a whole byte"
    if not array.dtype.isnative:
        return "its bytes are in the other order"
    if any(stride % array.itemsize for stride in array.strides):
        return "its strides are not whole elements"
    return None


def share(array: NDArray[Any]) -> Tensor:
    """A tensor over the array's memory."""
    if obstacle := obstacle_to_sharing(array):
        raise ValueError(
            f"asarray: the array's memory cannot be shared, because {obstacle}. "
            "fusewise.asarray(array) makes a copy."
        )
    return _core.wrap(
        array.ctypes.data,
        array.shape,
        array.dtype,
        strides=[stride // array.itemsize for stride in array.strides],
        owner=array,
        read_only=not array.flags.writeable,
    )


def copy(array: NDArray[Any]) -> Tensor:
    """A new tensor with the elements of an array that cannot be shared."""
    dtype = parse_dtype(array.dtype)
    if dtype.bit_width == 4:
        return _core.eval(_core.astype(array.astype(np.int8), dtype))
    return share(array.astype(numpy_dtype(dtype), order="C"))


class _Exporter:
    """The base of a NumPy view, which keeps the tensor alive."""

    def __init__(self, tensor: Tensor, itemsize: int) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, tensor.is_read_only),
            "shape": tensor.shape,
            "strides": tuple([stride * itemsize for stride in tensor.strides]),
            "typestr": f"|V{itemsize}",
        }


def view(tensor: Tensor) -> NDArray[Any]:
    """A CPU tensor as an array: the same memory, except for the 4-bit dtypes."""
    dtype = numpy_dtype(tensor.dtype)
    if tensor.size == 0:
        return np.empty(tensor.shape, dtype)
    if tensor.dtype.bit_width == 4:
        return view(_core.eval(tensor.astype(_core.int8))).astype(dtype)
    return np.asarray(_Exporter(tensor, dtype.itemsize)).view(dtype)


def to_numpy(x: Expr, dtype: Any, copy: bool | None) -> NDArray[Any]:
    """`Expr.__array__`"""
    if x.device != _core.cpu():
        raise TypeError(f'asarray: NumPy cannot read memory on {x.device}. First call .to("cpu").')
    if x._has_memory and x.dtype.bit_width != 4:
        return np.array(view(x._evaluated()), dtype, copy=copy)
    if copy is False:
        raise ValueError(
            "asarray: an expression or a 4-bit tensor needs a copy, and copy is False."
        )
    if dtype is not None and np.dtype(dtype) == np.float64 and x.dtype is _core.float32:
        x = x.astype(_core.float64)  # A float that has no dtype of its own keeps its digits.
    return np.asarray(view(x._evaluated()), dtype)


def reduce(x: Expr) -> tuple[Callable[..., Tensor], tuple[NDArray[Any], str]]:
    """`Expr.__reduce__`"""
    return restore, (view(x.to("cpu")), str(x.device))


def restore(array: NDArray[Any], device: str) -> Tensor:
    """Stored pickles call it, so it keeps its name and its module."""
    return copy(array).to(device)
