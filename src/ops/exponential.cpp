// Exponentials: a power of two times a polynomial of what is left.

#include "ops/exponential.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

int exp2_limit(Value x) { return x.format().bias() + precision(x) + 11; }

Wide clamped(Wide x, double least) {
  const Value high = at_most(at_least(x.high, least), exp_limit(x.high));
  return {high, x.low.exists() ? select(high == x.high, x.low, 0) : x.low};
}

/// A masked score is -inf, and some processors take a hundred cycles to underflow.
Value scaled(const Exponential& power, Value x) {
  const Value fraction = power.fraction();
  if (!is_native(ir::Primitive::ldexp, x)) return ldexp(fraction, power.exponent);
  return ldexp(select(x < -exp_limit(x), 0, fraction), power.exponent);
}

Element trace_decay(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value;
  if (fast::applies_to(x)) return {attributes.result, fast::exp(x)};
  const Wide bounded{at_least(x, -exp_limit(x))};
  if (!is_native(ir::Primitive::ldexp, x)) {
    return {attributes.result, without_headroom(exp_with_headroom(bounded))};
  }
  return {attributes.result, scaled(Exponential(bounded), x)};
}

}  // namespace

double exp_limit(Value x) { return exp2_limit(x) * constants::ln2.first; }

Exponential::Exponential(Wide x, int offset) {
  const Whole k = nearest_whole(x.high, constants::log2_e.first, offset);
  const Wide minus_ln2 = -constants::ln2.wide(x.high.type());
  exponent = k;
  exact_r.high = fma(k.as_float, minus_ln2.high, x.high);
  if (x.low.exists()) {
    exact_r.low = fma(k.as_float, minus_ln2.low, x.low);
    r = exact_r.rounded();
  } else {
    exact_r.low = k.as_float * minus_ln2.low;
    r = fma(k.as_float, minus_ln2.low, exact_r.high);
  }
}

Value Exponential::fraction() const { return fma(fma(fits::exp(r), r, 1), r, 1); }

Value exp(Wide x) { return scaled(Exponential(clamped(x, -exp_limit(x.high))), x.high); }

Value expm1(Wide x) {
  const Exponential power(clamped(x, -precision(x.high)));  // Below that, the result is -1.
  const Value r = power.r;
  const Value one = power_of_two(-minimum(power.exponent.as_integer, 2 * precision(r)));
  const Value fraction =
      ((1 - one) + power.exact_r.high) + fma(r * r, fits::expm1(r), power.exact_r.low);
  return select(x.high == 0, x.high, ldexp(fraction, power.exponent));
}

int headroom(Value x) { return 2 * precision(x); }
Value without_headroom(Value x) { return x * two_to(-headroom(x)); }

Value exp_with_headroom(Wide x) {
  const Exponential power(x);
  return power.fraction() * power_of_two(power.exponent.as_integer + headroom(x.high));
}

Value exp(Value x) { return fast::applies_to(x) ? fast::exp(x) : exp(Wide{x}); }

constinit const Definition decay_definition{"exp_nonpositive", 20, trace_decay};

Value exp2(Value x) {
  if (fast::applies_to(x)) return fast::exp2(x);
  const Value bounded = at_most_magnitude(x, exp2_limit(x));
  const Whole k = nearest_whole(bounded, 1);
  const Value r = bounded - k.as_float;
  return ldexp(fma(fits::exp2(r), r, 1), k);
}

Value exp10(Value x) { return exp(Wide{x} * constants::ln10.wide(x.type())); }

Value expm1(Value x) { return expm1(Wide{x}); }

}  // namespace fusewise::ops
