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

/// Without `ldexp`, a fraction is computed times 2^lift, about half way to overflow. One factor
/// then reaches every result above 1.
int lift(Value x) { return is_native(ir::Primitive::ldexp, x) ? 0 : (x.format().bias() + 3) / 2; }
/// What makes an exponent into the exponent field of that factor. It is even, so that a tie rounds
/// the same way on every device.
int lifted_bias(Value x) { return lift(x) == 0 ? 0 : x.format().bias() - lift(x); }

/// An argument is clamped where the factor's exponent field reaches 0. A masked score is -inf, and
/// some processors take a hundred cycles to underflow, but none to multiply by zero.
int least_exponent(Value x) {
  return lift(x) == 0 ? -exp2_limit(x) : -x.format().bias() - lifted_bias(x);
}

/// `fraction * 2^exponent`, from those forms. The exponent has the sign of `x`, and the result is 0
/// where `x` is below `least`.
Value scaled(Value fraction, Whole exponent, Value x, double least) {
  if (lift(x) == 0) return ldexp(select(x < least, 0, fraction), exponent);
  // For results below 1, the bias moves from the fraction to the factor.
  const Value moved = signed_bits(select(x < 0, constant(x.type(), 1), 0));
  return reinterpret(signed_bits(fraction) - moved, x.type()) *
         reinterpret((exponent.as_integer << x.format().fraction_bits) + moved, x.type());
}

Value exp_of_clamped(Wide bounded, Value x) {
  const Exponential power(bounded, lifted_bias(x));
  return scaled(power.fraction(lift(x)), power.exponent, x, -exp_limit(x));
}

/// `2^x`, where `rest(bounded, k)` is what remains of `x` once it is clamped and `k` is taken out.
Value exp2_in_parts(Value x, const std::function<Value(Value, Value)>& rest) {
  const Value bounded = at_most_magnitude(x, -least_exponent(x));
  const Whole k = nearest_whole(bounded, 1, lifted_bias(x));
  const Value r = rest(bounded, k.as_float);
  const double one = two_to(lift(x));
  return scaled(fma(fits::exp2.times(one)(r), r, one), k, x, -exp2_limit(x));
}

Element trace_decay(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value;
  if (fast::applies_to(x)) return {attributes.result, fast::exp(x)};
  if (lift(x) == 0) return {attributes.result, exp_of_clamped({at_least(x, -exp_limit(x))}, x)};
  // The factor has the headroom, and the fraction takes it away.
  const int least = -x.format().bias() - headroom(x);
  const Exponential power({at_least(x, least * constants::ln2.first)});
  return {attributes.result,
          power.fraction(-headroom(x)) * power_of_two(power.exponent.as_integer + headroom(x))};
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

Value Exponential::fraction(int doublings) const {
  const double one = two_to(doublings);
  return fma(fma(fits::exp.times(one)(r), r, one), r, one);
}

Value exp(Wide x) {
  return exp_of_clamped(clamped(x, least_exponent(x.high) * constants::ln2.first), x.high);
}

Value exp2_of_product(Wide x, Value y, Value rough) {
  return exp2_in_parts(rough, [&](Value bounded, Value k) {
    return select(abs(rough) < exp2_limit(y), fma(x.low, y, fma(x.high, y, -k)), bounded - k);
  });
}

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

Value reflected(Value x, Value tail) {
  return select(x < 0, without_headroom(tail), 1 - without_headroom(tail));
}

Value exp_with_headroom(Wide x) {
  const Exponential power(x);
  return power.fraction() * power_of_two(power.exponent.as_integer + headroom(x.high));
}

Value exp(Value x) { return fast::applies_to(x) ? fast::exp(x) : exp(Wide{x}); }

constinit const Definition decay_definition{"exp_nonpositive", 20, trace_decay};

Value exp2(Value x) {
  if (fast::applies_to(x)) return fast::exp2(x);
  return exp2_in_parts(x, [](Value bounded, Value k) { return bounded - k; });
}

Value exp10(Value x) { return exp(Wide{x} * constants::ln10.wide(x.type())); }

Value expm1(Value x) { return expm1(Wide{x}); }

}  // namespace fusewise::ops
