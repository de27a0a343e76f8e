// Division to a whole quotient, and what it leaves. Nothing here traps.

#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// Dividing by 0 or -1 can trap. Dividing by 1 instead leaves the remainder that both should.
Value safe_divisor(Value y) { return select(y.is_signed() ? (y == 0) | (y == -1) : y == 0, 1, y); }

/// A float64 as `whole * 2^exponent`, with `whole` between 2^52 and 2^53.
Split whole_significand(Value x) {
  const auto [significand, exponent] = split(x);
  const Value shift = select(significand < 1, constant(int64, 53), 52);
  return {add_to_exponent(significand, shift), exponent - shift};
}

/// Exact arithmetic on whole float64 numbers, modulo one below 2^53.
struct Modulus {
  Value modulus;

  /// About half the modulus at most, of either sign.
  Value reduce(Value x) const { return fma(-round(x / modulus), modulus, x); }

  /// Of reduced factors; below the modulus in magnitude.
  Value multiply(Value a, Value b) const { return reduce(a * b) + fma(a, b, -(a * b)); }

  /// For an exponent below 2^12.
  Value two_to_the(Value exponent) const {
    constexpr int squarings = 6;
    Value power = power_of_two(exponent >> squarings);
    for (int bit = squarings - 1; bit >= 0; --bit) {
      const Value squared = multiply(power, power);
      power = reduce(select((exponent >> bit & 1) != 0, 2 * squared, squared));
    }
    return power;
  }
};

/// `a` modulo `b`, for finite `a` above positive `b`, however far apart they are.
Value distant_remainder(Value a, Value b) {
  const Split dividend = whole_significand(convert(a, float64));
  const Split divisor = whole_significand(convert(b, float64));
  const Modulus ring{divisor.significand};
  const Value rest = ring.multiply(ring.reduce(dividend.significand),
                                   ring.two_to_the(dividend.exponent - divisor.exponent));
  return convert(ldexp(select(rest < 0, rest + ring.modulus, rest), divisor.exponent), a.type());
}

/// Whether a truncated division's remainder has the wrong sign for a floored one.
Value needs_floor(Value rest, Value y) { return (rest != 0) & ((rest < 0) ^ (y < 0)); }

}  // namespace

Value fmod(Value x, Value y) {
  if (!x.is_float()) return x % safe_divisor(y);
  const Value a = abs(x), b = abs(y), quotient = a / b;
  // While floats are at most 1 apart, the rounded quotient is right or one too large.
  const Value rest = fma(-trunc(quotient), b, a);
  const Value usual = select(a < b, a, select(rest < 0, rest + b, rest));
  const Value is_distant = (quotient > two_to(precision(x))) & (a < infinity) & (b > 0);
  return flip_sign(abs(rarely(is_distant, [&] { return distant_remainder(a, b); }, usual)), x);
}

Value remainder(Value x, Value y) {
  const Value rest = fmod(x, y);
  const Value floored = select(needs_floor(rest, y), rest + y, rest);
  return x.is_float() ? flip_sign(abs(floored), y) : floored;
}

Value floor_divide(Value x, Value y) {
  const Value rest = fmod(x, y);
  const Value truncated = x.is_float() ? (x - rest) / y : x / safe_divisor(y);
  const Value floored = select(needs_floor(rest, y), truncated - 1, truncated);
  if (!x.is_float())
    return select(y == 0, 0, y.is_signed() ? select(y == -1, -x, floored) : floored);
  // As NumPy does: snap to the nearest whole number, and give a zero the true quotient's sign.
  const Value whole = select(floored - floor(floored) > 0.5, floor(floored) + 1, floor(floored));
  const Value is_special = (y == 0) | isinf(x) | isinf(y);
  return select(is_special, x / y, select(floored == 0, copysign(floored, x / y), whole));
}

}  // namespace fusewise::ops
