#pragma once

#include "ops/floats.hpp"
#include "ops/wide.hpp"

namespace fusewise::ops {

/// `log` with a low part, which float32 otherwise does without, whatever the precision asked for.
Value careful_log(Value x);

/// `log(1 + x) + doublings * log(2)`. `x` is finite and above -1; `doublings` is a whole float, or
/// absent.
Value finite_log1p(Wide x, Value doublings = {});

/// `log2`, with enough extra bits for `pow`. Not normalized.
Wide wide_log2(const Split& parts);

}  // namespace fusewise::ops
