"""Tensors that are made from numbers."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, filled, is_integer
from fusewise.torch._operators.table import Call, aten, moves, prims


def _fill(call: Call, shape: Any, value: Scalar, options: dict[str, Any]) -> fw.Expr:
    if options.get("pin_memory"):
        raise NotImplementedError("its result is pinned")
    return filled(call, shape, value)


@moves(aten.full.default)
def full(call: Call, shape: list[int], value: Scalar, **options: Any) -> fw.Expr:
    return _fill(call, shape, value, options)


@moves(aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def full_like(call: Call, x: fw.Expr, value: Scalar, **options: Any) -> fw.Expr:
    return _fill(call, x.shape, value, options)


@moves(aten.new_full.default)
def new_full(call: Call, _: fw.Expr, shape: list[int], value: Scalar, **options: Any) -> fw.Expr:
    return _fill(call, shape, value, options)


@moves(aten.scalar_tensor.default)
def scalar_tensor(call: Call, value: Scalar, **options: Any) -> fw.Expr:
    return _fill(call, (), value, options)


def _constant(value: int, of_shape: list[Any], like: list[Any], new: list[Any]) -> None:
    moves(*of_shape)(lambda call, shape, *_, **options: _fill(call, shape, value, options))
    moves(*like)(lambda call, x, **options: _fill(call, x.shape, value, options))
    moves(*new)(lambda call, _, shape, *_strides, **options: _fill(call, shape, value, options))


_constant(1, [aten.ones.default], [aten.ones_like.default], [aten.new_ones.default])
# An empty tensor is about to be overwritten, and zeros that nothing reads cost nothing.
_constant(
    0,
    [
        aten.zeros.default,
        aten._efficientzerotensor.default,
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.empty_permuted.default,
    ],
    [aten.zeros_like.default, aten.zero.default, aten.empty_like.default],
    [aten.new_zeros.default, aten.new_empty.default, aten.new_empty_strided.default],
)


@moves(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(call: Call, *bounds: Any, **_: Any) -> fw.Expr:
    if any(isinstance(x, fw.Expr) for x in bounds):
        raise NotImplementedError("its size depends on a float that varies")
    if is_integer(call.dtype) and not all(isinstance(x, int) for x in bounds):
        raise NotImplementedError("it makes integers from floats")
    exact = fw.int64 if all(isinstance(x, int) for x in bounds) else fw.float64
    return fw.arange(*bounds, dtype=exact, device=call.device)


@moves(prims.iota.default)
def iota(call: Call, length: int, *, start: int, step: int, **_: Any) -> fw.Expr:
    return fw.sequential((length,), start, step, dtype=call.dtype, device=call.device)
