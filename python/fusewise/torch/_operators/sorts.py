"""Sorts and searches."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, at_least_1d, cast, common_dtype, filled
from fusewise.torch._operators.table import Call, aten, moves


@moves(aten.sort)
def sort(
    _: Call, x: fw.Expr, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> list[fw.Expr]:
    rows = at_least_1d(x)
    return [fw.reshape(f(rows, dim, descending=descending), x.shape) for f in (fw.sort, fw.argsort)]


@moves(aten.topk)
def top_k(
    _: Call, x: fw.Expr, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return fw.top_k(x, k, dim, largest) if x.ndim else (x, 0)


@moves(aten.searchsorted)
def search(
    call: Call,
    bounds: fw.Expr,
    values: Scalar,
    right: bool = False,
    side: str | None = None,
    sorter: fw.Expr | None = None,
    out_int32: bool = False,
) -> fw.Expr:
    dtype = common_dtype(call)
    values = cast(values, dtype) if isinstance(values, fw.Expr) else filled(call, (), values, dtype)
    which = fw.SearchSide.right if right or side == "right" else fw.SearchSide.left
    return fw.searchsorted(cast(bounds, dtype), values, which, sorter)


@moves(aten.bucketize)
def bucketize(call: Call, values: Scalar, bounds: fw.Expr, **options: Any) -> fw.Expr:
    return search(call, bounds, values, **options)
