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
  const std::uint64_t least_normal = 1ULL << x.format().fraction_bits;
  const Value is_unusual = unsigned_bits(x) - least_normal >= x.format().overflow() - least_normal;
  return rarely(
      is_unusual, [&] { return with_special_cases(x, logarithm(split(x))); },
      logarithm(split_normal(x)));
}

}  // namespace

Value finite_log1p(Wide x, Value doublings) {
  const Split sum = split_normal(1 + x.high);
  // The significand less 1, from `x` itself: the sum has lost its low bits.
  const Value scale = power_of_two(-minimum(sum.exponent, x.high.format().bias() - 1));
  const Value f = add_to_exponent(x.high, -sum.exponent) + (scale - 1);
  Wide logarithm = log1p_of_small(f);
  if (x.low.exists()) logarithm.low = fma(x.low * scale, 1 - f, logarithm.low);
  const Value count = sum.exponent_as_float();
  return plus_doublings(logarithm, doublings.exists() ? count + doublings : count);
}

// log(m) = 2 atanh(s), where s = (m - 1) / (m + 1).
Wide wide_log(Value x) {
  const Split parts = split(x);
  const Value f = parts.significand - 1;
  const Wide s = Wide{f} / ordered_sum(2, f);
  const Wide z = s * s;
  const Wide series = ordered_sum(constants::third.wide(x.type()), {z.high * fits::atanh(z.high)});
  const Wide of_exponent = Wide{parts.exponent_as_float()} * constants::ln2.wide(x.type());
  return ordered_sum(of_exponent, scaled(ordered_sum(s, s * z * series), 2));
}

Value reproducible_log(Value x) { return of_parts(x, natural); }

Value log(Value x) { return fast::applies_to(x) ? fast::log(x) : reproducible_log(x); }
Value log2(Value x) { return fast::applies_to(x) ? fast::log2(x) : of_parts(x, binary); }
Value log10(Value x) { return of_parts(x, decimal); }
Value log1p(Value x) { return with_special_cases(1 + x, select(x == 0, x, finite_log1p({x}))); }

}  // namespace fusewise::ops
