// sin, cos and tan: polynomials of what is left after the nearest multiple of pi / 2.

#include <vector>

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

/// `quadrant * pi / 2 + r`. Only the quadrant's lowest two bits count.
struct Angle {
  Value quadrant;
  Wide r;
};

/// Subtracts the multiple in three parts, of which the first leaves no error (Cody and Waite).
Angle reduce(Value a, bool keeps_low) {
  const auto part = [&](int index) { return -constants::half_pi.part(a.type(), index); };
  const Whole k = nearest_whole(a, 1 / constants::half_pi.first);
  const Value first = fma(k.as_float, part(0), a);
  // The third part adds a rounding only to an angle so small that its sine adds none.
  if (!keeps_low)
    return {k.as_integer, {fma(k.as_float, part(2), fma(k.as_float, part(1), first))}};
  const Wide r = ordered_sum({first}, exact_product(k.as_float, part(1)));
  return {k.as_integer, {r.high, fma(k.as_float, part(2), r.low)}};
}

constexpr int digit_count = 6;
using Digits = std::array<Value, digit_count>;

/// 192 bits of 2 / pi from bit `position` of the table on, in base 2^32, highest first.
Digits digits_of_two_over_pi(Value position) {
  const auto& digits = constants::two_over_pi_digits;
  std::vector<Value> pairs;
  for (std::size_t i = 1; i < digits.size(); ++i) {
    pairs.emplace_back(std::uint64_t{digits[i - 1]} << 32 | digits[i]);
  }
  Digits window;
  for (int i = 0; i < digit_count; ++i) {
    const Value pair = ir::lookup(uint64, pairs, convert(position >> 5, int32) + i);
    window[i] = pair << (position & 31) >> 32;
  }
  return window;
}

/// The lowest digits of `digits * factor`.
Digits multiply_digits(const Digits& digits, Value factor) {
  constexpr std::uint64_t digit_mask = 0xffffffff;
  Digits product;
  Value low_carry = 0, high_carry = 0;
  for (int i = digit_count - 1; i >= 0; --i) {
    Value sum = digits[i] * (factor & digit_mask) + low_carry;
    low_carry = sum >> 32;
    if (i + 1 < digit_count) {
      sum = digits[i + 1] * (factor >> 32) + (sum & digit_mask) + high_carry;
      high_carry = sum >> 32;
    }
    product[i] = sum & digit_mask;
  }
  return product;
}

/// Multiplies the significand by just those bits of 2 / pi that decide the quadrant and the
/// fraction (Payne and Hanek).
Angle reduce_huge(Value a) {
  constexpr FloatFormat format = traits(float64).format;
  constexpr std::uint64_t unit = 1ULL << format.fraction_bits;
  const Value bits = unsigned_bits(convert(at_least(a, 1), float64));
  const Value field = bits >> format.fraction_bits & 0x7ff;
  // Earlier bits give multiples of 4. The table has 64 bits before the point.
  const Value position = field - (format.bias() + format.fraction_bits + 2 - 64);
  const Digits turns = multiply_digits(digits_of_two_over_pi(position), (bits & (unit - 1)) | unit);

  const Value top = convert(turns[0], uint32);
  Wide fraction{convert(signed_bits(top << 2), float64) * 0x1p-32};
  for (int i = 1; i < 4; ++i) {
    const Value digit = convert(convert(turns[i], uint32), float64) * two_to(-30 - 32 * i);
    fraction = ordered_sum(fraction, {digit});
  }
  const Wide r = fraction * constants::half_pi.wide(float64);
  const Value high = convert(r.high, a.type());
  return {convert((top + (1U << 29)) >> 30, signed_bits(a).type()),
          {high, convert((r.high - convert(high, float64)) + r.low, a.type())}};
}

/// `function` of the angle `|x|`.
Value of_magnitude(Value x, Value (*function)(const Angle&), bool keeps_low = false) {
  const Value a = abs(x);
  const Value is_huge = (a > (a.type() == float32 ? 0x1p17 : 0x1p40)) & (a < infinity);
  return rarely(is_huge, [&] { return function(reduce_huge(a)); }, function(reduce(a, keeps_low)));
}

Value sine(const Angle& angle) {
  const auto [r, r_low] = angle.r;
  const Value z = r * r;
  const Value odd =
      r_low.exists() ? r + fma(r * z, fits::sin(z), r_low) : fma(r * z, fits::sin(z), r);
  const Value of_r = select((angle.quadrant & 1) == 0, odd, fma(z, fits::cos(z), 1));
  return flip_sign(of_r, angle.quadrant << (r.bit_width() - 2));
}

Value cosine(const Angle& angle) { return sine({angle.quadrant + 1, angle.r}); }

Value tangent(const Angle& angle) {
  const auto [r, r_low] = angle.r;
  const Value z = r * r;
  const Value tail = fma(r * z, fits::tan(z), fma(r_low, z, r_low));
  const Wide of_r = ordered_sum(r, tail);
  return select((angle.quadrant & 1) == 0, of_r.high, (Wide{-1} / of_r).rounded());
}

}  // namespace

Value sin(Value x) { return flip_sign(of_magnitude(x, sine), x); }
Value cos(Value x) { return of_magnitude(x, cosine); }
Value tan(Value x) { return flip_sign(of_magnitude(x, tangent, true), x); }

}  // namespace fusewise::ops
