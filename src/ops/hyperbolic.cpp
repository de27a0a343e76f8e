// The hyperbolic functions and their inverses.

#include "ops/hyperbolic.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

Value half_sum_of_exponentials(Value a, int sign) {
  const HalfSum sum(at_most(a, exp_limit(a)), sign);
  return ldexp(sum.fraction, sum.exponent);
}

/// Newton's step for a square root, `remainder / (2 root)`. The step is so small that a reciprocal
/// within an eighth will do, and negating the bits gives one, exact at powers of two.
Value root_correction(Value root, Value remainder) {
  const Value origin =
      unsigned_bits(constant(root.type(), 1)) + unsigned_bits(constant(root.type(), 0.5));
  return remainder * reinterpret(origin - unsigned_bits(root), root.type());
}

/// `log1p(argument)`, or `log(2a)` where `a` is so large that they agree.
Value log1p_or_log_of_double(Wide argument, Value a) {
  const Value is_large = a > two_to(precision(a));
  const Value result =
      finite_log1p({select(is_large, a, argument.high), select(is_large, 0, argument.low)},
                   select(is_large, constant(a.type(), 1), 0));
  return select(a < infinity, result, a);
}

}  // namespace

// With a = k log(2) + r, it is 2^(k - 1) ((1 + sign 4^-k) cosh(r) + (1 - sign 4^-k) sinh(r)), which
// needs no division.
HalfSum::HalfSum(Value a, int sign) {
  const Exponential power({a});
  const Value r = power.r, z = r * r;
  const Value mirror = power_of_two(-2 * minimum(power.exponent.as_integer, precision(a)));
  const Value of_cosh = fma(mirror, sign, 1), of_sinh = fma(mirror, -sign, 1);
  const Value lost = fma(mirror, sign, 1 - of_cosh);
  const Value sinh_tail = fma(r * z, fits::sinh(z), power.exact_r.low);
  const Value tails = fma(of_sinh, sinh_tail, fma(of_cosh * z, fits::cosh(z), lost));
  fraction = fma(of_sinh, power.exact_r.high, of_cosh) + tails;
  exponent = power.exponent.as_integer - 1;
}

Value sinh(Value x) { return flip_sign(half_sum_of_exponentials(abs(x), -1), x); }
Value cosh(Value x) { return half_sum_of_exponentials(abs(x), 1); }

// Away from zero, 1 - 2 / (exp(2a) + 1).
Value careful_tanh(Value x) {
  constexpr double rate = 2 * constants::log2_e.first;
  const Value a = at_most(abs(x), 20), z = a * a;
  const Whole k = nearest_whole(a, rate);
  const Value r = fma(a, rate, -k.as_float);
  const Value sum = fma(fma(fits::exp2(r), r, 1), power_of_two(k.as_integer), 1);
  const Value far = fma(moderate_reciprocal(sum), -2, 1);
  return flip_sign(select(a > 0.625, far, fma(a * z, fits::tanh(z), a)), x);
}

Value tanh(Value x) { return fast::applies_to(x) ? fast::tanh(x) : careful_tanh(x); }

// log1p(a + (sqrt(a^2 + 1) - 1))
Value asinh(Value x) {
  const Value a = abs(x), root = moderate_sqrt(fma(a, a, 1));
  const Value correction = root_correction(root, fma(a, a, fma(-root, root, 1)));
  return flip_sign(log1p_or_log_of_double(ordered_sum(Wide{a}, {root - 1, correction}), a), x);
}

// log1p(sqrt(d^2 + 2d) + d), where d = x - 1.
Value acosh(Value x) {
  const Value d = x - 1, root = moderate_sqrt(fma(x, x, -1));
  const Value correction = root_correction(root, fma(d, d, fma(-root, root, 2 * d)));
  return select(x < 1, not_a_number,
                log1p_or_log_of_double(ordered_sum({root, correction}, Wide{d}), x));
}

// log1p(2a / (1 - a)) / 2
Value atanh(Value x) {
  const Value a = abs(x);
  const Value inside = 0.5 * finite_log1p(Wide{2 * a} / ordered_sum(1, -a));
  return flip_sign(select(a < 1, inside, select(a == 1, a * infinity, not_a_number)), x);
}

}  // namespace fusewise::ops
