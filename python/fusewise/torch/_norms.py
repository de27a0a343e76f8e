"""The layer and RMS norms, each pass of which is one operator."""

import math
from typing import Any

import fusewise as fw
from fusewise.torch._operators.table import Call, aten, translates


def _rows(x: fw.Expr, normalized: list[int]) -> fw.Expr:
    """A matrix in the dtype of the arithmetic, whose rows are normalised."""
    outer = math.prod(x.shape[: x.ndim - len(normalized)])
    return fw.astype(fw.reshape(x, (outer, math.prod(normalized))), fw.result_type(x, fw.float32))


def _means(x: fw.Expr) -> fw.Expr:
    return fw.mean(x, axis=1, keepdims=True)


def _affine(y: fw.Expr, weight: fw.Expr | None, bias: fw.Expr | None = None) -> fw.Expr:
    y = y if weight is None else y * fw.reshape(weight, -1)
    return y if bias is None else y + fw.reshape(bias, -1)


def _results(x: fw.Expr, normalized: list[int], y: fw.Expr, *statistics: fw.Expr) -> list[fw.Expr]:
    kept = [*x.shape[: x.ndim - len(normalized)], *[1] * len(normalized)]
    return [fw.reshape(y, x.shape), *(fw.reshape(each, kept) for each in statistics)]


@translates(aten.native_layer_norm)
def layer_norm(
    _: Call,
    x: fw.Expr,
    normalized: list[int],
    weight: fw.Expr | None,
    bias: fw.Expr | None,
    eps: float,
) -> list[fw.Expr]:
    rows = _rows(x, normalized)
    estimate = _means(rows)
    centred = rows - estimate
    # The estimate's rounding error is all the deviation that a nearly constant row has.
    error = _means(centred)
    factor = fw.rsqrt(fw.maximum(_means(centred * centred) - error * error, 0) + eps)
    y = _affine((centred - error) * factor, weight, bias)
    return _results(x, normalized, y, estimate + error, factor)


@translates(aten._fused_rms_norm)
def rms_norm(
    _: Call, x: fw.Expr, normalized: list[int], weight: fw.Expr | None, eps: float | None
) -> list[fw.Expr]:
    rows = _rows(x, normalized)
    factor = fw.rsqrt(_means(rows * rows) + (fw.finfo(rows).eps if eps is None else eps))
    return _results(x, normalized, _affine(rows * factor, weight), factor)


def _gradients(
    cotangent: fw.Expr,
    x: fw.Expr,
    normalized: list[int],
    centre: fw.Expr | None,
    factor: fw.Expr,
    weight: fw.Expr | None,
) -> list[fw.Expr]:
    """By the input, the weight and the bias."""
    g, y, factor = _rows(cotangent, normalized), _rows(x, normalized), fw.reshape(factor, (-1, 1))
    y = (y if centre is None else y - fw.reshape(centre, (-1, 1))) * factor
    by_y = _affine(g, weight)
    by_x = (by_y if centre is None else by_y - _means(by_y)) - y * _means(by_y * y)
    sums = (fw.reshape(fw.sum(terms, axis=0), normalized) for terms in (g * y, g))
    return [fw.reshape(by_x * factor, x.shape), *sums]


@translates(aten.native_layer_norm_backward)
def layer_norm_backward(_: Call, *args: Any) -> list[fw.Expr]:
    return _gradients(*args[:6])


@translates(aten._fused_rms_norm_backward)
def rms_norm_backward(
    _: Call, cotangent: fw.Expr, x: fw.Expr, normalized: list[int], *rest: Any
) -> list[fw.Expr]:
    factor, weight, _wanted = rest
    return _gradients(cotangent, x, normalized, None, factor, weight)[:2]
