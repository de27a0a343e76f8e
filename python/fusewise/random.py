"""Random fills.

A value depends on the seed, the sequence and the element's row-major index alone: not on the
device, the layout, or the slice that is evaluated. The seed and the sequence are integers or 0-d
integer arrays. Parameters are numbers, or arrays that broadcast to the shape.
"""

from dataclasses import dataclass
from typing import TypeAlias

from fusewise import _core
from fusewise._core import Expr, Fastest
from fusewise._typing import DeviceLike, Dims, DTypeLike, Operand

__all__ = [
    "Constant",
    "Distribution",
    "Identity",
    "Normal",
    "Sequential",
    "Uniform",
    "bernoulli",
    "dropout",
    "integers",
    "normal",
    "sample",
    "uniform",
]


def uniform(
    shape: Dims,
    *,
    seed: Operand,
    sequence: Operand = 0,
    low: Operand = 0,
    high: Operand = 1,
    dtype: DTypeLike = _core.float32,
    device: DeviceLike | None = None,
    bits: int | None = None,
) -> Expr:
    """Values in [low, high), even after rounding to the dtype.

    `bits` truncates them toward zero to multiples of 2**-bits, for test data whose sums are exact.
    """
    return _core._uniform(shape, seed, sequence, low, high, dtype, device, bits)


def normal(
    shape: Dims,
    *,
    seed: Operand,
    sequence: Operand = 0,
    mean: Operand = 0,
    stddev: Operand = 1,
    dtype: DTypeLike = _core.float32,
    device: DeviceLike | None = None,
    bits: int | None = None,
) -> Expr:
    """Normal values, which saturate at the dtype's limits. `bits` is as in `uniform`."""
    return _core._normal(shape, seed, sequence, mean, stddev, dtype, device, bits)


def integers(
    shape: Dims,
    *,
    seed: Operand,
    sequence: Operand = 0,
    low: Operand = 0,
    high: Operand,
    endpoint: bool = False,
    dtype: DTypeLike = _core.int64,
    device: DeviceLike | None = None,
) -> Expr:
    """Integers in [low, high), or with `endpoint` in [low, high]."""
    if isinstance(high, int) and high == 2**64 and not endpoint:  # No dtype holds this bound.
        high, endpoint = high - 1, True
    return _core._integers(shape, seed, sequence, low, high, endpoint, dtype, device)


def bernoulli(
    shape: Dims,
    *,
    seed: Operand,
    sequence: Operand = 0,
    p: Operand = 0.5,
    dtype: DTypeLike = _core.bool_,
    device: DeviceLike | None = None,
) -> Expr:
    """1 with probability `p`, and otherwise 0."""
    return _core._bernoulli(shape, seed, sequence, p, dtype, device)


def dropout(x: Operand, p: Operand = 0.5, *, seed: Operand, sequence: Operand = 0) -> Expr:
    """0 where `bernoulli` with these arguments is 1, and elsewhere `x * (1 / (1 - p))`."""
    return _core._dropout(x, seed, sequence, p)


@dataclass(frozen=True)
class Uniform:
    low: float = 0
    high: float = 1
    bits: int | None = None


@dataclass(frozen=True)
class Normal:
    mean: float = 0
    stddev: float = 1
    bits: int | None = None


@dataclass(frozen=True)
class Identity:
    pass


@dataclass(frozen=True)
class Sequential:
    start: complex = 0
    step: complex = 1
    fastest: Fastest = Fastest.last_index


@dataclass(frozen=True)
class Constant:
    value: complex = 0


Distribution: TypeAlias = Uniform | Normal | Identity | Sequential | Constant


def sample(
    distribution: Distribution,
    shape: Dims,
    *,
    seed: Operand,
    sequence: Operand = 0,
    dtype: DTypeLike = _core.float32,
    device: DeviceLike | None = None,
) -> Expr:
    """A fill that is chosen at run time."""
    match distribution:
        case Uniform(low, high, bits):
            return _core._uniform(shape, seed, sequence, low, high, dtype, device, bits)
        case Normal(mean, stddev, bits):
            return _core._normal(shape, seed, sequence, mean, stddev, dtype, device, bits)
        case Identity():
            return _core.diagonal_fill(shape, 1.0, 0.0, dtype=dtype, device=device)
        case Sequential(start, step, fastest):
            return _core.sequential(shape, start, step, fastest, dtype=dtype, device=device)
        case Constant(value):
            return _core.full(shape, value, dtype=dtype, device=device)
    raise TypeError(
        f"sample: {distribution!r} is not a Uniform, Normal, Identity, Sequential or Constant."
    )
