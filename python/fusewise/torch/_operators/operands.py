"""torch's rules for operands, axes and indices, where they differ from fusewise's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx import Node

import fusewise as fw
from fusewise import _core
from fusewise.torch._examples import example_of
from fusewise.torch._operators.table import DTYPES, Call

# A float that varies between calls is a 0-d expression.
Scalar = fw.Expr | bool | int | float | complex
Dims = int | Sequence[int] | None

HALVES = (fw.float16, fw.bfloat16)


def is_integer(dtype: fw.DType) -> bool:
    return fw.isdtype(dtype, "integral")


def is_complex(dtype: fw.DType) -> bool:
    return dtype in (fw.complex64, fw.complex128)


def is_literal(x: Scalar, value: float) -> bool:
    return not isinstance(x, fw.Expr) and x == value


def cast(x: fw.Expr, dtype: fw.DType) -> fw.Expr:
    if x.dtype == dtype:
        return x
    if is_complex(x.dtype) and not is_complex(dtype):
        x = x != 0 if dtype == fw.bool_ else fw.real(x)
    if dtype.bit_width < 32 and is_integer(dtype) and fw.isdtype(x.dtype, "real floating"):
        x = fw.astype(x, fw.int32)  # So it wraps, as in torch, and does not saturate.
    return fw.astype(x, dtype)


def operand(x: Scalar, dtype: fw.DType) -> Any:
    """`x` in an operation on `dtype`. Beside 16-bit floats a scalar keeps float32's precision."""
    if isinstance(x, fw.Expr):
        is_wide_scalar = x.ndim == 0 and dtype in HALVES and x.dtype not in HALVES
        return fw.weak(x) if is_wide_scalar else cast(x, dtype)
    if dtype == fw.bool_:
        return bool(x)
    if is_integer(dtype):
        least = fw.iinfo(dtype).min
        return (int(x.real) - least) % (1 << dtype.bit_width) + least
    return x if isinstance(x, complex) else float(x)


def operands(call: Call, *values: Scalar, dtype: fw.DType | None = None) -> list[Any]:
    """They have `dtype`, by default the result's, and one at least is an expression."""
    dtype = dtype or call.dtype
    found = [operand(x, dtype) for x in values]
    if not any(isinstance(x, fw.Expr) for x in found):
        found[0] = filled(call, (), found[0], dtype)
    return found


def filled(
    call: Call, shape: Sequence[int], value: Scalar, dtype: fw.DType | None = None
) -> fw.Expr:
    dtype = dtype or call.dtype
    if isinstance(value, fw.Expr):
        return fw.full(shape, cast(value, dtype), dtype=dtype, device=call.device)
    return fw.astype(fw.full(shape, operand(value, dtype), dtype=dtype, device=call.device), dtype)


def extreme(dtype: fw.DType, greatest: bool) -> float:
    if is_integer(dtype):
        return fw.iinfo(dtype).max if greatest else fw.iinfo(dtype).min
    return greatest if dtype == fw.bool_ else math.inf if greatest else -math.inf


def common_dtype(call: Call) -> fw.DType:
    """What the operator's first two arguments promote to."""
    examples = [example_of(x) if isinstance(x, Node) else x for x in call.node.args[:2]]
    dtype: torch.dtype = elementwise_dtypes(
        *examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT
    )[1]
    return DTYPES[dtype]


def at_least_1d(x: fw.Expr) -> fw.Expr:
    """torch lets `dim` be 0 or -1 for a 0-d tensor."""
    return x if x.ndim else fw.reshape(x, (1,))


def widened(x: fw.Expr) -> fw.Expr:
    """In the dtype of its arithmetic."""
    return fw.astype(x, fw.result_type(x, fw.float32))


def axes_of(x: fw.Expr, dim: Dims) -> tuple[int, ...] | None:
    """The axes of a reduction. In torch an empty list means all."""
    dims = (dim,) if isinstance(dim, int) else tuple(dim or ())
    return dims if dims and x.ndim else None


def positions(call: Call, extent: int, trailing: int = 0) -> fw.Expr:
    """0 to `extent` - 1, along the axis before the last `trailing` ones."""
    return fw.coordinate((extent,) + (1,) * trailing, 0, dtype=fw.int64, device=call.device)


def flat_position(coordinates: Sequence[Any], extents: Sequence[int]) -> Any:
    flat = coordinates[0]
    for coordinate, extent in zip(coordinates[1:], extents[1:], strict=True):
        flat = flat * extent + coordinate
    return flat


def from_start(index: fw.Expr, extent: int) -> fw.Expr:
    """Checks indices. In torch a negative one is out of range, unless it is a subscript."""
    return _core._checked_from_start(index, extent)


def sliced(x: fw.Expr, axis: int, key: slice | int) -> fw.Expr:
    return x[(slice(None),) * (axis % x.ndim) + (key,)]
