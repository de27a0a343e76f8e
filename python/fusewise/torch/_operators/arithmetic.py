"""Element-wise arithmetic, mathematical functions, comparisons and logic."""

import math
from collections.abc import Callable
from typing import Any

from torch._inductor import inductor_prims

import fusewise as fw
from fusewise.torch._operators.operands import (
    Scalar,
    cast,
    common_dtype,
    is_complex,
    is_integer,
    is_literal,
    operand,
    operands,
)
from fusewise.torch._operators.table import Call, aten, moves, translates

Function = Callable[..., fw.Expr]

_SAME_NAMES = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil cos cosh digamma erf erfc erfinv exp exp2 expm1
    floor hypot i0 lgamma log log10 log1p log2 logaddexp nextafter reciprocal rsqrt sin sinh sqrt
    tan tanh trunc xlogy
"""

# Their operands are converted to the result's dtype.
_ROUNDED: dict[Any, Function] = {
    **{getattr(aten, name): getattr(fw, name) for name in _SAME_NAMES.split()},
    aten.bitwise_not: fw.bitwise_invert,
    aten.__lshift__: fw.bitwise_left_shift,
    aten.__rshift__: fw.bitwise_right_shift,
    aten.special_erfcx: fw.erfcx,
    aten.special_ndtri: fw.ndtri,
    aten.round.default: fw.round,
    aten.true_divide: fw.divide,
    aten.frac: lambda x: x - fw.trunc(x),
    aten.remainder: fw.remainder,
    aten.fmod: fw.fmod,
    aten.maximum: fw.maximum,
    aten.minimum: fw.minimum,
    aten.fmax: fw.fmax,
    aten.fmin: fw.fmin,
}
# Their operands are converted to the dtype that they promote to.
_COMPARISONS: dict[Any, Function] = {
    aten.eq: fw.equal,
    aten.ne: fw.not_equal,
    aten.lt: fw.less,
    aten.le: fw.less_equal,
    aten.gt: fw.greater,
    aten.ge: fw.greater_equal,
}
# As the first, but their results need no rounding.
_EXACT: dict[Any, Function] = {
    aten.neg: fw.negative,
    aten._conj_physical: fw.conj,
    aten.logical_and: fw.logical_and,
    aten.logical_or: fw.logical_or,
    aten.logical_xor: fw.logical_xor,
    aten.logical_not: fw.logical_not,
}
# Their operand keeps its dtype.
_PROPERTIES: dict[Any, Function] = {
    aten.abs: fw.abs,
    aten.isnan: fw.isnan,
    aten.isinf: fw.isinf,
}


def in_result_dtype(function: Function) -> Function:
    return lambda call, *values: function(*operands(call, *values))


def _comparison(function: Function) -> Function:
    def compare(call: Call, x: Scalar, y: Scalar) -> fw.Expr:
        is_uniform = isinstance(x, fw.Expr) and isinstance(y, fw.Expr) and x.dtype == y.dtype
        return function(*((x, y) if is_uniform else operands(call, x, y, dtype=common_dtype(call))))

    return compare


def _unconverted(function: Function) -> Function:
    return lambda _, x: function(x)


for _functions, _register, _adapt in [
    (_ROUNDED, translates, in_result_dtype),
    (_EXACT, moves, in_result_dtype),
    (_COMPARISONS, moves, _comparison),
    (_PROPERTIES, translates, _unconverted),
]:
    for _operator, _function in _functions.items():
        _register(_operator)(_adapt(_function))


@translates(aten.mul)
def multiply(call: Call, x: Scalar, y: Scalar) -> fw.Expr:
    return (fw.logical_and if call.dtype == fw.bool_ else fw.multiply)(*operands(call, x, y))


def scaled(call: Call, x: Scalar, alpha: Scalar) -> Any:
    return x if is_literal(alpha, 1) else multiply(call, x, alpha)


@translates(aten.add)
def add(call: Call, x: Scalar, y: Scalar, alpha: Scalar = 1) -> fw.Expr:
    x, y = operands(call, x, scaled(call, y, alpha))
    return (fw.logical_or if call.dtype == fw.bool_ else fw.add)(x, y)


@translates(aten.sub)
def subtract(call: Call, x: Scalar, y: Scalar, alpha: Scalar = 1) -> fw.Expr:
    return fw.subtract(*operands(call, x, scaled(call, y, alpha)))


@translates(aten.rsub)
def subtract_from(call: Call, x: Scalar, y: Scalar, alpha: Scalar = 1) -> fw.Expr:
    return subtract(call, y, x, alpha)


@translates(aten.div)
def divide(call: Call, x: Scalar, y: Scalar, rounding_mode: str | None = None) -> fw.Expr:
    x, y = operands(call, x, y)
    if rounding_mode is None:
        return fw.divide(x, y)
    if rounding_mode == "floor":
        return floor_divide(call, x, y)
    if is_integer(call.dtype):
        return fw.floor_divide(x - fw.fmod(x, y), y)
    return fw.trunc(fw.astype(fw.divide(x, y), call.dtype))


@translates(aten.floor_divide)
def floor_divide(call: Call, x: Scalar, y: Scalar) -> fw.Expr:
    x, y = operands(call, x, y)
    quotient = fw.floor_divide(x, y)
    if is_integer(call.dtype):
        return quotient
    # With an infinite operand torch follows Python, and fusewise the array API standard.
    by_infinity = fw.isinf(y) & (x != 0) & (fw.signbit(x) != fw.signbit(y)) & (x == x)
    return fw.where(fw.isinf(x) & (y != 0), math.nan, fw.where(by_infinity, -1, quotient))


@translates(aten.pow)
def power(call: Call, x: Scalar, y: Scalar) -> fw.Expr:
    if isinstance(y, bool):
        raise NotImplementedError("tracing and eager mode differ on its dtype")
    x, y = operands(call, x, y)
    if is_literal(y, 0.5) or (is_literal(y, -0.5) and not is_complex(call.dtype)):
        return (fw.sqrt if y == 0.5 else fw.rsqrt)(x)  # They differ from pow at -0 and -inf.
    return fw.pow(x, y)


@translates(aten.sign, aten.sgn)
def sign(_: Call, x: fw.Expr) -> fw.Expr:
    if x.dtype == fw.bool_:
        return x
    return fw.sign(x) if is_complex(x.dtype) else fw.where(fw.isnan(x), 0, fw.sign(x))


@translates(aten.angle)
def argument(_: Call, x: fw.Expr) -> fw.Expr:
    if not is_complex(x.dtype):
        raise NotImplementedError("versions of torch differ on the angle of -0")
    return fw.angle(x)


@moves(aten.signbit)
def signbit(_: Call, x: fw.Expr) -> fw.Expr:
    """Unlike fusewise's, it sees the sign of a NaN."""
    if not fw.isdtype(x.dtype, "real floating"):
        return x < 0
    return fw.bitcast(x, getattr(fw, f"int{x.dtype.bit_width}")) < 0


