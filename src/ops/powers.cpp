// Powers and roots.

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"

namespace fusewise::ops {
namespace {

/// `x` to the power of the lowest `bits` bits of `y`.
Value power_by_squaring(Value x, Value y, int bits) {
  Value power = select((y & 1) != 0, x, 1);
  for (int bit = 1; bit < bits; ++bit) {
    x = x * x;
    power = select((y >> bit & 1) != 0, power * x, power);
  }
  return power;
}

Value integer_pow(Value x, Value y) {
  constexpr int usual_bits = 6;
  const Value power = rarely(
      unsigned_bits(y) >= 1 << usual_bits, [&] { return power_by_squaring(x, y, y.bit_width()); },
      power_by_squaring(x, y, usual_bits));
  // A negative exponent gives a fraction, truncated to 0, unless the base is 1 or -1.
  return y.is_signed() ? select((y < 0) & (abs(x) != 1), 0, power) : power;
}

Value pow_of_magnitude(Value a, Value y) {
  Wide logarithm = wide_log(a);
  logarithm.high = select(a == 0, -infinity, select(a < infinity, logarithm.high, a));
  return select((a == 1) | (y == 0), 1, exp(logarithm * Wide{y}));
}

}  // namespace

Value pow(Value x, Value y) {
  if (!x.is_float()) return integer_pow(x, y);
  const Value magnitude = pow_of_magnitude(abs(x), y);
  const Value is_whole = trunc(y) == y;
  const Value is_odd = is_whole & (trunc(y * 0.5) != y * 0.5);
  const Value is_complex = (x < 0) & (x > -infinity) & !is_whole;
  const Value power =
      select(is_complex, not_a_number, select(is_odd, flip_sign(magnitude, x), magnitude));
  // The graph multiplies when a host exponent is one of these, which must not change the bits.
  return select(y == 1, x, select(y == 2, x * x, select(y == 3, x * x * x, power)));
}

Value rsqrt(Value x) { return fast::applies_to(x) ? fast::rsqrt(x) : 1 / sqrt(x); }

Value cbrt(Value x) {
  constexpr double third = constants::third.first;
  constexpr double cbrt_of_two = 1.2599210498948732;
  const Value a = abs(x);
  const Split parts = split(a);
  const Whole exponent = nearest_whole(parts.exponent_as_float(), third);
  const Value left_over = parts.exponent - 3 * exponent.as_integer;  // -1, 0 or 1.
  const Value cube = add_to_exponent(parts.significand, left_over);

  const Value guess = fits::inverse_cbrt(parts.significand);
  const Value inverse = select(left_over < 0, guess * cbrt_of_two,
                               select(left_over > 0, guess * (1 / cbrt_of_two), guess));
  const Value rough = cube * (inverse * inverse);
  const Value root = fma(fma(-(rough * rough), rough, cube), inverse * inverse * third, rough);
  const Value result = flip_sign(add_to_exponent(root, exponent.as_integer), x);
  return select((a > 0) & (a < infinity), result, x);
}

Value hypot(Value x, Value y) {
  const Value a = abs(x), b = abs(y);
  const Value larger = select(a < b, b, a), smaller = select(a < b, a, b);
  // Scale so that the square of the larger neither overflows nor underflows.
  const int bias = x.format().bias();
  const Value up = constant(x.type(), two_to(bias * 3 / 4));
  const Value down = constant(x.type(), two_to(-bias * 3 / 4));
  const Value is_huge = larger > two_to(bias / 3), is_tiny = larger < two_to(-bias / 3);
  const Value scale = select(is_huge, down, select(is_tiny, up, 1));
  const Value root = sqrt(fma(larger * scale, larger * scale, square(smaller * scale)));
  const Value length = root * select(is_huge, up, select(is_tiny, down, 1));
  return select((a == infinity) | (b == infinity), infinity, length);
}

}  // namespace fusewise::ops
