// Logic, and operations on the bits of integers and floats.

#include "ops/definitions.hpp"
#include "ops/encoding.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

Value truth(Value x) { return convert(x, bool_); }
Value never() { return constant(bool_, false); }

/// A negative count is not: as an unsigned number it is huge.
Value is_within_width(Value count) { return unsigned_bits(count) < count.bit_width(); }

}  // namespace

Value logical_and(Value a, Value b) { return truth(a) & truth(b); }
Value logical_or(Value a, Value b) { return truth(a) | truth(b); }
Value logical_xor(Value a, Value b) { return truth(a) ^ truth(b); }
Value logical_not(Value x) { return !truth(x); }

Value bitwise_and(Value a, Value b) { return a & b; }
Value bitwise_or(Value a, Value b) { return a | b; }
Value bitwise_xor(Value a, Value b) { return a ^ b; }
Value bitwise_invert(Value x) { return ~x; }

Value bitwise_left_shift(Value x, Value count) {
  return select(is_within_width(count), x << (count & (x.bit_width() - 1)), 0);
}

Value bitwise_right_shift(Value x, Value count) {
  const Value shifted = x >> select(is_within_width(count), count, x.bit_width() - 1);
  return x.is_signed() ? shifted : select(is_within_width(count), shifted, 0);
}

Value isnan(Value x) { return x.is_float() ? x != x : never(); }
Value isinf(Value x) { return x.is_float() ? abs(x) == infinity : never(); }
Value isfinite(Value x) { return x.is_float() ? abs(x) < infinity : !never(); }

// The sign of a NaN differs between devices, so it reads as positive.
Value signbit(Value x) { return x.is_float() ? (signed_bits(x) < 0) & !isnan(x) : x < 0; }
Value copysign(Value x, Value sign) { return select(signbit(sign), -abs(x), abs(x)); }

Element nextafter(const Element& x, const Element& toward) {
  const Element from = decode(x.dtype, encode(x).bits);
  const Element to = decode(x.dtype, encode(toward).bits);
  const FloatFormat format = traits(x.dtype).format;
  const Value moves_outward = (from.value < to.value) ^ (from.value < 0);
  const Value neighbour = select(from.value == 0, (to.bits & format.sign_bit()) | 1,
                                 select(moves_outward, from.bits + 1, from.bits - 1));
  const Value bits = select(from.value == to.value, to.bits, neighbour);
  return decode(x.dtype, select(isnan(from.value) | isnan(to.value), format.canonical_nan(), bits));
}

}  // namespace fusewise::ops