@translates(aten.copysign)
def copysign(call: Call, x: fw.Expr, y: Scalar) -> fw.Expr:
    magnitude = abs(cast(x, call.dtype))
    is_negative = signbit(call, y) if isinstance(y, fw.Expr) else math.copysign(1, y.real) < 0
    return fw.where(is_negative, -magnitude, magnitude)


@translates(aten.round.decimals)
def round_to(_: Call, x: fw.Expr, decimals: int) -> fw.Expr:
    scale = 10.0 ** abs(decimals)
    return fw.round(x * scale) / scale if decimals >= 0 else fw.round(x / scale) * scale


@moves(aten.complex)
def make_complex(call: Call, real: fw.Expr, imaginary: fw.Expr) -> fw.Expr:
    return fw.bitcast(fw.stack(fw.broadcast_arrays(real, imaginary), -1), call.dtype)[..., 0]


@translates(aten.polar)
def polar(call: Call, radius: fw.Expr, angle: fw.Expr) -> fw.Expr:
    return make_complex(call, radius * fw.cos(angle), radius * fw.sin(angle))


@translates(aten.where.self)
def where(call: Call, condition: fw.Expr, x: fw.Expr, y: fw.Expr) -> fw.Expr:
    return fw.where(cast(condition, fw.bool_), cast(x, call.dtype), cast(y, call.dtype))


@translates(aten.masked_fill)
def masked_fill(call: Call, x: fw.Expr, mask: fw.Expr, value: Scalar) -> fw.Expr:
    return fw.where(mask, operand(value, call.dtype), x)


@translates(aten.clamp, aten.clamp_min)
def clamp(call: Call, x: fw.Expr, min: Scalar | None = None, max: Scalar | None = None) -> fw.Expr:
    bounds = [None if bound is None else operand(bound, call.dtype) for bound in (min, max)]
    return fw.clip(cast(x, call.dtype), *bounds)


@translates(aten.hardtanh)
def hardtanh(call: Call, x: fw.Expr, min: Scalar = -1, max: Scalar = 1) -> fw.Expr:
    return clamp(call, x, min, max)


@translates(aten.clamp_max)
def clamp_max(call: Call, x: fw.Expr, max: Scalar) -> fw.Expr:
    return clamp(call, x, None, max)


@translates(aten.addcmul)
def addcmul(call: Call, x: fw.Expr, a: fw.Expr, b: fw.Expr, value: Scalar = 1) -> fw.Expr:
    return add(call, x, multiply(call, scaled(call, a, value), b))


@translates(inductor_prims.fma)
def fused_multiply_add(call: Call, *values: Scalar) -> fw.Expr:
    """Dynamo writes `add_` and `addcmul_` with it."""
    a, b, c = operands(call, *values)
    return a * b + c if is_complex(call.dtype) else fw.fma(a, b, c)


@translates(aten.addcdiv)
def addcdiv(call: Call, x: fw.Expr, a: fw.Expr, b: fw.Expr, value: Scalar = 1) -> fw.Expr:
    return add(call, x, divide(call, scaled(call, a, value), b))


@translates(aten.lerp)
def lerp(call: Call, start: fw.Expr, end: fw.Expr, weight: Scalar) -> fw.Expr:
    """It steps from the nearer end, so that both ends are exact."""
    a, b, t = operands(call, start, end, weight)
    if isinstance(t, fw.Expr):
        is_near = abs(t) < 0.5
        return fw.add(fw.where(is_near, a, b), fw.where(is_near, t, t - 1) * (b - a))
    return fw.add(a, t * (b - a)) if abs(t) < 0.5 else fw.add(b, (t - 1) * (b - a))
