#pragma once

// Taking floats apart and putting them together. An `exponent` is a signed integer of the float's
// width.

#include <limits>

#include "ops/element.hpp"

namespace fusewise::ops {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Whether the device has an optional primitive for the type of `x`.
bool is_native(ir::Primitive primitive, Value x);

/// The bits in the significand of `x`'s type.
inline int precision(Value x) { return x.format().fraction_bits + 1; }

constexpr double two_to(int exponent) {
  double power = 1;
  for (; exponent > 0; --exponent) power *= 2;
  for (; exponent < 0; ++exponent) power /= 2;
  return power;
}

/// Clamps in one instruction. A NaN stays NaN; a `limit` of zero must be -0 in `at_least`.
Value at_least(Value x, double limit);
Value at_most(Value x, double limit);
Value at_most_magnitude(Value x, double limit);

/// `-x` where `source` has its sign bit set. The result must be NaN wherever `source` is.
Value flip_sign(Value x, Value source);

/// `1 / x`, correctly rounded, if the magnitude of `x` is between 2^-125 and 2^125. Beyond that the
/// devices differ, so the value must not reach a result.
Value moderate_reciprocal(Value x);

/// The same for `sqrt(x)`, if `x` is zero, negative, or between 2^-100 and 2^125.
Value moderate_sqrt(Value x);

struct Whole {
  Value as_float;
  Value as_integer;
};

/// The whole number nearest to `a * b`, which is below 2^(precision - 2) in magnitude. It avoids
/// the rounding and conversion instructions, which a GPU runs slowly. `offset` is added to the
/// integer alone, at no cost.
Whole nearest_whole(Value a, Value b, int offset = 0);

/// `exponent` is that of a normal float.
Value power_of_two(Value exponent);
/// `x * 2^exponent` by an integer addition, so `x` and the result must be normal.
Value add_to_exponent(Value x, Value exponent);
/// `x * 2^exponent`, for an exponent of up to twice the normal range and `x` near 1.
Value ldexp(Value x, Value exponent);
Value ldexp(Value x, Whole exponent);
/// The same for any exponent.
Value ldexp_any(Value x, Value exponent);

/// `significand * 2^exponent`, with the significand between sqrt(1/2) and sqrt(2).
struct Split {
  Value significand;
  Value exponent;

  Value exponent_as_float() const { return convert(convert(exponent, int32), significand.type()); }
};

Value is_not_positive_normal(Value x);

/// `x` is positive and finite.
Split split(Value x);
Split split_normal(Value x);

}  // namespace fusewise::ops
