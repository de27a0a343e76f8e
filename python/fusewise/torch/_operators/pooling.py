"""Pooling. Each backward operator gathers from the windows that hold an element, so none sorts."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import fusewise as fw
from fusewise.torch._operators.table import Call, aten, moves


class Slide(NamedTuple):
    """How a window moves along one axis."""

    extent: int
    size: int
    step: int
    padding: int
    dilation: int
    ceil_mode: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        room = self.extent + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.step + 1
        # No window starts in the padding at the end.
        return min(-(-room // self.step), (self.extent + self.padding - 1) // self.step) + 1


def _slides(
    rank: int,
    x: fw.Expr,
    size: Sequence[int],
    step: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Slide]:
    def each(values: Sequence[int]) -> list[int]:
        return list(values) * (rank // len(values))

    columns = zip(x.shape[-rank:], *map(each, (size, step or size, padding, dilation)), strict=True)
    return [Slide(*column, ceil_mode) for column in columns]


def _last(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def _windows(x: fw.Expr, slides: list[Slide], border: float) -> fw.Expr:
    widths = [(0, 0)] * (x.ndim - len(slides)) + [
        (s.padding, max((s.count - 1) * s.step + s.span - s.padding - s.extent, 0)) for s in slides
    ]
    _, sizes, steps, _, dilations, _ = zip(*slides, strict=True)
    return fw.sliding_window(fw.pad(x, widths, border), sizes, _last(len(slides)), steps, dilations)


def _grids(call: Call, extents: list[int]) -> list[fw.Expr]:
    """The coordinates along each of these axes."""
    dtype = fw.int32 if math.prod(extents) < 1 << 24 else fw.int64
    return [
        fw.coordinate((n,) + (1,) * (len(extents) - axis - 1), 0, dtype=dtype, device=call.device)
        for axis, n in enumerate(extents)
    ]


def _flat(coordinates: Sequence[fw.Expr], extents: Sequence[int]) -> fw.Expr:
    flat = coordinates[0]
    for i, n in zip(coordinates[1:], extents[1:], strict=True):
        flat = flat * n + i
    return flat


def _flat_or(outside: int, coordinates: list[fw.Expr], extents: Sequence[int]) -> fw.Expr:
    inside = [(i >= 0) & (i < n) for i, n in zip(coordinates, extents, strict=True)]
    return fw.where(functools.reduce(operator.and_, inside), _flat(coordinates, extents), outside)


def _max_pool(rank: int, call: Call, x: fw.Expr, *options: Any) -> tuple[fw.Expr, fw.Expr]:
    slides, extents = _slides(rank, x, *options), x.shape[-rank:]
    lowest = fw.iinfo(x.dtype).min if fw.isdtype(x.dtype, "integral") else -math.inf
    windows = _windows(x, slides, lowest)
    greatest = fw.max(windows, _last(rank))

    grids = _grids(call, [s.count for s in slides] + [s.size for s in slides] + [*extents])
    grids = [grid[(..., *[0] * rank)] for grid in grids[: 2 * rank]]
    coordinates = [
        grids[axis] * s.step + grids[rank + axis] * s.dilation - s.padding
        for axis, s in enumerate(slides)
    ]
    # torch gives the last NaN, or else the first of the greatest.
    size = math.prod(extents)
    places = _flat_or(size, coordinates, extents)
    is_greatest = windows == greatest[(..., *[None] * rank)]
    ranks = fw.where(fw.isnan(windows), -places, fw.where(is_greatest, places, size))
    return greatest, abs(fw.min(ranks, _last(rank)))


def _from_windows(call: Call, y: fw.Expr, slides: list[Slide]) -> fw.Expr:
    """For each element of the input, the values of `y` for the windows near it, along new axes.

    They include all the windows that span the element, and are 0 for those that do not exist.
    """
    rank, counts = len(slides), [s.count for s in slides]
    grids = _grids(call, [s.extent for s in slides] + [-(-s.span // s.step) for s in slides])
    windows = [(grids[i] + s.padding) // s.step - grids[rank + i] for i, s in enumerate(slides)]
    size = math.prod(counts)
    flat = fw.reshape(y, (*y.shape[:-rank], size))
    return fw.take(flat, _flat_or(size, windows, counts), -1, mode="fill")


def _max_pool_backward(rank: int, call: Call, dy: fw.Expr, x: fw.Expr, *options: Any) -> fw.Expr:
    *options, indices = options
    slides, extents = _slides(rank, x, *options), x.shape[-rank:]
    own = _flat(_grids(call, [*extents, *[1] * rank])[:rank], extents)
    is_chosen = _from_windows(call, indices, slides) == own
    total = fw.sum(fw.where(is_chosen, _from_windows(call, dy, slides), 0), _last(rank))
    return fw.astype(total, call.dtype)


for _rank in (2, 3):
    for _name, _rule in [
        ("max_pool{}d_with_indices", _max_pool),
        ("max_pool{}d_with_indices_backward", _max_pool_backward),
    ]:
        moves(getattr(aten, _name.format(_rank)))(functools.partial(_rule, _rank))
