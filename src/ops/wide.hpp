#pragma once

#include "ops/element.hpp"

namespace fusewise::ops {

/// A number of about twice a float's precision, as an unrounded sum. Only finite values keep
/// their meaning: next to an infinity, `low` is usually NaN.
struct Wide {
  Value high;
  /// Absent if it is zero.
  Value low = {};

  Value rounded() const { return low.exists() ? high + low : high; }
  /// The same number, with `high` the float nearest to it.
  Wide normalized() const;
};

Wide exact_sum(Value a, Value b);
/// Half the work of `exact_sum`, if `larger` is zero or has at least the exponent of `smaller`.
Wide ordered_sum(Value larger, Value smaller);
Wide exact_product(Value a, Value b);

Wide operator-(Wide x);
Wide operator+(Wide a, Wide b);
/// As `a + b`, on the condition of `ordered_sum`.
Wide ordered_sum(Wide larger, Wide smaller);
Wide operator*(Wide a, Wide b);
/// `b.high` must suit `moderate_reciprocal`.
Wide operator/(Wide a, Wide b);

/// `x` times a power of two.
Wide scaled(Wide x, Value factor);
/// `a * b`, rounded about once.
Value rounded_product(Value a, Wide b);

}  // namespace fusewise::ops
