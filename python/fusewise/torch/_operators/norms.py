"""The layer and RMS norms, each pass of which is one operator."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import widened
from fusewise.torch._operators.table import Call, aten, translates


def _means(x: fw.Expr, normalized: list[int]) -> fw.Expr:
    return fw.mean(x, axis=tuple(range(-len(normalized), 0)), keepdims=True)


def _scaled(y: fw.Expr, weight: fw.Expr | None) -> fw.Expr:
    return y if weight is None else y * weight


@translates(aten.native_layer_norm)
def layer_norm(
    _: Call,
    x: fw.Expr,
    normalized: list[int],
    weight: fw.Expr | None,
    bias: fw.Expr | None,
    eps: float,
) -> list[fw.Expr]:
    x = widened(x)
    estimate = _means(x, normalized)
    centred = x - estimate
    # The estimate's rounding error is all the deviation that a nearly constant row has.
    error = _means(centred, normalized)
    variance = fw.maximum(_means(centred * centred, normalized) - error * error, 0)
    centre, factor = estimate + error, fw.rsqrt(variance + eps)
    y = _scaled((x - centre) * factor, weight)
    return [y if bias is None else y + bias, centre, factor]


@translates(aten._fused_rms_norm)
def rms_norm(
    _: Call, x: fw.Expr, normalized: list[int], weight: fw.Expr | None, eps: float | None
) -> list[fw.Expr]:
    x = widened(x)
    factor = fw.rsqrt(_means(x * x, normalized) + (fw.finfo(x).eps if eps is None else eps))
    return [_scaled(x * factor, weight), factor]


def _gradients(
    cotangent: fw.Expr,
    x: fw.Expr,
    normalized: list[int],
    centre: fw.Expr | None,
    factor: fw.Expr,
    weight: fw.Expr | None,
) -> list[fw.Expr]:
    """By the input, the weight and the bias."""
    g, y = widened(cotangent), (widened(x) if centre is None else widened(x) - centre) * factor
    by_y = _scaled(g, weight)
    centred = by_y if centre is None else by_y - _means(by_y, normalized)
    by_x = (centred - y * _means(by_y * y, normalized)) * factor
    outer = tuple(range(x.ndim - len(normalized)))
    return [by_x, fw.sum(g * y, axis=outer), fw.sum(g, axis=outer)]


@translates(aten.native_layer_norm_backward)
def layer_norm_backward(_: Call, *args: Any) -> list[fw.Expr]:
    return _gradients(*args[:6])


@translates(aten._fused_rms_norm_backward)
def rms_norm_backward(
    _: Call, cotangent: fw.Expr, x: fw.Expr, normalized: list[int], *rest: Any
) -> list[fw.Expr]:
    factor, weight, _wanted = rest
    return _gradients(cotangent, x, normalized, None, factor, weight)[:2]
