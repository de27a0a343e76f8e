"""Views and copies."""

import itertools
from typing import Any

import fusewise as fw
from fusewise.torch._examples import example_of
from fusewise.torch._operators.operands import Dims, cast, sliced
from fusewise.torch._operators.table import Call, aten, moves, prims


@moves(aten.view.default, aten.reshape.default, aten._unsafe_view.default)
def reshape(_: Call, x: fw.Expr, shape: list[int]) -> fw.Expr:
    return fw.reshape(x, shape)


@moves(aten._reshape_alias.default)
def reshape_alias(_: Call, x: fw.Expr, shape: list[int], strides: list[int]) -> fw.Expr:
    return fw.reshape(x, shape)


@moves(aten.clone, aten.alias, aten.detach, aten.lift_fresh, aten.lift_fresh_copy)
def same(_: Call, x: fw.Expr, **_layout: Any) -> fw.Expr:
    return x


@moves(aten._to_copy.default, prims.convert_element_type.default)
def convert(call: Call, x: fw.Expr, *_dtype: Any, **options: Any) -> fw.Expr:
    source, result = example_of(call.node.all_input_nodes[0]), example_of(call.node)
    if options.get("pin_memory") or source.device != result.device:
        raise NotImplementedError("it copies to another kind of memory")
    return cast(x, call.dtype)


@moves(aten.copy_.default, aten.copy.default)
def copy(call: Call, target: fw.Expr, source: fw.Expr, non_blocking: bool = False) -> fw.Expr:
    return fw.broadcast_to(cast(source, call.dtype), target.shape)


@moves(aten.view.dtype)
def bitcast(call: Call, x: fw.Expr, _dtype: Any) -> fw.Expr:
    return fw.bitcast(x, call.dtype)


@moves(aten.view_as_real.default)
def view_as_real(call: Call, x: fw.Expr) -> fw.Expr:
    return fw.bitcast(x[..., None], call.dtype)


@moves(aten.view_as_complex.default)
def view_as_complex(call: Call, x: fw.Expr) -> fw.Expr:
    return fw.bitcast(x, call.dtype)[..., 0]


@moves(aten.permute.default)
def permute(_: Call, x: fw.Expr, dims: list[int]) -> fw.Expr:
    return fw.permute_dims(x, dims)


@moves(aten.transpose.int, aten.t.default)
def transpose(_: Call, x: fw.Expr, dim0: int = 0, dim1: int = -1) -> fw.Expr:
    if x.ndim < 2:
        return x
    axes = list(range(x.ndim))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return fw.permute_dims(x, axes)


@moves(aten.expand.default)
def expand(_: Call, x: fw.Expr, size: list[int], implicit: bool = False) -> fw.Expr:
    shape = [x.shape[axis - len(size)] if n == -1 else n for axis, n in enumerate(size)]
    return fw.broadcast_to(x, shape)


@moves(aten.unsqueeze.default)
def unsqueeze(_: Call, x: fw.Expr, dim: int) -> fw.Expr:
    return fw.expand_dims(x, dim)


@moves(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(_: Call, x: fw.Expr, dim: Dims = None) -> fw.Expr:
    dims = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return fw.squeeze(x, [axis for axis in dims if x.ndim and x.shape[axis] == 1])


@moves(aten.select.int)
def select(_: Call, x: fw.Expr, dim: int, index: int) -> fw.Expr:
    return sliced(x, dim, index)


@moves(aten.slice.Tensor)
def slice_(
    _: Call,
    x: fw.Expr,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> fw.Expr:
    return sliced(x, dim, slice(start, end, step))


@moves(aten.split_with_sizes.default)
def split_with_sizes(_: Call, x: fw.Expr, sizes: list[int], dim: int = 0) -> list[fw.Expr]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [sliced(x, dim, slice(*pair)) for pair in bounds]


@moves(aten.split.Tensor)
def split(_: Call, x: fw.Expr, size: int, dim: int = 0) -> list[fw.Expr]:
    starts = range(0, max(x.shape[dim], 1), max(size, 1))
    return [sliced(x, dim, slice(start, start + size)) for start in starts]


@moves(aten.unbind.int)
def unbind(_: Call, x: fw.Expr, dim: int = 0) -> list[fw.Expr]:
    return [sliced(x, dim, index) for index in range(x.shape[dim])]


@moves(aten.diagonal.default)
def diagonal(_: Call, x: fw.Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> fw.Expr:
    return fw.diagonal(x, offset, dim1, dim2)


@moves(aten.unfold.default)
def unfold(_: Call, x: fw.Expr, dim: int, size: int, step: int) -> fw.Expr:
    return fw.sliding_window(x, size, dim, step) if x.ndim else x[None][:size]
