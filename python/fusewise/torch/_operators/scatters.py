"""Writes and sums at indices."""

import functools
import math
from collections.abc import Callable
from typing import Any

import fusewise as fw
from fusewise.torch._operators.arithmetic import add, scaled
from fusewise.torch._operators.gathers import corner, gathered_axes, integer_indices, is_mask
from fusewise.torch._operators.joins import slice_scatter
from fusewise.torch._operators.operands import (
    Scalar,
    at_least_1d,
    cast,
    extreme,
    filled,
    flat_position,
    from_start,
    is_integer,
    operand,
    sliced,
)
from fusewise.torch._operators.table import Call, aten, moves, translates

# Takes the target, the values and fusewise's `reduce`.
Put = Callable[..., fw.Expr]

_ADD = fw.PutReduce.add
_REDUCTIONS = dict.fromkeys(("add", "sum", "mean"), _ADD) | {
    "amax": fw.PutReduce.max,
    "amin": fw.PutReduce.min,
}


def _reduce(
    call: Call, put: Put, x: fw.Expr, values: Any, reduce: str | None, include_self: bool = True
) -> fw.Expr:
    """Its result is rounded. A plain put needs no rounding, and so can be done in place."""
    if reduce is None:
        return put(x, values)
    if reduce not in _REDUCTIONS:
        raise NotImplementedError("no put multiplies")
    if not include_self:
        x = put(x, extreme(x.dtype, reduce == "amin") if reduce in ("amax", "amin") else False)
    total = put(x, values, reduce=_REDUCTIONS[reduce])
    if reduce != "mean":
        return fw.astype(total, x.dtype)
    counts = put(filled(call, x.shape, include_self, fw.int32), 1, reduce=_ADD)
    divisor = fw.maximum(counts, 1)
    return total // divisor if is_integer(x.dtype) else fw.astype(total / divisor, x.dtype)


def _with_corner(call: Call, x: fw.Expr, part: fw.Expr) -> fw.Expr:
    for axis, extent in enumerate(part.shape):
        if extent < x.shape[axis]:
            inner = _with_corner(call, sliced(x, axis, slice(extent)), part)
            return slice_scatter(call, x, inner, axis, 0, extent)
    return part


@moves(aten.scatter, aten.scatter_reduce)
def scatter(
    call: Call,
    x: fw.Expr,
    dim: int,
    index: fw.Expr,
    source: Scalar,
    reduce: str | None = None,
    include_self: bool = True,
) -> fw.Expr:
    if index.size == 0:
        return x
    whole = at_least_1d(x)
    places = from_start(at_least_1d(index), whole.shape[dim])
    if isinstance(source, fw.Expr):
        values = corner(at_least_1d(cast(source, call.dtype)), places.shape)
    else:
        values = operand(source, call.dtype)

    def put(target: fw.Expr, values: Any, **options: Any) -> fw.Expr:
        return fw.put_along_axis(target, places, values, dim, **options)

    part = corner(whole, places.shape, dim % whole.ndim)
    written = _reduce(call, put, part, values, reduce, include_self)
    return fw.reshape(_with_corner(call, whole, written), x.shape)


translates(aten.scatter_add)(functools.partial(scatter, reduce="add"))


@moves(aten.index_reduce, aten.index_copy)
def index_reduce(
    call: Call,
    x: fw.Expr,
    dim: int,
    index: fw.Expr,
    source: fw.Expr,
    reduce: str | None = None,
    include_self: bool = True,
) -> fw.Expr:
    def put(target: fw.Expr, values: Any, **options: Any) -> fw.Expr:
        return fw.put(
            target, from_start(at_least_1d(index), target.shape[dim]), values, dim, **options
        )

    return fw.reshape(_reduce(call, put, at_least_1d(x), source, reduce, include_self), x.shape)


