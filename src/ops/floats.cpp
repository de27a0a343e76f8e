#include "ops/floats.hpp"

#include "ops/coefficients.hpp"
#include "ops/definitions.hpp"

namespace fusewise::ops {
namespace {

using ir::Primitive;

DType float_type(Value exponent) { return exponent.bit_width() == 32 ? float32 : float64; }

/// The power of two whose exponent field is `field`.
Value from_exponent_field(Value field) {
  const DType type = float_type(field);
  return reinterpret(field << traits(type).format.fraction_bits, type);
}

int bias(Value exponent) { return traits(float_type(exponent)).format.bias(); }

}  // namespace

bool is_native(Primitive primitive, Value x) {
  return x.type() == float32 && ir::has_native(primitive);
}

Value at_least(Value x, double limit) {
  return is_native(Primitive::maximum, x) ? maximum(x, limit) : select(x < limit, limit, x);
}

Value at_most(Value x, double limit) {
  return is_native(Primitive::minimum, x) ? minimum(x, limit) : select(x > limit, limit, x);
}

Value at_most_magnitude(Value x, double limit) { return at_most(at_least(x, -limit), limit); }

Value flip_sign(Value x, Value source) {
  return reinterpret(unsigned_bits(x) ^ (unsigned_bits(source) & x.format().sign_bit()), x.type());
}

Value moderate_reciprocal(Value x) {
  return is_native(Primitive::reciprocal, x) ? emit(Primitive::reciprocal, x) : 1 / x;
}

Value moderate_sqrt(Value x) {
  return is_native(Primitive::moderate_sqrt, x) ? emit(Primitive::moderate_sqrt, x) : sqrt(x);
}

Whole nearest_whole(Value a, Value b, int offset) {
  // Floats of this magnitude are one apart, and so are their bits.
  const double origin = 1.5 * two_to(precision(a) - 1);
  const Value shifted = fma(a, b, origin + offset);
  return {shifted - (origin + offset),
          signed_bits(shifted) - signed_bits(constant(a.type(), origin))};
}

Value power_of_two(Value exponent) { return from_exponent_field(exponent + bias(exponent)); }

Value add_to_exponent(Value x, Value exponent) {
  return reinterpret(signed_bits(x) + (exponent << x.format().fraction_bits), x.type());
}

Value ldexp(Value x, Value exponent) {
  // Two factors, whose exponent fields are the halves of this sum, rounded down and up.
  const int shift = x.format().fraction_bits;
  const Value half = unsigned_bits(exponent + 2 * bias(exponent)) << (shift - 1);
  const Value first = half & (~std::uint64_t{0} << shift);
  return x * reinterpret(first, x.type()) * reinterpret(half + half - first, x.type());
}

Value ldexp(Value x, Whole exponent) {
  return is_native(Primitive::ldexp, x) ? emit(Primitive::ldexp, x, exponent.as_float)
                                        : ldexp(x, exponent.as_integer);
}

Value ldexp_any(Value x, Value exponent) {
  const int normal = bias(exponent) - 1;
  const Value most = clip(exponent, -2 * normal, 2 * normal);
  return ldexp(x * power_of_two(clip(exponent - most, -normal, normal)), most);
}

Value is_not_positive_normal(Value x) {
  const std::uint64_t least_normal = 1ULL << x.format().fraction_bits;
  return unsigned_bits(x) - least_normal >= x.format().overflow() - least_normal;
}

Split split_normal(Value x) {
  const Value least = constant(x.type(), constants::sqrt_half.first);
  const Value exponent = (signed_bits(x) - signed_bits(least)) >> x.format().fraction_bits;
  return {add_to_exponent(x, -exponent), exponent};
}

Split split(Value x) {
  const Value is_subnormal = x < two_to(1 - x.format().bias());
  const auto [significand, exponent] =
      split_normal(select(is_subnormal, x * two_to(precision(x)), x));
  return {significand, select(is_subnormal, exponent - precision(x), exponent)};
}

}  // namespace fusewise::ops
