#pragma once

// `exp(x)` as a fraction times a whole power of two, which `logsumexp` sums. Scaling by such a
// power is exact. So the sum of a run, relative to its own greatest element, has the bits that it
// has relative to the whole row's, and a product's epilogue need not know the rest of the row.

#include "ops/element.hpp"

namespace fusewise::ops {

/// Both are floats of the type of `x`.
struct ExpParts {
  Value exponent;
  Value fraction;
};

/// The sum has the greater of the exponents.
ExpParts operator+(ExpParts a, ExpParts b);

/// Past this magnitude, the parts of `exp(x)` may overflow. No logarithm of a count then changes
/// `x`.
inline constexpr double max_split_magnitude = 0x1p100;

extern const Definition exp_exponent_definition;
extern const Definition exp_fraction_definition;
/// Takes an exponent, a fraction and a greatest `x`. It gives their value, relative to the power of
/// two in `exp(x)`.
extern const Definition relative_power_definition;

}  // namespace fusewise::ops
