// For N-bit unsigned integers, x / d is (x * multiplier + addend) >> (N + shift). The multiplier is
// 2^(N + shift) / d, rounded up with no addend, or rounded down and added once more. One of the two
// is always close enough (Robison).

#include "ops/shared_divisors.hpp"

#include "ops/definitions.hpp"
#include "ops/floats.hpp"
#include "ops/wide.hpp"

namespace fusewise::ops {
namespace {

using ir::Primitive;

DType product_dtype(DType factor) {
  return integer_dtype(std::min(2 * traits(factor).bits, 64), false);
}

Value multiply_low_halves(Value a, Value b) {
  constexpr auto native = Primitive::multiply_low_halves;
  return ir::has_native(native) ? emit(native, a, b) : (a & UINT32_MAX) * (b & UINT32_MAX);
}

/// The upper half of `a * b + c`, for uint64. No partial sum overflows.
Value upper_half(Value a, Value b, Value c) {
  const Value low = multiply_low_halves(a, b) + (c & UINT32_MAX);
  const Value first = multiply_low_halves(a >> 32, b) + (c >> 32) + (low >> 32);
  const Value second = multiply_low_halves(a, b >> 32) + (first & UINT32_MAX);
  return multiply_low_halves(a >> 32, b >> 32) + (first >> 32) + (second >> 32);
}

/// Of a positive uint64.
Value floor_log2(Value d) {
  // With the bit below the first cleared, the conversion cannot round up to a power of two.
  constexpr FloatFormat format = traits(float64).format;
  return (unsigned_bits(convert(d & ~(d >> 1), float64)) >> format.fraction_bits) - format.bias();
}

/// The greatest `m` with `m * d < 2^(bits + shift)`. Floats find the whole number nearest to the
/// quotient, and a product tells which side it is on.
Value inverse_from_below(Value d, int bits, Value shift) {
  const Value power = power_of_two(signed_bits(shift + bits)), one = constant(uint64, 1);
  if (bits < 64) {
    const Value nearest = convert(round(power / convert(d, float64)), uint64);
    return nearest - convert(nearest * d >= one << (shift + bits), uint64);
  }
  const Wide exact = ordered_sum(convert(d >> 32 << 32, float64), convert(d & UINT32_MAX, float64));
  const Value rough = power / exact.high;
  const Value correction = fma(-rough, exact.low, fma(-rough, exact.high, power)) / exact.high;
  const Value nearest =
      (convert(rough * 0.5, uint64) << 1) + unsigned_bits(convert(round(correction), int64));
  // For a power of two it is 2^64, which has wrapped.
  const Value is_above = (nearest == 0) | (upper_half(nearest, d, one ^ one) >= one << shift);
  return nearest - convert(is_above, uint64);
}

Value part_of(Value divisor, DivisorPart part) {
  const int bits = divisor.bit_width();
  if (part == DivisorPart::threshold) {
    // No dividend is below that of 0, so every quotient is 0.
    return select(divisor == 0, ~std::uint64_t{0} << (bits - 1),
                  convert(divisor < 0, divisor.type()));
  }
  const Value d = maximum(convert(unsigned_bits(abs(divisor)), uint64), 1);
  const Value shift = floor_log2(d);
  // A product of under 128 bits is shifted whole.
  if (part == DivisorPart::shift) return bits < 64 ? shift + bits : shift;

  const Value below = inverse_from_below(d, bits, shift);
  const Value unit = constant(uint64, 1) << shift;
  const Value rounds_down = (bits < 64 ? unit << bits : 0) - below * d <= unit;
  const Value otherwise = part == DivisorPart::multiplier ? below + 1 : 0;
  return select(divisor == 0, 0, select(rounds_down, below, otherwise));
}

Element trace_part(std::span<const Element> operands, Attributes attributes) {
  const Value part = part_of(operands[0].value, static_cast<DivisorPart>(attributes.options));
  return {attributes.result, convert(part, attributes.result)};
}

Value unsigned_quotient(Value x, Value multiplier, Value addend, Value shift) {
  if (x.bit_width() == 64) return upper_half(x, multiplier, addend) >> shift;
  const Value wide = convert(x, multiplier.type());
  const Value product =
      x.bit_width() == 32 ? multiply_low_halves(wide, multiplier) : wide * multiplier;
  return convert((product + addend) >> shift, x.type());
}

// A negative x has floor(x / d) = ~(~x / d). For a negative d that applies to -x, which is
// ~(x - 1), and the threshold is 1 rather than 0.
Element trace_quotient(std::span<const Element> operands, Attributes attributes) {
  const auto divided = [&](Value x) {
    return unsigned_quotient(x, operands[1].value, operands[2].value, operands[3].value);
  };
  const Value x = operands[0].value;
  if (!x.is_signed()) return {attributes.result, divided(x)};
  const Value threshold = operands[4].value;
  const Value flip = -convert(x < threshold, x.type());
  const Value quotient = signed_bits(divided(unsigned_bits((x - threshold) ^ flip)));
  return {attributes.result, quotient ^ flip ^ -(threshold & 1)};
}

Value floored_rest(std::span<const Element> operands) {
  const Value x = operands[0].value, d = operands[1].value, quotient = operands[2].value;
  // Unlike a comparison, this mask is computed outside the CPU's loop.
  const Value unless_zero = reinterpret(signed_bits(d | -d) >> (d.bit_width() - 1), d.type());
  return (x & unless_zero) - quotient * d;
}

Element trace_remainder(std::span<const Element> operands, Attributes attributes) {
  return {attributes.result, floored_rest(operands)};
}

Element trace_fmod(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value, d = operands[1].value, rest = floored_rest(operands);
  return {attributes.result,
          d.is_signed() ? select((rest != 0) & ((x ^ d) < 0), rest - d, rest) : rest};
}

// The steps of a GPU's own division, which repeats them all for each element and leaves a dividend
// of zero to a subroutine. They round correctly while nothing underflows or overflows.
Element trace_shared_divide(std::span<const Element> operands, Attributes attributes) {
  const Value x = operands[0].value, y = operands[1].value;
  if (!ir::has_native(Primitive::reciprocal)) return {attributes.result, x / y};
  const int range = x.format().bias() - 7;
  const Value is_moderate = (abs(y) > two_to(-range)) & (abs(y) < two_to(range));
  const Value inverse = select(is_moderate, moderate_reciprocal(y), not_a_number);
  // Below this, the quotient or the remainder could lose digits as a subnormal.
  const Value least = fma(abs(y), two_to(-range), two_to(precision(x) - range - 4));
  // The steps keep the sign of a zero only if the divisor is positive.
  const Value harmless = select(y > 0, constant(x.type(), 0), not_a_number);

  const Value rough = x * inverse;
  const Value quotient = fma(fma(rough, y, -x), -inverse, rough);
  const Value is_unusual = ((abs(x) < least) & (x != harmless)) | (quotient != quotient);
  return {attributes.result, rarely(is_unusual, [&] { return x / y; }, quotient)};
}

}  // namespace

DType part_dtype(DivisorPart part, DType divisor) {
  return part == DivisorPart::threshold ? divisor : product_dtype(divisor);
}

constinit const Definition divisor_part_definition{"divisor_part", 10, trace_part};
constinit const Definition quotient_definition{"floor_divide_by_scalar", 4, trace_quotient};
constinit const Definition remainder_definition{"remainder_of_quotient", 1, trace_remainder};
constinit const Definition fmod_definition{"fmod_of_quotient", 2, trace_fmod};
constinit const Definition shared_divide_definition{"divide", 1, trace_shared_divide};

}  // namespace fusewise::ops
