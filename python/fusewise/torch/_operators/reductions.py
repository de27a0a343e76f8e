"""Reductions and scans."""

import math
from collections.abc import Callable
from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import (
    Dims,
    Scalar,
    at_least_1d,
    axes_of,
    cast,
    is_complex,
    operand,
    positions,
)
from fusewise.torch._operators.table import Call, aten, moves, translates

Function = Callable[..., fw.Expr]


def _in_result_dtype(reduce: Function) -> Function:
    def rule(call: Call, x: fw.Expr, dim: Dims = None, keepdim: bool = False, **_: Any) -> fw.Expr:
        return reduce(cast(x, call.dtype), axes_of(x, dim), keepdims=keepdim)

    return rule


def _in_own_dtype(reduce: Function) -> Function:
    def rule(_: Call, x: fw.Expr, dim: Dims = None, keepdim: bool = False) -> fw.Expr:
        return reduce(x, axes_of(x, dim), keepdims=keepdim)

    return rule


def _logsumexp(x: fw.Expr, axis: Any, keepdims: bool) -> fw.Expr:
    if x.size == 0:
        return fw.sum(x, axis, keepdims=keepdims) - math.inf
    return fw.logsumexp(x, axis, keepdims=keepdims)


translates(aten.sum)(_in_result_dtype(fw.sum))
translates(aten.prod)(_in_result_dtype(fw.prod))
translates(aten.mean)(_in_result_dtype(fw.mean))
translates(aten.logsumexp)(_in_result_dtype(_logsumexp))
moves(aten.amax, aten.max.default)(_in_own_dtype(fw.max))
moves(aten.amin, aten.min.default)(_in_own_dtype(fw.min))
moves(aten.argmax)(_in_own_dtype(fw.argmax))
moves(aten.argmin)(_in_own_dtype(fw.argmin))


def _truth(reduce: Function) -> Function:
    """Here an empty list of axes means none."""

    def rule(_: Call, x: fw.Expr, dim: Dims = None, keepdim: bool = False) -> fw.Expr:
        truths = cast(x, fw.bool_)
        return truths if dim == [] else reduce(truths, axes_of(x, dim), keepdims=keepdim)

    return rule


moves(aten.any)(_truth(fw.any))
moves(aten.all)(_truth(fw.all))


def _pair(first: Function, second: Function) -> Callable[..., tuple[fw.Expr, fw.Expr]]:
    return lambda *args, **options: (first(*args, **options), second(*args, **options))


moves(aten.max.dim)(_pair(_in_own_dtype(fw.max), _in_own_dtype(fw.argmax)))
moves(aten.min.dim)(_pair(_in_own_dtype(fw.min), _in_own_dtype(fw.argmin)))
moves(aten.aminmax)(_pair(_in_own_dtype(fw.min), _in_own_dtype(fw.max)))


def _spread(reduce: Function) -> Function:
    def rule(
        _: Call, x: fw.Expr, dim: Dims = None, correction: Any = None, keepdim: bool = False
    ) -> fw.Expr:
        axes = axes_of(x, dim)
        count = math.prod(x.shape[axis] for axis in axes) if axes else x.size
        correction = 1 if correction is None else correction
        if count > correction:
            return reduce(x, axes, correction=correction, keepdims=keepdim)
        return reduce(x, axes, keepdims=keepdim) / 0

    return rule


def _mean_beside(_: Call, x: fw.Expr, dim: Dims = None, keepdim: bool = False, **__: Any) -> Any:
    return fw.mean(x, axes_of(x, dim), keepdims=keepdim)


translates(aten.var.correction)(_spread(fw.var))
translates(aten.std.correction)(_spread(fw.std))
plain_var_mean = _pair(_spread(fw.var), _mean_beside)
translates(aten.std_mean.correction)(_pair(_spread(fw.std), _mean_beside))


@translates(aten.linalg_vector_norm)
def vector_norm(
    call: Call, x: fw.Expr, order: Any = 2, dim: Dims = None, keepdim: bool = False, **_: Any
) -> fw.Expr:
    magnitudes = abs(x if is_complex(x.dtype) else cast(x, call.dtype))

    def total(terms: fw.Expr, reduce: Function = fw.sum) -> fw.Expr:
        return reduce(terms, axes_of(x, dim), keepdims=keepdim)

    if math.isinf(order) and x.size:
        return total(magnitudes, fw.max if order > 0 else fw.min)
    if order == 0:
        return total(magnitudes != 0)
    if order == 1 or math.isinf(order):
        return total(magnitudes)
    return fw.sqrt(total(magnitudes**2)) if order == 2 else total(magnitudes**order) ** (1 / order)


@translates(aten._cdist_forward)
def distances(call: Call, x: fw.Expr, y: fw.Expr, order: float, mode: int | None) -> fw.Expr:
    return vector_norm(call, x[..., :, None, :] - y[..., None, :, :], order, -1)


def _scan(scan: Function) -> Function:
    def rule(call: Call, x: fw.Expr, dim: int, **_: Any) -> fw.Expr:
        return fw.reshape(scan(at_least_1d(cast(x, call.dtype)), dim), x.shape)

    return rule


translates(aten.cumsum)(_scan(fw.cumulative_sum))
translates(aten.cumprod)(_scan(fw.cumulative_prod))
translates(aten.logcumsumexp)(_scan(fw.cumulative_logsumexp))


def _running_extreme(scan: Function) -> Callable[..., list[fw.Expr]]:
    """Its position is that of the last such element."""

    def rule(call: Call, x: fw.Expr, dim: int) -> list[fw.Expr]:
        rows = at_least_1d(x)
        extremes = scan(rows, dim)
        places = positions(call, rows.shape[dim], rows.ndim - dim % rows.ndim - 1)
        latest = fw.cumulative_max(fw.where((rows == extremes) | fw.isnan(rows), places, 0), dim)
        return [fw.reshape(result, x.shape) for result in (extremes, latest)]

    return rule


moves(aten.cummax)(_running_extreme(fw.cumulative_max))
moves(aten.cummin)(_running_extreme(fw.cumulative_min))


@translates(aten.native_group_norm)
def group_norm(
    _: Call,
    x: fw.Expr,
    weight: fw.Expr | None,
    bias: fw.Expr | None,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    eps: Scalar,
) -> list[fw.Expr]:
    grouped = fw.reshape(x, (batch, groups, channels // groups, area))
    mean = fw.mean(grouped, (2, 3), keepdims=True)
    scale = fw.rsqrt(fw.var(grouped, (2, 3), keepdims=True) + operand(eps, x.dtype))
    y = (grouped - mean) * scale
    per_channel = (*grouped.shape[1:3], 1)
    y = y if weight is None else y * fw.reshape(weight, per_channel)
    y = y if bias is None else y + fw.reshape(bias, per_channel)
    return [fw.reshape(y, x.shape), mean[..., 0, 0], scale[..., 0, 0]]
