#pragma once

#include "ops/wide.hpp"

namespace fusewise::ops {

/// `log`, whatever the precision asked for.
Value reproducible_log(Value x);

/// `log(1 + x) + doublings * log(2)`. `x` is finite and above -1; `doublings` is a whole float, or
/// absent.
Value finite_log1p(Wide x, Value doublings = {});

/// The logarithm of a positive, finite `x`, with enough extra bits for `pow`.
Wide wide_log(Value x);

}  // namespace fusewise::ops
