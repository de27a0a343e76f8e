// Between values and the bits that each dtype stores.

#include "ops/encoding.hpp"

#include <cmath>

#include "ir/builder.hpp"
#include "ops/definitions.hpp"
#include "ops/floats.hpp"

namespace fusewise::ops {
namespace {

using ir::Primitive;

constexpr FloatFormat single = traits(float32).format;

Value with_canonical_nan(Value x) {
  const Primitive source = ir::Builder::current()[x.id()].primitive;
  if (source == Primitive::minimum || source == Primitive::maximum) return unsigned_bits(x);
  return select(x != x, x.format().canonical_nan(), unsigned_bits(x));
}

/// The least e8m0 value, 2^-127, is a subnormal float32.
constexpr std::uint32_t least_e8m0 = 1 << (single.fraction_bits - 1);

Value decode_e8m0(Value bits) {
  const Value power = maximum(bits << single.fraction_bits, least_e8m0);
  return reinterpret(select(power == single.overflow(), single.canonical_nan(), power), float32);
}

/// It has no zero, so that rounds to the least value. A tie rounds up.
Value encode_e8m0(Value x, Rounding rounding, bool saturate) {
  const FloatFormat format = traits(float8_e8m0fnu).format;
  const Value bits = unsigned_bits(x);
  const bool to_nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
  const std::uint32_t carry = to_nearest                 ? least_e8m0
                              : rounding == Rounding::up ? 2 * least_e8m0 - 1
                                                         : 0;
  const Value is_least = (x <= 0) | (bits < 2 * least_e8m0 - carry / 2);
  const Value exponent = select(is_least, 0, maximum((bits + carry) >> single.fraction_bits, 1));
  const Value finite = minimum(exponent, saturate ? format.max_finite() : format.canonical_nan());
  const Value is_nan = saturate ? x != x : (x != x) | (x < 0);
  return convert(select(is_nan, format.canonical_nan(), finite), uint8);
}

Value decode_narrow_float(Value narrow, DType dtype) {
  const bool has_float16 = ir::has_native(Primitive::from_float16);
  if (dtype == float16 && has_float16) return emit_as(float32, Primitive::from_float16, narrow);
  if (dtype == float8_e4m3fn && ir::has_native(Primitive::from_e4m3))
    return emit_as(float32, Primitive::from_e4m3, narrow);
  if (dtype == float8_e5m2) return decode_narrow_float(convert(narrow, uint16) << 8, float16);
  const Value bits = convert(narrow, uint32);
  if (dtype == bfloat16) return reinterpret(bits << 16, float32);
  if (dtype == float8_e8m0fnu) return decode_e8m0(bits);

  const FloatFormat format = traits(dtype).format;
  const Value magnitude = bits & (format.sign_bit() - 1);
  const Value aligned = magnitude << (single.fraction_bits - format.fraction_bits);
  const Value normal = aligned + ((single.bias() - format.bias()) << single.fraction_bits);
  const double quantum = std::ldexp(1.0, 1 - format.bias() - format.fraction_bits);
  const Value subnormal = unsigned_bits(convert(signed_bits(magnitude), float32) * quantum);
  const Value finite = select(magnitude < (1 << format.fraction_bits), subnormal, normal);
  const Value wide = select(magnitude > format.max_finite(), aligned | single.overflow(), finite);
  return reinterpret(wide | (bits ^ magnitude) << (32 - traits(dtype).bits), float32);
}

/// Whether a directed rounding moves a number with this sign away from zero.
Value rounds_outward(Rounding rounding, Value is_negative) {
  if (rounding == Rounding::up) return !is_negative;
  return rounding == Rounding::down ? is_negative : constant(bool_, Value(false));
}

/// `magnitude / 2^shift`, rounded.
Value shift_rounding(Value magnitude, Value shift, Rounding rounding, Value is_negative) {
  const Value unit = ir::constant(uint32, 1) << shift;
  switch (rounding) {
    case Rounding::nearest_even:
      return (magnitude + ((unit >> 1) - 1) + (magnitude >> shift & 1)) >> shift;
    case Rounding::nearest_away:
      return (magnitude + (unit >> 1)) >> shift;
    default:
      return (magnitude + select(rounds_outward(rounding, is_negative), unit - 1, 0)) >> shift;
  }
}

/// The bits of a finite float32 magnitude in `format`, as if its exponent had no upper limit.
Value round_magnitude(Value magnitude, FloatFormat format, Rounding rounding, Value is_negative) {
  const int dropped = single.fraction_bits - format.fraction_bits;
  const int least_normal = single.bias() - format.bias() + 1;
  // Below the least normal exponent, the significand shifts further right.
  const Value exponent = clip(signed_bits(magnitude >> single.fraction_bits), 1, least_normal);
  const Value rebased = magnitude - unsigned_bits((exponent - 1) << single.fraction_bits);
  const Value shift = minimum(dropped + least_normal - exponent, single.fraction_bits + 3);
  return least_normal == 1 ? shift_rounding(magnitude, dropped, rounding, is_negative)
                           : shift_rounding(rebased, unsigned_bits(shift), rounding, is_negative);
}

Value decode_part(DType dtype, Value bits) {
  if (dtype == bool_) return bits != 0;
  if (dtype == int4) return signed_bits(bits << 4) >> 4;
  const DTypeTraits& stored = traits(dtype);
  if (stored.kind == Kind::floating && stored.bits < 32) return decode_narrow_float(bits, dtype);
  return reinterpret(bits, stored.compute);
}

Value encode_part(DType dtype, Value x) {
  if (dtype == bool_) return convert(x, uint8);
  if (traits(dtype).bits == 4) return unsigned_bits(x) & 15;
  if (!x.is_float()) return unsigned_bits(x);
  if (dtype == x.type()) return with_canonical_nan(x);
  return encode_narrow_float(x, dtype, Rounding::nearest_even, false);
}

}  // namespace

Value encode_narrow_float(Value x, DType dtype, Rounding rounding, bool saturate) {
  if (dtype == float8_e8m0fnu) return encode_e8m0(x, rounding, saturate);
  const FloatFormat format = traits(dtype).format;
  const Value bits = unsigned_bits(x);
  if (rounding == Rounding::nearest_even && !saturate && traits(dtype).bits == 16) {
    const Primitive native = dtype == float16 ? Primitive::to_float16 : Primitive::to_bfloat16;
    if (ir::has_native(native)) return emit_as(uint16, native, x);
    if (dtype == bfloat16) {  // A carry out of the fraction reaches infinity by itself.
      const Value rounded = shift_rounding(bits, 16, rounding, {});
      return convert(select(x != x, format.canonical_nan(), rounded), uint16);
    }
  }

  if (rounding == Rounding::nearest_even && dtype == float8_e4m3fn &&
      ir::has_native(Primitive::to_saturated_e4m3)) {
    constexpr double last_to_round_down = 464;
    const Value checked = saturate ? x : select(abs(x) > last_to_round_down, not_a_number, x);
    return convert(emit_as(uint16, Primitive::to_saturated_e4m3, checked), uint8);
  }

  const Value magnitude = bits & (single.sign_bit() - 1);
  const Value is_negative = signed_bits(x) < 0;
  const bool to_nearest = rounding == Rounding::nearest_even || rounding == Rounding::nearest_away;
  Value limit = ir::constant(uint32, saturate ? format.max_finite() : format.overflow());
  if (!saturate && !to_nearest) {
    const Value overflows =
        (magnitude == single.overflow()) | rounds_outward(rounding, is_negative);
    limit = select(overflows, limit, format.max_finite());
  }
  const Value narrow = minimum(round_magnitude(magnitude, format, rounding, is_negative), limit);
  const Value is_nan = format.has_infinity ? x != x : (x != x) | (narrow == format.overflow());
  const Value with_sign = select(is_negative, narrow | format.sign_bit(), narrow);
  return convert(select(is_nan, format.canonical_nan(), with_sign), bits_dtype(dtype));
}

Element decode(DType dtype, Value bits, Value imag_bits) {
  const DType part = real_dtype(dtype);
  const Value imag = is_complex(dtype) ? decode_part(part, imag_bits) : Value();
  return {dtype, decode_part(part, bits), imag, bits, imag_bits};
}

Element encode(const Element& x) {
  if (x.bits.exists()) return x;
  const DType part = real_dtype(x.dtype);
  const Value imag_bits = is_complex(x.dtype) ? encode_part(part, x.imag) : Value();
  return {x.dtype, x.value, x.imag, encode_part(part, x.value), imag_bits};
}

}  // namespace fusewise::ops
