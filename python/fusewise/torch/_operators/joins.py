"""Operators that join, repeat or overwrite slices."""

import fusewise as fw
from fusewise.torch._operators.operands import cast, filled, positions, sliced
from fusewise.torch._operators.pads import pad_along
from fusewise.torch._operators.table import Call, aten, moves


@moves(aten.cat)
def cat(call: Call, parts: list[fw.Expr], dim: int = 0) -> fw.Expr:
    # An empty vector may stand beside tensors of any rank.
    kept = [cast(x, call.dtype) for x in parts if x.shape != (0,)]
    return fw.concat(kept, dim) if kept else parts[0]


@moves(aten.stack)
def stack(call: Call, parts: list[fw.Expr], dim: int = 0) -> fw.Expr:
    return fw.stack([cast(x, call.dtype) for x in parts], dim)


@moves(aten.repeat)
def repeat(_: Call, x: fw.Expr, repeats: list[int]) -> fw.Expr:
    return fw.tile(x, repeats)


@moves(aten.flip)
def flip(_: Call, x: fw.Expr, dims: list[int]) -> fw.Expr:
    return fw.flip(x, dims) if x.ndim and dims else x


@moves(aten.roll)
def roll(_: Call, x: fw.Expr, shifts: list[int], dims: list[int] | None = None) -> fw.Expr:
    return fw.roll(x, shifts, dims or None)


moves(aten.tril)(lambda _, x, diagonal=0: fw.tril(x, diagonal))
moves(aten.triu)(lambda _, x, diagonal=0: fw.triu(x, diagonal))


def _updates_little_of_an_input(call: Call, x: fw.Expr, source: fw.Expr) -> bool:
    """Then a `put` is best, since in place it writes only the new elements."""
    target = call.node.args[0]
    is_assigned = any(
        y.target is aten.copy_.default and y.args[0] is target for y in call.node.users
    )
    return is_assigned and 8 * source.size <= x.size


@moves(aten.slice_scatter)
def slice_scatter(
    call: Call,
    x: fw.Expr,
    source: fw.Expr,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> fw.Expr:
    dim %= x.ndim
    places = range(x.shape[dim])[start:end:step]
    if not places:
        return x
    source = cast(source, call.dtype)
    if _updates_little_of_an_input(call, x, source):
        return fw.put(x, fw.arange(places.start, places.stop, step), source, dim)
    if step == 1:
        before, after = slice(places.start), slice(places.stop, None)
        return fw.concat([sliced(x, dim, before), source, sliced(x, dim, after)], dim)
    # Each run of `step` elements gets one of the source's. For `x[i::step]` none is padding.
    first, runs = places.start // step, -(-x.shape[dim] // step)
    padded = pad_along(source, dim, first, runs - first - len(places))
    spread = sliced(fw.repeat(padded, step, dim), dim, slice(x.shape[dim]))
    i = positions(call, x.shape[dim], x.ndim - dim - 1)
    is_written = (i % step == places.start % step) & (i >= places.start) & (i < places.stop)
    return fw.where(is_written, spread, x)


@moves(aten.select_scatter)
def select_scatter(call: Call, x: fw.Expr, source: fw.Expr, dim: int, index: int) -> fw.Expr:
    dim %= x.ndim
    place = range(x.shape[dim])[index]
    if _updates_little_of_an_input(call, x, source):
        return slice_scatter(call, x, fw.expand_dims(source, dim), dim, place, place + 1)
    is_written = positions(call, x.shape[dim], x.ndim - dim - 1) == place
    return fw.where(is_written, fw.expand_dims(cast(source, call.dtype), dim), x)


@moves(aten.diagonal_scatter)
def diagonal_scatter(
    call: Call, x: fw.Expr, source: fw.Expr, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> fw.Expr:
    if source.size == 0:
        return x
    moved = fw.moveaxis(x, (dim1, dim2), (-2, -1))
    rows, columns = positions(call, moved.shape[-2], 1), positions(call, moved.shape[-1])
    values = fw.take(cast(source, call.dtype), rows + min(offset, 0), -1, mode=fw.TakeMode.fill)
    return fw.moveaxis(fw.where(columns - rows == offset, values, moved), (-2, -1), (dim1, dim2))


@moves(aten.slice_backward)
def slice_backward(call: Call, dy: fw.Expr, shape: list[int], *where: int) -> fw.Expr:
    return slice_scatter(call, filled(call, shape, 0), dy, *where)


@moves(aten.select_backward)
def select_backward(call: Call, dy: fw.Expr, shape: list[int], dim: int, index: int) -> fw.Expr:
    return select_scatter(call, filled(call, shape, 0), dy, dim, index)
