"""Reads at indices."""

from typing import Any

import fusewise as fw
from fusewise.torch._operators.operands import at_least_1d, from_start
from fusewise.torch._operators.table import Call, aten, moves


@moves(aten.embedding)
def embedding(_: Call, table: fw.Expr, indices: fw.Expr, *_for_backward: Any) -> fw.Expr:
    return fw.take(table, from_start(indices, table.shape[0]), 0)


@moves(aten.index_select)
def index_select(_: Call, x: fw.Expr, dim: int, index: fw.Expr) -> fw.Expr:
    rows = at_least_1d(x)
    taken = fw.take(rows, from_start(at_least_1d(index), rows.shape[dim]), dim)
    return taken if x.ndim else fw.reshape(taken, ())


def corner(x: fw.Expr, shape: tuple[int, ...], whole_axis: int | None = None) -> fw.Expr:
    """The part of `x` that an index of this shape covers."""
    return x[tuple(slice(None if axis == whole_axis else n) for axis, n in enumerate(shape))]


@moves(aten.gather)
def gather(_: Call, x: fw.Expr, dim: int, index: fw.Expr, sparse_grad: bool = False) -> fw.Expr:
    if index.size == 0:
        return index
    x = at_least_1d(x)
    places = from_start(at_least_1d(index), x.shape[dim])
    taken = fw.take_along_axis(corner(x, places.shape, dim % x.ndim), places, dim)
    return fw.reshape(taken, index.shape)


def gathered_axes(x: fw.Expr, indices: list[fw.Expr | None]) -> tuple[list[int], int]:
    """An order of the axes in which the indexed ones are adjacent, and where those start."""
    indexed = [axis for axis, index in enumerate(indices) if index is not None]
    if indexed[-1] - indexed[0] < len(indexed):
        return list(range(x.ndim)), indexed[0]
    return indexed + [axis for axis in range(x.ndim) if axis not in indexed], 0


def is_mask(index: fw.Expr) -> bool:
    return index.dtype in (fw.bool_, fw.uint8)


def integer_indices(indices: list[fw.Expr | None]) -> list[fw.Expr]:
    arrays = [index for index in indices if index is not None]
    if any(map(is_mask, arrays)):
        raise NotImplementedError("a mask gives a shape that depends on the data")
    return arrays


@moves(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(_: Call, x: fw.Expr, indices: list[fw.Expr | None]) -> fw.Expr:
    order, first = gathered_axes(x, indices)
    return fw.take_at(fw.permute_dims(x, order), integer_indices(indices), first)


@moves(aten.take)
def take(_: Call, x: fw.Expr, index: fw.Expr) -> fw.Expr:
    return fw.take(x, index)
