"""Operators that join, pad, repeat or overwrite slices."""

import functools

import fusewise as fw
from fusewise.torch._operators.operands import Scalar, cast, filled, operand, positions, sliced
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


def _pad(x: fw.Expr, widths: list[int], **options: object) -> fw.Expr:
    """`widths` starts at the last axis, and a negative one crops."""
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
    padded = fw.pad(x, [(max(a, 0), max(b, 0)) for a, b in pairs], **options) if x.ndim else x
    return padded[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in pairs)]


@moves(aten.constant_pad_nd)
def constant_pad(call: Call, x: fw.Expr, widths: list[int], value: Scalar = 0) -> fw.Expr:
    padded = _pad(x, widths, value=operand(value, call.dtype))
    return padded if isinstance(value, int) and value == 0 else fw.astype(padded, call.dtype)


@moves(aten.reflection_pad1d, aten.reflection_pad2d, aten.reflection_pad3d)
def reflection_pad(_: Call, x: fw.Expr, widths: list[int]) -> fw.Expr:
    return _pad(x, widths, mode="reflect")


@moves(aten.replication_pad1d, aten.replication_pad2d, aten.replication_pad3d)
def replication_pad(_: Call, x: fw.Expr, widths: list[int]) -> fw.Expr:
    return _pad(x, widths, mode="edge")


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
    part = functools.partial(sliced, x, dim)
    source = cast(source, call.dtype)
    if step == 1:
        return fw.concat([part(slice(places.start)), source, part(slice(places.stop, None))], dim)
    inside = slice(places.start, places[-1] + 1)
    spread = sliced(fw.repeat(source, step, dim), dim, slice(inside.stop - inside.start))
    is_written = positions(call, spread.shape[dim], x.ndim - dim - 1) % step == 0
    merged = fw.where(is_written, spread, part(inside))
    return slice_scatter(call, x, merged, dim, inside.start, inside.stop)


@moves(aten.select_scatter)
def select_scatter(call: Call, x: fw.Expr, source: fw.Expr, dim: int, index: int) -> fw.Expr:
    dim %= x.ndim
    is_written = positions(call, x.shape[dim], x.ndim - dim - 1) == range(x.shape[dim])[index]
    return fw.where(is_written, fw.expand_dims(cast(source, call.dtype), dim), x)


@moves(aten.diagonal_scatter)
def diagonal_scatter(
    call: Call, x: fw.Expr, source: fw.Expr, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> fw.Expr:
    if source.size == 0:
        return x
    moved = fw.moveaxis(x, (dim1, dim2), (-2, -1))
    rows, columns = positions(call, moved.shape[-2], 1), positions(call, moved.shape[-1])
    values = fw.take(cast(source, call.dtype), rows + min(offset, 0), -1, mode="fill")
    return fw.moveaxis(fw.where(columns - rows == offset, values, moved), (-2, -1), (dim1, dim2))


@moves(aten.slice_backward)
def slice_backward(call: Call, dy: fw.Expr, shape: list[int], *where: int) -> fw.Expr:
    return slice_scatter(call, filled(call, shape, 0), dy, *where)


@moves(aten.select_backward)
def select_backward(call: Call, dy: fw.Expr, shape: list[int], dim: int, index: int) -> fw.Expr:
    return select_scatter(call, filled(call, shape, 0), dy, dim, index)
