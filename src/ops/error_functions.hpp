#pragma once

#include "ops/wide.hpp"

namespace fusewise::ops {

// The lower tail of the normal distribution is `gaussian(a) * mills_ratio(a)`.

/// `abs(x)`, clamped where that tail underflows.
Value normal_magnitude(Value x);

/// `exp(-a^2 / 2)` with headroom.
Value gaussian(Value a);

/// `ndtr(-a) / exp(-a^2 / 2)`.
Wide mills_ratio(Value a);

}  // namespace fusewise::ops
