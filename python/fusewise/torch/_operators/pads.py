"""Padding. Its widths start at the last axis, and a negative one crops."""

from collections.abc import Callable
from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, is_literal, operand, sliced
from fusewise.torch._operators.table import Call, aten, moves, translates


def pad_along(x: fw.Expr, axis: int, before: int, after: int) -> fw.Expr:
    return fw.pad(x, [(before, after) if i == axis else (0, 0) for i in range(x.ndim)])


def _for_each_axis(x: fw.Expr, widths: list[int]) -> list[tuple[int, int]]:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    return [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]


def _pad(x: fw.Expr, widths: list[int], **options: Any) -> fw.Expr:
    pairs = _for_each_axis(x, widths)
    padded = fw.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], **options) if x.ndim else x
    return padded[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]


@moves(aten.constant_pad_nd)
def constant_pad(call: Call, x: fw.Expr, widths: list[int], value: Scalar = 0) -> fw.Expr:
    padded = _pad(x, widths, value=operand(value, call.dtype))
    return padded if is_literal(value, 0) else fw.astype(padded, call.dtype)


def _fold(
    dy: fw.Expr, widths: list[int], inset: int, fold: Callable[[fw.Expr, int], fw.Expr]
) -> fw.Expr:
    """Adds each border, as `fold` turns it, to the elements `inset` from that side."""
    total = _pad(dy, [max(-width, 0) for width in widths])
    for axis, (before, after) in enumerate(_for_each_axis(dy, [max(n, 0) for n in widths])):
        whole, end = total, total.shape[axis] - after
        total = sliced(whole, axis, slice(before, end))
        for width, border, side in [(before, slice(before), 1), (after, slice(end, None), -1)]:
            if width:
                part = fold(sliced(whole, axis, border), axis)
                margins = (inset, end - before - inset - part.shape[axis])
                total = total + pad_along(part, axis, *margins[::side])
    return total


def _register(name: str, mode: str, inset: int, fold: Callable[[fw.Expr, int], fw.Expr]) -> None:
    for rank in (1, 2, 3):
        moves(getattr(aten, f"{name}{rank}d"))(lambda _, x, widths: _pad(x, widths, mode=mode))
        translates(getattr(aten, f"{name}{rank}d_backward"))(
            lambda _, dy, x, widths: _fold(dy, widths, inset, fold)
        )


_register("reflection_pad", "reflect", 1, fw.flip)
_register("replication_pad", "edge", 0, lambda x, axis: fw.sum(x, axis, keepdims=True))
