#pragma once

#include "ops/element.hpp"

namespace fusewise::ops {

/// `(exp(a) + sign * exp(-a)) / 2`, as `fraction * 2^exponent`.
struct HalfSum {
  /// `a` is not negative, and is clamped already.
  HalfSum(Value a, int sign);

  Value fraction;
  Value exponent;
};

/// `tanh`, whatever the precision asked for.
Value careful_tanh(Value x);

}  // namespace fusewise::ops
