// Powers and roots.

#include "ops/powers.hpp"

#include <cmath>

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/exponential.hpp"
#include "ops/fast.hpp"
#include "ops/floats.hpp"
#include "ops/logarithm.hpp"
#include "ops/small_powers.hpp"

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

/// `a^y`, where `y` is not 0. The parts are those of `a`, unless it is 0 or not finite.
Value pow_of_parts(Value a, const Split& parts, Value y, Value is_finite) {
  const Wide logarithm = wide_log2(parts);
  const Value rough = select(a == 0, -infinity, select(is_finite, logarithm.rounded(), a));
  return exp2_of_product(logarithm, y, rough * y);
}

/// `|x|^y`, if `x` is zero or normal, and `y` is finite and not 0.
Value usual_pow(Value x, Value y) { return pow_of_parts(abs(x), split_normal(abs(x)), y, true); }

/// For any `x`, and any `y` but 0.
Value general_pow(Value x, Value y) {
  const Value a = abs(x);
  const Value of_any = rarely(
      is_not_positive_normal(a) & (a != 0),
      [&] { return pow_of_parts(a, split(a), y, a < infinity); }, usual_pow(x, y));
  const Value magnitude = select(a == 1, 1, of_any);
  const Value is_whole = trunc(y) == y;
  const Value is_odd = is_whole & (trunc(y * 0.5) != y * 0.5);
  const Value is_complex = (x < 0) & (x > -infinity) & !is_whole;
  return select(is_complex, not_a_number, select(is_odd, flip_sign(magnitude, x), magnitude));
}

Element trace_general_pow(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, general_pow(operands[0].value, operands[1].value)};
}

}  // namespace

constinit const Definition general_pow_definition{"general_pow", 24, trace_general_pow};

Value pow(Value x, Value y) {
  if (!x.is_float()) return integer_pow(x, y);
  // A finite exponent that is no multiple of 1/2 is neither odd nor a small power.
  const Value is_fraction = abs((y + y) - trunc(y + y)) > 0;
  const Value is_small = is_small_exponent(y);
  const Value has_unusual_base = is_not_positive_normal(x) & ((abs(x) != 0) | !is_fraction);
  const Value general = rarely((has_unusual_base & !is_small) | !(abs(y) < infinity),
                               [&] { return general_pow(x, y); }, usual_pow(x, y));
  return rarely(
      is_small, [&] { return small_power_of(x, y); }, general, ir::Rarity::depends_on_data);
}

void specialize_power(Application& pow, double exponent) {
  if (const std::optional<std::uint32_t> index = small_exponent_index(exponent)) {
    pow.definition = &small_power_definition;
    pow.options = *index;
  } else if (2 * exponent == std::trunc(2 * exponent)) {
    pow.definition = &general_pow_definition;
  }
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
