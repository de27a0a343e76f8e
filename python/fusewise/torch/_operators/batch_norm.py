"""Batch norm's totals over all the pixels of each channel.

Where channels lie last in memory, they are sums of a matrix's columns, in a kernel of their own.
"""

from typing import Any

import fusewise as fw
from fusewise import _core
from fusewise.torch._examples import axis_order, example_of
from fusewise.torch._operators.operands import Dims, widened
from fusewise.torch._operators.reductions import plain_var_mean
from fusewise.torch._operators.table import Call, aten, translates


def _has_channels_last(call: Call, position: int) -> bool:
    example = example_of(call.node.args[position])
    return bool(example.dim() > 2 and example.is_floating_point() and axis_order(example)[-1] == 1)


def _pixels(x: fw.Expr) -> fw.Expr:
    return fw.reshape(fw.moveaxis(x, 1, -1), (-1, x.shape[1]))


def _other_axes(x: fw.Expr) -> tuple[int, ...]:
    return 0, *range(2, x.ndim)


def _beside(x: fw.Expr, channels: fw.Expr) -> fw.Expr:
    return fw.reshape(channels, (1, x.shape[1], *[1] * (x.ndim - 2)))


@translates(aten.var_mean.correction)
def var_mean(
    call: Call, x: fw.Expr, dim: Dims = None, correction: Any = None, keepdim: bool = False
) -> Any:
    is_batch_norm = dim == list(_other_axes(x)) and correction == 0 and keepdim
    if not (is_batch_norm and _has_channels_last(call, 0) and x.size):
        return plain_var_mean(call, x, dim, correction=correction, keepdim=keepdim)
    pixels = _pixels(widened(x))
    # The mean of every 256th pixel is within 16 deviations of the true one. So one pass around it
    # loses 8 bits of the variance at worst.
    estimate = _core._stored(fw.mean(pixels[::256], 0))
    centred = pixels - estimate
    error, squares = fw.mean(centred, 0), fw.mean(centred * centred, 0)
    moments = fw.stack([fw.maximum(squares - error * error, 0), estimate + error])
    return [_beside(x, each) for each in _core._stored(moments)]


@translates(aten.native_batch_norm_backward)
def batch_norm_backward(
    call: Call, cotangent: fw.Expr, x: fw.Expr, weight: fw.Expr | None, *rest: Any
) -> list[fw.Expr]:
    running_mean, running_variance, mean, factor, is_training, eps, _wanted = rest
    if not is_training:
        mean, factor = running_mean, fw.rsqrt(widened(running_variance) + eps)
    g, centred = widened(cotangent), widened(x) - _beside(x, mean)
    if _has_channels_last(call, 0) and _has_channels_last(call, 1):
        rows = _pixels(g)
        sums = [fw.sum(terms, 0) for terms in (rows, rows * _pixels(centred))]
        by_bias, along_x = _core._stored(fw.stack(sums))
    else:
        by_bias, along_x = (fw.sum(terms, _other_axes(x)) for terms in (g, g * centred))
    if is_training:
        count = x.size // x.shape[1]
        slope = along_x * factor * factor * (1 / count)
        g = g - _beside(x, by_bias * (1 / count)) - centred * _beside(x, slope)
    return [
        g * _beside(x, factor if weight is None else factor * weight),
        along_x * factor,
        by_bias,
    ]
