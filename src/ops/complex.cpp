// Complex numbers, as pairs of real ones. Special values follow C's Annex G.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

Complex either(Value mask, Complex if_true, Complex if_false) {
  return {select(mask, if_true.real, if_false.real), select(mask, if_true.imag, if_false.imag)};
}

Complex times(Complex z, Value factor) { return {z.real * factor, z.imag * factor}; }

Complex plain_product(Complex a, Complex b) {
  return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
}

Value is_zero(Complex z) { return (z.real == 0) & (z.imag == 0); }

/// A finite number as `unit * 2^exponent`, where the larger part of `unit` is near 1.
struct Scaled {
  explicit Scaled(Complex z)
      : exponent(split(maximum(abs(z.real), abs(z.imag))).exponent),
        unit{ldexp(z.real, -exponent), ldexp(z.imag, -exponent)} {}

  Wide squared_length() const {
    return exact_product(unit.real, unit.real) + exact_product(unit.imag, unit.imag);
  }

  Value exponent;
  Complex unit;
};

Complex finite_quotient(Complex dividend, Complex divisor) {
  const Scaled top(dividend), bottom(divisor);
  const auto [a, b] = top.unit;
  const auto [c, d] = bottom.unit;
  const auto part = [&](Wide numerator) {
    const Wide ratio = numerator / bottom.squared_length();
    const Value rounded = select(ratio.low == 0, ratio.high, ratio.rounded());  // Keeps a -0.
    return ldexp_any(rounded, top.exponent - bottom.exponent);
  };
  return {part(exact_product(a, c) + exact_product(b, d)),
          part(exact_product(b, c) + exact_product(-a, d))};
}

/// An infinite number's direction: 1 for each infinite part and 0 for any other, with their signs.
Complex direction(Complex z) {
  const auto part = [](Value x) { return copysign(convert(isinf(x), x.type()), x); };
  return {part(z.real), part(z.imag)};
}

/// The logarithm of `abs(z)`, given `sum`, that of `(1 + excess) * 2^doublings`.
Value log_of_modulus(Complex z, const std::function<Value(Wide excess, Value doublings)>& sum) {
  const Scaled scaled(z);
  const Wide squared = scaled.squared_length();
  const Value doublings = convert(convert(2 * scaled.exponent, int32), z.real.type());
  const Value finite = 0.5 * sum(exact_sum(squared.high - 1, squared.low), doublings);
  const Value special = select(isinf(z), infinity, z.real * not_a_number);
  return select(is_zero(z), -infinity, select(isfinite(z), finite, special));
}

/// `of_e` and `of_two` are the logarithms of e and 2 in that base.
Complex log_in_base(Complex z, const Constant& of_e, const Constant& of_two) {
  const Wide factor = of_e.wide(z.real.type()), step = of_two.wide(z.real.type());
  const auto sum = [&](Wide excess, Value doublings) {
    const Value of_unit = rounded_product(finite_log1p(excess), factor);
    return fma(doublings, step.high, fma(doublings, step.low, of_unit));
  };
  return {log_of_modulus(z, sum), copysign(rounded_product(angle(z), factor), z.imag)};
}

/// Whole exponents of up to this many bits multiply.
constexpr int exponent_bits = 4;

/// No step multiplies by 1, which would turn an infinite part into NaN.
Complex power_by_squaring(Complex z, Value count) {
  const Complex one{constant(z.real.type(), 1), constant(z.real.type(), 0)};
  Complex power = either((count & 1) != 0, z, one);
  for (int bit = 1; bit < exponent_bits; ++bit) {
    z = square(z);
    const Value is_first = (count & ((1 << bit) - 1)) == 0;
    power = either((count >> bit & 1) != 0, either(is_first, z, multiply(power, z)), power);
  }
  return power;
}

}  // namespace

Value real(Value x) { return x; }
Value real(Complex z) { return z.real; }
Value imag(Value x) { return constant(x.type(), 0); }
Value imag(Complex z) { return z.imag; }
Value conj(Value x) { return x; }
Complex conj(Complex z) { return {z.real, -z.imag}; }
Value angle(Value x) {
  return select(isnan(x), x, select(signbit(x), 2 * constants::half_pi.first, imag(x)));
}
Value angle(Complex z) { return atan2(z.imag, z.real); }
Value abs(Complex z) { return hypot(z.real, z.imag); }

Value equal(Complex a, Complex b) { return (a.real == b.real) & (a.imag == b.imag); }
Value not_equal(Complex a, Complex b) { return !equal(a, b); }
Value isnan(Complex z) { return isnan(z.real) | isnan(z.imag); }
Value isinf(Complex z) { return isinf(z.real) | isinf(z.imag); }
Value isfinite(Complex z) { return isfinite(z.real) & isfinite(z.imag); }

