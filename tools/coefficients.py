"""Writes src/ops/coefficients.hpp: the polynomials and constants of the inexact operations.

Needs mpmath. Each polynomial is the shortest that meets its tolerance once its coefficients are
rounded. `./dev accuracy` measures the operations built on them.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mpmath import mp, mpf

mp.prec = 400
SINGLE, DOUBLE = 24, 53
SAMPLES = 200

Function = Callable[[mpf], mpf]


@dataclass
class Fit:
    """A polynomial in x - centre that approximates `function` between `low` and `high`."""

    name: str
    formula: str
    function: Function
    # Turns an error of the polynomial into a relative error of the operation.
    weight: Function
    low: float
    high: float
    centre: float = 0
    # In units of 2^-precision.
    tolerance: float = 0.1
    # The first coefficient is a multiple of this, if it is not 0.
    constant_step: float = 0


def rounded(x: mpf, precision: int) -> mpf:
    with mp.workprec(precision):
        return +x


class Problem:
    """Weighted least squares on Chebyshev nodes, reweighted toward the minimax (Lawson)."""

    def __init__(self, fit: Fit, precision: int) -> None:
        self.fit, self.precision = fit, precision
        angles = (mp.pi * (i + 0.5) / SAMPLES for i in range(SAMPLES))
        nodes = [fit.low + (fit.high - fit.low) * (1 - mp.cos(angle)) / 2 for angle in angles]
        self.powers = [[(x - fit.centre) ** n for x in nodes] for n in range(64)]
        self.values = [fit.function(x) for x in nodes]
        self.weights = [abs(fit.weight(x)) * 2**precision for x in nodes]

    def errors(self, coefficients: list[mpf]) -> list[mpf]:
        samples = zip(self.powers[1], self.values, self.weights, strict=True)
        return [abs(mp.polyval(coefficients[::-1], t) - y) * weight for t, y, weight in samples]

    def solve(self, emphasis: list[mpf], count: int, fixed: list[mpf]) -> list[mpf]:
        """The best `count` coefficients that begin with `fixed`."""
        scales = [e * weight**2 for e, weight in zip(emphasis, self.weights, strict=True)]
        moments = [mp.fdot(scales, self.powers[n]) for n in range(2 * count - 1)]
        scaled = [scale * y for scale, y in zip(scales, self.values, strict=True)]
        free = range(len(fixed), count)
        matrix = mp.matrix([[moments[i + j] for j in free] for i in free])
        right = [mp.fdot(scaled, self.powers[i]) - mp.fdot(fixed, moments[i:]) for i in free]
        return [*fixed, *mp.lu_solve(matrix, right)]

    def attempt(self, count: int) -> list[mpf] | None:
        emphasis = [mpf(1)] * SAMPLES
        for _ in range(12):
            errors = self.errors(self.solve(emphasis, count, []))
            if mp.fdot(emphasis, errors) / mp.fsum(emphasis) > self.fit.tolerance:
                return None
            emphasis = [e * error for e, error in zip(emphasis, errors, strict=True)]
        # One at a time, so that the later coefficients make up for the rounding of the earlier.
        fixed: list[mpf] = []
        for n in range(count):
            exact = self.solve(emphasis, count, fixed)[n]
            step = self.fit.constant_step if n == 0 else 0
            fixed.append(mp.nint(exact / step) * step if step else rounded(exact, self.precision))
        return fixed if max(self.errors(fixed)) <= self.fit.tolerance else None

    def shortest(self) -> list[mpf]:
        return next(filter(None, map(self.attempt, itertools.count(1))))


def odd(name: str, function: Function, limit: float, tolerance: float) -> Fit:
    """For a function whose series begins with x."""
    return Fit(
        name,
        f"{name}(x) = x + x^3 P(x^2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        limit**2,
        tolerance=tolerance,
    )


def even(name: str, function: Function, limit: float) -> Fit:
    """For a function whose series begins with 1."""
    return Fit(
        name,
        f"{name}(x) = 1 + x^2 P(x^2)",
        lambda z: (function(mp.sqrt(z)) - 1) / z,
        lambda z: z / function(mp.sqrt(z)),
        0,
        limit**2,
        tolerance=0.15,
    )


def exp2_fit(name: str, tolerance: float) -> Fit:
    formula, limit = "2^x = 1 + x P(x)", 0.5001
    return Fit(
        name, formula, lambda x: (2**x - 1) / x, lambda x: x / 2**x, -limit, limit, 0, tolerance
    )


def exponential_fits(precision: int) -> Iterator[Fit]:
    limit = 0.3467  # Just over log(2) / 2.

    def tail(x: mpf) -> mpf:
        return (mp.expm1(x) - x) / x**2

    formula = "exp(x) = 1 + x + x^2 P(x)"
    yield Fit("exp", formula, tail, lambda x: x**2 / mp.exp(x), -limit, limit)
    yield Fit("expm1", formula, tail, lambda x: x**2 / mp.expm1(x), -limit, limit, tolerance=0.25)
    yield exp2_fit("exp2", tolerance=0.1)
    yield odd("sinh", mp.sinh, limit, 0.1)
    yield even("cosh", mp.cosh, limit)
    yield odd("tanh", mp.tanh, 0.625, 0.15)

    low, high = 0.5**0.5, 2**0.5
    yield Fit(
        "log",
        "log(1 + x) = x - x^2 / 2 + x^3 P(x)",
        lambda x: (mp.log1p(x) - x + x**2 / 2) / x**3,
        lambda x: x**3 / mp.log1p(x),
        low - 1,
        high - 1,
        tolerance=0.12,
    )
    # pow multiplies this logarithm's relative error by up to the greatest useful exponent.
    magnification = 104 if precision == SINGLE else 745
    yield Fit(
        "atanh",
        "atanh(x) = x + x^3 / 3 + x^5 P(x^2)",
        lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        lambda z: z**2 * magnification,
        0,
        ((high - 1) / (high + 1)) ** 2,
    )
    # One Newton step follows, which squares the error.
    yield Fit(
        "inverse_cbrt",
        "1 / cbrt(x) = P(x), to half the precision",
        lambda x: 1 / mp.cbrt(x),
        mp.cbrt,
        low,
        high,
        centre=1,
        tolerance=2 ** (precision / 2 - 3),
    )


def trigonometric_fits() -> Iterator[Fit]:
    limit = 0.795  # The reduction may overshoot pi / 4.
    yield odd("sin", mp.sin, limit, 0.1)
    yield even("cos", mp.cos, limit)
    yield odd("tan", mp.tan, limit, 0.1)
    yield odd("asin", mp.asin, 0.5, 0.1)
    yield odd("atan", mp.atan, 1, 0.1)


def erfinv_fits(precision: int) -> Iterator[Fit]:
    def ratio(w: mpf) -> mpf:
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x

    at_zero = mp.sqrt(mp.pi) / 2
    yield Fit(
        "erfinv",
        "erfinv(x) = x (sqrt(pi) / 2 + w P(w)), where w = -log(1 - x^2)",
        lambda w: (ratio(w) - at_zero) / w,
        lambda w: w / ratio(w),
        0,
        6.25,
        centre=3,
        tolerance=0.5,
    )
    tails = [("erfinv_tail", 2.5, 4.0, 3), ("erfinv_far_tail", 4.0, 6.01, 5)]
    for name, low, high, centre in tails[: 1 if precision == SINGLE else 2]:
        yield Fit(
            name,
            "erfinv(x) = x (s + P(s)), where s = sqrt(w)",
            lambda s: ratio(s**2) - s,
            lambda s: 1 / ratio(s**2),
            low,
            high,
            centre,
            tolerance=0.5,
        )


def error_function_fits(precision: int) -> Iterator[Fit]:
    yield Fit(
        "erf",
        "erf(x) = x + x P(x^2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        0,
        1,
        tolerance=0.4,
    )
    yield Fit(
        "erf_tail",
        "erfc(x) = 2^(x P(x))",
        lambda x: mp.log(mp.erfc(x), 2) / x,
        lambda x: x * mp.ln2 * (mp.erfc(x) + mpf(2) ** -(precision + 4)),
        1,
        4 if precision == SINGLE else 6,
        centre=1.5,
        tolerance=0.4,
    )

    def scaled_erfc(q: mpf) -> mpf:
        x = 3 * q / (1 - q)
        return (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)

    yield Fit(
        "erfc",
        "(1 + 2x) exp(x^2) erfc(x) = 1 + q P(q), where q = x / (x + 3)",
        lambda q: (scaled_erfc(q) - 1) / q,
        lambda q: q / scaled_erfc(q),
        0,
        0.78 if precision == SINGLE else 0.903,
        centre=0.5,
        tolerance=0.5,
    )


def gelu_fits() -> Iterator[Fit]:
    def slope(x: mpf) -> mpf:
        return mp.log(2 * mp.ncdf(-x), 2) / x

    def weight(x: mpf, floor: float) -> mpf:
        """Relative error, turning absolute where the result is below `floor`."""
        return x * mp.ln2 / max(1, floor / (max(x, 1) * mp.ncdf(-x)))

    formula, limit, step = "2 Phi(-x) = 2^(x P(x))", 14.5, 2.0**-20

    # The first coefficient must be a multiple of `step`: centre where it nearly is one anyway.
    def misfit(x: float) -> mpf:
        steps = (slope(mpf(x)) + x * 11 / 16) / step
        return abs(steps - mp.nint(steps))

    centre = min((6 + i / 1024 for i in range(512)), key=misfit)
    yield Fit(
        "gelu",
        "2 Phi(-x) = 2^(x (P(x) - 11x / 16))",
        lambda x: slope(x) + x * 11 / 16,
        lambda x: weight(x, 2.0**-126),
        0,
        limit,
        centre,
        tolerance=0.8,
        constant_step=step,
    )
    yield Fit("fast_gelu", formula, slope, lambda x: weight(x, 2.0**-12), 0, limit, tolerance=64)


def far_tail_fits(precision: int) -> Iterator[Fit]:
    """For where `erf` has rounded to 1, and only `erfc` can tell the arguments apart."""

    def excess(u: mpf) -> mpf:
        s = 1 / u**2
        rest = mp.exp(-(s**2)) / (1 + mp.sqrt(-mp.expm1(-(s**2))))
        return mp.findroot(lambda y: mp.log(mp.erfc(y) / rest), s) / (1 - rest) - s

    low, high = (4, 10.2) if precision == SINGLE else (6, 27.3)
    yield Fit(
        "erfcinv_tail",
        "erfinv(x) = x (s + P(1 / sqrt(s))), where s = sqrt(w)",
        excess,
        lambda u: u**2,
        high**-0.5,
        low**-0.5,
        centre=0.375 if precision == SINGLE else 0.3125,
        tolerance=0.25,
    )
    root_pi = mp.sqrt(mp.pi)
    yield Fit(
        "erfcx_tail",
        "x exp(x^2) erfc(x) = 1 / sqrt(pi) + z P(z), where z = 1 / x^2",
        lambda z: (mp.exp(1 / z) * mp.erfc(1 / mp.sqrt(z)) / mp.sqrt(z) - 1 / root_pi) / z,
        lambda z: z * root_pi,
        0,
        0.01,
    )


def digamma_root() -> mpf:
    return mp.findroot(mp.digamma, 1.46)


def gamma_fits() -> Iterator[Fit]:
    yield Fit(
        "lgamma",
        "lgamma(2 + r) = r digamma(2) + r^2 P(r)",
        lambda r: (mp.loggamma(2 + r) / r - mp.digamma(2)) / r,
        lambda r: r**2 / mp.loggamma(2 + r),
        -0.5,
        0.5,
        tolerance=0.4,
    )

    def stirling(z: mpf) -> mpf:
        x = 1 / mp.sqrt(z)
        return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)

    yield Fit(
        "stirling",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x",
        stirling,
        mp.sqrt,
        0,
        3.5**-2,
    )
    yield Fit(
        "sin_pi",
        "sin(pi x) / pi = x + x^3 P(x^2)",
        lambda z: (mp.sincpi(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.sincpi(mp.sqrt(z)),
        0,
        0.25,
        tolerance=0.25,
    )
    root = digamma_root()
    slope = mp.psi(1, root)
    yield Fit(
        "digamma",
        "digamma(root + d) = d digamma'(root) + d^2 P(d)",
        lambda d: (mp.digamma(root + d) / d - slope) / d,
        lambda d: d**2 / mp.digamma(root + d),
        -0.462,
        0.539,
        tolerance=0.3,
    )
    yield Fit(
        "digamma_tail",
        "digamma(x) = log(x) - 1 / 2x + z P(z), where z = 1 / x^2",
        lambda z: (mp.digamma(1 / mp.sqrt(z)) + mp.log(z) / 2 + mp.sqrt(z) / 2) / z,
        lambda z: z,
        0,
        3.0**-2,
    )

    def cotangent(z: mpf) -> mpf:
        angle = mp.pi * mp.sqrt(z)
        return angle * mp.cot(angle) / (1 - 4 * z)

    yield Fit(
        "cot_pi",
        "pi x cot(pi x) = (1 - 4x^2) (1 + x^2 P(x^2))",
        lambda z: (cotangent(z) - 1) / z,
        lambda z: z / cotangent(z),
        0,
        0.25,
        tolerance=0.25,
    )


def bessel_fits() -> Iterator[Fit]:
    yield even("i0", lambda x: mp.besseli(0, x), 9)
    peak = mp.npdf(0)

    def scaled(u: mpf) -> mpf:
        x = 1 / (2 * u) - 1
        return mp.besseli(0, x) * mp.exp(-x) * mp.sqrt(x)

    yield Fit(
        "i0_tail",
        "sqrt(x) exp(-x) i0(x) = 1 / sqrt(2 pi) + u P(u), where u = 1 / (2x + 2)",
        lambda u: (scaled(u) - peak) / u,
        lambda u: u / peak,
        1 / 1500,
        1 / 20,
        tolerance=0.25,
    )


def fits(precision: int) -> Iterator[Fit]:
    yield from exponential_fits(precision)
    yield from trigonometric_fits()
    yield from error_function_fits(precision)
    yield from erfinv_fits(precision)
    yield from far_tail_fits(precision)
    yield from gamma_fits()
    yield from bessel_fits()
    if precision == SINGLE:
        yield from gelu_fits()
        yield exp2_fit("exp2_for_halves", tolerance=128)


def literal(x: mpf) -> str:
    digits, exponent = float(x).hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}"


def wrapped(items: list[str]) -> str:
    return textwrap.fill(
        ", ".join(items),
        96,
        initial_indent=" " * 4,
        subsequent_indent=" " * 4,
        break_on_hyphens=False,
    )


def polynomials() -> Iterator[str]:
    by_name: dict[str, list[tuple[Fit, int]]] = {}
    for precision in (SINGLE, DOUBLE):
        for fit in fits(precision):
            by_name.setdefault(fit.name, []).append((fit, precision))
    for name, versions in by_name.items():
        yield f"\n/// {versions[0][0].formula}\ninline constexpr Polynomial {name} = {{"
        for fit, precision in versions:
            problem = Problem(fit, precision)
            coefficients = problem.shortest()
            error = float(max(problem.errors(coefficients)))
            field = "for_float32" if precision == SINGLE else "for_float64"
            yield (
                f"  // {len(coefficients)} terms on [{fit.low:.4g}, {fit.high:.4g}],"
                f" within {error:.2g} * 2^-{precision}."
            )
            yield f"  .{field} = {{{fit.centre}, {{"
            yield wrapped([literal(c) for c in coefficients]) + "}},"
        yield "};"


def constants() -> Iterator[str]:
    selu_scale = mpf("1.0507009873554804934193349852946")
    selu_alpha = mpf("1.6732632423543772848170429916717")
    values = {
        "half_pi": mp.pi / 2,
        "ln2": mp.ln2,
        "ln10": mp.ln10,
        "log2_e": 1 / mp.ln2,
        "log10_e": 1 / mp.ln10,
        "log10_2": mp.log10(2),
        "third": 1 / mpf(3),
        "sqrt_half": mp.sqrt(0.5),
        "half_sqrt_pi": mp.sqrt(mp.pi) / 2,
        "normal_peak": mp.npdf(0),
        "inverse_sqrt_pi": 1 / mp.sqrt(mp.pi),
        "stirling_offset": (mp.log(2 * mp.pi) - 1) / 2,
        "digamma_of_two": mp.digamma(2),
        "digamma_root_fraction": digamma_root() - 1,
        "digamma_slope": mp.psi(1, digamma_root()),
        "gelu_linear": mp.sqrt(8 / mp.pi),
        "gelu_cubic": mp.sqrt(8 / mp.pi) * mpf("0.044715"),
        "selu_slope": selu_scale,
        "selu_depth": selu_scale * selu_alpha,
    }
    for name, value in values.items():
        parts: list[mpf] = []
        for _ in range(3):
            parts.append(rounded(value - mp.fsum(parts), DOUBLE))
        yield f"inline constexpr Constant {name} = {{"
        yield wrapped([literal(part) for part in parts]) + "};"


def bits_of_two_over_pi() -> Iterator[str]:
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 32 * (i - 1))) % 2**32 for i in range(40)]
    yield "\n/// 2 / pi in base 2^32, with two digits before the point."
    yield f"inline constexpr std::array<std::uint32_t, {len(words)}> two_over_pi_digits = {{"
    yield wrapped([f"0x{word:08x}" for word in words]) + "};"


def main() -> None:
    lines = [
        "#pragma once\n",
        "// Written by tools/coefficients.py.",
        "// clang-format off\n",
        '#include "ops/polynomial.hpp"\n',
        "namespace fusewise::ops::constants {\n",
        *constants(),
        *bits_of_two_over_pi(),
        "\n}  // namespace fusewise::ops::constants\n",
        "namespace fusewise::ops::fits {",
        *polynomials(),
        "\n}  // namespace fusewise::ops::fits\n",
    ]
    (Path(__file__).parent.parent / "src/ops/coefficients.hpp").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
