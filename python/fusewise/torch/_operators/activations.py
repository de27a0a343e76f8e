"""Activations and softmax, with their backward operators."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.arithmetic import in_result_dtype
from fusewise.torch._operators.operands import Scalar, at_least_1d, cast, operand, operands
from fusewise.torch._operators.table import Call, aten, translates

translates(aten.relu)(in_result_dtype(fw.relu))
translates(aten.sigmoid)(in_result_dtype(fw.sigmoid))
translates(aten.silu)(in_result_dtype(fw.silu))
translates(aten.mish)(in_result_dtype(fw.mish))
translates(aten.hardsigmoid)(in_result_dtype(fw.hard_sigmoid))
translates(aten.hardswish)(in_result_dtype(fw.hard_swish))
translates(aten.sigmoid_backward)(in_result_dtype(lambda dy, y: fw.sigmoid_grad(y, dy)))
translates(aten.tanh_backward)(in_result_dtype(lambda dy, y: fw.tanh_grad(y, dy)))
translates(aten.silu_backward)(in_result_dtype(lambda dy, x: fw.silu_grad(x, dy)))


@translates(aten.gelu)
def gelu(_: Call, x: fw.Expr, approximate: str = "none") -> fw.Expr:
    return fw.gelu(x, approximate)


@translates(aten.gelu_backward)
def gelu_backward(_: Call, dy: fw.Expr, x: fw.Expr, approximate: str = "none") -> fw.Expr:
    return fw.gelu_grad(x, dy, approximate)


@translates(aten.leaky_relu)
def leaky_relu(_: Call, x: fw.Expr, slope: Scalar = 0.01) -> fw.Expr:
    return fw.leaky_relu(x, slope)


@translates(aten.threshold_backward)
def threshold_backward(call: Call, dy: fw.Expr, x: fw.Expr, threshold: Scalar) -> fw.Expr:
    dy, x, zero = operands(call, dy, x, 0)
    return fw.where(x <= operand(threshold, call.dtype), zero, dy)


def _along_rows(function: Any, call: Call, x: fw.Expr, dim: int) -> fw.Expr:
    return fw.reshape(function(at_least_1d(cast(x, call.dtype)), dim), x.shape) if x.size else x


@translates(aten._softmax)
def softmax(call: Call, x: fw.Expr, dim: int, half_to_float: bool) -> fw.Expr:
    return _along_rows(fw.softmax, call, x, dim)


@translates(aten._log_softmax)
def log_softmax(call: Call, x: fw.Expr, dim: int, half_to_float: bool) -> fw.Expr:
    return _along_rows(fw.log_softmax, call, x, dim)


@translates(aten._safe_softmax)
def safe_softmax(call: Call, x: fw.Expr, dim: int, dtype: Any = None) -> fw.Expr:
    def zero_if_masked(rows: fw.Expr, axis: int) -> fw.Expr:
        is_masked = fw.max(rows, axis, keepdims=True) == -fw.inf
        return fw.where(is_masked, 0, fw.softmax(rows, axis))

    return _along_rows(zero_if_masked, call, x, dim)


def _row_sums(x: fw.Expr, dim: int) -> fw.Expr:
    return fw.sum(x, dim, keepdims=True) if x.ndim else x


@translates(aten._softmax_backward_data)
def softmax_backward(_: Call, dy: fw.Expr, y: fw.Expr, dim: int, input_dtype: Any) -> fw.Expr:
    return y * (dy - _row_sums(dy * y, dim))


@translates(aten._log_softmax_backward_data)
def log_softmax_backward(_: Call, dy: fw.Expr, y: fw.Expr, dim: int, input_dtype: Any) -> fw.Expr:
    return dy - fw.exp(y) * _row_sums(dy, dim)
