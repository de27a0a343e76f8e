// The trigonometric and hyperbolic functions of complex numbers, and their inverses. Each is its
// sibling turned by a right angle. Special values and branch cuts follow C's Annex G.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"
#include "ops/hyperbolic.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

Complex times_i(Complex z) { return {-z.imag, z.real}; }
Complex over_i(Complex z) { return {z.imag, -z.real}; }

/// `cosh(x) * wave` if `sign` is 1, and `sinh(x) * wave` if it is -1. A tiny wave can bring back a
/// factor that has overflowed, and a zero outweighs a NaN.
Value hyperbolic_times(Value x, int sign, Value wave) {
  const HalfSum sum(at_most(abs(x), 2 * exp_limit(x)), sign);
  const Value product = ldexp_any(sum.fraction * wave, sum.exponent);
  const Value of_magnitude = select(wave == 0, wave, product);
  if (sign > 0) return of_magnitude;
  const Value odd = select((x == 0) & isnan(wave), 0, of_magnitude);
  return select(signbit(x), -odd, odd);
}

/// The real part of `cosh(z)` or `sinh(z)`.
Value hyperbolic_real(Complex z, int sign) {
  return select(isinf(z.real) & !isfinite(z.imag), infinity,
                hyperbolic_times(z.real, sign, cos(z.imag)));
}

/// Beyond this, 1 is nothing beside a part of a number.
double far(Value x) { return two_to(precision(x) + 4); }

/// The arcsine of `x + iy` in the first quadrant is `atan2(x, adjacent) + i imag`. Both come from
/// A, the mean of the distances to -1 and 1, with A - 1 and A - x written as sums of positive terms
/// (Hull, Fairgrieve and Tang).
struct Arcsine {
  explicit Arcsine(Complex z) {
    const Value x = abs(z.real), y = abs(z.imag), gap = abs(1 - x);
    const Value to_left = sqrt(fma(x + 1, x + 1, y * y)), to_right = sqrt(fma(gap, gap, y * y));
    // A = max(x, 1) + y^2 bulge
    const Value bulge = 0.5 / (to_left + (x + 1)) + 0.5 / (to_right + gap), rise = y * y * bulge;
    // sqrt(A^2 - c^2), for a c of x or 1. If c is the greater, `y` stays outside: y^2 may
    // underflow.
    const auto leg = [&](Value is_max) {
      const Value sum = (x + 1) + select(is_max, gap + rise, rise);
      const Value root = sqrt(select(is_max, bulge, gap + rise) * sum);
      return select(is_max, y * root, root);
    };
    const Value is_at_branch = (x == 1) & (y < 1 / far(x)), is_far = (x > far(x)) | (y > far(x));
    const auto choose = [&](Value if_far, Value usual) {
      return select(is_far, if_far, select(is_at_branch, sqrt(y), usual));
    };
    adjacent = select(x == 0, 1, choose(y, leg(x > 1)));
    // Halved, so that the modulus does not overflow.
    imag = asinh(choose(hypot(0.5 * x, 0.5 * y), leg(x <= 1))) +
           select(is_far, constant(x.type(), constants::ln2.first), 0);
  }

  Value adjacent;
  Value imag;
};

}  // namespace

Complex sinh(Complex z) {
  return {hyperbolic_real(z, -1), hyperbolic_times(z.real, 1, sin(z.imag))};
}
Complex cosh(Complex z) {
  return {hyperbolic_real(z, 1), hyperbolic_times(z.real, -1, sin(z.imag))};
}

// With h = tanh(x) and t = tan(y), it is (h (1 + t^2) + i t (1 - h^2)) / (1 + h^2 t^2).
Complex tanh(Complex z) {
  const auto [x, y] = z;
  const Value h = careful_tanh(abs(x)), tangent = tan(y), t = abs(tangent);
  const Wide product = exact_product(h, t), denominator = product * product + Wide{1};
  const Value decay = exp(Wide{-2 * abs(x)});
  const Wide sum = ordered_sum(1, decay), sech_squared = Wide{4 * decay} / (sum * sum);
  const Value real = (Wide{h} * (exact_product(t, t) + Wide{1}) / denominator).rounded();
  const Value imag = (Wide{t} * sech_squared / denominator).rounded();
  return {copysign(select(isinf(x) | (x == 0), h, real), x),
          select(isinf(x) | (y == 0), copysign(constant(y.type(), 0), y), copysign(imag, tangent))};
}

Complex sin(Complex z) { return over_i(sinh(times_i(z))); }
Complex cos(Complex z) { return cosh(times_i(z)); }
Complex tan(Complex z) { return over_i(tanh(times_i(z))); }

Complex asin(Complex z) {
  const Arcsine parts(z);
  return {atan2(z.real, parts.adjacent), copysign(parts.imag, z.imag)};
}

Complex acos(Complex z) {
  const Arcsine parts(z);
  return {atan2(parts.adjacent, z.real), -copysign(parts.imag, z.imag)};
}

Complex asinh(Complex z) { return times_i(asin(over_i(z))); }

Complex acosh(Complex z) {
  const Complex angle = acos(z);
  return {abs(angle.imag), copysign(angle.real, z.imag)};
}

// log1p(4x / ((1 - x)^2 + y^2)) / 4 + i atan2(2y, 1 - x^2 - y^2) / 2
Complex atanh(Complex z) {
  const Value whole_x = abs(z.real), whole_y = abs(z.imag);
  const Value x = at_most(whole_x, far(whole_x)), y = at_most(whole_y, far(x));
  const Wide gap = exact_sum(1, -x);
  const Value usual = 0.25 * finite_log1p(Wide{4 * x} / (gap * gap + exact_product(y, y)));
  const Value at_branch = 0.5 * (constants::ln2.first - careful_log(y));
  const Value half_modulus = hypot(0.5 * whole_x, 0.5 * whole_y);
  const Value if_far = 0.25 * whole_x / half_modulus / half_modulus;
  const Value real = select(half_modulus > far(x) / 4, if_far,
                            select((x == 1) & (y < 1 / far(x)), at_branch, usual));
  const Value imag = 0.5 * atan2(2 * y, fma(-y, y, fma(-x, x, 1)));
  return {copysign(select(isinf(z) | (x == 0), 0, real), z.real),
          copysign(select(isinf(whole_y), constants::half_pi.first, imag), z.imag)};
}

Complex atan(Complex z) { return over_i(atanh(times_i(z))); }

}  // namespace fusewise::ops
