"""Views and copies."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.table import Call, aten, moves


@moves(aten.view.default, aten.reshape.default, aten._unsafe_view.default)
def reshape(_: Call, x: fw.Expr, shape: list[int]) -> fw.Expr:
    return fw.reshape(x, shape)


@moves(aten.clone, aten.alias, aten.detach, aten.lift_fresh_copy)
def same(_: Call, x: fw.Expr, **_layout: Any) -> fw.Expr:
    return x


@moves(aten.copy_.default, aten.copy.default)
def copy(_: Call, target: fw.Expr, source: fw.Expr, non_blocking: bool = False) -> fw.Expr:
    return fw.broadcast_to(source, target.shape)