@translates(aten.index_add)
def index_add(
    call: Call, x: fw.Expr, dim: int, index: fw.Expr, source: fw.Expr, alpha: Scalar = 1
) -> fw.Expr:
    return index_reduce(call, x, dim, index, scaled(call, source, alpha), "add")


def _flat_index(arrays: list[fw.Expr], extents: tuple[int, ...]) -> Any:
    """One index for several axes. Each is checked against its own."""
    if len(arrays) == 1:
        return arrays[0]
    pairs = [(cast(index, fw.int64), n) for index, n in zip(arrays, extents, strict=True)]
    checked = [from_start(fw.where((i < 0) & (i >= -n), i + n, i), n) for i, n in pairs]
    return flat_position(checked, extents)


def _put_under_mask(
    call: Call, x: fw.Expr, axis: int, mask: fw.Expr, values: fw.Expr, accumulate: bool
) -> fw.Expr:
    trailing = x.ndim - axis - mask.ndim
    if math.prod(values.shape[: max(values.ndim - trailing, 0)]) != 1:
        raise NotImplementedError("its values vary along a mask")
    values = fw.reshape(values, values.shape[max(values.ndim - trailing, 0) :])
    is_written = fw.reshape(cast(mask, fw.bool_), mask.shape + (1,) * trailing)
    return fw.where(is_written, add(call, x, values) if accumulate else values, x)


@moves(aten.index_put.default, aten._unsafe_index_put)
def index_put(
    call: Call, x: fw.Expr, indices: list[fw.Expr | None], values: fw.Expr, accumulate: bool = False
) -> fw.Expr:
    order, first = gathered_axes(x, indices)
    values = cast(values, call.dtype)
    given = [index for index in indices if index is not None]
    if len(given) == 1 and is_mask(given[0]):
        return fw.astype(_put_under_mask(call, x, first, given[0], values, accumulate), x.dtype)

    arrays, moved = integer_indices(indices), fw.permute_dims(x, order)
    before, extents = moved.shape[:first], moved.shape[first : first + len(arrays)]
    after = moved.shape[first + len(arrays) :]
    index = _flat_index(arrays, extents)
    # The values may have more leading axes of one element than the places have.
    values = fw.reshape(values, values.shape[::-1][: len(before + after) + index.ndim][::-1])
    flat = fw.reshape(moved, (*before, math.prod(extents), *after))

    def put(target: fw.Expr, values: Any, **options: Any) -> fw.Expr:
        return fw.put(target, index, values, first, **options)

    written = _reduce(call, put, flat, values, "add" if accumulate else None)
    return fw.moveaxis(fw.reshape(written, moved.shape), list(range(x.ndim)), order)


@translates(aten.put)
def put_flat(
    _: Call, x: fw.Expr, index: fw.Expr, source: fw.Expr, accumulate: bool = False
) -> fw.Expr:
    return fw.put(x, index, fw.reshape(source, index.shape), reduce=_ADD if accumulate else None)


@moves(aten.masked_scatter)
def masked_scatter(_: Call, x: fw.Expr, mask: fw.Expr, source: fw.Expr) -> fw.Expr:
    x, mask = fw.broadcast_arrays(x, mask)
    counts = fw.reshape(fw.cumulative_sum(fw.reshape(mask, (mask.size,))), mask.shape)
    return fw.where(mask, fw.take(source, fw.where(mask, counts - 1, 0)), x)


@translates(aten.embedding_dense_backward)
def embedding_backward(
    call: Call, dy: fw.Expr, indices: fw.Expr, rows: int, padding: int, scale_by_frequency: bool
) -> fw.Expr:
    if scale_by_frequency:
        counts = fw.bincount(fw.reshape(indices, (indices.size,)), length=rows)
        dy = dy / fw.take(counts, indices)[..., None]
    kept = indices if padding < 0 else fw.where(indices == padding, rows, indices)
    return fw.put(filled(call, (rows, dy.shape[-1]), 0), kept, dy, 0, fw.PutMode.drop, _ADD)
