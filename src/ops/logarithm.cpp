// Logarithms: the exponent, plus a polynomial of the significand.

#include "ops/logarithm.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// `log(1 + f)`, where `1 + f` is a significand from `split`. Not normalized.
Wide log1p_of_small(Value f) {
  const Value minus_half_f = f * -0.5;
  const Value high = fma(minus_half_f, f, f);
  const Value rounding_error = fma(minus_half_f, f, f - high);
  return {high, fma(f * f * f, fits::log(f), rounding_error)};
}

/// `logarithm + count * log(2)`, for a whole `count`.
Value plus_doublings(Wide logarithm, Value count) {
  const Wide ln2 = constants::ln2.wide(count.type());
  return fma(count, ln2.high, logarithm.high + fma(count, ln2.low, logarithm.low));
}

/// `logarithm`, where `x` is positive and finite.
Value with_special_cases(Value x, Value logarithm) {
  const Value at_the_edge = select(x == 0, -infinity, select(x < 0, not_a_number, x));
  return select((x > 0) & (x < infinity), logarithm, at_the_edge);
}

/// `log(significand) * factor`.
Value log_in_base(Value significand, const Constant& factor) {
  const Wide in_e = log1p_of_small(significand - 1), scale = factor.wide(significand.type());
  return fma(in_e.high, scale.high, fma(in_e.low, scale.high, in_e.high * scale.low));
}

Value natural(const Split& x) {
  return plus_doublings(log1p_of_small(x.significand - 1), x.exponent_as_float());
}

/// Without the low part. Its roundings are affordable only in float32, where every input has been
/// tried. It keeps the sign of a zero `f` if `halvings` is +0.
Value short_log1p(Value f, Value halvings) {
  return fma(halvings, -constants::ln2.first, fma(f * f, fma(fits::log(f), f, -0.5), f));
}

Value short_natural(const Split& x) {
  return short_log1p(x.significand - 1, -x.exponent_as_float());
}

Value binary(const Split& x) {
  return x.exponent_as_float() + log_in_base(x.significand, constants::log2_e);
}

Value decimal(const Split& x) {
  const Value count = x.exponent_as_float();
  const Wide step = constants::log10_2.wide(count.type());
  return fma(count, step.high,
             fma(count, step.low, log_in_base(x.significand, constants::log10_e)));
}

/// The checks for all but positive, normal numbers would be a third of the work.
Value of_parts(Value x, Value (*logarithm)(const Split&)) {
  return rarely(
      is_not_positive_normal(x), [&] { return with_special_cases(x, logarithm(split(x))); },
      logarithm(split_normal(x)));
}

/// `1 + x` as `2^exponent * (1 + f)`.
struct OnePlus {
  Value exponent;
  /// About 2^-exponent.
  Value scale;
  Value f;

  explicit OnePlus(Value x)
      : exponent(split_normal(1 + x).exponent),
        scale(power_of_two(-minimum(exponent, x.format().bias() - 1))),
        // From `x` itself: the sum has lost its low bits.
        f(add_to_exponent(x, -exponent) - (1 - scale)) {}
};

}  // namespace

Value finite_log1p(Wide x, Value doublings) {
  const auto [exponent, scale, f] = OnePlus(x.high);
  Wide logarithm = log1p_of_small(f);
  if (x.low.exists()) logarithm.low = fma(x.low * scale, 1 - f, logarithm.low);
  const Value count = convert(convert(exponent, int32), f.type());
  return plus_doublings(logarithm, doublings.exists() ? count + doublings : count);
}

// log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
Wide wide_log2(const Split& parts) {
  const Value f = parts.significand - 1, inverse = moderate_reciprocal(parts.significand + 1);
  const Value s = f * inverse, s_low = fma(-s, f, fma(s, -2, f)) * inverse;
  const Wide z = exact_product(s, s), cube = z * Wide{s};

  // Only s + s^3 / 3 is large enough to need its rounding errors.
  const Wide third = constants::third.wide(f.type());
  const Value high = fma(cube.high, third.high, s);
  Value low = fma(cube.low, third.high, fma(cube.high, third.high, s - high));
  low = fma(s_low, fma(z.high, z.high, z.high), low + s_low);
  low = fma(cube.high, fma(fits::atanh(z.high), z.high, third.low), low);

  const auto rate = [&](int index) { return 2 * constants::log2_e.part(f.type(), index); };
  const Value count = parts.exponent_as_float(), sum = fma(high, rate(0), count);
  return {sum, fma(low, rate(0), fma(high, rate(1), fma(high, rate(0), count - sum)))};
}

Value careful_log(Value x) { return of_parts(x, natural); }

Value log(Value x) {
  if (fast::applies_to(x)) return fast::log(x);
  return of_parts(x, x.type() == float32 ? short_natural : natural);
}

Value log2(Value x) { return fast::applies_to(x) ? fast::log2(x) : of_parts(x, binary); }
Value log10(Value x) { return of_parts(x, decimal); }

Value log1p(Value x) {
  if (x.type() == float64) return with_special_cases(1 + x, select(x == 0, x, finite_log1p({x})));
  const OnePlus sum(x);
  return with_special_cases(1 + x, short_log1p(sum.f, convert(-sum.exponent, float32)));
}

Value xlogy(Value x, Value y) { return select((x == 0) & !isnan(y), 0, x * careful_log(y)); }

}  // namespace fusewise::ops