Complex positive(Complex z) { return z; }
Complex negative(Complex z) { return {-z.real, -z.imag}; }
Complex add(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
Complex subtract(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
Complex round(Complex z) { return {round(z.real), round(z.imag)}; }
Complex square(Complex z) { return multiply(z, z); }

// A partial product can overflow although the sum does not, but by less than a factor of 2.
Complex multiply(Complex a, Complex b) {
  const Complex product = plain_product(a, b);
  const Complex from_half = times(plain_product(times(a, 0.5), b), 2);
  return {select(isfinite(product.real) | isnan(from_half.real), product.real, from_half.real),
          select(isfinite(product.imag) | isnan(from_half.imag), product.imag, from_half.imag)};
}

Complex divide(Complex a, Complex b) {
  // With an infinity on one side, only the directions matter.
  const Complex turned = plain_product(either(isinf(a), direction(a), times(a, 0.5)),
                                       conj(either(isinf(b), direction(b), b)));
  const Value size = select(isinf(a), select(isfinite(b), infinity, b.real * not_a_number),
                            select(isinf(b), 0, b.real * not_a_number));
  const Complex special = either(
      is_zero(b), times(a, copysign(constant(size.type(), infinity), b.real)), times(turned, size));
  return either(isfinite(a) & isfinite(b) & !is_zero(b), finite_quotient(a, b), special);
}

Complex reciprocal(Complex z) {
  return divide({constant(z.real.type(), 1), constant(z.real.type(), 0)}, z);
}

Complex sign(Complex z) {
  const Complex unit = Scaled(z).unit;
  const Value length = select(isfinite(z), abs(unit), not_a_number);
  return either(is_zero(z), {abs(z.real), abs(z.imag)}, {unit.real / length, unit.imag / length});
}

Complex exp(Complex z) {
  const auto [x, y] = z;
  // A tiny sine can bring back a modulus that has overflowed.
  const Exponential modulus({at_most_magnitude(x, 2 * exp_limit(x))});
  const auto part = [&](Value wave) {
    return ldexp_any(modulus.fraction() * wave, modulus.exponent.as_integer);
  };
  const Complex usual{part(cos(y)), select(y == 0, y, part(sin(y)))};
  const Complex without_phase{at_least(x, -0.0) + 0,
                              select(x < 0, copysign(imag(x), y), not_a_number)};
  return either(isinf(x) & !isfinite(y), without_phase, usual);
}

Complex expm1(Complex z) {
  const auto [x, y] = z;
  const Complex power = exp(z);
  const Value sine = sin(y), cosine = cos(y);
  const Value versine = select(cosine > 0.5, sine * sine / (1 + cosine), 1 - cosine);
  const Value near_zero = fma(expm1(x), cosine, 0 - versine);
  return {select((x > -1) & (x < 2), near_zero, power.real - 1), power.imag};
}

Complex log(Complex z) { return {log_of_modulus(z, finite_log1p), angle(z)}; }
Complex log2(Complex z) { return log_in_base(z, constants::log2_e, {1, 0, 0}); }
Complex log10(Complex z) { return log_in_base(z, constants::log10_e, constants::log10_2); }

Complex log1p(Complex z) {
  const auto [x, y] = z;
  const Complex of_sum = log(Complex{1 + x, y});
  // Elsewhere `1 + x` is exact, or its rounding does no harm.
  const Value is_near = (x > -0.5) & (x < 4) & (abs(y) < 4);
  const Wide excess = Wide{2 * x} + exact_product(x, x) + exact_product(y, y);
  return {select(is_near, 0.5 * finite_log1p(exact_sum(excess.high, excess.low)), of_sum.real),
          of_sum.imag};
}

Complex pow(Complex z, Complex w) {
  const Value size = abs(w.real);
  const Value multiplies = (w.imag == 0) & (size == trunc(size)) & (size < 1 << exponent_bits);
  const Complex product = power_by_squaring(either(w.real < 0, reciprocal(z), z),
                                            convert(select(multiplies, size, 0), int32));
  return either(multiplies, product, exp(multiply(w, log(z))));
}

Complex sqrt(Complex z) {
  const auto [x, y] = z;
  // An even power of two keeps the sum below from overflow and underflow.
  const Value half_exponent = select(isfinite(z), Scaled(z).exponent >> 1, 0);
  const Complex unit{ldexp(abs(x), -2 * half_exponent), ldexp(y, -2 * half_exponent)};
  const Value larger = sqrt(0.5 * (unit.real + abs(unit))) * power_of_two(half_exponent);
  const Value smaller = select(is_zero(z), 0, abs(y) / (2 * larger));
  const Value is_left = x < 0;
  return {select(isinf(y), infinity, select(is_left, smaller, larger)),
          copysign(select(isinf(y), infinity, select(is_left, larger, smaller)), y)};
}

}  // namespace fusewise::ops
