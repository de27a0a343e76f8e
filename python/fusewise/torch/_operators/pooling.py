"""Pooling. Each backward operator gathers from the windows that hold an element, so none sorts."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import fusewise as fw
from fusewise.torch._operators.operands import extreme, flat_position, is_integer
from fusewise.torch._operators.table import Call, aten, translates

# A window of up to so many elements is unrolled.
_MOST_TAPS = 27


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
    def windows(self) -> int:
        room = self.extent + 2 * self.padding - self.span
        if not self.ceil_mode:
            return room // self.step + 1
        # No window starts in the padding at the end.
        return min(-(-room // self.step), (self.extent + self.padding - 1) // self.step) + 1


def _slides(
    extents: Sequence[int],
    size: Sequence[int],
    step: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[Slide]:
    columns = [list(x) * (len(extents) // len(x)) for x in (size, step or size, padding, dilation)]
    return [Slide._make((*row, ceil_mode)) for row in zip(extents, *columns, strict=True)]


def _last(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def _grids(call: Call, extents: list[int], bound: int) -> list[fw.Expr]:
    """The coordinates along each of these axes, for arithmetic that stays within `bound`."""
    dtype = fw.int32 if bound < 1 << 30 else fw.int64
    return [
        fw.coordinate((n,) + (1,) * (len(extents) - axis - 1), 0, dtype=dtype, device=call.device)
        for axis, n in enumerate(extents)
    ]


def _bound(slides: list[Slide]) -> int:
    return math.prod(s.extent + 2 * s.span + s.step for s in slides)


def _places(coordinates: list[fw.Expr], extents: Sequence[int], tests: Iterable[Any]) -> fw.Expr:
    """Flat positions, and the first one past the end wherever a test fails."""
    flat = flat_position(coordinates, extents)
    return fw.where(functools.reduce(operator.and_, tests), flat, math.prod(extents))


def _read(x: fw.Expr, places: fw.Expr) -> fw.Expr:
    """`places` has two axes for each pooled one. Past the end it reads 0."""
    rank = places.ndim // 2
    flat = fw.reshape(x, (*x.shape[:-rank], math.prod(x.shape[-rank:])))
    return fw.take(flat, places, -1, mode=fw.TakeMode.fill)


def _windows(x: fw.Expr, slides: list[Slide], border: float) -> fw.Expr:
    widths = [(0, 0)] * (x.ndim - len(slides)) + [
        (s.padding, max((s.windows - 1) * s.step + s.span - s.padding - s.extent, 0))
        for s in slides
    ]
    _, sizes, steps, _, dilations, _ = zip(*slides, strict=True)
    return fw.sliding_window(fw.pad(x, widths, border), sizes, _last(len(slides)), steps, dilations)


def _windows_over_places(call: Call, slides: list[Slide]) -> fw.Expr:
    """For each element, the windows that span it."""
    depths = [-(-s.span // s.step) for s in slides]
    grids = _grids(call, [s.extent for s in slides] + depths, _bound(slides))
    found, tests = [], []
    for axis, s in enumerate(slides):
        padded = grids[axis] + s.padding
        window = padded // s.step - grids[len(slides) + axis]
        found.append(window)
        tests.append((window >= 0) & (window < s.windows) & (padded - window * s.step < s.span))
    return _places(found, [s.windows for s in slides], tests)


def _overlaps(call: Call, counts: Sequence[int], extents: Sequence[int]) -> fw.Expr:
    """Cuts a box into `counts` cells and into `extents` cells: for each of the first, the second
    that it meets. Those are an adaptive pooling's windows, or the other way round their readers."""
    pairs = list(zip(counts, extents, strict=True))
    depths = [(n + m - math.gcd(m, n) - 1) // m + 1 for m, n in pairs]
    grids = _grids(call, [*counts, *depths], math.prod((m + 1) * (n + 1) for m, n in pairs))
    found = [grids[i] * n // m + grids[len(pairs) + i] for i, (m, n) in enumerate(pairs)]
    tests = (found[i] * m < (grids[i] + 1) * n for i, (m, n) in enumerate(pairs))
    return _places(found, extents, tests)


def _greatest(windows: fw.Expr, places: fw.Expr, size: int) -> tuple[fw.Expr, fw.Expr]:
    """Its place is that of the last NaN, or else of the first such element."""
    axes = _last(places.ndim // 2)
    greatest = fw.max(windows, axes)
    is_greatest = windows == fw.expand_dims(greatest, axes)
    keys = fw.where(fw.isnan(windows), -places, fw.where(is_greatest, places, size))
    return greatest, abs(fw.min(keys, axes))


def _sum_where_chosen(call: Call, dy: fw.Expr, chosen: fw.Expr, readers: fw.Expr) -> fw.Expr:
    rank = readers.ndim // 2
    own = fw.sequential(readers.shape[:rank] + (1,) * rank, dtype=fw.int64, device=call.device)
    return fw.sum(fw.where(_read(chosen, readers) == own, _read(dy, readers), 0), _last(rank))


def _greatest_of_taps(
    windows: fw.Expr, starts: list[fw.Expr], slides: list[Slide]
) -> tuple[fw.Expr, fw.Expr]:
    """`_greatest` as element-wise work, which reads each window once."""
    extents = [s.extent for s in slides]
    # If all are -inf, it is the first that is no padding.
    firsts = [fw.maximum(i, i % s.dilation) for i, s in zip(starts, slides, strict=True)]
    origin = flat_position(starts, extents)
    greatest: Any = extreme(windows.dtype, greatest=False)
    offset = flat_position(firsts, extents) - origin
    for tap in itertools.product(*(range(s.size) for s in slides)):
        value = windows[(..., *tap)]
        wins = (value > greatest) | fw.isnan(value)
        distance = flat_position(
            [i * s.dilation for i, s in zip(tap, slides, strict=True)], extents
        )
        greatest, offset = fw.where(wins, value, greatest), fw.where(wins, distance, offset)
    return greatest, origin + offset


def max_pool(rank: int, call: Call, x: fw.Expr, *options: Any) -> tuple[fw.Expr, fw.Expr]:
    extents = x.shape[-rank:]
    slides = _slides(extents, *options)
    windows = _windows(x, slides, extreme(x.dtype, greatest=False))
    grids = _grids(call, [s.windows for s in slides], _bound(slides))
    starts = [i * s.step - s.padding for i, s in zip(grids, slides, strict=True)]
    if math.prod(windows.shape[-rank:]) <= _MOST_TAPS:
        return _greatest_of_taps(windows, starts, slides)
    taps = _grids(call, [s.size for s in slides], _bound(slides))
    found = [
        fw.expand_dims(start, _last(rank)) + tap * s.dilation
        for start, tap, s in zip(starts, taps, slides, strict=True)
    ]
    tests = ((i >= 0) & (i < n) for i, n in zip(found, extents, strict=True))
    return _greatest(windows, _places(found, extents, tests), math.prod(extents))


def max_pool_backward(rank: int, call: Call, dy: fw.Expr, x: fw.Expr, *options: Any) -> fw.Expr:
    readers = _windows_over_places(call, _slides(x.shape[-rank:], *options[:-1]))
    return _sum_where_chosen(call, dy, options[-1], readers)


def adaptive_max_pool(rank: int, call: Call, x: fw.Expr, shape: list[int]) -> Any:
    places, size = _overlaps(call, shape, x.shape[-rank:]), math.prod(x.shape[-rank:])
    windows = fw.where(places < size, _read(x, places), extreme(x.dtype, greatest=False))
    return _greatest(windows, places, size)


def adaptive_max_pool_backward(
    rank: int, call: Call, dy: fw.Expr, x: fw.Expr, chosen: fw.Expr
) -> fw.Expr:
    return _sum_where_chosen(call, dy, chosen, _overlaps(call, x.shape[-rank:], dy.shape[-rank:]))


def _averaging(
    call: Call,
    extents: Sequence[int],
    size: Sequence[int],
    step: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> tuple[list[Slide], Any]:
    """The windows, and what the sum of each is divided by."""
    slides = _slides(extents, size, step, padding, (1,), ceil_mode)
    if divisor is not None:
        return slides, divisor
    if not ceil_mode and (counts_padding or not any(padding)):
        return slides, math.prod(s.size for s in slides)
    lengths = []
    for s, window in zip(
        slides, _grids(call, [s.windows for s in slides], _bound(slides)), strict=True
    ):
        start, margin = window * s.step - s.padding, s.padding if counts_padding else 0
        lengths.append(fw.minimum(start + s.size, s.extent + margin) - fw.maximum(start, -margin))
    return slides, math.prod(lengths)


def average_pool(rank: int, call: Call, x: fw.Expr, *options: Any) -> fw.Expr:
    if is_integer(x.dtype):
        raise NotImplementedError("it averages integers")
    slides, divisor = _averaging(call, x.shape[-rank:], *options)
    return fw.divide(fw.sum(_windows(x, slides, 0), _last(rank)), divisor)


def _sum_of_shares(dy: fw.Expr, divisor: Any, readers: fw.Expr) -> fw.Expr:
    axes = _last(readers.ndim // 2)
    if isinstance(divisor, int):
        return fw.sum(_read(dy, readers), axes) / divisor
    return fw.sum(_read(dy / divisor, readers), axes)


def average_pool_backward(rank: int, call: Call, dy: fw.Expr, x: fw.Expr, *options: Any) -> fw.Expr:
    slides, divisor = _averaging(call, x.shape[-rank:], *options)
    return _sum_of_shares(dy, divisor, _windows_over_places(call, slides))


def _adaptive_sizes(call: Call, counts: Sequence[int], extents: Sequence[int]) -> Any:
    pairs = list(zip(counts, extents, strict=True))
    if all(n % m == 0 for m, n in pairs):
        return math.prod(extents) // math.prod(counts)
    grids = _grids(call, list(counts), math.prod((m + 1) * (n + 1) for m, n in pairs))
    return math.prod(
        ((i + 1) * n + m - 1) // m - i * n // m for i, (m, n) in zip(grids, pairs, strict=True)
    )


def adaptive_average_pool(rank: int, call: Call, x: fw.Expr, shape: list[int]) -> fw.Expr:
    extents = x.shape[-rank:]
    sizes = _adaptive_sizes(call, shape, extents)
    if isinstance(sizes, int):
        return average_pool(rank, call, x, [n // m for m, n in zip(shape, extents, strict=True)])
    return fw.divide(fw.sum(_read(x, _overlaps(call, shape, extents)), _last(rank)), sizes)


def adaptive_average_pool_backward(rank: int, call: Call, dy: fw.Expr, x: fw.Expr) -> fw.Expr:
    counts, extents = dy.shape[-rank:], x.shape[-rank:]
    sizes = _adaptive_sizes(call, counts, extents)
    return _sum_of_shares(dy, sizes, _overlaps(call, extents, counts))


_RULES: dict[str, Callable[..., Any]] = {
    "max_pool{}d_with_indices": max_pool,
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "adaptive_max_pool{}d": adaptive_max_pool,
    "adaptive_max_pool{}d_backward": adaptive_max_pool_backward,
    "avg_pool{}d": average_pool,
    "avg_pool{}d_backward": average_pool_backward,
    "_adaptive_avg_pool{}d": adaptive_average_pool,
    "_adaptive_avg_pool{}d_backward": adaptive_average_pool_backward,
}
for _name, _rule in _RULES.items():
    for _rank in (2, 3):
        translates(getattr(aten, _name.format(_rank)))(functools.partial(_rule, _rank))
